"""Nothing attends to the last layer's output, so its MLP need compute only the positions that a head reads."""

from typing import Any

from torch import Tensor, nn


class ReadPositionsOnly:
    """Hooks on a model's last layer, for calls that give it `packed_reads`. Other positions get 0.

    The positions come with the layer's own arguments, so a backward pass that computes it again has the same ones.
    """

    def __init__(self, model: Any) -> None:
        self._reads: Tensor | None = None
        self._shape: tuple[int, ...] = ()
        layers = [
            module for module in model.base_model.modules() if isinstance(getattr(module, "mlp", None), nn.Module)
        ]
        is_stack = len(layers) == getattr(model.config.get_text_config(), "num_hidden_layers", None)
        # A mixture of experts may return its routing too.
        if is_stack and layers and not any("expert" in name for name, _ in layers[-1].named_modules()):
            layers[-1].register_forward_pre_hook(self._note, with_kwargs=True)
            layers[-1].mlp.register_forward_pre_hook(self._gather)
            layers[-1].mlp.register_forward_hook(self._scatter)

    def _note(self, layer: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        self._reads = options.get("packed_reads")

    def _gather(self, mlp: nn.Module, arguments: tuple[Any, ...]) -> tuple[Tensor] | None:
        if self._reads is None or len(arguments) != 1:
            self._reads = None
            return None
        self._shape = arguments[0].shape[:-1]
        return (arguments[0].index_select(-2, self._reads),)

    def _scatter(self, mlp: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> Tensor | None:
        if self._reads is None:
            return None
        return output.new_zeros(*self._shape, output.shape[-1]).index_copy_(-2, self._reads, output)
