"""Choosing the next batch from the requests that wait."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import NamedTuple

from prefloop.modeling.forward.packing import PrefixCounter
from prefloop.modeling.scorer import Scorer
from prefloop.rendering.tokens import Tokens

Logits = list[list[float]]

# Text that came rendered has no known prompt, so texts that agree for this many tokens are taken to share one.
_OPENING_TOKENS = 64


class Ticket:
    """One request's texts on their way through the model. Cancelling `future` abandons them."""

    def __init__(self, scorer: Scorer, texts: Sequence[Tokens], *, can_wait: bool = False) -> None:
        self.scorer = scorer
        self.texts = texts
        self.can_wait = can_wait
        """Whether it goes behind all other tickets, as the replies that chat has sampled do."""
        self.future: Future[Logits] = Future()
        self.waiting = _group(texts, packed=scorer.network.packed)
        """The indices of the texts that no batch has taken, by prompt."""
        self._logits: dict[int, list[float]] = {}

    def record(self, index: int, logits: list[float]) -> None:
        self._logits[index] = logits
        if len(self._logits) == len(self.texts):
            with suppress(InvalidStateError):  # abandoned meanwhile
                self.future.set_result([self._logits[index] for index in range(len(self.texts))])

    def fail(self, error: BaseException) -> None:
        with suppress(InvalidStateError):
            self.future.set_exception(error)


class Entry(NamedTuple):
    ticket: Ticket
    position: int
    """The text's place in its request."""

    @property
    def text(self) -> Tokens:
        return self.ticket.texts[self.position]


class Batch:
    """Texts for one model, taken from the oldest ticket first until the budget is spent.

    Whenever a ticket has had its turn, other tickets' texts on the same prompts come next, since they cost only
    their responses.
    """

    def __init__(self, tickets: Sequence[Ticket], token_budget: int) -> None:
        self.scorer = tickets[0].scorer
        self.entries: list[Entry] = []
        self.positions = 0
        self._token_budget = token_budget
        self._prefixes = PrefixCounter() if self.scorer.network.packed else None
        self._fill([ticket for ticket in tickets if ticket.scorer is self.scorer])

    def _fill(self, tickets: Sequence[Ticket]) -> None:
        for turn, ticket in enumerate(tickets):
            prompts = set()
            for prompt in list(ticket.waiting):
                prompts.add(prompt)
                if not self._take(ticket, prompt):
                    return
            if self._prefixes is not None and prompts:
                for other in tickets[turn + 1 :]:
                    if not all(self._take(other, prompt) for prompt in other.waiting.keys() & prompts):
                        return

    def _take(self, ticket: Ticket, prompt: int) -> bool:
        """Take a ticket's texts on one prompt, and say whether all of them fitted. The first text always fits."""
        indices = ticket.waiting[prompt]
        while indices:
            ids = ticket.texts[indices[0]].ids
            cost = len(ids) if self._prefixes is None else self._prefixes.cost(ids)
            if self.entries and self.positions + cost > self._token_budget:
                return False
            if self._prefixes is not None:
                self._prefixes.add(ids)
            self.positions += cost
            self.entries.append(Entry(ticket, indices.popleft()))
        del ticket.waiting[prompt]
        return True


def _group(texts: Sequence[Tokens], *, packed: bool) -> dict[int, deque[int]]:
    """On the packed path, texts that begin alike become neighbours. On the plain one, texts of a like length do."""
    if not packed:
        return {0: deque(sorted(range(len(texts)), key=lambda index: len(texts[index].ids)))}
    groups: dict[int, deque[int]] = {}
    for index in sorted(range(len(texts)), key=lambda index: texts[index].ids):
        text = texts[index]
        shared = text.reply_start if text.reply_start > 1 else _OPENING_TOKENS
        groups.setdefault(hash(text.ids[:shared]), deque()).append(index)
    return groups
