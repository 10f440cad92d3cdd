"""Training goes on while a checkpoint is written, and that never costs a run."""

import errno
import os
import threading
import time

import psutil
import pytest
import torch

from prefloop.errors import TrainingError
from prefloop_worker.failures import describe_failure
from tests.support.disks import nothing, replaced
from tests.support.servers import wait_until
from tests.support.training import attempt, train


@pytest.fixture
def slow_disk(monkeypatch):
    """Holds up each write in the background before its first byte, until `job` has done `step`."""

    def hold(job, step, then=lambda: None):
        def mkdir(*args, real=os.mkdir):
            if threading.current_thread() is not threading.main_thread():
                wait_until(lambda: job.of("progress")[-1].step >= step, what="training to go on", pause_seconds=0.01)
                then()
            real(*args)

        monkeypatch.setattr(os, "mkdir", mkdir)

    return hold


@pytest.mark.parametrize("stop_after", [None, 3], ids=["end", "stop"])
def test_a_checkpoint_holds_its_own_step_and_is_reported_once_whole(settings, rm_spec, slow_disk, stop_after):
    spec = rm_spec(train={"max_steps": 4, "save_every": 2})
    expected, job = (
        train(settings, spec, stop_after=1).resumed(stop_after=2),
        attempt(settings, spec, stop_after=stop_after),
    )

    def report(report):
        assert report.type != "checkpoint" or (job.checkpoint(report.step) / "checkpoint.json").is_file()
        job.reports.append(report)

    job.report = report
    slow_disk(job, 3)
    job.run()
    assert [saved.step for saved in job.of("checkpoint")] == [2, stop_after or 4]
    assert job.reports.index(job.of("checkpoint")[0]) > job.reports.index(job.of("progress")[3])
    torch.testing.assert_close(job.state(2), expected.state(2), atol=0, rtol=0)
    assert (job.model(2) / "model.safetensors").read_bytes() == (expected.model(2) / "model.safetensors").read_bytes()
    assert [each.step for each in job.next(step=2, stop_after=2).run().of("restored")] == [2]


def test_a_disk_that_fills_in_the_background_fails_the_job_before_its_next_save(settings, rm_spec, slow_disk):
    def no_room():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    job = attempt(settings, rm_spec(train={"max_steps": 40, "save_every": 20, "batch_size": 1}))
    slow_disk(job, 20, no_room)
    with pytest.raises(OSError, match="No space") as caught:
        job.run()
    assert describe_failure(caught.value).code == "disk_full"
    assert job.of("progress")[-1].step < 40 and not job.of("checkpoint")


def test_a_job_that_fails_keeps_the_checkpoint_in_flight(settings, rm_spec, slow_disk):
    def spoil(module, inputs, output):
        in_step_3 = torch.is_grad_enabled() and len(job.of("progress")) > 2
        return output * torch.nan if in_step_3 and isinstance(module, torch.nn.Linear) else None

    job = attempt(settings, rm_spec(train={"max_steps": 4, "save_every": 2}))
    slow_disk(job, 2, lambda: time.sleep(0.3))
    with torch.nn.modules.module.register_module_forward_hook(spoil), pytest.raises(TrainingError, match="not finite"):
        job.run()
    assert [saved.step for saved in job.of("checkpoint")] == [2]


def test_a_host_without_memory_for_a_copy_waits_for_the_checkpoint(settings, rm_spec, monkeypatch):
    memory = psutil.virtual_memory()._replace(available=1000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    job = train(settings, rm_spec(train={"save_every": 1}))
    assert job.events("saving_in_foreground")
    assert job.reports.index(job.of("checkpoint")[0]) < job.reports.index(job.of("progress")[2])


def test_a_checkpoint_without_its_models_weights_is_not_resumed(settings, rm_spec):
    job = train(settings, rm_spec(), stop_after=1)
    with (
        replaced(job.model() / "model.safetensors", nothing),
        pytest.raises(TrainingError, match=r"model\.safetensors"),
    ):
        job.resumed()
