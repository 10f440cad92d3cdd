"""A bucket that is set up wrongly stops a service at its start, with the cause."""

import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from prefloop.errors import InvalidInput
from prefloop.storage.base import StorageError
from tests.support.storage import keys, machine

pytestmark = pytest.mark.slow

LISTING = (200, "<ListBucketResult></ListBucketResult>")
NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


def refusal(status, code):
    return status, f"<Error><Code>{code}</Code></Error>"


@contextmanager
def answering(answer):
    """For what SeaweedFS never says. `answer` gives a request's status and body."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = answer(self)
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        do_GET = do_PUT = do_POST = do_DELETE = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def start(tmp_path, url, monkeypatch):
    def start(url=url, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        storage = machine(tmp_path / "home", url)
        storage.check(writes=True)
        return storage

    return start


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        (NO_KEYS, "no credentials .* Set AWS_ACCESS_KEY_ID"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "AWS_SECRET_ACCESS_KEY is not"),
        ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, "403 SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "hunter2"}, "403 InvalidAccessKeyId"),
        ({"AWS_ACCESS_KEY_ID": "hunter2\nmore"}, "AWS_ACCESS_KEY_ID holds a space"),
        (NO_KEYS | {"AWS_WEB_IDENTITY_TOKEN_FILE": "/absent", "AWS_ROLE_ARN": "role"}, "Mount the file"),
        ({"url": "s3://absent/prefix"}, "does not exist. Create it"),
    ],
)
def test_credentials_and_the_bucket(start, variables, cause):
    with pytest.raises(StorageError, match=cause) as raised:
        start(**variables)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("form", ["{}", "ftp://{}", "http://{}00000", "http://{}/a b", "http://me:hunter2@{}"])
def test_a_malformed_endpoint(start, s3, form):
    with pytest.raises(StorageError, match=r"^AWS_ENDPOINT_URL must be like https://host or [^@]*$"):
        start(AWS_ENDPOINT_URL=form.format(f"{s3.host}:{s3.port}"))


@pytest.mark.parametrize("text", ["prefloop", "/data", "s3://", "s3://b/../c", "s3://me:hunter2@b", "gs://prefloop"])
def test_a_malformed_storage_url(start, text):
    with pytest.raises(InvalidInput, match=r"^PREFLOOP_STORAGE_URL must be like [^@]*$"):
        start(text)


def test_a_missing_bucket_is_not_taken_for_a_missing_folder(tmp_path, url):
    storage = machine(tmp_path, "s3://absent")
    with pytest.raises(StorageError, match="does not exist"):
        storage.exists(storage.layout.dataset("d"))


def test_values_from_a_file_with_newlines_or_left_empty(start, s3, url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(f"AWS_SECRET_ACCESS_KEY={s3.secret}\nAWS_ACCESS_KEY_ID=outranked\n")
    storage = start(f"{url}/", AWS_ACCESS_KEY_ID=f"{s3.key_id}\n", AWS_SECRET_ACCESS_KEY="", AWS_SESSION_TOKEN="")
    assert "AWS_SESSION_TOKEN" not in os.environ
    assert keys(storage) == []


def test_a_container_gets_its_credentials_from_its_agent(start, s3, tmp_path):
    (tmp_path / "token").write_text("of-this-pod")
    given = {"AccessKeyId": s3.key_id, "SecretAccessKey": s3.secret, "Token": "", "Expiration": "2100-01-01T00:00:00Z"}
    with answering(
        lambda r: (200, json.dumps(given)) if r.headers["Authorization"] == "of-this-pod" else (403, "")
    ) as at:
        role = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": at, "AWS_METADATA_ENDPOINT": at}
        start(**NO_KEYS, **role, AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=str(tmp_path / "token"))


def bucket(*, missing=(404, ""), conditions=("If-None-Match", "If-Match"), deleted="<Deleted>{}</Deleted>"):
    def answer(request):
        if request.command == "GET":
            return LISTING if "list-type" in request.path else missing
        if request.command == "PUT":
            return (412 if any(name in request.headers for name in conditions) else 200), ""
        key = re.search("<Key>.*</Key>", request.body.decode())[0]
        return 200, f"<DeleteResult>{deleted.format(key)}</DeleteResult>"

    return answer


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: (200, "Welcome"), "not an S3 server"),
        (lambda _: refusal(301, "PermanentRedirect"), "Set AWS_REGION"),
        (lambda _: refusal(400, "ExpiredToken"), "ExpiredToken.* credentials"),
        (bucket(missing=refusal(403, "AccessDenied")), "s3:ListBucket without a condition"),
        (bucket(conditions=["If-Match"]), "ignores `If-None-Match`"),
        (bucket(conditions=["If-None-Match"]), "ignores `If-Match`"),
        (bucket(deleted="<Error>{}<Code>AccessDenied</Code><Message>No</Message></Error>"), "their rights"),
    ],
)
def test_other_servers(start, answer, cause):
    with answering(answer) as address, pytest.raises(StorageError, match=cause):
        start(AWS_ENDPOINT_URL=address)
