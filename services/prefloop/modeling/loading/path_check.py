"""Choosing a model's forward path when it loads: by its config first, and then by trying both."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from prefloop.errors import ModelError
from prefloop.modeling.forward.attention import PACKED_IMPLEMENTATIONS
from prefloop.modeling.forward.micro_batches import Attention
from prefloop.modeling.forward.network import KERNELS, Network
from prefloop.modeling.forward.packing import pack
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.probe import ordinary_tokens
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.loading.kernel_check import TextbookRow, kernel_difference
from prefloop.modeling.precision import is_out_of_memory, states_agree, upload
from prefloop.rendering.pretrained import first_sentence
from prefloop.rendering.tokens import Tokens

logger = logging.getLogger(__name__)

_KERNEL_NAMES = {"flex": "FlexAttention", "tiled": "Tiled attention", "sdpa": "Packed SDPA"}


def choose_path(network: Network, *, allow_packing: bool = True, flex: bool | None = None, tiled: bool = False) -> None:
    """Put `network` on the fastest path that gives the plain path's results, and record why not a faster one.

    `flex` says whether to try FlexAttention before SDPA. Left out: on a GPU. `tiled` has a CPU try tiled attention,
    which pays only in training. Where there are several ranks, all call this.
    """
    tiled = tiled and network.device.type == "cpu"
    flex = network.device.type == "cuda" if flex is None else flex
    with torch.no_grad():
        if network.renderer.is_encoder:
            network.plain_reason = "an encoder reads each text as a whole"
            _check_padding(network)
            return
        if isinstance(network, RewardModel) and not _reproduces_own_scores(network):
            _use_own_forward(network)
            return
        network.plain_reason = _obstacle(network, flex) if allow_packing else "`model.packing` is off"
        network.plain_reason = network.plain_reason or _try_packing(network, flex, tiled)
        if isinstance(network, Policy):
            _check_language_head(network)


def _is_soft_capped(network: Network) -> bool:
    return bool(getattr(network.model.config.get_text_config(), "attn_logit_softcapping", None))


def _obstacle(network: Network, flex: bool) -> str:
    config = network.model.config.get_text_config()
    if _is_soft_capped(network) and not flex:
        return "its attention logits are soft-capped, which takes FlexAttention on a GPU"
    if getattr(config, "alibi", False):
        return "it uses ALiBi"
    if hasattr(config, "keep_window_size"):  # Doge, whose mask a probe misses until it has been trained
        return "its attention learns a mask of its own"
    if others := set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        return f"it has {min(others)} layers"
    # Checkpoints converted from Mistral to Llama keep the field, which the packed attention would obey.
    if getattr(config, "sliding_window", None) and not hasattr(type(config), "sliding_window"):
        return "its config names a sliding window that its code may not use"
    if config._attn_implementation != ("eager" if _is_soft_capped(network) else "sdpa"):
        return f"it runs on {config._attn_implementation} attention"
    return ""


def _try_packing(network: Network, flex: bool, tiled: bool) -> str:
    """First whether the model can take a packed row at all, and then which kernel computes what it asks for."""
    ids = ordinary_tokens(network.renderer)
    texts = [Tokens(each, 1) for each in (ids[:7], ids[:5] + ids[7:10], ids[:1] + ids[10:13])]
    model, packing = network.model, pack([text.ids for text in texts])
    usual, row = model.config.get_text_config()._attn_implementation, TextbookRow(packing)
    reads = [range(1, len(text.ids)) for text in texts]
    expected = network(lambda: network.hidden_states(texts, reads))

    def model_difference() -> str:
        model.set_attn_implementation(PACKED_IMPLEMENTATIONS[usual])
        index = np.concatenate([path[read.start :] for path, read in zip(packing.paths, reads, strict=True)])
        hidden = network(lambda: network.run_packed(packing, row=row, reads=np.unique(index)))
        hidden = hidden[upload(index, hidden.device)]
        return "" if states_agree(hidden, expected, network.dtype) else "its results differ from the plain path's"

    kernels: list[Attention] = ["flex"] if flex else []
    if not _is_soft_capped(network):
        kernels += ["tiled", "sdpa"] if tiled else ["sdpa"]
    if _passes(network, "The packed forward pass", model_difference):
        trains = any(weight.requires_grad for weight in network.parameters())
        for name in kernels:
            difference = partial(kernel_difference, KERNELS[name], row.calls, gradients=trains)
            if _passes(network, _KERNEL_NAMES[name], difference):
                network.packed, network.attention = True, name
                return ""
    model.set_attn_implementation(usual)
    return "the packed forward pass did not reproduce the plain one on a probe"


def _passes(network: Network, name: str, difference: Callable[[], str]) -> bool:
    try:
        fault = difference()
    except Exception as error:  # model code, compilers and kernels fail in ways of their own
        if is_out_of_memory(error):
            raise
        logger.warning("%s failed on a probe.", name, exc_info=True)
        fault = f"{type(error).__name__}: {first_sentence(error)}".removesuffix(".")
    if fault := _on_any_rank(fault):
        network.fallbacks.append(f"{name} failed its check on {network.device.type} ({fault}), so a slower path runs.")
    return not fault


def _on_any_rank(fault: str) -> str:
    """The ranks must take one path: they divide rows by its costs, and under FSDP pass through the layers together."""
    if not torch.distributed.is_initialized():
        return fault
    faults = [""] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(faults, fault)
    return next(filter(None, faults), "")


def _check_padding(network: Network) -> None:
    """A few encoders (XLNet, FNet) read their padding. They get batches of equal length."""
    assert isinstance(network, RewardModel)
    texts = network.renderer.encode("A question?", ["Yes.", "A longer reply, which makes the first one padded."])
    padding, network.padding = network.padding, "one_batch"
    together, alone = network.logits(texts)[0], network.logits(texts[:1])[0]
    tolerance = 1e-3 if network.dtype == torch.float32 else 0.1
    network.padding = padding
    if not torch.allclose(together, alone, rtol=tolerance, atol=tolerance):
        _require_free_batching(network, "This model reads its padding, and so scores each length of text apart")
        network.padding = "none"


def _require_free_batching(network: Network, cause: str) -> None:
    if network.padding == "one_batch":
        raise ModelError(f"resources.strategy: {cause}, which FSDP cannot do. Use ddp.", param="resources.strategy")


def _reproduces_own_scores(network: RewardModel) -> bool:
    """Whether a linear head at one token gives what the model's `forward` gives, and if so at which."""
    # Rendered, since a model's own code may look for the tokens of a turn.
    rendered = network.renderer.encode("What is 2 + 2?", ["4", "It is four.", "I would rather not say."])
    config = network.model.config.get_text_config()
    pad: Any = getattr(config, "pad_token_id", None)
    word = next(token for token in ordinary_tokens(network.renderer) if token != pad)
    texts = [replace(text, ids=(*text.ids[:-1], word)) for text in rendered]
    choices: list[frozenset[int]] = [frozenset()]
    if network.follows_own_forward and pad in range(config.vocab_size):
        texts += [replace(text, ids=(*text.ids[:-1], pad)) for text in rendered]
        choices.insert(0, frozenset([pad]))
    own = _own_scores(network, texts)
    for network.skipped_ids in choices:
        try:
            if states_agree(network.logits(texts).flatten(), own.flatten(), network.dtype):
                return True
        except Exception as error:  # a head or a backbone of the model's own may not be callable in our way
            if is_out_of_memory(error):
                raise
    network.skipped_ids = frozenset()
    if not network.follows_own_forward and own.shape[1] != 1:
        raise ModelError(f"The model's own code gives {own.shape[1]} scores, and a job trains one. Choose another.")
    if own.shape[1] != network.model.config.num_labels:
        network.model.config.num_labels = own.shape[1]
    return False


