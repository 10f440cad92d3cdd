"""Each fast path against the plain one: stock transformers and peft in float32, eager, one text at a time."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from torch import Tensor

from prefloop.modeling.forward.log_probs import FrozenHeadLogProbs, chunked_log_probs
from prefloop.modeling.forward.network import reply_positions
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.loading.path_check import choose_path
from prefloop.modeling.loading.trainable import build_network
from prefloop.modeling.precision import choose_dtype, default_device, dtype_name
from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.tokens import Tokens
from prefloop.spec.model import LoraSpec, ModelSpec
from prefloop.storage.sources import folder_source
from prefloop_worker.doctor.checks import Failed, Skipped
from prefloop_worker.doctor.lab import Lab
from prefloop_worker.doctor.samples import small_model

Results = dict[str, list[Tensor]]
"""`scores`, and `gradients` if there are any."""

_LORA = LoraSpec(r=8, alpha=16)
_FLOAT32_TOLERANCE = 1e-3
# In half precision nothing is exact, so a path may be this many times as far off as the plain one is there.
_TIMES_PLAIN_ERROR = 3


def fused_layers(lab: Lab) -> str:
    def require_fused(network: Any) -> None:
        layer = network.model.base_model.layers[0]
        for module in (layer.input_layernorm, layer.mlp, layer.mlp.up_proj):
            if "forward" not in vars(module):
                raise Failed(f"{type(module).__name__} failed the check of its fused form, and runs unfused.")

    return f"Fused LoRA, RMSNorm and SwiGLU: {_compare(lab, ['llama'], require_fused)}"


def packed_sdpa(lab: Lab) -> str:
    errors = _compare(lab, ["llama", "mistral"], lambda network: _pack(network, "sdpa"))
    return f"Packed path with SDPA, also in a sliding window: {errors}"


def flex_scores(lab: Lab, family: str) -> str:
    if not lab.on_gpu and not shutil.which(os.environ.get("CXX", "g++")):
        raise Skipped("Jobs on a CPU do not use FlexAttention, and to try it there takes a C++ compiler.")
    errors = _compare(lab, [family], lambda network: _pack(network.requires_grad_(False), "flex"))
    return f"Packed path with FlexAttention: {errors}"


def flex_gradients(lab: Lab, family: str) -> str:
    if not lab.on_gpu:
        raise Skipped("FlexAttention has no backward pass on a CPU.")
    return f"Packed path with FlexAttention: {_compare(lab, [family], lambda network: _pack(network, 'flex'))}"


def sampling(lab: Lab) -> str:
    """With more replies than slots, several to a prompt, and in a sliding window."""
    errors = _Errors()
    prompts = [Tokens(text.ids[: text.reply_start], text.reply_start) for text in _texts()] * 2
    for family, dtype in product(("llama", "mistral"), _dtypes()):
        folder = small_model(lab, family)
        policy = _tuned(lab, Policy, folder, dtype).requires_grad_(False)
        choose_path(policy, flex=False)
        if (decoding := choose_decoding(policy)).way != ("graph" if lab.on_gpu else "slots"):
            raise Failed(decoding.fallback or decoding.message)
        sampler = Sampler(policy, 24, token_budget=128)
        samples = sampler.sample(prompts, range(len(prompts)))
        texts = [sample.text for sample in samples]
        if texts != [sample.text for sample in sampler.sample(prompts, range(len(prompts)))]:
            raise Failed("The same seeds gave other replies, so a resumed job would not go on as an unbroken one.")
        fast = {"scores": [torch.cat([sample.log_probs for sample in samples]).to(policy.device)]}
        plain = {each: _plain_results(folder, policy, texts, each) for each in {dtype, torch.float32}}
        errors.add(f"{family}'s sampled tokens", dtype, fast, plain[dtype], plain[torch.float32])
    return f"{decoding.message.removesuffix('.')}: {errors}"


def log_probs(lab: Lab) -> str:
    """In several chunks, which a small model's vocabulary would not fill."""
    device, rows, temperature = default_device(), 128, 0.7
    generator = torch.Generator().manual_seed(0)
    states, head = (torch.randn(count, 256, generator=generator).bfloat16().to(device) for count in (600, 4096))
    targets = torch.randint(len(head), (len(states),), generator=generator).to(device)

    def logits(hidden: Tensor) -> Tensor:
        return (hidden @ head.to(hidden).T).float() / temperature

    def plain(hidden: Tensor) -> Tensor:
        return -torch.nn.functional.cross_entropy(logits(hidden), targets, reduction="none")

    def results(form: Callable[[Tensor], Tensor], dtype: torch.dtype) -> Results:
        hidden = (states / 8).to(dtype).requires_grad_()
        return _results(form(hidden), [hidden])

    forms: dict[str, Callable[[Tensor], Tensor]] = {
        "chunked": lambda hidden: chunked_log_probs(logits, hidden, targets, rows=rows, entropy=False)[0],
        "frozen head": lambda hidden: FrozenHeadLogProbs.apply(hidden, head.to(hidden), targets, temperature, rows)[0],
    }
    errors, exact = _Errors(), results(plain, torch.float32)
    for (name, form), dtype in product(forms.items(), _dtypes()):
        errors.add(f"{name} log-probs", dtype, results(form, dtype), results(plain, dtype), exact)
    return f"Chunked and frozen-head log-probs: {errors}"


