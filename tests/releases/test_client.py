"""A program that was written against a release works with today's servers, on that release's client and on today's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import prefloop
from prefloop.client import Client
from tests.releases.support.release import BASE_MODEL
from tests.releases.support.services import running_services
from tests.support.api import Run, running_api, spec_for
from tests.support.tiny import tiny_model

PROGRAM = Path(__file__).with_name("client_program.py")


@pytest.fixture(scope="module")
def servers(release, tmp_path_factory):
    """On an empty home, with the release's base model."""
    folder = tmp_path_factory.mktemp("client")
    release.unpack("sqlite", folder / "frozen")
    (folder / "frozen/hub").rename(folder / "hub")
    with running_services(folder) as services, services.worker():
        yield services


@pytest.mark.slow
@pytest.mark.parametrize("client", ["frozen", "today"])
def test_the_program_works(release, servers, client, tmp_path):
    source = release.client if client == "frozen" else Path(prefloop.__file__).parents[1]
    environment = os.environ | {
        "PYTHONPATH": str(source),
        "PREFLOOP_HOME": str(tmp_path),
        "PREFLOOP_URL": str(servers.api.base_url),
        "PREFLOOP_REWARD_URL": str(servers.rewards.base_url),
    }
    command = [sys.executable, "-P", PROGRAM, BASE_MODEL, client]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    imported = run.stdout.splitlines()
    assert imported
    assert [file for file in imported if not Path(file).is_relative_to(source)] == []


def run_frozen(release, folder, code, *arguments):
    """What `code` prints as JSON, on the release's client."""
    code = f"import json, sys, prefloop\nassert '.zip' in prefloop.__file__\n{code}"
    environment = os.environ | {"PYTHONPATH": str(release.client), "PREFLOOP_HOME": str(folder)}
    command = [sys.executable, "-P", "-c", code, *arguments]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


AMONG_LATER_KINDS = """
from prefloop.client import Client
client, spec = Client(sys.argv[1], retries=0), json.loads(sys.argv[2])
(version,), (worker,) = client.list_models(), client.list_workers()
assert worker.jobs and version.lineage.job_id
for kind in ("reward_model", "kto", "sft", "dpo"):
    assert client.dry_run(spec | {"kind": kind}).preview.datasets[0].examples
assert client.get_dataset(version.lineage.datasets[0]) in client.list_datasets()
lists = [client.list_jobs(), client.list_jobs(limit=1), client.list_jobs(kind="kto")]
print(json.dumps([[job.id for job in jobs] for jobs in lists]))
"""


def test_the_frozen_client_works_among_jobs_of_later_kinds(release, settings, tmp_path):
    with running_api(settings, model_dirs=[tmp_path]) as api:
        api.start(kind="sft", name="tuned").succeed("policy")
        api.submit(kind="dpo")
        Run(api.store)
        kto, reward_model, _ = api.submit(kind="kto"), api.submit(), api.submit(kind="sft")
        spec = spec_for(api.upload(), model={"base": str(tiny_model(tmp_path / "base"))})
        seen = run_frozen(release, tmp_path, AMONG_LATER_KINDS, api.url, json.dumps(spec))

    assert seen == [[reward_model, kto], [reward_model], [kto]]


def test_its_pages_are_full_and_other_callers_see_every_job(settings, monkeypatch):
    monkeypatch.setattr("prefloop_api.release_1._JOBS_READ_AT_ONCE", 1)
    kinds = ["sft", "dpo", "kto", "sft", "sft", "kto", "dpo"]
    with running_api(settings) as api, Client(api.url) as today:
        ids = [api.submit(kind=kind) for kind in reversed(kinds)][::-1]

        def page(headers=None, **params):
            answer = api.http.get("/v1/jobs", params=params, headers=headers).json()
            return [job["id"] for job in answer["data"]], answer["has_more"]

        frozen = {"User-Agent": "python-httpx/0.28.1", "Accept": "*/*"}
        assert page(frozen, limit=1) == ([ids[2]], True)
        assert page(frozen, limit=1, after=ids[2]) == ([ids[5]], False)
        assert page(frozen) == (ids, False)
        assert page(frozen, limit=9, kind="dpo") == ([ids[1], ids[6]], False)
        for headers in ({"User-Agent": "curl/8.5.0"}, {"Accept": "application/json"}):
            assert page(headers, limit=9) == (ids, False)
        assert api.http.get(f"/v1/jobs/{ids[0]}", headers=frozen).json()["kind"] == "sft"
        assert [job.kind for job in today.list_jobs()] == kinds
        assert today.cancel(ids[0]).kind == "sft"


CHOICES = """
from prefloop.spec import records, report, preview
models = [model for module in (records, report, preview) for model in vars(module).values()]
fields = {
    f"{model.__name__}.{name}": field.get("anyOf", [field])[0].get("enum")
    for model in models if isinstance(model, type) and issubclass(model, records.Described)
    for name, field in model.model_json_schema().get("properties", {}).items()
}
choices = {name: values for name, values in fields.items() if values}
"""


def test_no_other_field_has_gained_a_value_that_the_frozen_client_refuses(release, tmp_path):
    frozen, today = run_frozen(release, tmp_path, f"{CHOICES}print(json.dumps(choices))"), {}
    exec(CHOICES, today)
    grown = [name for name, values in frozen.items() if not set(today["choices"].get(name, [None])) <= set(values)]
    assert grown == ["Job.kind"]
