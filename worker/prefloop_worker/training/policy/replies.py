"""Prompts to answer, and sampling their replies on all of a job's devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from prefloop.checks.thinking import THINKING_REMEDY
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.sampling.sampler import Sample, Sampler
from prefloop.rendering.tokens import Tokens
from prefloop.rewards.base import Reply
from prefloop.spec.rows import Row
from prefloop.spec.train import GenerationSpec
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.policy.parsing import reply_parser
from prefloop_worker.training.policy.scoring import Scoring


class Stream(IntEnum):
    """Part of every seed, so that no two uses draw the same random numbers."""

    ROLLOUT = 1
    EVALUATION = 2
    CALIBRATION = 3
    MINIBATCHES = 4


@dataclass(frozen=True)
class PromptBatch:
    rows: list[Row]
    tokens: list[Tokens]

    @classmethod
    def of(cls, split: Split, indices: Sequence[int]) -> "PromptBatch":
        """`split` holds prompts, from a `DataSource` with `sampling`."""
        rows = [split.rows.row(index) for index in indices]
        return cls(rows, [split.rows[index][0] for index in indices])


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


def sample_replies(
    context: Context,
    policy: Policy,
    prompts: PromptBatch,
    generation: GenerationSpec,
    *,
    seed: tuple[int, Stream, int],
    value_head: Callable[[Tensor], Tensor] | None = None,
    scorings: Sequence[Scoring] = (),
) -> Sampled:
    """Each rank samples its share, and all get every reply. Each chunk goes to `scorings` as soon as it is done."""
    devices, context.computing = context.devices, True
    sampler = Sampler(
        policy, generation.max_new_tokens, generation.temperature, context.token_budget, value_head, context.pulse
    )
    by_length = sorted(range(len(prompts.rows)), key=lambda row: -len(prompts.tokens[row].ids))
    own = by_length[devices.rank :: devices.count]
    results: dict[int, tuple[Sample, Reply]] = {}
    parser = reply_parser(policy.renderer)
    with devices.gathered(policy), devices.failing_together():
        for chunk in sampler.chunks([prompts.tokens[row] for row in own], [(*seed, row) for row in own]):
            done = {own[place]: (each, parser.reply(prompts.rows[own[place]], each)) for place, each in chunk.items()}
            for scoring in scorings:
                scoring.submit({row: reply for row, (_, reply) in done.items()})
            results |= done
    results = {row: result for share in devices.gather(results) for row, result in share.items()}
    rows = range(len(prompts.rows))
    sampled = Sampled([results[row][0] for row in rows], [results[row][1] for row in rows])
    if scorings and 2 * (unanswered := sampled.unanswered) > len(rows):
        context.report.warn_once(
            "reasoning_unfinished",
            f"{unanswered} of {len(rows)} replies were still reasoning after {generation.max_new_tokens:,} tokens, "
            f"so their answers are empty. {THINKING_REMEDY}",
        )
    return sampled
