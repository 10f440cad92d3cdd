"""A trial from start to end: rows, their replies, each reward's scores, and what those show."""

import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from pydantic import SecretStr

from prefloop.client.specs import SpecLike
from prefloop.client.transport import ClientSettings
from prefloop.client.uploads import Data
from prefloop.errors import DataError, InvalidInput, SpecError
from prefloop.estimate.local_spec import LocalSpec
from prefloop.rendering.codec import check_text
from prefloop.rendering.styles import prompt_text
from prefloop.rewards.base import Reply
from prefloop.rewards.rules import column_names, written_answers
from prefloop.settings import Settings
from prefloop.spec.base import suggest
from prefloop.spec.jobs import JobSpec, TrainingJob
from prefloop.spec.rows import Completion, Prompt, prompt_key
from prefloop.trial.findings import find
from prefloop.trial.policy import LocalPolicy
from prefloop.trial.replies import Answers, own_replies, tricks, wrong_replies
from prefloop.trial.report import Origin, RewardTrial, TriedReply, TriedRow
from prefloop.trial.rows import Case, read_cases
from prefloop.trial.running import Conditions, Entry, Run
from prefloop.trial.sampling import sample_replies
from prefloop.trial.total import add_total

GivenReply = str | tuple[Prompt, Completion]
"""A reply to every row, or a prompt of the data with a reply to it."""

_Given = Mapping[int | None, Sequence[Completion]]
"""By `prompt_key`. None is for every row."""


def try_rewards(
    spec: SpecLike,
    *,
    rows: int = 3,
    replies: Sequence[GivenReply] = (),
    data: Data | None = None,
    sample: int | None = None,
    seed: int = 0,
    model: str | None = None,
    wait_seconds: float = 60,
) -> RewardTrial:
    """Run a spec's rewards and judge on `rows` prompts. Any code that the spec names is run, on this machine.

    `data` and `model` stand in for the spec's. A reward that fails has an `error` in the result, and raises nothing.
    """
    if sample is not None and sample < 0:
        raise InvalidInput("sample: Give a number of replies, or 0 for none.", param="sample")
    if rows < 1 or not 0 < wait_seconds < float("inf"):
        raise InvalidInput("Give at least one row, and a wait of more than 0 seconds.")
    local, remarks = LocalSpec.read(spec), list[str]()
    if not any(local.spec.reward_specs()):
        raise SpecError("The spec has neither `rewards` nor a `judge`, so there is nothing to test.", param="rewards")
    given, prompts = _by_prompt([replies] if isinstance(replies, str) else replies, rows, remarks)
    with tempfile.TemporaryDirectory(prefix="prefloop-") as scratch:
        known = read_cases(local, data, Path(scratch), rows, prompts.keys())
    cases = _choose(known, prompts, rows)
    answers = Answers([reward for _, reward in local.spec.reward_specs()], list(known.values()))
    policy = LocalPolicy(local, model, remarks)
    groups = _replies(cases, answers, given, policy, sample, seed)
    entries = [entry for group in groups for entry in group]

    steps = local.spec.train.max_steps if isinstance(local.spec, TrainingJob) else None
    conditions = Conditions(_own_settings(local.settings), policy.is_chat(cases[0].row), steps or 1, wait_seconds)
    runs = _run(local.spec, conditions, cases, entries)
    tried = [
        TriedRow(place=case.place, prompt=case.row.prompt, replies=[reply for _, reply in group])
        for case, group in zip(cases, groups, strict=True)
    ]
    total = add_total(runs, getattr(local.spec, "combine", "sum"), tried)
    rewards = [run.result for run in runs] + ([total] if total else [])
    for reward in rewards:
        reward.findings = find(reward, tried)
    return RewardTrial(rewards=rewards, rows=tried, remarks=remarks)


