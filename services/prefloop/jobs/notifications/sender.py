"""Sends what is due, with a thread for each URL, so that a slow receiver holds up only its own notifications."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from prefloop.errors import Forbidden, Unavailable
from prefloop.jobs.db.database import AnyRow
from prefloop.jobs.notifications.body import notification_body
from prefloop.jobs.notifications.claims import Schedule, claim, due_urls, record_delivery, record_failure
from prefloop.jobs.notifications.request import Failure, post
from prefloop.jobs.store import Store

MOST_REQUESTS_TO_A_HOST = 8
# Lets an answer that is on its way be recorded, so that a restart seldom sends anything twice.
_PARTING_SECONDS = 0.5

logger = logging.getLogger(__name__)


@contextmanager
def sending_notifications(store: Store, schedule: Schedule | None = None) -> Iterator[None]:
    """A request that still hangs when the block ends is left behind, and tried again once its claim runs out."""
    sender = _Sender(store, schedule or Schedule())
    polling = threading.Thread(target=sender.poll, name="notifications", daemon=True)
    polling.start()
    try:
        yield
    finally:
        sender.stop.set()
        parting = time.monotonic() + _PARTING_SECONDS
        polling.join(_PARTING_SECONDS)
        for thread in list(sender.threads.values()):
            thread.join(max(0, parting - time.monotonic()))


class _Sender:
    def __init__(self, store: Store, schedule: Schedule) -> None:
        self._store, self._schedule = store, schedule
        self.stop = threading.Event()
        self.threads: dict[str, threading.Thread] = {}

    def poll(self) -> None:
        while not self.stop.is_set():
            with _surviving():
                self._start_threads()
            self.stop.wait(self._schedule.poll_seconds)

    def _start_threads(self) -> None:
        self.threads = {url: thread for url, thread in self.threads.items() if thread.is_alive()}
        busy = Counter(urlsplit(url).netloc for url in self.threads)
        for url, overdue_seconds in sorted(due_urls(self._store).items(), key=lambda due: -due[1]):
            host = urlsplit(url).netloc
            if url in self.threads or busy[host] >= MOST_REQUESTS_TO_A_HOST:
                continue
            # A service whose settings forbid it gives the others time, before it records that as a failed try.
            if self._may_send(url) or overdue_seconds > self._schedule.claim_seconds:
                thread = threading.Thread(target=self._drain, args=(url,), name="notification", daemon=True)
                thread.start()
                self.threads[url] = thread
                busy[host] += 1

    def _may_send(self, url: str) -> bool:
        try:
            self._store.settings.require_notify(url)
        except Forbidden:
            return False
        return True

    def _drain(self, url: str) -> None:
        with _surviving():
            while not self.stop.is_set() and (claimed := claim(self._store, url, self._schedule)):
                if failure := self._try(claimed):
                    record_failure(self._store, claimed, failure, self._schedule)
                    return  # a receiver in trouble gets no burst
                record_delivery(self._store, claimed)

    def _try(self, claimed: AnyRow) -> Failure | None:
        try:
            secret = self._store.settings.require_notify(claimed.url)
            body = notification_body(claimed).model_dump_json()
            return post(claimed.url, claimed.webhook_id, body, secret, self._schedule.deadline_seconds)
        except Forbidden as error:
            return Failure(error.message)
        except Exception as error:  # such as a bad proxy setting. Its text may hold the URL
            return Failure(f"The request could not be made ({type(error).__name__}).")


@contextmanager
def _surviving() -> Iterator[None]:
    try:
        yield
    except Unavailable:
        pass  # the reconciler says so, and the outbox keeps what was not recorded as delivered
    except Exception as error:  # a database's error may quote a row, and so a URL
        logger.error("Sending notifications failed (%s).", type(error).__name__)
