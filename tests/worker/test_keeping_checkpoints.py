"""Only content that is proved wrong is damage, and nothing is given up on a guess."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from prefloop.errors import InvalidInput
from prefloop.jobs.queue.checkpoints import list_checkpoints
from prefloop.jobs.queue.metrics import get_metrics
from prefloop.jobs.queue.queries import get_job
from prefloop.jobs.queue.transitions import resume_job
from prefloop.jobs.queue.warnings import list_warnings
from tests.support.disks import cut, loop, nothing, replaced
from tests.support.jobs import event_codes, publish, submit
from tests.support.supervised import run_attempt
from tests.support.tiny import tiny_model


@pytest.fixture
def job_id(store, submit_real):
    """Cancelled at step 4 of 6, with checkpoints of steps 2 and 4."""
    job_id = submit_real(save_every=2)
    assert run_attempt(store, cancel_after=4).status == "cancelled"
    return job_id


def checkpoint(store, job_id, step):
    return store.layout.attempt(job_id, 1).checkpoint(step)


def everything(store, job_id):
    files = store.layout.job(job_id).glob("*/checkpoints/**/*")
    contents = {path: path.read_bytes() for path in files if path.is_file()}
    return contents, list_checkpoints(store, job_id), get_metrics(store, job_id), get_job(store, job_id).progress


def resume(store, job_id, **options):
    resume_job(store, job_id, **options)
    return run_attempt(store)


def losses(store, job_id):
    (curve,) = get_metrics(store, job_id, names=["train/loss"])
    return dict(zip(curve.steps, curve.values, strict=True))


def test_a_checkpoint_that_cannot_be_read_fails_the_job_and_costs_nothing(store, job_id):
    newest, before = checkpoint(store, job_id, 4), everything(store, job_id)
    faults = [
        (newest / "state.safetensors", loop, "symbolic links"),
        (newest / "state.safetensors", nothing, "No such file"),
        (newest / "checkpoint.json", Path.mkdir, "Is a directory"),
        (newest, nothing, "No such file"),
        (newest, Path.mkdir, "No such file"),
        (newest.parent, loop, "symbolic links"),
        (newest.parent, Path.mkdir, "No such file"),
        (store.layout.job(job_id), loop, "symbolic links"),
        (store.layout.root, Path.mkdir, "PREFLOOP_HOME"),
        (store.layout.root, nothing, "PREFLOOP_HOME"),
    ]
    for path, fault, cause in faults:
        with replaced(path, fault):
            job = resume(store, job_id)
        assert job.status == "failed" and cause in job.error.message, (path, fault)
        assert job.error.code in ("checkpoint_unreadable", "storage_error", "job_folder_missing")
        assert everything(store, job_id)[:3] == before[:3] and job.progress.step == 4
    assert resume(store, job_id).status == "succeeded"
    assert event_codes(store, job_id).count("restored") == 1


_ONE_ATTEMPT = """
import sys, threading
from prefloop.jobs.queue.leases import claim_job
from prefloop.jobs.store import Store
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.supervisor import Supervisor
from tests.support.jobs import worker
store = Store.open(WorkerSettings(home=sys.argv[1], model_dirs=[sys.argv[2]]))
Supervisor(store, store.settings, worker().devices, threading.Event()).run(claim_job(store, worker()))
"""


@pytest.mark.slow
def test_a_real_worker_that_is_denied_the_checkpoints_keeps_them(store, job_id, tmp_path):
    def attempt():
        resume_job(store, job_id)
        unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
        command = [*unprivileged, sys.executable, "-c", _ONE_ATTEMPT, store.settings.home, tmp_path]
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
        return get_job(store, job_id)

    before, folders = everything(store, job_id), [checkpoint(store, job_id, step) for step in (2, 4)]
    for folder in folders:
        folder.chmod(0o000)
    error = attempt().error
    assert error.code == "checkpoint_unreadable" and "Permission denied" in error.message
    for folder in folders:
        folder.chmod(0o755)
    assert everything(store, job_id) == before
    assert attempt().status == "succeeded"
    assert "started_over" not in event_codes(store, job_id)


@pytest.mark.parametrize("name", ["state.safetensors", "checkpoint.json", "model/model.safetensors"])
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(store, job_id, name):
    newest, before = checkpoint(store, job_id, 4), losses(store, job_id)
    cut(newest / name)
    assert resume(store, job_id).status == "succeeded"
    (warning,) = list_warnings(store, job_id)
    assert f"step 4 is damaged ({Path(name).name}" in warning.message and "from the one of step 2" in warning.message
    assert (newest.with_name("bad-step-4") / name).is_file()
    assert list(losses(store, job_id)) == [1, 2, 3, 4, 5, 6] and losses(store, job_id).items() >= before.items()


def test_a_damaged_checkpoint_stays_while_the_one_before_cannot_be_read(store, job_id):
    cut(checkpoint(store, job_id, 4) / "state.safetensors")
    before = everything(store, job_id)
    with replaced(checkpoint(store, job_id, 2), loop):
        assert resume(store, job_id).error.code == "checkpoint_unreadable"
    assert everything(store, job_id) == before


def test_with_every_checkpoint_damaged_only_the_user_starts_the_job_over(store, job_id):
    cut(checkpoint(store, job_id, 4) / "state.safetensors")
    (checkpoint(store, job_id, 2) / "checkpoint.json").write_text("[]")
    before = everything(store, job_id)
    error = resume(store, job_id).error
    assert error.code == "bad_checkpoint" and f"prefloop jobs resume {job_id} --from-step 0" in error.message
    assert everything(store, job_id) == before
    assert resume(store, job_id, from_step=0).status == "succeeded"
    assert "started_over" in event_codes(store, job_id)
    assert list(losses(store, job_id)) == [1, 2, 3, 4, 5, 6]


def test_a_lost_checkpoint_is_given_up_on_request(store, job_id):
    shutil.rmtree(checkpoint(store, job_id, 4))
    assert "--from-step 2" in resume(store, job_id).error.message
    with pytest.raises(InvalidInput, match="Use one of: 4, 2, 0"):
        resume_job(store, job_id, from_step=3)
    assert resume(store, job_id, from_step=2).status == "succeeded"
    assert "started_over" not in event_codes(store, job_id)


def test_a_checkpoint_that_no_longer_fits_its_base_is_not_damaged(store, job_id, tmp_path):
    before = everything(store, job_id)
    with replaced(tmp_path / "base", lambda path: tiny_model(path, num_hidden_layers=1)):
        assert resume(store, job_id).error.code == "checkpoint_mismatch"
    assert everything(store, job_id) == before


@pytest.mark.parametrize("name", ["start", "start@1"])
def test_a_published_model_that_is_out_of_sight_is_neither_deleted_nor_the_hubs(store, name):
    publish(store, "start")
    job_id = submit(store, model={"base": name}).id
    with replaced(store.layout.model("start"), Path.mkdir):
        assert run_attempt(store).error.code == "job_folder_missing"
    assert resume(store, job_id).pins == {"model.base": "start@1"}
    with replaced(store.layout.model("start"), Path.mkdir):
        assert resume(store, job_id).error.code == "job_folder_missing"


def test_a_name_is_not_pinned_to_an_older_version_because_the_newest_is_out_of_sight(store):
    publish(store, "start"), publish(store, "start")
    submit(store, model={"base": "start"})
    with replaced(store.layout.model_version("start", 2), nothing):
        job = run_attempt(store)
    assert (job.error.code, job.pins) == ("job_folder_missing", {})


def test_a_whole_checkpoint_that_the_database_lacks_stays_until_another_has_been_restored(store, job_id):
    """As after the database was put back from a backup."""
    unrecorded = shutil.copytree(checkpoint(store, job_id, 4), checkpoint(store, job_id, 5))
    with replaced(checkpoint(store, job_id, 4), nothing):
        assert resume(store, job_id).error.code == "checkpoint_unreadable"
    assert unrecorded.is_dir()
    assert resume(store, job_id).status == "succeeded"
    assert not unrecorded.exists()


def test_checkpoints_that_are_given_up_make_room_at_once(store, job_id):
    resume_job(store, job_id, from_step=2)
    assert [path.name for path in checkpoint(store, job_id, 2).parent.iterdir()] == ["step-2"]


def test_a_best_checkpoint_that_is_damaged_is_not_published(store, submit_real):
    job_id = submit_real(worsening=True, eval_every=1, keep_checkpoints=1)
    run_attempt(store, cancel_after=5)
    (best,) = (each.step for each in list_checkpoints(store, job_id)[1:] if each.best)
    cut(checkpoint(store, job_id, best) / "model/model.safetensors")
    error = resume(store, job_id).error
    assert error.code == "bad_checkpoint" and f"step {best} is damaged" in error.message
    assert store.storage.model_versions("rm") == []
