from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from prefloop.errors import Conflict, InvalidInput, NotFound, SpecError
from prefloop.jobs.db import tables
from prefloop.jobs.db.database import digest
from prefloop.jobs.queue.events import list_events
from prefloop.jobs.queue.leases import claim_job, holding
from prefloop.jobs.queue.metrics import append_metrics
from prefloop.jobs.queue.queries import count_all, get_job, list_jobs
from prefloop.jobs.queue.transitions import cancel_job, delete_job, resume_job, submit_job
from prefloop.jobs.registry.datasets import delete_dataset, get_dataset, list_datasets
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from prefloop.jobs.workers import report_in
from tests.support.jobs import PAIR, fail, save_checkpoint, spec, start, submit, succeed, upload, worker
from tests.support.servers import free_port


def test_twenty_concurrent_submissions_with_one_key_make_one_job(store):
    with ThreadPoolExecutor(20) as pool:
        ids = set(pool.map(lambda _: submit_job(store, spec(), idempotency_key="k").id, range(20)))
    assert [job.id for job in list_jobs(store).data] == list(ids)
    with pytest.raises(Conflict, match=ids.pop()):
        submit_job(store, spec(name="another"), idempotency_key="k")


def test_a_job_is_kept_when_the_broker_is_down(tmp_path):
    store = Store.open(JobSettings(home=tmp_path, broker_url=f"redis://127.0.0.1:{free_port()}/0"))
    job = submit(store)
    store.close()
    assert get_job(store, job.id).status == "queued"


def test_a_spec_that_names_what_is_not_there_is_refused_with_its_field(store):
    prompts = upload(store, [{"prompt": "Hello?"}])
    for fields, param, words in [
        ({"data": {"train": "ds_missing"}}, "data.train", "no dataset"),
        ({"data": {"train": {"hub": "a/b"}, "eval": {"x": prompts.id}}}, "data.eval.x", "holds prompts"),
        ({"after": ["job_missing"]}, "after.0", "no job"),
    ]:
        with pytest.raises(SpecError, match=words) as caught:
            submit(store, **fields)
        assert caught.value.param == param
    assert list_jobs(store).data == []


def test_jobs_are_listed_newest_first_in_pages_and_by_filter(store):
    ids = [submit(store, name=name).id for name in "ababa"][::-1]
    cancel_job(store, ids[1])
    first = list_jobs(store, limit=3)
    rest = list_jobs(store, after=first.data[-1].id, limit=2)
    assert ([job.id for job in first.data + rest.data], first.has_more, rest.has_more) == (ids, True, False)
    assert [job.id for job in list_jobs(store, name="b", status="queued").data] == [ids[3]]
    counts = count_all(store).jobs
    assert (counts["reward_model", "queued"], counts["reward_model", "cancelled"], counts["ppo", "failed"]) == (4, 1, 0)


def test_text_that_a_database_refuses_is_only_not_found(store):
    with pytest.raises(NotFound):
        get_job(store, "job_\0\ud800")
    assert list_events(store, submit(store).id, after=10**30).data == []


def test_a_queued_job_says_why_it_waits(store):
    first = submit(store)
    second, large = submit(store, after=[first.id]), submit(store, resources={"devices": 4})
    assert (first.waiting.code, second.waiting.code) == ("no_worker", "after")
    report_in(store, worker(devices=2))
    assert get_job(store, first.id).waiting.code == "starting"
    assert "needs 4 devices, and the largest live worker has 2" in get_job(store, large.id).waiting.message
    claim_job(store, worker(devices=2))
    assert submit(store).waiting.code == "workers_busy"


def test_a_failure_reaches_every_job_that_waits_for_it_with_its_reason(store):
    lease = start(store)
    second = submit(store, after=[lease.job_id])
    third = submit(store, after=[second.id])
    fail(store, lease, "Row 7 is empty.")
    late = submit(store, after=[lease.job_id])
    for job in (get_job(store, second.id), get_job(store, third.id), late):
        assert (job.status, job.error.code) == ("failed", "dependency_failed")
        assert f"{lease.job_id} failed: Row 7 is empty." in job.error.message

    with pytest.raises(Conflict, match="Resume that job first"):
        resume_job(store, second.id)
    resume_job(store, lease.job_id)
    assert resume_job(store, second.id).waiting.code == "after"
    succeed(store, claim_job(store, worker()))
    assert claim_job(store, worker()).job_id == second.id


