"""FlexAttention over a packed row, on a CPU."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._dynamo.utils import counters

from prefloop.modeling.forward.attention import LayerOptions
from prefloop.modeling.forward.flex import FlexRow, block_mask
from prefloop.modeling.forward.packing import pack
from prefloop.modeling.limits import padded_length
from prefloop.modeling.loading.kernel_check import TextbookRow
from tests.support.attention import listed_blocks, seen_by_kernel, unfused_flex
from tests.support.forward_paths import assert_same, forest, stock_twin
from tests.support.published import disturb, tiny_network
from tests.support.tiny import tiny_model

CPU = torch.device("cpu")
# Runs of one token, so that texts share prefixes which end on, just before and just after a block's border.
RUNS = st.tuples(st.integers(0, 1), st.sampled_from([1, 2, 60, 127, 128, 129, 256]))
TEXTS = st.lists(RUNS, min_size=1, max_size=3).map(lambda runs: sum(((token,) * count for token, count in runs), ()))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=5), st.sampled_from([None, 1, 70, 128, 129, 300]))
def test_the_block_lists_show_each_token_its_own_text_and_nothing_else(texts, window):
    packing = pack(texts)
    expected = torch.eye(padded_length(len(packing.ids)), dtype=torch.bool)
    for path in map(torch.from_numpy, packing.paths):
        own = torch.ones(len(path), len(path), dtype=torch.bool).tril()
        expected[path[:, None], path] = own.triu(1 - window) if window else own

    mask = block_mask(packing, window, CPU)

    assert torch.equal(seen_by_kernel(mask, "kv"), expected)
    assert torch.equal(seen_by_kernel(mask, "q"), expected)
    partial = listed_blocks(mask.kv_num_blocks, mask.kv_indices)
    assert not (partial & listed_blocks(mask.full_kv_num_blocks, mask.full_kv_indices)).any()


def test_replies_skip_each_others_blocks_and_take_their_prompt_unmasked():
    mask = block_mask(pack([(0,) * 3840 + (reply,) * 256 for reply in range(1, 17)]), None, CPU)

    assert mask.kv_num_blocks.flatten().tolist() == [1] * 64
    assert mask.full_kv_num_blocks.flatten().tolist() == [*range(30), *[30, 31] * 16, 0, 0]


def test_rows_come_in_few_lengths_and_long_ones_waste_at_most_a_quarter():
    assert {padded_length(tokens) for tokens in range(1, 8193)} == {1024, 2048, 4096, 8192}
    assert all(tokens <= padded_length(tokens) <= 1.25 * tokens for tokens in range(8192, 140_000, 97))


def stock_scores(twin, texts):
    return torch.cat([twin(torch.tensor([text.ids])).logits[0] for text in texts])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "lora"), [("llama", {"r": 2}), ("gpt2", None), ("mistral", {"r": 2}), ("gemma2", None)]
)
def test_scores_and_gradients_equal_the_plain_forward(settings, tmp_path, family, lora):
    with unfused_flex():
        folder = tiny_model(tmp_path / "m", family)
        network = tiny_network(settings, folder, flex=True, lora=lora, gradient_checkpointing=not lora).network
        disturb(network)
        assert (network.path, network.attention, network.fallbacks) == ("packed", "flex", [])
        texts, twin = forest(300), stock_twin(network)
        assert_same(network, network.logits(texts)[:, 0], twin, stock_scores(twin, texts))


@pytest.mark.slow
@pytest.mark.parametrize(("family", "config"), [("llama", {}), ("gemma2", {"sliding_window": 280})])
def test_the_compiled_forward_equals_the_plain_one_and_serves_other_rows(settings, tmp_path, family, config):
    from prefloop.modeling.loading.path_check import choose_path

    folder = tiny_model(tmp_path / "m", family, head_dim=16, **config)
    network = tiny_network(settings, folder, packing=False).network.requires_grad_(False)
    choose_path(network, flex=True)
    assert (network.path, network.attention, network.fallbacks) == ("packed", "flex", [])

    twin, compiled = stock_twin(network), counters["stats"]["unique_graphs"]
    with torch.no_grad():
        for texts in (forest(300), forest(600)):
            torch.testing.assert_close(network.logits(texts)[:, 0], stock_scores(twin, texts), atol=1e-5, rtol=1e-5)
    assert counters["stats"]["unique_graphs"] == compiled > 0


@pytest.mark.slow
def test_more_shapes_than_torch_would_compile_are_still_compiled():
    packing = pack([(1, 2, 3), (1, 2, 4)])
    with unfused_flex():
        before = counters["stats"]["unique_graphs"]
        for size in range(17, 27):
            inputs = [*torch.randn(3, 4, 1, size), LayerOptions()]
            torch.testing.assert_close(FlexRow(packing).attend(*inputs), TextbookRow(packing).attend(*inputs))
    assert counters["stats"]["unique_graphs"] == before + 10
