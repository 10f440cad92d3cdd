"""What every scoring route does: find the model, admit the request, encode it, and wait for its turn."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from prefloop.errors import ModelError
from prefloop.rendering.tokens import Tokens
from prefloop.spec.scoring import (
    LoadRequest,
    ModelInfo,
    ScoreResponse,
    ScoreStatistics,
    Usage,
)
from prefloop.storage.model_source import ModelSource
from prefloop_reward_server.admission import Admission
from prefloop_reward_server.catalog import Catalog
from prefloop_reward_server.inputs import Encoded, Input, chunks, encode
from prefloop_reward_server.metrics import ScoringMetrics
from prefloop_reward_server.pool import ModelPool
from prefloop_reward_server.settings import RewardServerSettings

if TYPE_CHECKING:
    from prefloop_reward_server.loaded import LoadedScorer


@dataclass(frozen=True)
class Query:
    model: str | None
    inputs: Sequence[Input]
    field: str
    """What the caller's request calls its inputs, for errors."""
    restricted: bool
    """The caller reaches only published models and those that the operator lists, and holds none in memory."""
    truncate: bool = False
    keep_alive_seconds: float = 0


@dataclass(frozen=True)
class Classified:
    model: str
    labels: list[str]
    logits: list[list[float]]
    lengths: list[int]
    usage: Usage


class ScoringService:
    def __init__(self, settings: RewardServerSettings, metrics: ScoringMetrics) -> None:
        self.metrics = metrics
        self.pool = ModelPool(settings, metrics)
        self._settings = settings
        self.catalog = Catalog(settings)
        self._admission = Admission(settings, settings.reward_queue_inputs)
        self._encoders = ThreadPoolExecutor(4, thread_name_prefix="encoder")
        metrics.waiting_inputs.set_function(self._admission.waiting_inputs.total)

    async def score(self, query: Query, *, label: str | None = None, normalize: bool = False) -> ScoreResponse:
        """One number for each input."""
        async with self._admitted(query) as model:
            column = model.scorer.label_index(label)
            scale = _required_statistics(model) if normalize else ScoreStatistics(mean=0, std=1)
            result = await self.run(model, query)
        scores = [(row[column] - scale.mean) / scale.std for row in result.logits]
        return ScoreResponse(model=result.model, scores=scores, usage=result.usage)

    async def classify(self, query: Query) -> Classified:
        """Every label's logit for each input."""
        async with self._admitted(query) as model:
            return await self.run(model, query)

    async def load(self, request: LoadRequest, *, restricted: bool = False) -> ModelInfo:
        source = await self.catalog.resolve(request.model, restricted=restricted)
        async with self._use(source, 0 if restricted else request.keep_alive_seconds) as model:
            if request.label is not None:
                model.scorer.label_index(request.label)
            return describe_scorer(model, self._settings)

    @asynccontextmanager
    async def _use(self, source: ModelSource, keep_alive_seconds: float) -> AsyncIterator[LoadedScorer]:
        async with self.pool.use(source, keep_alive_seconds) as model:
            yield cast("LoadedScorer", model)

    async def close(self) -> None:
        self.catalog.close()
        await self.pool.close()
        self._encoders.shutdown(wait=False, cancel_futures=True)

    @asynccontextmanager
    async def _admitted(self, query: Query) -> AsyncIterator[LoadedScorer]:
        source = await self.catalog.resolve(query.model, restricted=query.restricted)
        with self._admission.admit(source.name, query.inputs, query.field):
            async with self._use(source, 0 if query.restricted else query.keep_alive_seconds) as model:
                yield model

    async def run(self, model: LoadedScorer, query: Query, *, behind: Executor | None = None) -> Classified:
        """For a request that has been admitted. With `behind`, it is tokenised there and scored after all others."""
        texts, unwritten = await _encode(model, query, behind or self._encoders)
        logits: list[list[float]] = []
        if texts:
            logits = await asyncio.wrap_future(model.batcher.submit(model.scorer, texts, can_wait=behind is not None))
        for index, row in enumerate(logits):
            if not all(map(math.isfinite, row)):
                raise ModelError(
                    f"{query.field}.{index}: {model.name} gave a score that is not a finite number. Check its weights; "
                    "in float16, have the operator set PREFLOOP_REWARD_DTYPE to bfloat16 or float32.",
                    param=f"{query.field}.{index}",
                    code="score_not_finite",
                )
        self.metrics.inputs_cut.inc(sum(text.cut > 0 for text in texts))
        lengths = [len(text.ids) for text in texts]
        usage = Usage(
            tokens=sum(lengths),
            prompts_cut=sum(text.prompt_cut > 0 for text in texts),
            responses_cut=sum(text.reply_cut > 0 for text in texts),
            escaped=sum(text.escaped for text in texts),
            unwritten=unwritten,
        )
        self.metrics.inputs_unwritten.inc(unwritten)
        self.metrics.inputs_escaped.inc(usage.escaped)
        return Classified(model.name, model.scorer.labels, logits, lengths, usage)


async def _encode(model: LoadedScorer, query: Query, encoders: Executor) -> Encoded:
    def encode_chunk(chunk: slice) -> Encoded:
        inputs = query.inputs[chunk]
        return encode(model.scorer.renderer, inputs, field=query.field, start=chunk.start, truncate=query.truncate)

    texts: list[Tokens] = []
    unwritten = 0
    for chunk in chunks(query.inputs):
        part = await asyncio.get_running_loop().run_in_executor(encoders, encode_chunk, chunk)
        texts += part.texts
        unwritten += part.unwritten
    return Encoded(texts, unwritten)


def describe_scorer(model: LoadedScorer, settings: RewardServerSettings) -> ModelInfo:
    return ModelInfo(
        model=model.name,
        labels=model.scorer.labels,
        max_length=model.scorer.renderer.max_length,
        format=model.scorer.renderer.text_format.mode,
        score_stats=_statistics(model),
        packed=model.scorer.network.packed,
        max_inputs=settings.reward_max_inputs,
    )


def _statistics(model: LoadedScorer) -> ScoreStatistics | None:
    stats = model.scorer.manifest.score_stats if model.scorer.manifest else None
    return stats if stats and stats.std > 0 else None


def _required_statistics(model: LoadedScorer) -> ScoreStatistics:
    if (statistics := _statistics(model)) is None:
        raise ModelError(
            f"normalize: {model.name} has no stored mean and deviation to apply. Ask for raw scores.",
            param="normalize",
            code="no_statistics",
        )
    return statistics
