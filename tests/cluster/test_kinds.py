"""Every kind on two nodes that share only a bucket, against one device."""

import resource
import shutil

import pytest
import torch
from safetensors import SafetensorError

from prefloop.settings import Settings
from prefloop.spec.kinds import KINDS
from prefloop.storage.opening import open_storage
from prefloop_worker.failures import describe_failure
from prefloop_worker.training.core.loop import Loop
from tests.support.datasets import json_lines, store_rows
from tests.support.grpo import GRADED
from tests.support.ranks import run_on_ranks
from tests.support.tiny import tiny_model
from tests.support.training import Attempt, attempt, pair_rows, train

pytestmark = pytest.mark.slow

SAMPLING = {"rewards": list(GRADED), "generation": {"max_new_tokens": 4}}
OWN = {"ppo": SAMPLING | {"ppo": {"minibatch_size": 5}}, "grpo": SAMPLING | {"grpo": {"group_size": 2}}}


def spec_of(kind, settings, tmp_path, **resources):
    """KTO turns its pairs into labels, and DPO reads a folder as it would the hub: both keep datasets of their own."""
    spec = {"kind": kind, "resources": resources} | OWN.get(kind, {})
    if kind == "evaluate":
        return spec | {"model": {"base": str(tmp_path / "scorer")}, "data": {"eval": store_rows(settings, pair_rows())}}
    rows = {"hub": str(tmp_path / "rows")} if kind == "dpo" else store_rows(settings, pair_rows())
    options = {"max_steps": 2, "batch_size": 5, "save_every": 1, "learning_rate": 1e-3, "adam_epsilon": 1e-3}
    model = {"base": str(tmp_path / "base"), "lora": {"r": 2} if kind in ("kto", "grpo") else None}
    return spec | {"model": model, "data": {"train": rows, "eval_fraction": 0}, "train": options}


def fetched(job):
    open_storage(job.settings).find(job.checkpoint()).fetch()
    return job


def test_each_kind_and_strategy_gives_one_devices_result_and_resumes_exactly(settings, bucket_url, tmp_path):
    tiny_model(tmp_path / "base")
    tiny_model(tmp_path / "scorer", labels=["score"])
    (tmp_path / "rows").mkdir()
    (tmp_path / "rows/train.jsonl").write_text(json_lines(pair_rows()))
    shared = Settings(home=tmp_path / "node-0", model_dirs=[tmp_path], storage_url=bucket_url)
    jobs = {
        (kind, strategy): attempt(shared, spec_of(kind, shared, tmp_path, nodes=2, strategy=strategy))
        for kind in KINDS
        for strategy in ("ddp", "fsdp")
    }
    whole = jobs["dpo", "fsdp"]
    resumed = whole.next(step=1)
    resumed.task.resume_from = resumed.task.resume_from.relative_to(shared.artifact_dir)
    run_on_ranks([*jobs.values(), resumed], as_nodes=True)
    assert not list(tmp_path.glob("node-*/**/*.safetensors"))

    alone = {kind: train(settings, spec_of(kind, settings, tmp_path)) for kind in KINDS}
    for (kind, _), job in jobs.items():
        if kind == "evaluate":
            assert job.figures == pytest.approx(alone[kind].figures, abs=1e-5)
        else:
            torch.testing.assert_close(fetched(job).weights(), alone[kind].weights(), atol=1e-5, rtol=0)
    torch.testing.assert_close(fetched(resumed).state(), whole.state(), atol=0, rtol=0)
    shards = open_storage(shared).find(whole.checkpoint()).index.files
    assert len({file.upload for name, file in shards.items() if name.startswith("state/")}) == 2


class Failing(Attempt):
    """Reports its error, as a trainer does."""

    def run(self):
        try:
            return super().run()
        except Exception as error:
            self.reports.append(describe_failure(error))
            return self


class WithOtherWeights(Failing):
    """Node 1 has `model_dirs` of its own."""

    def run(self):
        if self.settings.home.name == "node-1":
            self.settings.model_dirs = [self.settings.home.with_name("elsewhere")]
        return super().run()


def test_nodes_with_other_weights_under_one_name_are_refused(settings, tmp_path):
    tiny_model(tmp_path / "base")
    shutil.copytree(tiny_model(tmp_path / "other", seed=1), tmp_path / "elsewhere/base")
    job = attempt(settings, spec_of("sft", settings, tmp_path, nodes=2) | {"model": {"base": "base"}})
    (job,) = run_on_ranks([WithOtherWeights(job.task, settings)], as_nodes=True)
    assert job.of("failed")[0].message.startswith("model.base: Node 1 has other weights")


class FillingNodeOne(Failing):
    """Its disk is full once the only step is done. Node 1 reports nothing, as if its news came late."""

    def run(self):
        if self.settings.home.name == "node-0":
            return super().run()
        step = Loop._step
        Loop._step = lambda loop: (step(loop), resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
        with pytest.raises(SafetensorError):
            Attempt.run(self)
        return self


def test_node_0_does_not_finish_when_another_cannot_write_the_last_checkpoint(bucket_url, tmp_path):
    tiny_model(tmp_path / "base")
    shared = Settings(home=tmp_path / "node-0", model_dirs=[tmp_path], storage_url=bucket_url)
    spec = spec_of("sft", shared, tmp_path, nodes=2, strategy="fsdp") | {"train": {"max_steps": 1}}
    (job,) = run_on_ranks([FillingNodeOne(attempt(shared, spec).task, shared)], as_nodes=True)
    assert not job.of("finished") and not open_storage(shared).exists(job.checkpoint(1))
    assert job.of("failed")[0].message.startswith("Node 1: The disk is full.")
