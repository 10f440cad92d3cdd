"""`python -m prefloop_worker.doctor`, which `prefloop doctor` runs."""

import argparse
import json
import signal
import sys
import tempfile
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from prefloop.errors import PrefloopError
from prefloop.logs import redact, register_secrets
from prefloop.terminal import plain
from prefloop_worker.doctor import host
from prefloop_worker.doctor.checks import CHECKS, Report, Result
from prefloop_worker.doctor.lab import Lab
from prefloop_worker.doctor.runner import run_checks, select_checks
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.hardware import find_devices
from prefloop_worker.supervisor.vllm import vllm_launch


def run(*, as_json: bool, only: Sequence[str], timeout_seconds: float) -> bool:
    """Print each result as it comes, to stderr where stdout is for JSON. Returns whether none failed."""
    if find_spec("torch") is None:
        raise ModuleNotFoundError("No module named 'torch'", name="torch")
    checks, output = select_checks(only), sys.stderr if as_json else sys.stdout
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the processes and the folder are cleared away
    with tempfile.TemporaryDirectory(prefix="prefloop-doctor-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        settings = WorkerSettings(home=folder, keys_file=folder / "keys.json")
        register_secrets(settings)
        devices = find_devices(settings.devices)
        chosen, vllm = bool(settings.devices), vllm_launch(settings, devices[1:2])
        lab = Lab(folder=folder, devices=devices, chosen=chosen, timeout_seconds=timeout_seconds, vllm=vllm)
        report = Report(device="cuda" if lab.on_gpu else "cpu", devices=devices, versions=host.versions())
        with closing(run_checks(checks, lab)) as results:
            for result in results:
                result.detail, result.log = _fit_to_share(result.detail), _fit_to_share(result.log)
                report.checks.append(result)
                print(_line(result), file=output, flush=True)
        if (from_torch := folder / "versions.json").exists():
            report.versions |= json.loads(from_torch.read_bytes())
    print(report.model_dump_json(indent=2) if as_json else _summary(report))
    return all(result.status != "failed" for result in report.checks)


def _fit_to_share(text: str) -> str:
    home = str(Path("~").expanduser()).rstrip("/")
    return plain(redact(text.replace(f"{home}/", "~/") if home else text))


def _line(result: Result) -> str:
    line = f"{result.status:8}{result.name:{max(map(len, CHECKS))}}{result.seconds:5.0f} s  {result.detail}"
    return f"{line}\n{textwrap.indent(result.log.rstrip(), ' ' * 8)}" if result.log else line


def _summary(report: Report) -> str:
    counts = Counter(result.status for result in report.checks)
    devices = Counter(f"{each.name}, {(each.memory_bytes or 0) / 2**30:.0f} GiB" for each in report.devices)
    versions = [f"{name} {version or 'none'}" for name, version in report.versions.items()]
    return (
        f"\nDevices: {'; '.join(f'{count} × {name}' for name, count in devices.items())}\n"
        f"Versions: {', '.join(versions)}\n"
        f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m prefloop_worker.doctor", description="Check this machine.")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--only", action="append", default=[], metavar="CHECK", help="this check, and those it needs")
    parser.add_argument("--timeout", type=int, default=300, help="the seconds that one check may take")
    arguments = parser.parse_args()
    if arguments.timeout < 1:
        parser.error("--timeout must be at least 1.")
    try:
        sys.exit(not run(as_json=arguments.json, only=arguments.only, timeout_seconds=arguments.timeout))
    except PrefloopError as error:
        sys.exit(f"Error: {error.message}")


if __name__ == "__main__":
    main()
