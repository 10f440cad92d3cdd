"""Holding prompts out, and shuffling rows. `groups` gives each row's prompt key; an empty prompt's is negative."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]


def split_by_prompt(groups: ArrayLike, fraction: float, seed: int) -> tuple[Indices, Indices]:
    """The training rows and the held-out rows, with `fraction` of the prompts held out whole.

    Each side gets at least one prompt; with a single prompt, or a fraction of 0, nothing is held out. The choice
    depends on the prompts and the seed, not on the order of the rows.
    """
    keys, prompt_of_row = np.unique(np.asarray(groups, np.int64), return_inverse=True)
    held_out = np.zeros(len(keys), bool)
    if fraction > 0 and len(keys) > 1:
        count = min(max(round(fraction * len(keys)), 1), len(keys) - 1)
        salt = _scramble(np.array([seed], np.uint64))
        held_out[np.argsort(_scramble(keys.view(np.uint64) ^ salt))[:count]] = True
    return np.flatnonzero(~held_out[prompt_of_row]), np.flatnonzero(held_out[prompt_of_row])


def shuffled_order(groups: ArrayLike, indices: ArrayLike, *, rows_per_prompt: int, seed: int, epoch: int) -> Indices:
    """`indices` in an epoch's order: shuffled chunks, each of up to `rows_per_prompt` rows of one prompt."""
    random = np.random.default_rng([seed, epoch])
    groups = np.asarray(groups, np.int64)
    rows = random.permutation(np.asarray(indices, np.int64))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    _, starts, sizes = np.unique(groups[rows], return_index=True, return_counts=True)
    opens_chunk = (np.arange(len(rows)) - np.repeat(starts, sizes)) % rows_per_prompt == 0
    place_of_chunk = random.permutation(int(opens_chunk.sum()))
    return rows[np.argsort(place_of_chunk[np.cumsum(opens_chunk) - 1], kind="stable")]


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64. Unlike numpy's generators it is the same in every release, so a resumed job keeps its split."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
