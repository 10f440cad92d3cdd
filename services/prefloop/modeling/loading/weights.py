"""Reading a model's weights: the full ones, then each adapter that lies on them, then the head."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers
from peft.tuners.lora import LoraLayer
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from prefloop.errors import ModelError
from prefloop.modeling.forward.reward_model import head_modules, head_parameters
from prefloop.modeling.loading.adapters import SavedAdapter
from prefloop.modeling.loading.full_weights import WeightOptions, load_full_weights
from prefloop.modeling.loading.layers import UnreadLayers
from prefloop.settings import Settings
from prefloop.storage.heads import Head, find_head, require_quantizable, trained_labels
from prefloop.storage.model_source import (
    ADAPTER_CONFIG_FILE,
    ADAPTER_FILE,
    HEAD_FILE,
    PROCESSOR_FILES,
    VALUE_HEAD_FILE,
    ModelSource,
)
from prefloop.storage.portable.lora import Foundation, is_plain, location_of, replaces_layers
from prefloop.storage.sources import model_stack


@dataclass(frozen=True)
class Weights:
    model: Any
    new_head: frozenset[str]
    """The head's parameters that no file provided, and that are therefore random."""
    foundation: Foundation
    root_rows: int
    """The embedding rows that the full weights have, before any adapter."""


class _Merged(SavedAdapter):
    """An adapter that is to be merged. A layer that has yet to be read gets its share when it is."""

    def __init__(self, source: ModelSource, unread: UnreadLayers | None) -> None:
        super().__init__(source)
        self._unread = unread

    def apply_to(self, model: Any) -> Any:
        adapter = super().apply_to(model)
        layers: list[Any] = [module for module in model.modules() if isinstance(module, LoraLayer)]
        for layer in layers:
            if self._unread and self._unread.postpone(layer.weight, partial(type(layer).merge, layer)):
                layer.merge = lambda **_: None
        return adapter


def adapter_needing_all_layers(source: ModelSource, settings: Settings) -> ModelSource | None:
    """One that reads or replaces the weights beneath it as it is applied, so that none can be left unread."""
    for each in filter(lambda level: level.is_adapter, model_stack(source, settings)):
        if not is_plain(each.json(ADAPTER_CONFIG_FILE)) or replaces_layers(each.shapes(ADAPTER_FILE)):
            return each
    return None


def quiet_libraries() -> None:
    # Notes on new heads mislead: the loader checks those itself.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Its one warning advises trusting remote code, for a kernel that `_keep_4bit_layout` rules out.
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def load_weights(source: ModelSource, settings: Settings, options: WeightOptions, *, bare: bool = False) -> Weights:
    """`source` as an ordinary transformers model. Adapters are merged, so that they are part of the frozen start.

    `bare` leaves out the topmost adapter and its head, for a caller that keeps them apart.
    """
    stack = model_stack(source, settings)
    root, levels = stack[-1], stack[::-1]
    adapters = [each for each in levels if each.is_adapter and not (bare and each is source)]
    if root.is_adapter and len(stack) > 1 and stack[-2].manifest:
        adapters.remove(root)  # ours takes the place of an adapter that lies beside the base's weights
    if adapters and options.quantization:
        require_quantizable(adapters[-1], settings)
    saved = {id(each): _Merged(each, options.unread) for each in adapters}  # small files are fetched before the weights
    processor = {name: path.read_bytes() for name in PROCESSOR_FILES if (path := root.file(name))}
    full = load_full_weights(root, options, _labels(source, settings, options))
    model, new_head, stages = full.model, full.new_head, []
    embeddings, outputs = model.get_input_embeddings().weight, model.get_output_embeddings()
    root_rows, tied = len(embeddings), outputs is not None and outputs.weight is embeddings
    for depth, level in enumerate(levels):
        if adapter := saved.get(id(level)):
            if getattr(model, "is_quantized", False):
                require_quantizable(level, settings)
            stages.append(adapter.merge_into(model))
        if options.head != "language" and not (bare and level is source):
            trained_further = options.head == "scalar" or any(above.manifest for above in levels[depth + 1 :])
            new_head -= load_head(model, level, settings, adapter, whole=not trained_further)
    foundation = Foundation(root.ref, location_of(root), tuple(stages), full.had_other_head, processor, tied)
    return Weights(model, new_head, foundation, root_rows)


