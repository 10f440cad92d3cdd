"""Sizes from a config.json, against the model that transformers builds from it."""

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from prefloop.errors import ModelError
from prefloop.estimate.architecture import read_architecture
from tests.support.tiny import LLAMA_8B

DECODERS = ["llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "phi3", "gemma", "gemma2"]
DECODERS += ["gemma3_text", "gpt2", "gpt_neox", "smollm3"]


@pytest.mark.parametrize("model_type", [*DECODERS, "bert", "distilbert"])
def test_it_counts_the_weights_that_transformers_makes(model_type):
    config, writes = transformers.AutoConfig.for_model(model_type), model_type in DECODERS
    with torch.device("meta"):
        model = (transformers.AutoModelForCausalLM if writes else transformers.AutoModel).from_config(config)

    found = read_architecture("m", config.to_diff_dict())

    weights = found.layers * found.layer_weights + found.outer_weights(writes=writes)
    assert weights == pytest.approx(model.num_parameters(), rel=0.01)


_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(list(LLAMA_8B)), inner, max_size=2),
    max_leaves=3,
)
_KEYS = [*LLAMA_8B, "text_config", "vision_config", "layer_types", "sliding_window", "num_local_experts"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(_KEYS), _VALUES, min_size=1, max_size=3))
def test_a_damaged_config_gives_sizes_or_an_error_that_names_the_file(damage):
    try:
        found = read_architecture("m", LLAMA_8B | damage)
    except ModelError as error:
        assert "config.json of m" in error.message
    else:
        assert found.layer_weights > 0 and found.outer_weights(writes=True) > 0
