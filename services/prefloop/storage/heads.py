"""What a model is for, told from its config and the names of its weights: by loaders and dry runs alike."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from prefloop.errors import InvalidInput, ModelError
from prefloop.settings import Settings
from prefloop.spec.base import suggest
from prefloop.storage.model_source import ADAPTER_FILE, CONFIG_FILE, VALUE_HEAD_FILE, ModelSource
from prefloop.storage.sources import source_beneath, weights_source

VALUE_HEAD = "v_head.summary"
CLASSIFIER_HEADS = ("score", "classifier", "classification_head", "logits_proj")
"""What transformers' sequence classifiers call their last part."""

_SCORING_CLASS = re.compile("Reward|Classif|Score|Regress")


@dataclass(frozen=True)
class Head:
    style: Literal["prefloop", "classifier", "own_code", "openrlhf", "value"]
    """`classifier` is one of transformers' own. `value` is TRL's value head, in which LLaMA-Factory keeps a reward."""
    labels: tuple[str, ...] = ("LABEL_0",)
    name: str = ""
    """The module that holds an `openrlhf` or `value` head, or the auto class that loads `own_code`."""


def find_head(source: ModelSource, settings: Settings) -> Head | None:
    """How a model gives scores, or None for a language model or a bare backbone."""
    if source.manifest is not None:
        return Head("prefloop") if source.manifest.kind == "reward_model" else None
    if source.file(VALUE_HEAD_FILE):
        return Head("value", name=VALUE_HEAD)
    if source.is_adapter:
        beneath = source_beneath(source, settings)
        below = find_head(beneath, settings) if beneath else _stored_head(source)
        if rows := _output_count(source.shapes(ADAPTER_FILE), prefix="base_model.model."):
            return below if below and below.style == "own_code" else Head("classifier", _labels(below, rows))
        return below
    return _stored_head(source)


def only_label(config: Mapping[str, Any]) -> str:
    """A head that Prefloop trains has one output. It keeps the name that a classifier beneath gave its only one."""
    names = list((config.get("id2label") or {}).values())
    return str(names[0]) if len(names) == 1 else "LABEL_0"


def trained_labels(source: ModelSource, settings: Settings) -> list[str]:
    return [only_label(weights_source(source, settings).json(CONFIG_FILE))]


def require_label(source: ModelSource, settings: Settings, head: Head, label: str | None) -> None:
    if head.style != "prefloop":
        label_index(head.labels, label)
    # One that is yet to be published has no config.
    elif label is not None and (source.stored or source.folder.is_dir()):
        label_index(trained_labels(source, settings), label)


def require_reward_model(source: ModelSource, settings: Settings) -> Head:
    if source.manifest is not None and source.manifest.kind == "policy":
        raise ModelError(f"{source.name} is a policy, which gives no scores. Name a reward model.", param="model")
    if head := find_head(source, settings):
        return head
    if source.file("value_head.bin"):
        raise ModelError(
            f"{source.name} keeps its head in value_head.bin, a pickle, which Prefloop does not open. "
            f"Save its tensors as {VALUE_HEAD_FILE}.",
            param="model",
        )
    source.require_weights()
    raise ModelError(
        f"{source.name} has no trained classification head, so its scores would be random. "
        "Name a reward model or a classifier, or train one from this base.",
        param="model",
    )


def require_policy(source: ModelSource, settings: Settings) -> None:
    """A value head is no obstacle: other trainers' PPO leaves one beside a policy."""
    if (head := find_head(source, settings)) and head.style != "value":
        what = "a reward model" if len(head.labels) == 1 else "a classifier"
        raise ModelError(
            f"{source.name} is {what}, which cannot write replies. Choose a causal language model.", param="model.base"
        )


def require_quantizable(source: ModelSource, settings: Settings) -> None:
    """Training starts from an adapter by merging it."""
    if source.is_adapter:
        merged = "`prefloop models export`" if source.ref.origin == "published" else "peft's `merge_and_unload`"
        raise ModelError(
            f"{source.name} is a LoRA adapter, which cannot be merged into quantised weights. Remove "
            f"`model.quantization`, or start from the merged model that {merged} gives.",
            param="model.quantization",
        )


def label_index(labels: Sequence[str], label: str | None) -> int:
    """Which output is the score. It is never picked by position."""
    if label is None and len(labels) == 1:
        return 0
    if label is None:
        message = f"This classifier has several outputs ({', '.join(labels)}). Name one as `label`."
        raise InvalidInput(message, param="label")
    if label not in labels:
        by_case = {name.casefold(): name for name in labels}
        remedy = suggest(by_case.get(label.casefold(), label), list(labels))
        raise InvalidInput(f"This model has no label {label!a}. {remedy}", param="label")
    return labels.index(label)


def _stored_head(source: ModelSource) -> Head | None:
    """The head among a folder's full weights, whatever adapter lies beside them."""
    config = source.json(CONFIG_FILE)
    named = tuple(str(name) for _, name in sorted((config.get("id2label") or {}).items(), key=lambda e: int(e[0])))
    own = Head("classifier", named or _labels(None, config.get("num_labels") or 2))
    if auto_class := own_scoring_class(config):
        return Head("own_code", own.labels if named or "num_labels" in config else ("LABEL_0",), auto_class)
    architecture = next(iter(config.get("architectures") or ()), "")
    if architecture.endswith("ForSequenceClassification") and source.ref.origin == "hub":
        return own  # which spares a request for the weights' header
    shapes = source.weight_shapes()
    prefix = config.get("value_head_prefix") or ("value_head" if "value_head.weight" in shapes else None)
    if prefix is None and architecture in ("RewardModel", "LLMForSequenceRegression"):
        prefix = "score"
    if prefix and f"{prefix}.weight" in shapes:
        return Head("openrlhf", name=prefix)
    if f"{VALUE_HEAD}.weight" in shapes:
        return Head("value", name=VALUE_HEAD)
    rows = _output_count(shapes)
    if rows is None or architecture.endswith(("ForTokenClassification", "ForMultipleChoice")):
        return own if architecture.endswith("ForSequenceClassification") else None
    return Head("classifier", _labels(own, rows)) if rows else own


def own_scoring_class(config: Mapping[str, Any]) -> str | None:
    """The auto class under which a repository's own code gives scores."""
    classes = config.get("auto_map") or {}
    if "AutoModelForSequenceClassification" in classes:
        architectures = config.get("architectures") or ["Classifier"]
        if any(map(_SCORING_CLASS.search, architectures)):
            return "AutoModelForSequenceClassification"
    return "AutoModel" if _SCORING_CLASS.search(str(classes.get("AutoModel", "")).rpartition(".")[2]) else None


def _output_count(shapes: Mapping[str, tuple[int, ...]], prefix: str = "") -> int | None:
    """The outputs of a classifier's head: None without one, and 0 where only the names of its weights are known."""
    heads = tuple(f"{prefix}{name}." for name in CLASSIFIER_HEADS)
    found = [shape for name, shape in shapes.items() if name.startswith(heads) and name.endswith(".weight")]
    return min((shape[0] if shape else 0 for shape in found), default=None)


def _labels(known: Head | None, count: int) -> tuple[str, ...]:
    return known.labels if known and len(known.labels) == count else tuple(f"LABEL_{n}" for n in range(count))