def load_head(
    model: Any, source: ModelSource, settings: Settings, adapter: SavedAdapter | None, *, whole: bool
) -> frozenset[str]:
    """Put in the head that `source` keeps outside what transformers reads, and return the names that were filled.

    A head that is to be trained further does not get a `whole` value head's bias: that moves all scores alike, and
    transformers' classifiers have no place for it.
    """
    head = find_head(source, settings)
    if head is None:
        return frozenset()
    if head.style == "prefloop":
        saved = _own_head(model, source)
    elif head.name and head.style != "own_code" and (tensors := _other_trainers_head(source, head)):
        saved = _as_score_layer(model, source, tensors, with_bias=whole)
    else:
        saved = adapter.head_tensors(model) if adapter else {}
    parameters = _plain_names(head_parameters(model))
    fitting = {
        name: each for name, each in saved.items() if name in parameters and each.shape == parameters[name].shape
    }
    with torch.no_grad():
        for name, tensor in fitting.items():
            parameters[name].copy_(tensor)
    return frozenset(fitting)


def _labels(source: ModelSource, settings: Settings, options: WeightOptions) -> Sequence[str] | None:
    if options.head == "language":
        return None
    if options.head == "scalar" or source.manifest is not None:
        return trained_labels(source, settings)
    head = find_head(source, settings)
    return head.labels if head and head.style != "own_code" else None


def _plain_names(parameters: dict[str, nn.Parameter]) -> dict[str, nn.Parameter]:
    """An adapter may also adapt a layer of the head, which it then wraps."""
    return {name.replace(".base_layer.", "."): each for name, each in parameters.items() if ".lora_" not in name}


def _own_head(model: Any, source: ModelSource) -> dict[str, Tensor]:
    """It has a file of its own, so that it is never rounded to the backbone's precision."""
    saved = load_file(source.whole_file(HEAD_FILE)) if source.file(HEAD_FILE) else {}
    if missing := sorted(_plain_names(head_parameters(model)).keys() - saved.keys()):
        raise ModelError(
            f"The reward model {source.name} has lost its head ({missing[0]} in {HEAD_FILE}), and would give random "
            "scores. Restore the file, or publish the model again."
        )
    return saved


def _other_trainers_head(source: ModelSource, head: Head) -> dict[str, Tensor]:
    """`weight`, and `bias` if there is one. Empty for an adapter that has its head from its base."""
    if source.file(VALUE_HEAD_FILE):
        files = [source.whole_file(VALUE_HEAD_FILE)]
    elif source.is_adapter and not source.weight_shapes():
        return {}
    else:
        files = source.weight_files()
    found: dict[str, Tensor] = {}
    for path in files:
        with safe_open(path, "pt") as file:
            names = set(file.keys())
            found |= {
                part: file.get_tensor(key) for part in ("weight", "bias") if (key := f"{head.name}.{part}") in names
            }
    if "weight" not in found:
        raise ModelError(f"{files[0].name} of {source.name} lacks {head.name}.weight, its head. Restore the file.")
    return found


def _as_score_layer(model: Any, source: ModelSource, head: dict[str, Tensor], *, with_bias: bool) -> dict[str, Tensor]:
    (name, layer), *others = head_modules(model).items()
    if others or not isinstance(layer, nn.Linear) or layer.weight.shape != head["weight"].shape:
        raise ModelError(
            f"The head of {source.name} has the shape {list(head['weight'].shape)}, and does not fit its backbone as "
            "one score. Check that both are from the same model."
        )
    if with_bias and "bias" in head:
        layer.bias = nn.Parameter(layer.weight.new_zeros(1))
    return {f"{name}.{part}": tensor for part, tensor in head.items()}
