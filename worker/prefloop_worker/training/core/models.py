"""Bringing up a job's networks on its devices."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from prefloop.checks.models import check_start
from prefloop.checks.thinking import thinking_warning
from prefloop.errors import PrefloopError
from prefloop.modeling.forward.network import KERNEL_NAMES, Network
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.inference import LoadOptions
from prefloop.modeling.loading.layers import UnreadLayers
from prefloop.modeling.loading.narrowing import narrow_all, narrow_exactly
from prefloop.modeling.loading.path_check import choose_path
from prefloop.modeling.loading.trainable import NetworkType, build_network, choose_attention, choose_job_dtype
from prefloop.modeling.loading.weights import adapter_needing_all_layers
from prefloop.modeling.precision import dtype_name
from prefloop.rendering.loading import find_tokenizer, load_renderer
from prefloop.rendering.renderer import Renderer
from prefloop.spec.model import ModelSpec
from prefloop.storage.manifest import BaseRef, Manifest
from prefloop.storage.model_source import TOKENIZER_MARKS, ModelSource
from prefloop.storage.sources import resolve_base, resolve_model
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.pins import require_same_model


@dataclass(frozen=True)
class StartingModel:
    """A job's starting model, before its weights are read: enough to prepare the data."""

    source: ModelSource
    renderer: Renderer
    tokenizer: BaseRef | None = None
    """What `model.tokenizer` means."""


def find_starting_model(
    context: Context, pinned: BaseRef | None = None, pinned_tokenizer: BaseRef | None = None, *, finished: bool = False
) -> StartingModel:
    """A resumed job has pinned the commits that it started from, in case a branch on the hub has moved."""
    spec, settings = context.task.spec, context.settings
    with context.devices.main_first():
        if pinned is not None:
            source = resolve_base(pinned, settings)
        else:
            source = resolve_model(
                spec.model.base, settings, revision=spec.model.revision, trust_remote_code=spec.model.trust_remote_code
            )
        borrowed = _borrowed_tokenizer(context, pinned_tokenizer)
        renderer = load_renderer(
            source, settings, spec.model, max_length=spec.data.max_length, borrowed=borrowed, finished=finished
        )
        check_start(spec, source, renderer, settings)
    require_same_model(context, "model.base", source, renderer)
    commit = f" at commit {source.ref.revision[:12]}" if source.ref.revision else ""
    context.report.info(
        "model_resolved",
        f"The model is {source.name}{commit}, with {renderer.text_format.mode} text of up to "
        f"{renderer.max_length:,} tokens.",
        **source.ref.model_dump(),
    )
    if message := thinking_warning(spec, renderer):
        context.report.warn("few_thinking_tokens", message)
    return StartingModel(source, renderer, borrowed.ref if borrowed else None)


def _borrowed_tokenizer(context: Context, pinned: BaseRef | None) -> ModelSource | None:
    if pinned is None:
        return find_tokenizer(context.task.spec.model, context.settings)
    try:
        return resolve_base(pinned, context.settings, marks=TOKENIZER_MARKS)
    except PrefloopError as error:
        message = f"model.tokenizer: The job needs the very tokenizer that it started with. {error.message}"
        raise type(error)(message, param="model.tokenizer", code=error.code) from error


def load_network(
    context: Context, kind: type[NetworkType], start: StartingModel, spec: ModelSpec, *, seed: int, frozen: bool = False
) -> NetworkType:
    """A network on this rank's device, sharded under FSDP, and the same on every rank.

    A `frozen` one is held in the computing type, and gives exactly the results that a trainable one starts with.
    """
    load = partial(_load_network, context, kind, start, spec, seed, frozen)
    network = load()
    if not frozen or context.devices.sharded or not isinstance(network, Policy):
        return network
    if all(context.devices.gather(narrow_exactly(network))):
        return network
    message = "The reference is held in float32, since this model's results change with its weights' type."
    context.report.info("float32_reference", message)
    del network
    gc.collect()  # a fused layer and its forward refer to each other
    return load()


def _load_network(
    context: Context, kind: type[NetworkType], start: StartingModel, spec: ModelSpec, seed: int, frozen: bool
) -> NetworkType:
    devices = context.devices
    unread = _unread_layers(context, start.source) if devices.sharded else None
    torch.manual_seed(seed)
    network = build_network(
        kind,
        start.source,
        spec,
        start.renderer,
        context.settings,
        device=devices.device,
        warn=lambda message: None if frozen else context.report.warn("option_unavailable", message),
        load_on_cpu=devices.sharded and not unread,
        unread=unread,
    )
    if frozen:
        network.requires_grad_(False)

    def fill(module: nn.Module) -> None:
        context.report.alive()
        if unread:
            unread.read(module)
        if frozen:
            narrow_all(module, network.dtype)

    # Under LoRA the frozen weights have the computing type already, but for those that the model wants wider.
    devices.shard(network, fill, None if spec.lora else network.dtype)
    choose_path(network, allow_packing=spec.packing, flex=_flex(spec), tiled=spec.attention == "auto")
    devices.release(network)
    return network


def _unread_layers(context: Context, source: ModelSource) -> UnreadLayers | None:
    if adapter := adapter_needing_all_layers(source, context.settings):
        context.report.warn_once(
            "loaded_whole",
            f"The adapter {adapter.name} is not plain LoRA, or replaces whole layers, so each process first loads the "
            "whole model into the host's memory. To avoid that, start from the model that peft's `merge_and_unload` "
            "makes of it.",
        )
        return None
    return UnreadLayers()


def _flex(spec: ModelSpec) -> bool | None:
    return None if spec.attention == "auto" else False


def report_path(context: Context, network: Network) -> None:
    if network.packed:
        kernel = KERNEL_NAMES[network.attention]
        message = f"Running on the packed path, with {kernel}: each shared prefix is computed once."
    else:
        message = f"Running on the plain path, in padded batches sorted by length: {network.plain_reason}."
    attention = network.attention if network.packed else None
    context.report.info("forward_path", message, path=network.path, attention=attention)
    for fallback in network.fallbacks:
        context.report.warn("slow_path", fallback)


def describe_model(network: Network, start: ModelSource, spec: ModelSpec, step: int) -> Manifest:
    return Manifest(
        kind="policy" if isinstance(network, Policy) else "reward_model",
        weights="lora" if spec.lora else "full",
        base=start.ref,
        text_format=network.renderer.text_format,
        max_length=network.renderer.max_length,
        dtype=dtype_name(network.dtype),
        quantization=spec.quantization,
        step=step,
    )


def load_finished(
    context: Context,
    load: Callable[..., NetworkType],
    source: ModelSource,
    renderer: Renderer,
    spec: ModelSpec | None = None,
) -> NetworkType:
    """`load` is `load_reward_model` or `load_policy`. Left out, `spec` is the job's."""
    spec, devices = spec or context.task.spec.model, context.devices
    warn = partial(context.report.warn_once, "option_unavailable")
    dtype = choose_job_dtype(spec, devices.device, warn)
    attention = choose_attention(spec, devices.device, dtype, warn)
    place = "cpu" if devices.sharded else devices.device
    how = LoadOptions([place], dtype_name(dtype), spec.quantization, attention, spec.packing, _flex(spec))
    network = load(source, renderer, context.settings, replace(how, shard=devices.shard))
    devices.release(network)
    message = f"Loaded {source.name} in {dtype_name(dtype)} on {devices.count} × {devices.device.type}."
    if devices.sharded:
        message += " Each process first loaded all of it into the host's memory."
    context.report.info("model_loaded", message, sharded=devices.sharded)
    return network
