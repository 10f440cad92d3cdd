"""LoRA adapters as peft loads them: over a full model, with every stage and the head in one file."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from prefloop.errors import ModelError
from prefloop.settings import Settings
from prefloop.storage.manifest import BaseRef, Manifest
from prefloop.storage.model_source import ADAPTER_CONFIG_FILE, ADAPTER_FILE, HEAD_FILE, ModelSource
from prefloop.storage.portable.files import ModelFiles
from prefloop.storage.sources import model_stack
from prefloop.storage.tensors import Array, Tensor

PREFIX = "base_model.model."
"""What peft writes before the name of each tensor."""
TOKEN_ROWS = ".token_adapter.trainable_tokens_delta"
OUTPUT_LAYERS = ("lm_head.", "embed_out.")

_EMBEDDING = re.compile(
    r"(^|\.)(embed_tokens|embed_in|wte|word_embeddings|tok_embeddings|lm_head|embed_out)"
    r"(\.token_adapter)?(\.base_layer)?\.weight$"
)
_IN_A_LAYER = re.compile(r"\.\d+\.")
_NOT_A_SUM = ("use_dora", "lora_bias", "target_parameters", "layer_replication")
# The others (PiSSA, OLoRA, LoftQ) change the base's own weights as they are applied.
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal")


@dataclass(frozen=True)
class Lora:
    """One stage of training, by the names of the modules that it changes."""

    pairs: dict[str, tuple[Array, Array]]
    """A and B, with the scaling folded into B, so that a layer's weight moves by B @ A."""
    tokens: dict[str, dict[int, Array]]
    """The rows that it replaces in an embedding."""
    whole: dict[str, Array] = field(default_factory=dict)
    """Tensors that it replaces outright, as only other trainers' adapters do."""
    modules_to_save: tuple[str, ...] = ()

    @classmethod
    def read(cls, files: ModelFiles) -> Self:
        """One of Prefloop's own, which has one rank and one scaling."""
        config = files.json(ADAPTER_CONFIG_FILE)
        scale = np.float32(config["lora_alpha"] / config["r"] ** (0.5 if config["use_rslora"] else 1))
        arrays = {name.removeprefix(PREFIX): tensor.array() for name, tensor in files.tensors[ADAPTER_FILE].items()}
        modules = [name.removesuffix(".lora_A.weight") for name in arrays if name.endswith(".lora_A.weight")]
        indices = config["trainable_token_indices"] or {}
        return cls(
            {name: (arrays[f"{name}.lora_A.weight"], arrays[f"{name}.lora_B.weight"] * scale) for name in modules},
            {name: dict(zip(ids, arrays[name + TOKEN_ROWS], strict=True)) for name, ids in indices.items()},
        )


@dataclass(frozen=True)
class Foundation:
    """What a model was trained on top of: a full model, and the adapters that were merged into it, lowest first."""

    root: BaseRef
    location: str
    """What `from_pretrained` takes for the root."""
    stages: tuple[Lora, ...] = ()
    other_head: bool = False
    """Whether the root may be a classifier with other outputs than one score."""
    processor_files: dict[str, bytes] = field(default_factory=dict)
    """What prepares the images or sound of a root that also reads those."""
    tied: bool = False
    """Whether the root's embeddings and output layer are one matrix."""


def location_of(source: ModelSource) -> str:
    return source.name if source.ref.origin == "hub" else str(source.folder)


def is_embedding(name: str) -> bool:
    """Whether an adapter's tensor is a whole matrix with a row for each token."""
    return _EMBEDDING.search(name) is not None


def is_plain(config: Mapping[str, Any]) -> bool:
    """Whether an adapter leaves its base's own weights as they are, and only adds a product to some."""
    return not any(map(config.get, _NOT_A_SUM)) and config.get("init_lora_weights", True) in _PLAIN_INITS


