import json
import tempfile

import pytest

from tests.support.api import PAIRS, running_api

CSV = "question,one,other\nWhy?,Because.,No.\nHow?,Same,Same\nWhen?,007,NA\n"
COLUMNS = "prompt=question,chosen=one,rejected=other"


def test_an_upload_is_reported_and_its_rows_read_back(api):
    response = api.http.post("/v1/datasets", files={"file": ("../a.csv", CSV)}, data={"columns": COLUMNS, "sheet": ""})
    dataset = response.json()
    assert response.status_code == 201
    assert (dataset["name"], dataset["kind"], dataset["rows"], dataset["skipped"]) == ("a.csv", "pairs", 2, 1)
    path = f"/v1/datasets/{dataset['id']}"
    assert api.http.get(path).json() == dataset
    assert api.http.get(f"{path}/rows?limit=1").json()["has_more"]
    last = {"prompt": "When?", "chosen": "007", "rejected": "NA"}
    assert api.http.get(f"{path}/rows?after=1").json() == {"data": [{"id": 2, "line": 4} | last], "has_more": False}
    assert api.http.get(f"{path}/rows?after={10**30}").json() == {"data": [], "has_more": False}
    assert json.loads(api.http.get(f"{path}/download").text.splitlines()[1]) == last


def test_datasets_come_in_pages_newest_first(api):
    ids = [api.upload() for _ in range(3)]
    first = api.http.get("/v1/datasets?limit=2").json()
    rest = api.http.get("/v1/datasets", params={"after": first["data"][-1]["id"]}).json()
    assert [dataset["id"] for dataset in first["data"] + rest["data"]] == ids[::-1]
    assert (first["has_more"], rest["has_more"]) == (True, False)


def test_a_refused_upload_leaves_nothing_behind(settings, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    row = json.dumps(PAIRS[0]) + "\n"
    refusals = [
        ({"files": {"file": ("a.jsonl", b"")}}, 422),
        ({"files": {"file": ("a.parquet", b"PAR1\0\1\2")}}, 422),
        ({"files": {"file": ("a.jsonl", row * 200)}}, 413),
        ({"files": {"file": ("a.jsonl", row * 2000)}}, 413),
        ({"files": {"file": ("a.jsonl", row)}, "data": {"colums": "a=b"}}, 422),
        ({"files": {"other": ("a.jsonl", row)}}, 422),
        ({"content": b"--", "headers": {"Content-Type": "multipart/form-data"}}, 400),
        ({"json": PAIRS}, 422),
    ]
    with running_api(settings, max_upload_bytes=10_000) as api:
        for request, status in refusals:
            response = api.http.post("/v1/datasets", **request)
            assert (response.status_code, list(response.json())) == (status, ["error"])
        assert api.http.get("/v1/datasets").json()["data"] == []
    assert [*scratch.iterdir(), *settings.artifact_dir.glob("datasets/*")] == []


def test_a_repeated_upload_with_one_key_makes_one_dataset(api, settings):
    request = {"files": {"file": ("a.jsonl", json.dumps(PAIRS[0]))}, "headers": {"Idempotency-Key": "k"}}
    ids = {api.http.post("/v1/datasets", **request).json()["id"] for _ in range(2)}
    assert [folder.name for folder in settings.artifact_dir.glob("datasets/*")] == list(ids)


def test_a_dataset_is_deleted_only_once_no_job_needs_it(api):
    job = api.http.get(f"/v1/jobs/{api.submit()}").json()
    path = f"/v1/datasets/{job['spec']['data']['train']}"
    assert job["id"] in api.http.delete(path).json()["error"]["message"]
    api.http.post(f"/v1/jobs/{job['id']}/cancel")
    assert api.http.delete(path).status_code == 204
    assert api.http.get(f"{path}/rows").status_code == 404


@pytest.mark.parametrize("path", ["/v1/datasets/%2e%2e/rows", "/v1/models/..%2F..%2Fprefloop.db/download"])
def test_names_cannot_climb_out_of_the_artifact_folder(api, path):
    assert api.http.get(path).status_code == 404
