"""An attempt's writes to the database while it runs: where it starts, and what its trainer reports."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from sqlalchemy import Connection, update

from prefloop.errors import NotFound, PrefloopError, TrainingError
from prefloop.jobs.db.database import AnyRow
from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue import checkpoints
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.leases import Lease, holding
from prefloop.jobs.queue.metrics import append_metrics, rewind_metrics
from prefloop.jobs.queue.needs import pinned_spec, set_needs
from prefloop.jobs.queue.nodes import further_nodes
from prefloop.jobs.queue.outputs import record_artifact
from prefloop.jobs.registry.versions import version_id, version_rows
from prefloop.jobs.store import Store
from prefloop.spec.kinds import KINDS, parse_spec
from prefloop.spec.records import JobProgress
from prefloop.storage.layout import AttemptFolder
from prefloop.storage.sources import find_published
from prefloop_worker.protocol import (
    ArtifactSaved,
    CheckpointSaved,
    Event,
    Finished,
    Metrics,
    Progress,
    Report,
    Restored,
    Task,
)

_SHARE_HOME = (
    "Mount the artifact folder, or give every worker the same PREFLOOP_HOME or PREFLOOP_STORAGE_URL, then resume the "
    "job."
)


class Attempt:
    """Each method is one guarded transaction, which may be repeated after `Unavailable`."""

    def __init__(self, store: Store, lease: Lease) -> None:
        self.store = store
        self.lease = lease
        self.pending: list[Report] = []
        self.news: SimpleQueue[Event] = SimpleQueue()
        """From other threads than the one that flushes."""
        self.cancelled = False
        self.nodes: Sequence[AnyRow] = ()
        """The further ones, as of the last `flush`."""
        self._stored_reports = 0
        self._damaged: set[Path] = set()
        self._unrecorded: set[Path] = set()
        self._started = time.monotonic()
        self._earlier_seconds = 0.0

    @property
    def run_seconds(self) -> float:
        """Over all attempts since the job was submitted or resumed."""
        return self._earlier_seconds + time.monotonic() - self._started

    def begin(self) -> Task | Finished:
        """The trainer's task, or the result of an earlier attempt that only failed to publish it.

        No checkpoint or metric is given up here: that waits until the trainer has `Restored` a checkpoint.
        """
        folders = [each.checkpoints for each in self.earlier]
        stored = {parent / name for parent in folders for name in self.store.storage.committed(parent)}
        with holding(self.store, self.lease, alone=True) as (connection, job):
            self._earlier_seconds = job.run_seconds
            if job.trained is not None:
                return Finished.model_validate(job.trained)
            for field, name in pinned_spec(job.spec, job.pins or {}).named_models():
                self._require_version(connection, field, name)
            pins = self._pin(connection, job) if job.pins is None else job.pins
            if kept := checkpoints.checkpoint_rows(connection, job.id):
                self._require_attempt(kept[0])
                message = f"Going on from the checkpoint of step {kept[0].step}."
                add_event(connection, job.id, "resumed_from_checkpoint", message, data={"step": kept[0].step})
            else:
                self._start_over(connection, job)
        folders = [checkpoints.checkpoint_folder(self.store, row) for row in kept]
        self._unrecorded = {folder for folder in stored if folder.name.startswith("step-")} - set(folders)
        folders = [folder.relative_to(self.store.layout.root) for folder in folders]
        return Task(
            job_id=job.id,
            attempt=job.attempt,
            spec=pinned_spec(job.spec, pins),
            resume_from=folders[0] if folders else None,
            older_checkpoints=folders[1:],
            succeeded_at_step=job.result["metrics"].get("steps") if job.result else None,
            token_budget=job.token_budget,
        )

    @property
    def earlier(self) -> list[AttemptFolder]:
        return [self.store.layout.attempt(self.lease.job_id, number) for number in range(1, self.lease.attempt)]

    def flush(self) -> list[Path]:
        """Store the pending reports, renew the lease and read the cancel flag. Returns folders to remove."""
        while not self.news.empty():
            self.pending.append(self.news.get())
        with holding(self.store, self.lease) as (connection, job):
            # A commit whose answer was lost has stored some of them already.
            unwanted = self._store(connection, job, self.pending[job.stored_reports - self._stored_reports :])
            stored_reports = self._stored_reports + len(self.pending)
            run_seconds = self.run_seconds if job.status == "running" else job.run_seconds  # a resume has reset it
            self._update(connection, stored_reports=stored_reports, run_seconds=run_seconds)
            if self.lease.nodes > 1:
                self.nodes = further_nodes(self.store, connection, self.lease)
        # Until the job has a checkpoint that works, one that the database lacks may be all that is left of the run.
        if any(isinstance(report, Restored | CheckpointSaved) for report in self.pending):
            unwanted += self._unrecorded
            self._unrecorded = set()
        self._stored_reports, self.pending = stored_reports, []
        self._set_damaged_aside()
        self.cancelled = job.status != "running" or job.cancel_requested_at is not None
        return unwanted

    def _store(self, connection: Connection, job: AnyRow, reports: list[Report]) -> list[Path]:
        for restored in (report for report in reports if isinstance(report, Restored)):
            self._damaged.update(checkpoints.forget_after(self.store, connection, job.id, restored.step))
            self._rewind(connection, job, restored.step)
        append_metrics(connection, job.id, [(each.step, each.values) for each in reports if isinstance(each, Metrics)])
        if progress := [report for report in reports if isinstance(report, Progress)]:
            self._update(connection, progress=progress[-1].model_dump(exclude={"type"}))
        unwanted = []
        for report in reports:
            if isinstance(report, Event):
                add_event(connection, job.id, report.code, report.message, level=report.level, data=report.data)
            elif isinstance(report, ArtifactSaved):
                record_artifact(connection, job.id, job.attempt, report.name, report.step)
            elif isinstance(report, CheckpointSaved):
                unwanted += checkpoints.record_checkpoint(
                    self.store, connection, job.id, job.attempt, report.step, report.best_step
                )
                message = f"Saved a checkpoint at step {report.step}."
                add_event(connection, job.id, "checkpoint_saved", message, data=report.model_dump(exclude={"type"}))
                self._update(connection, retries=0)
                keep = job.spec["train"]["keep_checkpoints"]
                unwanted += checkpoints.prune_checkpoints(self.store, connection, job.id, keep)
        return unwanted

    def _pin(self, connection: Connection, job: AnyRow) -> dict[str, str]:
        pins = {}
        for field, name in parse_spec(job.spec).named_models():
            try:
                source = find_published(_as_recorded(connection, name), self.store.settings)
            except PrefloopError as error:
                raise type(error)(f"{field}: {error.message}", param=field, code=error.code) from error
            if source is not None:
                pins[field] = source.name
        self._update(connection, pins=pins)
        set_needs(connection, job.id, "model", pins.values())
        if pins:
            listed = ", ".join(f"{field} to {version}" for field, version in pins.items())
            add_event(connection, job.id, "pinned", f"Pinned {listed}.", data=pins)
        return pins

    def _require_version(self, connection: Connection, field: str, name: str) -> None:
        """A name is resolved by folders, so a hidden one would make it mean an older version, or the hub's model."""
        try:
            row = version_rows(connection, name)[0]
        except NotFound:
            return
        message = f"{field}: {version_id(row)} is published, but this worker cannot see its files. {_SHARE_HOME}"
        self._require_folder(self.store.layout.model_version(row.name, row.version), message, field)

    def _require_attempt(self, checkpoint: AnyRow) -> None:
        """Before anything is written, since the artifact folder may be a bare mount point."""
        message = (
            f"This worker cannot see the files of attempt {checkpoint.attempt}. {_SHARE_HOME} If they were deleted, "
            "resume it with `--from-step`."
        )
        self._require_folder(self.store.layout.attempt(checkpoint.job_id, checkpoint.attempt).path, message)

    def _require_folder(self, folder: Path, message: str, field: str | None = None) -> None:
        if not self.store.storage.has_any(folder):
            raise TrainingError(message, param=field, code="job_folder_missing")

    def _start_over(self, connection: Connection, job: AnyRow) -> None:
        if (reached := (job.progress or {}).get("step")) and KINDS[job.kind].makes:
            message = f"The job had reached step {reached}, but has no checkpoint, so it starts again from step 0."
            add_event(connection, job.id, "started_over", message, level="warning", data={"step": reached})
        self._rewind(connection, job, None)

    def _rewind(self, connection: Connection, job: AnyRow, step: int | None) -> None:
        rewind_metrics(connection, job.id, step)
        progress = JobProgress(step=step or 0, total_steps=(job.progress or {}).get("total_steps"))
        self._update(connection, progress=progress.model_dump())

    def _set_damaged_aside(self) -> None:
        """Rather than delete them, since someone may be able to mend one."""
        while self._damaged:
            with suppress(OSError, PrefloopError):
                self.store.storage.set_aside(self._damaged.pop())

    def _update(self, connection: Connection, **values: object) -> None:
        connection.execute(update(jobs).filter_by(id=self.lease.job_id).values(values))


def _as_recorded(connection: Connection, name: str) -> str:
    """An alias's file may be a moment behind its record."""
    with suppress(NotFound):
        return version_id(version_rows(connection, name)[0]) if "@" in name else name
    return name
