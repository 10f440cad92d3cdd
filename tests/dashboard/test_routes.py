import io
import json
import re
import tarfile

import httpx
import pytest

from prefloop.spec.kinds import KINDS, parse_spec
from prefloop_api.dashboard.files import FOLDER
from prefloop_api.dashboard.short_spec import shorten
from prefloop_api.dashboard.tickets import issue_ticket
from prefloop_api.settings import ApiSettings
from tests.support.api import WEIGHTS, running_api, spec_for

KEYS = {"api_key": "the-admin-key", "read_key": "the-read-key", "score_key": "the-score-key"}
EXAMPLES = json.loads((FOLDER / "examples.json").read_text())


def bearer(name):
    return {"Authorization": f"Bearer {KEYS[name]}"}


@pytest.fixture
def api(settings):
    with running_api(settings, **KEYS) as api:
        yield api


@pytest.fixture
def visitor(api):
    """A browser that has no key."""
    with httpx.Client(base_url=api.url, timeout=120, trust_env=False) as http:
        yield http


def test_the_files_need_no_key_and_come_with_a_strict_policy(visitor):
    page = visitor.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for address in [*re.findall(r'(?:href|src)="(.*?)"', page.text), "dashboard/static/plotly.min.js"]:
        first = visitor.get(address)
        assert (first.status_code, first.headers["Content-Security-Policy"]) == (200, policy), address
        assert visitor.get(address, headers={"If-None-Match": first.headers["ETag"]}).status_code == 304
    for address in ("missing.js", "%2e%2e/routes.py"):
        assert visitor.get(f"/dashboard/static/{address}").json()["error"]["code"] == "not_found"


def test_the_session_names_the_role_and_specs_need_a_key(api, visitor):
    roles = [visitor.get("/dashboard/session", headers=keys).json()["role"] for keys in ({}, *map(bearer, KEYS))]
    assert roles == [None, "admin", "read", None]
    address = f"/dashboard/specs/{api.submit()}"
    statuses = [visitor.get(address, headers=keys).status_code for keys in ({}, *map(bearer, KEYS))]
    assert statuses == [401, 200, 200, 403]
    assert api.http.post("/dashboard/specs", content="train: {epochs: 2}").json() == {"train": {"epochs": 2}}
    assert api.http.post("/dashboard/specs", content="- a list").status_code == 422


def test_a_ticket_downloads_one_version_for_a_while(settings, api, visitor):
    address, other = (f"/dashboard/downloads/{api.publish(name)}" for name in ("rm", "other"))
    assert visitor.get(address).status_code == visitor.post(address).status_code == 401
    assert visitor.post(address, headers=bearer("score_key")).status_code == 403
    visitor.post(address, headers=bearer("read_key")).raise_for_status()
    with tarfile.open(fileobj=io.BytesIO(visitor.get(address).content)) as archive:
        assert archive.extractfile("model.safetensors").read() == WEIGHTS
    assert visitor.get(other).status_code == 401

    visitor.cookies.clear()
    keyed = ApiSettings(**dict(settings) | KEYS)
    tickets = [issue_ticket(keyed, "rm@1"), issue_ticket(keyed, "rm@1", seconds=-1), "9999999999.0", "soon"]
    statuses = [visitor.get(address, headers={"Cookie": f"prefloop_ticket={each}"}).status_code for each in tickets]
    assert statuses == [200, 401, 401, 401]


@pytest.mark.parametrize("kind", EXAMPLES)
def test_an_example_lacks_only_a_dataset_and_survives_being_copied(kind):
    example, field = EXAMPLES[kind], "eval" if kind == "evaluate" else "train"
    spec = parse_spec(example | {"kind": kind, "data": example["data"] | {field: "ds_1"}})
    assert parse_spec(shorten(spec.model_dump(mode="json"))).model_dump() == spec.model_dump()


def test_a_short_spec_keeps_what_only_looks_like_a_default():
    # 32 is the field's own default, but a reward model's is 48. An empty `lora` still turns LoRA on.
    written = spec_for("ds_1", model={"base": "owner/base", "lora": {}}, train={"batch_size": 32})
    assert shorten(parse_spec(written).model_dump(mode="json")) == written


def test_no_script_turns_text_into_markup():
    scripts = {path.name: path.read_text() for path in FOLDER.rglob("*.js")}
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|setHTML|document\.write|DOMParser|srcdoc")
    assert scripts
    assert [name for name, text in scripts.items() if sinks.search(text)] == []


def test_every_kind_is_described_for_the_pages(api):
    kinds = api.http.get("/dashboard/kinds").json()
    assert {name: kind["title"] for name, kind in kinds.items()} == {name: kind.title for name, kind in KINDS.items()}
