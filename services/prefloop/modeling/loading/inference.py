"""Loading a finished model, to score or sample with."""

import copy
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from prefloop.checks.models import require_decoder
from prefloop.errors import ModelError
from prefloop.modeling.forward.matmul import choose_matmul
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel, head_parameters
from prefloop.modeling.loading.adapters import SavedAdapter
from prefloop.modeling.loading.full_weights import WeightOptions, grow_embeddings
from prefloop.modeling.loading.path_check import choose_path
from prefloop.modeling.loading.trainable import NetworkType
from prefloop.modeling.loading.weights import Weights, load_head, load_weights
from prefloop.modeling.precision import choose_dtype, default_device
from prefloop.rendering.renderer import Renderer
from prefloop.settings import Settings
from prefloop.spec.model import Dtype
from prefloop.storage.heads import find_head, require_policy, require_reward_model
from prefloop.storage.model_source import ModelSource

# transformers switches torch's default dtype and patches its initialisers while it loads, for all threads.
_LOADING = threading.RLock()


@dataclass(frozen=True)
class LoadOptions:
    devices: Sequence[torch.device | str] = ()
    dtype: Dtype = "auto"
    quantization: str | None = None
    attention: str | None = None
    packing: bool = True
    flex: bool | None = None
    """Whether to try FlexAttention. None: on a GPU."""
    shard: Callable[[Any], None] = lambda network: None
    """Called before the network's path is chosen, which must be done on the device that computes."""

    def for_weights(self, head: Any, source: ModelSource) -> WeightOptions:
        """An adapter that was trained on quantised weights has learnt to make up for them, so it is served on them."""
        placed = tuple(map(torch.device, self.devices)) or (default_device(),)
        quantization = self.quantization or (source.manifest.quantization if source.manifest else None)
        return WeightOptions(head, choose_dtype(self.dtype, placed[0]), placed, quantization, self.attention)


class SharedBases:
    """Base weights that several LoRA models use. A base is freed with the last model that uses it."""

    def __init__(self) -> None:
        self._bases: weakref.WeakValueDictionary[object, Weights] = weakref.WeakValueDictionary()

    def copy_of(self, key: object, load: Callable[[], Weights]) -> Weights:
        """New modules around the same tensors, but for a classifier's head, which each model fills with its own."""
        base = self._bases.get(key)
        if base is None:
            base = self._bases[key] = load()
        head = set() if base.model.can_generate() else {id(weight) for weight in head_parameters(base.model).values()}
        tensors = (*base.model.parameters(), *base.model.buffers())
        model = copy.deepcopy(base.model, {id(tensor): tensor for tensor in tensors if id(tensor) not in head})
        model.__dict__["shared_base"] = base
        return replace(base, model=model)


def storages(network: torch.nn.Module) -> dict[int, int]:
    """The size in bytes of each block of memory that a network holds, by address."""
    blocks = [tensor.untyped_storage() for tensor in (*network.parameters(), *network.buffers())]
    return {block.data_ptr(): block.nbytes() for block in blocks}


def load_reward_model(
    source: ModelSource, renderer: Renderer, settings: Settings, how: LoadOptions, bases: SharedBases | None = None
) -> RewardModel:
    """A published reward model, or any classifier, with the head that it was trained with."""
    require_reward_model(source, settings)
    head, options = find_head(source, settings), how.for_weights("own", source)
    assert head is not None
    with _LOADING:
        if source.is_adapter:
            saved = SavedAdapter(source)
            weights = _bare_weights(source, saved, renderer, settings, options, bases)
            saved.apply_to(weights.model)
            random = weights.new_head - load_head(weights.model, source, settings, saved, whole=True)
        else:
            weights = load_weights(source, settings, options)
            random = weights.new_head
        if random:
            raise ModelError(
                f"The head of {source.name} lacks {min(random)}, or has it in another shape, so its scores would be "
                "random. Name a reward model or a classifier that was saved with its head.",
                param="model",
            )
        network = RewardModel(weights.model, renderer, options.dtype)
        network.follows_own_forward = head.style in ("classifier", "own_code")
        _made_ready(network, settings, how)
        if head.style == "openrlhf":
            network.skipped_ids = _closing_line_breaks(renderer)
        return network


def load_policy(
    source: ModelSource, renderer: Renderer, settings: Settings, how: LoadOptions, bases: SharedBases | None = None
) -> Policy:
    """A language model. Its `adapter` is set only where switching that off gives the model that it started from."""
    require_decoder(source, renderer)
    require_policy(source, settings)
    options = how.for_weights("language", source)
    with _LOADING:
        if source.is_adapter:
            saved = SavedAdapter(source)
            model = _bare_weights(source, saved, renderer, settings, options, bases).model
            adapter = saved.apply_to(model)
            adapter = adapter if saved.is_one_stage else None
        else:
            model, adapter = load_weights(source, settings, options).model, None
            grow_embeddings(model, len(renderer.tokenizer))
        return _made_ready(Policy(model, renderer, options.dtype, adapter), settings, how)


def _made_ready(network: NetworkType, settings: Settings, how: LoadOptions) -> NetworkType:
    how.shard(network.requires_grad_(False))
    choose_matmul(network, settings.cpu_products)
    choose_path(network, allow_packing=how.packing, flex=how.flex)
    return network


def _bare_weights(
    source: ModelSource,
    adapter: SavedAdapter,
    renderer: Renderer,
    settings: Settings,
    options: WeightOptions,
    bases: SharedBases | None,
) -> Weights:
    """What lies under an adapter, with a row for each token."""
    rows = max(adapter.rows, len(renderer.tokenizer))

    def load() -> Weights:
        weights = load_weights(source, settings, options, bare=True)
        grow_embeddings(weights.model, rows)
        return weights

    if bases is None or source.manifest is None or not adapter.leaves_base_alone:
        return load()
    return bases.copy_of((source.manifest.weights_base.model_dump_json(), rows, options), load)


def _closing_line_breaks(renderer: Renderer) -> frozenset[int]:
    """OpenRLHF strips the line break that a template writes after a turn, so its heads are trained before that."""
    (text,) = renderer.encode("Hello?", ["Hello."])
    return frozenset(itertools.takewhile(lambda token: renderer.decode([token]).isspace(), reversed(text.ids)))
