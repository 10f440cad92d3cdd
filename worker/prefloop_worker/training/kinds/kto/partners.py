"""Whose completion each row's prompt is mismatched with, for the KL baseline."""

import numpy as np
from numpy.typing import NDArray

NO_PARTNER = -1

_STREAM = 0x4B544F  # keeps these draws apart from the shuffle's, which uses the same seed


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
