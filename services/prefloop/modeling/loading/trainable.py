"""Building a model to train, with every option of a spec's `model` section."""

import importlib.util
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import nn

from prefloop.checks.models import require_layers
from prefloop.modeling.forward.matmul import choose_matmul
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel, head_modules, head_parameters
from prefloop.modeling.loading.adapters import add_adapter
from prefloop.modeling.loading.full_weights import WeightOptions, grow_embeddings
from prefloop.modeling.loading.layers import UnreadLayers, repeated_layers, text_model
from prefloop.modeling.loading.weights import Weights, load_weights
from prefloop.modeling.precision import choose_dtype, dtype_name
from prefloop.rendering.renderer import Renderer
from prefloop.settings import Settings
from prefloop.spec.model import ModelSpec
from prefloop.storage.model_source import ModelSource
from prefloop.storage.portable.lora import is_embedding, unjoinable

NetworkType = TypeVar("NetworkType", RewardModel, Policy)
Warn = Callable[[str], None]


def build_network(
    kind: type[NetworkType],
    source: ModelSource,
    spec: ModelSpec,
    renderer: Renderer,
    settings: Settings,
    *,
    device: torch.device,
    warn: Warn,
    load_on_cpu: bool = False,
    unread: UnreadLayers | None = None,
) -> NetworkType:
    """The model with its trainable weights marked, all in float32. New weights come from torch's global seed."""
    dtype = choose_job_dtype(spec, device, warn)
    options = WeightOptions(
        head="language" if kind is Policy else "scalar",
        dtype=dtype if spec.lora else torch.float32,
        devices=(torch.device("cpu") if load_on_cpu else device,),
        quantization=spec.quantization,
        attention=choose_attention(spec, device, dtype, warn),
        unread=unread,
    )
    weights = load_weights(source, settings, options)
    model = weights.model
    if spec.lora:
        _require_no_spare_rows(weights, source, len(renderer.tokenizer))
    grow_embeddings(model, len(renderer.tokenizer))
    _initialize_head(weights, spec.head_init_scale)
    if spec.liger:
        _apply_liger(model, device, warn)
    adapter = _mark_trainable(model, spec, renderer, with_head=kind is RewardModel)
    network = kind(model, renderer, dtype, adapter)
    network.foundation = weights.foundation if spec.lora else replace(weights.foundation, stages=())
    choose_matmul(network, settings.cpu_products)
    if spec.gradient_checkpointing is True:
        _checkpoint_layers(model, warn)
    return network


def _require_no_spare_rows(weights: Weights, source: ModelSource, tokens: int) -> None:
    """peft grows a base to its tokenizer's size and no further, so it could not load what the job would publish."""
    saved = [
        len(each) for stage in weights.foundation.stages for name, each in stage.whole.items() if is_embedding(name)
    ]
    if (rows := max(saved, default=0)) > max(tokens, weights.root_rows):
        raise unjoinable(source, f"has {rows:,} embedding rows for {tokens:,} tokens")


def choose_job_dtype(spec: ModelSpec, device: torch.device, warn: Warn) -> torch.dtype:
    dtype = choose_dtype(spec.dtype, device)
    if spec.dtype not in ("auto", dtype_name(dtype)):
        warn(f"This GPU has no {spec.dtype}, so the job computes in {dtype_name(dtype)}.")
    return dtype


def choose_attention(spec: ModelSpec, device: torch.device, dtype: torch.dtype, warn: Warn) -> str | None:
    if spec.attention == "flash_attention_2" and (
        device.type != "cuda" or dtype == torch.float32 or importlib.util.find_spec("flash_attn") is None
    ):
        warn("FlashAttention needs a GPU, half precision and the flash-attn package, so the job uses SDPA.")
        return None
    return None if spec.attention == "auto" else spec.attention


@torch.no_grad()
def _initialize_head(weights: Weights, scale: float) -> None:
    if not weights.new_head:
        return
    name, last = [
        (name, layer)
        for prefix, module in head_modules(weights.model).items()
        for name, layer in module.named_modules(prefix=prefix)
        if isinstance(layer, nn.Linear)
    ][-1]
    if f"{name}.weight" in weights.new_head:
        # Drawn on the CPU, so that the same seed gives the same head on any device.
        last.weight.copy_(torch.randn(last.weight.shape) * scale / math.sqrt(last.in_features + 1))


def _apply_liger(model: Any, device: torch.device, warn: Warn) -> None:
    if device.type != "cuda" or importlib.util.find_spec("liger_kernel") is None:
        warn("Liger's kernels need a GPU and Prefloop's `liger` extra, so the job runs without them.")
        return
    from liger_kernel.transformers import _apply_liger_kernel_to_instance

    _apply_liger_kernel_to_instance(model=model, fused_linear_cross_entropy=False)


def _mark_trainable(model: Any, spec: ModelSpec, renderer: Renderer, *, with_head: bool) -> Any:
    """Returns peft's wrapper, if there is an adapter."""
    scope = [child for name, child in text_model(model).named_children() if name != "pooler"]
    if spec.train_last_layers:
        layers = repeated_layers(model)
        require_layers(spec.train_last_layers, len(layers))
        scope = list(layers[-spec.train_last_layers :])
    adapter = add_adapter(model, spec.lora, scope, renderer.trained_token_ids) if spec.lora else None
    if adapter is None and spec.train_last_layers:
        _train_only(model, scope, embeddings=bool(renderer.trained_token_ids))
    for weight in head_parameters(model).values() if with_head else ():
        weight.requires_grad_(True)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    return adapter


def _train_only(model: Any, layers: list[nn.Module], *, embeddings: bool) -> None:
    """Train `layers` and all that follows them: the final norm, and an output layer that is not tied."""
    model.requires_grad_(False)
    stack = repeated_layers(model)
    owner = next(module for module in model.modules() if any(child is stack for child in module.children()))
    final_norms = [
        child
        for name, child in owner.named_children()
        if name in ("norm", "ln_f", "final_norm", "final_layer_norm", "final_layernorm", "norm_f")
    ]
    for module in (*layers, *final_norms, model.get_output_embeddings()):
        if module is not None:
            module.requires_grad_(True)
    model.get_input_embeddings().requires_grad_(embeddings)


def _checkpoint_layers(model: Any, warn: Warn) -> None:
    """transformers checkpoints only layers that are in training mode, so those are switched, with no dropout left."""
    if not model.supports_gradient_checkpointing:
        warn(f"{type(model).__name__} has no gradient checkpointing, so the job runs without it.")
        return
    # The reentrant kind gives LoRA no gradient, since no input of a layer needs one.
    model.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})
    for module in model.modules():
        if getattr(module, "gradient_checkpointing", False):
            module.training = True
            for name, value in list(vars(module).items()):
                if "drop" in name and isinstance(value, float):
                    setattr(module, name, 0.0)
