"""The sampling thread. It borrows the devices from scoring for one forward pass at a time."""

import logging
import threading
from collections.abc import Callable, Sequence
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

Deliver = Callable[[Progress | PrefloopError], None]


@dataclass(eq=False)
class Order:
    """One chat request's replies. `deliver` is called on the sampling thread."""

    policy: Policy
    requests: Sequence[Request]
    deliver: Deliver
    abandoned: bool = False
    """Set from any thread. The next turn gives its places in the cache to others."""


@dataclass
class _Running:
    scheduler: Scheduler
    orders: dict[Request, Order] = field(default_factory=dict)
    """By each reply that has not ended."""


class SamplingThread:
    """Serves every policy on one group of devices. They take turns, and a turn advances all of a policy's replies."""

    def __init__(
        self, name: str, batcher: Batcher, token_budget: int, cache_tokens: int, metrics: ScoringMetrics
    ) -> None:
        self._batcher = batcher
        self._token_budget, self._cache_tokens = token_budget, cache_tokens
        self._metrics = metrics
        self._arrived: list[Order] = []
        self._running: dict[Policy, _Running] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=f"sampling-{name}", daemon=True)
        self._thread.start()

    def submit(self, order: Order) -> None:
        with self._changed:
            if self._closed:
                raise stopping()
            self._arrived.append(order)
            self._changed.notify()

    def close(self) -> None:
        """Finish the turn that is running, and refuse the rest."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()
        for order in self._arrived:
            order.deliver(stopping())
        for policy in list(self._running):
            self._fail(policy, [], stopping())

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._arrived or self._running or self._closed)
                if self._closed:
                    return
            self._run_round()  # a call of its own, so that the idle thread keeps no evicted model alive
            if not self._running:
                trim_heap()

    def _run_round(self) -> None:
        with self._changed:
            arrived, self._arrived = self._arrived, []
        for policy in dict.fromkeys([*self._running, *(order.policy for order in arrived)]):
            orders = [order for order in arrived if order.policy is policy]
            try:
                self._take_turn(policy, orders)
            except Exception as error:  # were the thread to end, every later request would hang
                self._fail(policy, orders, _failure(error))
            finally:
                self._batcher.give_back()

    def _take_turn(self, policy: Policy, arrived: Sequence[Order]) -> None:
        self._let_scoring_go_first(policy)
        if policy not in self._running:
            pulse = partial(self._let_scoring_go_first, policy)
            scheduler = Scheduler(policy, self._token_budget, pulse=pulse, cache_tokens=self._cache_tokens)
            self._running[policy] = _Running(scheduler)
        scheduler, orders = self._running[policy].scheduler, self._running[policy].orders
        for order in arrived:
            for request in order.requests:
                orders[request] = order
                scheduler.add(request)
        for request in [request for request, order in orders.items() if order.abandoned]:
            scheduler.cancel(request)
            del orders[request]
        if orders:
            self._metrics.turns.inc()
            for progress in scheduler.advance():
                self._metrics.sampled_tokens.inc(len(progress.new_ids))
                self._metrics.replies.inc(progress.sample is not None)
                order = orders[progress.request] if progress.sample is None else orders.pop(progress.request)
                order.deliver(progress)
        if not orders:
            del self._running[policy]

    def _let_scoring_go_first(self, policy: Policy) -> None:
        self._batcher.give_back()
        # On a GPU a turn may compile or record a graph, and neither is safe beside a load.
        self._batcher.borrow(may_compile=policy.device.type != "cpu" or policy.attention == "flex")

    def _fail(self, policy: Policy, arrived: Sequence[Order], error: PrefloopError) -> None:
        """The replies share one cache, which a failed turn leaves in an unknown state."""
        running = self._running.pop(policy, None)
        for order in {*arrived, *(running.orders.values() if running else ())}:
            order.deliver(error)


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
