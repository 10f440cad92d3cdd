from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from prefloop.errors import Conflict, InvalidInput, NotFound
from prefloop.jobs.queue.checkpoints import list_checkpoints, prune_checkpoints
from prefloop.jobs.queue.leases import holding
from prefloop.jobs.queue.transitions import cancel_job, delete_job
from prefloop.jobs.reconciler import reconcile
from prefloop.jobs.registry.publications import publish_checkpoint, reserve_version
from prefloop.jobs.registry.pushes import Pushed, claim_push, finish_push, request_push
from prefloop.jobs.registry.versions import delete_model, get_model, get_version, list_versions, versions_made_from
from prefloop.spec.train import HubPushSpec
from prefloop.storage.layout import checkpoint_model
from prefloop.storage.manifest import read_manifest
from tests.support.jobs import event_codes, fail, publish, save_checkpoint, start, submit


def test_a_rewards_code_and_rubric_do_not_leave_with_the_model(store):
    code = {"python": {"source": "def score(**_): return ['hidden test']", "function": "score"}}
    lease = start(
        store,
        kind="grpo",
        name="bot",
        rewards=[code],
        judge={"url": "http://a/v1", "llm": "m", "rubric": "hidden rule"},
    )
    save_checkpoint(store, lease, 10)
    fail(store, lease)
    publish_checkpoint(store, lease.job_id)
    for name in ("README.md", "prefloop.json"):
        text = (store.layout.model_version("bot", 1) / name).read_text()
        assert "hidden" not in text and text.count("withheld") == 2


def test_a_failed_jobs_best_checkpoint_is_published_once_and_outlives_the_job(store):
    lease = start(store, name="rm", data={"train": {"hub": "x`|y"}}, wandb={"run_name": "```"})
    source = checkpoint_model(save_checkpoint(store, lease, 10, best_step=10))
    save_checkpoint(store, lease, 20, best_step=10)
    fail(store, lease)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: publish_checkpoint(store, lease.job_id).id, range(4))) == {"rm@1"}
    assert event_codes(store, lease.job_id).count("published") == 1
    assert publish_checkpoint(store, lease.job_id, 20).id == "rm@2"
    with pytest.raises(NotFound, match="one of: 20, 10"):
        publish_checkpoint(store, lease.job_id, 15)

    folder = store.layout.model_version("rm", 1)
    assert (folder / "weights").samefile(source / "weights")
    assert read_manifest(source).provenance is None
    delete_job(store, lease.job_id)
    version = get_version(store, "rm@1")
    assert (version.metrics, version.lineage.step, version.lineage.base) == ({"accuracy": 0.1}, 10, "a/b")
    assert (folder / "weights").read_text() == "step 10"
    assert read_manifest(folder).provenance.job_id == lease.job_id
    card = (folder / "README.md").read_text()
    assert yaml.safe_load(card.split("---\n")[1])["base_model"] == "a/b"
    assert "| `accuracy` | 0.1 |" in card
    assert "| Data | `` x`\\|y:train `` |" in card
    assert yaml.safe_load(card.split("````")[1].removeprefix("yaml"))["wandb"]["run_name"] == "```"


def test_a_version_whose_publisher_died_after_the_rename_is_listed(store):
    lease = start(store, name="rm")
    save_checkpoint(store, lease, 1)
    with holding(store, lease, alone=True) as (connection, job):
        reservation = reserve_version(store, connection, job, 1)
    reconcile(store)
    assert list_versions(store).data == []
    reservation.write(store)
    reconcile(store)
    assert [version.id for version in list_versions(store).data] == ["rm@1"]


def test_version_numbers_are_never_used_twice(store):
    for name in ("b", "a", "a"):
        publish(store, name)
    assert delete_model(store, "a@2") == ["a@2"]
    assert publish(store, "a").id == "a@3"
    assert store.storage.model_versions("a") == [version.version for version in get_model(store, "a").versions][::-1]
    assert [version.id for version in list_versions(store, after="a@3").data] == ["a@1", "b@1"]
    assert delete_model(store, "a") == ["a@3", "a@1"]
    assert publish(store, "a").id == "a@4"


def test_a_version_cannot_be_deleted_while_adapters_or_a_job_need_it(store):
    publish(store, "base")
    publish(store, "adapter", base="base@1")
    publish(store, "base")
    with pytest.raises(Conflict, match="adapter@1"):
        delete_model(store, "base")
    assert store.storage.model_versions("base") == [1, 2]

    job = submit(store, kind="ppo", rewards=[{"model": "adapter"}])
    with pytest.raises(Conflict, match=job.id):
        delete_model(store, "adapter@1")
    cancel_job(store, job.id)
    assert delete_model(store, "adapter") + delete_model(store, "base") == ["adapter@1", "base@2", "base@1"]


def test_pruning_keeps_the_newest_and_every_best_that_they_name(store):
    lease = start(store)
    for step, best_step in [(1, 1), (2, 2), (3, 2), (4, 2), (5, 5)]:
        save_checkpoint(store, lease, step, best_step)
    with holding(store, lease) as (connection, job):
        assert [folder.name for folder in prune_checkpoints(store, connection, job.id, keep=2)] == ["step-3", "step-1"]
    assert [(each.step, each.best) for each in list_checkpoints(store, job.id)] == [(5, True), (4, False), (2, False)]


def test_a_push_outlives_its_worker_and_a_failed_one_can_be_tried_again(store):
    version = publish(store, "rm")
    with pytest.raises(InvalidInput, match="Name a repository"):
        request_push(store, "rm")
    request_push(store, "rm", HubPushSpec(repo="me/rm"))
    assert claim_push(store, "worker_that_dies").id == "rm@1"
    assert claim_push(store, "worker_2") is None
    reconcile(store)
    assert claim_push(store, "worker_2").id == "rm@1"
    finish_push(store, version, "worker_that_dies", Pushed("stale", None))
    finish_push(store, version, "worker_2", "The token is wrong.")
    push = get_version(store, "rm").hub_push
    assert (push.status, push.error, push.url) == ("failed", "The token is wrong.", None)
    push = request_push(store, "rm").hub_push
    assert (push.status, push.repo, push.error) == ("queued", "me/rm", None)


def test_what_was_made_from_a_version_is_found_and_a_like_name_is_not(store):
    for name in ("a_b", "axb"):
        publish(store, f"from-{name}", base=publish(store, name).id)

    assert [each.id for each in versions_made_from(store, "a_b@1")] == ["from-a_b@1"]
    assert versions_made_from(store, "from-a_b@1") == []


def test_a_model_is_kept_whole_if_a_version_would_go_that_was_not_expected(store):
    publish(store, "rm"), publish(store, "rm")

    with pytest.raises(Conflict, match="rm@2 as well"):
        delete_model(store, "rm", expected=[1])

    assert sorted(delete_model(store, "rm", expected=[1, 2, 3])) == ["rm@1", "rm@2"]
