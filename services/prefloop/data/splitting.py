"""Holding prompts out, and shuffling rows. `groups` gives each row's prompt key; an empty prompt's is negative."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prefloop.data.good_replies import good_reply
from prefloop.spec.data import TrainingData
from prefloop.spec.rows import Row, message_text, prompt_key, replies_of, reply_text

Indices = NDArray[np.int64]


class Division(NamedTuple):
    train: Indices
    held_out: Indices
    lent: int | None = None
    """A row of the prompt that stands against its hash, since one side would have been empty."""

    def warning(self, prompt: str = "one prompt") -> str:
        """For a division that has `lent` a prompt."""
        if self.lent in self.held_out:
            fault = f"no prompt is held out by its hash, so {prompt} is held out instead"
            later = "a later job may train on it"
        else:
            fault = f"every prompt is held out by its hash, so {prompt} is trained on instead"
            later = "a later job may hold it out, and so flatter this job's model"
        return (
            f"The data is so small that {fault}. Once rows are added, {later}. No other prompt will move. "
            "For a set that never changes, give `data.eval`."
        )


def replies_key(row: Row) -> int:
    """What places a row whose prompt is empty, whichever way it is rated. 0 for any other, or one without replies."""
    if row.prompt if isinstance(row.prompt, str) else any(map(message_text, row.prompt)):
        return 0
    replies = sorted(map(reply_text, replies_of(row) or filter(None, [good_reply(row)])))
    return prompt_key("\0".join(replies)) if replies else 0


def split_rows(groups: ArrayLike, replies_keys: ArrayLike, data: TrainingData, seed: int) -> Division:
    """As a job with this `data` section divides its training data."""
    fraction = data.eval_fraction if data.eval is None else 0
    if data.eval_split == "exact":
        return split_exactly(groups, fraction, seed)
    # An empty prompt's group is its row's position, which a row that is added before it would change.
    groups, replies_keys = np.asarray(groups, np.int64), np.asarray(replies_keys, np.int64)
    return split_by_prompt(np.where((groups < 0) & (replies_keys != 0), replies_keys, groups), fraction, seed)


def split_by_prompt(groups: ArrayLike, fraction: float, seed: int) -> Division:
    """A prompt is held out if its hash lies in the lowest `fraction` of all possible ones, whatever the other rows are.

    Where that leaves a side empty, it is lent the prompt that came nearest to it. A single prompt is trained on.
    """
    hashes = _hashes(groups, seed)
    held_out = hashes < np.uint64(int(fraction * 2**64))
    lent = None
    if held_out.all() or (fraction > 0 and not held_out.any() and hashes.min() < hashes.max()):
        lent = int(hashes.argmax() if held_out.all() else hashes.argmin())
        held_out ^= hashes == hashes[lent]
    return Division(np.flatnonzero(~held_out), np.flatnonzero(held_out), lent)


def split_exactly(groups: ArrayLike, fraction: float, seed: int) -> Division:
    """Holds out the `fraction` of these prompts with the lowest hashes. Of two or more, each side gets at least one."""
    hashes, rank_of_row = np.unique(_hashes(groups, seed), return_inverse=True)
    count = min(max(round(fraction * len(hashes)), 1), len(hashes) - 1) if fraction > 0 else 0
    return Division(np.flatnonzero(rank_of_row >= count), np.flatnonzero(rank_of_row < count))


def shuffled_order(groups: ArrayLike, indices: ArrayLike, *, rows_per_prompt: int, seed: int, epoch: int) -> Indices:
    """`indices` in an epoch's order: shuffled chunks, each of up to `rows_per_prompt` rows of one prompt.

    A row that stands n times in `indices` comes once in each n-th of the epoch, at the same point of each.
    """
    random = np.random.default_rng([seed, epoch])
    groups = np.asarray(groups, np.int64)
    distinct, repeats = np.unique(np.asarray(indices, np.int64), return_counts=True)
    rows = random.permutation(distinct)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    _, starts, sizes = np.unique(groups[rows], return_index=True, return_counts=True)
    opens_chunk = (np.arange(len(rows)) - np.repeat(starts, sizes)) % rows_per_prompt == 0
    place_of_chunk = random.permutation(int(opens_chunk.sum()))
    repeats = repeats[np.searchsorted(distinct, rows)]
    rows, places, times = np.repeat([rows, place_of_chunk[np.cumsum(opens_chunk) - 1], repeats], repeats, axis=1)
    turns = np.arange(len(rows)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    return rows[np.lexsort((places, (turns * len(place_of_chunk) + places + 0.5) / times))]


def _hashes(groups: ArrayLike, seed: int) -> NDArray[np.uint64]:
    return _scramble(np.asarray(groups, np.int64).view(np.uint64) ^ _scramble(np.array([seed], np.uint64)))


def _scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64. Unlike numpy's generators it is the same in every release, so a resumed job keeps its split."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
