"""The dry run's estimate, against the devices that workers have reported."""

import pytest

from prefloop.jobs.workers import WorkerIdentity, report_in
from prefloop.spec.records import Device
from tests.support.checks import post, spec_of
from tests.support.foreign import edit_json
from tests.support.tiny import LLAMA_8B, tiny_model


@pytest.fixture
def dry_run(api, tmp_path):
    edit_json(tiny_model(tmp_path / "8b") / "config.json", **LLAMA_8B)
    spec = spec_of(api.upload(), "reward_model", "8b", {"lora": {"r": 16}}, train={"batch_size": 2})
    return lambda: post(api, spec, dry=True).raise_for_status().json()


def add_worker(api, name, gibibytes):
    devices = [Device(id="cuda:0", name=name, memory_bytes=gibibytes * 2**30)]
    report_in(api.store, WorkerIdentity(name, "trainbox", 1, devices))


def test_it_judges_by_the_smallest_worker_and_warns(api, dry_run):
    alone = dry_run()["estimate"]
    assert (alone["fits"], alone["steps"], alone["cards"][0]) == (None, 2, 24)

    add_worker(api, "H100", 80)
    roomy = dry_run()
    assert (roomy["estimate"]["fits"], roomy["estimate"]["device"], roomy["warnings"]) == (True, "H100", [])

    add_worker(api, "T4", 15)
    tight = dry_run()
    (warning,) = tight["warnings"]
    assert (tight["estimate"]["fits"], tight["estimate"]["device"]) == (False, "T4")
    assert "`model.quantization: 8bit`" in warning and "It would fit H100, but any free worker may take it." in warning


def test_a_model_on_a_mirror_of_the_hub_is_estimated(hub, api, tmp_path):
    hub.add("owner/lm", tiny_model(tmp_path / "m"))
    hub.is_mirror = True
    assert post(api, spec_of(api.upload(), "kto", "owner/lm"), dry=True).json()["estimate"]["parts"]["reference"] > 0
