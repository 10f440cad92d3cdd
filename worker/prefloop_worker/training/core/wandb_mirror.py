"""Mirroring a job's reports to Weights & Biases, without ever failing or stalling the job."""

import json
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from prefloop.settings import Settings
from prefloop.spec.train import WandbSpec
from prefloop.storage.layout import Layout
from prefloop_worker.protocol import Alive, ArtifactSaved, Event, Finished, Link, Metrics, Report, Stopped, Task

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 15.0
UPLOAD_SECONDS = 30.0
FINISH_SECONDS = 60.0
"""The longest that a job which has succeeded waits for its mirror."""
HURRIED_FINISH_SECONDS = 5.0
"""The same after a stop or a failure, which someone is waiting to hear of."""

_MOST_REPORTS_WAITING = 100_000
_ARTIFACT_NAME = re.compile(r"(?P<series>.+?)(-step-\d+)?\.(?P<suffix>png|json)")

_Ending = Finished | Stopped | None
"""None is a failure."""


@contextmanager
def mirrored(link: Link, task: Task, settings: Settings, *, is_main: bool) -> Iterator[Link]:
    """`link`, which also feeds W&B if the spec asks for that."""
    if task.spec.wandb is None or not is_main:
        yield link
        return
    mirror = WandbMirror(link, task, task.spec.wandb, settings)
    try:
        yield mirror
    finally:
        mirror.close(None)


