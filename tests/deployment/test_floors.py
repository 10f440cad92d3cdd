"""Prefloop on the lowest versions that pyproject.toml allows. `make test-floors` installs those, and runs this."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import typer.main
from typer.testing import CliRunner

from prefloop.cli.main import _COMMANDS, _build_app
from prefloop.client import Client
from tests.deployment.support.installs import checked, is_ready
from tests.deployment.support.jobs import PAIRS, REPLIES, tiny_spec
from tests.support.servers import Postgres, Redis, free_port, wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.floors

PREFLOOP = Path(sys.executable).with_name("prefloop")


def commands(command, *words):
    yield words
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, *words, name)


def test_every_command_has_help():
    app = _build_app(list(_COMMANDS))
    found = list(commands(typer.main.get_command(app)))
    assert {("submit",), ("jobs", "watch")} <= set(found)
    for words in found:
        result = CliRunner().invoke(app, [*words, "--help"], catch_exceptions=False)
        assert result.exit_code == 0 and "Usage" in result.output, words


@pytest.fixture
def files(tmp_path):
    for name, rows in {"pairs.jsonl": PAIRS, "replies.jsonl": REPLIES}.items():
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    tiny_model(tmp_path / "base")
    return tmp_path


@contextmanager
def prefloop_up(files, **variables):
    """A client, and a function that runs a command. W&B's only address is a closed port that is held here."""
    api, reward = free_port(), free_port()
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{held.getsockname()[1]}"
        variables |= {
            "PATH": os.environ["PATH"],
            "HOME": str(files),
            "OMP_NUM_THREADS": "1",
            "PREFLOOP_HOME": str(files / "home"),
            "PREFLOOP_MODEL_DIRS": str(files),
            "PREFLOOP_URL": f"http://127.0.0.1:{api}",
            "PREFLOOP_REWARD_URL": f"http://127.0.0.1:{reward}",
            "WANDB_BASE_URL": nowhere,
            "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": nowhere,
        }
        urls, options = (variables["PREFLOOP_URL"], variables["PREFLOOP_REWARD_URL"]), {"cwd": files, "env": variables}
        with subprocess.Popen([PREFLOOP, "up", f"--port={api}", f"--reward-port={reward}"], **options) as process:
            try:
                wait_until(lambda: process.poll() is not None or all(map(is_ready, urls)), what="prefloop up")
                assert process.poll() is None
                for page in (urls[0], *(f"{url}/{path}" for url in urls for path in ("openapi.json", "metrics"))):
                    httpx.get(page, timeout=240, trust_env=False).raise_for_status()
                with Client(*urls) as client:
                    yield client, lambda *words: checked(PREFLOOP, *words, **options)
            finally:
                process.terminate()


def test_a_lora_reward_model_is_trained_mirrored_and_served_and_ppo_trains_on_it(files):
    model = {"base": str(files / "base"), "lora": {"r": 4}}
    spec = tiny_spec("reward_model", files / "base", files / "pairs.jsonl")
    (files / "job.json").write_text(json.dumps(spec | {"model": model, "wandb": {"mode": "offline"}}))
    with prefloop_up(files) as (client, run):
        assert "Nothing was queued" in run("submit", "job.json", "--dry-run")
        job = json.loads(run("submit", "job.json", "--wait", "--json"))
        name = job["result"]["model"]
        good, bad = (json.loads(row)["score"] for row in run("score", name, "replies.jsonl").splitlines())
        assert good > bad

        (mirror,) = [event for event in client.events(job["id"]) if event.code.startswith("wandb")]
        assert mirror.code == "wandb_run", mirror.message
        (log,) = Path(mirror.data["folder"]).glob("*.wandb")
        assert b"result/accuracy" in log.read_bytes()

        ppo = tiny_spec("ppo", files / "base", files / "pairs.jsonl", max_steps=1)
        ppo |= {"model": model, "rewards": [{"model": name}], "generation": {"max_new_tokens": 4}}
        assert client.wait(client.submit(ppo)).result.model == "ppo@1"


def test_kto_trains_on_quantised_weights_with_postgresql_and_redis(files):
    (files / "data").mkdir()
    (files / "pairs.jsonl").rename(files / "data" / "train.jsonl")
    spec = tiny_spec("kto", files / "base", "", max_steps=2) | {"data": {"train": {"hub": str(files / "data")}}}
    spec["model"] |= {"lora": {"r": 4}, "quantization": "4bit"}
    with ExitStack() as stack:
        postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
        servers = {"PREFLOOP_DATABASE_URL": postgres.create_database(), "PREFLOOP_BROKER_URL": redis.url}
        client, _ = stack.enter_context(prefloop_up(files, **servers))
        assert client.wait(client.submit(spec)).result.model == "kto@1"


def test_ligers_kernels_attach_to_a_model(files):
    """Running them needs a GPU."""
    pytest.importorskip("liger_kernel")
    from liger_kernel.transformers import _apply_liger_kernel_to_instance
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(files / "base")
    _apply_liger_kernel_to_instance(model=model, fused_linear_cross_entropy=False)
    assert model.model.norm.forward.__module__.startswith("liger_kernel")
