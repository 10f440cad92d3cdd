import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from prefloop.modeling.forward.attention import LayerOptions
from prefloop.modeling.forward.packing import pack
from prefloop.modeling.forward.tiles import TiledRow
from prefloop.modeling.limits import KEPT_PAIRS_PER_TOKEN, TILE_QUERIES
from prefloop.modeling.loading.kernel_check import TextbookRow

# Runs of one token, so that texts part on, just before and just after a tile's border.
RUNS = st.tuples(st.integers(0, 2), st.sampled_from([1, 2, 9, TILE_QUERIES - 1, TILE_QUERIES, TILE_QUERIES + 1]))
TEXTS = st.lists(RUNS, min_size=1, max_size=4).map(lambda runs: sum(((token,) * count for token, count in runs), ()))


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(TEXTS, min_size=1, max_size=7), st.sampled_from([None, 1, 5, 70]), st.sampled_from([1, 2, 4]))
def test_outputs_and_gradients_equal_textbook_attention(texts, window, key_heads):
    packing, generator = pack(texts), torch.Generator().manual_seed(0)
    shapes = [(4, 8), (key_heads, 8), (key_heads, 6), (4, 6)]
    *inputs, slope = (torch.randn(len(packing.ids), *shape, generator=generator).requires_grad_() for shape in shapes)

    def results(row):
        output = row.attend(*inputs, LayerOptions(window, scale=0.6))
        return output, *torch.autograd.grad(output, inputs, slope)

    torch.testing.assert_close(results(TiledRow(packing)), results(TextbookRow(packing)), atol=1e-4, rtol=1e-4)


def test_weights_beyond_the_limit_are_computed_again():
    packing, generator = pack([(0,) * 3 * KEPT_PAIRS_PER_TOKEN]), torch.Generator().manual_seed(0)
    inputs = [torch.randn(len(packing.ids), 1, 4, generator=generator).requires_grad_() for _ in range(3)]
    tiled, textbook = (row(packing).attend(*inputs, LayerOptions()) for row in (TiledRow, TextbookRow))

    kept = sum(weights.numel() for weights in tiled.grad_fn.saved_tensors[3:] if weights is not None)
    assert 0 < kept <= KEPT_PAIRS_PER_TOKEN * len(packing.ids)
    ours, expected = (torch.autograd.grad(each.square().sum(), inputs) for each in (tiled, textbook))
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)