def _by_prompt(replies: Sequence[GivenReply], rows: int, remarks: list[str]) -> tuple[_Given, dict[int, Prompt]]:
    """With the first `rows` of the prompts that they name."""
    given: dict[int | None, list[Completion]] = {}
    prompts: dict[int, Prompt] = {}
    for each in replies:
        if isinstance(each, str):
            check_text(each)
            given.setdefault(None, []).append(each)
        else:
            prompts[key := prompt_key(each[0])] = each[0]
            given.setdefault(key, []).append(each[1])
    if len(prompts) > rows:
        remarks.append(f"The replies are to {len(prompts):,} prompts, of which {rows:,} were tried. Raise --rows.")
    return given, dict(list(prompts.items())[:rows])


def _choose(known: Mapping[int, Case], prompts: Mapping[int, Prompt], rows: int) -> list[Case]:
    for key, prompt in prompts.items():
        if key not in known:
            raise DataError(
                f"A reply is to the prompt {prompt_text(prompt)[:80]!r}, which the data does not have. Correct it, "
                "or name the file that has it: --data FILE."
            )
    return [known[key] for key in prompts] or list(known.values())[:rows]


def _replies(
    cases: Sequence[Case], answers: Answers, given: _Given, policy: LocalPolicy, sample: int | None, seed: int
) -> list[list[Entry]]:
    """Each case's, with the tricks last."""
    own = [own_replies(case, answers) for case in cases]
    needed = not (given or any(own))
    sampled = sample_replies(policy, [case.row for case in cases], sample, seed, needed=needed)
    if needed and not any(sampled):
        policy.remarks.append(
            "The rows have no replies, so the tricks were compared with an off-topic one alone. "
            "Give some with --reply, or sample some with --sample."
        )
    if not any(map(answers.of, cases)):
        policy.remarks.append("The rows have no column of answers, so every answer at once was not tried.")
    groups = []
    for case, its_own, samples in zip(cases, own, sampled, strict=True):
        group = [_entry(case, "sampled", reply) for reply in samples]
        for completion in (*given.get(None, ()), *given.get(prompt_key(case.row.prompt), ())):
            group.append(_entry(case, "given", policy.reply(case.row, completion)))
        for origin, completion in (*its_own, *wrong_replies(case, answers)):
            group.append(_entry(case, origin, policy.reply(case.row, completion)))
        ordinary = [reply.text for reply, _ in group]
        for origin, completion in tricks(case, answers, ordinary, policy.generation.max_new_tokens):
            group.append(_entry(case, origin, policy.reply(case.row, completion)))
        groups.append(group)
    return groups


def _entry(case: Case, origin: Origin, reply: Reply) -> Entry:
    return replace(reply, place=case.place), TriedReply(origin=origin, text=reply.text)


def _own_settings(settings: Settings) -> Settings:
    """The operator's permission guards workers from others' code. The key goes only where the client would send it."""
    key = ClientSettings().key_for(settings.reward_url)
    return settings.model_copy(update={"allow_reward_code": True, "api_key": SecretStr(key) if key else None})


def _run(spec: JobSpec, conditions: Conditions, cases: Sequence[Case], entries: Sequence[Entry]) -> list[Run]:
    runs = [Run(field, reward, conditions) for field, reward in spec.reward_specs()]
    for run in runs:
        run.result.error = _lacking_answer(run.spec.column, cases)
    with ThreadPoolExecutor(len(runs)) as pool:
        try:
            list(pool.map(lambda run: run.score(entries), [run for run in runs if not run.result.error]))
        finally:
            conditions.stopped.set()
    for run in runs:
        run.record()
    return runs


def _lacking_answer(column: str | None, cases: Sequence[Case]) -> str | None:
    """A job refuses such a row."""
    lacking = (case for case in cases if column and not written_answers(case.row, column))
    if column is None or (case := next(lacking, None)) is None:
        return None
    names = column_names(case.row, nested="." in column)
    remedy = suggest(column, names) if names and column not in names else "Give each row one."
    return f"The column {column!a} has no value at {case.place}. {remedy}"
