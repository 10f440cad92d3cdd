"""What the server does about GPUs, as far as that shows without one."""

from concurrent.futures import wait

import pytest
import torch

from prefloop.errors import InvalidInput
from prefloop.rendering.tokens import Tokens
from prefloop_reward_server.memory import device_limits
from tests.support.nvidia_smi import list_three_gpus
from tests.support.reward_server import reward_server_settings

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="torch must be unable to use a GPU")


@pytest.fixture
def listed_gpus(tmp_path, monkeypatch):
    list_three_gpus(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def described(server, name):
    server.model(name)
    return next(model for model in server.get("/v1/models").json()["data"] if name in model["model"])


def test_a_gpu_that_torch_cannot_use_is_refused_or_warned_of(listed_gpus, start_server, zoo_settings, caplog):
    with pytest.raises(InvalidInput, match=r"names cuda:0.*lists NVIDIA L4, but torch"):
        device_limits(reward_server_settings(zoo_settings, reward_devices=["cuda:0"]))

    (warning,) = described(start_server(zoo_settings), "plain")["warnings"]
    assert "Scoring on the CPU" in warning and "NVIDIA L4" in warning and warning in caplog.text
    assert described(start_server(zoo_settings, reward_devices=["cpu"]), "plain")["warnings"] == []


def test_a_model_shows_its_path_and_the_one_that_failed(start_server, zoo_settings, monkeypatch, caplog):
    server = start_server(zoo_settings)
    assert described(server, "plain")["attention"] == "sdpa"

    right = torch.Tensor.index_select  # only the packed kernel gathers states of three dimensions along the first
    monkeypatch.setattr(
        torch.Tensor, "index_select", lambda states, dim, at: right(states, dim, at) * ((states.ndim, dim) != (3, 0))
    )
    slow = described(server, "chat")

    assert (slow["packed"], slow["attention"]) == (False, None)
    assert "Packed SDPA failed its check" in slow["warnings"][0] and slow["warnings"][0] in caplog.text


def test_a_model_that_may_compile_waits_while_a_load_changes_the_default_dtype(start_server, zoo_settings, monkeypatch):
    server, futures, scored_meanwhile = start_server(zoo_settings, reward_dtype="bfloat16"), [], []
    first, switch = server.model("bert"), torch.set_default_dtype
    first.scorer.network.attention = "flex"  # an encoder is never packed, so nothing is in fact compiled

    def score_at_each_switch(dtype):
        switch(dtype)
        if dtype != torch.float32:
            futures.append(first.batcher.submit(first.scorer, [Tokens((1, 5, 2), 0)]))
            scored_meanwhile.append(bool(wait(futures[-1:], 0.3).done))

    monkeypatch.setattr(torch, "set_default_dtype", score_at_each_switch)
    server.model("plain")

    assert scored_meanwhile and not any(scored_meanwhile)
    assert all(len(future.result(240)) == 1 for future in futures)
