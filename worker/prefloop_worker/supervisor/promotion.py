"""A job's `promote`. The alias moves only while the version that was beaten still holds it.

The decision is stored with the move, so an attempt that comes after a kill neither repeats nor undoes it.
"""

from dataclasses import dataclass, field

from sqlalchemy import Connection, func, select, update

from prefloop.jobs.db.database import AnyRow
from prefloop.jobs.db.tables import jobs, metric_series
from prefloop.jobs.queue.events import add_event
from prefloop.jobs.queue.leases import Lease, holding
from prefloop.jobs.queue.needs import pinned_spec, set_needs
from prefloop.jobs.registry.aliases import find_holder, move_alias, other_kind, write_alias_files
from prefloop.jobs.registry.publications import Reservation, confirm_version
from prefloop.jobs.registry.versions import version_id, version_rows
from prefloop.jobs.store import Store
from prefloop.spec.jobs import PolicyJob, TrainingJob
from prefloop.spec.records import Promotion
from prefloop.storage.sources import find_published
from prefloop_worker.protocol import Failed, Finished, Gate, Task
from prefloop_worker.supervisor.gate_rule import gate_tail, judge_comparison
from prefloop_worker.supervisor.outcomes import Halted


@dataclass(frozen=True)
class Comparison:
    gate: Gate
    metrics: dict[str, float]


@dataclass(frozen=True)
class _Verdict:
    moves: bool
    why: str
    metrics: dict[str, float] = field(default_factory=dict)
    confidence: float | None = None


def decide_promotion(
    store: Store, lease: Lease, written: Reservation, comparison: Comparison | None
) -> Finished | Task | Halted:
    """The job's result with its promotion, if it asks for one. Or the comparison that must come first."""
    with holding(store, lease, alone=True) as (connection, job):
        finished, spec = Finished.model_validate(job.trained), pinned_spec(job.spec, job.pins or {})
        assert isinstance(spec, TrainingJob)
        if spec.promote is None:
            return finished
        if finished.promotion is None:
            confirm_version(connection, written.name, written.version)
            if job.status != "running" or job.cancel_requested_at is not None:
                return Halted("cancel")
            alias = spec.promote.alias
            holder = find_holder(connection, written.name, alias)
            verdict = _verdict(connection, job, spec, written, holder, comparison)
            if verdict is None:
                assert holder is not None
                return _comparison_task(store, connection, job, spec, written, version_id(holder))
            finished.promotion = _record(connection, job, written, alias, holder, verdict)
            connection.execute(update(jobs).filter_by(id=job.id).values(trained=finished.model_dump()))
    with store.database.write() as connection:  # before the job succeeds, so that whoever waits for it is served
        write_alias_files(store, connection)
    store.await_readers()
    return finished


def explain_failure(failure: Failed, gate: Gate) -> Failed:
    failure.message = (
        f"{gate.model} is published, but could not be compared with {gate.holder}, so the alias has not moved. "
        f"{failure.message} Resuming the job compares again, without training, and `prefloop models alias` moves "
        "the alias uncompared."
    )
    return failure


def _verdict(
    connection: Connection,
    job: AnyRow,
    spec: TrainingJob,
    written: Reservation,
    holder: AnyRow | None,
    comparison: Comparison | None,
) -> _Verdict | None:
    """None where it takes a comparison with this holder."""
    assert spec.promote is not None
    if written.id == (job.result or {}).get("model"):  # or training further could undo a rollback
        return _Verdict(False, "Training further made no new version.")
    if holder is None:
        return _Verdict(True, "No version had the alias.")
    if holder.version == written.version:
        return _Verdict(False, "It has the alias already.")
    if holder.kind != written.manifest.kind:
        return _Verdict(False, other_kind(spec.promote.alias, holder, version_rows(connection, written.id)[0]))
    if not spec.is_gated:
        return _Verdict(True, "`promote.when` is `always`.")
    if comparison is None or comparison.gate.holder != version_id(holder):
        return None
    passes, why = judge_comparison(comparison.metrics, comparison.gate.holder, comparison.gate.tail)
    if isinstance(spec, PolicyJob) and spec.judge is None:
        why += " The job has no `judge`, so its own reward decided, which cannot reveal hacking."
    return _Verdict(passes, why, comparison.metrics, 1 - 2 * comparison.gate.tail if comparison.metrics else None)


def _record(
    connection: Connection, job: AnyRow, written: Reservation, alias: str, holder: AnyRow | None, verdict: _Verdict
) -> Promotion:
    moves, why = verdict.moves, verdict.why
    full, held_by = f"{written.name}@{alias}", version_id(holder) if holder else None
    if moves:
        move_alias(connection, written.name, alias, written.version, "promotion", why, job.id)
        what = f"{written.id} is now {full}{f', in place of {held_by}' if held_by else ''}."
    else:
        what = f"{written.id} is not promoted{f', and {full} stays {held_by}' if held_by else ''}."
    promotion = Promotion(
        alias=full,
        moved=moves,
        holder=held_by,
        message=f"{what} {why}",
        metrics=verdict.metrics,
        confidence=verdict.confidence,
    )
    data = {"model": written.id} | promotion.model_dump(exclude={"message"})
    add_event(connection, job.id, "promoted" if moves else "not_promoted", promotion.message, data=data)
    return promotion


def _comparison_task(
    store: Store, connection: Connection, job: AnyRow, spec: TrainingJob, written: Reservation, holder: str
) -> Task:
    set_needs(connection, job.id, "model", [*(job.pins or {}).values(), written.id, holder])  # so neither is deleted
    evaluated = select(func.max(metric_series.c.points)).filter_by(job_id=job.id)
    points = connection.scalar(evaluated.where(metric_series.c.name.startswith("eval/"))) or 0
    tail = gate_tail(points - 1 if spec.train.publish == "best" else 1)  # step 0 is no candidate
    gate = Gate(model=written.id, holder=holder, step=written.manifest.step, tail=tail)
    held = find_published(holder, store.settings)
    if isinstance(spec, PolicyJob) or (held and held.manifest and held.manifest.quantization):
        spec.resources.strategy = "ddp"  # neither sampling nor quantised weights can be sharded
    spec.wandb, spec.resources.nodes = None, 1
    message = f"Comparing {written.id} with {holder}, which has the alias."
    add_event(connection, job.id, "comparing", message, data={"model": written.id, "holder": holder})
    return Task(job_id=job.id, attempt=job.attempt, spec=spec, token_budget=job.token_budget, gate=gate)
