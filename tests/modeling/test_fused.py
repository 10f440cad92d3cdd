"""Which modules get a fused form, and that a model with them behaves as the stock one does."""

import copy
import logging

import peft
import pytest
import torch
import transformers
from accelerate.hooks import ModelHook, add_hook_to_module
from torch import nn
from torch.nn.functional import dropout, gelu, silu
from transformers.activations import NewGELUActivation
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm
from transformers.models.mamba2.modeling_mamba2 import Mamba2RMSNormGated
from transformers.models.olmo2.modeling_olmo2 import Olmo2RMSNorm

from prefloop.modeling.forward.fused import fuse_layers
from tests.support.forward_paths import forest, gradients
from tests.support.published import disturb, tiny_network
from tests.support.tiny import FAMILIES, tiny_model

IDS = torch.arange(3, 27).view(2, 12)
DIFFERS = "its outputs or gradients differ"
NORMS = {"input_layernorm", "post_attention_layernorm", "norm"}
PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}


def fused_names(model):
    return {name for name, module in model.named_modules() if "forward" in vars(module)}


def stock_model(family="llama", **config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES["llama"], vocab_size=32, pad_token_id=0, **config)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def adapted(**options):
    return peft.get_peft_model(stock_model(), peft.LoraConfig(r=2, target_modules=["q_proj"], **options))


def assert_same(model, stock):
    outcomes = []
    for each in (model, stock):
        each.zero_grad()
        torch.manual_seed(0)
        logits = each(IDS).logits
        outcomes.append((logits, gradients(each, logits.flatten())))
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4)


