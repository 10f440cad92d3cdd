"""The sampling thread. It borrows the devices from scoring for one forward pass at a time."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from prefloop.errors import PrefloopError, Unavailable
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.precision import is_out_of_memory
from prefloop.modeling.sampling.requests import Progress, Request
from prefloop.modeling.sampling.scheduler import Scheduler
from prefloop_reward_server.batcher import Batcher, stopping
from prefloop_reward_server.memory import trim_heap
from prefloop_reward_server.metrics import ScoringMetrics

logger = logging.getLogger(__name__)

News = Progress | PrefloopError


@dataclass(eq=False)
class Order:
    """One chat request's replies. `deliver` is called on the sampling thread."""

    policy: Policy
    requests: Sequence[Request]
    deliver: Callable[[News], None]
    abandoned: bool = False


@dataclass
class _Work:
    """One policy's."""

    arrived: list[Order] = field(default_factory=list)
    orders: dict[Request, Order] = field(default_factory=dict)
    """By each reply that a turn has taken up, and that has not ended."""
    scheduler: Scheduler | None = None


class SamplingThread:
    """Serves every policy on one group of devices. They take turns, and a turn advances all of a policy's replies."""

    def __init__(
        self, name: str, batcher: Batcher, token_budget: int, cache_tokens: int, metrics: ScoringMetrics
    ) -> None:
        self._batcher = batcher
        self._token_budget, self._cache_tokens = token_budget, cache_tokens
        self._metrics = metrics
        self._work: dict[Policy, _Work] = {}
        """In the order of their turns."""
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=f"sampling-{name}", daemon=True)
        self._thread.start()

    def submit(self, order: Order) -> None:
        with self._changed:
            if self._closed:
                raise stopping()
            self._work.setdefault(order.policy, _Work()).arrived.append(order)
            self._changed.notify()

    def abandon(self, order: Order) -> None:
        """One that has not begun is forgotten at once, since scoring may put the next turn off for long."""
        with self._changed:
            order.abandoned = True
            if (work := self._work.get(order.policy)) and order in work.arrived:
                work.arrived.remove(order)

    def holds(self, policy: Policy) -> bool:
        """False by the time that its last reply is delivered, but true for a turn after that is abandoned."""
        with self._changed:
            return policy in self._work

    def close(self) -> None:
        """Finish the turn that is running, and refuse the rest."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        with self._changed:
            left, self._work = self._work, {}
        for work in left.values():
            for order in {*work.arrived, *work.orders.values()}:
                order.deliver(stopping())

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._work or self._closed)
                if self._closed:
                    return
            self._serve_next_policy()  # a call of its own, so that the thread keeps no evicted model alive
            if not self._work:
                trim_heap()

    def _serve_next_policy(self) -> None:
        with self._changed:
            policy, work = next(iter(self._work.items()))
            arrived, work.arrived = work.arrived, []
        added = {request: order for order in arrived for request in order.requests}
        work.orders |= added
        news: Sequence[tuple[Order, News]]
        try:
            news = self._take_turn(policy, work, added)
        except Exception as error:  # were the thread to end, every later request would hang
            # The replies share one cache, which a failed turn leaves in an unknown state.
            failure = _failure(error)
            news = [(order, failure) for order in set(work.orders.values())]
            work.orders, work.scheduler = {}, None
        finally:
            self._batcher.give_back()
        with self._changed:
            del self._work[policy]
            if work.arrived or work.orders:
                self._work[policy] = work
        for order, each in news:
            order.deliver(each)

    def _take_turn(self, policy: Policy, work: _Work, added: Iterable[Request]) -> list[tuple[Order, Progress]]:
        pulse = partial(self._let_scoring_go_first, policy)
        pulse()
        if work.scheduler is None:
            work.scheduler = Scheduler(policy, self._token_budget, pulse=pulse, cache_tokens=self._cache_tokens)
        scheduler, orders = work.scheduler, work.orders
        for request in added:
            scheduler.add(request)
        for request in [request for request, order in orders.items() if order.abandoned]:
            scheduler.cancel(request)
            del orders[request]
        self._metrics.turns.inc(bool(orders))
        news = []
        for progress in scheduler.advance():
            self._metrics.sampled_tokens.inc(len(progress.new_ids))
            self._metrics.replies.inc(progress.sample is not None)
            order = orders[progress.request] if progress.sample is None else orders.pop(progress.request)
            news.append((order, progress))
        return news

    def _let_scoring_go_first(self, policy: Policy) -> None:
        self._batcher.give_back()
        # On a GPU a turn may compile or record a graph, and neither is safe beside a load.
        self._batcher.borrow(may_compile=policy.device.type != "cpu" or policy.attention == "flex")


def _failure(error: Exception) -> PrefloopError:
    """A new error, since the traceback of this one holds the cache."""
    if isinstance(error, PrefloopError):
        failure = PrefloopError(error.message, param=error.param, code=error.code)
        failure.status = error.status
        return failure
    logger.error("Sampling failed", exc_info=error)
    if is_out_of_memory(error):
        return Unavailable(
            "The reward server ran out of memory while sampling. Try again; the operator can leave more room by "
            "lowering PREFLOOP_CHAT_CACHE_TOKENS or PREFLOOP_REWARD_MEMORY_LIMIT.",
            code="out_of_memory",
        )
    return PrefloopError("The model failed while sampling. The server's log has the details.", code="sampling_failed")
