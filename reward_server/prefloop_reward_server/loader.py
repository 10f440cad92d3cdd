"""Loading a model onto devices. This and what it imports need torch, so the server imports it after it is listening."""

import gc
import logging
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from prefloop.errors import ModelError, PrefloopError, Unavailable
from prefloop.modeling.forward.network import Network
from prefloop.modeling.loading.inference import SharedBases
from prefloop.modeling.precision import is_out_of_memory
from prefloop.modeling.scorer import Scorer, load_scorer
from prefloop.spec.train import default_token_budget
from prefloop.storage.heads import require_reward_model
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import unless_deleted, weights_source
from prefloop_reward_server.batcher import Batcher
from prefloop_reward_server.catalog import pinned_name
from prefloop_reward_server.memory import device_limits, estimate, trim_heap, unusable_gpus
from prefloop_reward_server.metrics import ScoringMetrics
from prefloop_reward_server.placement import DeviceGroup, Need
from prefloop_reward_server.settings import RewardServerSettings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedModel:
    name: str
    """Its pinned name."""
    scorer: Scorer
    batcher: Batcher
    devices: DeviceGroup
    storages: Mapping[int, int]
    base: Hashable | None
    warnings: list[str]


class Loader:
    """Used from one thread: transformers changes process-wide state while it builds a model."""

    def __init__(self, settings: RewardServerSettings, metrics: ScoringMetrics) -> None:
        self.limits = device_limits(settings)
        self._settings = settings
        self._metrics = metrics
        self._bases = SharedBases()
        self._batchers: dict[DeviceGroup, Batcher] = {}
        self._warnings: list[str] = []
        if not settings.reward_devices and (cause := unusable_gpus()):
            self._warnings = [f"Scoring on the CPU. {cause} To choose the CPU, set PREFLOOP_REWARD_DEVICES=cpu."]
            logger.warning(self._warnings[0])

    def estimate(self, source: ModelSource) -> Need:
        with unless_deleted(source):
            return estimate(source, self._settings, on_gpu="cpu" not in self.limits)

    def load(self, source: ModelSource, need: Need, devices: DeviceGroup) -> LoadedModel:
        name = pinned_name(source)
        try:
            with self._nothing_compiling(source):
                scorer = load_scorer(
                    source, self._settings, devices=devices, dtype=self._settings.reward_dtype, bases=self._bases
                )
        except PrefloopError:
            raise
        except Exception as error:
            logger.exception("Loading %s failed", name)
            failure = _load_failure(name, error)
        else:
            _log_path(name, devices, scorer.network)
            warnings = [*self._warnings, *scorer.network.fallbacks]
            batcher = self._batcher_for(devices)
            return LoadedModel(name, scorer, batcher, devices, scorer.storages(), need.base, warnings)
        self.release_memory()  # outside the handler, whose traceback holds the half-loaded weights
        raise failure

    @contextmanager
    def _nothing_compiling(self, source: ModelSource) -> Iterator[None]:
        """transformers switches torch's default dtype, for all threads, while it builds a model.

        FlexAttention would be compiled anew for that, and the compiler would then restore the wrong default for good.
        """
        with ExitStack() as held:
            if "cpu" not in self.limits:
                with unless_deleted(source):  # no request is to wait for a download
                    require_reward_model(source, self._settings)
                    weights_source(source, self._settings).weight_files()
            for batcher in self._batchers.values():
                held.enter_context(batcher.may_compile)
            yield

    def release_memory(self) -> None:
        gc.collect()
        trim_heap()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def close(self) -> None:
        for batcher in list(self._batchers.values()):
            batcher.close()

    def _batcher_for(self, devices: DeviceGroup) -> Batcher:
        if devices not in self._batchers:
            budget = self._settings.reward_token_budget or default_token_budget(torch.device(devices[0]).type)
            self._batchers[devices] = Batcher("+".join(devices), budget, self._metrics)
        return self._batchers[devices]


def _log_path(name: str, devices: DeviceGroup, network: Network) -> None:
    how = f"with {network.attention} attention" if network.packed else f"since {network.plain_reason}"
    logger.info("Loaded %s on %s; it runs on the %s path, %s", name, ", ".join(devices), network.path, how)
    for fallback in network.fallbacks:
        logger.warning("%s: %s", name, fallback)


def _load_failure(name: str, error: Exception) -> PrefloopError:
    if is_out_of_memory(error):
        return Unavailable(
            f"The reward server ran out of memory while loading {name}. If other programs use its devices, the "
            "operator can lower PREFLOOP_REWARD_MEMORY_LIMIT, so that idle models are evicted sooner.",
            code="out_of_memory",
        )
    return ModelError(
        f"{name} could not be loaded ({type(error).__name__}). Check that it is a reward model or a classifier, and "
        "that its files are whole. The server's log has the details.",
        param="model",
    )
