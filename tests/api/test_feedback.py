import json
import socket
import uuid

import pytest

from prefloop.client import Client
from prefloop.jobs.queue.needs import pinned_spec
from prefloop.keys import read_keys
from prefloop.settings import Settings
from prefloop.spec.feedback import MAX_FEEDBACK_BYTES
from tests.support.api import PAIRS, running_api, spec_for
from tests.support.tiny import tiny_model

THUMB = {"prompt": "Hi", "completion": "Hello!", "label": True}
PAIR = {"prompt": "Hi", "chosen": "Hello!", "rejected": "No."}
USER, ASSISTANT = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look", "arguments": {"a": 1}}}]}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    root = tmp_path_factory.mktemp("feedback")
    with running_api(Settings(home=root / "home", model_dirs=[root])) as api:
        yield api


@pytest.fixture
def name():
    return f"app-{uuid.uuid4().hex}"


def post(api, name, *rows):
    return [api.http.post(f"/v1/feedback/{name}", json=row).raise_for_status().json() for row in rows]


def stored_rows(api, dataset):
    return api.http.get(f"/v1/datasets/{dataset}/download").text


def dataset_folders(api):
    return set((api.store.layout.root / "datasets").glob("*"))


@pytest.mark.parametrize(
    ("row", "field"),
    [
        *((THUMB | {"label": label}, "label") for label in (None, 0.5, "maybe", 4, "", [True], 10**400)),
        (THUMB | {"lable": True}, "lable"),
        (THUMB | {"completion": " \n"}, "completion"),
        (THUMB | {"completion": 7}, "completion"),
        (THUMB | {"completion": []}, "completion"),
        (THUMB | {"margin": 1}, "margin"),
        (THUMB | {"meta": "text"}, "meta"),
        (THUMB | {"meta": {"deep": json.loads("[" * 120 + "]" * 120)}}, "meta"),
        (THUMB | {"prompt": None}, "prompt"),
        (THUMB | {"prompt": [{"role": "robot", "content": "Hi"}]}, "prompt"),
        (THUMB | {"prompt": [{"role": "user", "content": [{"type": "image_url"}]}]}, "prompt"),
        (THUMB | {"tools": [{"a": 1}]}, "tools"),
        (THUMB | {"chat_template_kwargs": {"eos_token": "x"}}, "chat_template_kwargs"),
        (PAIR | {"rejected": "Hello!"}, "rejected"),
        (PAIR | {"rejected": [ASSISTANT]}, "rejected"),
        (PAIR | {"chosen": ""}, "chosen"),
        (PAIR | {"chosen": [ASSISTANT, USER]}, "chosen"),
        (PAIR | {"label": True}, "label"),
        (PAIR | {"margin": "wide"}, "margin"),
        ({"prompt": "Hi", "chosen": "Hello!"}, "rejected"),
        ({"prompt": "Hi"}, "completion"),
    ],
)
def test_a_bad_row_is_refused_by_its_field_and_makes_no_collection(api, name, row, field):
    answer = api.http.post(f"/v1/feedback/{name}", json=row)
    assert (answer.status_code, answer.json()["error"]["param"]) == (422, field)
    assert api.http.get(f"/v1/feedback/{name}").status_code == 404


@pytest.mark.parametrize(
    "rows",
    [
        [THUMB | {"completion": f"Reply {label}", "label": label} for label in (-1, "false", 0, "down", "👍", 1)],
        [
            PAIR | {"prompt": [{"role": "human", "content": "Hi"}], "margin": 1.5},
            PAIR
            | {
                "chosen": [USER, ASSISTANT],
                "rejected": [USER, ASSISTANT | {"content": "No."}],
                "meta": {"user": "u17"},
            },
            PAIR | {"chosen": [CALL], "tools": [{"name": "look", "parameters": {}}]},
            PAIR | {"prompt": "", "rejected": "\0 <b>\x1b[2J \u2028"},
        ],
    ],
)
def test_a_snapshot_holds_what_an_upload_of_the_same_rows_does(api, name, rows):
    post(api, name, *rows)
    job = api.http.post("/v1/jobs", json=spec_for({"feedback": name})).raise_for_status().json()
    snapshot, upload = job["spec"]["data"]["train"]["snapshot"], api.upload(rows)
    assert stored_rows(api, snapshot) == stored_rows(api, upload)
    ours, theirs = (api.http.get(f"/v1/datasets/{each}").json() for each in (snapshot, upload))
    assert (ours["name"], ours["origin"]["format"], ours["rows"]) == (name, "feedback", len(rows))
    for figure in ("kind", "prompts", "class_balance", "longer_wins", "rows_with", "job_kinds"):
        assert ours[figure] == theirs[figure]


