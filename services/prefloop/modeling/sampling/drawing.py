"""From logits to tokens. Each row has random numbers of its own, so its reply does not depend on its neighbours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.precision import upload
from prefloop.modeling.sampling.requests import Request

_BLOCK = 256
_COLDEST = 1e-5
"""Below this temperature a request is greedy."""


class Draw(NamedTuple):
    tokens: Tensor
    log_probs: Tensor
    entropy: Tensor


class Shaping:
    """What some requests ask of their logits, each as a column, or None where no row asks for it."""

    def __init__(self, requests: Sequence[Request], device: torch.device) -> None:
        def column(values: list[float], neutral: float) -> Tensor | None:
            return upload(values, device, torch.float32)[:, None] if set(values) != {neutral} else None

        self.greedy = column([each.temperature < _COLDEST for each in requests], False)
        self.temperature = column([each.temperature if each.temperature >= _COLDEST else 1 for each in requests], 1)
        self.top_p = column([each.top_p for each in requests], 1)

    def apply(self, logits: Tensor) -> None:
        if self.temperature is not None:
            logits.div_(self.temperature)
        if self.top_p is not None:
            ranked = logits.sort(1, descending=True).values
            short = (ranked.softmax(1).cumsum(1)[:, :-1] < self.top_p).sum(1, keepdim=True)
            logits.masked_fill_((logits < ranked.gather(1, short)) & (self.top_p < 1), -torch.inf)


def draw(logits: Tensor, generators: Sequence[np.random.Generator], shaping: Shaping | None = None) -> Draw:
    """One token for each row of `logits`, [rows, vocabulary], which is overwritten. The host does not wait.

    argmax(weight / E), with E exponential, picks in proportion to the weights, and rounding hardly ever changes its
    winner. One such race between blocks of tokens and one within the winning block need a few hundred random numbers
    a row, instead of one for each word of the vocabulary. So the host can make them while the device computes, and a
    seed means the same on every device.
    """
    vocabulary = logits.shape[1]
    logits.sub_(logits.amax(1, keepdim=True))
    if shaping:
        shaping.apply(logits)
    weights = logits.exp()
    whole = vocabulary - vocabulary % _BLOCK
    blocks = weights[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK)).sum(2)
    blocks = torch.column_stack([blocks, weights[:, whole:].sum(1)])
    noise = np.stack([generator.standard_exponential(_BLOCK + blocks.shape[1]) for generator in generators])
    within, between = upload(noise, logits.device).tensor_split([_BLOCK], dim=1)

    members = (blocks / between).argmax(1, keepdim=True) * _BLOCK + torch.arange(_BLOCK, device=logits.device)
    exists, members = members < vocabulary, members.clamp(max=vocabulary - 1)
    tokens = members.gather(1, (weights.gather(1, members) * exists / within).argmax(1, keepdim=True))
    if shaping and shaping.greedy is not None:
        tokens = torch.where(shaping.greedy > 0, logits.argmax(1, keepdim=True), tokens)

    total = blocks.sum(1)
    log_probs = logits.gather(1, tokens)[:, 0] - total.log()
    return Draw(tokens[:, 0], log_probs, total.log() - weights.mul_(logits).nansum(1) / total)
