"""Prompts to answer, and sampling their replies on a job's devices."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from enum import IntEnum

import torch
from torch import Tensor

from prefloop.checks.thinking import THINKING_REMEDY
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.modeling.sampling.parsing import reply_parser
from prefloop.modeling.sampling.requests import Sample, Seed
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.tokens import Tokens
from prefloop.rewards.base import Reply
from prefloop.spec.rows import Row
from prefloop.spec.train import GenerationSpec
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.policy.scoring import Scoring

Chunks = Generator[dict[int, Sample], None, None]
"""This rank's share of some replies, by their prompts' positions, a few at a time."""


class Stream(IntEnum):
    """Part of every seed, so that no two uses draw the same random numbers."""

    ROLLOUT = 1
    EVALUATION = 2
    CALIBRATION = 3
    MINIBATCHES = 4
    COMPARISON = 5


@dataclass(frozen=True)
class PromptBatch:
    rows: list[Row]
    tokens: list[Tokens]
    places: list[str]
    """Where each row lies in the user's files."""
    group_size: int = 1
    """Each prompt stands this many times in a row."""

    @classmethod
    def of(cls, split: Split, indices: Sequence[int]) -> "PromptBatch":
        """`split` holds prompts, from a `DataSource` with `sampling`."""
        rows = [split.rows.row(index) for index in indices]
        return cls(rows, [split.rows[index][0] for index in indices], list(map(split.place_of, indices)))

    def repeated(self, times: int) -> "PromptBatch":
        order = [row for row in range(len(self.rows)) for _ in range(times)]
        rows, tokens, places = self.rows, self.tokens, self.places
        return PromptBatch([rows[i] for i in order], [tokens[i] for i in order], [places[i] for i in order], times)

    def seeds(self, seed: tuple[int, Stream, int]) -> list[Seed]:
        return [(*seed, row) for row in range(len(self.rows))]


@dataclass(frozen=True)
class Sampled:
    samples: list[Sample]
    replies: list[Reply]

    @property
    def texts(self) -> list[Tokens]:
        return [sample.text for sample in self.samples]

    @property
    def unanswered(self) -> int:
        """Replies that reached the limit inside their reasoning."""
        cut = (reply.parsed for sample, reply in zip(self.samples, self.replies, strict=True) if not sample.finished)
        return sum(bool(each and each.reasoning_content and not (each.content or each.tool_calls)) for each in cut)

    def metrics(self) -> dict[str, float]:
        count = len(self.samples)
        return {
            "reply_length": sum(sample.text.reply_length for sample in self.samples) / count,
            "eos_rate": sum(sample.finished for sample in self.samples) / count,
        }


def is_exact(policy: Policy) -> bool:
    """Whether the sampler's log-probs are those of the training forward pass, so that they need no second pass."""
    return policy.dtype == torch.float32 and not getattr(policy.model, "is_quantized", False)


def sample_locally(
    context: Context,
    policy: Policy,
    generation: GenerationSpec,
    prompts: Sequence[Tokens],
    seeds: Sequence[Seed],
    value_head: Callable[[Tensor], Tensor] | None = None,
) -> Chunks:
    devices, context.computing = context.devices, True
    budget, pulse = context.token_budget, context.pulse
    sampler = Sampler(
        policy, generation.max_new_tokens, generation.temperature, budget, value_head, pulse, generation.stop
    )
    own = _share(prompts, devices.rank, devices.count)
    with devices.gathered(policy):
        decoding = choose_decoding(policy)
        context.report.info_once("sampling_path", decoding.message, way=decoding.way)
        if decoding.fallback:
            context.report.warn_once("slow_path", decoding.fallback)
        for chunk in sampler.chunks([prompts[row] for row in own], [seeds[row] for row in own]):
            yield {own[place]: sample for place, sample in chunk.items()}


def _share(prompts: Sequence[Tokens], rank: int, ranks: int) -> list[int]:
    """A prompt's samples stay on one rank, which computes it once, as far as equal shares allow."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for row in sorted(range(len(prompts)), key=lambda row: -len(prompts[row].ids)):
        groups.setdefault(prompts[row].ids, []).append(row)
    dealt = [row for first in range(ranks) for group in list(groups.values())[first::ranks] for row in group]
    return dealt[len(dealt) * rank // ranks : len(dealt) * (rank + 1) // ranks]


def gather_replies(
    context: Context,
    renderer: Renderer,
    prompts: PromptBatch,
    generation: GenerationSpec,
    chunks: Chunks,
    scorings: Sequence[Scoring],
) -> Sampled:
    """All ranks get every reply. Each chunk goes to `scorings` as soon as it is done."""
    devices, parser = context.devices, reply_parser(renderer)
    results: dict[int, tuple[Sample, Reply]] = {}

    def reply(row: int, sample: Sample) -> Reply:
        return replace(parser.reply(prompts.rows[row], sample), place=prompts.places[row])

    with devices.failing_together(), closing(chunks):
        for chunk in chunks:
            done = {row: (each, reply(row, each)) for row, each in chunk.items()}
            for scoring in scorings:
                scoring.submit({row: reply for row, (_, reply) in done.items()})
            results |= done
    results = {row: result for share in devices.gather(results) for row, result in share.items()}
    rows = range(len(prompts.rows))
    sampled = Sampled([results[row][0] for row in rows], [results[row][1] for row in rows])
    for scoring in scorings:
        scoring.submit_batch(sampled.replies)
    if scorings and 2 * (unanswered := sampled.unanswered) > len(rows):
        context.report.warn_once(
            "reasoning_unfinished",
            f"{unanswered} of {len(rows)} replies were still reasoning after {generation.max_new_tokens:,} tokens, "
            f"so their answers are empty. {THINKING_REMEDY}",
        )
    return sampled
