"""What a worker tells a trainer about starting vLLM."""

import shlex
import shutil
from pathlib import Path

from prefloop.errors import InvalidInput
from prefloop.spec.records import Device
from prefloop_worker.protocol import VllmLaunch
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.hardware import gpu_names

_REMEDY = "Set it to a command such as `/opt/vllm/bin/vllm serve`, or remove it."


def vllm_launch(settings: WorkerSettings, devices: list[Device]) -> VllmLaunch | None:
    """None on a worker without vLLM."""
    try:
        command = shlex.split(settings.vllm_command or "")
    except ValueError as error:
        raise InvalidInput(f"PREFLOOP_VLLM_COMMAND cannot be split into words ({error}). {_REMEDY}") from error
    if not command:
        return None
    if (program := shutil.which(command[0])) is None:
        raise InvalidInput(f"PREFLOOP_VLLM_COMMAND starts with {command[0]}, which is no program here. {_REMEDY}")
    serve = ["serve"] if Path(program).name == "vllm" and "serve" not in command else []
    return VllmLaunch(
        command=[str(Path(program).absolute()), *serve, *command[1:]],
        gpus=gpu_names(devices),
        start_seconds=settings.vllm_start_seconds,
        stall_seconds=settings.vllm_stall_seconds,
    )
