"""How well scores separate desirable rows from undesirable ones."""

import math

import torch
from torch import Tensor


def area_under_curve(good: Tensor, bad: Tensor) -> float:
    """The chance that a desirable row scores higher than an undesirable one, with a tie as one half."""
    if not len(good) or not len(bad):
        return math.nan
    ordered = bad.sort().values
    beaten_twice = torch.searchsorted(ordered, good) + torch.searchsorted(ordered, good, right=True)
    return beaten_twice.sum().item() / (2 * len(good) * len(bad))
