import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from prefloop_api.openapi import SPEC_EXAMPLES
from tests.support.api import running_api, spec_for
from tests.support.servers import Postgres
from tests.support.tiny import tiny_model


def ppo(dataset, reward, **fields):
    return spec_for(dataset, kind="ppo", name="policy", rewards=[reward], **fields)


def refusal(api, spec):
    response = api.http.post("/v1/jobs", json=spec)
    assert response.status_code == 422, response.text
    return response.json()["error"]


def test_a_spec_is_queued_with_its_defaults_from_json_or_yaml(api):
    spec = spec_for(api.upload())
    as_json = api.http.post("/v1/jobs", json=spec)
    as_yaml = api.http.post("/v1/jobs", content=yaml.safe_dump(spec), headers={"Content-Type": "application/yaml"})
    assert (as_json.status_code, as_yaml.status_code) == (202, 202)
    job = api.http.get(as_json.headers["Location"]).json()
    assert (job["status"], job["waiting"]["code"]) == ("queued", "no_worker")
    assert job["spec"] == as_yaml.json()["spec"]
    assert job["spec"]["train"]["learning_rate"] == 2e-5


def test_a_wrong_spec_is_refused_with_its_field_and_remedy_and_not_queued(api, tmp_path):
    pairs, prompts = api.upload(), api.upload([{"prompt": "Hello"}])
    api.publish("tuned", "policy")
    cases = [
        (spec_for(pairs, train={"learning_rat": 1}), "train.learning_rat", "learning_rate"),
        (spec_for("ds_missing"), "data.train", "Upload"),
        (spec_for(prompts), "data.train", "needs pairs"),
        (spec_for(pairs, after=["job_missing"]), "after.0", "no job"),
        (spec_for(pairs, model={"base": str(tmp_path.parent)}), "model.base", "PREFLOOP_MODEL_DIRS"),
        (spec_for(pairs, model={"base": f"{tmp_path}/missing"}), "model.base", "no folder"),
        (spec_for(pairs, model={"base": "a/b", "tokenizer": "../up"}), "model.tokenizer", "PREFLOOP_MODEL_DIRS"),
        (spec_for(pairs, model={"base": "tuned@7"}), "model.base", "Its versions are 1"),
        (spec_for({"hub": str(tmp_path.parent)}), "data.train.hub", "PREFLOOP_MODEL_DIRS"),
        (spec_for(pairs, model={"base": "a/b", "trust_remote_code": True}), "model.trust_remote_code", "REMOTE_CODE"),
        (spec_for(pairs, model={"base": "a/b", "template": "a\0"}), "model.template", "NUL"),
        (spec_for(pairs, wandb={"run_name": "hf_" + "a" * 34}), "wandb.run_name", "token"),
        (spec_for(pairs, priority=10**40), "priority", "out of range"),
        (ppo(pairs, {"url": api.url}), "rewards.0.url", "PREFLOOP_ALLOWED_REWARD_URLS"),
        (ppo(pairs, {"model": "tuned"}), "rewards.0.model", "is a policy"),
        (ppo(pairs, {"model": "a/b"}, judge={"model": "nobody"}), "judge.model", "owner/name"),
    ]
    for spec, param, remedy in cases:
        error = refusal(api, spec)
        assert error["param"] == param
        assert remedy in error["message"]
    assert api.http.get("/v1/jobs?status=queued").json()["data"] == []


def test_text_that_is_no_spec_is_refused(api):
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    bodies = {
        b"": "mapping",
        b"kind: [": "line 1",
        b"kind: kto\nkind: ppo": "twice",
        b'{"kind": "kto", "kind": "ppo"}': "twice",
        b"kind: \xff": "UTF-8",
        b"kind: !!python/name:os.getcwd": "not valid YAML",
        b"kind: !!bool x": "not valid YAML",
        b"kind: !!binary AAAA": "Write this as text",
        b'kind: "\\ud800"': "surrogate",
        b"&a [*a]": "too large",
        b"[" * 5000: "too large",
        laughs.encode(): "too large",
    }
    for body, remedy in bodies.items():
        response = api.http.post("/v1/jobs", content=body)
        assert response.status_code == 422
        assert remedy in response.json()["error"]["message"]


