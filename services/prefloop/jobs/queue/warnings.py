"""Which of a job's warnings still stand. The log of events never changes, so this is read from what came after each."""

from dataclasses import dataclass

from sqlalchemy import or_, select

from prefloop.jobs.db.tables import events
from prefloop.jobs.queue.queries import job_row
from prefloop.jobs.store import Store
from prefloop.spec.kinds import KINDS
from prefloop.spec.records import COMPARISON_WARNINGS, JobEvent

_ENDS = ("succeeded", "failed", "cancelled")
_AFRESH = "started_over"
_MENDED = ("checkpoint_saved", *_ENDS)
_REQUEUES = ("requeued", "trainer_crashed", "trainer_stalled", "worker_lost", "out_of_memory", "service_unavailable")
_ATTEMPT_OVER = ("started", *_REQUEUES, *_ENDS)

# The events that end a warning. A later warning of the same code replaces it too. One that is not listed is a fact
# about the data, the spec or the run, and stands.
_ENDED_BY = {
    "trainer_crashed": _MENDED,
    "trainer_stalled": _MENDED,
    "worker_lost": _MENDED,
    "storage_waiting": ("storage_recovered", "started", *_ENDS),
    "vllm_restarted": _MENDED,
    "service_unavailable": ("model_loaded", *_MENDED),
    "out_of_memory": ("failed",),
    "stopped_without_checkpoint": ("checkpoint_saved", "succeeded"),
    "bad_checkpoint": (_AFRESH,),
    "may_not_fit": ("started", "succeeded"),
    "low_disk": _ATTEMPT_OVER,
    "reward_waiting": ("reward_recovered", *_ATTEMPT_OVER),
    "constant_reward": ("reward_varies", _AFRESH),
    "reward_hacking": ("checkpoint_saved", _AFRESH),
    "updates_skipped": ("updates_recovered", _AFRESH),
    "push_failed": ("pushed",),
    "base_not_pushed": ("pushed",),
    "no_new_version": ("resumed",),
    _AFRESH: ("succeeded",),
    # These are about the version that the job's next success publishes, and end with the success after that.
    "no_improvement": ("succeeded", "resumed_from_checkpoint"),
    "replies_do_not_end": ("succeeded", "resumed_from_checkpoint"),
    "kl_limit": ("succeeded",),
}
_ABOUT_A_VERSION = ("no_improvement", "replies_do_not_end", "kl_limit")
# Facts about a worker. The next attempt may have another, and says them again if they hold there.
_ABOUT_A_WORKER = ("slow_path", "option_unavailable", "plots_failed")


@dataclass
class _Standing:
    event: JobEvent
    version_known: bool = False


def list_warnings(store: Store, job_id: str) -> list[JobEvent]:
    """Oldest first, and each once, however many attempts repeated it."""
    enders = {"comparing", *(code for by in _ENDED_BY.values() for code in by)}
    telling = or_(events.c.level == "warning", events.c.code.in_(enders))
    with store.database.read() as connection:
        trains = KINDS[job_row(connection, job_id).kind].makes is not None
        rows = connection.execute(select(events).where(events.c.job_id == job_id, telling).order_by(events.c.id)).all()
    facts: dict[str, JobEvent] = {}
    passing: list[_Standing] = []
    for event in (JobEvent.model_validate(row._asdict()) for row in rows):
        passing = [each for each in passing if not _outdates(event, each)]
        facts = {message: each for message, each in facts.items() if not _finds_anew(event, each, trains=trains)}
        if event.code == "succeeded":
            _name_version(passing, event.data.get("model"))
        elif event.level == "warning" and event.code in _ENDED_BY:
            passing.append(_Standing(event))
        elif event.level == "warning":
            facts[event.message] = event
    return sorted([*facts.values(), *(each.event for each in passing)], key=lambda event: event.id)


def about_version(version: str, message: str) -> str:
    return f"{version}: {message}"


def _finds_anew(later: JobEvent, fact: JobEvent, *, trains: bool) -> bool:
    """Whether the work that found this fact is done again, and so repeats it if it still holds."""
    if later.code == "comparing":  # perhaps with another holder than last time
        return fact.code in COMPARISON_WARNINGS
    if later.code == "started":  # an evaluation keeps nothing from one attempt to the next
        return not trains or fact.code in _ABOUT_A_WORKER
    return later.code == _AFRESH and fact.attempt < later.attempt


def _outdates(later: JobEvent, standing: _Standing) -> bool:
    warning = standing.event
    if later.code != warning.code and later.code not in _ENDED_BY[warning.code]:
        return False
    match warning.code, later.code:
        case "reward_waiting", "reward_waiting" | "reward_recovered":
            return later.data.get("reward") == warning.data.get("reward")
        case "push_failed", _:
            return later.message.partition(" ")[0] == warning.message.partition(" ")[0]  # the version
        case "reward_hacking", "checkpoint_saved":  # the judge has found a new best
            return bool((later.data.get("best_step") or 0) > warning.data["step"])
        case code, "succeeded" if code in _ABOUT_A_VERSION:
            return standing.version_known
        case "no_improvement" | "replies_do_not_end", "resumed_from_checkpoint":  # its model was never published
            return not standing.version_known
    return True


def _name_version(passing: list[_Standing], version: str | None) -> None:
    for each in passing:
        if each.event.code in _ABOUT_A_VERSION:
            each.version_known = True
            if version and "model" not in each.event.data:
                each.event.message = about_version(version, each.event.message)
                each.event.data["model"] = version
