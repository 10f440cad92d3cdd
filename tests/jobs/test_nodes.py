"""Jobs of several nodes in the queue."""

import random
from dataclasses import replace

import pytest
from sqlalchemy import update

from prefloop.jobs.db import tables
from prefloop.jobs.db.database import Now
from prefloop.jobs.queue.leases import LeaseLost, claim_job, holding
from prefloop.jobs.queue.nodes import dismiss_nodes, find_node_lease, is_gathering, leave, renew_node
from prefloop.jobs.queue.queries import count_all, get_job
from prefloop.jobs.queue.transitions import cancel_job, resume_job
from prefloop.jobs.reconciler import reconcile
from prefloop.jobs.workers import list_workers, report_in
from prefloop.spec.records import Device
from tests.support.jobs import expire_lease, fail, submit, succeed, worker


def pool(store, *sizes, prefix="worker", gpu=None):
    made = [worker(f"{prefix}_{number}", size) for number, size in enumerate(sizes)]
    if gpu:
        made = [replace(each, devices=[Device(id="cuda:0", name=gpu)] * len(each.devices)) for each in made]
    for each in made:
        report_in(store, each)
    reconcile(store)
    return made


def large(store, nodes, devices=1, **fields):
    return submit(store, resources={"nodes": nodes, "devices": devices}, **fields).id


def waiting(store, job_id):
    return get_job(store, job_id).waiting


def statuses(store):
    return [each.status for each in list_workers(store)]


def renew(store, lease):
    renew_node(store, lease, stopping=False, ending=None)


def set_column(store, table, where, **values):
    with store.database.write() as connection:
        connection.execute(update(table).filter_by(**where).values(values))


def test_workers_are_claimed_together_or_not_at_all(store):
    job_id, (first, second) = large(store, 3), pool(store, 1, 1)
    assert claim_job(store, first) is None and not is_gathering(store)
    assert waiting(store, job_id).code == "too_few_devices"
    assert "needs 3 workers at once, each with 1 device" in waiting(store, job_id).message
    assert "Only 2 such are live" in waiting(store, job_id).message
    assert count_all(store).workers_wanted == {1: 3, 2: 0, 4: 0, 8: 0}

    (third,) = pool(store, 1, prefix="z")
    assert is_gathering(store) and waiting(store, job_id).code == "starting"
    lease = claim_job(store, second)
    assert (lease.job_id, lease.nodes) == (job_id, 3)
    assert [find_node_lease(store, each.id).node for each in (first, third)] == [1, 2]
    assert [each.jobs for each in list_workers(store)] == [[job_id]] * 3
    submit(store)
    assert claim_job(store, first) is None


def test_free_workers_are_kept_from_the_jobs_behind_but_not_from_those_ahead(store):
    first, second, small = pool(store, 2, 2, 1)
    submit(store)
    running = claim_job(store, first)
    job_id = large(store, 2, devices=2)
    behind, also_behind = submit(store).id, submit(store).id
    assert claim_job(store, second) is None
    assert claim_job(store, small).job_id == behind  # which could not help the large job
    assert "1 is free and kept for it, and the others are busy." in waiting(store, job_id).message
    assert f"kept for {job_id}, which is ahead" in waiting(store, also_behind).message

    urgent = submit(store, priority=1).id
    assert waiting(store, urgent).code == "starting"
    succeed(store, claim_job(store, second))
    succeed(store, running)
    assert get_job(store, urgent).status == "succeeded" and claim_job(store, first).job_id == job_id


def test_a_job_that_can_never_start_keeps_nothing(store):
    (first,) = pool(store, 1)
    large(store, 2, devices=3)
    assert count_all(store).workers_wanted[4] == 2
    large(store, 2)
    small = submit(store).id
    assert claim_job(store, first).job_id == small


