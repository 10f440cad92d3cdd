"""What a run finds out in its first minutes, and what a resumed one refuses."""

import json
import os
import resource
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from prefloop.errors import ModelError, PrefloopError, TrainingError
from prefloop_worker.failures import describe_failure
from prefloop_worker.training.core.room import checkpoint_bytes
from tests.support.disks import loop, replaced
from tests.support.tiny import tiny_model
from tests.support.training import attempt, train

HUGE = 10**9


def test_a_run_that_cannot_write_a_checkpoint_fails_before_its_first_step(settings, rm_spec):
    job = attempt(settings, rm_spec(train={"max_steps": HUGE}))
    job.folder.path.mkdir(parents=True)
    job.folder.checkpoint(0).parent.touch()
    with pytest.raises(OSError, match="checkpoints") as caught:
        job.run()
    assert describe_failure(caught.value).code == "storage_error"
    assert not job.of("progress")


def test_a_disk_that_refuses_the_weights_is_found_before_the_first_step(settings, rm_spec):
    job, limits = attempt(settings, rm_spec(train={"max_steps": HUGE})), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(TrainingError) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
        try:
            job.run()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert describe_failure(caught.value).code == "disk_full"
    assert job.events("model_loaded") and not job.of("progress")


@pytest.mark.parametrize("resumed", [False, True])
def test_a_model_that_transformers_will_not_save_is_not_trained(settings, rm_spec, resumed):
    def spoil(module, inputs):
        if hasattr(module, "config"):
            module.config.unsavable = object()

    spec = rm_spec(train={"max_steps": 50})
    job = train(settings, spec, stop_after=1).next() if resumed else attempt(settings, spec)
    refused = pytest.raises(TrainingError, match=r"cannot be saved .*JSON serializable")
    with torch.nn.modules.module.register_module_forward_pre_hook(spoil), refused:
        job.run()
    assert not job.of("progress")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that has no GPU")
