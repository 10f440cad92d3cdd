"""Two CPU processes against one."""

import pytest
import torch

from prefloop.modeling.scorer import load_scorer
from prefloop.storage.sources import resolve_model
from tests.support.disks import cut
from tests.support.ranks import run_on_ranks
from tests.support.tiny import tiny_model
from tests.support.training import attempt, train

pytestmark = pytest.mark.slow


def test_two_processes_give_one_processs_run_and_resume_it_exactly(settings, tmp_path, rm_spec):
    # A batch of 9 leaves a last batch of one row, and so a rank with none; the budget makes uneven micro-batches.
    options = {"max_steps": 5, "batch_size": 9, "token_budget": 120, "eval_every": 3, "adam_epsilon": 1e-4}
    models = [
        {},
        {"lora": {"r": 2}, "gradient_checkpointing": True, "added_tokens": ["good"]},
        {"base": str(tiny_model(tmp_path / "bert", "bert"))},
    ]
    cases = []
    for model in models:
        sections = {"model": model, "data": {"eval_fraction": 0.2}, "train": options | {"save_every": 2}}
        alone = train(settings, rm_spec(**sections))
        for strategy in ("ddp", "fsdp"):
            whole = attempt(settings, rm_spec(**sections, resources={"devices": 2, "strategy": strategy}))
            cases.append((alone, whole, whole.next(step=2)))
    stopped = attempt(settings, rm_spec(resources={"devices": 2, "strategy": "fsdp"}), stop_after=1)
    run_on_ranks([*(each for _, *attempts in cases for each in attempts), stopped])

    for alone, whole, resumed in cases:
        assert whole.events("model_loaded")[0].data["sharded"] == (whole.task.spec.resources.strategy == "fsdp")
        for name in ("train/loss", "train/grad_norm", "eval/loss"):
            assert whole.curve(name) == pytest.approx(alone.curve(name), abs=1e-4, rel=1e-3)
        torch.testing.assert_close(whole.weights(), alone.weights(), atol=1e-4, rtol=0)
        torch.testing.assert_close(resumed.state(), whole.state(), atol=0, rtol=0)
        assert load_scorer(resolve_model(whole.publish("rm"), settings), settings).manifest.step == 5
    assert [report.type for report in stopped.reports if report.type != "event"][-2:] == ["checkpoint", "stopped"]


def test_two_processes_pass_over_a_damaged_checkpoint_and_train_further_together(settings, rm_spec):
    options = {"max_steps": 2, "save_every": 1, "schedule": "constant", "warmup_steps": 1}
    attempts = []
    for strategy in ("ddp", "fsdp"):
        first = train(settings, rm_spec(train=options))
        cut(first.checkpoint(2) / "state.safetensors")
        resources = {"devices": 2, "strategy": strategy}
        further = first.next(spec=rm_spec(train=options | {"max_steps": 3}, resources=resources))
        further.task.older_checkpoints, further.task.succeeded_at_step = [first.checkpoint(1)], 2
        attempts.append(further)
    for job in run_on_ranks(attempts):
        assert [each.step for each in job.of("restored")] == [1] and len(job.events("bad_checkpoint")) == 1
        assert sorted(path.name for path in job.checkpoint().parent.iterdir()) == ["step-2", "step-3"]
