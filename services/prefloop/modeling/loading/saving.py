"""Writing a model folder: weights or adapter, head, tokenizer and manifest, as stock transformers or peft load it."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import GenerationConfig
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from prefloop.modeling.forward.network import Network
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel, head_parameters
from prefloop.storage.content import Content
from prefloop.storage.folder import LocalFolder
from prefloop.storage.manifest import Manifest
from prefloop.storage.model_source import EMBEDDINGS_FILE, GENERATION_FILE, HEAD_FILE, INDEX_FILE
from prefloop.storage.portable.files import ModelFiles
from prefloop.storage.portable.lora import PREFIX, complete_adapter
from prefloop.storage.portable.padding import give_own_pad_token

_LAYER = re.compile(r".*?\.\d+\.|")


class StoredWeights(Mapping[str, Tensor]):
    """Weights that are too large to hold at once, and are read one by one. Tied ones have the same key."""

    def __init__(self, keys: Mapping[str, str], read: Callable[[str], Tensor]) -> None:
        self.stored_as, self._read = keys, read

    def __getitem__(self, name: str) -> Tensor:
        return self._read(self.stored_as[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored_as)

    def __len__(self) -> int:
        return len(self.stored_as)


def layer_of(name: str) -> str:
    """The part of a weight's name up to its layer's number, and empty for a weight outside the layers."""
    return _LAYER.findall(name)[0]


def weights_to_save(network: Network) -> dict[str, Tensor]:
    """By name within `network.model`. Under LoRA the frozen weights stay with the base."""
    weights = network.model.state_dict(keep_vars=True)
    if network.adapter is None:
        return dict(weights)
    return {name: weight for name, weight in weights.items() if weight.requires_grad}


def save_model(network: Network, manifest: Manifest, folder: Path, weights: Mapping[str, Tensor] | None = None) -> None:
    """`weights` stands in for `weights_to_save(network)` where training is changing those, or they are sharded."""
    assert network.foundation is not None
    weights = weights or weights_to_save(network)
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(network, Policy):
        manifest = manifest.model_copy(update={"stop_ids": sorted(network.renderer.stop_ids)})
    else:
        head = {name: weights[name].detach().cpu().contiguous() for name in head_parameters(network.model)}
        save_file(head, folder / HEAD_FILE)
    if network.adapter is None:
        _save_full(network.model, weights, manifest, folder)
    else:
        _save_adapter(network, weights, folder)
    network.renderer.tokenizer.save_pretrained(folder)

    files = ModelFiles.open(LocalFolder(folder))
    if network.adapter is not None:
        manifest = complete_adapter(files, manifest, network.foundation)
    if isinstance(network, RewardModel) and network.is_causal:
        give_own_pad_token(files, network.renderer.tokenizer)
    for name, content in network.foundation.processor_files.items():
        files.put(name, Content.of(content))
    files.put_manifest(manifest)
    files.write_changes(folder)
    for path in folder.glob("*.safetensors"):
        path.chmod(0o644)  # safetensors writes them private, and another service's user reads them


def _save_full(model: Any, weights: Mapping[str, Tensor], manifest: Manifest, folder: Path) -> None:
    if not model.can_generate():
        _save_pretrained(model, weights, folder)
        return
    # transformers loads sampling defaults that it refuses to save, such as a temperature without `do_sample`.
    defaults, model.generation_config = model.generation_config, GenerationConfig()
    try:
        _save_pretrained(model, weights, folder)
    finally:
        model.generation_config = defaults
    # A chat format brings an end-of-turn token, at which stock `generate` must stop as well.
    defaults.eos_token_id = manifest.stop_ids
    defaults.to_json_file(folder / GENERATION_FILE, keys_to_pop=["compile_config"])


def _save_pretrained(model: Any, weights: Mapping[str, Tensor], folder: Path) -> None:
    if not isinstance(weights, StoredWeights):
        model.save_pretrained(folder, state_dict={name: weight.detach() for name, weight in weights.items()})
        return
    model.save_pretrained(folder, state_dict={})
    model.config.dtype = "float32"  # transformers took it from the model, whose gathered layers may be narrower
    model.config.save_pretrained(folder)
    layers, total_bytes = _names_by_layer(model, weights), 0
    files: dict[str, str] = {}
    for number, names in enumerate(layers, 1):
        file = f"model-{number:05}-of-{len(layers):05}.safetensors"
        tensors = revert_weight_conversion(model, {name: weights[name] for name in names})
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / file, {"format": "pt"})
        files |= dict.fromkeys(tensors, file)
        total_bytes += sum(tensor.nbytes for tensor in tensors.values())
        del tensors
    index = {"metadata": {"total_size": total_bytes}, "weight_map": files}
    (folder / INDEX_FILE).write_text(json.dumps(index, indent=2, sort_keys=True))


def _names_by_layer(model: Any, weights: StoredWeights) -> list[list[str]]:
    """Those that transformers would save. It may join or split a layer's weights, so they stay together."""
    stand_ins = {key: torch.empty(1) for key in weights.stored_as.values()}
    ignored = model._keys_to_ignore_on_save or ()
    kept = {name: stand_ins[key] for name, key in weights.stored_as.items() if name not in ignored}
    layers = defaultdict(list)
    for name in remove_tied_weights_from_state_dict(kept, model):
        layers[layer_of(name)].append(name)
    return list(layers.values())


def _save_adapter(network: Network, weights: Mapping[str, Tensor], folder: Path) -> None:
    adapter: Any = network.adapter
    prefixed = {PREFIX + name: weight.detach() for name, weight in weights.items()}
    adapter.save_pretrained(folder, state_dict=prefixed, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # peft's blank card; publishing writes the real one
    (folder / EMBEDDINGS_FILE).write_text(json.dumps({"rows": network.model.config.get_text_config().vocab_size}))
