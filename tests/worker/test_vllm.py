"""A real worker's vLLM: the devices and command that it gets, and its end with the trainer."""

import pytest

from prefloop.errors import InvalidInput
from prefloop.spec.records import Device
from prefloop.storage.layout import Layout
from prefloop_worker.settings import WorkerSettings
from prefloop_worker.supervisor.vllm import vllm_launch
from prefloop_worker.training.rollouts.vllm.process import environment
from tests.support.platform import running_stack
from tests.support.ppo import LETTERS, prompt_rows
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model
from tests.support.vllm import StandIn


def test_the_command_is_checked_and_vllm_sees_only_its_own_gpus(tmp_path, monkeypatch):
    program = tmp_path / "my env" / "vllm"
    program.parent.mkdir()
    program.touch(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("RANK", "0")
    gpus = [Device(id=f"cuda:{number}", name="GPU") for number in (1, 2)]
    launch = vllm_launch(WorkerSettings(vllm_command=f"'{program}' --enforce-eager"), gpus)
    assert launch.command == [str(program), "serve", "--enforce-eager"]
    variables = environment(launch, adapters=True)
    assert variables["CUDA_VISIBLE_DEVICES"] == "1,2" and "RANK" not in variables
    assert vllm_launch(WorkerSettings(), gpus) is None
    for wrong in (f"{tmp_path}/absent serve", "'vllm"):
        with pytest.raises(InvalidInput, match="PREFLOOP_VLLM_COMMAND"):
            vllm_launch(WorkerSettings(vllm_command=wrong), gpus)


@pytest.mark.slow
def test_a_job_survives_the_death_of_vllm_which_outlives_neither_trainer_nor_worker(tmp_path):
    vllm = StandIn(tmp_path / "stand-in", start="hang")
    options = {"model_dirs": tmp_path, "vllm_command": vllm.command, "lease_seconds": 6}
    with running_stack(tmp_path / "home", reward_server=False, **options) as stack:
        client = stack.client
        spec = {
            "kind": "ppo",
            "model": {"base": str(tiny_model(tmp_path / "base")), "lora": {"r": 2}},
            "data": {"train": client.upload(prompt_rows()).id, "eval_fraction": 0},
            "rewards": [LETTERS],
            "generation": {"engine": "vllm", "max_new_tokens": 4},
            "train": {"batch_size": 8, "max_steps": 3},
        }
        job = client.submit(spec)
        for starts, victim in enumerate(["trainer", "worker"], 1):
            wait_until(lambda starts=starts: len(vllm.asked("start")) == starts)
            server, core = vllm.running()
            if victim == "worker":
                vllm.plant(sampling=[None, None, "die"])
            (server.parent() if victim == "trainer" else stack.worker_of(job.id)).kill()
            wait_until(lambda ended={server, core}: not ended & set(vllm.running()))
        job = client.wait(job)

        (restart,) = [event for event in client.events(job) if event.code == "vllm_restarted"]
        assert (job.status, job.attempt) == ("succeeded", 3) and "killed by signal 9" in restart.message
        assert client.metrics(job)["train/log_prob_gap"].steps == [1, 2, 3]
        assert "[vllm] Application startup complete." in client.logs(job)
        assert not vllm.running() and not list(Layout(tmp_path / "home" / "artifacts").job(job.id).glob("*/vllm"))
