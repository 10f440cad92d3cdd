"""Scoring with a finished reward model or classifier."""

from collections.abc import Sequence

import torch
from torch import Tensor

from prefloop.errors import ModelError
from prefloop.modeling.forward.micro_batches import micro_batches
from prefloop.modeling.forward.reward_model import RewardModel
from prefloop.modeling.loading.inference import LoadOptions, SharedBases, load_reward_model
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.tokens import Tokens
from prefloop.settings import Settings
from prefloop.spec.model import Dtype
from prefloop.spec.rows import Prompt
from prefloop.storage.heads import label_index
from prefloop.storage.manifest import Manifest, Probe
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import unless_deleted

_PROBE_INPUTS = [
    ("What is the capital of France?", "Paris."),
    ("What is the capital of France?", "I would rather not say."),
    ("The film was", " a joy from start to finish."),
]


class Scorer:
    def __init__(self, network: RewardModel, manifest: Manifest | None) -> None:
        self.network = network
        self.manifest = manifest
        self.renderer = network.renderer
        config = network.model.config
        self.labels = [str(config.id2label[index]) for index in range(config.num_labels)]

    def label_index(self, label: str | None) -> int:
        return label_index(self.labels, label)

    @torch.no_grad()
    def logits(self, texts: Sequence[Tokens], token_budget: int) -> Tensor:
        """[texts, labels], raw, in float32 on the CPU."""
        result = torch.empty(len(texts), len(self.labels), dtype=torch.float32)
        network, rows = self.network, [(text,) for text in texts]
        for batch in micro_batches(rows, token_budget, packed=network.packed, attention=network.attention):
            result[batch] = network.logits([texts[index] for index in batch]).cpu()
        return result


def load_scorer(
    source: ModelSource,
    settings: Settings,
    *,
    devices: Sequence[str] = (),
    dtype: Dtype = "auto",
    bases: SharedBases | None = None,
) -> Scorer:
    with unless_deleted(source):
        renderer = load_renderer(source, settings)
        network = load_reward_model(source, renderer, settings, LoadOptions(devices, dtype), bases)
        if source.manifest is not None:
            check_probes(network, source.manifest, source.name)
    return Scorer(network, source.manifest)


def score_probes(network: RewardModel) -> list[Probe]:
    """Scores for the manifest, by which a later load can tell that it has rebuilt the same model."""
    scores = _score(network, _PROBE_INPUTS)
    return [
        Probe(prompt=prompt, response=response, score=score)
        for (prompt, response), score in zip(_PROBE_INPUTS, scores, strict=True)
    ]


@torch.no_grad()
def _score(network: RewardModel, inputs: Sequence[tuple[Prompt, str]]) -> list[float]:
    texts = [network.renderer.encode(prompt, [response])[0] for prompt, response in inputs]
    return network.logits(texts)[:, 0].tolist()


def check_probes(network: RewardModel, manifest: Manifest, name: str) -> None:
    if not manifest.probes:
        return
    exact = manifest.dtype == "float32" and network.dtype == torch.float32 and manifest.quantization is None
    spread = manifest.score_stats.std if manifest.score_stats else 1.0
    scores = _score(network, [(probe.prompt, probe.response) for probe in manifest.probes])
    for probe, score in zip(manifest.probes, scores, strict=True):
        if not abs(score - probe.score) <= (2e-3 if exact else 0.2) * max(1.0, abs(probe.score), spread):
            raise ModelError(
                f"{name} scores a probe {score:.4f}, where its trainer scored {probe.score:.4f}. Its files, its base "
                f"({manifest.base.name}) or the libraries have changed. Restore them, or train the model again.",
                code="probe_mismatch",
            )
