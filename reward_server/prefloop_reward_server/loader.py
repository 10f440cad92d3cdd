"""Loading a model onto devices. This and what it imports need torch, so the server imports it after it is listening."""

import gc
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from prefloop.errors import ModelError, PrefloopError, Unavailable
from prefloop.modeling.forward.network import Network
from prefloop.modeling.loading.inference import LoadOptions, SharedBases, load_policy, storages
from prefloop.modeling.precision import is_out_of_memory
from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.modeling.scorer import load_scorer
from prefloop.rendering import pretrained
from prefloop.rendering.loading import load_renderer
from prefloop.rendering.parsing import ReplyParser
from prefloop.spec.train import default_token_budget
from prefloop.storage.heads import require_reward_model
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import unless_deleted, weights_source
from prefloop_reward_server.batcher import Batcher
from prefloop_reward_server.catalog import StartingModel, pinned_name, writes_replies
from prefloop_reward_server.chat.sampling import SamplingThread
from prefloop_reward_server.loaded import LoadedModel, LoadedPolicy, LoadedScorer
from prefloop_reward_server.memory import device_limits, estimate, trim_heap, unusable_gpus
from prefloop_reward_server.metrics import ScoringMetrics
from prefloop_reward_server.placement import DeviceGroup, Need
from prefloop_reward_server.settings import RewardServerSettings

logger = logging.getLogger(__name__)


class Loader:
    """Used from one thread: transformers changes process-wide state while it builds a model."""

    def __init__(self, settings: RewardServerSettings, metrics: ScoringMetrics) -> None:
        self.limits = device_limits(settings)
        self._settings = settings
        self._metrics = metrics
        self._bases = SharedBases()
        self._batchers: dict[DeviceGroup, Batcher] = {}
        self._samplers: dict[DeviceGroup, SamplingThread] = {}
        self._warnings: list[str] = []
        if not settings.reward_devices and (cause := unusable_gpus()):
            self._warnings = [f"Scoring on the CPU. {cause} To choose the CPU, set PREFLOOP_REWARD_DEVICES=cpu."]
            logger.warning(self._warnings[0])

    def estimate(self, source: ModelSource) -> Need:
        with unless_deleted(source):
            return estimate(source, self._settings, on_gpu="cpu" not in self.limits)

    def load(self, source: ModelSource, need: Need, devices: DeviceGroup) -> LoadedModel:
        name, load = pinned_name(source), self._load_policy if writes_replies(source) else self._load_scorer
        try:
            self._download(source)
            with self._nothing_compiling():
                model = load(source, need, devices)
        except PrefloopError:
            raise
        except Exception as error:
            logger.exception("Loading %s failed", name)
            failure = _load_failure(source, error)
        else:
            _log_path(name, devices, model.network)
            return model
        self.release_memory()  # outside the handler, whose traceback holds the half-loaded weights
        raise failure

    def _load_scorer(self, source: ModelSource, need: Need, devices: DeviceGroup) -> LoadedScorer:
        dtype = self._settings.reward_dtype
        scorer = load_scorer(source, self._settings, devices=devices, dtype=dtype, bases=self._bases)
        warnings = [*self._warnings, *scorer.network.fallbacks]
        batcher = self._batcher_for(devices)
        name, network = pinned_name(source), scorer.network
        return LoadedScorer(name, network, storages(network), devices, need.base, warnings, scorer, batcher)

    def _load_policy(self, source: ModelSource, need: Need, devices: DeviceGroup) -> LoadedPolicy:
        settings, cache_tokens = self._settings, self._settings.chat_cache_tokens
        tuned = source.tuned if isinstance(source, StartingModel) else source
        with unless_deleted(source), unless_deleted(tuned):
            # A conversation may be longer than the texts that the policy was tuned on.
            window = pretrained.read_window(pretrained.load_config(weights_source(source, settings)))
            renderer = load_renderer(tuned, settings, max_length=min(window or cache_tokens, cache_tokens))
            policy = load_policy(source, renderer, settings, LoadOptions(devices, settings.reward_dtype), self._bases)
        decoding, parser = choose_decoding(policy), ReplyParser(renderer)
        parser.prepare()
        logger.info("%s: %s", source.name, decoding.message)
        if decoding.fallback:
            logger.warning("%s: %s", source.name, decoding.fallback)
        warnings = [*self._warnings, *policy.fallbacks, *filter(None, [decoding.fallback])]
        return LoadedPolicy(
            pinned_name(source),
            policy,
            storages(policy),
            devices,
            need.base,
            warnings,
            parser=parser,
            sampler=self._sampler_for(devices),
            system_prompt=tuned.manifest.system_prompt if tuned.manifest else None,
            cache_bytes=decoding.bytes_per_token * cache_tokens,
        )

    def _download(self, source: ModelSource) -> None:
        """On a GPU a load holds requests up, and none is to wait for a download."""
        if "cpu" not in self.limits:
            with unless_deleted(source):
                if not writes_replies(source):
                    require_reward_model(source, self._settings)
                weights_source(source, self._settings).weight_files()

    @contextmanager
    def _nothing_compiling(self) -> Iterator[None]:
        """transformers switches torch's default dtype, for all threads, while it builds a model.

        FlexAttention would be compiled anew for that, and the compiler would then restore the wrong default for good.
        """
        with ExitStack() as held:
            for batcher in self._batchers.values():
                held.enter_context(batcher.may_compile)
            yield

    def release_memory(self) -> None:
        gc.collect()
        trim_heap()
        if torch.cuda.is_initialized():
            with self._nothing_compiling():  # it would break the recording of a CUDA graph
                torch.cuda.empty_cache()

    def close(self) -> None:
        for batcher in list(self._batchers.values()):
            batcher.close()
        for sampler in list(self._samplers.values()):
            sampler.close()

    def _batcher_for(self, devices: DeviceGroup) -> Batcher:
        if devices not in self._batchers:
            self._batchers[devices] = Batcher("+".join(devices), self._token_budget(devices), self._metrics)
        return self._batchers[devices]

    def _sampler_for(self, devices: DeviceGroup) -> SamplingThread:
        if devices not in self._samplers:
            limits = self._token_budget(devices), self._settings.chat_cache_tokens
            batcher = self._batcher_for(devices)
            self._samplers[devices] = SamplingThread("+".join(devices), batcher, *limits, self._metrics)
        return self._samplers[devices]

    def _token_budget(self, devices: DeviceGroup) -> int:
        return self._settings.reward_token_budget or default_token_budget(torch.device(devices[0]).type)


def _log_path(name: str, devices: DeviceGroup, network: Network) -> None:
    how = f"with {network.attention} attention" if network.packed else f"since {network.plain_reason}"
    logger.info("Loaded %s on %s; it runs on the %s path, %s", name, ", ".join(devices), network.path, how)
    for fallback in network.fallbacks:
        logger.warning("%s: %s", name, fallback)


def _load_failure(source: ModelSource, error: Exception) -> PrefloopError:
    name = pinned_name(source)
    if is_out_of_memory(error):
        return Unavailable(
            f"The reward server ran out of memory while loading {name}. If other programs use its devices, the "
            "operator can lower PREFLOOP_REWARD_MEMORY_LIMIT, so that idle models are evicted sooner.",
            code="out_of_memory",
        )
    kind = "" if writes_replies(source) else "that it is a reward model or a classifier, and "
    return ModelError(
        f"{name} could not be loaded ({type(error).__name__}). Check {kind}that its files are whole. The server's "
        "log has the details.",
        param="model",
    )
