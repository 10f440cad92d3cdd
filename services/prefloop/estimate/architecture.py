"""A model's sizes, from its config.json as it stands. Building the config with transformers would import torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from prefloop.errors import ModelError
from prefloop.estimate.families import Family, family_of
from prefloop.rendering.pretrained import stated_window

_KEYS = {
    "hidden_size": ("n_embd", "d_model", "dim", "n_embed"),
    "num_hidden_layers": ("n_layer", "num_layers", "n_layers", "encoder_layers"),
    "num_attention_heads": ("n_head", "num_heads", "n_heads", "encoder_attention_heads"),
    "num_key_value_heads": ("num_kv_heads",),
    "intermediate_size": ("n_inner", "ffn_dim", "d_ff", "hidden_dim", "encoder_ffn_dim", "ffn_hidden_size"),
    "head_dim": ("d_kv",),
    "num_local_experts": ("num_experts", "n_routed_experts"),
    "num_decoder_layers": ("decoder_layers",),
}
_LARGEST_SIZE = 10**8


class Linear(NamedTuple):
    name: str
    inputs: int
    outputs: int
    reads: Literal["attention", "heads", "mlp", "inner"]
    """Layers that read the same tensor keep it only once."""

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs


@dataclass(frozen=True)
class Architecture:
    family: Family
    model_type: str
    vocabulary: int
    hidden: int
    layers: int
    heads: int
    query_width: int
    key_width: int
    inner: int
    """The width of the MLP that every token passes through. 0 where a layer has only experts."""
    experts: int
    active_experts: int
    expert_inner: int
    ties_output: bool
    other_weights: int
    """Learnt positions, and a vision tower."""
    window: int | None
    sliding_window: int | None
    sliding_layers: int
    caps_attention: bool
    transforms_logits: bool

    @property
    def linears(self) -> list[Linear]:
        """Those of one layer. Experts are not among them: LoRA and quantisation leave those alone."""
        *projections, output = self.family.attention
        widths = [self.query_width, self.key_width, self.key_width]
        widths = widths if len(projections) == 3 else [sum(widths)]
        linears = [
            Linear(name, self.hidden, width, "attention") for name, width in zip(projections, widths, strict=True)
        ]
        linears.append(Linear(output, self.query_width, self.hidden, "heads"))
        if self.inner:
            *ups, down = self.family.mlp
            width = self.inner * (1 if self.family.activation == "plain" else 2) // len(ups)
            linears += [Linear(name, self.hidden, width, "mlp") for name in ups]
            linears.append(Linear(down, self.inner, self.hidden, "inner"))
        return linears

    @property
    def linear_weights(self) -> int:
        return sum(linear.weights for linear in self.linears)

    @property
    def layer_weights(self) -> int:
        experts = self.experts * self.hidden * (3 * self.expert_inner + 1)
        return self.linear_weights + experts + self.family.norms * self.hidden

    @property
    def embedding_weights(self) -> int:
        return self.vocabulary * self.hidden

    def outer_weights(self, *, writes: bool) -> int:
        """All that lies outside the layers. A model that scores has next to nothing in place of an output layer."""
        return self.embedding_weights * (2 if writes and not self.ties_output else 1) + self.other_weights


def read_architecture(name: str, document: Mapping[str, Any]) -> Architecture:
    text = document["text_config"] if isinstance(document.get("text_config"), dict) else document
    if not all(isinstance(each.get("model_type", ""), str) for each in (document, text)):
        raise ModelError(f"The config.json of {name} has a `model_type` that is no name. Correct the file.")
    family = family_of(text)
    config = _Config(name, {**family.defaults, "tie_word_embeddings": _is_tied(document, family), **text})
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    layers = config.size("num_hidden_layers")
    if text.get("is_encoder_decoder"):
        layers += config.size("num_decoder_layers", layers)
    head_size = config.size("head_dim", max(hidden // heads, 1))
    key_heads = config.size("num_key_value_heads", 1 if text.get("multi_query") else heads)
    inner = config.size("intermediate_size", 4 * hidden if family.activation == "plain" else None)
    experts = config.size("num_local_experts", 0)
    expert_inner = config.size("moe_intermediate_size", inner) if experts else 0
    if experts:
        inner = config.size("shared_expert_intermediate_size", config.size("n_shared_experts", 0) * expert_inner)
    window = stated_window(dict(document))
    sliding_window = config.size("sliding_window", 0) if text.get("use_sliding_window", True) else 0
    return Architecture(
        family=family,
        model_type=str(text.get("model_type"))[:80],
        vocabulary=config.size("vocab_size"),
        hidden=hidden,
        layers=layers,
        heads=heads,
        query_width=heads * head_size,
        key_width=key_heads * head_size,
        inner=inner,
        experts=experts,
        active_experts=config.size("num_experts_per_tok", 2) if experts else 0,
        expert_inner=expert_inner,
        ties_output=bool(config.values["tie_word_embeddings"]),
        other_weights=min(window or 0, _LARGEST_SIZE) * hidden * family.learns_positions + _tower(name, document),
        window=window,
        sliding_window=sliding_window or None,
        sliding_layers=_sliding_layers(text, layers) if sliding_window else 0,
        caps_attention=bool(text.get("attn_logit_softcapping")),
        transforms_logits=any(map(text.get, ("final_logit_softcapping", "logit_scale", "logits_scaling"))),
    )


@dataclass(frozen=True)
class _Config:
    model: str
    values: Mapping[str, Any]

    def size(self, key: str, default: int | None = None) -> int:
        given = next((each for each in (key, *_KEYS.get(key, ())) if self.values.get(each) is not None), None)
        if given is None and default is not None:
            return default
        value = self.values.get(given or key)
        if type(value) is int and (0 if default == 0 else 1) <= value <= _LARGEST_SIZE:
            return value
        fault = f"has no `{key}`" if given is None else f"gives `{given}` as {json.dumps(value):.40}"
        raise ModelError(
            f"The config.json of {self.model} {fault}, where an estimate needs a whole number from 1 to "
            f"{_LARGEST_SIZE:,}. Correct the file, or name a transformer."
        )


def _is_tied(document: Mapping[str, Any], family: Family) -> bool:
    return document.get("tie_word_embeddings", family.defaults["tie_word_embeddings"])


def _sliding_layers(config: Mapping[str, Any], layers: int) -> int:
    if isinstance(types := config.get("layer_types"), list):
        return min(types.count("sliding_attention"), layers)
    every = {"gemma2": 2, "gemma3_text": 6}.get(config.get("model_type") or "")
    return layers - layers // every if every else layers


def _tower(name: str, document: Mapping[str, Any]) -> int:
    if not isinstance(document.get("vision_config"), dict):
        return 0
    config = _Config(name, document["vision_config"])
    hidden, layers = config.size("hidden_size", 0), config.size("num_hidden_layers", config.size("depth", 0))
    return layers * hidden * (4 * hidden + 2 * config.size("intermediate_size", 4 * hidden))
