"""A trainer without a model, behind the real entry point. The job's name picks what it does."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from prefloop.errors import DataError, OutOfMemory, Unavailable
from prefloop.files import staged_folder, write_record
from prefloop.storage.layout import Layout, checkpoint_model
from prefloop.storage.manifest import MANIFEST_FILE, BaseRef, Manifest, TextFormat
from prefloop_worker.protocol import (
    ArtifactSaved,
    CheckpointSaved,
    Event,
    Finished,
    Metrics,
    Progress,
    Restored,
    Stopped,
)
from prefloop_worker.trainer import main


class Script:
    def __init__(self, task, link, settings):
        self.task, self.link = task, link
        self.folder = Layout(settings.artifact_dir).attempt(task.job_id, task.attempt)
        self.step = int(task.resume_from.name.removeprefix("step-")) if task.resume_from else 0
        if task.resume_from:
            link.report(Restored(step=self.step))

    def train_to(self, last):
        while self.step < last:
            self.step += 1
            self.link.report(Metrics(step=self.step, values={"attempt": self.task.attempt, "nan": float("nan")}))
            self.link.report(Progress(step=self.step, total_steps=6))

    def save(self, *, report=True):
        base, plain = BaseRef(origin="hub", name="a/b"), TextFormat(mode="plain")
        manifest = Manifest(kind="policy", weights="full", base=base, text_format=plain, max_length=8, dtype="float32")
        with staged_folder(self.folder.checkpoint(self.step)) as staging:
            write_record(checkpoint_model(staging) / MANIFEST_FILE, manifest)
        if report:
            self.link.report(CheckpointSaved(step=self.step, best_step=None))

    def artifact(self, name, content):
        self.folder.artifacts.mkdir(exist_ok=True)
        (self.folder.artifacts / name).write_text(json.dumps(content))
        self.link.report(ArtifactSaved(name=name, step=self.step))

    def announce(self):
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        self.link.report(Event(code="running", message="Running.", data={"pids": [os.getpid(), helper.pid]}))

    def finish(self):
        self.artifact("seen.json", {"task": self.task.model_dump(mode="json"), "environment": dict(os.environ)})
        self.train_to(6)
        self.save()
        self.link.report(Finished(publish_step=6, metrics={"accuracy": 0.9}))

    def killed(self):
        if self.task.attempt > 1:
            return self.finish()
        self.artifact("seen.json", "first")
        self.artifact("early.json", "first")
        self.train_to(2)
        self.save()
        self.train_to(4)
        self.save(report=False)
        (self.folder.checkpoint(5).with_name(".staging-half")).mkdir()
        return os.kill(os.getpid(), signal.SIGKILL)

    def memory(self):
        budget = self.task.token_budget or 64
        if budget > self.task.spec.train.batch_size:
            raise OutOfMemory("It does not fit.", token_budget=budget)
        self.finish()

    def outage(self):
        if self.task.attempt <= self.task.spec.train.batch_size:
            raise Unavailable("The hub answered 503.")
        self.finish()

    def invalid(self):
        secret = os.environ["HF_TOKEN"]
        print("the token is", secret)
        self.link.report(Event(code="odd", message=f"\0\ud800 {secret}", data={"a": [secret, float("inf"), Path("p")]}))
        raise DataError(f"Row 3 holds {secret}.", param="data.train")

    def bug(self):
        return 1 / 0

    def obedient(self):
        if self.task.attempt > 1:
            return self.finish()
        self.train_to(3)
        self.announce()
        while not self.link.stop_requested():
            time.sleep(0.02)
        self.save()
        return self.link.report(Stopped())

    def loading(self):
        self.announce()
        time.sleep(600)

    def stuck(self):
        """In native code that holds the interpreter's lock."""
        self.train_to(1)
        self.announce()
        re.fullmatch("(a+)+", "a" * 100 + "b")

    def ranks(self):
        rank = os.environ["RANK"]
        if self.task.attempt == 2 and rank == "1":
            raise DataError("Rank 1 met a bad row.")
        if self.task.attempt == 1:
            if rank == "1":
                os.kill(os.getpid(), signal.SIGKILL)
            while not self.link.stop_requested():  # torchrun's SIGTERM
                time.sleep(0.02)
            raise RuntimeError("Connection closed by peer")
        time.sleep(600)

    def nodes(self):
        """The last rank is killed, on which the others fail; then it meets a bad row, and then a bug."""
        killed = self.folder.path / "killed"
        if int(os.environ["RANK"]) < int(os.environ["WORLD_SIZE"]) - 1:
            while not killed.exists():
                time.sleep(0.02)
            raise RuntimeError("Connection closed by peer")
        print("This is node 1.")
        if self.task.attempt == 1:
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        raise DataError("Row 3 is bad.", param="data.train") if self.task.attempt == 2 else KeyError("bug")

    def nodes_part(self):
        """Node 0 fails as it does when another has vanished, once the test says so."""
        if os.environ["GROUP_RANK"] == "0":
            self.announce()
            while not (self.folder.path / "parted").exists():
                time.sleep(0.02)
            raise RuntimeError("Connection closed by peer")
        time.sleep(600)

    def nodes_obey(self):
        if os.environ["GROUP_RANK"] == "0":
            return self.obedient()
        return time.sleep(600) if self.task.attempt == 1 else None


if __name__ == "__main__":
    main(lambda task, link, settings: getattr(Script(task, link, settings), task.spec.name)())
