"""Running attempts on several CPU processes under torchrun. One launch runs them all, since starting is slow."""

import json
import os
import subprocess
import sys
from pathlib import Path

from pydantic import TypeAdapter

from prefloop.importing import importing_libraries
from prefloop.settings import Settings
from prefloop_worker.protocol import Report, Task

_REPORTS = TypeAdapter(list[Report])


def run_on_ranks(attempts, ranks=2, module=__name__):
    """Run `training.attempt(...)`s in order, and fill in their reports."""
    settings = attempts[0].settings
    plan = settings.home.parent / f"ranks-{attempts[0].task.job_id}-{attempts[0].task.attempt}.json"
    tasks = [[each.task.model_dump(mode="json"), each.stop_after] for each in attempts]
    plan.write_text(json.dumps({"settings": settings.model_dump(mode="json"), "tasks": tasks}))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, f"--nproc-per-node={ranks}", "-m", module, str(plan)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stderr[-8000:]
    for index, each in enumerate(attempts):
        each.reports = _REPORTS.validate_json(plan.with_suffix(f".{index}").read_bytes())
    return attempts


def run_plan(plan):
    with importing_libraries():
        from tests.support.training import Attempt

    document = json.loads(plan.read_text())
    settings = Settings(**document["settings"])
    for index, (task, stop_after) in enumerate(document["tasks"]):
        done = Attempt(Task.model_validate(task), settings, stop_after).run()
        if done.reports:
            plan.with_suffix(f".{index}").write_bytes(_REPORTS.dump_json(done.reports))


if __name__ == "__main__":
    run_plan(Path(sys.argv[1]))
    os._exit(0)  # as the trainer does: a thread of torch's that outlives the interpreter can abort the process
