"""Loading a finished model, to score or sample with."""

import copy
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from prefloop.errors import ModelError
from prefloop.modeling.forward.matmul import choose_matmul
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel, head_parameters
from prefloop.modeling.loading.path_check import choose_path
from prefloop.modeling.loading.trainable import NetworkType, check_is_policy
from prefloop.modeling.loading.weights import (
    WeightOptions,
    adapter_embedding_rows,
    apply_adapter,
    grow_embeddings,
    load_base_weights,
    load_head,
    load_weights,
)
from prefloop.modeling.precision import choose_dtype, default_device
from prefloop.rendering.renderer import Renderer
from prefloop.settings import Settings
from prefloop.spec.model import Dtype
from prefloop.storage.sources import ModelSource

# transformers switches torch's default dtype and patches its initialisers while it loads, for all threads.
_LOADING = threading.RLock()


@dataclass(frozen=True)
class LoadOptions:
    devices: Sequence[torch.device | str] = ()
    dtype: Dtype = "auto"
    quantization: str | None = None
    attention: str | None = None
    packing: bool = True

    def for_weights(self, head: Any, source: ModelSource) -> WeightOptions:
        """An adapter that was trained on quantised weights has learnt to make up for them, so it is served on them."""
        placed = tuple(map(torch.device, self.devices)) or (default_device(),)
        quantization = self.quantization or (source.manifest.quantization if source.manifest else None)
        return WeightOptions(head, choose_dtype(self.dtype, placed[0]), placed, quantization, self.attention)


class SharedBases:
    """Base weights that several LoRA models use. A base is freed with the last model that uses it."""

    def __init__(self) -> None:
        self._bases: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()

    def copy_of(self, key: object, load: Callable[[], Any]) -> Any:
        """New modules and a new head, around the same backbone tensors."""
        base = self._bases.get(key)
        if base is None:
            base = self._bases[key] = load()
        head = {id(weight) for weight in head_parameters(base).values()}
        shared = {id(tensor): tensor for tensor in (*base.parameters(), *base.buffers()) if id(tensor) not in head}
        model = copy.deepcopy(base, shared)
        model.__dict__["shared_base"] = base
        return model


def load_reward_model(
    source: ModelSource, renderer: Renderer, settings: Settings, how: LoadOptions, bases: SharedBases | None = None
) -> RewardModel:
    """A published reward model, or any classifier, with the head that it was trained with."""
    if source.manifest is not None and source.manifest.kind != "reward_model":
        raise ModelError(f"{source.name} is a policy, which gives no scores. Name a reward model.", param="model")
    options = how.for_weights("own", source)
    with _LOADING:
        if source.manifest is not None and source.manifest.weights == "lora":
            model = _base_of(source, settings, options, bases)
            apply_adapter(model, source.folder)
            load_head(model, source.folder)
        else:
            weights = load_weights(source, settings, options)
            model = weights.model
            if weights.new_head:
                raise ModelError(
                    f"{source.name} has no trained classification head, so its scores would be random. "
                    "Name a reward model or a classifier, or train one from this base.",
                    param="model",
                )
        return _made_ready(RewardModel(model, renderer, options.dtype), settings, how)


def load_policy(source: ModelSource, renderer: Renderer, settings: Settings, how: LoadOptions) -> Policy:
    """A language model. A LoRA version keeps its adapter apart, so that `adapter_off` gives its starting model."""
    check_is_policy(source, renderer)
    options = how.for_weights("language", source)
    with _LOADING:
        if source.manifest is not None and source.manifest.weights == "lora":
            model = load_base_weights(source, settings, options).model
            adapter = apply_adapter(model, source.folder)
        else:
            model, adapter = load_weights(source, settings, options).model, None
            grow_embeddings(model, len(renderer.tokenizer))
        return _made_ready(Policy(model, renderer, options.dtype, adapter), settings, how)


def _made_ready(network: NetworkType, settings: Settings, how: LoadOptions) -> NetworkType:
    network.requires_grad_(False)
    choose_matmul(network, settings.cpu_products)
    choose_path(network, allow_packing=how.packing)
    return network


def _base_of(source: ModelSource, settings: Settings, options: WeightOptions, bases: SharedBases | None) -> Any:
    assert source.manifest is not None
    rows = adapter_embedding_rows(source.folder)

    def load() -> Any:
        model = load_base_weights(source, settings, options).model
        grow_embeddings(model, rows)
        return model

    return bases.copy_of((source.manifest.base.model_dump_json(), rows, options), load) if bases else load()
