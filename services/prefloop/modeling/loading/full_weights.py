"""A model's full weights, as stock transformers loads them."""

import importlib.util
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import torch
import transformers

from prefloop.errors import ModelError
from prefloop.modeling.forward.reward_model import head_modules, head_parameters
from prefloop.modeling.loading.layers import UnreadLayers
from prefloop.modeling.precision import is_out_of_memory, keep_in_float32
from prefloop.rendering.pretrained import first_sentence, needs_own_code
from prefloop.storage.heads import own_scoring_class
from prefloop.storage.model_source import ADAPTER_CONFIG_FILE, CONFIG_FILE, ModelSource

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
    unread: UnreadLayers | None = None
    """If given, the layers are left for it to read."""


@dataclass(frozen=True)
class FullWeights:
    model: Any
    new_head: frozenset[str]
    """The head's parameters that its files do not provide, and that are therefore random."""
    had_other_head: bool


def load_full_weights(source: ModelSource, options: WeightOptions, labels: Sequence[str] | None) -> FullWeights:
    """Without an adapter that lies beside them. A classifier gets `labels`, or with None keeps its config's."""
    language, config = options.head == "language", source.json(CONFIG_FILE)
    own_class = None if language else own_scoring_class(config)
    source.weight_files()
    auto = "AutoModelForCausalLM" if language else "AutoModelForSequenceClassification"
    auto = own_class if own_class and source.ref.trust_remote_code else auto
    arguments = source.pretrained_arguments() | _arguments(options, labels)
    if source.file(ADAPTER_CONFIG_FILE):
        arguments["adapter_kwargs"] = {"subfolder": "elsewhere"}  # transformers has no switch for this
    try:
        with options.unread.left_out() if options.unread else nullcontext():
            model, info = getattr(transformers, auto).from_pretrained(**arguments)
    except Exception as error:  # a model's own code fails in ways of its own
        if is_out_of_memory(error) or getattr(error, "errno", None):
            raise
        raise _refusal(source, config, language, error) from error
    misfits = {name: shapes for name, *shapes in info["mismatched_keys"]}
    absent = {*info["missing_keys"], *misfits}
    if own_class and not source.ref.trust_remote_code and (absent or info["unexpected_keys"]):
        raise needs_own_code(source)
    new_head = frozenset() if language else frozenset(absent & head_parameters(model).keys())
    if lost := sorted(absent - new_head):
        raise _incomplete(source, lost[0], misfits.get(lost[0]))
    for module in () if language else head_modules(model).values():
        keep_in_float32(module)
    _keep_4bit_layout(model)
    record_tie(model)
    return FullWeights(model, new_head, had_other_head=bool(misfits))


def record_tie(model: Any) -> None:
    """Make the config say so where embeddings and output layer are two matrices: resizing and saving believe it."""
    outputs = model.get_output_embeddings()
    if outputs is not None and outputs.weight is not model.get_input_embeddings().weight:
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False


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


def _refusal(source: ModelSource, config: dict[str, Any], language: bool, error: Exception) -> ModelError:
    what = "language model" if language else "classifier"
    if "auto_map" in config and "trust_remote_code" in str(error):
        return needs_own_code(source)
    cause = first_sentence(error)
    if cause.startswith("Unrecognized configuration class"):
        cause = f"transformers has no {what} of its family, {config.get('model_type')}. Choose another model."
    return ModelError(f"{source.name} cannot be loaded as a {what}: {cause}", param="model.base")


def _incomplete(source: ModelSource, name: str, shapes: Sequence[Sequence[int]] | None) -> ModelError:
    if shapes is None:
        message = f"The weights of {source.name} lack {name}, which would be random. Choose a complete model."
    else:
        message = (
            f"In {source.name}, {name} has the shape {list(shapes[0])}, where its config describes {list(shapes[1])}. "
            f"Restore the {CONFIG_FILE} that was saved with these weights."
        )
    return ModelError(message, param="model.base")


def _keep_4bit_layout(model: Any) -> None:
    """On a CPU with AVX-512 BF16, bitsandbytes would repack layers in eval mode for an inference kernel of its own.

    That kernel rounds to bfloat16, gives no gradient, and fails on some widths.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def _arguments(options: WeightOptions, labels: Sequence[str] | None) -> dict[str, Any]:
    # Safetensors only: the other weight formats are pickles. A misfit is reported, and judged by the caller.
    arguments: dict[str, Any] = {"dtype": options.dtype, "use_safetensors": True, "output_loading_info": True}
    arguments |= {"attn_implementation": options.attention, "ignore_mismatched_sizes": True}
    # On CUDA transformers would fetch kernels from the hub: that fails offline, and some of them give no gradient.
    arguments["use_kernels"] = False
    if len(options.devices) > 1:
        free = {device.index or 0: torch.cuda.mem_get_info(device)[0] for device in options.devices}
        arguments |= {"device_map": "balanced", "max_memory": free}
    else:
        arguments["device_map"] = {"": options.devices[0]}
    if labels is not None:
        arguments |= {"id2label": dict(enumerate(labels)), "label2id": {name: at for at, name in enumerate(labels)}}
        if len(labels) == 1:  # transformers refuses a classifier's own problem type together with one label
            arguments["problem_type"] = "regression"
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
