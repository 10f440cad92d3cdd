"""A process that runs checks as they are asked for: `python -m prefloop_worker.doctor.rank FOLDER`, on every rank."""

import faulthandler
import os
import resource
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from prefloop.files import write_record
from prefloop_worker.doctor.checks import CHECKS
from prefloop_worker.doctor.lab import Lab, find_function, rank, run_check
from prefloop_worker.importing import importing_libraries

LAB_FILE = "lab.json"
START_SECONDS = 300
"""For importing torch and transformers, from a cold disk."""


def main(folder: Path) -> NoReturn:
    """The file `<name>.asked` asks for a check, and `<name>.<rank>.json` answers."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    lab, parent = Lab.model_validate_json((folder / LAB_FILE).read_bytes()), os.getppid()
    stacks = (folder / f"{rank()}.stack").open("w")
    faulthandler.enable(stacks, all_threads=False)
    done: set[str] = set()
    while folder.exists() and os.getppid() == parent:
        for name in {file.stem for file in folder.glob("*.asked")} - done:
            # The timer is a native thread, so it also ends a process that is stuck in CUDA or NCCL, and says where.
            faulthandler.dump_traceback_later(START_SECONDS, exit=True, file=stacks)
            # The check meets the same error, and reports it.
            with suppress(Exception), nullcontext() if done else importing_libraries():
                find_function(CHECKS[name])
            faulthandler.dump_traceback_later(lab.timeout_seconds, exit=True, file=stacks)
            write_record(folder / f"{name}.{rank()}.json", run_check(CHECKS[name], lab))
            faulthandler.dump_traceback_later(START_SECONDS + lab.timeout_seconds, exit=True, file=stacks)
            done.add(name)
        time.sleep(0.05)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
