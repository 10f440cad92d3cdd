"""Proving that vLLM has taken an update, by what it makes of a few fixed texts.

One step often changes the log-probs by less than vLLM's rounding differs from the trainer's, so comparing those two
cannot tell new weights from old. Each is compared with itself instead: an answer that has been seen before, while the
trainer's has moved, comes from old weights. A text that is sent alone mostly gives the same bits twice. vLLM's GPU
kernels for adapters add in no fixed order, though, so each text is sent twice, and "seen before" allows for that noise.
"""

import math
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from prefloop.errors import TrainingError
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.tokens import Tokens

# They start differently, so that no rounding in one has any part in another.
_SENTENCES = (
    "The ferry leaves at seven, unless the wind is too strong.",
    "Add two eggs, and stir until the batter is smooth.",
    "Why does a spoon look bent in a glass of water?",
    "def area(width, height):\n    return width * height",
    "Half of 148 is 74, and a quarter of it is 37.",
    "Nobody had opened the attic since the winter before.",
)
_MOST_TOKENS = 24
_VERSIONS_KEPT = 64
_MOVED_NATS = 1e-4
_STILL_TIMES_NOISE, _MOVED_TIMES_NOISE = 2, 10
_DRIFTED_NATS, _DRIFTED_TIMES = 0.01, 100
_WRONG_NATS = 1.0
_LOCAL = "Or submit the job with `generation.engine: local`."


class Reading(NamedTuple):
    """Of one version of the weights: each text's log-probs."""

    label: str
    trainer: list[Tensor]
    engine: list[list[float]]
    again: list[list[float]]


def probe_texts(renderer: Renderer) -> list[Tokens]:
    limit = min(_MOST_TOKENS, renderer.max_length - 1)
    return [Tokens(renderer.encode_text(each, add_special_tokens=True).ids[:limit], 1) for each in _SENTENCES]


class Readings:
    def __init__(self) -> None:
        self._earlier: deque[Reading] = deque(maxlen=_VERSIONS_KEPT)
        self._least_gap = math.inf

    def add(self, new: Reading) -> None:
        """Raises if vLLM computes with other weights than the trainer."""
        engine = _joined(new.engine)
        noise = (engine - _joined(new.again)).abs().mean().item()
        for old in reversed(self._earlier):
            moves = [(after - before).abs().mean() for after, before in zip(new.trainer, old.trainer, strict=True)]
            still = (engine - _joined(old.engine)).abs().mean() <= _STILL_TIMES_NOISE * noise
            if still and min(moves) > max(_MOVED_NATS, _MOVED_TIMES_NOISE * noise):
                raise TrainingError(
                    f"vLLM accepted {new.label}, and still computes as with {old.label}, so the job would "
                    f"learn from an old policy's replies. Check vLLM's log and version, then resume the job. {_LOCAL}",
                    code="stale_weights",
                )
        gap = (torch.cat(new.trainer) - engine).abs().mean().item()
        if not gap <= _WRONG_NATS:
            raise TrainingError(
                f"With {new.label}, vLLM's log-probs are {gap:.3g} nats a token from the trainer's, so it does not "
                f"compute the same model. Check vLLM's log, and the flags in PREFLOOP_VLLM_COMMAND. {_LOCAL}",
                code="engine_mismatch",
            )
        if gap > max(_DRIFTED_NATS, _DRIFTED_TIMES * self._least_gap):
            raise TrainingError(
                f"With {new.label}, vLLM's log-probs are {gap:.2g} nats a token from the trainer's, where they were "
                f"{self._least_gap:.2g}, so it has taken only some of the weights. Check vLLM's log. {_LOCAL}",
                code="stale_weights",
            )
        self._earlier.append(new)
        self._least_gap = min(self._least_gap, gap)


def _joined(texts: list[list[float]]) -> Tensor:
    return torch.tensor([log_prob for text in texts for log_prob in text])
