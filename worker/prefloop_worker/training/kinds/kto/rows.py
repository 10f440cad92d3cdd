"""A split's labelled rows: each one's matched and mismatched text, and their log-probs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from prefloop.modeling.forward.micro_batches import Rows
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.limits import ROWS_IN_MEMORY
from prefloop.modeling.precision import upload
from prefloop.rendering.tokens import Tokens
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.kto.reference_cache import MATCHED, MISMATCHED, ReferenceCache, reference_key
from prefloop_worker.training.policy.objective import PolicyObjective

NO_PARTNER = -1

_STREAM = 0x4B544F  # keeps these draws apart from the shuffle's, which uses the same seed


class LabelledRows:
    """The methods take indices into the split's `rows`."""

    def __init__(self, objective: PolicyObjective[Any], split: Split) -> None:
        context = objective.context
        self.split = split
        self.partners = choose_partners(split.rows.groups, split.indices, objective.spec.train.seed)
        self.has_partners = bool((self.partners != NO_PARTNER).any())
        self.columns = (MATCHED, MISMATCHED) if self.has_partners else (MATCHED,)
        key = reference_key(objective, split.rows, self.partners)
        self.cache = ReferenceCache(context.cache, key, len(split.rows), context.devices)
        self._context = context
        self._policy = objective.network
        self._reference = objective.reference

    def desirable(self, indices: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.split.rows.labels[list(indices)])

    def text(self, index: int, column: int) -> Tokens:
        """A row's prompt with its own completion, or with its partner's."""
        rows = self.split.rows
        if column == MATCHED:
            return rows[index][0]
        return self._policy.renderer.join(rows[index][0], rows[self.partners[index]][0])

    def policy_log_probs(self, indices: Sequence[int], columns: Sequence[int]) -> Tensor:
        """[rows, columns], without gradients and on the device."""
        return self._log_probs(self._policy, [(index, columns) for index in indices]).view(-1, len(columns))

    def reference_log_probs(self, indices: Sequence[int]) -> Tensor:
        """[rows, `self.columns`], on the device. What the cache lacks is computed now, and is not yet remembered."""
        known = self.cache.values[list(indices), : len(self.columns)]
        lacks, device = np.isnan(known), self._policy.device
        lacking = [(at, np.flatnonzero(row).tolist()) for at, row in zip(indices, lacks, strict=True) if row.any()]
        if not lacking:
            return upload(known, device)
        with self._reference.active() as network:
            return upload(known, device).put(upload(np.flatnonzero(lacks), device), self._log_probs(network, lacking))

    def remember(self, indices: Sequence[int], reference: Tensor) -> None:
        """Keep the reference's log-probs, [rows, the first columns], once they have come to the CPU."""
        self.cache.values[list(indices), : reference.shape[1]] = reference.numpy()

    def _log_probs(self, network: Policy, wanted: Sequence[tuple[int, Sequence[int]]]) -> Tensor:
        """One row's columns after another's. Each prompt is shared by its completions."""
        values = []
        for start in range(0, len(wanted), ROWS_IN_MEMORY):
            chunk = wanted[start : start + ROWS_IN_MEMORY]
            rows = [[self.text(index, column) for column in columns] for index, columns in chunk]
            values.append(_summed_log_probs(self._context, network, rows))
        return torch.cat(values)


def _summed_log_probs(context: Context, network: Policy, rows: Rows) -> Tensor:
    def compute(batch: list[int]) -> Sequence[Tensor]:
        sums = network.reply_tokens([text for index in batch for text in rows[index]]).sums()
        return sums.split([len(rows[index]) for index in batch])

    return context.map_on_device(network, rows, compute)


def choose_partners(groups: NDArray[np.int64], indices: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """For each row among `indices`, another of them that has a different prompt: [all rows].

    Each completion is lent exactly once, unless one prompt has more than half of the rows. Rows outside `indices`,
    and rows that all have one prompt, get NO_PARTNER.
    """
    partners = np.full(len(groups), NO_PARTNER, np.int64)
    random = np.random.default_rng([seed, 0, _STREAM])
    rows = random.permutation(indices)
    _, prompt_of_row, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return partners
    # With each prompt's rows side by side in a ring, a turn by the largest prompt's size moves every row off its own.
    rows = rows[np.argsort(random.permutation(len(sizes))[prompt_of_row], kind="stable")]
    lenders = np.roll(rows, sizes.max())
    if (clashes := groups[lenders] == groups[rows]).any():
        outsiders = rows[groups[rows] != groups[rows[clashes][0]]]
        lenders[clashes] = random.choice(outsiders, clashes.sum())
    partners[rows] = lenders
    return partners
