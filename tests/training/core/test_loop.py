"""The loop's promises, shown on the reward-model objective."""

import pytest
import torch

from prefloop.errors import OutOfMemory, TrainingError
from prefloop.spec.train import TrainSpec
from prefloop.storage.manifest import read_manifest
from prefloop_worker.training.core.devices import Devices
from prefloop_worker.training.core.optimizer import Optimizer, ParameterGroup, schedule_factor
from tests.support.datasets import store_rows
from tests.support.training import attempt, pair_rows, train


@pytest.mark.parametrize("lora", [None, {"r": 2, "dropout": 0.1}], ids=["full", "lora"])
def test_a_resumed_run_equals_an_unbroken_one(settings, rm_spec, lora):
    options = {"max_steps": 7, "eval_every": 4, "log_every": 3, "warmup_steps": 2}
    spec = rm_spec(model={"lora": lora}, data={"eval_fraction": 0.2}, train=options)
    whole, first = train(settings, spec), train(settings, spec, stop_after=4)
    assert first.reports[-1].type == "stopped"
    assert list(first.curve("eval/accuracy")) == [0]  # the stop cut the evaluation of step 4 short
    second = first.resumed()
    torch.testing.assert_close(second.state(7), whole.state(7), atol=0, rtol=0)
    for name, steps in (("train/loss", [3, 6, 7]), ("eval/loss", [0, 4, 7])):
        assert [*first.curve(name).items(), *second.curve(name).items()] == list(whole.curve(name).items())
        assert list(whole.curve(name)) == steps
    assert second.figures == whole.figures


def test_a_finished_run_goes_on_when_max_steps_is_raised(settings, rm_spec):
    short, long = (rm_spec(train={"max_steps": steps, "schedule": "constant"}) for steps in (2, 5))
    torch.testing.assert_close(train(settings, short).resumed(spec=long).state(), train(settings, long).state())


def test_a_damaged_checkpoint_is_named_as_such(settings, rm_spec):
    first = train(settings, rm_spec(), stop_after=1)
    path = first.checkpoint() / "state.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(TrainingError) as caught:
        first.resumed()
    assert caught.value.code == "bad_checkpoint"


def test_epochs_and_the_saving_interval_set_the_steps(settings, rm_spec):
    job = train(settings, rm_spec(train={"max_steps": None, "epochs": 2, "batch_size": 10, "save_every": 4}))
    assert list(job.curve("train/loss")) == [1, 2, 3, 4, 5, 6]
    assert [report.step for report in job.of("checkpoint")] == [4, 6]


@pytest.fixture
def worsening(settings, rm_spec):
    """The held-out labels are the training labels reversed, so that training does harm."""
    rows = [{"prompt": "New: ", "chosen": row["rejected"], "rejected": row["chosen"]} for row in pair_rows()]
    data = {"eval": store_rows(settings, rows)}
    return lambda **train: rm_spec(data=data, train={"max_steps": 12, "eval_every": 1, "schedule": "constant"} | train)


def test_the_best_checkpoint_is_published_and_patience_ends_the_run(settings, worsening):
    job = train(settings, worsening(early_stopping=2))
    accuracy = job.curve("eval/accuracy")
    best = job.of("finished")[0].publish_step
    assert accuracy[best] == max(value for step, value in accuracy.items() if step) == job.result["accuracy"]
    assert best < job.result["steps"] < 12
    assert read_manifest(job.model(best)).metrics["accuracy"] == accuracy[best]
    assert job.of("checkpoint")[-1].best_step == best
    assert job.events("early_stop")


def test_the_last_checkpoint_is_published_on_request_and_harm_is_reported(settings, worsening):
    job = train(settings, worsening(publish="last", eval_every=6))
    assert job.of("finished")[0].publish_step == 12
    assert [warning.code for warning in job.of("finished")[0].warnings] == ["no_improvement"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"schedule": "constant", "warmup_steps": 2}, [0.5, 1, 1, 1]),
        ({"schedule": "linear"}, [1, 0.75, 0.5, 0.25]),
        ({"schedule": "linear", "warmup_ratio": 0.5, "min_lr_ratio": 0.5}, [0.5, 1, 1, 0.75]),
        ({"schedule": "cosine", "min_lr_ratio": 0.2}, [1, 0.8828, 0.6, 0.3172]),
    ],
)
def test_schedules(options, expected):
    assert [schedule_factor(TrainSpec(**options), step, 4) for step in (1, 2, 3, 4)] == pytest.approx(
        expected, abs=1e-4
    )


def test_the_schedule_reaches_the_optimizer(settings, rm_spec):
    assert train(settings, rm_spec()).curve("train/learning_rate") == pytest.approx({1: 1e-3, 2: 5e-4})


def layer_and_optimizer(dtype=torch.float32, **options):
    torch.manual_seed(0)
    layer = torch.nn.Linear(4, 1)
    optimizer = Optimizer(
        {"model": ParameterGroup(layer, 0.1)}, TrainSpec(schedule="constant", **options), Devices(), dtype
    )
    optimizer.schedule(1, 10)
    return layer, optimizer


def test_betas_epsilon_decay_and_clipping_are_adamws():
    layer, optimizer = layer_and_optimizer(adam_betas=(0.5, 0.7), adam_epsilon=0.1, weight_decay=0.3, max_grad_norm=2)
    twin, _ = layer_and_optimizer()
    groups = [{"params": [twin.weight]}, {"params": [twin.bias], "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, lr=0.1, betas=(0.5, 0.7), eps=0.1, weight_decay=0.3)
    for size in (10.0, 0.1, 3.0):
        for each in (layer, twin):
            each(torch.full((4,), size)).square().backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), 2)
        adam.step()
        adam.zero_grad()
        assert optimizer.update() == pytest.approx({"grad_norm": norm.item()})
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())


def test_a_nan_changes_no_weight():
    layer, optimizer = layer_and_optimizer()
    before = layer.weight.clone()
    layer(torch.tensor([1, torch.nan, 1, 1])).backward()
    with pytest.raises(TrainingError, match="not finite"):
        optimizer.update()
    assert torch.equal(layer.weight, before)


def test_a_float16_overflow_skips_the_update_and_lowers_the_scale():
    layer, optimizer = layer_and_optimizer(torch.float16)
    before, scale = layer.weight.clone(), optimizer.loss_scale
    (layer(torch.ones(4)) * torch.inf).backward()
    optimizer.update()
    assert torch.equal(layer.weight, before)
    assert optimizer.loss_scale == scale / 2
    (layer(torch.ones(4)) * optimizer.loss_scale).backward()
    assert optimizer.update() == pytest.approx({"grad_norm": 5**0.5})


@pytest.mark.parametrize(("budget", "retry_budget", "remedy"), [(500, 500, "token_budget"), (16, None, "max_length")])
def test_running_out_of_memory_says_whether_a_smaller_budget_can_help(settings, rm_spec, budget, retry_budget, remedy):
    def allocate_too_much(module, inputs):
        if torch.is_grad_enabled() and job.of("progress"):  # in a step, and not while the model loads
            torch.empty(1 << 60, dtype=torch.uint8)

    job = attempt(settings, rm_spec(train={"token_budget": budget}))
    with (
        torch.nn.modules.module.register_module_forward_pre_hook(allocate_too_much),
        pytest.raises(OutOfMemory) as caught,
    ):
        job.run()
    assert caught.value.token_budget == retry_budget
    assert remedy in caught.value.message
