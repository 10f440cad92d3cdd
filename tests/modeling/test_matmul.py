"""oneDNN's matmul against torch's own."""

import copy

import pytest
import torch

from prefloop.modeling.forward.matmul import (
    choose_matmul,
    decoding_matmul,
    matmul_of,
    onednn_matmul,
    uses_onednn,
)
from tests.support.forward_paths import forest, gradients
from tests.support.published import disturb, tiny_network
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.skipif(not uses_onednn("onednn"), reason="This build of torch has no oneDNN.")


def run(settings, folder, kind, choice, **model):
    """The network's outputs, their gradients, and whether oneDNN computed any."""
    network = tiny_network(settings.model_copy(update={"cpu_products": choice}), folder, kind, **model).network
    disturb(network)
    with torch.profiler.profile() as profiler:
        values = network.reply_tokens(forest()).log_probs if kind == "policy" else network.logits(forest())[:, 0]
        slopes = gradients(network.model, values)
    return values, slopes, any(event.key == "mkldnn::_linear_pointwise" for event in profiler.key_averages())


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
@pytest.mark.parametrize(
    ("family", "kind"),
    [("qwen2", "reward_model"), ("bert", "reward_model"), ("gpt2", "policy"), ("llama", "policy"), ("bloom", "policy")],
)
def test_both_libraries_give_the_same_values_and_gradients(settings, tmp_path, family, kind, lora):
    folder = tiny_model(tmp_path / "m", family)
    *expected, used_by_torch = run(settings, folder, kind, "torch", lora=lora)
    *actual, used = run(settings, folder, kind, "onednn", lora=lora)
    assert (used, used_by_torch) == (True, False)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["full", "lora"])
def test_lower_precision_stays_with_torch(settings, tmp_path, lora):
    assert not run(settings, tiny_model(tmp_path / "m"), "policy", "onednn", lora=lora, dtype="bfloat16")[2]


@pytest.mark.parametrize("shape", [(3, 5, 8), (8,), (0, 8)])
def test_a_layer_takes_any_shape_and_its_output_may_be_changed_in_place(shape):
    layer, x = torch.nn.Linear(8, 4), torch.randn(shape, requires_grad=True)

    def outcome():
        output = layer(x).relu_()
        return output, *torch.autograd.grad(output.sum(), [x, layer.weight, layer.bias])

    expected = outcome()
    choose_matmul(layer, "onednn")
    assert matmul_of(layer) is onednn_matmul
    torch.testing.assert_close(outcome(), expected)


def test_a_copy_multiplies_with_its_own_weights():
    layer = torch.nn.Linear(8, 4, bias=False)
    choose_matmul(layer, "onednn")
    twin = copy.deepcopy(layer)
    torch.nn.init.zeros_(twin.weight)
    assert matmul_of(twin) is onednn_matmul
    assert layer(torch.ones(8)).any()
    assert not twin(torch.ones(8)).any()


@pytest.mark.parametrize("shape", [(256,), (1, 5, 256), (100, 256)])
@torch.no_grad()
def test_decoding_gives_the_layers_own_values_for_few_rows_and_for_many(shape):
    layer, x = torch.nn.Linear(256, 300), torch.randn(shape)
    torch.testing.assert_close(decoding_matmul(layer)(x, layer.weight, layer.bias), layer(x))
