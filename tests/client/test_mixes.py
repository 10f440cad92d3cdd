"""A mix, from the caller's files to what the server keeps of it."""

import pytest
import yaml

from prefloop import errors
from prefloop.estimate.local import local_job
from prefloop.estimate.report import estimate
from tests.support.api import PAIRS, spec_for
from tests.support.datasets import json_lines
from tests.support.tiny import tiny_model
from tests.support.training import attempt, pair_rows

CSV = "q,x,y\n" + "".join(f"Why {index}?,Because.,No.\n" for index in range(30))
WEEK_2 = {"file": "week2.csv", "columns": "prompt=q,chosen=x,rejected=y", "repeat": 2}


@pytest.fixture
def spec_file(tmp_path):
    (tmp_path / "week1.jsonl").write_text(json_lines(pair_rows(60)))
    (tmp_path / "week2.csv").write_text(CSV)

    def write(sources, **fields):
        spec = spec_for(None, data={"train": sources, "eval_fraction": 0.2}) | fields
        (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
        return tmp_path / "spec.yaml"

    return write


@pytest.mark.parametrize("written", [list, lambda sources: {"mix": sources}])
def test_its_files_are_uploaded_once_and_cannot_be_deleted_under_the_job(client, spec_file, written):
    known = client.upload(PAIRS).id
    spec = spec_file(written([known, "week1.jsonl", WEEK_2, {"hub": "owner/name"}]))
    job = client.submit(spec, idempotency_key="once")
    assert client.submit(spec, idempotency_key="once").id == job.id
    ids = {dataset.name: dataset.id for dataset in client.list_datasets()}
    *uploaded, hub = job.spec["data"]["train"]["mix"]
    assert uploaded == [known, ids["week1.jsonl"], {"dataset": ids["week2.csv"], "repeat": 2}]
    assert (hub["hub"], len(ids)) == ("owner/name", 3)
    for dataset in ids.values():
        with pytest.raises(errors.Conflict, match="is needed by"):
            client.delete_dataset(dataset)


def test_a_list_of_rows_is_still_one_dataset(client, tmp_path):
    def submitted(train):
        return client.submit(spec_for(None, data={"train": train})).spec["data"]["train"]

    assert submitted([row | {"file": "a.txt", "dataset": "chat"} for row in PAIRS]).startswith("ds_")
    (tmp_path / "rows.jsonl").write_text(json_lines(PAIRS))
    assert len(submitted([{"file": tmp_path / "rows.jsonl", "repeat": 2}])["mix"]) == 1
    assert len(submitted({"mix": [PAIRS, PAIRS]})["mix"]) == 2


@pytest.mark.parametrize(
    ("source", "param"),
    [
        ("absent.csv", "data.train.mix.1"),
        ("ds_gone", "data.train.mix.1"),
        (WEEK_2 | {"repeat": 0}, "data.train.mix.1.repeat"),
    ],
)
def test_a_fault_names_its_source_and_leaves_no_upload(client, spec_file, source, param):
    with pytest.raises(errors.SpecError) as raised:
        client.submit(spec_file(["week1.jsonl", source]))
    assert (raised.value.param, client.list_datasets()) == (param, [])


def test_a_version_names_every_source(api, client):
    sources = [client.upload(PAIRS).id, client.upload(PAIRS).id]
    api.start(data={"train": [sources[0], {"dataset": sources[1], "repeat": 2}, {"hub": "owner/name"}]}).succeed()
    assert client.get_version("rm").lineage.datasets == [*sources, "owner/name:train"]


@pytest.mark.parametrize("kind", ["reward_model", "kto"])
def test_the_dry_run_and_the_estimate_count_as_the_job_does(client, settings, tmp_path, spec_file, kind):
    fields = {"kind": kind, "model": {"base": str(tiny_model(tmp_path / "base"))}, "train": {"batch_size": 4}}
    spec = spec_file(["week1.jsonl", WEEK_2], **fields)
    checked = client.dry_run(spec)
    job = attempt(settings, client.submit(spec).spec)
    steps = job.objective().total_steps
    for dataset, event in zip(checked.preview.datasets, job.events("data_mixed"), strict=True):
        assert {"field": dataset.field} | dataset.counts.model_dump() == event.data | {"approximate": False}
        assert dataset.summary.endswith(event.message.partition(": ")[2])
    assert checked.estimate.steps == estimate(local_job(spec, tmp_path / "scratch")).steps == steps

    local, hub = client.dry_run(spec_file(["week1.jsonl", {"hub": "owner/name"}], **fields)).preview.datasets
    assert (local.counts.held_out, local.counts.share) == (checked.preview.datasets[0].counts.held_out, None)
    assert hub.counts is None
