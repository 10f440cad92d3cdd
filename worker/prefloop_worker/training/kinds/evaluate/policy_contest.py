"""Two policies answer the same prompts from the same seeds, and a judge says whose reply is better."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from prefloop.errors import Unavailable
from prefloop.intervals import Floats, win_rate_at_equal_length, win_rate_interval
from prefloop.modeling.loading.inference import load_policy
from prefloop.rendering.styles import prompt_text
from prefloop.rewards.base import Call
from prefloop.rewards.llm.judge import LlmJudge
from prefloop.spec.train import GenerationSpec
from prefloop_worker.training.core.evaluation import Cells, save_table, shortened, warn_of_few_prompts
from prefloop_worker.training.core.models import report_path
from prefloop_worker.training.core.reporter import RowProgress
from prefloop_worker.training.core.splits import Split
from prefloop_worker.training.kinds.evaluate.contest import Contest, Contestant
from prefloop_worker.training.policy.evaluation import reply_metrics, win_outcomes
from prefloop_worker.training.policy.replies import PromptBatch, Sampled, Stream, gather_replies, sample_locally
from prefloop_worker.training.policy.scores import Notes, Scores, as_list, missing_share
from prefloop_worker.training.policy.scoring import Rewards, wait_for

_LEAST_CONSISTENCY = 0.6
_MOST_LENGTH_CHANGE = 0.05


@dataclass(frozen=True)
class _Answers:
    sampled: Sampled
    scores: Scores | None
    """None where an LLM judge compares the replies instead."""

    def metrics(self) -> dict[str, float]:
        return reply_metrics(self.sampled, {"judge": self.scores} if self.scores else {})


@dataclass(frozen=True)
class _Verdicts:
    """For each prompt. NaN stands for no verdict."""

    outcomes: Floats
    """From 0 for a loss to 1 for a win."""
    margins: Floats
    notes: Notes
    metrics: dict[str, float]
    why_missing: str


def compare_policies(
    contest: Contest, splits: Sequence[Split], generation: GenerationSpec, judge: Rewards, *, shows_progress: bool
) -> dict[str, dict[str, float]]:
    """Each split's metrics. `splits` hold prompts, as the model reads them."""
    context, limit = contest.context, contest.context.task.spec.evaluation.max_prompts
    splits, rivals = contest.pair_up([split.sample(limit, contest.seed) for split in splits], generation, {})
    for split in splits:
        warn_of_few_prompts(context.report, split.name, len(split))
    metrics = contest.exposure(splits)
    judge.connect(contest.model.renderer)
    judge.check_prompts(splits, generation.max_new_tokens)
    llm = judge.members[0] if len(judge.members) == 1 and isinstance(judge.members[0], LlmJudge) else None
    progress = RowProgress(context.report, 2 * sum(map(len, splits))) if shows_progress else None
    # The baseline goes first, so that a reward which is to be normalised takes its statistics from it.
    theirs = _answer(contest, contest.baseline, rivals, generation, None if llm else judge, progress)
    own = _answer(contest, contest.model, splits, generation, None if llm else judge, progress)
    for split, one, other in zip(splits, own, theirs, strict=True):
        if not llm:
            one, other = _totalled_together(judge, one, other)
        verdicts = _by_llm(contest, llm, split.name, one, other) if llm else _by_scores(judge, one, other)
        metrics[split.name] |= one.metrics() | {f"baseline_{name}": value for name, value in other.metrics().items()}
        metrics[split.name] |= verdicts.metrics | _win_rates(contest, split.name, verdicts, one, other)
        _save_tables(contest, split, verdicts, one, other)
    return metrics


def _answer(
    contest: Contest,
    model: Contestant,
    splits: Sequence[Split],
    generation: GenerationSpec,
    judge: Rewards | None,
    progress: RowProgress | None,
) -> list[_Answers]:
    context, answers = contest.context, []
    policy = model.load(context, load_policy)
    report_path(context, policy)
    for split in splits:
        prompts = PromptBatch.of(split, split.indices.tolist())
        # Not the seeds of a job's evaluations, on which its best checkpoint was picked.
        seeds = prompts.seeds((contest.seed, Stream.COMPARISON, 0))
        with judge.scoring(classify=True) if judge else nullcontext() as scoring:
            chunks = sample_locally(context, policy, generation, prompts.tokens, seeds)
            sampled = gather_replies(context, model.renderer, prompts, generation, chunks, [scoring] if scoring else [])
            answers.append(_Answers(sampled, scoring.result(calibrate=True) if scoring else None))
        if progress:
            progress.advance(len(split))
    return answers


def _totalled_together(judge: Rewards, own: _Answers, theirs: _Answers) -> tuple[_Answers, _Answers]:
    """A prompt's two replies are one group. So a reward that scores only one leaves no verdict, and is never a 0."""
    assert own.scores is not None and theirs.scores is not None
    parts = {
        name: torch.stack([part, theirs.scores.parts[name]], 1).flatten() for name, part in own.scores.parts.items()
    }
    first, second = judge.total(parts, group_size=2).view(-1, 2).unbind(1)
    return replace(own, scores=replace(own.scores, total=first)), replace(
        theirs, scores=replace(theirs.scores, total=second)
    )