def test_a_reward_may_be_published_awaited_or_on_the_hub(api):
    pairs, upcoming = api.upload(), api.submit(name="helpful")
    assert f"after: [{upcoming}]" in refusal(api, ppo(pairs, {"model": "helpful"}))["message"]
    between = api.submit(name="between", after=[upcoming])
    api.start(priority=1, name="harmless").succeed()
    assert "Did you mean `harmless`" in refusal(api, ppo(pairs, {"model": "harmles"}))["message"]
    for spec in [
        ppo(pairs, {"model": "helpful"}, after=[upcoming]),
        ppo(pairs, {"model": "helpful@1"}, after=[between]),
        *(ppo(pairs, {"model": name}) for name in ("harmless", "owner/rm", "owner/rm@main", "roberta-large-mnli")),
    ]:
        assert api.http.post("/v1/jobs", json=spec).status_code == 202


def test_the_operator_can_allow_remote_code_and_exact_reward_urls(settings):
    with running_api(settings, allow_remote_code=True, allowed_reward_urls=["https://rm.example/a/"]) as api:
        pairs = api.upload()
        spec = ppo(pairs, {"url": "https://rm.example/a"}, model={"base": "a/b", "trust_remote_code": True})
        assert api.http.post("/v1/jobs", json=spec).status_code == 202
        for url in ("https://rm.example/ab", "https://rm.example/a/../b", "https://rm.example.test/a"):
            assert refusal(api, ppo(pairs, {"url": url}))["param"] == "rewards.0.url"


def submit_twenty_at_once(api):
    spec, barrier = spec_for(api.upload()), threading.Barrier(20)

    def submit(_):
        barrier.wait()
        return api.http.post("/v1/jobs", json=spec, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(20) as pool:
        responses = list(pool.map(submit, range(20)))
    [job] = api.http.get("/v1/jobs").json()["data"]
    assert {(response.status_code, response.json()["id"]) for response in responses} == {(202, job["id"])}
    changed = api.http.post("/v1/jobs", json=spec | {"name": "other"}, headers={"Idempotency-Key": "once"})
    assert changed.status_code == 409


def test_twenty_concurrent_submissions_with_one_key_make_one_job(api):
    submit_twenty_at_once(api)


@pytest.mark.slow
def test_on_postgresql_too_and_an_outage_is_a_503(settings):
    with Postgres() as postgres, running_api(settings, database_url=postgres.create_database()) as api:
        submit_twenty_at_once(api)
        postgres.stop()
        assert [api.http.get(path).status_code for path in ("/healthz", "/readyz", "/v1/jobs")] == [200, 503, 503]
        assert "prefloop_database_up 0" in api.http.get("/metrics").text
        postgres.start()
        assert len(api.http.get("/v1/jobs").json()["data"]) == 1


def test_a_dry_run_shows_what_the_model_will_see_and_queues_nothing(api, tmp_path):
    tiny_model(tmp_path / "base")
    spec = spec_for(api.upload(), model={"base": str(tmp_path / "base")})
    response = api.http.post("/v1/jobs?dry_run=true", json=spec)
    assert response.status_code == 200
    assert response.json()["spec"]["train"]["epochs"] == 1
    chosen = response.json()["preview"]["datasets"][0]["examples"][0]["texts"][0]
    assert chosen["reply"].startswith("A good answer")
    assert api.http.post("/v1/jobs?dryrun=true", json=spec).json()["error"]["param"] == "dryrun"
    assert api.http.get("/v1/jobs").json()["data"] == []


def test_the_openapi_examples_are_accepted_and_the_schema_describes_them(api):
    from jsonschema_rs import validator_for

    schema = validator_for(api.http.get("/v1/spec/schema").json())
    for example in SPEC_EXAMPLES.values():
        assert api.http.post("/v1/jobs", json=example["value"]).status_code == 202
        assert schema.is_valid(example["value"])
        assert not schema.is_valid(example["value"] | {"modle": {}})