def replaces_layers(shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether an adapter's tensors include a whole matrix of one of its base's layers."""
    return any(len(shape) > 1 and ".lora_" not in name and _IN_A_LAYER.search(name) for name, shape in shapes.items())


def require_mergeable(adapter: ModelSource) -> None:
    """Training from an adapter merges it, as does loading another that lies on it."""
    if adapter.json(ADAPTER_CONFIG_FILE).get("layer_replication"):
        raise ModelError(
            f"The adapter {adapter.name} rearranges its base's layers (`layer_replication`), whose copies share their "
            "weights, so it cannot be merged and built upon. Serve or evaluate it as it is, or start from its base.",
            param="model.base",
        )


def require_joinable(source: ModelSource, settings: Settings, *, trains_tokens: bool) -> None:
    """A LoRA on top of an adapter is published as one adapter, so the two must add up to one."""
    for adapter in model_stack(source, settings):
        # Prefloop's own can be joined, but carry the embeddings of another trainer's that they were joined to.
        if not adapter.is_adapter or (adapter.manifest is not None and not trains_tokens):
            continue
        config, shapes = adapter.json(ADAPTER_CONFIG_FILE), adapter.shapes(ADAPTER_FILE)
        whole = [name for name in shapes if ".lora_" not in name and not name.endswith(TOKEN_ROWS)]
        inputs = [name for name in whole if len(shapes[name]) > 1 and ("embed" in name or is_embedding(name))]
        outputs = [name for name in whole if name.removeprefix(PREFIX).startswith(OUTPUT_LAYERS)]
        if not is_plain(config):
            obstacle = "is not plain LoRA (it uses DoRA, PiSSA or the like)"
        elif any("lora_embedding" in name for name in shapes):
            obstacle = "adapts the embeddings"
        elif adapter.manifest is None and replaces_layers(shapes):
            obstacle = "replaces whole layers"
        elif (inputs or outputs) and trains_tokens:
            obstacle = "replaces the embeddings or the output layer, to which this job adds tokens"
        else:
            continue
        raise unjoinable(adapter, obstacle)


def unjoinable(adapter: ModelSource, obstacle: str) -> ModelError:
    return ModelError(
        f"model.lora: The adapter {adapter.name} {obstacle}, so a new adapter cannot be joined to it. Remove "
        "`model.lora`, or start from the model that peft's `merge_and_unload` makes of it.",
        param="model.lora",
    )


def complete_adapter(files: ModelFiles, manifest: Manifest, foundation: Foundation) -> Manifest:
    """Make a trainer's adapter stand alone on the foundation's root. Returns the manifest that says so."""
    scoring = manifest.kind == "reward_model"
    config, tensors = files.json(ADAPTER_CONFIG_FILE), files.tensors[ADAPTER_FILE]
    config["modules_to_save"] = []
    if foundation.stages:
        joined = join([*foundation.stages, Lora.read(files)], scoring=scoring)
        config, tensors = config | _config_of(joined), _tensors_of(joined)
    if scoring:
        head = files.tensors[HEAD_FILE]
        tensors = tensors | {PREFIX + name: tensor for name, tensor in head.items()}
        config["modules_to_save"] += sorted({_head_module(name) for name in head})
    config |= {
        "modules_to_save": config["modules_to_save"] or None,
        "task_type": "SEQ_CLS" if scoring else "CAUSAL_LM",
        "auto_mapping": None,
        "base_model_name_or_path": foundation.location,
        "revision": foundation.root.revision,
    }
    files.put_json(ADAPTER_CONFIG_FILE, config)
    files.put_tensors(ADAPTER_FILE, tensors)
    arguments: dict[str, bool | int | str] = {"num_labels": 1} if scoring else {}
    if scoring and foundation.other_head:
        arguments |= {"problem_type": "regression", "ignore_mismatched_sizes": True}
    if len(config["trainable_token_indices"] or ()) > 1 and not foundation.tied:
        arguments["tie_word_embeddings"] = False  # some configs claim a tie, which resizing would enforce
    adapter_base = foundation.root if foundation.stages else None
    return manifest.model_copy(update={"adapter_base": adapter_base, "peft_arguments": arguments})


def join(stages: Sequence[Lora], *, scoring: bool) -> Lora:
    """B₁A₁ + B₂A₂ = [B₁ B₂] [A₁; A₂]. A classifier has no use for what a policy learnt in its output layer."""
    pairs: dict[str, tuple[Array, Array]] = {}
    tokens: dict[str, dict[int, Array]] = {}
    for stage in stages:
        for name, (a, b) in stage.pairs.items():
            pairs[name] = (np.vstack([pairs[name][0], a]), np.hstack([pairs[name][1], b])) if name in pairs else (a, b)
        for name, rows in stage.tokens.items():
            if "." in name or not scoring:
                tokens[name] = tokens.get(name, {}) | rows
    whole = {_wrapped(name, pairs): array for stage in stages for name, array in stage.whole.items()}
    return Lora(pairs, tokens, whole, tuple({name: None for stage in stages for name in stage.modules_to_save}))


def _wrapped(name: str, adapted: Container[str]) -> str:
    """peft moves a layer that it adapts, so a bias that one stage trained gets another name if any stage does that."""
    module, _, part = name.rpartition(".")
    return f"{module}.base_layer.{part}" if module in adapted else name


def _rank(lora: Lora) -> int:
    return max(len(a) for a, _ in lora.pairs.values())


def _config_of(lora: Lora) -> dict[str, Any]:
    return {
        "r": _rank(lora),
        "lora_alpha": _rank(lora),
        "use_rslora": False,
        "bias": "all" if any(name.endswith(".bias") for name in lora.whole) else "none",
        "target_modules": sorted(lora.pairs),
        "trainable_token_indices": {name: list(rows) for name, rows in lora.tokens.items()} or None,
        "modules_to_save": list(lora.modules_to_save),
    }


def _tensors_of(lora: Lora) -> dict[str, Tensor]:
    """Every layer gets the same rank, by zeros: few servers take an adapter whose ranks vary."""
    arrays, rank = dict(lora.whole), _rank(lora)
    for name, (a, b) in lora.pairs.items():
        arrays[f"{name}.lora_A.weight"] = np.pad(a, [(0, rank - len(a)), (0, 0)])
        arrays[f"{name}.lora_B.weight"] = np.pad(b, [(0, 0), (0, rank - len(a))])
    arrays |= {name + TOKEN_ROWS: np.stack(list(rows.values())) for name, rows in lora.tokens.items()}
    return {PREFIX + name: Tensor.of(array) for name, array in arrays.items()}


def _head_module(parameter: str) -> str:
    """A head's parts hang on the model itself, but for the pooler in BERT's backbone."""
    parts = parameter.split(".")
    return ".".join(parts[: 2 if parts[1] == "pooler" else 1])
