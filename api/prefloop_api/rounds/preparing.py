"""Sampling the pairs of new rounds, in the background. All progress is in the database, so any API process goes on."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool

from fastapi import FastAPI

from prefloop.client.scoring import RewardClient
from prefloop.errors import PrefloopError, Unauthorized, Unavailable
from prefloop.jobs.rounds.batches import BATCH_PROMPTS, LEASE_SECONDS, Batch, Draft, claim_batch, hold, store_batch
from prefloop.jobs.store import Store
from prefloop_api.reward_key import KEY_REFUSED
from prefloop_api.rounds.sampling import sample_batch

_POLL_SECONDS = 0.5
_PASSING_CODES = ("unavailable", "stopping")

logger = logging.getLogger(__name__)


@contextmanager
def preparing_rounds(app: FastAPI) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=_loop, args=(app.state.store, app.state.rewards, stop), name="rounds", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _loop(store: Store, rewards: RewardClient, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            if batch := claim_batch(store):
                _prepare(store, rewards, batch, stop)
                continue
        except Unavailable:
            pass  # the reconciler has said that the database is down
        except Exception:
            logger.exception("Preparing a round failed.")
        stop.wait(_POLL_SECONDS)


class _Abandoned(Exception):
    """The API is stopping, or the round was closed or deleted."""


class _Leaseholder:
    """Waits for calls to the reward server, and renews the round's lease meanwhile."""

    def __init__(self, store: Store, round_id: str, stop: threading.Event) -> None:
        self._store, self._round_id, self._stop = store, round_id, stop
        self._renewed_at = time.monotonic()

    def map(self, call: Callable[[Draft], PrefloopError | None], drafts: list[Draft]) -> list[PrefloopError | None]:
        with ThreadPool(BATCH_PROMPTS) as pool:  # its threads are daemons, so an API that stops waits for no reply
            calls = pool.map_async(call, drafts, chunksize=1)
            while not calls.ready():
                self._renew()
                calls.wait(_POLL_SECONDS)
            return calls.get()

    def _renew(self) -> None:
        if self._stop.is_set():
            hold(self._store, self._round_id, 0)
            raise _Abandoned
        if time.monotonic() - self._renewed_at > LEASE_SECONDS / 4:
            if not hold(self._store, self._round_id):
                raise _Abandoned
            self._renewed_at = time.monotonic()


def _prepare(store: Store, rewards: RewardClient, batch: Batch, stop: threading.Event) -> None:
    try:
        done, errors = sample_batch(rewards, batch, _Leaseholder(store, batch.round_id, stop).map)
    except (_Abandoned, Unavailable):  # whoever takes the lease next samples this batch again
        return
    except Exception:  # or the round would show no progress, and no cause
        logger.exception("Sampling for %s failed.", batch.round_id)
        done, errors = [], [PrefloopError("Sampling met an unexpected error. The API's log has the details.")]
    # An error in the middle of a stream has only its code to say that it may pass.
    lasting = [error for error in errors if not isinstance(error, Unavailable) and error.code not in _PASSING_CODES]
    cause = _cause((lasting or errors)[0]) if errors else None
    store_batch(store, batch.round_id, done, error=cause, fatal=bool(lasting))


def _cause(error: PrefloopError) -> str:
    return KEY_REFUSED if isinstance(error, Unauthorized) else error.message
