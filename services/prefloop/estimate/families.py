"""How each family of models builds a layer, where its config.json does not say."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    """The defaults are Llama's."""

    attention: tuple[str, ...] = ("q_proj", "k_proj", "v_proj", "o_proj")
    """Its linear layers, the output last. With two, the first makes queries, keys and values together."""
    mlp: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")
    activation: Literal["swiglu", "gated", "plain"] = "swiglu"
    """`swiglu` is the gated one that Prefloop fuses."""
    norm: Literal["fused", "float32", "layer"] = "fused"
    """An RMS norm that Prefloop fuses, one that keeps its input in float32, or a layer norm."""
    norms: int = 2
    norms_heads: bool = False
    learns_positions: bool = False
    is_encoder: bool = False
    is_eager: bool = False
    """Whether its attention keeps a weight for each pair of tokens."""
    is_measured: bool = True
    """Whether the tests hold the estimate to a measurement of a layer like its own."""
    defaults: Mapping[str, Any] = field(default_factory=lambda: {"tie_word_embeddings": False})
    """What transformers assumes of a key that the config leaves out."""


LLAMA = Family()
_TIED = {"tie_word_embeddings": True}
_GEMMA = Family(activation="gated", norm="float32", defaults=_TIED | {"head_dim": 256})
_GEMMA_3 = replace(
    _GEMMA,
    norms=4,
    norms_heads=True,
    defaults={**_GEMMA.defaults, "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262_208},
)
GPT2 = Family(
    ("attn.c_attn", "attn.c_proj"), ("mlp.c_fc", "mlp.c_proj"), "plain", "layer", learns_positions=True, defaults=_TIED
)
_NEOX = Family(("query_key_value", "dense"), ("dense_h_to_4h", "dense_4h_to_h"), "plain", "layer", norms=1)
BERT = replace(
    GPT2,
    attention=("query", "key", "value", "attention.output.dense"),
    mlp=("intermediate.dense", "output.dense"),
    is_encoder=True,
)

FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "ministral", "qwen2", "smollm3", "granite", "mixtral", "qwen2_moe"), LLAMA),
    **dict.fromkeys(("qwen3", "qwen3_moe"), Family(norms_heads=True)),
    "phi3": Family(("qkv_proj", "o_proj"), ("gate_up_proj", "down_proj"), "gated"),
    "gemma": _GEMMA,
    "gemma2": replace(_GEMMA, norms=4),
    **dict.fromkeys(("gemma3", "gemma3_text"), _GEMMA_3),
    "gpt2": GPT2,
    "gpt_neox": _NEOX,
    "bloom": replace(_NEOX, norms=2, is_eager=True, is_measured=False, defaults=_TIED),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra"), BERT),
    "distilbert": replace(BERT, attention=("q_lin", "k_lin", "v_lin", "out_lin"), mlp=("lin1", "lin2")),
    **dict.fromkeys(("deberta", "deberta-v2", "mpnet", "t5"), replace(BERT, is_eager=True, is_measured=False)),
    "modernbert": replace(
        BERT, attention=("Wqkv", "attn.Wo"), mlp=("Wi", "mlp.Wo"), activation="gated", is_measured=False
    ),
}


def family_of(config: Mapping[str, Any]) -> Family:
    """One that is not listed is taken for the nearest that is."""
    if known := FAMILIES.get(config.get("model_type") or ""):
        return known
    if "type_vocab_size" in config or config.get("is_encoder_decoder"):
        return replace(BERT, is_measured=False)
    is_gated = "rms_norm_eps" in config or config.get("hidden_act") == "silu"
    return replace(LLAMA if is_gated else GPT2, learns_positions=False, is_measured=False)
