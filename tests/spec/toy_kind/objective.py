"""The toy kind's objective."""

import torch

from prefloop_worker.training.core.objective import Evaluation
from prefloop_worker.training.policy.objective import PolicyObjective


class ParrotObjective(PolicyObjective):
    def step(self, step):
        indices = self.batches[step]
        rows = [self.train.rows[index] for index in indices]
        weights = torch.where(torch.from_numpy(self.train.rows.labels[indices]), 1.0, -self.spec.parrot.scorn)

        def compute(batch):
            losses = -self.network.reply_tokens([rows[index][0] for index in batch]).sums() * weights[batch]
            return losses.sum(), losses[:, None]

        losses, norms = self.learn(rows, compute)
        return {"loss": losses.mean().item()} | norms

    def evaluate(self, step):
        metrics = self.evaluate_replies(step, untrained=step == 0)
        return Evaluation(metrics, score=metrics["kl"])
