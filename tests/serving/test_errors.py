import pytest

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    "body",
    [b"{", b'{"text": "\\ud800"}', b'{"text": "\xff"}', b"[" * 100_000, b'{"text": ' + b"9" * 10_000 + b"}"],
    ids=["cut", "surrogate", "not utf-8", "deep", "huge number"],
)
def test_unreadable_json_is_the_callers_fault(connect, body):
    response = connect().post("/notes/a", content=body, headers=JSON)
    assert (response.status_code, response.json()["error"]["code"]) == (422, "invalid_json")


def test_a_wrong_field_is_named_with_its_remedy(connect):
    assert connect().post("/notes/a", json={"txt": "a"}).json() == {
        "error": {"code": "invalid_input", "message": "txt: Unknown field. Did you mean `text`?", "param": "txt"}
    }


def test_a_missing_content_type_is_explained(connect):
    assert "Content-Type" in connect().post("/notes/a", data={"text": "a"}).json()["error"]["message"]


@pytest.mark.parametrize(
    ("path", "status", "code"),
    [
        ("/nowhere", 404, "not_found"),
        ("/notes/a", 405, "method_not_allowed"),
        ("/role%00", 422, "invalid_input"),
        ("/role?a=%00", 422, "invalid_input"),
        ("/busy", 503, "unavailable"),
        ("/bug", 500, "internal_error"),
    ],
)
def test_every_failure_has_the_envelope(connect, path, status, code):
    response = connect().get(path)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert ("Retry-After" in response.headers) == (status == 503)
    assert "secret" not in response.text


def test_a_large_body_is_refused_whether_or_not_it_declares_its_length(connect):
    http, body = connect(max_body_bytes=1024), b'{"text": "' + b"a" * 1024 + b'"}'
    assert http.post("/notes/a", content=body, headers=JSON).status_code == 413
    assert http.post("/notes/a", content=iter([body[:600], body[600:]]), headers=JSON).status_code == 413
    assert http.post("/notes/a", json={"text": "a" * 1000}).status_code == 200


def test_metrics_count_requests_by_route_and_not_by_path(connect):
    http = connect()
    for name in "ab":
        http.post(f"/notes/{name}", json={"text": ""})
    http.get("/bug")
    metrics = http.get("/metrics").text
    assert 'prefloop_http_requests_total{method="POST",route="/notes/{name}",status="200"} 2.0' in metrics
    assert 'prefloop_http_requests_total{method="GET",route="/bug",status="500"} 1.0' in metrics
