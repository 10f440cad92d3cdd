"""Nothing attends to the last layer's output, so its MLP need compute only the positions that a head reads."""

import threading
from typing import Any

from torch import Tensor, nn

_call = threading.local()  # one model may run in several threads


def skip_unread_positions(model: Any) -> None:
    """In calls that give the model `packed_reads`, its last MLP gives 0 at all other positions."""
    layers = [module for module in model.base_model.modules() if isinstance(getattr(module, "mlp", None), nn.Module)]
    if not layers or len(layers) != getattr(model.config.get_text_config(), "num_hidden_layers", None):
        return
    last = layers[-1]
    # A checkpointed layer is computed again without its own hooks, but with those of its parts.
    attentions = [part for part in last.children() if "Attention" in type(part).__name__]
    # A mixture of experts may return its routing too.
    if attentions and not any("expert" in name for name, _ in last.named_modules()):
        for module in (last, *attentions):
            module.register_forward_pre_hook(_note, with_kwargs=True)
        last.mlp.register_forward_pre_hook(_gather)
        last.mlp.register_forward_hook(_scatter)


def _note(module: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    _call.reads = options.get("packed_reads")


def _gather(mlp: nn.Module, arguments: tuple[Any, ...]) -> tuple[Tensor] | None:
    if getattr(_call, "reads", None) is None or len(arguments) != 1:
        _call.reads = None
        return None
    _call.shape = arguments[0].shape[:-1]
    return (arguments[0].index_select(-2, _call.reads),)


def _scatter(mlp: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> Tensor | None:
    reads, _call.reads = _call.reads, None
    return None if reads is None else output.new_zeros(*_call.shape, output.shape[-1]).index_copy_(-2, reads, output)
