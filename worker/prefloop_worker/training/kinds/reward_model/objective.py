"""Training a reward model on pairs."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.precision import upload
from prefloop.modeling.scorer import score_probes
from prefloop.spec.kinds.reward_model import RewardModelJob
from prefloop.spec.scoring import ScoreStatistics
from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.objective import Evaluation, Objective, merge_sets
from prefloop_worker.training.core.tokenized import Facts
from prefloop_worker.training.kinds.reward_model.evaluation import PairEvaluator, pair_facts
from prefloop_worker.training.kinds.reward_model.pairs import score_pairs
from prefloop_worker.training.kinds.reward_model.statistics import outcomes

_PAIRS_FOR_STATISTICS = 64


def bradley_terry_loss(chosen: Tensor, rejected: Tensor, margins: Tensor, center_coef: float) -> Tensor:
    """-log σ(r_chosen - r_rejected - margin) + center_coef (r_chosen + r_rejected)², for each pair: [pairs].

    The margin is Llama 2's (Touvron et al., 2023). Centring (Eisenstein et al., 2023) fixes the offset that the
    first term leaves free.
    """
    return -logsigmoid(chosen - rejected - margins) + center_coef * (chosen + rejected).square()


class RewardModelObjective(Objective[RewardModelJob]):
    network: RewardModel

    def facts(self) -> Facts:
        return pair_facts(self.spec.evaluation.subset_column)

    def read_data(self) -> None:
        super().read_data()
        self._evaluators = [PairEvaluator(self.context, split, self.spec.train.seed) for split in self.held_out]
        self._recent_scores = torch.empty(0)
        self._evaluated_step = -1

    def step(self, step: int) -> dict[str, float]:
        indices = self.batches[step]
        rows = [self.train.rows[index] for index in indices]
        options, network = self.spec.reward_model, self.network
        margins = np.nan_to_num(self.train.rows.margins[indices], nan=options.margin)

        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            scores = network.logits([text for index in batch for text in rows[index]]).view(-1, 2)
            own_margins = upload(margins[batch], scores.device, scores.dtype)
            losses = bradley_terry_loss(scores[:, 0], scores[:, 1], own_margins, options.center_coef)
            return losses.sum(), torch.column_stack([losses, scores])

        results, norms = self.learn(rows, compute)
        losses, chosen, rejected = results.unbind(1)
        self._recent_scores = results[:, 1:]
        return {
            "loss": losses.mean().item(),
            "accuracy": float(outcomes((chosen - rejected).numpy()).mean()),
            "score_gap": (chosen - rejected).mean().item(),
            "score_mean": self._recent_scores.mean().item(),
        } | norms

    def evaluate(self, step: int) -> Evaluation:
        scores = [score_pairs(self.context, self.network, split) for split in self.held_out]
        self._recent_scores, self._evaluated_step = scores[0], step
        pairs = zip(self._evaluators, scores, strict=True)
        metrics = merge_sets({each.split.name: each.evaluate(own, step, save=step > 0) for each, own in pairs})
        return Evaluation(metrics, score=metrics["accuracy"] - 1e-9 * metrics["loss"])  # the loss breaks ties

    def manifest(self, step: int, *, hurried: bool) -> Manifest:
        """The score statistics come from the held-out pairs where those are fresh and many enough.

        Otherwise they come from a sample of the training pairs or, in a hurry, from the last scores seen.
        """
        scores = self._recent_scores
        if not hurried and (self._evaluated_step != step or len(scores) < _PAIRS_FOR_STATISTICS // 4):
            sample = self.train.sample(_PAIRS_FOR_STATISTICS, self.spec.train.seed)
            scores = score_pairs(self.context, self.network, sample)
        manifest = super().manifest(step, hurried=hurried)
        if len(scores):  # the trial save comes before any
            manifest.score_stats = ScoreStatistics(mean=scores.mean().item(), std=max(scores.std().item(), 1e-6))
        manifest.probes = score_probes(self.network)
        return manifest
