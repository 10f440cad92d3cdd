"""Runs chat templates in small child processes, where one that loops or allocates without end can be stopped.

Every template counts as untrusted: a hub model's is as much the user's choice as one in a spec.
"""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from prefloop.errors import InvalidInput, Unavailable
from prefloop.rendering.templates import sandbox_process

MAX_PROCESSES = 4


class Chat(NamedTuple):
    messages: list[dict[str, Any]]
    add_generation_prompt: bool
    variables: dict[str, Any] = {}
    """For this chat alone."""


def plain_chat(turns: Iterable[tuple[str, str]], add_generation_prompt: bool) -> Chat:
    """From each message's role and content."""
    return Chat([{"role": role, "content": content} for role, content in turns], add_generation_prompt)


class TemplateFailed(InvalidInput):
    code = "template_failed"

    def __init__(self, cause: str) -> None:
        self.cause = cause.encode(errors="backslashreplace").decode().rstrip(".")
        super().__init__(
            f"The chat template failed: {self.cause}. Change the messages to suit it, or use another `model.format`."
        )


class _Process:
    def __init__(self) -> None:
        environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        self._process = subprocess.Popen(
            [sys.executable, "-P", sandbox_process.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"PYTHONPATH": os.pathsep.join(path for path in sys.path if path)},
            start_new_session=True,  # Ctrl-C is for the parent, which may render more while it shuts down
        )

    def ask(self, request: bytes) -> bytes | None:
        """The answer, or None if the process has ended."""
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
        except BrokenPipeError:
            return None
        answer = self._process.stdout.readline()
        return answer if answer.endswith(b"\n") else None

    def close(self) -> int:
        """End the process, and return its exit status."""
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process:
            pass
        return self._process.wait()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[_Process] = []
        self._slots = threading.Semaphore(MAX_PROCESSES)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def ask(self, request: bytes) -> bytes:
        with self._slots:
            # An idle process may have been killed from outside, so a fresh one gets a second try.
            for start in (self._take, _Process):
                process, answer = start(), None
                try:
                    answer = process.ask(request)
                finally:
                    status = process.close() if answer is None else 0
                if answer is not None:
                    self._idle.append(process)
                    return answer
                if status == -signal.SIGPROF:
                    raise TemplateFailed("it ran for too long")
        raise Unavailable(f"The process that runs chat templates ended with status {status}. Try again.")

    def _take(self) -> _Process:
        try:
            return self._idle.pop()
        except IndexError:
            return _Process()


_pool = _Pool()
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.reset)


def run_template(template: str, variables: Mapping[str, object], chats: Sequence[Chat]) -> list[str]:
    """Each chat as text. Safe to call from several threads."""
    if not chats:
        return []
    request = json.dumps({"template": template, "variables": variables, "chats": chats})
    answer = json.loads(_pool.ask(request.encode() + b"\n"))
    if "error" in answer:
        raise TemplateFailed(answer["error"])
    return answer["texts"]