def test_resuming_may_only_raise_max_steps(store):
    lease = start(store, train={"max_steps": 10})
    with pytest.raises(Conflict, match="nothing to resume"):
        resume_job(store, lease.job_id)
    succeed(store, lease)
    with pytest.raises(Conflict, match="nothing to cancel"):
        cancel_job(store, lease.job_id)
    with pytest.raises(Conflict, match="higher `max_steps`"):
        resume_job(store, lease.job_id)
    with pytest.raises(InvalidInput, match="at least 11"):
        resume_job(store, lease.job_id, max_steps=10)
    job = resume_job(store, lease.job_id, max_steps=20)
    assert (job.status, job.spec["train"]["max_steps"], job.finished_at) == ("queued", 20, None)


def test_a_job_is_resumed_on_other_devices_if_its_spec_allows_them(store):
    job_id = submit(store, model={"base": "owner/base", "lora": {}, "quantization": "4bit"}).id
    cancel_job(store, job_id)
    with pytest.raises(SpecError, match=r"resources\.strategy: Quantised"):
        resume_job(store, job_id, devices=2, strategy="fsdp")
    assert resume_job(store, job_id, devices=2).spec["resources"] == {
        "devices": 2,
        "nodes": 1,
        "strategy": "ddp",
    }
    assert claim_job(store, worker()) is None and claim_job(store, worker(devices=2)).job_id == job_id


def test_deleting_a_job_is_refused_while_it_runs_and_then_removes_all_of_it(store):
    lease = start(store)
    save_checkpoint(store, lease, 1)
    with holding(store, lease) as (connection, _):
        append_metrics(connection, lease.job_id, [(1, {"train/loss": 1.0})])
    with pytest.raises(Conflict, match="Cancel it first"):
        delete_job(store, lease.job_id)
    succeed(store, lease)
    dependent = submit(store, after=[lease.job_id])
    with pytest.raises(Conflict, match=dependent.id):
        delete_job(store, lease.job_id)
    assert store.layout.job(lease.job_id).is_dir()

    cancel_job(store, dependent.id)
    for job_id in (lease.job_id, dependent.id):
        delete_job(store, job_id)
    assert list((store.layout.root / "jobs").iterdir()) == []
    with store.database.read() as connection:
        for table in tables.metadata.sorted_tables:
            assert connection.scalar(select(func.count()).select_from(table)) == 0, table.name


def test_a_dataset_cannot_be_deleted_while_a_job_needs_it(store):
    dataset = upload(store)
    assert list_datasets(store).data == [get_dataset(store, dataset.id)] == [dataset]
    job = submit(store, data={"train": dataset.id})
    with pytest.raises(Conflict, match=job.id):
        delete_dataset(store, dataset.id)
    cancel_job(store, job.id)
    delete_dataset(store, dataset.id)
    assert not store.layout.dataset(dataset.id).exists()
    with pytest.raises(Conflict, match=f"deleted .*{dataset.id}"):
        resume_job(store, job.id)


def test_a_repeated_upload_makes_one_dataset(store):
    first = upload(store, idempotency_key="k")
    assert upload(store, idempotency_key="k") == first
    with pytest.raises(Conflict, match="another file"):
        upload(store, [PAIR | {"rejected": "Go."}], idempotency_key="k")
    assert [path.name for path in (store.layout.root / "datasets").iterdir()] == [first.id]


def test_a_key_from_before_a_field_existed_still_finds_its_job(store):
    pushed = spec(push_to_hub={"repo": "me/rm"})
    job = submit_job(store, pushed, idempotency_key="k")
    older = job.spec | {"push_to_hub": {"repo": "me/rm", "private": True}}
    with store.database.write() as connection:
        connection.execute(tables.jobs.update().values(spec=older, spec_digest=digest(older)))
    assert submit_job(store, pushed, idempotency_key="k").id == job.id
    with pytest.raises(Conflict, match="another spec"):
        submit_job(store, spec(push_to_hub={"repo": "me/rm", "merged": True}), idempotency_key="k")
