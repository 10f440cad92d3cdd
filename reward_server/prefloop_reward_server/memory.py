"""How much memory the devices offer, how much a model will take, and giving it back."""

import ctypes
import logging
import math
import sys
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from prefloop.errors import InvalidInput, Unavailable
from prefloop.machine import host_memory_bytes, list_gpus, visible_names
from prefloop.storage.model_source import ADAPTER_FILE, ModelSource
from prefloop.storage.sources import weights_source
from prefloop_reward_server.catalog import writes_replies
from prefloop_reward_server.placement import Need
from prefloop_reward_server.settings import RewardServerSettings

logger = logging.getLogger(__name__)

# The rest is left for activations, and on a CPU for the trainer too.
_GPU_SHARE = 0.8
_HOST_SHARE = 0.5
# Scales, embeddings and norms stay wider than the quantised weights.
_QUANTISED_BYTES = {"4bit": 0.75, "8bit": 1.2}
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def device_limits(settings: RewardServerSettings) -> dict[str, int]:
    """The bytes of weights and KV caches that each of the operator's devices may hold."""
    names: Sequence[str] = settings.reward_devices or ["cuda" if torch.cuda.is_available() else "cpu"]
    devices = ["cuda:0" if name == "cuda" else name for name in names]
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if missing := [device for device in devices if device not in present]:
        message = f"PREFLOOP_REWARD_DEVICES names {missing[0]}, and this process sees only {', '.join(present)}."
        raise InvalidInput(f"{message} {unusable_gpus()}".strip())
    if "cpu" in devices and len(set(devices)) > 1:
        raise InvalidInput("PREFLOOP_REWARD_DEVICES mixes the CPU with GPUs. Name one kind.")
    return {device: settings.reward_memory_limit or _default_limit(device) for device in devices}


def unusable_gpus() -> str:
    """Why torch has no GPU although this process was given some. Empty where it has one, or was given none."""
    if torch.cuda.is_available() or visible_names() == []:
        return ""
    try:
        gpus = list_gpus()
    except Unavailable as error:
        return error.message
    if not gpus:
        return ""
    remedy = "Install a CUDA build of torch."
    if torch.version.cuda:
        remedy = f"Check that the driver supports CUDA {torch.version.cuda}, and CUDA_VISIBLE_DEVICES."
    return f"nvidia-smi lists {gpus[0].name}, but torch {torch.__version__} cannot use it. {remedy}"


def estimate(source: ModelSource, settings: RewardServerSettings, *, on_gpu: bool) -> Need:
    """From configs and headers alone, so that room is made before any weight is downloaded or read."""
    weights = weights_source(source, settings)
    quantization = source.manifest.quantization if source.manifest else None
    full_width = settings.reward_dtype == "float32" or (settings.reward_dtype == "auto" and not on_gpu)
    width = _QUANTISED_BYTES[quantization] if quantization else 4 if full_width else 2
    is_policy = writes_replies(source)
    parameters, cached_per_token = _count_numbers(weights, is_policy=is_policy)
    size, cache = int(parameters * width), cached_per_token * settings.chat_cache_tokens * (4 if full_width else 2)
    if weights is source:
        return Need(source.name, size + cache, cache_bytes=cache)
    adapters = 4 * sum(map(math.prod, source.shapes(ADAPTER_FILE).values()))
    if source.manifest is None:  # another trainer's adapter may change its base, so it gets a copy
        return Need(source.name, adapters + size + cache, cache_bytes=cache)
    base = (weights.name, weights.ref.revision, quantization, is_policy)
    return Need(source.name, adapters + cache, size, base, cache)


def _count_numbers(source: ModelSource, *, is_policy: bool) -> tuple[int, int]:
    """The model's parameters, and for a policy the keys and values that each token adds to the cache."""
    auto = AutoModelForCausalLM if is_policy else AutoModelForSequenceClassification
    try:
        config = AutoConfig.from_pretrained(**source.pretrained_arguments())
        with torch.device("meta"):  # in float32, since another type would become the default of all threads meanwhile
            model = auto.from_config(config, dtype=torch.float32, trust_remote_code=source.ref.trust_remote_code)
    except Exception as error:  # loading comes next, and explains what is wrong with the model
        logger.warning("The size of %s cannot be told from its config: %s", source.name, error)
        return 0, 0
    return sum(parameter.numel() for parameter in model.parameters()), _cached_per_token(config) if is_policy else 0


def _cached_per_token(config: Any) -> int:
    """For usual attention. The true size is measured once the model is loaded."""
    config = config.get_text_config()
    if not (heads := getattr(config, "num_attention_heads", None)):
        return 0
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return 2 * config.num_hidden_layers * (getattr(config, "num_key_value_heads", None) or heads) * head_size


def _default_limit(device: str) -> int:
    if device != "cpu":
        return int(torch.cuda.get_device_properties(device).total_memory * _GPU_SHARE)
    return int(host_memory_bytes() * _HOST_SHARE)


def trim_heap() -> None:
    """Give back what tensors have freed, where the C library is glibc.

    Batches come in ever new sizes that do not fit the old gaps, so a busy server would grow for a long time, and an
    evicted model would stay resident.
    """
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))
