"""vLLM's processes: their environment, their log, and making sure that none outlives the trainer."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from prefloop.errors import TrainingError
from prefloop.spec.train import MOST_STOP_STRINGS
from prefloop_worker.protocol import VllmLaunch

HOST = "127.0.0.1"

# A list of what passes, since a worker's environment holds keys, and the trainer's would tell vLLM that it is a rank.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TMPDIR|CC|CXX|XDG_CACHE_HOME|HF_HOME|TORCHINDUCTOR_CACHE_DIR|OMP_NUM_THREADS"
    r"|(LC|LD|CUDA|NVIDIA|NCCL|TRITON|FLASHINFER|VLLM)_(?!(.*_)?(KEY|TOKEN|SECRET|PASSWORD)$).*"
)
# It leads vLLM's process group. Its input ends when the trainer does, however that happens.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"]
_ERROR = re.compile(r"\b\w*(Error|Exception): .*|\berror: .*")
# What the server says after its engine has told the cause.
_ECHO = re.compile(r"See root cause|initialization failed|EngineDeadError")
_LONGEST_LINE_BYTES = 1 << 16
_GRACE_SECONDS, _EXIT_SECONDS = 5, 30


def environment(launch: VllmLaunch, *, adapters: bool) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    return inherited | {
        # vLLM compiles kernels with tools of its own environment.
        "PATH": os.pathsep.join([str(Path(launch.command[0]).parent), inherited.get("PATH", os.defpath)]),
        "CUDA_VISIBLE_DEVICES": ",".join(launch.gpus),
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING" if adapters else "VLLM_SERVER_DEV_MODE": "1",
        "VLLM_MAX_STOP_STRINGS": str(MOST_STOP_STRINGS),
        "VLLM_HOST_IP": HOST,
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONSAFEPATH": "1",
    }


def _naming(command: list[str], model: Path) -> list[str]:
    """`vllm serve` takes the model as its next word, and the server's module as a flag."""
    if "serve" not in command:
        return [*command, "--model", str(model)]
    place = command.index("serve") + 1
    return [*command[:place], str(model), *command[place:]]


class VllmProcess:
    """The server and all that it starts, in a process group of their own, which can be ended without the trainer."""

    def __init__(self, launch: VllmLaunch, model: Path, flags: list[str], *, adapters: bool) -> None:
        with socket.socket() as probe:
            probe.bind((HOST, 0))
            port = probe.getsockname()[1]
        self.url = f"http://{HOST}:{port}"
        self._error = ""
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, env={}, process_group=0)
        try:
            self._server = subprocess.Popen(
                [*_naming(launch.command, model), *flags, "--host", HOST, "--port", str(port)],
                env=environment(launch, adapters=adapters),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=self._guard.pid,
            )
        except OSError as error:
            self._guard.communicate()
            message = f"vLLM cannot be started ({error}). Correct PREFLOOP_VLLM_COMMAND, then resume the job."
            raise TrainingError(message, code="vllm_failed") from error
        self.pid = self._server.pid
        self._copier = threading.Thread(target=self._copy_log, name="vllm-log", daemon=True)
        self._copier.start()

    def exit_code(self) -> int | None:
        return self._server.poll()

    def last_words(self) -> str:
        """Of a server that has exited."""
        self._copier.join(1)
        code = self._server.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return f"{how} ({self._error})" if self._error and code > 0 else how

    def end(self) -> None:
        """It is asked first, so that it can delete its shared memory."""
        for how, seconds in ((signal.SIGTERM, _GRACE_SECONDS), (signal.SIGKILL, _EXIT_SECONDS)):
            with suppress(ProcessLookupError):
                os.killpg(self._guard.pid, how)
            # The pipe ends with the last process that holds it, and the next server will want the memory of all.
            self._copier.join(seconds)
        self._guard.communicate()
        self._server.wait()

    def _copy_log(self) -> None:
        assert self._server.stdout is not None
        with self._server.stdout as output:
            while data := output.readline(_LONGEST_LINE_BYTES):
                line = data.decode(errors="replace").rstrip()
                if (found := _ERROR.search(line)) and not (self._error and _ECHO.search(line)):
                    self._error = found[0][:400].rstrip(".")
                with suppress(OSError, ValueError):
                    sys.stderr.write(f"[vllm] {line}\n")