class WandbMirror:
    """Every call into W&B runs on one background thread. What that has to say travels with the job's next report."""

    def __init__(self, link: Link, task: Task, spec: WandbSpec, settings: Settings) -> None:
        self._link = link
        self._task = task
        self._spec = spec
        self._attempt = Layout(settings.artifact_dir).attempt(task.job_id, task.attempt)
        self._waiting: queue.SimpleQueue[Metrics | ArtifactSaved | _Ending] = queue.SimpleQueue()
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._lost = 0
        self._closed = False
        self._thread = threading.Thread(target=self._mirror, name="wandb-mirror", daemon=True)
        with self._surviving("W&B could not be started"):
            self._prepare_environment()
            import wandb  # on this thread, since two that import side by side can see each other's half-made modules

            self._wandb: Any = wandb
            self._thread.start()

    def stop_requested(self) -> bool:
        return self._link.stop_requested()

    def report(self, report: Report) -> None:
        if isinstance(report, Finished | Stopped):
            self.close(report)  # first, since the supervisor may end the process once it has the outcome
        elif isinstance(report, Metrics | ArtifactSaved) and self._thread.is_alive():
            if self._waiting.qsize() < _MOST_REPORTS_WAITING:
                self._waiting.put(report)
            else:
                self._lost += 1
        self._forward_events()
        self._link.report(report)

    def close(self, ending: _Ending) -> None:
        if self._closed:
            return
        self._closed = True
        self._waiting.put(ending)
        deadline = time.monotonic() + FINISH_SECONDS
        while self._thread.is_alive() and time.monotonic() < deadline:
            if not isinstance(ending, Finished) or self._link.stop_requested():
                deadline = min(deadline, time.monotonic() + HURRIED_FINISH_SECONDS)
            self._link.report(Alive())
            self._thread.join(1)
        if self._thread.is_alive():
            self._warn("wandb_incomplete", f"W&B did not finish in time, so its run may lack data. {self._sync_hint()}")
        elif self._lost:
            self._warn("wandb_incomplete", f"W&B fell behind, so its run lacks {self._lost:,} reports.")
        self._forward_events()

    def _prepare_environment(self) -> None:
        """W&B reads these from nowhere else, and would otherwise write under the user's home."""
        folder = self._attempt.path / "wandb"
        folder.mkdir(parents=True, exist_ok=True)
        os.environ.update({f"WANDB_{name.upper()}_DIR": str(folder / name) for name in ("data", "cache", "artifact")})
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

    def _mirror(self) -> None:
        with self._surviving("W&B failed, and the job goes on without it"):
            try:
                self._feed(self._open())
            finally:
                self._wandb.teardown()

    def _open(self) -> Any:
        if self._spec.mode == "online":
            try:
                return self._init(None)  # which leaves the operator's WANDB_MODE in force
            except Exception as error:
                self._warn("wandb_offline", f"W&B cannot be used online, so the run is kept offline: {error}")
                self._wandb.teardown()  # or the next call would wait on the same stuck service
        return self._init("offline")

    def _init(self, mode: Literal["offline"] | None) -> Any:
        task, spec = self._task, self._spec
        run = self._wandb.init(
            project=spec.project,
            entity=spec.entity,
            name=spec.run_name or task.spec.name,
            id=task.job_id,
            resume="allow",
            job_type=task.spec.kind,
            config=task.spec.for_outsiders(),
            allow_val_change=True,  # a resumed job may have more steps
            mode=mode,
            dir=self._attempt.path,
            settings=self._library_settings(),
        )
        # Not `step=`: W&B drops a step lower than its last, and a resumed job repeats those since its checkpoint.
        run.define_metric("step", hidden=True)
        run.define_metric("*", step_metric="step")
        if run.disabled:
            self._warn("wandb_disabled", "W&B is switched off on this worker, so nothing is mirrored.")
        elif run.offline:
            folder = run.settings.sync_dir
            message = f"The W&B run is offline. Upload it with `wandb sync {folder}`."
            self._events.put(Event(code="wandb_run", message=message, data={"mode": "offline", "folder": folder}))
        else:
            message = f"The W&B run is at {run.url}"
            self._events.put(Event(code="wandb_run", message=message, data={"mode": "online", "url": run.url}))
        return run

    def _library_settings(self) -> Any:
        return self._wandb.Settings(
            init_timeout=CONNECT_SECONDS,
            login_timeout=1,
            finish_timeout=UPLOAD_SECONDS,
            finish_timeout_raises=True,
            stop_fn=self._refuse_stop,  # by default W&B's stop button interrupts the main thread
            silent=True,
            symlink=False,
            # Nothing of the worker's own is sent: no output, command line, code, packages or machine facts.
            console="off",
            disable_code=True,
            disable_git=True,
            x_disable_machine_info=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )

    def _refuse_stop(self) -> None:
        self._warn("wandb_stop_ignored", "The run was stopped in W&B. To stop the job, use `prefloop jobs cancel`.")

    def _feed(self, run: Any) -> None:
        failed = False
        while isinstance(report := self._waiting.get(), Metrics | ArtifactSaved):
            try:
                values = report.values if isinstance(report, Metrics) else self._media(report.name)
                run.log({**values, "step": report.step})
            except Exception as error:
                if not failed:
                    self._warn("wandb_incomplete", f"W&B refused a report of step {report.step}: {error}")
                failed = True
        run.summary["outcome"] = "failed" if report is None else report.type
        if isinstance(report, Finished):
            run.summary.update({f"result/{name}": value for name, value in report.metrics.items()})
        try:
            run.finish(exit_code=int(report is None))
        except TimeoutError:
            self._warn("wandb_incomplete", f"The upload to W&B did not finish in time. {self._sync_hint()}")

    def _media(self, name: str) -> dict[str, Any]:
        """An artifact under one key for all steps, so that W&B shows it as a series."""
        if (parts := _ARTIFACT_NAME.fullmatch(name)) is None:
            return {}
        path = self._attempt.artifacts / name
        if parts["suffix"] == "png":
            return {f"plots/{parts['series']}": self._wandb.Image(str(path))}
        table = json.loads(path.read_bytes())
        return {
            f"tables/{parts['series']}": self._wandb.Table(table["columns"], table["rows"], allow_mixed_types=True),
        }

    def _sync_hint(self) -> str:
        return f"`wandb sync` uploads what it has written under {self._attempt.path / 'wandb'}."

    @contextmanager
    def _surviving(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # `teardown` calls sys.exit when W&B's service has died
            self._warn("wandb_failed", f"{consequence}: {type(error).__name__}: {error}")

    def _warn(self, code: str, message: str) -> None:
        if key := os.environ.get("WANDB_API_KEY", "").strip():
            message = message.replace(key, "[WANDB_API_KEY]")
        logger.warning(message)
        self._events.put(Event(level="warning", code=code, message=message[:1000]))

    def _forward_events(self) -> None:
        while not self._events.empty():
            self._link.report(self._events.get())
