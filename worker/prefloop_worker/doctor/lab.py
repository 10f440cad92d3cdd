"""What a check works with, and running one."""

import os
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from pydantic import BaseModel

from prefloop.errors import PrefloopError
from prefloop.settings import Settings
from prefloop.spec.records import Device
from prefloop_worker.doctor.checks import Check, Failed, Result, Skipped, Status
from prefloop_worker.failures import error_line
from prefloop_worker.protocol import VllmLaunch
from prefloop_worker.supervisor.hardware import is_gpu

_TRACEBACK_FRAMES = 8


class Lab(BaseModel):
    folder: Path
    """Holds all that the checks write, and is removed after them."""
    devices: list[Device]
    chosen: bool
    """Whether PREFLOOP_DEVICES named the devices."""
    timeout_seconds: float
    vllm: VllmLaunch | None = None
    """On the second device."""

    @property
    def on_gpu(self) -> bool:
        return is_gpu(self.devices[0])

    @property
    def settings(self) -> Settings:
        """The operator's, but with a home of its own."""
        return Settings(
            home=self.folder, storage_url="home", keys_file=self.folder / "keys.json", model_dirs=[self.folder]
        )


def rank() -> int:
    return int(os.environ.get("RANK", "0"))


def find_function(check: Check) -> Callable[..., str]:
    return resolve_name(f"{__package__}.{check.function}")


def run_check(check: Check, lab: Lab) -> Result:
    started, log = time.monotonic(), ""
    status: Status = "failed"
    try:
        detail, status = find_function(check)(lab, *check.arguments), "passed"
    except Skipped as reason:
        detail, status = str(reason), "skipped"
    except (Failed, PrefloopError) as fault:
        detail = str(fault)
    except Exception as error:
        detail, log = error_line(error), traceback.format_exc(-_TRACEBACK_FRAMES, chain=False)
    return Result(name=check.name, status=status, detail=detail, seconds=round(time.monotonic() - started, 1), log=log)
