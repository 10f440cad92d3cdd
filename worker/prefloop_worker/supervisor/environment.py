"""The environment that a trainer starts in."""

import os
import re

from pydantic import SecretStr

from prefloop.settings import Settings
from prefloop.spec.jobs import JobSpec
from prefloop.spec.records import Device
from prefloop_worker.supervisor.hardware import is_gpu, usable_cores

# A trainer may run a model's own code, and has no business with the database or the broker.
_WITHHELD = re.compile(r"(PREFLOOP_)?(DATABASE|BROKER)_|(POSTGRES|REDIS|REDISCLI|CELERY)_|PG[A-Z]+$", re.IGNORECASE)


def trainer_environment(settings: Settings, spec: JobSpec, devices: list[Device]) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not _WITHHELD.match(name)}
    for field in Settings.model_fields:
        environment[f"PREFLOOP_{field.upper()}"] = _as_text(getattr(settings, field))
    gpus = [device.id.removeprefix("cuda:") for device in devices if is_gpu(device)]
    environment |= {"CUDA_VISIBLE_DEVICES": ",".join(gpus), "PYTHONUNBUFFERED": "1", "PYTHONSAFEPATH": "1"}
    environment.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if len(devices) > 1:
        environment.setdefault("OMP_NUM_THREADS", str(max(1, usable_cores() // len(devices))))
    if not gpus and any(spec.reward_specs()):
        # Threads that spin while they wait for scores take the cores from a reward server on the same machine.
        environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    return environment


def _as_text(value: object) -> str:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "" if value is None else str(value)