def _pack(network: Any, attention: str) -> None:
    choose_path(network, flex=attention == "flex")
    if network.fallbacks or not network.packed or network.attention != attention:
        raise Failed(" ".join(network.fallbacks) or f"The plain path ran instead: {network.plain_reason}.")


def _dtypes() -> list[torch.dtype]:
    """float32 shows a slight fault. A GPU has other kernels for the half precision in which jobs run."""
    return list(dict.fromkeys([torch.float32, choose_dtype("auto", default_device())]))


def _texts() -> list[Tokens]:
    """Replies to a long prompt, a later turn, and a text apart. Packed, they are as long as the check at load."""
    generator = np.random.default_rng(0)

    def draw(count: int) -> tuple[int, ...]:
        return tuple(generator.integers(3, 512, count).tolist())

    prompt = draw(430)
    texts = [Tokens(prompt + draw(count), len(prompt)) for count in (1, 45, 131)]
    turn = texts[1].ids + draw(60)
    return [*texts, Tokens(turn + draw(70), len(turn)), Tokens(prompt[:20] + draw(170), 90)]


def new_network(lab: Lab, kind: Any, spec: ModelSpec) -> Any:
    def refuse(warning: str) -> None:
        raise Failed(warning)

    source = folder_source(Path(spec.base))
    renderer = load_renderer(source, lab.settings, spec)
    torch.manual_seed(0)
    return build_network(kind, source, spec, renderer, lab.settings, device=default_device(), warn=refuse)


def _tuned(lab: Lab, kind: Any, folder: str, dtype: torch.dtype) -> Any:
    network = new_network(lab, kind, ModelSpec(base=folder, lora=_LORA, dtype=dtype_name(dtype)))
    for name, weight in network.named_parameters():
        if "lora_B" in name:  # a new adapter's zeros would hide a wrong one
            weight.detach().copy_(0.02 * torch.randn(weight.shape))
    return network


def _compare(lab: Lab, families: Sequence[str], prepare: Callable[[Any], None]) -> "_Errors":
    errors, texts = _Errors(), _texts()
    for family, dtype, kind in product(families, _dtypes(), (RewardModel, Policy)):
        folder = small_model(lab, family)
        network = _tuned(lab, kind, folder, dtype)
        prepare(network)
        scores = network.values(texts) if kind is RewardModel else network.reply_tokens(texts).log_probs
        fast = _results(scores, [weight for _, weight in _trained(network.model)])
        plain = {each: _plain_results(folder, network, texts, each) for each in {dtype, torch.float32}}
        errors.add(f"{family}'s {kind.__name__}", dtype, fast, plain[dtype], plain[torch.float32])
    return errors


def _trained(model: Any) -> Iterator[tuple[str, Tensor]]:
    return ((name, weight) for name, weight in model.named_parameters() if weight.requires_grad)


def _plain_results(folder: str, network: Any, texts: Sequence[Tokens], dtype: torch.dtype) -> Results:
    is_policy, device = isinstance(network, Policy), network.device
    auto = transformers.AutoModelForCausalLM if is_policy else transformers.AutoModelForSequenceClassification
    model = auto.from_pretrained(folder, num_labels=1, attn_implementation="eager", use_kernels=False, dtype="float32")
    targets = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
    peft.inject_adapter_in_model(peft.LoraConfig(r=_LORA.r, lora_alpha=_LORA.alpha, target_modules=targets), model)
    model.to(device).requires_grad_(False).load_state_dict(network.model.state_dict())
    weights = [model.get_parameter(name).requires_grad_() for name, _ in _trained(network.model)]
    scores = []
    for text in texts:
        ids, read = torch.tensor([text.ids], device=device), list(reply_positions(text))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            if is_policy:
                logits = model(ids, use_cache=False).logits[0, read].float()
                scores.append(logits.log_softmax(-1).gather(1, ids[0, text.reply_start :, None])[:, 0])
            else:
                scores.append(model.score(model.base_model(ids, use_cache=False).last_hidden_state[0, read])[:, 0])
    return _results(torch.cat(scores).float(), weights)


def _results(scores: Tensor, weights: Sequence[Tensor]) -> Results:
    if not weights:
        return {"scores": [scores]}
    slopes = torch.randn(len(scores), generator=torch.Generator().manual_seed(0)).to(scores)
    return {"scores": [scores.detach()], "gradients": list(torch.autograd.grad(scores, weights, slopes))}


class _Errors:
    """The largest error of each sort, relative to the spread of the exact values."""

    def __init__(self) -> None:
        self._largest: dict[str, float] = {}

    def add(self, subject: str, dtype: torch.dtype, fast: Results, plain: Results, exact: Results) -> None:
        for sort, expected in exact.items():
            error = _error(fast[sort], expected)
            allowed = _TIMES_PLAIN_ERROR * _error(plain[sort], expected) + _FLOAT32_TOLERANCE
            if not error <= allowed:
                raise Failed(
                    f"The {sort} of {subject} in {dtype_name(dtype)} differ from the plain path's by {error:.1e}, "
                    f"where rounding explains {allowed:.1e}."
                )
            name = f"{dtype_name(dtype)} {sort}"
            self._largest[name] = max(error, self._largest.get(name, 0.0))

    def __str__(self) -> str:
        return ", ".join(f"{name} within {error:.0e}" for name, error in self._largest.items()) + "."


def _error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    pairs = zip(actual, expected, strict=True)
    return torch.stack([(ours - exact).norm() / (exact - exact.mean()).norm() for ours, exact in pairs]).max().item()
