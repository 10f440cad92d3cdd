"""A job's own estimate: what it decides, and what it records."""

import os

import pytest

from prefloop.estimate.fitting import PROCESS_BYTES
from tests.support.foreign import edit_json
from tests.support.training import attempt, train


@pytest.fixture
def host_with(monkeypatch):
    def shrink(memory_bytes, sysconf=os.sysconf):
        pages = memory_bytes // sysconf("SC_PAGE_SIZE")
        monkeypatch.setattr(os, "sysconf", lambda name: pages if name == "SC_PHYS_PAGES" else sysconf(name))

    return shrink


def is_checkpointing(job):
    """By what the layers do."""
    objective, calls = job.objective(), []
    objective.network.model.base_model.layers[0].self_attn.q_proj.register_forward_hook(lambda *_: calls.append(1))
    objective.optimizer.schedule(1, 2)
    objective.step(1)
    return {1: False, 2: True}[len(calls)]


def test_auto_turns_checkpointing_on_only_where_the_job_needs_it(settings, rm_spec, host_with):
    spec = rm_spec(model={"gradient_checkpointing": "auto"})
    roomy, tight = attempt(settings, spec), attempt(settings, spec)

    assert not is_checkpointing(roomy)
    host_with(roomy.events("memory_estimate")[0].data["needed_bytes"] - 1)
    assert is_checkpointing(tight)

    assert [job.events("gradient_checkpointing")[0].data["enabled"] for job in (roomy, tight)] == [False, True]
    assert not tight.events("may_not_fit")


def test_a_job_that_may_not_fit_warns_and_is_tried(settings, rm_spec, host_with):
    host_with(PROCESS_BYTES)
    job = train(settings, rm_spec())
    assert "will probably not fit" in job.events("may_not_fit")[0].message and job.result["steps"] == 2


def test_training_and_evaluation_record_the_estimate_beside_the_peak(settings, rm_spec, pairs):
    trained = train(settings, rm_spec())
    evaluated = train(settings, {"kind": "evaluate", "model": {"base": trained.publish("rm")}, "data": {"eval": pairs}})

    for job in (trained, evaluated):
        assert job.result["peak_resident_bytes"] > job.result["estimated_memory_bytes"] > 0
        assert "the estimate was" in job.events("memory_peak")[0].message
    assert evaluated.result["estimated_memory_bytes"] < trained.result["estimated_memory_bytes"]


def test_a_model_that_cannot_be_estimated_still_trains_and_auto_is_then_on(settings, rm_spec, base, tmp_path):
    edit_json(tmp_path / "base" / "config.json", num_experts=[2, 4])

    job = train(settings, rm_spec(model={"gradient_checkpointing": "auto"}))

    assert "`num_experts`" in job.events("no_memory_estimate")[0].message
    assert job.events("gradient_checkpointing")[0].data["enabled"] and "estimated_memory_bytes" not in job.result
