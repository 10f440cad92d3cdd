"""The supervisor ends all ranks as soon as one fails, so none may fail before the checkpoint in flight is whole."""

import errno
import os
import threading
import time

import pytest

from prefloop_worker.failures import FailedElsewhere, describe_failure
from prefloop_worker.training.core import checkpoint_writer
from prefloop_worker.training.core.loop import Loop
from tests.support.ranks import run_on_ranks
from tests.support.training import Attempt, attempt


@pytest.mark.slow
def test_every_rank_fails_only_once_the_checkpoint_is_written_or_cannot_be(settings, rm_spec):
    def job(name, strategy):
        resources = {"devices": 2, "strategy": strategy}
        return attempt(settings, rm_spec(train={"max_steps": 3, "save_every": 1}, resources=resources) | {"name": name})

    jobs = [job("slow", "ddp"), job("slow", "fsdp"), job("full", "fsdp")]

    run_on_ranks(jobs, prepare=_fail_after_a_save)

    endings = [[(each.folder.path / f"ending-{rank}").read_text() for rank in (0, 1)] for each in jobs]
    kept = ["ValueError internal_error True"] * 2
    assert endings == [kept, kept, ["OSError disk_full False", "FailedElsewhere disk_full False"]]


def _fail_after_a_save():
    """On each rank. The disk is slow or full, as the job's name says, and on a slow one the second step fails."""
    run, step, staged = Attempt.run, Loop._step, checkpoint_writer.staged_folder

    def failing_step(loop):
        if loop.state.step and loop.context.task.spec.name == "slow":
            raise ValueError
        step(loop)

    def run_and_note(job):
        def slow_save(*arguments, save=checkpoint_writer.save_model):
            time.sleep(1)
            save(*arguments)

        def staged_unless_full(folder):
            if job.task.spec.name == "full" and threading.current_thread() is not threading.main_thread():
                raise OSError(errno.ENOSPC, "No space")
            return staged(folder)

        with pytest.MonkeyPatch.context() as patch, pytest.raises((ValueError, OSError, FailedElsewhere)) as caught:
            patch.setattr(checkpoint_writer, "save_model", slow_save)
            patch.setattr(checkpoint_writer, "staged_folder", staged_unless_full)
            run(job)
        ending = f"{caught.typename} {describe_failure(caught.value).code} {job.checkpoint(1).exists()}"
        (job.folder.path / f"ending-{os.environ['RANK']}").write_text(ending)
        return job

    Attempt.run, Loop._step = run_and_note, failing_step
