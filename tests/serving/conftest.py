import pytest
from fastapi import Request
from fastapi.testclient import TestClient

from prefloop.errors import Unavailable
from prefloop.serving.access import Role, caller_role
from prefloop.serving.app import base_app
from prefloop.serving.settings import ServerSettings
from prefloop.spec.base import Strict


class Note(Strict):
    text: str


@pytest.fixture
def connect(tmp_path):
    """A client of a small server with these settings."""

    def connect(**settings):
        app = base_app(
            ServerSettings(home=tmp_path, **settings),
            title="Test",
            required_role=lambda method, path: Role.SCORE if method == "GET" else Role.ADMIN,
            check_ready=lambda: None,
        )

        @app.get("/role")
        def role(request: Request):
            return caller_role(request).name

        @app.post("/notes/{name}")
        def note(name: str, body: Note):
            return body

        @app.get("/busy")
        def busy():
            raise Unavailable("Try later.")

        @app.get("/bug")
        def bug():
            raise RuntimeError("a secret")

        return TestClient(app, base_url="http://localhost:8000", raise_server_exceptions=False)

    return connect
