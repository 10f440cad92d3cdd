"""Bringing up a job's networks on its devices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from prefloop.checks.models import check_start
from prefloop.errors import PrefloopError
from prefloop.modeling.forward.network import Network
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.inference import LoadOptions
from prefloop.modeling.loading.path_check import choose_path
from prefloop.modeling.loading.trainable import NetworkType, build_network, choose_attention, choose_job_dtype
from prefloop.modeling.precision import dtype_name
from prefloop.rendering.renderer import Renderer, find_tokenizer, load_renderer
from prefloop.spec.model import ModelSpec
from prefloop.storage.manifest import BaseRef, Manifest
from prefloop.storage.model_source import TOKENIZER_MARKS, ModelSource
from prefloop.storage.sources import resolve_base, resolve_model
from prefloop_worker.training.core.context import Context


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
    commit = f" at commit {source.ref.revision[:12]}" if source.ref.revision else ""
    context.report.info(
        "model_resolved",
        f"The model is {source.name}{commit}, with {renderer.text_format.mode} text of up to "
        f"{renderer.max_length:,} tokens.",
        **source.ref.model_dump(),
    )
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
    """A network on this rank's device, sharded under FSDP, and the same on every rank."""
    torch.manual_seed(seed)
    network = build_network(
        kind,
        start.source,
        spec,
        start.renderer,
        context.settings,
        device=context.devices.device,
        warn=lambda message: None if frozen else context.report.warn("option_unavailable", message),
        load_on_cpu=context.devices.sharded,
    )
    if frozen:
        network.requires_grad_(False)
    context.devices.shard(network)
    choose_path(network, allow_packing=spec.packing, flex=_flex(spec))
    context.devices.release(network)
    return network


def _flex(spec: ModelSpec) -> bool | None:
    return None if spec.attention == "auto" else False


def report_path(context: Context, network: Network) -> None:
    if network.packed:
        kernel = "FlexAttention" if network.attention == "flex" else "SDPA"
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


def find_finished_model(context: Context) -> StartingModel:
    return find_starting_model(context, finished=True)


def load_finished(
    context: Context, load: Callable[..., NetworkType], source: ModelSource, renderer: Renderer
) -> NetworkType:
    """`load` is `load_reward_model` or `load_policy`."""
    spec, devices = context.task.spec.model, context.devices
    warn = partial(context.report.warn_once, "option_unavailable")
    dtype = choose_job_dtype(spec, devices.device, warn)
    attention = choose_attention(spec, devices.device, dtype, warn)
    place = "cpu" if devices.sharded else devices.device
    how = LoadOptions([place], dtype_name(dtype), spec.quantization, attention, spec.packing, _flex(spec))
    network = load(source, renderer, context.settings, how)
    devices.shard(network)
    message = f"Loaded {source.name} in {dtype_name(dtype)} on {devices.count} × {devices.device.type}."
    context.report.info("model_loaded", message, sharded=devices.sharded)
    return network
