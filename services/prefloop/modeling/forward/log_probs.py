"""Log-probabilities of chosen tokens, without ever holding positions × vocabulary logits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

from prefloop.modeling.forward.matmul import Matmul


def _entropy(log_probs: Tensor) -> Tensor:
    return -torch.linalg.vecdot(log_probs.exp(), log_probs)


def chunked_log_probs(
    head: Callable[[Tensor], Tensor], hidden: Tensor, targets: Tensor, *, rows: int, entropy: bool, hits: bool = False
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """log softmax(head(hidden))[targets] and, on request, the entropy and whether the target is the likeliest token.

    Each is [positions]. The backward pass computes each chunk's logits again.
    """

    def one_chunk(hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        logits = head(hidden)
        with torch.autocast(logits.device.type, enabled=False):
            log_probs = logits.float().log_softmax(-1)
            chosen = log_probs.gather(-1, targets[:, None])[:, 0]
            return chosen, _entropy(log_probs) if entropy else None, logits.argmax(-1) == targets if hits else None

    run = partial(checkpoint, one_chunk, use_reentrant=False) if torch.is_grad_enabled() else one_chunk
    chosen, entropies, right = zip(*map(run, hidden.split(rows), targets.split(rows)), strict=True)
    return torch.cat(chosen), torch.cat(entropies) if entropy else None, torch.cat(right) if hits else None


class FrozenHeadLogProbs(torch.autograd.Function):
    """The same for a frozen linear head, in two matmuls instead of three.

    d log p(y) / d hidden = (W[y] - p W) / temperature is only [positions, hidden], so the forward pass computes it
    while the logits are at hand.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        temperature: float,
        rows: int,
        matmul: Matmul = linear,
        hits: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        log_probs, slopes, right = [], [], []
        with torch.autocast(hidden.device.type, enabled=False):
            for states, chosen in zip(hidden.to(weight.dtype).split(rows), targets.split(rows), strict=True):
                logits = matmul(states, weight).float()
                if temperature != 1:
                    logits /= temperature
                if hits:
                    right.append(logits.argmax(-1) == chosen)
                logits -= logits.amax(-1, keepdim=True)
                chosen_logits = logits.gather(-1, chosen[:, None])[:, 0]
                totals = logits.exp_().sum(-1, keepdim=True)
                log_probs.append(chosen_logits - totals[:, 0].log())
                expected = matmul(logits.div_(totals).to(weight.dtype), weight.T)
                slopes.append((weight[chosen].float() - expected) / temperature)
        ctx.save_for_backward(torch.cat(slopes))
        return torch.cat(log_probs), torch.cat(right) if hits else None

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0][:, None] * ctx.saved_tensors[0], None, None, None, None, None, None
