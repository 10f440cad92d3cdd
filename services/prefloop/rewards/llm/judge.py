"""The reward whose scores are a language model's grades."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from prefloop.errors import SpecError
from prefloop.rendering.styles import Exchange, prompt_text, with_tools
from prefloop.rewards.base import Call, RawScores, Reply, Reward
from prefloop.rewards.llm.chat import Answer, Chat
from prefloop.rewards.llm.questions import Question, comparison, question
from prefloop.rewards.llm.verdicts import NoGrade, read_grade, read_winner, without_thoughts
from prefloop.rewards.rules import written_answers
from prefloop.rewards.servers import Server, require_pinned
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import reply_text

logger = logging.getLogger(__name__)

_LONGEST_REASON_CHARACTERS = 2000


@dataclass(frozen=True)
class Preference:
    wins: tuple[float | None, float | None]
    """How a reply fared against its rival, when shown first and when shown second: 1, 0.5, 0, or no verdict."""
    reasons: tuple[str, str]
    tokens: int = 0


class LlmJudge(Reward):
    """Each reply is graded alone, or compared in both orders, so none gains by its place among others."""

    remote = True

    def __init__(self, field: str, spec: RewardSpec, settings: Settings) -> None:
        super().__init__(field, spec)
        assert spec.llm is not None and spec.rubric is not None
        self._llm = spec.llm
        self._question = partial(question, spec.rubric, spec.scale)
        self._comparison = partial(comparison, spec.rubric)
        self._chat = Chat(Server.of(field, spec, settings))
        self._slots = threading.Semaphore(spec.concurrency)

    def connect(self, call: Call[None], *, chat: bool) -> None:
        trial = self._question("What is the capital of France?", "The capital of France is Paris.")
        answer = call.retrying(partial(self._chat.ask_first, self._model, trial.text))
        if answer.too_long:
            raise SpecError(
                f"The rubric and a verdict of {self.spec.max_tokens:,} tokens leave {self._llm} no room for a reply. "
                f"Lower `{self.field}.max_tokens`, or shorten the rubric. The server said: {answer.text}"
            )
        self._check_model(answer)
        if not self._chat.is_greedy:
            logger.warning("%s: %s refuses a temperature of 0, so its grades will vary.", self.field, self._llm)
        score, reason = self._read(trial, answer)
        if score is None:
            logger.warning("%s: A trial reply got no score. %s", self.field, reason)

    def score(self, call: Call[RawScores], replies: Sequence[Reply], *, classify: bool) -> RawScores:
        questions = [self._about(reply) for reply in replies]
        answers = self._ask_each_once(call, questions)
        verdicts = {each: self._read(each, answer) for each, answer in answers.items()}
        scores = [verdicts[each][0] for each in questions]
        return RawScores(
            scores,
            positive=[score is not None and score > 0.5 for score in scores] if classify else None,
            notes={"reason": [verdicts[each][1] for each in questions]},
            counts={
                "prompt_tokens": sum(answer.prompt_tokens for answer in answers.values()),
                "completion_tokens": sum(answer.completion_tokens for answer in answers.values()),
                "too_long": sum(answers[each].too_long for each in questions),
            },
        )

    def compare(self, call: Call[list[Preference]], pairs: Sequence[tuple[Reply, Reply]]) -> list[Preference]:
        """Each pair answers one prompt. Equal replies tie unasked."""
        orders = [(self._between(one, rival), self._between(rival, one)) for one, rival in pairs]
        answers = self._ask_each_once(call, [each for both in orders if both[0] != both[1] for each in both])

        def preference(first: Question, second: Question) -> Preference:
            if first == second:
                return Preference((0.5, 0.5), ("", ""))
            (won, why), (lost, why_not) = (_read_winner(each, answers[each]) for each in (first, second))
            tokens = sum(answers[each].prompt_tokens + answers[each].completion_tokens for each in (first, second))
            return Preference((won, None if lost is None else 1 - lost), (why, why_not), tokens)

        return [preference(*both) for both in orders]

    def close(self) -> None:
        self._chat.close()

    @property
    def _model(self) -> str:
        """The name that an outside server answers under is not always one that it can be asked by."""
        return self._llm if self.spec.url else self.pinned or self._llm

    def _about(self, reply: Reply) -> Question:
        prompt, references = self._setting(reply)
        return self._question(prompt, self._text(reply), references)

    def _between(self, first: Reply, second: Reply) -> Question:
        prompt, references = self._setting(first)
        return self._comparison(prompt, self._text(first), self._text(second), references)

    def _setting(self, reply: Reply) -> tuple[str, Sequence[str]]:
        row, column = reply.row, self.spec.column
        prompt = prompt_text(with_tools(Exchange(row.prompt, (), row.variables)))
        return prompt, written_answers(row, column) if column else ()

    def _text(self, reply: Reply) -> str:
        return reply_text(reply.completion(self.spec.reads))

    def _ask_each_once(self, call: Call[Any], questions: Sequence[Question]) -> dict[Question, Answer]:
        distinct = list(dict.fromkeys(questions))
        asked = call.side_by_side([partial(self._ask, call, each) for each in distinct], self._slots)
        return dict(zip(distinct, asked, strict=True))

    def _ask(self, call: Call[Any], asked: Question) -> Answer:
        answer = call.retrying(partial(self._chat.ask, self._model, asked.text))
        self._check_model(answer)
        return answer

    def _check_model(self, answer: Answer) -> None:
        if answer.model is not None:
            self.pinned = self.pinned or answer.model or None
            require_pinned(self.pinned, answer.model)

    def _read(self, asked: Question, answer: Answer) -> tuple[float | None, str]:
        """A score from 0 to 1, and the reason."""
        if answer.fault:
            return None, _missing(answer.fault, answer.text)
        try:
            grade = read_grade(answer.text, asked.reply, self.spec.scale, asked.mark)
        except NoGrade as why:
            return None, _missing(str(why), answer.text)
        low, high = self.spec.scale
        return (grade - low) / (high - low), _shortened(without_thoughts(answer.text))


def _read_winner(asked: Question, answer: Answer) -> tuple[float | None, str]:
    if answer.fault:
        return None, _missing(answer.fault, answer.text)
    try:
        return read_winner(answer.text, asked.reply, asked.mark), _shortened(without_thoughts(answer.text))
    except NoGrade as why:
        return None, _missing(str(why), answer.text)


def _missing(why: str, text: str) -> str:
    return f"[{why}] {_shortened(text.strip())}".rstrip()


def _shortened(text: str) -> str:
    half = _LONGEST_REASON_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]} […] {text[-half:]}"
