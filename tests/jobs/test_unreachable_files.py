"""Files that are out of sight for a while are not taken to be gone."""

from pathlib import Path

import pytest

from prefloop.errors import Conflict, Unavailable
from prefloop.jobs.queue.checkpoints import list_checkpoints
from prefloop.jobs.queue.leases import holding
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import cancel_job, delete_job
from prefloop.jobs.reconciler import reconcile
from prefloop.jobs.registry.datasets import delete_dataset
from prefloop.jobs.registry.publications import publish_checkpoint, reserve_version
from prefloop.jobs.registry.versions import delete_model
from tests.support.disks import loop, nothing, refusing, replaced
from tests.support.jobs import expire_lease, fail, publish, save_checkpoint, start, submit, upload


@pytest.mark.parametrize("fault", [nothing, loop, refusing])
def test_the_best_checkpoint_is_still_listed_and_no_other_is_published_in_its_place(store, fault):
    lease = start(store, name="rm")
    best = save_checkpoint(store, lease, 10, best_step=10)
    save_checkpoint(store, lease, 20, best_step=10)
    fail(store, lease)
    with replaced(best, fault):
        with pytest.raises(Conflict, match="step 10 cannot be read") as caught:
            publish_checkpoint(store, lease.job_id)
        assert [each.step for each in list_checkpoints(store, lease.job_id)] == [20, 10]
    assert caught.value.code == "checkpoint_unreadable"
    version = publish_checkpoint(store, lease.job_id)
    assert (version.id, version.lineage.step) == ("rm@1", 10)


@pytest.mark.parametrize("fault", [nothing, Path.mkdir, loop])
def test_nothing_is_half_deleted(store, fault):
    """A version whose row alone was deleted would be served again once the disk is back."""
    version, dataset = publish(store, "rm"), upload(store)
    deletions = [(delete_model, version.id), (delete_dataset, dataset.id), (delete_job, version.lineage.job_id)]
    for delete, name in deletions:
        with replaced(store.layout.root, fault), pytest.raises(Unavailable, match="Nothing was deleted"):
            delete(store, name)
        delete(store, name)
    assert list(store.layout.root.glob("*/*/*")) == []


def test_what_has_no_files_or_has_lost_them_can_be_deleted(store):
    delete_job(store, cancel_job(store, submit(store).id).id)
    publish(store, "rm")
    with replaced(store.layout.model("rm"), nothing):
        assert delete_model(store, "rm") == ["rm@1"]


def test_a_folder_that_cannot_be_reached_does_not_stop_the_reconciler(store):
    lease = start(store, name="rm")
    save_checkpoint(store, lease, 1)
    with holding(store, lease, alone=True) as (connection, job):
        store.layout.model(reserve_version(store, connection, job, 1).name).mkdir(parents=True)
    reconcile(store)
    expire_lease(store, lease.job_id)
    with replaced(store.layout.model("rm"), refusing):
        reconcile(store)
    assert get_job(store, lease.job_id).status == "queued"
