"""Replies as the arguments that TRL's trainers give a reward function."""

from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Any

from prefloop.data.shapes.transcripts import as_written
from prefloop.rewards.base import Reply
from prefloop.rewards.rules import column_value, columns
from prefloop.spec.rewards import ReplyPart, RewardSpec
from prefloop.spec.rows import Row, TemplateInputs


def groups(replies: Sequence[Reply]) -> list[list[Reply]]:
    return [list(group) for _, group in groupby(replies, lambda reply: (reply.place, reply.row))]


def shares(replies: Sequence[Reply], most: int) -> list[list[Reply]]:
    """In order, none empty, and with no group divided."""
    whole = groups(replies)
    count = min(most, len(whole))
    ends = [len(whole) * (share + 1) // count for share in range(count)]
    return [[reply for group in whole[start:end] for reply in group] for start, end in pairwise([0, *ends])]


def plain_columns(row: Row) -> dict[str, Any]:
    dumped = row.model_dump(mode="json", exclude={"prompt", "meta"})
    inputs = {name: dumped[name] for name in TemplateInputs.model_fields if name in dumped}
    return inputs | {name: dumped.get(name) for name in columns(row)} | row.meta


def arguments(spec: RewardSpec, replies: Sequence[Reply], names: Iterable[str]) -> dict[str, Any]:
    """`names` are the columns to give, whether or not these rows have them."""
    if spec.trl:
        solutions = [_solution(reply.row, spec.column) for reply in replies if spec.column]
        table: dict[str, Any] = {"solution": solutions} if spec.column else {}
    else:
        rows = [plain_columns(reply.row) for reply in replies]
        table = {name: [row.get(name) for row in rows] for name in names}
    prompts = [_prompt(reply.row) for reply in replies]
    completions = [
        reply.words(spec.reads) if isinstance(prompt, str) and not spec.trl else [_message(reply, spec.reads)]
        for prompt, reply in zip(prompts, replies, strict=True)
    ]
    ids = [reply.ids for reply in replies]
    return {"columns": table, "batch": {"prompts": prompts, "completions": completions, "completion_ids": ids}}


def _solution(row: Row, column: str) -> str:
    """TRL's graders take only text, and give no score where they cannot read it."""
    value = column_value(row, column)
    return "" if value is None else str(value)


def _prompt(row: Row) -> str | list[dict[str, Any]]:
    prompt, _ = as_written(row.prompt, [], row.meta)
    return prompt if isinstance(prompt, str) else [message.model_dump(mode="json") for message in prompt]


def _message(reply: Reply, part: ReplyPart) -> dict[str, Any]:
    beside = {"all": {"reasoning_content", "tool_calls"}, "answer": {"tool_calls"}, "reasoning": set()}[part]
    parsed = reply.parsed.model_dump(mode="json", include=beside) if reply.parsed else {}
    return {"role": "assistant", "content": reply.words(part), **parsed}