def test_nodes_have_one_model_of_device_and_are_known_to_live(store):
    job_id = large(store, 2)
    (h100,) = pool(store, 1, prefix="h100", gpu="H100")
    pool(store, 1, prefix="cpu")
    first, second = pool(store, 1, 1, prefix="a100", gpu="A100")
    set_column(store, tables.workers, {"id": second.id}, seen_at=Now() - 0.6 * store.settings.lease_seconds)
    assert claim_job(store, h100) is None and claim_job(store, first) is None
    report_in(store, second)
    assert claim_job(store, h100) is None and claim_job(store, first).job_id == job_id


def test_the_loss_of_a_further_nodes_lease_ends_the_attempt_for_all(store):
    job_id, (first, second, third) = large(store, 3), pool(store, 1, 1, 1)
    lease, living = claim_job(store, first), find_node_lease(store, third.id)
    renew(store, living)
    set_column(store, tables.nodes, {"worker_id": second.id}, lease_expires_at=Now() - 1)
    reconcile(store)
    assert get_job(store, job_id).status == "queued"
    with pytest.raises(LeaseLost), holding(store, lease):
        pass
    with pytest.raises(LeaseLost):
        renew(store, living)
    assert claim_job(store, first) is None  # the third has yet to end its ranks
    leave(store, living)
    again = claim_job(store, first)
    leave(store, living, "A stale node's fault.")
    assert (again.attempt, get_job(store, job_id).status) == (2, "running")
    assert find_node_lease(store, third.id).attempt == 2


@pytest.mark.parametrize("noticed", [False, True])
def test_the_loss_of_the_first_node_ends_it_too(store, noticed):
    job_id, (first, second) = large(store, 2), pool(store, 1, 1)
    claim_job(store, first)
    node = find_node_lease(store, second.id)
    if noticed:
        leave(store, node, "Node 1 cannot reach node 0.")
        assert claim_job(store, second) is None
    else:
        expire_lease(store, job_id)
        reconcile(store)
    assert get_job(store, job_id).status == "queued"
    with pytest.raises(LeaseLost):
        renew(store, node)


def test_a_node_that_is_needed_no_more_cannot_end_the_attempt_and_publishing_takes_one_worker(store):
    job_id, (first, second, third) = large(store, 3), pool(store, 1, 1, 1)
    lease = claim_job(store, first)
    dismiss_nodes(store, lease)
    leave(store, find_node_lease(store, second.id), "Node 1 cannot reach node 0.")
    set_column(store, tables.nodes, {"worker_id": third.id}, lease_expires_at=Now() - 1)
    reconcile(store)
    assert get_job(store, job_id).status == "running" and statuses(store) == ["busy", "idle", "idle"]

    set_column(store, tables.jobs, {"id": job_id}, trained={"publish_step": 1})
    fail(store, lease)
    resume_job(store, job_id)
    assert claim_job(store, second).nodes == 1


def test_under_a_stream_of_small_jobs_every_large_one_starts_and_no_worker_is_in_two(store):
    chance, workers = random.Random(0), pool(store, 1, 1, 1, 1)
    for _ in range(4):
        submit(store)
    left = {large(store, nodes) for nodes in (3, 3, 4, 2)}
    running = {}
    for _ in range(40):
        submit(store)
        for each in chance.sample(workers, len(workers)):
            report_in(store, each)
            if each not in running.values() and (lease := claim_job(store, each)):
                running[lease] = each
                left.discard(lease.job_id)
        assert all(len(each.jobs) <= 1 for each in list_workers(store))
        assert running, "The jobs wait for each other."
        if not left:
            return
        done = chance.choice(list(running))
        succeed(store, done)
        del running[done]
        for node in filter(None, (find_node_lease(store, each.id) for each in workers)):
            if node.job_id == done.job_id:
                leave(store, node)
    pytest.fail(f"{left} never started.")


def test_a_job_is_resumed_on_another_number_of_nodes(store):
    job_id, (only,) = large(store, 2), pool(store, 1)
    cancel_job(store, job_id)
    assert resume_job(store, job_id, nodes=1).spec["resources"]["nodes"] == 1
    assert claim_job(store, only).job_id == job_id