def test_a_job_that_was_given_a_gpu_does_not_train_on_the_cpu(settings, rm_spec, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(TrainingError, match="CUDA build of torch") as caught:
        train(settings, rm_spec())
    assert caught.value.code == "gpu_unusable"


def test_the_trial_leaves_no_checkpoint(settings, rm_spec):
    job = train(settings, rm_spec())
    assert [saved.step for saved in job.of("checkpoint")] == [2]
    assert list(job.checkpoint().parent.iterdir()) == [job.checkpoint()]


def test_no_checkpoint_is_written_to_a_disk_that_was_unmounted_under_the_run(settings, rm_spec):
    """It would be hidden once the disk is back, and the older ones would have been given up for it."""
    job = attempt(settings, rm_spec(train={"max_steps": 4, "save_every": 2}))
    with ExitStack() as unmounted:

        def report(report):
            job.reports.append(report)
            if report.type == "checkpoint" and report.step == 2:
                unmounted.enter_context(replaced(settings.artifact_dir, Path.mkdir))

        job.report = report
        with pytest.raises(TrainingError, match="Mount") as caught:
            job.run()
    assert caught.value.code == "job_folder_missing"
    assert [saved.step for saved in job.of("checkpoint")] == [2]
    assert job.resumed().of("finished")


def test_checkpoints_that_cannot_fit_are_refused_and_only_those_that_will_be_saved_count(settings, rm_spec):
    job = attempt(settings, rm_spec(train={"max_steps": HUGE, "save_every": 1, "keep_checkpoints": HUGE}))
    with pytest.raises(TrainingError, match=r"room for 1,000,000,000 more checkpoints .* free") as caught:
        job.run()
    assert caught.value.code == "disk_full" and not job.of("progress")
    assert train(settings, rm_spec(train={"save_every": 1, "keep_checkpoints": HUGE})).of("finished")


def test_a_file_system_that_reports_no_size_is_not_taken_to_be_full(settings, rm_spec, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result([512, 512, 0, 0, 0, 0, 0, 0, 0, 255]))
    job = train(settings, rm_spec())
    assert job.of("finished") and not job.events("low_disk")


def test_a_resumed_run_checks_its_room_too(settings, rm_spec):
    longer = rm_spec(train={"max_steps": HUGE, "save_every": 1, "keep_checkpoints": HUGE})
    with pytest.raises(TrainingError, match="needs room"):
        train(settings, rm_spec()).resumed(spec=longer)


@pytest.mark.parametrize("lora", [None, {"r": 64}], ids=["full", "lora"])
def test_a_checkpoint_is_as_large_as_expected(settings, rm_spec, lora):
    job = train(settings, rm_spec(model={"lora": lora}))
    objective = attempt(settings, rm_spec(model={"lora": lora})).objective()
    written = sum(path.stat().st_size for path in job.checkpoint().rglob("*.safetensors"))
    assert checkpoint_bytes(objective.network, objective.optimizer) == pytest.approx(written, rel=0.1)


def swap_two_tokens(folder):
    document = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = document["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (folder / "tokenizer.json").write_text(json.dumps(document))


def as_release_1_wrote_it(checkpoint):
    record = json.loads((checkpoint / "checkpoint.json").read_text())
    del record["tokenizer"], record["loop"]["skips"]
    (checkpoint / "checkpoint.json").write_text(json.dumps(record | {"format_version": 1}))


@pytest.mark.parametrize("old_format", [False, True])
@pytest.mark.parametrize("field", ["base", "tokenizer"])
def test_a_resume_refuses_a_tokenizer_that_has_changed(settings, rm_spec, tmp_path, field, old_format):
    folder = tiny_model(tmp_path / "own")
    stopped = train(settings, rm_spec(model={field: str(folder)}), stop_after=1)
    if old_format:
        as_release_1_wrote_it(stopped.checkpoint())
    swap_two_tokens(folder)
    with pytest.raises(ModelError, match="other ids") as caught:
        stopped.resumed()
    assert (caught.value.code, caught.value.param) == ("tokenizer_changed", f"model.{field}")
    swap_two_tokens(folder)
    assert stopped.resumed().of("finished")


def test_an_old_checkpoints_tokenizer_that_cannot_be_read_is_not_taken_to_be_the_same(settings, rm_spec):
    stopped = train(settings, rm_spec(), stop_after=1)
    as_release_1_wrote_it(stopped.checkpoint())
    with replaced(stopped.model() / "tokenizer.json", loop), pytest.raises(OSError, match="tokenizer") as caught:
        stopped.resumed()
    assert describe_failure(caught.value).code == "storage_error"


def test_a_resume_refuses_a_chat_template_that_has_changed(settings, rm_spec, tmp_path):
    template = tiny_model(tmp_path / "own") / "chat_template.jinja"
    template.write_text("{% for message in messages %}[{{ message.role }}] {{ message.content }}</s>{% endfor %}")
    stopped = train(settings, rm_spec(model={"base": str(template.parent)}), stop_after=1)
    template.write_text(template.read_text().replace("[", "("))
    with pytest.raises(ModelError, match="chat template has changed"):
        stopped.resumed()


def test_a_resume_refuses_frozen_weights_that_have_changed(settings, rm_spec, tmp_path):
    model = {"base": str(tiny_model(tmp_path / "own"))}
    adapter, full = (train(settings, rm_spec(model=model | {"lora": lora}), stop_after=1) for lora in ({"r": 2}, None))
    tiny_model(tmp_path / "own", seed=1)
    with pytest.raises(ModelError, match="weights in its folder have changed"):
        adapter.resumed()
    assert full.resumed().of("finished")
    tiny_model(tmp_path / "own")
    assert adapter.resumed().of("finished")


def test_a_tokenizer_from_the_hub_stays_at_its_commit(settings, rm_spec, base, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    settings.model_cache = tmp_path / "cache"
    repository = settings.model_cache / "models--owner--words"

    def commit(name):
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs" / "main").write_text(name)
        (repository / ".no_exist" / name).mkdir(parents=True)
        (repository / ".no_exist" / name / "config.json").touch()  # a repository with only a tokenizer
        return shutil.copytree(base, repository / "snapshots" / name, ignore=shutil.ignore_patterns("config.json"))

    first, spec = commit("1" * 40), rm_spec(model={"tokenizer": "owner/words"})
    whole, stopped = train(settings, spec), train(settings, spec, stop_after=1)
    swap_two_tokens(commit("2" * 40))
    torch.testing.assert_close(stopped.resumed().state(), whole.state(), atol=0, rtol=0)
    shutil.rmtree(first)
    with pytest.raises(PrefloopError, match=r"model\.tokenizer: The job needs the very tokenizer"):
        stopped.resumed()
