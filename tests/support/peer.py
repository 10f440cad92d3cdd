"""Comparing one step with a trainer of TRL's."""

import torch
from transformers import AutoModelForCausalLM

# With no momentum, AdamW's first moment is the last gradient. The budget cuts the step into several passes.
OBSERVABLE = {"max_grad_norm": None, "adam_betas": [0, 0.999], "token_budget": 120, "save_every": 1, "max_steps": 3}


def peer_policy(base, folder, lora):
    import peft

    if not lora:
        return AutoModelForCausalLM.from_pretrained(folder)
    return peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder, is_trainable=True)


def peer_arguments(folder):
    return {"output_dir": str(folder), "use_cpu": True, "bf16": False, "report_to": []}


def assert_same_gradients(ours, step, model):
    gradients = {
        name.removeprefix("exp_avg/model.model."): g for name, g in ours.state(step).items() if "exp_avg/" in name
    }
    expected = {
        name.removeprefix("base_model.model."): weight.grad
        for name, weight in model.named_parameters()
        if weight.requires_grad
    }
    assert max(gradient.abs().max() for gradient in expected.values()) > 1e-3
    torch.testing.assert_close(gradients, expected, atol=1e-5, rtol=1e-4)
