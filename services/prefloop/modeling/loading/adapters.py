"""LoRA adapters, through peft: adding new ones, and loading saved ones."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
from safetensors.torch import load_file
from torch import nn
from transformers.pytorch_utils import Conv1D

from prefloop.errors import ModelError
from prefloop.spec.base import suggest
from prefloop.spec.model import LoraSpec

ADAPTER_FILE = "adapter_model.safetensors"


def add_adapter(model: Any, spec: LoraSpec, scope: Sequence[nn.Module], new_token_ids: Sequence[int]) -> Any:
    """Adapt the linear layers within `scope`, and the embedding rows of new tokens. Changes `model` in place."""
    if new_token_ids and getattr(model.config, "is_encoder_decoder", False):
        raise ModelError(
            "model.added_tokens: LoRA cannot train new tokens of an encoder-decoder, whose halves share their "
            "embeddings. Remove the tokens (also those of `model.tokenizer`), or remove `model.lora`.",
            param="model.added_tokens",
        )
    inside = {module for part in scope for module in part.modules()}
    linear = {
        name: module
        for name, module in model.named_modules()
        if module in inside and isinstance(module, nn.Linear | Conv1D)
    }
    targets = list(linear)
    if spec.targets != "all-linear":
        targets = [name for target in spec.targets for name in _matching(target, list(linear))]
    config = peft.LoraConfig(
        r=spec.r,
        lora_alpha=spec.alpha,
        lora_dropout=spec.dropout,
        use_rslora=spec.rslora,
        target_modules=targets,
        fan_in_fan_out=isinstance(linear[targets[0]], Conv1D),
        trainable_token_indices={name: list(new_token_ids) for name in _embedding_names(model)}
        if new_token_ids
        else None,
    )
    return peft.get_peft_model(model, config)


def _matching(target: str, names: list[str]) -> list[str]:
    matches = [name for name in names if name == target or name.endswith(f".{target}")]
    if not matches:
        choices = sorted({name.rpartition(".")[2] for name in names})
        raise ModelError(
            f"model.lora.targets: The model has no linear layer named {target!a}. {suggest(target, choices)}",
            param="model.lora.targets",
        )
    return matches


def _embedding_names(model: Any) -> list[str]:
    """The input embedding and, unless it is tied to that (peft follows the tie by itself), the output layer."""
    inputs, outputs = model.get_input_embeddings(), model.get_output_embeddings()
    layers = [inputs] if outputs is None or outputs.weight is inputs.weight else [inputs, outputs]
    return [name for name, module in model.named_modules() if any(module is layer for layer in layers)]


def load_adapter(model: Any, folder: Path) -> Any:
    """Apply a saved adapter in place, frozen. A policy's adapter also fits a classifier on the same backbone."""
    if not (folder / ADAPTER_FILE).is_file():
        raise ModelError(f"The model in {folder} has lost its {ADAPTER_FILE}. Restore it, or publish the model again.")
    config = peft.LoraConfig.from_pretrained(folder)
    tokens = {
        name: ids for name, ids in (config.trainable_token_indices or {}).items() if name in _embedding_names(model)
    }
    config = dataclasses.replace(
        config,
        inference_mode=True,
        lora_dropout=0.0,
        base_model_name_or_path=None,
        trainable_token_indices=tokens or None,
    )
    adapter = peft.get_peft_model(model, config)
    outcome = peft.set_peft_model_state_dict(adapter, load_file(folder / ADAPTER_FILE))
    if missing := [key for key in outcome.missing_keys if "lora_" in key]:
        raise ModelError(f"The adapter in {folder} lacks {missing[0]}. Restore it, or publish the model again.")
    return adapter
