import sys

import pytest
import torch

from prefloop.errors import TrainingError
from prefloop.spec.train import TrainSpec
from prefloop_worker.training.core.devices import Devices
from prefloop_worker.training.core.optimizer import Optimizer, ParameterGroup
from prefloop_worker.training.core.room import checkpoint_bytes
from tests.support.tiny import tiny_model
from tests.support.training import attempt, train


def fit(name):
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(100, 70), torch.randn(200, 100)
    start, targets = layer.weight.detach().clone(), inputs @ torch.randn(100, 70) / 10
    spec = TrainSpec(optimizer=name, weight_decay=1.0, adam_betas=(0.8, 0.95))
    optimizer = Optimizer({"model": ParameterGroup(layer, 0.01)}, spec, Devices(), torch.float32)
    for step in range(1, 41):
        optimizer.schedule(step, 40)
        loss = (layer(inputs) - targets).square().mean()
        loss.backward()
        optimizer.update()
    return layer.weight.detach() - start, loss.item()


def test_it_learns_as_adamw_does():
    (moved, loss), (expected, expected_loss) = fit("adamw_8bit"), fit("adamw")
    assert 0 < (moved - expected).norm() < 0.02 * expected.norm()
    assert loss == pytest.approx(expected_loss, rel=0.02) and loss < 0.2


def test_its_state_is_two_bytes_a_weight_and_resumes_exactly(settings, rm_spec, tmp_path):
    model = {"base": str(tiny_model(tmp_path / "wide", hidden_size=128, intermediate_size=130))}
    spec = rm_spec(model=model, train={"optimizer": "adamw_8bit", "max_steps": 3, "save_every": 2, "batch_size": 2})
    whole = train(settings, spec)
    torch.testing.assert_close(whole.resumed(step=2).state(), whole.state(), atol=0, rtol=0)
    moments = sum(tensor.nbytes for name, tensor in whole.state().items() if name.startswith("exp_avg"))
    assert 2 < moments / sum(weight.numel() for weight in whole.weights().values()) < 2.1
    objective = attempt(settings, spec).objective()
    written = sum(path.stat().st_size for path in whole.checkpoint().rglob("*.safetensors"))
    assert checkpoint_bytes(objective.network, objective.optimizer) == pytest.approx(written, rel=0.02)


def test_without_bitsandbytes_the_job_fails_before_it_loads_a_model(settings, rm_spec, monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    job = attempt(settings, rm_spec(train={"optimizer": "adamw_8bit"}))
    with pytest.raises(TrainingError, match="`quantization` extra") as caught:
        job.run()
    assert caught.value.param == "train.optimizer" and not job.events("model_resolved")