def _own_scores(network: RewardModel, texts: list[Tokens]) -> Tensor:
    padding, network.padding, network.runs_own_forward = network.padding, "alone", True
    try:
        return network.logits(texts)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise ModelError(
            f"{type(network.model).__name__}'s own code gives no score of one size to each of a few short texts: "
            f"{first_sentence(error)} Choose a model that scores `input_ids` as a whole under this transformers.",
            param="model.base",
        ) from error
    finally:
        network.padding, network.runs_own_forward = padding, False


def _use_own_forward(network: RewardModel) -> None:
    """One text at a time, since nothing says how its code finds a padded text's end."""
    _require_free_batching(network, "This model's own code scores one text at a time")
    network.runs_own_forward, network.padding = True, "alone"
    network.plain_reason = "its own code computes its scores, one text at a time"


def _check_language_head(policy: Policy) -> None:
    text = Tokens(ordinary_tokens(policy.renderer)[:7], 1)
    own = policy(lambda: policy.model(torch.tensor([text.ids], device=policy.device)).logits[0])
    ours = policy(lambda: policy.next_token_logits(policy.hidden_states([text], [range(len(text.ids))])))
    if not states_agree(ours, own, policy.dtype):
        raise ModelError(
            f"{type(policy.model).__name__} changes its logits after the output layer in a way that Prefloop "
            "does not reproduce, so it cannot be a policy. Choose another model.",
            param="model.base",
        )
