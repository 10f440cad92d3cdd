"""The model thread: it runs one batch after another, and never waits for a batch to fill."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext

from prefloop.errors import PrefloopError, Unavailable
from prefloop.modeling.precision import is_out_of_memory
from prefloop.modeling.scorer import Scorer
from prefloop.rendering.tokens import Tokens
from prefloop_reward_server.batch import Batch, Entry, Logits, Ticket
from prefloop_reward_server.memory import trim_heap
from prefloop_reward_server.metrics import ScoringMetrics

logger = logging.getLogger(__name__)

# The batch after a trim must fault its pages in again, so short batches share one.
_SECONDS_BETWEEN_TRIMS = 1.0


class Batcher:
    """Serves every model on one group of devices.

    Tickets are served first in, first out, and one that has led a batch goes to the back. So a small request waits
    for one turn of each big one, not for its end. Sampling borrows the devices only while no ticket waits.
    """

    def __init__(self, name: str, token_budget: int, metrics: ScoringMetrics) -> None:
        self._token_budget = token_budget
        self._metrics = metrics
        self._tickets: list[Ticket] = []
        self._changed = threading.Condition()
        self._closed = False
        self._lent = False
        self._borrower_may_compile = False
        self.may_compile = threading.Lock()
        """Held during a batch of a model on FlexAttention. Whoever else holds it keeps such batches waiting."""
        self._thread = threading.Thread(target=self._serve, name=f"model-{name}", daemon=True)
        self._thread.start()

    def submit(self, scorer: Scorer, texts: Sequence[Tokens], *, can_wait: bool = False) -> Future[Logits]:
        """Every label's logit for each of one or more texts. Cancel the future to skip those not yet scored."""
        ticket = Ticket(scorer, texts, can_wait=can_wait)
        with self._changed:
            if self._closed:
                raise stopping()
            self._tickets.append(ticket)
            self._changed.notify_all()
        return ticket.future

    def borrow(self, *, may_compile: bool) -> None:
        """Wait until nothing is left to score. No batch then starts before `give_back`. For one thread only."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or not self._tickets)
                if self._closed:
                    raise stopping()
            if may_compile:  # a load may hold this for long, and scoring goes on meanwhile
                self.may_compile.acquire()
            with self._changed:
                if not self._tickets:
                    self._lent, self._borrower_may_compile = True, may_compile
                    return
            if may_compile:
                self.may_compile.release()

    def give_back(self) -> None:
        with self._changed:
            if self._borrower_may_compile:
                self.may_compile.release()
            self._lent = self._borrower_may_compile = False
            if self._tickets:
                self._changed.notify_all()

    def close(self) -> None:
        """Finish the batch that is running, and refuse the rest."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        for ticket in self._tickets:
            ticket.fail(stopping())

    def _serve(self) -> None:
        trimmed = time.monotonic()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: (self._tickets and not self._lent) or self._closed)
                if self._closed:
                    return
            self._run_next_batch()  # a call of its own, so that the idle thread keeps no evicted model alive
            if time.monotonic() - trimmed > _SECONDS_BETWEEN_TRIMS:
                trim_heap()
                trimmed = time.monotonic()

    def _run_next_batch(self) -> None:
        with self._changed:
            self._tickets = [ticket for ticket in self._tickets if not ticket.future.done()]
            self._tickets.sort(key=lambda ticket: ticket.can_wait)
            tickets = list(self._tickets)
            if not tickets:
                self._changed.notify_all()
                return
        try:
            batch = Batch(tickets, self._token_budget)
            self._metrics.batches.inc()
            self._metrics.positions.inc(batch.positions)
            self._score(batch.scorer, batch.entries)
        except Exception as error:  # were the thread to end, every later request would hang
            logger.exception("A batch could not be run")
            for ticket in tickets:
                ticket.fail(error)
            return
        # Only now, so that requests which arrived during the batch go before the one that led it.
        with self._changed:
            self._tickets.append(self._tickets.pop(0))

    def _score(self, scorer: Scorer, entries: Sequence[Entry]) -> None:
        """A batch that fails is halved until the text at fault stands alone, so only that text's request fails."""
        entries = [entry for entry in entries if not entry.ticket.future.done()]
        if not entries:
            return
        try:
            with self.may_compile if scorer.network.attention == "flex" else nullcontext():
                logits = scorer.logits([entry.text for entry in entries], self._token_budget).tolist()
        except Exception as error:
            if len(entries) == 1:
                entries[0].ticket.fail(_failure(error, entries[0]))
                return
        else:
            self._metrics.inputs.inc(len(entries))
            self._metrics.tokens.inc(sum(len(entry.text.ids) for entry in entries))
            for entry, row in zip(entries, logits, strict=True):
                entry.ticket.record(entry.position, row)
            return
        # Outside the handler, whose traceback holds the failed forward's memory.
        logger.warning("A batch of %d texts failed; running it again in halves", len(entries))
        self._score(scorer, entries[: len(entries) // 2])
        self._score(scorer, entries[len(entries) // 2 :])


def _failure(error: Exception, entry: Entry) -> PrefloopError:
    subject = f"input {entry.position} ({len(entry.text.ids):,} tokens)"
    logger.error("The model failed on %s", subject, exc_info=error)
    if is_out_of_memory(error):
        return Unavailable(
            f"The reward server ran out of memory on {subject}. Try again or shorten it; the operator can leave more "
            "room by lowering PREFLOOP_REWARD_MEMORY_LIMIT.",
            code="out_of_memory",
        )
    return PrefloopError(f"The model failed on {subject}. The server's log has the details.", code="scoring_failed")


def stopping() -> Unavailable:
    return Unavailable("The reward server is stopping. Try again in a moment.", code="stopping")
