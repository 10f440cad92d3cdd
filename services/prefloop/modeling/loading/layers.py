"""A model's stack of layers, and reading their weights one layer at a time."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from transformers import PreTrainedModel
from transformers import core_model_loading as stock

_load_pretrained = PreTrainedModel._load_pretrained_model


def text_model(model: Any) -> nn.Module:
    """The backbone, without the vision tower of a model that also reads images."""
    return getattr(model.base_model, "language_model", model.base_model)


def repeated_layers(model: Any) -> nn.ModuleList:
    """The stack of transformer blocks: the list that holds the most weights."""
    lists = [module for module in text_model(model).modules() if isinstance(module, nn.ModuleList)]
    return max(lists, key=lambda layers: sum(weight.numel() for weight in layers.parameters()), default=nn.ModuleList())


class UnreadLayers:
    """Leaves the matrices of a model's layers in their files, until each layer is asked for.

    All else is loaded as ever, so heads, embeddings, ties and buffers need no care. A matrix's place is held by one
    NaN seen in its shape, and not by a `meta` tensor, beside which peft would lose a new adapter's values.
    """

    def __init__(self) -> None:
        self._reads: dict[nn.Module, Callable[[], None]] = {}
        self._changes: dict[nn.Parameter, list[Callable[[], None]]] = {}

    @contextmanager
    def left_out(self) -> Iterator[None]:
        """Around `from_pretrained`. Its own ways to leave weights out hook every module, or write them to disk."""
        stock_class: Any = PreTrainedModel
        stock_class._load_pretrained_model = staticmethod(self._load)
        try:
            yield
        finally:
            stock_class._load_pretrained_model = staticmethod(_load_pretrained)

    def postpone(self, weight: nn.Parameter, change: Callable[[], None]) -> bool:
        """Make `change` once `weight` is read. False, and nothing is done, if it already has its values."""
        if weight in self._changes:
            self._changes[weight].append(change)
        return weight in self._changes

    def read(self, module: nn.Module) -> None:
        """The layers within `module`."""
        for layer in module.modules():
            if read := self._reads.pop(layer, None):
                read()

    def _load(self, model: Any, state_dict: Any, files: Sequence[str], config: Any, *rest: Any) -> Any:
        twin, device = copy.deepcopy(model), config.device_map[""]  # on `meta`, and under the names in the files
        stack, tied = set(repeated_layers(model)), {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        layers = {name: layer for name, layer in model.named_modules() if layer in stack}
        matrices = {
            prefix: [name for name, weight in layer.named_parameters(prefix) if weight.ndim > 1 and name not in tied]
            for prefix, layer in layers.items()
        }
        places = dict.fromkeys(["", *model.state_dict()], device)
        places |= {name: "meta" for names in matrices.values() for name in names}
        outcome = _load_pretrained(model, state_dict, files, replace(config, device_map=places), *rest)
        keys = _keys_by_layer(twin, files, config, list(layers))
        for prefix, names in matrices.items():
            weights = {name: self._hold_place(model, name, device) for name in names}
            self._reads[layers[prefix]] = partial(self._read, twin, keys[prefix], config, weights)
        return outcome

    def _hold_place(self, model: Any, name: str, device: torch.device) -> nn.Parameter:
        empty, (owner, _, attribute) = model.get_parameter(name), name.rpartition(".")
        weight = nn.Parameter(torch.full((), torch.nan, dtype=empty.dtype, device=device).expand(empty.shape))
        vars(weight).update(vars(empty))  # transformers' mark that it needs no random start
        setattr(model.get_submodule(owner), attribute, weight)
        self._changes[weight] = []
        return weight

    def _read(self, twin: Any, keys: dict[str, list[str]], config: Any, weights: dict[str, nn.Parameter]) -> None:
        with ExitStack() as stack:
            files = {path: stack.enter_context(safe_open(path, "pt")) for path in keys}
            slices = {key: file.get_slice(key) for path, file in files.items() for key in keys[path]}
            stock.convert_and_load_state_dict_in_model(twin, slices, config)
        for name, weight in weights.items():
            weight.data = twin.get_parameter(name).data.contiguous()
            for change in self._changes.pop(weight):
                change()
        twin.to("meta")


def _keys_by_layer(model: Any, files: Sequence[str], config: Any, layers: list[str]) -> dict[str, dict[str, list[str]]]:
    """The keys in each file that each layer is made from. transformers renames some, and joins others (experts)."""
    paths: dict[str, str] = {}
    for path in files:
        with safe_open(path, "pt") as file:
            paths |= dict.fromkeys(file.keys(), path)
    renamings = [each for each in config.weight_mapping or () if isinstance(each, stock.WeightRenaming)]
    converters = [each for each in config.weight_mapping or () if isinstance(each, stock.WeightConverter)]
    names = model.state_dict()
    keys: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key in sorted(paths, key=stock.dot_natural_key):
        name, _ = stock.rename_source_key(key, renamings, converters, model.base_model_prefix, names)
        name = name if name in names else key
        if layer := next((each for each in layers if name.startswith(f"{each}.")), None):
            keys[layer][paths[key]].append(key)
    return keys
