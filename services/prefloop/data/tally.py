"""Statistics of the rows kept, at 25 bytes a row."""

import re
from array import array
from typing import Any

from prefloop.data.good_replies import good_reply, has_earlier_reply
from prefloop.data.identity import context_hash, prompt_hash, reply_key
from prefloop.data.records import quote_all
from prefloop.spec.report import MAX_LISTED_LINES, ClassBalance, DatasetReport, Finding, RowsWith
from prefloop.spec.rows import Completion, LabelRow, PairRow, Prompt, Row, message_text

# Thai, Lao, Myanmar, Khmer, kana and Han, which are written without spaces between words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_SPACE_OR_X = bytes(ord(" " if chr(code).isspace() else "x") for code in range(256))
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_LONGEST_TO_SPLIT = 100_000  # a list of words takes twenty times their room


def count_words(text: str) -> int:
    """Runs of characters between spaces. In a script without spaces, each character counts as a word.

    No tokenizer is used, so that the longer-reply baseline is a fact about the data alone.
    """
    if text.isascii():
        return f" {text}".encode().translate(_SPACE_OR_X).count(b" x")  # twice as fast as splitting
    if len(text) > _LONGEST_TO_SPLIT:
        return sum(1 for _ in _WORD.finditer(text))
    rest, characters = _UNSPACED_CHARACTER.subn(" ", text)
    return characters + len(rest.split())


def _reply_words(reply: Completion) -> int:
    """What a user or a tool says in between is not the assistant's doing."""
    if isinstance(reply, str):
        return count_words(reply)
    return sum(count_words(message_text(turn)) for turn in reply if turn.role == "assistant")


def _replies(row: Row) -> tuple[Completion, ...]:
    """A log's last reply counts: two logs that begin alike and end differently are two things to learn from."""
    if type(row) is PairRow:
        return row.chosen, row.rejected
    reply = row.completion if type(row) is LabelRow else good_reply(row)
    return () if reply is None else (reply,)


def _identify(row: Row, replies: tuple[Completion, ...]) -> tuple[int, int, bool]:
    prompt = prompt_hash(row.prompt)
    context = context_hash(prompt, row)
    if len(replies) == 2:
        chosen, rejected = reply_key(replies[0]), reply_key(replies[1])
        return prompt, hash((context, hash(chosen) + hash(rejected))), chosen < rejected
    return prompt, hash((context, *map(reply_key, replies))), row.label if type(row) is LabelRow else True


class Tally:
    """Each row is a subject (a prompt and its replies, in no order) and a verdict on it."""

    def __init__(self) -> None:
        self.rows = 0
        self.empty_prompts = Finding()
        self.repeated_prompts = 0
        self._prompts, self._subjects, self._lines = array("q"), array("q"), array("q")
        self._verdicts = array("b")
        self._longer_wins = 0.0
        self._good = self._tools = self._tool_calls = self._reasoning = 0

    @staticmethod
    def identify(row: Row) -> tuple[int, int, bool]:
        """The row's prompt, subject and verdict."""
        return _identify(row, _replies(row))

    def add(self, line: int, row: Row) -> None:
        replies = _replies(row)
        prompt, subject, verdict = _identify(row, replies)
        self.rows += 1
        self._prompts.append(prompt)
        self._subjects.append(subject)
        self._verdicts.append(verdict)
        self._lines.append(line)
        if not row.prompt:
            self.empty_prompts.add(line)
        if row.tools:
            self._tools += 1
        if len(replies) == 2:
            self._add_pair(row.prompt, *replies)
        else:
            self._good += verdict if replies else has_earlier_reply(row.prompt)
        calls = reasoning = False
        for turns in (row.prompt, *replies):
            if type(turns) is list:
                for turn in turns:
                    calls, reasoning = calls or bool(turn.tool_calls), reasoning or bool(turn.reasoning_content)
        self._tool_calls += calls
        self._reasoning += reasoning

    def _add_pair(self, prompt: Prompt, chosen: Completion, rejected: Completion) -> None:
        self._good += 1
        if type(chosen) is str and type(rejected) is str:
            more = count_words(chosen) - count_words(rejected)
            if type(prompt) is str and prompt and chosen.startswith(prompt):
                self.repeated_prompts += rejected.startswith(prompt)
        else:
            more = _reply_words(chosen) - _reply_words(rejected)
        self._longer_wins += more > 0 if more else 0.5

    def fill(self, report: DatasetReport) -> None:
        import numpy as np

        subjects, verdicts = np.asarray(self._subjects), np.asarray(self._verdicts)
        _, first, group = np.unique(subjects, return_index=True, return_inverse=True)
        is_repeat = np.ones(self.rows, dtype=bool)
        is_repeat[np.unique(2 * group + verdicts, return_index=True)[1]] = False
        report.prompts = len(np.unique(self._prompts))
        report.duplicates = self._finding(np.flatnonzero(is_repeat))
        report.contradictory = self._finding(np.flatnonzero(verdicts != verdicts[first][group]))
        report.rows_with = RowsWith(
            good_replies=self._good, tools=self._tools, tool_calls=self._tool_calls, reasoning=self._reasoning
        )
        if report.kind == "pairs":
            report.longer_wins = self._longer_wins / self.rows
        if report.kind == "labels":
            desirable = int(verdicts.sum())
            report.class_balance = ClassBalance(desirable=desirable, undesirable=self.rows - desirable)

    def _finding(self, positions: Any) -> Finding:
        lines = dict.fromkeys(self._lines[position] for position in positions[:MAX_LISTED_LINES])
        return Finding(count=len(positions), lines=list(lines))


def cautions(report: DatasetReport, tally: Tally, unused_texts: list[str]) -> list[str]:
    """What the numbers say that is easy to miss."""
    notes = []
    if report.class_balance and 0 in (report.class_balance.desirable, report.class_balance.undesirable):
        notes.append("Every row has the same label. KTO learns best from both good and bad replies.")
    if report.longer_wins is not None and report.rows >= 50 and not 0.3 < report.longer_wins < 0.7:
        notes.append(
            f"The longer reply wins {report.longer_wins:.0%} of pairs, so a reward model can do well on length alone."
        )
    if 0 < tally.empty_prompts.count < report.rows:
        first = f"{report.origin.position} {tally.empty_prompts.lines[0]}"
        notes.append(f"{tally.empty_prompts.count:,} row(s) have an empty prompt and were kept; the first is {first}.")
    if tally.empty_prompts.count and unused_texts:
        notes.append(
            f"{tally.empty_prompts.count:,} prompt(s) are empty, and the model will not see the text in "
            f"{quote_all(unused_texts)}. If that is the prompt, map it in `columns`."
        )
    if tally.repeated_prompts > 0.9 * report.rows:
        notes.append(
            "The replies begin with their prompt, so the model would see it twice. If they are whole texts, leave the "
            "prompt column out: set `columns` to `prompt=`."
        )
    return notes
