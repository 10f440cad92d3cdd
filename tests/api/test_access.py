import re

from tests.support.api import running_api

KEYS = {"api_key": "the-admin-key", "read_key": "the-read-key", "score_key": "the-score-key"}
OPEN = {"/healthz", "/readyz"}


def test_every_route_refuses_a_missing_or_too_weak_key(settings):
    with running_api(settings, **KEYS) as api:
        paths = api.http.get("/openapi.json").json()["paths"] | {"/docs": ["get"], "/openapi.json": ["get"]}
        routes = [(method.upper(), path) for path, methods in paths.items() for method in methods if path not in OPEN]
        assert len(routes) > 25
        del api.http.headers["Authorization"]

        def status(method, path, key=None):
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            return api.http.request(method, re.sub(r"{.*?}", "x", path), headers=headers).status_code

        for method, path in routes:
            refusals = [status(method, path, key) for key in (None, "wrong", KEYS["score_key"])]
            assert refusals == [401, 401, 403], path
            changes = method != "GET" and not path.endswith(("/rank", "/audit"))
            assert (status(method, path, KEYS["read_key"]) == 403) == changes, path
            assert status(method, path, KEYS["api_key"]) not in (401, 403), path
        assert [status("GET", path) for path in OPEN] == [200, 200]
