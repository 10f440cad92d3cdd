"""What a micro-batch keeps for its backward pass at Llama-3.1-8B's size, by fake tensors on a GPU's branches."""

from types import SimpleNamespace
from unittest.mock import patch

import peft
import pytest
import torch
import transformers
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from prefloop.modeling.forward import flex, sdpa
from prefloop.modeling.forward.attention import PACKED_IMPLEMENTATIONS
from prefloop.modeling.forward.micro_batches import micro_batches
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.rendering.tokens import Tokens
from tests.support.live_memory import LiveTensors

pytestmark = pytest.mark.slow

GIB, BUDGET = 2**30, 8192


@pytest.fixture(scope="module")
def network():
    config = transformers.LlamaConfig(
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        max_position_embeddings=8192,
        num_labels=1,
        attn_implementation=PACKED_IMPLEMENTATIONS["sdpa"],
    )
    with torch.device("meta"):
        model = transformers.AutoModelForSequenceClassification.from_config(config, dtype=torch.bfloat16)
        peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear", exclude_modules=["score"]))
    # Real, so that the layers are compared and fused as in a job. One number stands for each matrix.
    for module in model.modules():
        for name, each in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            real = torch.ones(each.shape if each.ndim == 1 else (), dtype=each.dtype).expand(each.shape)
            is_weight = isinstance(each, torch.nn.Parameter)
            setattr(module, name, torch.nn.Parameter(real, each.requires_grad) if is_weight else real)
    network = RewardModel(model, SimpleNamespace(is_encoder=False), torch.bfloat16)
    network.packed = True
    return network


def fused_kernel(query, key, value, **_):
    """Keeps what FlexAttention does: its inputs, an output laid out as the queries, and a number for each query."""
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)


def gibibytes(network, attention, texts):
    """What the forward pass keeps, and the most that it and the backward pass hold at once."""
    network.attention, costs = attention, sdpa._costs(torch.device("cuda"))
    with (
        FakeTensorMode(allow_non_fake_inputs=True),
        patch.object(FakeTensor, "is_cuda", True),
        patch.object(sdpa, "_costs", lambda _: costs),
        patch.object(flex, "compiled_kernel", lambda: fused_kernel),
        LiveTensors() as live,
    ):
        loss = network.logits(texts).sum()
        kept = live.bytes
        torch.autograd.grad(loss, [weight for weight in network.parameters() if weight.requires_grad])
    return kept / GIB, live.peak / GIB


def pairs(prompts, prompt_tokens, replies, reply_tokens):
    texts = [
        Tokens((prompt,) * prompt_tokens + (100 + reply,) * reply_tokens, prompt_tokens)
        for prompt in range(prompts)
        for reply in range(replies)
    ]
    return list(zip(texts[::2], texts[1::2], strict=True))


@pytest.mark.parametrize("attention", ["flex", "sdpa"])
def test_sixteen_replies_to_a_long_prompt_keep_no_copies_of_it(network, attention):
    rows = pairs(1, 3840, 16, 256)
    assert len(micro_batches(rows, BUDGET, packed=True, attention=attention)) == 1

    kept, _ = gibibytes(network, attention, [text for row in rows for text in row])

    assert 30 < kept <= 43


@pytest.fixture(scope="module")
def peak_of_one_text(network):
    return gibibytes(network, "sdpa", [Tokens((1,) * BUDGET, 1)])[1]


@pytest.mark.parametrize(
    "rows",
    [pairs(4, 3584, 2, 256), pairs(1, 3840, 200, 272), pairs(64, 400, 4, 100)],
    ids=["long prompts", "many replies", "short texts"],
)
def test_a_full_micro_batch_on_sdpa_takes_no_more_than_one_text_of_the_budgets_length(network, peak_of_one_text, rows):
    batch = max(micro_batches(rows, BUDGET, packed=True, attention="sdpa"), key=len)

    _, peak = gibibytes(network, "sdpa", [text for index in batch for text in rows[index]])

    assert 0.8 * peak_of_one_text < peak <= peak_of_one_text
