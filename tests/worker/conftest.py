import pytest

from prefloop.jobs.queue.transitions import submit_job
from prefloop.jobs.store import Store
from prefloop.spec.kinds import parse_spec
from prefloop_worker.settings import WorkerSettings
from tests.support.databases import with_migrated_database
from tests.support.jobs import upload
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows


@pytest.fixture
def store(tmp_path):
    settings = WorkerSettings(home=tmp_path / "home", model_dirs=[tmp_path], lease_seconds=1000)
    store = Store.open(with_migrated_database(settings))
    yield store
    store.close()


@pytest.fixture
def submit_real(store, tmp_path):
    """Queue a small reward-model job named `rm`. With `worsening`, its held-out labels are reversed."""
    base = tiny_model(tmp_path / "base")

    def submit(*, worsening=False, held_out=False, **train):
        data = {"train": upload(store, pair_rows()).id, "eval_fraction": 0.5 * held_out}
        if worsening:
            rows = [{"prompt": "New: ", "chosen": row["rejected"], "rejected": row["chosen"]} for row in pair_rows()]
            data["eval"] = upload(store, rows).id
        train = {"batch_size": 8, "learning_rate": 1e-3, "schedule": "constant", "max_steps": 6} | train
        spec = {"kind": "reward_model", "name": "rm", "model": {"base": str(base)}, "data": data, "train": train}
        return submit_job(store, parse_spec(spec)).id

    return submit
