"""The reward model's loss."""

from torch import Tensor
from torch.nn.functional import logsigmoid


def bradley_terry_loss(chosen: Tensor, rejected: Tensor, margins: Tensor, center_coef: float) -> Tensor:
    """-log σ(r_chosen - r_rejected - margin) + center_coef (r_chosen + r_rejected)², for each pair: [pairs].

    The margin is Llama 2's (Touvron et al., 2023). Centring (Eisenstein et al., 2023) fixes the offset that the
    first term leaves free.
    """
    return -logsigmoid(chosen - rejected - margins) + center_coef * (chosen + rejected).square()


def wins(gaps: Tensor) -> Tensor:
    """1 where the chosen reply scores higher, 0 where lower, and one half for a tie."""
    return (gaps.sign() + 1) / 2
