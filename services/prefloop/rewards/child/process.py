"""The caller's side of a child process."""

import json
import os
import re
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from prefloop.errors import Unavailable
from prefloop.rewards.child.output import Output

Stop = Callable[[], bool]
"""Whether the answer is no longer wanted."""

# A list of what passes, since a worker's environment holds keys under names that nobody can foresee.
_INHERITED = re.compile(
    r"LANG|LC_(ALL|CTYPE|COLLATE|NUMERIC|TIME)|TZ|LD_LIBRARY_PATH|PYTHONHOME|SSL_CERT_(FILE|DIR)|OMP_NUM_THREADS"
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_ENDING = re.compile(r"^ending: (memory|-?\d+)$", re.MULTILINE)
_MOST_PRINTED_MB = 64
_CHUNK_BYTES = 1 << 20
_POLL_SECONDS, _EXIT_SECONDS = 0.05, 10


@dataclass(eq=False)
class Failure(Exception):
    kind: Literal["raise", "misfit", "exit", "hang", "memory", "flood"]
    what: str
    """What the code did, as a verb phrase: "raised KeyError". For a misfit, whole sentences with the remedy."""
    stack: str = ""
    printed: str = ""
    index: int | None = None
    """The reply at fault, where the child can tell."""


class Child:
    """Starts at its first request, and again after a failure has ended it. For one thread at a time.

    `loader` is `module:function`. The child calls it with `arguments`, and then calls its result with each request.
    """

    def __init__(self, label: str, loader: str, arguments: Mapping[str, Any], memory_mb: int) -> None:
        self._load = {"loader": loader, "arguments": arguments}
        self._memory_mb = memory_mb
        self._output = Output(label)
        self._process: _Process | None = None

    def start(self, seconds: float, stop: Stop) -> None:
        """Unless it is running."""
        if self._process is not None:
            return
        try:
            self._process = _Process(self._memory_mb, self._output)
        except OSError as error:
            raise Unavailable(f"Its process cannot be started ({error}). Mend that, then resume the job.") from error
        try:
            self.ask(self._load, seconds, stop)
        except Failure:
            self.end()
            raise

    def ask(self, request: Mapping[str, Any], seconds: float, stop: Stop) -> Any:
        """Raises `Failure`, or `Unavailable` on `stop`."""
        assert self._process is not None, "Start it first."
        self._output.begin_call()
        try:
            answer = self._process.exchange(json.dumps(request).encode() + b"\n", seconds, stop)
        except BaseException:
            self.end()
            raise
        finally:
            self._output.end_call()
        if "failure" in answer:
            raise Failure(**answer["failure"], printed=self._output.tail())
        return answer["result"]

    def end(self) -> None:
        if self._process is not None:
            self._process.end()
            self._process = None


class _Process:
    def __init__(self, memory_mb: int, output: Output) -> None:
        self._memory_mb, self._output = memory_mb, output
        with ExitStack() as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="prefloop-reward-")).resolve()
            stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
            self._last_words = stack.enter_context(tempfile.TemporaryFile("a+b"))
            self._channel, theirs = map(stack.enter_context, socket.socketpair())
            shared = theirs.fileno(), self._last_words.fileno()
            numbers = map(str, (os.getpid(), *shared, memory_mb))
            self._warden = subprocess.Popen(
                [sys.executable, "-P", "-m", "prefloop.rewards.child.warden", *numbers],
                cwd=self._folder,
                env=_environment(self._folder),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=shared,
                start_new_session=True,  # Ctrl-C is for the caller
            )
            theirs.close()
            assert self._warden.stdout is not None
            self._printed = stack.enter_context(self._warden.stdout).fileno()
            self._resources = stack.pop_all()
        self._channel.setblocking(False)
        os.set_blocking(self._printed, False)
        self._is_stopped = False

    def exchange(self, request: bytes, seconds: float, stop: Stop) -> dict[str, Any]:
        """Nothing here blocks, since the child may stop reading or writing at any point."""
        deadline, unsent, answer = time.monotonic() + seconds, memoryview(request), bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(self._printed, selectors.EVENT_READ)
            selector.register(self._channel, selectors.EVENT_WRITE)
            while not answer.endswith(b"\n"):
                if stop():
                    raise Unavailable("The request was abandoned.")
                if time.monotonic() > deadline:
                    raise self._failure("hang", f"did not finish within {seconds:g} seconds")
                selector.select(_POLL_SECONDS)
                try:
                    if unsent:
                        if not (unsent := unsent[self._channel.send(unsent) :]):
                            selector.modify(self._channel, selectors.EVENT_READ)
                    elif data := self._channel.recv(_CHUNK_BYTES):
                        answer += data
                    else:
                        raise self._failure()
                except BlockingIOError:
                    if self._warden.poll() is not None:
                        raise self._failure() from None
                except ConnectionError:
                    raise self._failure() from None
                self._read_output()
                if self._output.size > _MOST_PRINTED_MB << 20:
                    raise self._failure("flood", f"printed over {_MOST_PRINTED_MB} MB in one call")
        try:
            return json.loads(answer)
        except ValueError:
            raise self._failure("exit", "wrote to a file descriptor that it had not opened") from None

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            self._output.add(os.read(self._printed, _CHUNK_BYTES))

    def _failure(self, kind: Literal["hang", "flood", "exit"] = "exit", what: str | None = None) -> Failure:
        """Ends the process. Without `what`, it has ended by itself, and its last words say how."""
        self._stop()
        self._read_output()
        self._last_words.seek(0)
        words = self._last_words.read(_CHUNK_BYTES).decode(errors="replace")
        stack, printed = self._stack(words), self._output.tail()
        ending = found[1] if (found := _ENDING.search(words)) else self._warden.returncode
        if ending == "memory":
            return Failure("memory", f"used over {self._memory_mb:,} MB of memory", stack, printed)
        status = int(ending)
        died = f"was killed by signal {-status} ({signal.strsignal(-status)})" if status < 0 else None
        return Failure(kind, what or died or f"exited with status {status}", stack, printed)

    def _stack(self, words: str) -> str:
        """What faulthandler wrote, outermost first, from the first frame in the working folder."""
        frames = [f'  File "{file}", line {line}, in {name}' for file, line, name in reversed(_FRAME.findall(words))]
        folder = f"{self._folder}{os.sep}"
        first = next((place for place, frame in enumerate(frames) if folder in frame), len(frames))
        return "\n".join(frames[first:]).replace(folder, "")

    def _stop(self) -> None:
        if self._is_stopped:
            return
        self._is_stopped = True
        self._warden.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._warden.wait(_EXIT_SECONDS)
        if self._warden.returncode != 0:  # it has not done its work
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._warden.pid, signal.SIGKILL)
            self._warden.wait()

    def end(self) -> None:
        self._stop()
        self._resources.close()


def _environment(folder: Path) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)} | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path if path),
        "PYTHONHASHSEED": "0",  # so that a resumed job walks a set in the same order
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
    }
