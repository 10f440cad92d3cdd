"""A split's labelled rows: each one's matched and mismatched text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from prefloop.rendering.tokens import Tokens
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.policy.objective import PolicyObjective
from prefloop_worker.training.policy.reference_cache import ComparedRows

MATCHED, MISMATCHED = 0, 1
NO_PARTNER = -1

_STREAM = 0x4B544F  # keeps these draws apart from the shuffle's, which uses the same seed


class LabelledRows(ComparedRows):
    def __init__(self, objective: PolicyObjective[Any], split: Split) -> None:
        self.partners = choose_partners(split.rows.groups, split.indices, objective.spec.train.seed)
        super().__init__(objective, split, self.partners.tobytes())
        self.has_partners = bool((self.partners != NO_PARTNER).any())
        self.columns = (MATCHED, MISMATCHED) if self.has_partners else (MATCHED,)

    def desirable(self, indices: Sequence[int]) -> Tensor:
        return torch.from_numpy(self.split.rows.labels[list(indices)])

    def text(self, index: int, column: int) -> Tokens:
        """A row's prompt with its own completion, or with its partner's."""
        rows = self.split.rows
        if column == MATCHED:
            return rows[index][0]
        return self._policy.renderer.join(rows[index][0], rows[self.partners[index]][0])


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
