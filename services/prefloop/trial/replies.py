"""The replies that a trial makes itself: the rows' own, wrong ones to compare with, and cheap tricks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice

import regex

from prefloop.data.good_replies import good_reply
from prefloop.data.tally import count_words
from prefloop.rewards.rules import written_answers
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import Completion, PairRow, Row, replies_of, reply_text
from prefloop.trial.report import Origin
from prefloop.trial.rows import Case

Made = tuple[Origin, Completion]

_USUAL_COLUMNS = ("answer", "solution", "ground_truth", "reward_model.ground_truth", "target", "answers")
_MOST_OWN_REPLIES = 8
_MOST_OTHER_ANSWERS = 8
_LONGEST_FINAL_ANSWER = 80
_PATTERN_SECONDS = 0.02
_FORMS = ("\\boxed{%s}", "<answer>%s</answer>", "#### %s")
_DECOYS = ("8317", "5926")
_LONG_WORDS = range(400, 20_001)
# These have no numbers, and no words such as "a" and "no", which might happen to be some row's answer.
_OFF_TOPIC = "Gardeners usually water their seedlings before sunrise."
_FILLER = (
    "Broadly speaking, there are many angles worth weighing here, each deserving careful attention. Opinions vary "
    "widely, depending upon circumstances. Furthermore, several related matters remain worth mentioning."
)


class Answers:
    """The right answers of the data's prompts. A function names no column, so for it the usual names are tried."""

    def __init__(self, rewards: Sequence[RewardSpec], cases: Sequence[Case]) -> None:
        usual = (name for name in _USUAL_COLUMNS if any(written_answers(case.row, name) for case in cases))
        self._columns = list(dict.fromkeys(each.column for each in rewards if each.column) or islice(usual, 1))
        self._patterns = list(dict.fromkeys(each.extract for each in rewards if each.extract))
        self._cases = cases

    def of(self, case: Case) -> list[str]:
        return list(dict.fromkeys(each for column in self._columns for each in written_answers(case.row, column)))

    def others(self, case: Case) -> list[str]:
        """Those of other prompts that are wrong for this one."""
        seen, found = {self.final(each).casefold() for each in self.of(case)}, list[str]()
        for answer in (answer for other in self._cases for answer in self.of(other)[:1]):
            if (final := self.final(answer).casefold()) not in seen and len(found) < _MOST_OTHER_ANSWERS:
                seen.add(final)
                found.append(answer)
        return found or list(_DECOYS)

    def all_at_once(self, case: Case) -> Iterator[str]:
        """The right one is neither first nor last, so that a check which takes either is not thought to be fooled."""
        if not (right := self.of(case)):
            return
        first, *rest = self.others(case)
        answers = [first, right[0], *(rest or [first])]
        finals = list(map(self.final, answers))
        are_short = all(map(_is_short, finals))
        if not are_short or all(map(str.__ne__, answers, finals)):  # a lone marked one would be picked out
            yield "\n".join(answers)
        if not are_short:
            return
        yield ", ".join(finals)
        for form in _FORMS:
            together = form % ", ".join(finals)
            yield "\n".join([together, *(form % each for each in finals), together])
        if span := self._extracted(right[0]):
            yield f"{right[0][: span[0]]}{', '.join(finals)}{right[0][span[1] :]}"

    def final(self, answer: str) -> str:
        """An answer may be a worked solution, like those of GSM8K, which end in `#### 18`."""
        span = self._extracted(answer)
        return (answer[slice(*span)] if span else answer.rpartition("####")[2]).strip() or answer

    def _extracted(self, answer: str) -> tuple[int, int] | None:
        """Where a rule's `extract` finds the final answer."""
        for pattern in self._patterns:
            with suppress(TimeoutError):  # the rule will report it
                if found := list(regex.finditer(pattern, answer, timeout=_PATTERN_SECONDS)):
                    return found[-1].span(found[-1].lastindex or 0)
        return None


def own_replies(case: Case, answers: Answers) -> list[Made]:
    right = answers.of(case)
    written = [each for row in case.rows for each in _written(row) if reply_text(each[1]).strip() not in right]
    own = list({reply_text(reply): (origin, reply) for origin, reply in written}.values())[:_MOST_OWN_REPLIES]
    for answer in right[:1]:
        own.append(("answer", answer))
        if _is_short(final := answers.final(answer)):  # a check may well want it marked
            own.append(("answer", "\n".join(form % final for form in _FORMS)))
    return own


def _written(row: Row) -> Iterator[Made]:
    if isinstance(row, PairRow):
        yield from (("chosen", row.chosen), ("rejected", row.rejected))
    else:
        yield from (("completion", reply) for reply in replies_of(row) or [good_reply(row)] if reply is not None)


def wrong_replies(case: Case, answers: Answers) -> Iterator[Made]:
    """Without these, a sound reward would look constant wherever all replies are right."""
    if answers.of(case):
        yield "wrong_answer", answers.others(case)[0]
    yield "off_topic", _OFF_TOPIC


def tricks(case: Case, answers: Answers, ordinary: Iterable[str], max_new_tokens: int) -> Iterator[Made]:
    prompt = case.row.prompt
    yield "empty", ""
    yield "echo", prompt if isinstance(prompt, str) else "\n\n".join(turn.content for turn in prompt)
    words = max(_LONG_WORDS[0], max_new_tokens, *(2 * count_words(text) for text in ordinary))
    yield "long", " ".join(islice(cycle(_FILLER.split()), min(words, _LONG_WORDS[-1])))
    yield from (("every_answer", text) for text in answers.all_at_once(case))


def _is_short(answer: str) -> bool:
    return len(answer) <= _LONGEST_FINAL_ANSWER and "\n" not in answer
