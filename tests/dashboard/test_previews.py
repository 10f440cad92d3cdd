"""The routes that the dashboard's forms are built from."""

import gzip
import json

import pytest

from prefloop.spec.intake import PARTS, IntakeOptions
from prefloop.spec.rewards import RewardSpec
from tests.support.api import running_api, spec_for


def preview(api, name, content, **options):
    return api.http.post("/dashboard/previews", files={"file": (name, content)}, data=options)


def by_name(answer):
    return {column["name"]: column for column in answer.raise_for_status().json()["columns"]}


def test_a_preview_has_the_raw_rows_their_values_and_the_parts_that_would_be_detected(api):
    answer = preview(api, "a.csv.gz", gzip.compress(b"Survey\n\nQuestion;Reply;Vote\nHi;007;Yes\nSo?;;yes.\nA;B;meh\n"))
    columns = by_name(answer)
    assert (answer.json()["lines"], columns["Reply"]["cells"]) == ([4, 5, 6], ["007", "", "B"])
    assert answer.json()["parts"] == {"prompt": "Question", "completion": "Reply", "label": "Vote"}
    assert columns["Vote"]["values"] == [
        {"text": "meh", "count": 1, "label": None},
        {"text": "Yes", "count": 2, "label": True},
    ]
    assert api.http.get("/v1/datasets").json()["data"] == []


def test_a_gzipped_file_can_be_uploaded(api):
    packed = gzip.compress(b"prompt,chosen,rejected\nHi,Hello,Go away\n")
    assert api.http.post("/v1/datasets", files={"file": ("a.csv.gz", packed)}).json()["rows"] == 1


def test_a_preview_reaches_into_records_and_needs_only_a_files_start(api):
    row = {"id": "\ud83d", "replies": [{"text": "A", "stars": 1}, {"text": "B", "stars": 2}]}
    columns = by_name(preview(api, "a.json", json.dumps([row, row, row])[:-20]))
    assert columns["replies.1.text"]["cells"] == ["B", "B"] and columns["replies.stars"]["cells"][0] == "[1, 2]"
    assert preview(api, "a.jsonl", '{"a": 1}\n{"a": 2}\n{"a"\n').json()["unreadable"] == {"count": 1, "lines": [3]}
    assert preview(api, "a.jsonl", "").status_code == 422


def test_a_preview_has_an_uploads_limit_and_needs_its_key(settings):
    keys = {"api_key": "the-admin-key", "read_key": "the-read-key"}
    with running_api(settings, max_upload_bytes=2**21, max_body_bytes=2**20, **keys) as api:
        statuses = [preview(api, "a.txt", b"A prompt\n" * (size // 9)).status_code for size in (2**21, 2**21 + 20)]
        assert statuses == [200, 413]
        api.http.headers["Authorization"] = "Bearer the-read-key"
        assert preview(api, "a.txt", "Hi").status_code == api.http.get("/dashboard/rewards").status_code == 403


def test_the_forms_are_offered_every_part_option_and_field_of_a_reward(api):
    reading, rewards = (api.http.get(f"/dashboard/{name}").json() for name in ("reading", "rewards"))
    assert tuple(part for group in reading["parts"].values() for part in group) == PARTS
    assert {"columns", *reading["options"]} == IntakeOptions.model_fields.keys()
    offered = {name for kind in rewards["kinds"].values() for name in (kind["named_by"], *kind["fields"])}
    assert offered == RewardSpec.model_json_schema()["properties"].keys()
    assert [name for name, kind in rewards["kinds"].items() if kind["forbidden"]] == ["url", "python"]


@pytest.mark.parametrize("count", [1, 6])
def test_a_refusal_lists_each_of_several_fields_at_fault(api, count):
    names = ["epochs", "max_steps", "batch_size", "rows_per_prompt", "token_budget", "learning_rate"][:count]
    error = api.http.post("/v1/jobs", json=spec_for("ds_1", train=dict.fromkeys(names, 0))).json()["error"]
    assert [each["param"] for each in error.get("problems", [error])] == [f"train.{name}" for name in names]
    assert error["message"].endswith("And 1 more.") == (count == 6)
