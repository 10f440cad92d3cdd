"""Writing a model folder: weights or adapter, head, tokenizer and manifest."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from prefloop.modeling.forward.network import Network
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import head_parameters
from prefloop.modeling.loading.weights import EMBEDDINGS_FILE, HEAD_FILE
from prefloop.storage.manifest import Manifest, write_manifest


def weights_to_save(network: Network) -> dict[str, Tensor]:
    """By name within `network.model`. Under LoRA the frozen weights stay with the base."""
    weights = network.model.state_dict(keep_vars=True)
    if network.adapter is None:
        return dict(weights)
    return {name: weight for name, weight in weights.items() if weight.requires_grad}


def save_model(network: Network, manifest: Manifest, folder: Path, weights: Mapping[str, Tensor] | None = None) -> None:
    """`weights` stands in for `weights_to_save(network)` where those had to be gathered from several devices."""
    weights = {name: weight.detach() for name, weight in (weights or weights_to_save(network)).items()}
    folder.mkdir(parents=True, exist_ok=True)
    model = network.model
    if isinstance(network, Policy):
        # A chat format brings an end-of-turn token, at which stock `generate` must stop as well.
        model.generation_config.eos_token_id = sorted(network.renderer.stop_ids)
    else:
        save_file({name: weights[name].cpu().contiguous() for name in head_parameters(model)}, folder / HEAD_FILE)
    if network.adapter is None:
        model.save_pretrained(folder, state_dict=weights)
    else:
        prefixed = {f"base_model.model.{name}": weight for name, weight in weights.items()}
        adapter: Any = network.adapter
        adapter.save_pretrained(folder, state_dict=prefixed, save_embedding_layers=False)
        (folder / "README.md").unlink(missing_ok=True)  # peft's blank card; publishing writes the real one
        (folder / EMBEDDINGS_FILE).write_text(json.dumps({"rows": model.config.get_text_config().vocab_size}))
    network.renderer.tokenizer.save_pretrained(folder)
    write_manifest(folder, manifest)
    for path in folder.glob("*.safetensors"):
        path.chmod(0o644)  # safetensors writes them private, and another service's user reads them
