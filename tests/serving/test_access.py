import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from prefloop.errors import InvalidInput
from prefloop.keys import create_keys
from prefloop.settings import Settings

KEYS = {"api_key": "admin-key", "read_key": "read-key", "score_key": "score-key"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.parametrize(("key", "role"), [("admin-key", "ADMIN"), ("read-key", "READ"), ("score-key", "SCORE")])
def test_a_key_gives_its_role_as_bearer_or_as_basic_password(connect, key, role):
    http = connect(**KEYS)
    assert http.get("/role", headers=bearer(key)).json() == role
    assert http.get("/role", auth=("anyone", key)).json() == role


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", b"Bearer admin-ke", b"Bearer admin-keyy", b"admin-key", b"Basic !", b"Bearer \xff"]
)
def test_a_missing_or_wrong_key_is_refused(connect, header):
    response = connect(**KEYS).get("/role", headers={b"Authorization": header})
    assert (response.status_code, response.json()["error"]["code"]) == (401, "unauthorized")


def test_a_weak_key_is_refused_before_the_body_is_read(connect):
    response = connect(**KEYS).post("/notes/a", content=b"{", headers=bearer("read-key"))
    assert response.status_code == 403
    assert "admin key" in response.json()["error"]["message"]


def test_only_the_health_checks_are_open(connect):
    http = connect(**KEYS)
    paths = ["/healthz", "/readyz", "/metrics", "/openapi.json", "/docs", "/unknown"]
    assert [http.get(path).status_code for path in paths] == [200, 200, 401, 401, 401, 401]
    assert http.get("/metrics", headers=bearer("score-key")).status_code == 403


def test_the_openapi_page_has_the_browser_ask_for_the_key(connect):
    http = connect(**KEYS)
    assert http.get("/docs").headers["WWW-Authenticate"].startswith("Basic")
    assert http.get("/role").headers["WWW-Authenticate"].startswith("Bearer")
    assert http.get("/openapi.json", auth=("", "read-key")).json()["security"] == [{"key": []}]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Origin": "http://localhost:8000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_a_key_foreign_hosts_and_origins_are_refused(connect, headers, status):
    assert connect().get("/role", headers=headers).status_code == status


def test_another_site_cannot_use_a_browsers_stored_key(connect):
    http, foreign = connect(**KEYS), {"Origin": "https://other.example"}
    assert http.post("/notes/a", json={"text": ""}, auth=("", "admin-key"), headers=foreign).status_code == 403
    assert http.post("/notes/a", json={"text": ""}, headers=foreign | bearer("admin-key")).status_code == 200


@pytest.mark.parametrize("keys", [{"read_key": "a"}, {"api_key": "a", "score_key": "a"}])
def test_keys_that_would_leave_the_server_open_stop_it_from_starting(connect, keys):
    with pytest.raises(InvalidInput, match="PREFLOOP_API_KEY"):
        connect(**keys)


def test_services_that_start_together_share_one_private_keys_file(tmp_path, connect):
    path = tmp_path / "keys.json"
    with ThreadPoolExecutor(8) as pool:
        [admin] = {keys.admin for keys in pool.map(create_keys, [path] * 8)}
    assert list(tmp_path.iterdir()) == [path]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert Settings(home=tmp_path).api_key.get_secret_value() == admin
    assert Settings(home=tmp_path, api_key="mine").api_key.get_secret_value() == "mine"
    assert connect().get("/role").status_code == 401
    assert connect().get("/role", headers=bearer(create_keys(path).score)).json() == "SCORE"


def test_a_damaged_keys_file_does_not_open_the_server(tmp_path, connect):
    (tmp_path / "keys.json").write_text("")
    with pytest.raises(InvalidInput, match="damaged"):
        connect()
