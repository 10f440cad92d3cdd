import subprocess
import sys
from pathlib import Path

import pytest

from prefloop.cli.commands.demo import read_specs
from prefloop.client.specs import with_dataset_ids
from prefloop.data.intake import ingest_file
from prefloop.jobs.queue.queries import list_jobs
from prefloop.jobs.settings import JobSettings
from prefloop.jobs.store import Store
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.kinds import parse_spec
from tests.support.foreign import edit_json
from tests.support.stand_ins import stand_in_models


def test_the_shipped_specs_parse_and_their_data_is_read_whole(tmp_path):
    datasets = {}

    def ingest(local):
        if (name := local.data.name) not in datasets:
            datasets[name] = ingest_file(local.data, tmp_path / name, IntakeOptions())
        return "ds_0"

    kto, reward_model, ppo = (parse_spec(with_dataset_ids(spec, tmp_path, ingest)) for spec in read_specs())

    assert ppo.rewards[0].model == reward_model.name
    assert ppo.judge == kto.judge and ppo.judge.model != ppo.rewards[0].model
    assert {name: (each.kind, len(each), each.report.skipped) for name, each in datasets.items()} == {
        "pairs.jsonl": ("pairs", 500, 0),
        "prompts.txt": ("prompts", 500, 0),
        "thumbs.csv": ("labels", 1000, 0),
        "held_out.csv": ("labels", 100, 0),
    }
    assert 400 <= datasets["thumbs.csv"].report.class_balance.desirable <= 600
    held_out = {row.prompt for row in datasets.pop("held_out.csv")}
    assert not held_out & {row.prompt for dataset in datasets.values() for row in dataset}


@pytest.mark.slow
def test_a_failed_job_ends_the_demo_with_its_reason_and_nothing_queued(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFLOOP_MODEL_DIRS", str(stand_in_models(tmp_path)))
    edit_json(tmp_path / "distilbert/distilgpt2/config.json", n_inner=7)  # shows only once the weights are loaded

    command = [Path(sys.executable).with_name("prefloop"), "demo", f"--home={tmp_path / 'home'}"]
    done = subprocess.run(command, capture_output=True)

    assert done.returncode == 1 and b"has the shape" in b" ".join(done.stderr.split())
    store = Store.open(JobSettings(home=tmp_path / "home"))
    statuses = {job.kind: job.status for job in list_jobs(store).data}
    store.close()
    assert statuses == {"kto": "failed"}
