"""Bringing up a finished model with the options of a spec's `model` section."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from prefloop.errors import ModelError
from prefloop.modeling.forward.network import Network
from prefloop.modeling.loading.inference import LoadOptions
from prefloop.modeling.loading.trainable import choose_attention, choose_job_dtype
from prefloop.modeling.precision import dtype_name
from prefloop.rendering.renderer import Renderer
from prefloop.storage.sources import ModelSource
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.models import StartingModel, find_starting_model

Loaded = TypeVar("Loaded", bound=Network)


def find_model(context: Context) -> StartingModel:
    base = find_starting_model(context)
    if new_tokens := base.renderer.new_token_ids:
        field = "model.tokenizer" if context.task.spec.model.tokenizer else "model.format"
        raise ModelError(
            f"{field}: This needs {len(new_tokens):,} tokens that {base.source.name} was never trained on, so the "
            "result would mean nothing. Remove it, or train a model with it.",
            param=field,
        )
    return base


def load_finished(context: Context, load: Callable[..., Loaded], source: ModelSource, renderer: Renderer) -> Loaded:
    """`load` is `load_reward_model` or `load_policy`."""
    spec, devices = context.task.spec.model, context.devices
    warn = partial(context.report.warn_once, "option_unavailable")
    dtype = choose_job_dtype(spec, devices.device, warn)
    attention = choose_attention(spec, devices.device, dtype, warn)
    place = "cpu" if devices.sharded else devices.device
    how = LoadOptions([place], dtype_name(dtype), spec.quantization, attention, spec.packing)
    network = load(source, renderer, context.settings, how)
    devices.shard(network)
    message = f"Loaded {source.name} in {dtype_name(dtype)} on {devices.count} × {devices.device.type}."
    context.report.info("model_loaded", message, sharded=devices.sharded)
    return network
