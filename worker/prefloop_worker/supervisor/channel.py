"""The supervisor's end of the connections to a trainer's ranks."""

import json
import logging
import queue
import selectors
import shutil
import socket
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from prefloop_worker.protocol import Report, Task
from prefloop_worker.watchdog import HEARTBEAT

_TICK_SECONDS = 0.1
_REPORT: TypeAdapter[Report] = TypeAdapter(Report)

logger = logging.getLogger(__name__)


@dataclass
class _Rank:
    unread: bytearray = field(default_factory=bytearray)
    listening: bool = False
    commands_sent: int = 0


class Channel:
    """Runs in a thread of its own, so that heartbeats go on and reports are taken while the database is slow."""

    def __init__(self, task: Task, ranks: int) -> None:
        self._task_line = json.dumps(task.model_dump(mode="json")).encode() + b"\n"
        self._expected = ranks
        short_enough = len(tempfile.gettempdir()) < 60  # a socket's path has about 100 bytes
        self.path = Path(tempfile.mkdtemp(prefix="prefloop-", dir=None if short_enough else "/tmp"), "trainer")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.path))
        self._listener.listen(ranks)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._ranks: dict[socket.socket, _Rank] = {}
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._commands = b""
        self._closing = False
        self.ranks_gone = 0
        self._thread = threading.Thread(target=self._serve, name="channel", daemon=True)
        self._thread.start()

    def command(self, command: bytes) -> None:
        """Send to every rank, also to one that has yet to connect."""
        self._commands += command

    def receive(self, timeout_seconds: float) -> list[Report]:
        reports = []
        with suppress(queue.Empty):
            reports.append(self._reports.get(timeout=timeout_seconds))
            while True:
                reports.append(self._reports.get_nowait())
        return reports

    def close(self) -> None:
        """Makes the watchdogs end their ranks. What the ranks had sent by then can still be received."""
        self._closing = True
        self._thread.join()
        for connection in [self._listener, *self._ranks]:
            connection.close()
        self._selector.close()
        shutil.rmtree(self.path.parent, ignore_errors=True)

    def _serve(self) -> None:
        next_beat = 0.0
        while not self._closing:
            self._poll(_TICK_SECONDS)
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + _TICK_SECONDS
                self._beat()
        for _ in range(100):  # bounded, as a rank that is still alive may never fall silent
            if not self._poll(0):
                break

    def _poll(self, timeout_seconds: float) -> bool:
        ready = self._selector.select(timeout_seconds)
        for key, _ in ready:
            if key.data is None:
                self._accept()
            else:
                self._read(key.data)
        return bool(ready)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        connection.settimeout(30)
        with suppress(OSError):  # reading then finds that it is gone
            connection.sendall(self._task_line)
        connection.setblocking(False)
        self._ranks[connection] = _Rank()
        self._selector.register(connection, selectors.EVENT_READ, connection)
        if len(self._ranks) + self.ranks_gone == self._expected:
            shutil.rmtree(self.path.parent, ignore_errors=True)  # now, so that a killed worker leaves nothing

    def _read(self, connection: socket.socket) -> None:
        rank = self._ranks[connection]
        try:
            received = connection.recv(1 << 20)
        except OSError:
            received = b""
        if not received:
            self._selector.unregister(connection)
            connection.close()
            del self._ranks[connection]
            self.ranks_gone += 1
            return
        rank.listening = True
        *lines, rank.unread = (rank.unread + received).split(b"\n")
        for line in filter(None, lines):
            try:
                self._reports.put(_REPORT.validate_python(json.loads(line, parse_constant=lambda _: None)))
            except ValueError:
                logger.exception("The trainer sent a report that cannot be read.")

    def _beat(self) -> None:
        for connection, rank in self._ranks.items():
            if rank.listening:
                commands = self._commands
                with suppress(OSError):  # it is frozen or gone, which the supervisor finds out by other means
                    connection.send(commands[rank.commands_sent :] + HEARTBEAT)
                    rank.commands_sent = len(commands)
