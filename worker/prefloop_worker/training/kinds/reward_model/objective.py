"""Training a reward model on pairs, on labels, or on a mix of both."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from prefloop.checks.labels import require_both_classes, unused_options
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.precision import upload
from prefloop.modeling.scorer import score_probes
from prefloop.spec.kinds.reward_model import RewardModelJob
from prefloop.spec.scoring import ScoreStatistics
from prefloop.storage.manifest import Manifest
from prefloop_worker.training.core.evaluation import area_under_curve, merge_sets
from prefloop_worker.training.core.objective import Evaluation, Objective
from prefloop_worker.training.core.tokenized import Facts
from prefloop_worker.training.kinds.reward_model.evaluation import Evaluator
from prefloop_worker.training.kinds.reward_model.rows import are_pairs, by_kind, reward_facts, score_rows
from prefloop_worker.training.kinds.reward_model.statistics import outcomes

_ROWS_FOR_STATISTICS = 64
_FEWEST_SCORES = 32


def bradley_terry_loss(chosen: Tensor, rejected: Tensor, margins: Tensor, center_coef: float) -> Tensor:
    """-log σ(r_chosen - r_rejected - margin) + center_coef (r_chosen + r_rejected)², for each pair: [pairs].

    The margin is Llama 2's (Touvron et al., 2023). Centring (Eisenstein et al., 2023) fixes the offset that the
    first term leaves free.
    """
    return -logsigmoid(chosen - rejected - margins) + center_coef * (chosen + rejected).square()


def logistic_loss(scores: Tensor, desirable: Tensor) -> Tensor:
    """-log σ(r) for a desirable row and -log σ(-r) for another: [rows].

    The classes are not weighted, since σ(r) would then no longer be the chance that a reply is desirable.
    """
    return -logsigmoid(torch.where(desirable, scores, -scores))


class RewardModelObjective(Objective[RewardModelJob]):
    network: RewardModel

    def facts(self) -> Facts:
        return reward_facts(self.spec.evaluation.subset_column)

    def read_data(self) -> None:
        super().read_data()
        sets = [part for split in self.held_out for part in by_kind(split)]
        self._evaluators = [Evaluator(self.context, split, self.spec.train.seed) for split in sets]
        self._recent_scores = torch.empty(0)
        self._evaluated_step = -1
        is_pair, report = are_pairs(self.train), self.context.report
        if not is_pair.any():
            desirable = int(self.train.rows.labels[self.train.indices].sum())
            require_both_classes(desirable, len(self.train) - desirable)
            if message := unused_options(self.spec):
                report.warn("unused_options", message)
        for split in sets:
            if is_pair.all() and not are_pairs(split).any():
                report.warn(
                    "labels_without_offset",
                    f"The evaluation set `{split.name}` holds labels, and pairs do not teach where a score of 0 lies. "
                    "Read its `auc`, not its accuracy or calibration, or mix labels into `data.train`.",
                    dataset=split.name,
                )

    def step(self, step: int) -> dict[str, float]:
        indices = self.batches[step]
        rows = [self.train.rows[index] for index in indices]
        options, network, device = self.spec.reward_model, self.network, self.network.device
        margins = np.nan_to_num(self.train.rows.margins[indices], nan=options.margin)
        is_pair, desirable = np.array([len(row) == 2 for row in rows]), self.train.rows.labels[indices]

        def compute(batch: list[int]) -> tuple[Tensor, Tensor]:
            scores = network.logits([text for index in batch for text in rows[index]])[:, 0]
            ends = np.cumsum(1 + is_pair[batch]) - 1
            first, last = scores[upload(np.stack([ends - is_pair[batch], ends]), device)]
            losses = torch.where(
                upload(is_pair[batch], device),
                bradley_terry_loss(first, last, upload(margins[batch], device, scores.dtype), options.center_coef),
                logistic_loss(first, upload(desirable[batch], device)),
            )
            return losses.sum(), torch.column_stack([losses, first, last])

        results, norms = self.learn(rows, compute)
        pairs, labelled, good = results[is_pair, 1:], results[~is_pair, 1], torch.from_numpy(desirable[~is_pair])
        gaps, scores = pairs[:, 0] - pairs[:, 1], torch.cat([pairs.flatten(), labelled])
        # A single score has no deviation.
        self._recent_scores = scores if len(scores) > 1 else torch.cat([self._recent_scores[-_FEWEST_SCORES:], scores])
        return {
            "loss": results[:, 0].mean().item(),
            "accuracy": float(outcomes(torch.cat([gaps, torch.where(good, labelled, -labelled)]).numpy()).mean()),
            "score_gap": gaps.mean().item(),
            "auc": area_under_curve(labelled[good], labelled[~good]),
            "score_mean": scores.mean().item(),
        } | norms

    def evaluate(self, step: int) -> Evaluation:
        scores = [score_rows(self.context, self.network, each.split) for each in self._evaluators]
        self._recent_scores, self._evaluated_step = scores[0], step
        sets = zip(self._evaluators, scores, strict=True)
        metrics = merge_sets({each.split.name: each.evaluate(own, step, save=step > 0) for each, own in sets})
        ranking = metrics.get("auc", metrics["accuracy"])
        if math.isnan(ranking):  # labels of one class
            return Evaluation(metrics, score=-metrics["loss"])
        return Evaluation(metrics, score=ranking - 1e-9 * metrics["loss"])  # the loss breaks ties

    def manifest(self, step: int, *, hurried: bool) -> Manifest:
        """The score statistics come from the held-out rows where those are fresh and many enough.

        Otherwise they come from a sample of the training rows or, in a hurry, from the last scores seen.
        """
        scores = self._recent_scores
        if not hurried and (self._evaluated_step != step or len(scores) < _FEWEST_SCORES):
            sample = self.train.sample(_ROWS_FOR_STATISTICS, self.spec.train.seed)
            scores = score_rows(self.context, self.network, sample)
        manifest = super().manifest(step, hurried=hurried)
        if len(scores) > 1:  # the trial save comes before any
            manifest.score_stats = ScoreStatistics(mean=scores.mean().item(), std=max(scores.std().item(), 1e-6))
        manifest.probes = score_probes(self.network)
        return manifest
