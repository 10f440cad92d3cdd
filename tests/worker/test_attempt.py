import pytest

from prefloop.errors import TrainingError
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.queue.transitions import resume_job
from prefloop.jobs.store import Store
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.attempt import Attempt
from tests.support.jobs import fail, save_checkpoint, start, worker


def test_a_worker_without_the_shared_home_costs_the_job_no_checkpoint(tmp_path):
    store = Store.open(WorkerSettings(home=tmp_path, lease_seconds=1000))
    lease = start(store)
    checkpoint = save_checkpoint(store, lease, 4)

    def next_attempt(lease):
        fail(store, lease)
        resume_job(store, lease.job_id)
        return Attempt(store, claim_job(store, worker()))

    unmounted = store.settings.artifact_dir.rename(tmp_path / "unmounted")
    blind = next_attempt(lease)
    with pytest.raises(TrainingError, match="PREFLOOP_HOME"):
        blind.begin()
    unmounted.rename(store.settings.artifact_dir)
    sound = next_attempt(blind.lease)
    assert (sound.begin().resume_from, sound.stray_checkpoints()) == (checkpoint, [])
    store.close()
