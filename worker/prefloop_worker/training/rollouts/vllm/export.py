"""Writing the policy as vLLM reads it: a peft adapter, or a plain transformers model. All ranks take part."""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from peft.utils.integrations import dequantize_module_weight
from peft.utils.other import TrainableTokensWrapper
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.core_model_loading import revert_weight_conversion

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.saving import layer_of
from prefloop.storage.model_source import ADAPTER_CONFIG_FILE, ADAPTER_FILE, INDEX_FILE
from prefloop.storage.portable.lora import PREFIX
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.devices import is_sharded


def lora_config(policy: Policy) -> Any:
    adapter: Any = policy.adapter
    return adapter.peft_config["default"]


def architecture(policy: Policy) -> str:
    return type(policy.model).__name__.removeprefix("FSDP")


@torch.no_grad()
def write_adapter(context: Context, policy: Policy, folder: Path) -> None:
    context.devices.release(policy)
    tensors = {
        f"{PREFIX}{name}.{part}.weight": _whole(getattr(layer, part)["default"].weight).to("cpu", policy.dtype)
        for name, layer in policy.model.named_modules()
        if isinstance(layer, LoraLayer)
        for part in ("lora_A", "lora_B")
    }
    if context.devices.is_main:
        lora = lora_config(policy)
        config = {name: getattr(lora, name) for name in ("r", "lora_alpha", "use_rslora", "fan_in_fan_out")}
        config |= {"peft_type": "LORA", "task_type": "CAUSAL_LM", "target_modules": sorted(lora.target_modules)}
        folder.mkdir(parents=True)
        (folder / ADAPTER_CONFIG_FILE).write_text(json.dumps(config))
        save_file(tensors, folder / ADAPTER_FILE)


@torch.no_grad()
def write_model(
    context: Context, policy: Policy, root: Path, folder: Path, *, merged: bool, tied_twice: bool = False
) -> None:
    """In the computing type, never quantised, and a layer at a time. Unless `merged`, without the job's adapter.

    A tied weight goes under its first name, or with `tied_twice` under each.
    """
    devices, model = context.devices, policy.model
    devices.release(policy)
    _forget_unpacking(model)
    layers: dict[str, dict[str, Callable[[], Tensor]]] = defaultdict(dict)
    seen = set()
    for name, stored, read in _weights(model, "", policy.dtype, merged):
        if tied_twice or id(stored) not in seen:
            seen.add(id(stored))
            layers[layer_of(name)][name] = read
    if devices.is_main:
        _write_config(policy, root, folder)
    files: dict[str, str] = {}
    for number, readers in enumerate(layers.values(), 1):
        with devices.failing_together():
            context.pulse()
        if devices.is_main or devices.sharded:
            tensors = {name: read() for name, read in readers.items()}
        if devices.is_main:
            file = f"model-{number:05}-of-{len(layers):05}.safetensors"
            tensors = revert_weight_conversion(
                model, {name: each.to("cpu", copy=True) for name, each in tensors.items()}
            )
            save_file({name: each.contiguous() for name, each in tensors.items()}, folder / file, {"format": "pt"})
            files |= dict.fromkeys(tensors, file)
    if devices.is_main:
        (folder / INDEX_FILE).write_text(json.dumps({"metadata": {}, "weight_map": files}))


def write_tokenizer(policy: Policy, root: Path, folder: Path) -> None:
    """On one rank. vLLM looks for a config beside it."""
    _write_config(policy, root, folder)
    policy.renderer.tokenizer.save_pretrained(folder)


def _write_config(policy: Policy, root: Path, folder: Path) -> None:
    assert policy.foundation is not None
    config = deepcopy(policy.model.config)
    vars(config).pop("quantization_config", None)
    config.architectures, config.dtype = [architecture(policy)], policy.dtype
    config.save_pretrained(folder)
    for name, content in policy.foundation.processor_files.items():
        (folder / name).write_bytes(content)
    for code in root.glob("*.py") if policy.foundation.root.trust_remote_code else ():
        shutil.copyfile(code, folder / code.name)


def _forget_unpacking(model: Any) -> None:
    """Writing undoes each conversion of the loading, and that of quantised files cannot and must not be undone."""
    # Here, since it imports bitsandbytes, which would cost every PPO and GRPO job seconds at its start.
    from transformers.integrations.bitsandbytes import Bnb4bitDeserialize, Bnb8bitDeserialize

    for each in list(getattr(model, "_weight_conversions", None) or ()):
        if any(isinstance(step, Bnb4bitDeserialize | Bnb8bitDeserialize) for step in getattr(each, "operations", ())):
            model._weight_conversions.remove(each)


def _weights(
    module: Any, prefix: str, dtype: torch.dtype, merged: bool
) -> Iterator[tuple[str, Tensor, Callable[[], Tensor]]]:
    """By the names that they had before peft wrapped their layers: each as it is stored, and how to read it."""
    wrapper = None
    if isinstance(module, TrainableTokensWrapper | LoraLayer):
        wrapper = module.token_adapter if isinstance(module, TrainableTokensWrapper) else module
        module = wrapper.get_base_layer()
    for name, stored in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
        if name not in module._non_persistent_buffers_set:
            change = wrapper if merged and name == "weight" else None
            yield prefix + name, stored, partial(_read, module, name, change, dtype)
    for name, child in module.named_children():
        yield from _weights(child, f"{prefix}{name}.", dtype, merged)


def _read(module: nn.Module, name: str, wrapper: Any, dtype: torch.dtype) -> Tensor:
    weight = _whole(dequantize_module_weight(module) if name == "weight" else getattr(module, name))
    if isinstance(wrapper, LoraLayer):
        a, b = _whole(wrapper.lora_A["default"].weight), _whole(wrapper.lora_B["default"].weight)
        change = b @ a * wrapper.scaling["default"]
        return round_unbiased(weight.float() + (change.T if wrapper.fan_in_fan_out else change), dtype)
    if wrapper is not None:
        weight = weight.to(dtype, copy=True)
        weight[wrapper.token_indices["default"]] = _whole(wrapper.trainable_tokens_delta["default"]).to(dtype)
    # Norms and routing biases are small, and some models want them wider.
    return weight.to(dtype) if weight.is_floating_point() and weight.ndim > 1 else weight


def round_unbiased(exact: Tensor, dtype: torch.dtype) -> Tensor:
    """Up or down by chance, such that the mean is exact.

    An adapter's change is mostly far below a bfloat16 weight's last digit, so rounding to the nearest would undo it.
    """
    near = exact.to(dtype)
    if dtype == exact.dtype:
        return near
    rest = exact - near
    far = torch.nextafter(near, torch.full_like(near, torch.inf).copysign(rest.to(dtype)))
    chance = torch.rand(exact.shape, device=exact.device, generator=torch.Generator(exact.device).manual_seed(0))
    return torch.where(chance < rest / (far.float() - near), far, near)


def _whole(tensor: Any) -> Tensor:
    return tensor.full_tensor() if is_sharded(tensor) else tensor.detach()
