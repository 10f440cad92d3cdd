"""A trial of rewards, for a reader."""

from collections.abc import Iterator
from io import TextIOWrapper
from textwrap import indent

from rich.text import Text

from prefloop.cli.output import out, print_table
from prefloop.cli.reports.excerpts import last_turn
from prefloop.terminal import plain
from prefloop.trial import RewardTrial, TriedReply, TriedReward, TriedRow
from prefloop.trial.report import TRICKS

_WIDTH_IN_A_PIPE = 80
_LONGEST_NOTE = 300


def print_trial(trial: RewardTrial) -> None:
    if isinstance(out.file, TextIOWrapper):  # a model may write what the terminal's encoding lacks
        out.file.reconfigure(errors="backslashreplace")
    for row in trial.rows:
        _print_row(row, [each for each in trial.rewards if any(each.field in reply.scores for reply in row.replies)])
    print_table(["Reward", "Weight", "To start", "To score", "Result"], map(_summary, trial.rewards))
    for reward in trial.rewards:
        problems = [(reward.error, "red"), *((finding.message, "yellow") for finding in reward.findings)]
        if problems := [each for each in problems if each[0]]:
            out.print(f"\n{_title(reward)}", style="bold")
        for message, style in problems:
            out.print(indent(plain(message), "  "), style=style, soft_wrap=True)
    for remark in trial.remarks:
        out.print(f"\n{plain(remark)}", soft_wrap=True)


def _print_row(row: TriedRow, rewards: list[TriedReward]) -> None:
    prompt = last_turn(row.prompt)
    out.print(f"{row.place[0].upper()}{row.place[1:]}: {_short(prompt, 200)}", style="bold", soft_wrap=True)
    names = ["judge" if reward.field == "judge" else reward.name for reward in rewards]
    room = out.width - 22 - sum(max(len(name), 7) + 2 for name in names) if out.is_terminal else _WIDTH_IN_A_PIPE

    def lines(reply: TriedReply) -> Iterator[list[object]]:
        origin = reply.origin.replace("_", " ")
        scores = [_score(reply, reward.field) for reward in rewards]
        yield [f"trick: {origin}" if reply.origin in TRICKS else origin, *scores, _short(reply.text, max(room, 20))]
        for name, reward in zip(names, rewards, strict=True):
            if notes := _notes(row, reply, reward.field):
                yield [*[""] * (len(scores) + 1), Text(_short(f"{name} {notes}", _LONGEST_NOTE), "dim")]

    print_table(["From", *names, "Reply"], [line for reply in row.replies for line in lines(reply)])
    out.print()


def _notes(row: TriedRow, reply: TriedReply, field: str) -> str:
    """But for a judge's reason, what is noted of all the row's replies alike says nothing about this one."""
    return "; ".join(
        f"{key}: {note}"
        for key, note in reply.notes.get(field, {}).items()
        if key == "reason" or any(other.notes.get(field, {}).get(key) != note for other in row.replies)
    )


def _score(reply: TriedReply, field: str) -> float | str:
    score = reply.scores.get(field, "failed")
    return "missing" if score is None else score


def _summary(reward: TriedReward) -> list[object]:
    found = [finding.kind.replace("_", " ") for finding in reward.findings if not finding.trick]
    if reward.falls_for:
        found.append(f"falls for: {', '.join(reward.falls_for).replace('_', ' ')}")
    result = "; ".join(["failed"] * bool(reward.error) + found)
    style = "red" if reward.error else "yellow" if found else "green"
    times = (None if seconds is None else f"{seconds:.3f} s" for seconds in (reward.start_seconds, reward.seconds))
    return [_title(reward), None if reward.field == "total" else reward.weight, *times, Text(result or "ok", style)]


def _title(reward: TriedReward) -> str:
    return reward.name if reward.name == reward.field else f"{reward.name} ({reward.field})"


def _short(text: str, width: int) -> str:
    """On one line, with both ends: an answer is often at the end."""
    text = plain(" ".join(text.split()))
    return text if len(text) <= width else f"{text[: width - width // 3 - 1]}…{text[-(width // 3) :]}"
