"""Finding the jobs that compare a version."""

from prefloop.jobs.db.tables import jobs
from prefloop.jobs.queue.endings import end_succeeded
from prefloop.jobs.queue.leases import releasing
from prefloop.jobs.queue.queries import get_job, list_jobs
from prefloop.spec.records import JobResult, Promotion
from tests.support.jobs import publish, start, submit


def finish(store, lease, **result):
    with releasing(store, lease) as (connection, job):
        end_succeeded(connection, job.id, JobResult(**{"model": None, "metrics": {}} | result))
    return job.id


def test_a_version_is_found_on_either_side_of_a_comparison_or_a_gate(store):
    for _ in range(3):
        publish(store, "rm")
    decision = Promotion(alias="rm@prod", moved=False, holder="rm@1", message="No.")
    gate = finish(store, start(store), model="rm@2", promotion=decision)
    plain = finish(store, start(store, model={"base": "rm@1"}), model="rm@3")
    comparing = {"kind": "evaluate", "data": {"eval": {"hub": "c/d"}}, "baseline": "rm@1"}
    pinned = finish(store, start(store, model={"base": "rm"}, **comparing))
    with store.database.write() as connection:
        connection.execute(jobs.update().filter_by(id=pinned).values(pins={"model.base": "rm@3", "baseline": "rm@1"}))
    queued = submit(store, model={"base": "rm@2"}, **comparing).id
    submit(store, kind="kto", generation={"system_prompt": "PostgreSQL cannot read this as JSON: \0"})

    def found(version):
        ids = []
        while (page := list_jobs(store, compares=version, after=ids[-1] if ids else None, limit=1)).data:
            ids += [job.id for job in page.data]
            assert page.has_more or not list_jobs(store, compares=version, after=ids[-1]).data
        return ids

    assert [found(f"rm@{n}") for n in (1, 2, 3, 4)] == [[queued, pinned, gate], [queued, gate], [pinned], []]
    sides = [get_job(store, job).compared for job in (gate, pinned, queued)]
    assert [(each.model, each.baseline) for each in sides] == [("rm@2", "rm@1"), ("rm@3", "rm@1"), ("rm@2", "rm@1")]
    assert get_job(store, plain).compared is None
