"""Running the checks in other processes, so that one which crashes or hangs fails alone."""

import signal
import subprocess
import tempfile
import time
from collections.abc import Generator, Sequence
from pathlib import Path

from prefloop.errors import InvalidInput
from prefloop.files import write_record
from prefloop.spec.base import suggest
from prefloop_worker.doctor import rank
from prefloop_worker.doctor.checks import CHECKS, Check, Result
from prefloop_worker.doctor.lab import Lab, run_check
from prefloop_worker.supervisor.process import device_environment, end_process, python_on_ranks

_LOG_LINES = 25
# Where the libraries would otherwise write under the user's home, or in the machine's temporary folder.
_CACHES = (
    "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "HF_HOME", "MPLCONFIGDIR", "CUDA_CACHE_PATH", "TRITON_HOME",
    "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "VLLM_CACHE_ROOT",
)  # fmt: skip


def select_checks(names: Sequence[str]) -> list[Check]:
    """These and all that they need, in the table's order. Without names, every check."""
    for name in names:
        if name not in CHECKS:
            raise InvalidInput(f"--only: There is no check {name!a:.80}. {suggest(name, CHECKS)}")
    wanted = set(names or CHECKS)
    for check in reversed(CHECKS.values()):
        if check.name in wanted:
            wanted.update(check.needs)
    return [check for check in CHECKS.values() if check.name in wanted]


def run_checks(checks: Sequence[Check], lab: Lab) -> Generator[Result, None, None]:
    passed: set[str] = set()
    ranks: _Ranks | None = None
    try:
        for check in checks:
            if reason := _obstacle(check, lab, passed):
                result = Result(name=check.name, status="skipped", detail=reason)
            elif check.where == "host":
                result = run_check(check, lab)
            else:
                count = len(lab.devices) if check.where == "ranks" else 1
                if ranks is not None and ranks.count != count:
                    ranks.end()
                if ranks is None or not ranks.running:
                    ranks = _Ranks(lab, count)
                result = ranks.run(check)
            if result.status == "passed":
                passed.add(check.name)
            yield result
    finally:
        if ranks is not None:
            ranks.end()


def _obstacle(check: Check, lab: Lab, passed: set[str]) -> str:
    if check.where == "ranks" and len(lab.devices) == 1:
        return "It takes two or more devices."
    return next((f"It needs `{name}`, which did not pass." for name in check.needs if name not in passed), "")


class _Ranks:
    """Processes that are started as a trainer's are. They run one check after another, since starting is slow."""

    def __init__(self, lab: Lab, count: int) -> None:
        self.count, self._lab = count, lab
        self._folder = Path(tempfile.mkdtemp(dir=lab.folder))
        write_record(self._folder / rank.LAB_FILE, lab)
        environment = device_environment(lab.settings, lab.devices if lab.on_gpu else lab.devices[:count])
        environment |= dict.fromkeys(_CACHES, str(lab.folder)) | {"HF_HUB_OFFLINE": "1"}
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [*python_on_ranks(count), "-m", rank.__name__, str(self._folder)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def end(self) -> None:
        end_process(self._process)

    def run(self, check: Check) -> Result:
        result = self._answer(check.name)
        # A CUDA error spoils every later call in its process, and a rank that failed alone has left the others waiting.
        if result.status == "failed" and (self._lab.on_gpu or self.count > 1):
            self.end()
        return result

    def _answer(self, name: str) -> Result:
        (self._folder / f"{name}.asked").touch()
        started, in_time = time.monotonic(), True
        while in_time:
            in_time = self.running and time.monotonic() < started + 2 * rank.START_SECONDS + self._lab.timeout_seconds
            results = [Result.model_validate_json(file.read_bytes()) for file in self._folder.glob(f"{name}.*.json")]
            if failed := [result for result in results if result.status == "failed"]:
                return failed[0]
            if len(results) == self.count:
                return results[0]
            time.sleep(0.05)
        detail, log = self._last_words()
        self.end()
        return Result(name=name, status="failed", detail=detail, seconds=round(time.monotonic() - started, 1), log=log)

    def _last_words(self) -> tuple[str, str]:
        stack = max((file.read_text(errors="replace") for file in self._folder.glob("*.stack")), key=len, default="")
        main_thread = stack.strip().rpartition("(most recent call first):\n")[2].splitlines()[:10]
        written = (self._folder / "log").read_text(errors="replace").splitlines()[-_LOG_LINES:]
        log = "\n".join([*written, *(["Where it was, innermost first:", *main_thread] if stack else [])])
        if (code := self._process.poll()) is None or stack.startswith("Timeout"):
            return f"It hung, and was ended. A check may take {self._lab.timeout_seconds:g} s (--timeout).", log
        return f"Its process crashed ({signal.strsignal(-code) if code < 0 else f'status {code}'}).", log
