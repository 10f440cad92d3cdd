import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from prefloop import errors
from prefloop.client import Client, JobFailed
from prefloop.client.following import follow_job
from prefloop.client.transport import ClientSettings, Transport
from prefloop.keys import create_keys
from tests.support.api import PAIRS, WEIGHTS, running_api, spec_for


def test_a_file_dicts_and_a_data_set_upload_to_the_same_rows(client, tmp_path):
    from datasets import Dataset

    (file := tmp_path / "pairs.json").write_text(json.dumps(PAIRS))
    for data in (file, str(file), PAIRS, iter(PAIRS), Dataset.from_list(PAIRS).with_format("numpy")):
        rows = client.rows(client.upload(data))
        assert [{key: row[key] for key in PAIRS[0]} for row in rows] == PAIRS
    assert len(client.list_datasets(limit=2)) == 2


def test_a_data_sets_classes_are_uploaded_by_name(client):
    from datasets import ClassLabel, Dataset

    data = Dataset.from_dict({"prompt": ["Q"] * 3, "completion": ["A", "B", "C"], "label": [0, 1, -1]})
    data = data.cast_column("label", ClassLabel(names=["good", "bad"]))
    for rows in (data, data.with_format("numpy")):
        dataset = client.upload(rows, unknown_labels="skip")
        assert ([row["label"] for row in client.rows(dataset)], dataset.skipped) == ([True, False], 1)


def test_intake_options_and_numpy_values_reach_the_server(client):
    rows = [{"q, first": "Hi", "a": "Hello", "stars": np.int64(stars)} for stars in (5, 1)]
    columns = {"prompt": "q, first", "completion": "a", "label": "stars"}
    dataset = client.upload(rows, name="Stars", columns=columns, desirable=[4, 5], undesirable=[1])
    assert (dataset.name, [row["label"] for row in client.rows(dataset)]) == ("Stars", [True, False])


def test_long_lists_are_fetched_whole(client):
    dataset = client.upload({"prompt": str(n)} for n in range(2001))
    assert [row["prompt"] for row in client.rows(dataset)] == list(map(str, range(2001)))


def test_bad_local_data_is_explained(client, tmp_path):
    with pytest.raises(errors.DataError, match="Row 0 is a str"):
        client.upload({"train": PAIRS})
    with pytest.raises(errors.DataError, match="Row 1 cannot be written"):
        client.upload([PAIRS[0], {"prompt": object()}])
    with pytest.raises(errors.SpecError, match=r"data.eval.hard: There is no file .*nope.csv"):
        client.submit(spec_for(PAIRS, data={"train": PAIRS, "eval": {"hard": tmp_path / "nope.csv"}}))


def test_a_spec_files_data_is_found_beside_it_and_submitted_once_under_a_key(client, tmp_path):
    (tmp_path / "pairs.json").write_text(json.dumps(PAIRS))
    (tmp_path / "odd.csv").write_text("q,x,y\nWhy?,Because.,No.\n")
    odd = {"file": "odd.csv", "columns": {"prompt": "q", "chosen": "x", "rejected": "y"}}
    data = {"train": "pairs.json", "eval": {"odd": odd, "other": {"hub": "owner/data"}}}
    (spec := tmp_path / "spec.json").write_text(json.dumps(spec_for(None, data=data)))
    job = client.submit(spec, idempotency_key="première")
    assert client.submit(spec, idempotency_key="première").id == job.id
    stored = job.spec["data"]
    assert {one.id: one.rows for one in client.list_datasets()} == {stored["train"]: 6, stored["eval"]["odd"]: 1}
    assert stored["eval"]["other"]["hub"] == "owner/data"
    assert client.submit(spec, after=[job]).spec["after"] == [job.id]


def test_a_refused_spec_carries_the_servers_message_and_leaves_no_upload(client):
    with pytest.raises(errors.SpecError, match="needs pairs") as refusal:
        client.submit(spec_for([{"prompt": "Hi"}]))
    assert refusal.value.param == "data.train"
    uploads = []
    with pytest.raises(errors.SpecError, match="Did you mean `train`"):
        client.submit(spec_for(PAIRS, trian={}), on_upload=uploads.append)
    assert client.list_datasets() == uploads == []


@pytest.mark.parametrize("name", ["job_0", "", "..", "a/b?c"])
def test_an_odd_id_reaches_no_other_route(client, name):
    with pytest.raises(errors.NotFound):
        client.get_job(name)


def test_waiting_shows_progress_and_returns_the_finished_job(api, client, capsys):
    run = api.start()
    run.train(4)
    run.event("[bold]Careful\x1b[2J", "warning")
    with pytest.raises(TimeoutError):
        client.wait(run.job_id, timeout_seconds=0)
    shown = capsys.readouterr().err
    assert "step 4/8, loss 0.2500, 0:01:15 left" in shown
    assert "[bold]Careful\\x1b[2J" in shown
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(client.wait, run.job_id, progress=False, timeout_seconds=120)
        run.succeed()
        assert waited.result().result.model == "rm@1"
    assert client.metrics(run.job_id, "train/loss")["train/loss"].steps == [1, 2, 3, 4]
    assert set(client.metrics(run.job_id)) == {"train/loss", "lr"}


def test_a_failed_job_raises_its_reason(api, client):
    run = api.start()
    run.fail("The model is missing.")
    with pytest.raises(JobFailed, match="The model is missing") as failure:
        client.wait(run.job_id)
    assert failure.value.job == client.wait(run.job_id, check=False)


def test_events_and_logs_are_followed_to_the_end(api, client):
    run = api.start()
    run.log("é".encode()[:1])
    events, logs = client.events(run.job_id, follow=True), client.follow_logs(run.job_id)
    assert (next(events).code, next(logs)) == ("queued", "--- attempt 1 ---\n")
    run.log("é".encode()[1:])
    run.fail("It broke.")
    assert ([event.code for event in events], list(logs)) == (["started", "failed"], ["é"])


def test_following_outlives_a_restart_of_the_api(settings):
    with running_api(settings) as api:
        job_id = api.submit()
        updates = follow_job(Transport(api.url, None, name="API", timeout_seconds=60, retries=0), job_id)
        assert [event.code for event in next(updates).events] == ["queued"]
    assert next(updates).outage
    with running_api(settings, port=int(api.url.rpartition(":")[2])) as api:
        api.http.post(f"/v1/jobs/{job_id}/cancel")
        assert [event.code for update in updates for event in update.events] == ["cancelled"]


def test_a_download_makes_a_new_folder_and_overwrites_none(api, client, tmp_path):
    folder = client.download_model(api.publish(), tmp_path / "new" / "model")
    assert (folder / "model.safetensors").read_bytes() == WEIGHTS
    with pytest.raises(errors.Conflict):
        client.download_model("rm", folder)


def test_this_machines_generated_key_is_used_here_and_sent_nowhere_else(settings):
    keys = create_keys(settings.keys_path)
    with running_api(settings) as api:
        with Client(api.url, api.url) as client:
            assert client.list_jobs() == []
        with Client(api.url, api.url, keys.read) as client, pytest.raises(errors.Forbidden):
            client.upload(PAIRS)
    assert ClientSettings().key_for("https://other.example") is None


def test_the_client_and_its_commands_import_no_server_library():
    commands = (f"prefloop.cli.commands.{name}" for name in ("submit", "models", "datasets", "keys"))
    modules = ", ".join(["prefloop.client.verl", *commands])
    imported = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"], text=True)
    assert not {"torch", "transformers", "fastapi", "starlette", "sqlalchemy", "celery"} & set(imported.split())
