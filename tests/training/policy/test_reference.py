"""A full reference is held in the computing type, and gives exactly the untrained policy's log-probs."""

import pytest
import torch

from prefloop.rendering.tokens import Tokens
from tests.support.ppo import ppo_spec
from tests.support.tiny import tiny_model
from tests.support.training import attempt, train

TEXTS = [Tokens(tuple(range(30, 60)), 4), Tokens((30, 31, 90, 91, 92), 2)]


def assert_same_log_probs(objective):
    with torch.no_grad():
        ours, theirs = (each.reply_tokens(TEXTS).log_probs for each in (objective.network, objective.reference.network))
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize(("family", "dtype"), [("qwen2", "bfloat16"), ("gpt2", "float16")])
def test_its_layers_matrices_are_narrow(settings, tmp_path, family, dtype):
    model = {"base": str(tiny_model(tmp_path / family, family)), "lora": None, "dtype": dtype}
    objective = attempt(settings, ppo_spec(settings, model=model)).objective()
    weights = objective.reference.network.named_parameters()
    assert {each.dtype for name, each in weights if ".0." in name and each.ndim > 1} == {getattr(torch, dtype)}
    assert_same_log_probs(objective)


def test_the_first_kl_in_bfloat16_is_zero(settings):
    kl = train(settings, ppo_spec(settings, model={"lora": None, "dtype": "bfloat16"})).curve("train/kl")
    assert kl[1] == 0 != kl[2]


def test_it_stays_float32_where_the_models_code_reads_a_matrix_outside_autocast(settings):
    def add_a_row(module, inputs, output):
        return output + module.weight[:, 0] if isinstance(module, torch.nn.Linear) else None

    job = attempt(settings, ppo_spec(settings, model={"lora": None, "dtype": "bfloat16"}))
    with torch.nn.modules.module.register_module_forward_hook(add_a_row):
        assert_same_log_probs(job.objective())
    assert job.events("float32_reference")
