"""Writing a model as a merged folder that stock transformers loads."""

from pathlib import Path

import torch

from prefloop.files import require_free_folder, staged_folder
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.loading.saving import save_model
from prefloop.modeling.loading.weights import WeightOptions, grow_embeddings, load_weights
from prefloop.modeling.precision import choose_dtype, dtype_name
from prefloop.modeling.scorer import score_probes
from prefloop.rendering.renderer import load_renderer
from prefloop.settings import Settings
from prefloop.spec.model import Dtype
from prefloop.storage.model_card import CARD_FILE
from prefloop.storage.sources import ModelSource

PAD_TOKEN = "<|prefloop_pad|>"


def export_model(source: ModelSource, settings: Settings, destination: Path, *, dtype: Dtype = "float32") -> None:
    assert source.manifest is not None
    require_free_folder(destination)
    cpu = torch.device("cpu")
    is_policy = source.manifest.kind == "policy"
    renderer = load_renderer(source, settings)
    model = load_weights(
        source, settings, WeightOptions("language" if is_policy else "scalar", torch.float32, (cpu,))
    ).model
    manifest = source.manifest.model_copy(update={"weights": "full", "quantization": None})
    network = (Policy if is_policy else RewardModel)(model, renderer, torch.float32)
    if isinstance(network, RewardModel):
        if source.manifest.quantization:  # merged into the unquantised base, the scores shift a little
            manifest.probes = score_probes(network)
        if network.is_causal:
            _give_own_pad_token(network)
    stored = choose_dtype(dtype, cpu)
    if stored != torch.float32:
        model.to(stored)
        manifest = manifest.model_copy(update={"dtype": dtype_name(stored)})
    with staged_folder(destination.absolute()) as folder:
        save_model(network, manifest, folder)
        if (card := source.folder / CARD_FILE).is_file():
            (folder / card.name).write_bytes(card.read_bytes())


def _give_own_pad_token(network: RewardModel) -> None:
    """Stock transformers reads the last token that is not padding, so a pad that is also the EOS would hide the end."""
    tokenizer = network.renderer.tokenizer
    if tokenizer.pad_token_id is None or tokenizer.pad_token_id in network.renderer.stop_ids:
        tokenizer.add_special_tokens({"pad_token": PAD_TOKEN})
        grow_embeddings(network.model, len(tokenizer))
    tokenizer.padding_side = "right"
    for config in (network.model.config, network.model.config.get_text_config()):
        config.pad_token_id = tokenizer.pad_token_id
