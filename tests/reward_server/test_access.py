import httpx
import pytest

KEYS = {"api_key": "admin-key", "read_key": "read-key", "score_key": "score-key", "rate_key": "rate-key"}
INPUTS = [{"text": "dull"}]


@pytest.fixture
def keyed(start_server, zoo_settings):
    return start_server(zoo_settings, reward_public_models=["acme/rm", "bert"], **KEYS)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_route_but_the_health_checks_refuses_a_missing_or_wrong_key(keyed):
    paths = keyed.get("/openapi.json", headers=bearer("score-key")).json()["paths"]
    routes = [(method, path.replace("{name}", "six")) for path in paths for method in paths[path]]
    assert ("post", "/models/six/classify") in routes and ("post", "/v1/score") in routes
    for method, path in [*routes, ("get", "/docs"), ("get", "/openapi.json")]:
        expected = 200 if path in ("/healthz", "/readyz") else 401
        for headers in ({}, bearer("wrong")):
            assert keyed.request(method, path, headers=headers).status_code == expected, path
        rating = keyed.request(method, path, headers=bearer("rate-key"))
        assert rating.status_code == (200 if expected == 200 else 403), path


def test_the_score_key_cannot_read_the_metrics(keyed):
    assert keyed.get("/metrics", headers=bearer("score-key")).status_code == 403
    assert "prefloop_reward_batches_total" in keyed.get("/metrics", headers=bearer("read-key")).text


def test_the_key_may_be_the_password_in_the_url(keyed):
    url = keyed.url.replace("//", "//anyone:score-key@") + "/models/six/get_reward"
    assert httpx.post(url, json={"query": ["low"]}, trust_env=False, timeout=240).is_success


@pytest.mark.parametrize("key", ["score-key", "read-key"])
def test_weaker_keys_reach_only_published_and_listed_models(keyed, zoo, key):
    unlisted = ["plain", str(zoo / "plain"), f"acme/rm@{'b' * 40}"]
    keyed.headers.update(bearer("admin-key"))
    for name in unlisted:
        keyed.answer("/v1/models/load", model=name)

    keyed.headers.update(bearer(key))
    for name in [f"acme/rm@{'a' * 40}", "acme/rm", str(zoo / "bert"), "bert", "six"]:
        keyed.answer("/v1/models/load", model=name)
    for name in [*unlisted, "acme/other"]:
        keyed.refusal("/v1/models/load", 403, model=name)
        keyed.refusal("/v1/score", 403, model=name, inputs=INPUTS)
        keyed.refusal("/v1/rank", 403, model=name, prompt="a", responses=["b"])
        keyed.refusal("/classify", 403, model=name, input="a")
        keyed.refusal("/v1/score/evaluation", 403, model=name, messages=["a"])
        keyed.refusal(f"/models/{name}/get_reward", 403, query=["a"])
    assert keyed.loaded() == ["bert", f"rm@{'a' * 40}", "six@1"]


def test_only_the_admin_key_holds_a_model_in_memory(keyed):
    def held(key):
        keyed.headers.update(bearer(key))
        keyed.answer("/v1/models/load", model="six", keep_alive_seconds=3600)
        keyed.answer("/v1/score", model="six", inputs=INPUTS, keep_alive_seconds=3600)
        return keyed.get("/v1/models").json()["data"][0]["keep_alive_seconds"]

    assert held("score-key") == 0
    assert held("admin-key") > 3000


def test_without_a_key_foreign_hosts_and_origins_are_refused(server):
    for headers in ({"Host": "example.com"}, {"Origin": "https://example.com"}):
        assert server.post("/v1/score", json={"inputs": INPUTS}, headers=headers).status_code == 403