def test_a_large_row_is_refused_before_it_is_sent(api):
    with socket.create_connection(("127.0.0.1", api.http.base_url.port), timeout=60) as connection:
        head = f"POST /v1/feedback/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_FEEDBACK_BYTES + 1}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_rows_come_in_pages_and_by_their_line(api, name):
    rows = post(api, name, *PAIRS[:3])
    page = api.http.get(f"/v1/feedback/{name}", params={"limit": 1, "after": rows[0]["id"]}).json()
    assert page == {"data": rows[1:2], "has_more": True}
    assert api.http.get(f"/v1/feedback/{name}", params={"line": 3}).json() == {"data": rows[2:], "has_more": False}


def test_a_job_keeps_its_snapshot_and_a_new_submission_takes_a_new_one(api, name):
    first, *_ = post(api, name, *PAIRS)
    upload, headers = api.upload(), {"Idempotency-Key": name}
    spec = spec_for(None, data={"train": [upload, {"feedback": name, "repeat": 2}], "eval": {"feedback": name}})
    job = api.http.post("/v1/jobs", json=spec, headers=headers).raise_for_status().json()
    as_run = pinned_spec(job["spec"], {})
    snapshot = as_run.data.snapshots()[name]
    assert list(as_run.data.sources.values()) == [(upload, 1), (snapshot, 2)]
    assert as_run.data.eval_sets == {"eval": snapshot}
    assert api.http.delete(f"/v1/datasets/{snapshot}").status_code == 409

    api.http.delete(f"/v1/feedback/{name}/{first['id']}").raise_for_status()
    folders = dataset_folders(api)
    assert api.http.post("/v1/jobs", json=spec, headers=headers).json()["id"] == job["id"]
    assert api.http.post("/v1/jobs", json=spec | {"priority": 1}, headers=headers).status_code == 409
    assert dataset_folders(api) == folders
    later = api.http.post("/v1/jobs", json=job["spec"]).json()["spec"]["data"]["eval"]["snapshot"]
    assert [first["prompt"] in stored_rows(api, each) for each in (snapshot, later)] == [True, False]


def test_a_dry_run_previews_feedback_and_like_a_refusal_leaves_nothing(api, name):
    post(api, name, THUMB)
    folders, listed = dataset_folders(api), api.http.get("/v1/datasets").json()
    spec = spec_for({"feedback": name}, model={"base": str(tiny_model(api.store.settings.model_dirs[0] / "lm"))})
    assert "No row to train on is" in api.http.post("/v1/jobs", json=spec).json()["error"]["message"]
    error = api.http.post("/v1/jobs", json=spec | {"kind": "dpo"}).json()["error"]
    assert (error["param"], f"{name} holds labels" in error["message"]) == ("data.train.feedback", True)
    answer = api.http.post("/v1/jobs?dry_run=true", json=spec | {"kind": "kto"}).raise_for_status().json()
    assert answer["preview"]["datasets"][0]["examples"][0]["line"] == 1
    assert answer["spec"]["data"]["train"] == {"feedback": name}
    assert (dataset_folders(api), api.http.get("/v1/datasets").json()) == (folders, listed)


def test_an_evaluation_set_may_still_be_named_feedback(api, name, tmp_path):
    post(api, name, *PAIRS)
    upload = api.upload()
    assert api.http.post(f"/v1/feedback/{upload}", json=PAIR).json()["error"]["param"] == "collection"
    (tmp_path / "held.json").write_text(json.dumps(PAIRS))

    def eval_sets(held_out):
        (tmp_path / "spec.json").write_text(json.dumps(spec_for(None, data={"train": [{"feedback": name}]} | held_out)))
        with Client(api.url) as client:
            return [*pinned_spec(client.submit(tmp_path / "spec.json").spec, {}).data.eval_sets]

    assert eval_sets({"eval": {"feedback": upload}}) == eval_sets({"eval": {"feedback": "held.json"}}) == ["feedback"]
    assert eval_sets({"eval": {"feedback": name}}) == ["eval"]
    assert eval_sets({"eval": {"feedback": {"feedback": name}, "old": upload}}) == ["feedback", "old"]


def test_the_rating_key_of_a_first_releases_file_posts_feedback_and_nothing_else(settings):
    settings.home.mkdir()
    settings.keys_path.write_text('{"format_version": 1, "admin": "old-admin", "read": "old-read", "score": "old-s"}')
    rating = {"Authorization": f"Bearer {read_keys(settings.keys_path).rate}"}
    with running_api(settings, api_key="old-admin") as api:
        row = api.http.post("/v1/feedback/app", json=THUMB, headers=rating).raise_for_status().json()
        paths = api.http.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path, methods in paths.items() for method in methods if "/rounds" not in path]
        admitted = [route for route in routes if api.http.request(*route, headers=rating).status_code != 403]
        assert admitted == [("get", "/healthz"), ("get", "/readyz"), ("post", "/v1/feedback/{collection}")]
        reading = {"Authorization": "Bearer old-read"}
        assert api.http.get("/v1/feedback/app", headers=reading).json()["data"] == [row]
