"""Starting a trainer, keeping its output, and making sure that nothing of it is left."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil
from pydantic import ByteSize, SecretStr

from prefloop.logs import redact
from prefloop.machine import cpu_training_variables, cuda_variables
from prefloop.settings import Settings
from prefloop.spec.jobs import JobSpec
from prefloop.spec.records import Device
from prefloop_worker.protocol import Task
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.channel import Channel
from prefloop_worker.supervisor.hardware import gpu_names, is_gpu, usable_cores
from prefloop_worker.supervisor.network import Meeting
from prefloop_worker.supervisor.outcomes import Crashed

TRAINER_MODULE = "prefloop_worker.trainer"

_LONGEST_LINE_BYTES = 1 << 20
# A trainer may run a model's own code, and has no business with the database, the broker or notifications.
_WITHHELD = re.compile(
    r"(PREFLOOP_)?(DATABASE|BROKER)_|(POSTGRES|REDIS|REDISCLI|CELERY)_|PG[A-Z]+$|PREFLOOP_(ALLOWED_)?NOTIFY_",
    re.IGNORECASE,
)
_OUTSIDE_KEYS = "PREFLOOP_OUTSIDE_REWARD_KEYS"


class TrainerProcess:
    """This node's ranks."""

    def __init__(
        self,
        task: Task,
        settings: WorkerSettings,
        devices: list[Device],
        log: Path,
        module: str,
        meeting: Meeting | None = None,
    ) -> None:
        self.task, self.devices = task, devices
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
        self._oom_kills = _oom_kills()
        spec = task.spec.model_copy(update={"notify": None})  # a chat tool's URL is a key to its channel
        self.channel = Channel(task.model_copy(update={"spec": spec}), len(devices))
        environment = trainer_environment(settings, task.spec, devices)
        if meeting:  # each library would otherwise pick an interface by itself, and gloo often picks loopback
            environment = {
                "GLOO_SOCKET_IFNAME": meeting.own.interface,
                "NCCL_SOCKET_IFNAME": f"={meeting.own.interface}",
            } | environment
        try:
            self._process = subprocess.Popen(
                [
                    *python_on_ranks(len(devices), meeting),
                    "-m",
                    module,
                    str(self.channel.path),
                    str(settings.lease_seconds),
                ],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C reaches only the worker, which then stops the trainer in order
            )
        except OSError:
            self.channel.close()
            raise
        self._copier = threading.Thread(target=_copy_log, args=(self._process.stdout, log), name="log", daemon=True)
        self._copier.start()

    def exit_code(self) -> int | None:
        return self._process.poll()

    def crash(self) -> Crashed:
        """Why it died, as far as can be told. The kernel's count is the only sign that it killed for memory."""
        code, is_alone = self.exit_code(), self.task.spec.resources.ranks == 1
        if (code == -signal.SIGKILL or not is_alone) and _oom_kills() > self._oom_kills:
            budget = self.task.budget_in_force("cuda" if is_gpu(self.devices[0]) else "cpu")
            return Crashed("out_of_memory", "The system killed the trainer for lack of memory.", budget)
        if not is_alone:
            return Crashed("trainer_crashed", "One of the trainer's processes died.")
        cause = f"exited with status {code}"
        with suppress(ValueError):
            cause = f"was killed by {signal.Signals(-(code or 0)).name}"
        return Crashed("trainer_crashed", f"The trainer {cause}.")

    def end(self) -> None:
        end_process(self._process)
        self.channel.close()
        self._copier.join(5)  # the pipe ends with the last process that holds it


def end_process(process: subprocess.Popen[bytes]) -> None:
    """Kill a process that leads its group, and all that it started: torchrun's ranks are in groups of their own."""
    if process.poll() is None:
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        process.wait()


def python_on_ranks(ranks: int, meeting: Meeting | None = None) -> list[str]:
    if meeting:
        launch = meeting.launch
        options = [f"--nnodes={launch.task.spec.resources.nodes}", f"--node-rank={meeting.node}"]
        options += [f"--master-addr={launch.address}", f"--master-port={launch.torchrun_port}"]
        options += [f"--local-addr={meeting.own.ip}"]
    elif ranks > 1:
        options = ["--standalone", "--local-addr=127.0.0.1"]
    else:
        return [sys.executable]
    return [sys.executable, "-m", "torch.distributed.run", *options, f"--nproc-per-node={ranks}", "--max-restarts=0"]


def _copy_log(output: IO[bytes], log: Path) -> None:
    with output:
        while line := output.readline(_LONGEST_LINE_BYTES):
            # On a full disk the line is lost, but the trainer goes on to report the full disk.
            with suppress(OSError), log.open("ab") as file:
                file.write(redact(line.decode(errors="replace")).encode())


def _oom_kills() -> int:
    for counters in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):  # this container's, or else the machine's
        with suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)", Path(counters).read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def child_environment(settings: Settings) -> dict[str, str]:
    """For a process that loads models."""
    environment = {name: value for name, value in os.environ.items() if not _WITHHELD.match(name)}
    for field in Settings.model_fields:
        environment[f"PREFLOOP_{field.upper()}"] = _as_text(getattr(settings, field))
    environment[_OUTSIDE_KEYS] = ""
    environment.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    return environment | {"PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1"}


def device_environment(settings: Settings, devices: list[Device]) -> dict[str, str]:
    """For processes that compute on `devices`, one on each, and see no other GPU."""
    gpus = gpu_names(devices)
    environment = child_environment(settings) | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    if gpus:
        environment |= cuda_variables(environment)
    if len(devices) > 1:
        environment.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // len(devices))))
    return environment


def trainer_environment(settings: Settings, spec: JobSpec, devices: list[Device]) -> dict[str, str]:
    environment = device_environment(settings, devices)
    named = {reward.url.rstrip("/") for _, reward in spec.reward_specs() if reward.url}
    environment[_OUTSIDE_KEYS] = ",".join(f"{url}={key}" for url, key in settings.keys_by_url().items() if url in named)
    if any(map(is_gpu, devices)):
        return environment
    if spec.vllm_devices() or any(reward.source in ("model", "llm") for _, reward in spec.reward_specs()):
        # Threads that spin while they wait take the cores from a reward server or a vLLM on the same machine.
        # Without one they should spin: waking them for each small matmul can double the time of sampling.
        environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return environment | cpu_training_variables(environment)


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, ByteSize):
        return str(int(value))
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "" if value is None else str(value)
