"""Celery's part: a message that tells a worker to look in the database. It may be lost or come twice."""

import logging
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import Celery

from prefloop.errors import InvalidInput
from prefloop.jobs.settings import JobSettings

WAKE_TASK = "prefloop.wake"

logger = logging.getLogger(__name__)


def queue_name(devices: int) -> str:
    """Jobs of each size have a queue, so that a wake-up reaches a worker that can take the job."""
    return f"prefloop.devices-{devices}"


def create_celery(settings: JobSettings) -> Celery:
    url = settings.broker_url.get_secret_value() if settings.broker_url else _embedded_url(settings)
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND"):
        os.environ.pop(name, None)  # another program's, which Celery would put before our settings
    app = Celery("prefloop", set_as_current=False, fixups=[])
    app.conf.update(
        broker_url=url,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        task_default_queue=queue_name(1),
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
        **_transport_settings(url),
    )
    return app


def _embedded_url(settings: JobSettings) -> str:
    settings.broker_file.parent.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", "The ``noload`` loader strategy")  # kombu's own tables, and no user's concern
    return f"sqla+sqlite:///{settings.broker_file}"


def _transport_settings(url: str) -> dict[str, Any]:
    if url.startswith("sqla+sqlite:"):
        # Here only a late acknowledgement keeps a busy worker from taking another worker's wake-up.
        return {"task_acks_late": True, "broker_transport_options": {"connect_args": {"timeout": 10}}}
    if url.startswith(("redis://", "rediss://")):
        # Here a late one would hand the message out again after the visibility timeout.
        options = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}
        return {"task_acks_late": False, "worker_disable_prefetch": True, "broker_transport_options": options}
    raise InvalidInput("PREFLOOP_BROKER_URL must be redis://host:port/0, or be left out for the embedded broker.")


class Broker:
    def __init__(self, settings: JobSettings) -> None:
        self.celery = create_celery(settings)
        self._sender = ThreadPoolExecutor(1, thread_name_prefix="wake")
        self._down_until = 0.0

    def wake(self, devices: int) -> None:
        """Ask a worker with that many devices to look for a job. Returns at once, and never fails."""
        self._sender.submit(self._send, devices)

    def declare(self, devices: int) -> None:
        """Create the queues, which in SQLite fails when two processes do it at the same moment."""
        with self.celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for count in range(1, devices + 1):
                self.celery.amqp.queues[queue_name(count)](connection.default_channel).declare()

    def close(self) -> None:
        self._sender.shutdown()
        self.celery.close()

    def _send(self, devices: int) -> None:
        if time.monotonic() < self._down_until:
            return
        try:
            with self.celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
                self.celery.send_task(WAKE_TASK, queue=queue_name(devices), connection=connection, ignore_result=True)
        except Exception as error:  # each transport has its own errors, and the reconciler sends again after any
            self._down_until = time.monotonic() + 1
            logger.warning("A wake-up could not be sent, and will be sent again: %s", error)
