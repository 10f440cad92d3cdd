"""Comparing a network's forward path with stock transformers, run on one text at a time."""

import copy
import random

import peft
import torch

from prefloop.rendering.tokens import Tokens


def forest(prompt_tokens=90):
    """Long and short prompts, a later turn that extends a reply, a repeat, and a text that shares nothing."""
    draw = random.Random(0)

    def ids(count):
        return tuple(draw.choices(range(3, 250), k=count))

    long, short, reply = (1, *ids(prompt_tokens)), (1, *ids(3)), ids(12)
    texts = [(long, reply), (long, ids(2)), (long, ids(30)), (long, reply), (long + reply + ids(4), ids(6))]
    texts += [(short, ids(70)), (short, ids(1)), (short, ids(5)), (ids(1), ids(9))]
    return [Tokens(prompt + reply, len(prompt)) for prompt, reply in texts]


def stock_twin(network):
    """The same weights in a model that transformers and peft have built by themselves."""
    config = copy.deepcopy(network.model.config)
    config._attn_implementation = "eager"
    model = type(network.model)(config)
    if network.adapter is not None:
        peft.get_peft_model(model, copy.deepcopy(network.adapter.peft_config["default"]))
    model.load_state_dict(network.model.state_dict())
    for ours, twin in zip(network.model.parameters(), model.parameters(), strict=True):
        twin.requires_grad = ours.requires_grad
    return model.eval()


def gradients(model, values):
    (values * torch.linspace(-1, 2, len(values))).sum().backward()
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}


def assert_same(network, ours, twin, stock):
    torch.testing.assert_close(ours, stock, atol=1e-5, rtol=1e-5)
    our_gradients, stock_gradients = gradients(network.model, ours), gradients(twin, stock)
    assert max(gradient.abs().max() for gradient in stock_gradients.values()) > 0.01
    torch.testing.assert_close(our_gradients, stock_gradients, atol=1e-4, rtol=1e-4)