@pytest.fixture
def fuse(caplog):
    """Fuses a model, and returns the log."""

    def run(model, dtype=torch.float32):
        with caplog.at_level(logging.INFO, "prefloop.modeling.forward.fused"):
            fuse_layers(model, dtype)
        return caplog.text

    return run


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("lora", [None, {"r": 1}], ids=["full", "lora"])
@pytest.mark.parametrize(
    ("family", "layers", "adapters"),
    [
        ("llama", {*NORMS, "mlp"}, PROJECTIONS),
        ("qwen2", {*NORMS, "mlp"}, PROJECTIONS),
        ("qwen3", {*NORMS, "mlp", "q_norm", "k_norm"}, PROJECTIONS),
        ("mistral", {*NORMS, "mlp"}, PROJECTIONS),
        ("gemma3_text", set(), PROJECTIONS),
        ("gpt2", {"act"}, {"c_attn", "c_proj", "c_fc"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_family_gets_its_forms_in_every_precision(settings, tmp_path, family, layers, adapters, lora, dtype):
    settings = settings.model_copy(update={"cpu_products": "torch"})
    model = tiny_network(settings, tiny_model(tmp_path / "m", family), lora=lora, dtype=dtype).network.model
    expected = layers | adapters if lora else layers
    assert fused_names(model) == {name for name, _ in model.named_modules() if name.rpartition(".")[2] in expected}


class Mlp(LlamaMLP):
    """Llama's, with one change to its gate."""

    def __init__(self, change, value=None):
        super().__init__(stock_model().config)
        self.change, self.value = change, value

    def forward(self, x):
        return self.down_proj(self.change(self, self.gate_proj(x)) * self.up_proj(x))


class GroupedNorm(LlamaRMSNorm):
    def forward(self, x):
        return self.weight * torch.rms_norm(x.unflatten(-1, (2, -1)), [16], eps=self.variance_epsilon).flatten(-2)


class NormWithOuterEpsilon(LlamaRMSNorm):
    def forward(self, x):
        return self.weight * x / (x.square().mean(-1, keepdim=True).sqrt() + self.variance_epsilon)


class NormWithOneSidedWeight(LlamaRMSNorm):
    """Right for as long as the weights are ones."""

    def forward(self, x):
        return super().forward(x) * self.weight.sign()


class ExactGelu(NewGELUActivation):
    def forward(self, input):
        return gelu(input)


def gemma_norm():
    norm = GemmaRMSNorm(32)
    norm.variance_epsilon = norm.eps
    return norm


LOOK_ALIKES = {
    "one plus the weight": gemma_norm,
    "groups": lambda: GroupedNorm(32),
    "epsilon outside the root": lambda: NormWithOuterEpsilon(32),
    "hidden by ones": lambda: NormWithOneSidedWeight(32),
    "another activation": lambda: LlamaMLP(stock_model(hidden_act="gelu").config),
    "a slight multiplier": lambda: Mlp(lambda _, gate: silu(gate) * 1.001),
    "a distant clamp": lambda: Mlp(lambda _, gate: silu(gate.clamp(max=5000))),
    "dropout": lambda: Mlp(lambda mlp, gate: dropout(silu(gate), 0.1, mlp.training)).eval(),
    "another gradient": lambda: Mlp(lambda _, gate: gate * gate.sigmoid().detach()),
    "the exact GELU": ExactGelu,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_keeps_its_own_forward_and_the_log_says_so(fuse, name, dtype):
    module = LOOK_ALIKES[name]().to(dtype)
    assert f"{type(module).__name__} is not fused (1 in the model): {DIFFERS}" in fuse(module, dtype)
    assert not fused_names(module)


def test_instances_of_one_class_are_told_apart_by_their_configuration(fuse):
    def clamped(mlp, gate):
        return silu(gate if mlp.value is None else gate.clamp(max=mlp.value))

    layers = nn.ModuleList(Mlp(clamped, limit) for limit in (None, 7.0, None, 7.0))
    assert "Mlp is not fused (2 in the model)" in fuse(layers)
    assert fused_names(layers) == {"0", "2"}


def test_one_comparison_serves_a_stack_of_layers(fuse):
    def passes(depth):
        calls, stack = [], nn.Sequential(*(nn.Linear(8, 8) for _ in range(depth)))
        peft.inject_adapter_in_model(peft.LoraConfig(target_modules=r"\d+"), stack)
        for layer in stack:
            layer.lora_dropout["default"].register_forward_hook(lambda *_: calls.append(None))
        fuse(stack)
        assert len(fused_names(stack)) == depth
        return len(calls)

    assert passes(12) == passes(1) > 0


@pytest.mark.parametrize(("dtype", "fused"), [(torch.float32, True), (torch.bfloat16, False)], ids=str)
def test_olmos_order_of_casts_counts_where_it_changes_the_type(fuse, dtype, fused):
    norm = Olmo2RMSNorm(32)
    fuse(norm, dtype)
    assert bool(fused_names(norm)) == fused


def test_a_norm_with_a_gate_is_refused(fuse):
    assert "further arguments" in fuse(Mamba2RMSNormGated(32, 32))


def test_a_module_that_fails_on_the_probe_is_refused(fuse):
    assert "the comparison raised" in fuse(Mlp(lambda mlp, gate: silu(gate.view(-1, 7))))


def test_another_librarys_forward_stays(fuse):
    model = adapted()
    block = model.get_base_model().model.layers[0]
    hooked = [add_hook_to_module(each, ModelHook()) for each in (block.mlp, block.self_attn.q_proj.base_layer)]
    forwards = [each.forward for each in hooked]
    assert "another library" in fuse(model)
    assert [each.forward for each in hooked] == forwards
    assert "forward" not in vars(block.self_attn.q_proj)


def test_a_quantised_model_keeps_pefts_layers_and_gets_the_other_forms(settings, tmp_path):
    settings = settings.model_copy(update={"cpu_products": "torch"})
    model = tiny_network(settings, tiny_model(tmp_path / "m"), lora={}, quantization="4bit").network.model
    assert {name.rpartition(".")[2] for name in fused_names(model)} == {*NORMS, "mlp"}


@pytest.mark.filterwarnings("ignore:.*bias")
@pytest.mark.parametrize(
    ("options", "fused"),
    [
        ({"use_rslora": True}, True),
        ({"lora_dropout": 0.5}, True),
        ({"use_dora": True}, False),
        ({"lora_bias": True}, False),
    ],
    ids=str,
)
def test_a_lora_variant_is_reproduced_or_refused(fuse, options, fused):
    model, stock = adapted(**options), adapted(**options)
    fuse(model)
    assert any(name.endswith("q_proj") for name in fused_names(model)) == fused
    for training in (False, True):
        for each in (model, stock):
            disturb(each.train(training))
        assert_same(model, stock)


def test_an_adapter_whose_base_trains_its_bias_is_refused(fuse):
    config = peft.LoraConfig(target_modules=["0"], bias="all")
    assert DIFFERS in fuse(peft.inject_adapter_in_model(config, nn.Sequential(nn.Linear(8, 8))))


@pytest.mark.parametrize("fused_first", [True, False])
def test_a_second_adapter_takes_effect(fuse, fused_first):
    model, stock = adapted(), adapted()
    if fused_first:
        fuse(model)
    for each in (model, stock):
        torch.manual_seed(0)
        each.add_adapter("other", peft.LoraConfig(r=2, target_modules=["q_proj"]))
        each.base_model.set_adapter(["default", "other"])
        disturb(each)
    if not fused_first:
        assert "not one active" in fuse(model)
    assert_same(model, stock)


def test_an_adapter_can_be_switched_off_and_merged(fuse):
    model = adapted()
    disturb(model)
    with model.disable_adapter():
        off = model(IDS).logits
    on = model(IDS).logits
    fuse(model)
    with model.disable_adapter():
        torch.testing.assert_close(model(IDS).logits, off)
    model.merge_adapter()
    torch.testing.assert_close(model(IDS).logits, on)
    model.unmerge_adapter()
    torch.testing.assert_close(model.merge_and_unload()(IDS).logits, on)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_comparison_leaves_no_trace(fuse, mode):
    with mode():
        model = adapted(lora_dropout=0.1)

        def state():
            flags = [(type(module), module.training) for module in model.modules()]
            flags += [(weight.requires_grad, weight.grad) for weight in model.parameters()]
            return flags, copy.deepcopy(model.state_dict()), torch.get_rng_state()

        before = state()
        assert not fuse(model)
        after = state()
    assert fused_names(model)
    assert after[0] == before[0]
    torch.testing.assert_close(after[1:], before[1:], atol=0, rtol=0)


def test_a_copy_computes_with_its_own_weights(fuse):
    model, stock = adapted(), adapted()
    fuse(model)
    twin = copy.deepcopy(model)
    for each in (twin, stock):
        disturb(each.requires_grad_(False).get_base_model().model.norm.requires_grad_())
    assert fused_names(twin) == fused_names(model)
    assert_same(twin, stock)


def test_a_call_by_keyword_still_works(fuse):
    norm, x = LlamaRMSNorm(8), torch.randn(2, 8)
    fuse(norm)
    torch.testing.assert_close(norm(hidden_states=x), norm(x))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_neither_checkpointing_nor_no_grad_changes_a_bit(settings, tmp_path, family, dtype):
    folder, outcomes = tiny_model(tmp_path / "m", family), []
    for checkpointing in (False, True):
        network = tiny_network(settings, folder, lora={}, dtype=dtype, gradient_checkpointing=checkpointing).network
        disturb(network)
        scores = network.logits(forest())[:, 0]
        outcomes.append((scores, gradients(network.model, scores)))
        with torch.no_grad():
            assert network.logits(forest())[:, 0].equal(scores)
    torch.testing.assert_close(*outcomes, atol=0, rtol=0)
