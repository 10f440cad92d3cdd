"""What a reward model notes of its rows, which are pairs or labels, and scoring them."""

import json
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from prefloop.data.tally import count_words
from prefloop.modeling.forward.micro_batches import Rows
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.limits import ROWS_IN_MEMORY
from prefloop.spec.rows import PairRow, Row, prompt_key, replies_of, reply_text
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.core.tokenized import Facts

_ROWS_BETWEEN_PROGRESS_REPORTS = 512
_SUBSET_CHARACTERS = 200


def reward_facts(column: str | None) -> Facts:
    """Each whole reply's words and identity and, given a `subset_column`, a number for each value. 0 is for none."""

    def subset(row: Row) -> int:
        return 0 if (value := subset_of(row, column)) is None else prompt_key(value)

    facts: Facts = {
        "is_pair": lambda row: isinstance(row, PairRow),
        "words:first": lambda row: count_words(reply_text(replies_of(row)[0])),
        "words:last": lambda row: count_words(reply_text(replies_of(row)[-1])),
        "reply:first": lambda row: prompt_key(replies_of(row)[0]),
        "reply:last": lambda row: prompt_key(replies_of(row)[-1]),
    }
    return facts if column is None else {**facts, f"subset:{column}": subset}


def subset_of(row: Row, column: str | None) -> str | None:
    if (value := row.meta.get(column or "")) is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)
    return text[:_SUBSET_CHARACTERS]


def are_pairs(split: Split) -> NDArray[np.bool_]:
    return split.fact("is_pair").astype(bool)


def by_kind(split: Split) -> list[Split]:
    """A mix's pairs and its labels share no figure, so they become two sets. The earlier source's kind is first."""
    is_pair = are_pairs(split)
    if is_pair.all() or not is_pair.any():
        return [split]
    parts = [Split("pairs", split.rows, split.indices[is_pair]), Split("labels", split.rows, split.indices[~is_pair])]
    return parts if is_pair[0] else parts[::-1]


def score_rows(
    context: Context, network: RewardModel, split: Split, label: int = 0, progress: RowProgress | None = None
) -> Tensor:
    """The score of each reply, one row's after another's, on the CPU."""

    def score(rows: Rows, batch: list[int]) -> Sequence[Tensor]:
        scores = network.logits([text for index in batch for text in rows[index]])[:, label]
        return scores.split([len(rows[index]) for index in batch])

    size = _ROWS_BETWEEN_PROGRESS_REPORTS * context.devices.count if progress else ROWS_IN_MEMORY
    scores = []
    for start in range(0, len(split), size):
        rows = [split.rows[index] for index in split.indices[start : start + size].tolist()]
        scores.append(torch.cat(context.map(network, rows, partial(score, rows))))
        if progress:
            progress.advance(len(rows))
    return torch.cat(scores)
