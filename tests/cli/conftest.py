from dataclasses import dataclass

import pytest

from prefloop.cli.main import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def api(api, monkeypatch):
    monkeypatch.setenv("PREFLOOP_URL", api.url)
    return api


@pytest.fixture
def prefloop(settings, monkeypatch, capsys):
    monkeypatch.setenv("PREFLOOP_HOME", str(settings.home))

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run
