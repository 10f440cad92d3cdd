import gc
import os

import pytest

from prefloop.settings import Settings
from prefloop_worker.importing import importing_libraries
from tests.support.servers import S3

pytest_plugins = ["tests.support.browser", "tests.support.hub", "tests.support.rendering"]

# Tiny models gain nothing from threads, and the tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
for name in [name for name in os.environ if name.startswith(("PREFLOOP_", "AWS_"))]:
    del os.environ[name]
Settings.model_config["env_file"] = None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with importing_libraries():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item, nextitem):
    """Jobs collect garbage as they load a model, and would each time search all that earlier files had imported."""
    try:
        return (yield)
    finally:
        if nextitem and nextitem.path != item.path:
            gc.collect()
            gc.freeze()


@pytest.fixture
def no_plots(monkeypatch):
    """For tests that look at no plot. Drawing one takes matplotlib longer than a tiny model's evaluation takes."""
    monkeypatch.setattr("matplotlib.backends.backend_agg.FigureCanvasAgg.print_png", lambda canvas, file: None)


@pytest.fixture
def settings(tmp_path):
    """A fresh home. Any folder under `tmp_path` may be named as a model."""
    return Settings(home=tmp_path / "home", model_dirs=[tmp_path])


@pytest.fixture
def api(settings):
    from tests.support.api import running_api

    with running_api(settings) as api:
        yield api


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture
def bucket_url(s3, monkeypatch):
    """An empty prefix, which this process and those that it starts can reach."""
    for name, value in s3.variables.items():
        monkeypatch.setenv(name, value)
    return s3.new_url()
