"""Holding a frozen model in its computing type, with the very results of its float32 twin that trains."""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.precision import is_out_of_memory
from prefloop.rendering.tokens import Tokens

_PROBE = Tokens(tuple(range(11, 27)), 1)


def narrow_all(module: nn.Module, dtype: torch.dtype) -> None:
    """For a twin under FSDP, which gathers every weight in `dtype`. Buffers stay as they are."""
    for weight in module.parameters():
        if weight.is_floating_point() and weight.dtype != dtype:
            weight.data = weight.data.to(dtype)


@torch.no_grad()
def narrow_exactly(policy: Policy) -> bool:
    """For a twin under autocast, which rounds only the matrices of linear layers. False if the results have changed.

    They do where a model's code reads such a matrix outside autocast. `policy` is then spoilt.
    """

    def results() -> Tensor:
        return policy.reply_tokens([_PROBE]).log_probs

    linear = [module for module in policy.modules() if type(module) in (nn.Linear, Conv1D)]
    others = {weight for module in set(policy.modules()) - set(linear) for weight in module.parameters(recurse=False)}
    matrices = {each for layer in linear for each in layer.parameters() if each.ndim > 1 and each.dtype != policy.dtype}
    if not matrices:
        return True
    before = results()
    for weight in matrices - others:  # an output layer may be the embedding, which autocast leaves in float32
        weight.data = weight.data.to(policy.dtype)
    try:
        return torch.equal(results(), before)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return False