def _by_scores(judge: Rewards, own: _Answers, theirs: _Answers) -> _Verdicts:
    assert own.scores is not None and theirs.scores is not None
    gains = own.scores.total - theirs.scores.total
    margins, outcomes = gains.numpy(), win_outcomes(gains).numpy()
    notes: Notes = {"baseline_score": [*as_list(theirs.scores.total)], "score": [*as_list(own.scores.total)]}
    notes |= {f"baseline_{name}": column for name, column in theirs.scores.notes().items()} | own.scores.notes()
    worse = max(own.scores, theirs.scores, key=lambda scores: sum(map(missing_share, scores.parts.values())))
    return _Verdicts(outcomes, margins, notes, {}, judge.why_missing(worse) if np.isnan(margins).any() else "")


def _by_llm(contest: Contest, llm: LlmJudge, name: str, own: _Answers, theirs: _Answers) -> _Verdicts:
    """A prompt's outcome is the mean of both orders, so a liking for the first reply makes ties, and no wins."""
    context, pairs = contest.context, list(zip(own.sampled.replies, theirs.sampled.replies, strict=True))
    calls = [Call(llm, partial(llm.compare, pairs=pairs))] if context.devices.is_main else []
    (preferences,) = context.devices.gather(wait_for(context, calls))[0]
    wins = np.array([each.wins for each in preferences], np.float64)
    outcomes = (wins if llm.spec.weight >= 0 else 1 - wins).mean(axis=1)
    asked = wins[~np.isnan(outcomes) & [any(each.reasons) for each in preferences]]
    metrics = {"judge_tokens": float(sum(each.tokens for each in preferences))}
    if len(asked):
        metrics["judge_consistency"] = consistency = float((asked[:, 0] == asked[:, 1]).mean())
        if consistency < _LEAST_CONSISTENCY:
            context.report.warn(
                "judge_inconsistent",
                f"On `{name}` the judge kept only {consistency:.0%} of its verdicts when the two replies changed "
                "places, which pulls the win rate towards a tie. Use a stronger judge, or a sharper rubric.",
            )
    notes: Notes = {
        "verdict_as_A": [each.reasons[0] for each in preferences],
        "verdict_as_B": [each.reasons[1] for each in preferences],
    }
    unread = (each.reasons[each.wins.index(None)] for each in preferences if None in each.wins)
    return _Verdicts(outcomes, outcomes - 0.5, notes, metrics, f"Of one the judge said {next(unread, '')[:200]!r}.")


def _win_rates(contest: Contest, name: str, verdicts: _Verdicts, own: _Answers, theirs: _Answers) -> dict[str, float]:
    report, judged = contest.context.report, ~np.isnan(verdicts.outcomes)
    if not judged.any():
        raise Unavailable(f"No prompt of `{name}` has a verdict. {verdicts.why_missing}", code="scores_missing")
    if missing := int((~judged).sum()):
        message = f"{missing:,} of the {len(judged):,} prompts of `{name}` have no verdict, and are left out."
        report.warn("verdicts_missing", f"{message} {verdicts.why_missing}", prompts=missing)
    outcomes = verdicts.outcomes[judged]
    interval = win_rate_interval(outcomes, np.arange(len(outcomes)), contest.tail)
    # In characters, since the two may count tokens differently.
    lengths = [np.array([len(reply.words("answer")) for reply in each.sampled.replies]) for each in (own, theirs)]
    controlled, bounds = win_rate_at_equal_length(outcomes, lengths[0][judged], lengths[1][judged])
    ratio = lengths[0][judged].sum() / max(lengths[1][judged].sum(), 1)
    if interval.low > 0.5 >= bounds.low and controlled < interval.low and abs(ratio - 1) > _MOST_LENGTH_CHANGE:
        report.warn(
            "wins_by_length",
            f"On `{name}` {contest.model.source.name} wins {outcomes.mean():.0%} with replies {ratio:.2g} times as "
            f"long, but at equal length {controlled:.0%} ({bounds.low:.0%} to {bounds.high:.0%}). The judge may be "
            "rewarding length alone: read the replies.",
        )
    return {
        "win_rate": float(outcomes.mean()),
        "win_rate_low": interval.low,
        "win_rate_high": interval.high,
        "controlled_win_rate": controlled,
        "controlled_win_rate_low": bounds.low,
        "controlled_win_rate_high": bounds.high,
        "improvements": float((outcomes > 0.5).sum()),
        "regressions": float((outcomes < 0.5).sum()),
        "compared": float(len(outcomes)),
        "prompts": float(len(judged)),
    }


def _save_tables(contest: Contest, split: Split, verdicts: _Verdicts, own: _Answers, theirs: _Answers) -> None:
    def cells(position: int) -> Cells:
        reply, outcome = own.sampled.replies[position], float(verdicts.outcomes[position])
        return {
            "prompt": shortened(prompt_text(reply.row.prompt)),
            "baseline_reply": shortened(theirs.sampled.replies[position].text),
            "reply": shortened(reply.text),
            "outcome": None if math.isnan(outcome) else outcome,
            **{name: column[position] for name, column in verdicts.notes.items()},
            "source_row": split.line(position),
            **({"source": source} if (source := split.source(position)) else {}),
        }

    size, order = contest.context.task.spec.evaluation.samples, np.argsort(verdicts.margins, kind="stable")
    shown = {"regressions": order[verdicts.outcomes[order] < 0.5].tolist(), "comparison": range(len(split))}
    for table, positions in shown.items():
        save_table(contest.context.report, f"{table}-{split.name}", contest.step, list(map(cells, positions[:size])))
