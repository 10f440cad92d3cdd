"""A contender's process: `python -m benchmarks.compare.contender MODULE PLAN RESULTS`."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.compare.plan import BenchmarkError, Plan, Result

_RESULTS = TypeAdapter(list[Result])
_ROOT = Path(__file__).parents[2]
_STDERR = 2
QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TQDM_DISABLE": "1",
    "TRL_EXPERIMENTAL_SILENCE": "1",
    "PYTHONWARNINGS": "ignore",
}


def run_contender(module: str, plan: Plan, python: str = sys.executable) -> list[Result]:
    """`module`'s `measure(plan)`, in a new process. What that prints goes to stderr, and stdout keeps to the table."""
    plan_file, results_file = plan.scratch / "plan.json", plan.scratch / "results.json"
    plan_file.write_text(plan.model_dump_json())
    environment = QUIET | dict(os.environ)
    if module == "prefloop_training" and plan.terms.device == "cpu":  # as the platform starts a trainer
        from prefloop.machine import cpu_training_variables  # a peer's environment may lack Prefloop

        environment |= cpu_training_variables(environment)
        if plan.terms.work == "ppo":
            environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if plan.terms.device == "cuda":  # transformers' Trainer would spread over all of them
        environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    command = [python, "-m", "benchmarks.compare.contender", module, str(plan_file), str(results_file)]
    if code := subprocess.run(command, cwd=_ROOT, env=environment, stdout=_STDERR).returncode:
        raise BenchmarkError(f"The contender {module} ended with status {code}. Its output is above.")
    return _RESULTS.validate_json(results_file.read_bytes())


def main(module: str, plan_file: str, results_file: str) -> None:
    plan = Plan.model_validate_json(Path(plan_file).read_text())
    try:
        results = importlib.import_module(f"benchmarks.compare.{module}").measure(plan)
    except BenchmarkError as error:
        sys.exit(f"Error: {error}")
    Path(results_file).write_bytes(_RESULTS.dump_json(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
