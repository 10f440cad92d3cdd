"""Writing a model as a merged folder that stock transformers loads."""

from pathlib import Path

import torch

from prefloop.files import require_free_folder, staged_folder
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.loading.full_weights import WeightOptions
from prefloop.modeling.loading.path_check import choose_path
from prefloop.modeling.loading.saving import save_model
from prefloop.modeling.loading.weights import load_weights
from prefloop.modeling.precision import choose_dtype, dtype_name
from prefloop.modeling.scorer import check_probes, score_probes
from prefloop.rendering.loading import load_renderer
from prefloop.settings import Settings
from prefloop.spec.model import Dtype
from prefloop.storage.manifest import read_manifest
from prefloop.storage.model_card import CARD_FILE, model_card
from prefloop.storage.model_source import ModelSource


def export_model(source: ModelSource, settings: Settings, destination: Path, *, dtype: Dtype = "float32") -> None:
    assert source.manifest is not None
    require_free_folder(destination)
    cpu = torch.device("cpu")
    is_policy = source.manifest.kind == "policy"
    renderer = load_renderer(source, settings)
    weights = load_weights(
        source, settings, WeightOptions("language" if is_policy else "scalar", torch.float32, (cpu,))
    )
    manifest = source.manifest.merged()
    network = (Policy if is_policy else RewardModel)(weights.model, renderer, torch.float32)
    network.foundation = weights.foundation
    if isinstance(network, RewardModel):
        choose_path(network, allow_packing=False)
        check_probes(network, manifest, source.name)
        manifest.probes = manifest.probes or score_probes(network)
    stored = choose_dtype(dtype, cpu)
    if stored != torch.float32:
        weights.model.to(stored)
        manifest = manifest.model_copy(update={"dtype": dtype_name(stored)})
    with staged_folder(destination.absolute()) as folder:
        save_model(network, manifest, folder)
        if manifest.provenance:
            (folder / CARD_FILE).write_bytes(model_card(read_manifest(folder)).encode())
