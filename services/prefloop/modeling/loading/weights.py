"""Reading a model's weights: from the hub, a folder, or a published version and the chain of bases beneath it."""

import importlib.util
import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file

from prefloop.errors import ModelError
from prefloop.modeling.forward.reward_model import head_modules, head_parameters
from prefloop.modeling.loading.adapters import load_adapter
from prefloop.modeling.precision import is_out_of_memory, keep_in_float32
from prefloop.settings import Settings
from prefloop.storage.sources import ModelSource, resolve_base

HEAD_FILE = "head.safetensors"
EMBEDDINGS_FILE = "embeddings.json"

_HEAD_NAMES = [
    "lm_head", "embed_out", "score", "classifier", "pre_classifier", "classification_head", "pooler", "head",
    "sequence_summary", "logits_proj",
]  # fmt: skip


@dataclass(frozen=True)
class WeightOptions:
    head: Literal["language", "scalar", "own"]
    """`scalar` is a one-score head, made new if the model has none; `own` is whichever classifier head it has."""
    dtype: torch.dtype
    devices: tuple[torch.device, ...]
    quantization: str | None = None
    attention: str | None = None


@dataclass(frozen=True)
class Weights:
    model: Any
    new_head: frozenset[str]
    """The head's parameters that no file provided, and that are therefore random."""


def quiet_libraries() -> None:
    # Notes on new heads mislead: the loader checks those itself.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Its one warning advises trusting remote code, for a kernel that `_keep_4bit_layout` rules out.
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


def load_weights(source: ModelSource, settings: Settings, options: WeightOptions) -> Weights:
    """`source` as an ordinary transformers model. A LoRA version is merged, so that it is part of the frozen start."""
    if source.manifest is None or source.manifest.weights == "full":
        weights = _from_pretrained(source, options)
    elif options.quantization:
        raise ModelError(
            f"{source.name} is a LoRA adapter, which cannot be merged into quantised weights. Remove "
            "`model.quantization`, or start from the folder that `prefloop models export` writes.",
            param="model.quantization",
        )
    else:
        weights = load_base_weights(source, settings, options)
        merged = apply_adapter(weights.model, source.folder).merge_and_unload()
        weights = replace(weights, model=merged.requires_grad_(True))  # peft leaves them frozen
    if source.manifest is not None and source.manifest.kind == "reward_model":
        load_head(weights.model, source.folder)
        return Weights(weights.model, frozenset())
    return weights


def load_base_weights(source: ModelSource, settings: Settings, options: WeightOptions) -> Weights:
    """What lies under a LoRA version's adapter."""
    assert source.manifest is not None
    options = replace(options, head="scalar") if options.head == "own" else options
    return load_weights(resolve_base(source.manifest.base, settings), settings, options)


def apply_adapter(model: Any, folder: Path) -> Any:
    grow_embeddings(model, adapter_embedding_rows(folder))
    return load_adapter(model, folder)


def adapter_embedding_rows(folder: Path) -> int:
    return int(json.loads((folder / EMBEDDINGS_FILE).read_bytes())["rows"])


def load_head(model: Any, folder: Path) -> None:
    """The head has a file of its own, so that it is never rounded to the backbone's precision."""
    parameters = head_parameters(model)
    saved = load_file(folder / HEAD_FILE) if (folder / HEAD_FILE).is_file() else {}
    if missing := sorted(parameters.keys() - saved.keys()):
        raise ModelError(
            f"The reward model in {folder} has lost its head ({missing[0]} in {HEAD_FILE}), and would give random "
            "scores. Restore the file, or publish the model again."
        )
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(saved[name])


@torch.no_grad()
def grow_embeddings(model: Any, rows: int) -> None:
    """New rows start at the mean of the old ones: the same on every load, and unlikely to be sampled."""
    old_rows = model.get_input_embeddings().weight.shape[0]
    if rows <= old_rows:
        return
    model.resize_token_embeddings(rows, mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        for weight in layer.parameters(recurse=False) if layer is not None else ():
            weight[old_rows:] = weight[:old_rows].mean(0, dtype=torch.float32)


def _from_pretrained(source: ModelSource, options: WeightOptions) -> Weights:
    language = options.head == "language"
    auto = transformers.AutoModelForCausalLM if language else transformers.AutoModelForSequenceClassification
    try:
        model, info = auto.from_pretrained(**source.pretrained_arguments(), **_arguments(options))
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        if is_out_of_memory(error) or getattr(error, "errno", None):
            raise
        raise ModelError(
            f"{source.name} cannot be loaded as a {'language model' if language else 'classifier'}: "
            f"{str(error).splitlines()[0][:300]} Choose a transformers model with safetensors weights.",
            param="model.base",
        ) from error
    absent = {*info["missing_keys"], *(entry[0] for entry in info["mismatched_keys"])}
    new_head = frozenset() if language else frozenset(absent & head_parameters(model).keys())
    if lost := sorted(absent - new_head):
        raise ModelError(
            f"The weights of {source.name} lack {lost[0]}, which would be random. Choose a complete "
            f"{'language model' if language else 'model'}.",
            param="model.base",
        )
    if not language:
        for module in head_modules(model).values():
            keep_in_float32(module)
    _keep_4bit_layout(model)
    return Weights(model, new_head)


def _keep_4bit_layout(model: Any) -> None:
    """On a CPU with AVX-512 BF16, bitsandbytes would repack layers in eval mode for an inference kernel of its own.

    That kernel rounds to bfloat16, gives no gradient, and fails on some widths.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def _arguments(options: WeightOptions) -> dict[str, Any]:
    # Safetensors only: the other weight formats are pickles.
    arguments: dict[str, Any] = {"dtype": options.dtype, "use_safetensors": True, "output_loading_info": True}
    arguments["attn_implementation"] = options.attention
    if len(options.devices) > 1:
        free = {device.index or 0: torch.cuda.mem_get_info(device)[0] for device in options.devices}
        arguments |= {"device_map": "balanced", "max_memory": free}
    else:
        arguments["device_map"] = {"": options.devices[0]}
    if options.head == "scalar":
        # A classifier's own problem type would be saved with the one label, and transformers refuses to load that.
        arguments |= {"num_labels": 1, "problem_type": "regression", "ignore_mismatched_sizes": True}
    if options.quantization:
        if importlib.util.find_spec("bitsandbytes") is None:
            raise ModelError(
                "Quantisation needs bitsandbytes. Install Prefloop's `quantization` extra.", param="model.quantization"
            )
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=options.quantization == "4bit",
            load_in_8bit=options.quantization == "8bit",
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=options.dtype,
            llm_int8_threshold=0.0,  # outlier columns are picked per batch, so a score would depend on its neighbours
            llm_int8_skip_modules=[f"(.*\\.)?{name}" for name in _HEAD_NAMES] + _HEAD_NAMES,
        )
    return arguments
