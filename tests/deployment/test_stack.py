"""What `docker compose up` runs, on a real PostgreSQL and Redis. The tests share one stack."""

import math

import httpx
import psycopg
import pytest
import redis
from dotenv import dotenv_values

from prefloop.client import Client
from tests.deployment.support.compose import documented, resolve
from tests.deployment.support.jobs import PAIRS, REPLIES, tiny_spec
from tests.deployment.support.stack import ComposeStack
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def stack(tmp_path_factory, base):
    folder = tmp_path_factory.mktemp("stack")
    project = resolve(folder / "clone", dot_env=f"PREFLOOP_MODEL_DIRS={base}\n")
    with ComposeStack(project, folder) as stack:
        stack.up()
        yield stack


def read_keys(stack):
    file = stack.folder / "client.env"
    file.write_bytes(stack.execute("api", ["prefloop", "keys"], check=True).stdout)
    return dotenv_values(file)


@pytest.fixture(scope="module")
def keys(stack):
    return read_keys(stack)


@pytest.fixture(scope="module")
def client(stack, keys):
    with Client(stack.url, stack.reward_url, keys["PREFLOOP_API_KEY"]) as client:
        yield client


@pytest.fixture(scope="module")
def pairs(client):
    return client.upload(PAIRS).id


@pytest.fixture(scope="module")
def reward_model(client, base, pairs):
    return client.wait(client.submit(tiny_spec("reward_model", base, pairs)), progress=False).result.model


def test_a_trained_reward_model_scores_for_the_score_key(stack, keys, reward_model):
    with Client(stack.url, stack.reward_url, keys["PREFLOOP_SCORE_KEY"]) as outsider:
        good, bad = outsider.score(reward_model, REPLIES).scores
    assert good > bad


@pytest.mark.parametrize("kind", ["ppo", "kto"])
def test_a_policy_is_tuned_with_the_reward_server(client, base, pairs, reward_model, kind):
    reward = {"model": reward_model}
    spec = tiny_spec(kind, base, pairs, max_steps=2) | {"judge": reward, "generation": {"max_new_tokens": 4}}
    job = client.wait(client.submit(spec | ({"rewards": [reward]} if kind == "ppo" else {})), progress=False)
    assert job.result.model == f"{kind}@1"
    assert math.isfinite(job.result.metrics["judge"])


def test_the_servers_ask_for_the_generated_keys(stack, keys):
    def status(url, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.get(url, headers=headers, timeout=240, trust_env=False).status_code

    by_strength = [None, keys["PREFLOOP_SCORE_KEY"], keys["PREFLOOP_READ_KEY"]]
    assert [status(f"{stack.url}/v1/jobs", key) for key in by_strength] == [401, 403, 200]
    assert status(f"{stack.reward_url}/v1/models", None) == 401


def test_the_database_asks_for_the_generated_password(stack):
    assert len(stack.servers["postgres"].password) >= 32
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(f"postgresql://prefloop:prefloop@127.0.0.1:{stack.ports['5432']}/prefloop")


def test_the_logs_say_how_to_read_the_keys_and_hold_no_secret(stack, keys, reward_model):
    logs = "".join(stack.log(name) for name in stack.processes)
    assert "docker compose exec api prefloop keys" in logs
    assert not [secret for secret in (*keys.values(), stack.servers["postgres"].password) if secret in logs]


def test_wake_ups_reach_the_worker_through_redis(stack):
    with stack.servers["redis"].client() as broker:
        assert broker.config_get("appendonly") == {"appendonly": "yes"}
        wait_until(lambda: "cmdstat_brpop" in broker.info("commandstats"), what="the worker to listen")


def test_a_redis_password_is_asked_for_and_passes_the_health_check(tmp_path):
    with ComposeStack(resolve(tmp_path / "clone", dot_env="REDIS_PASSWORD=letters123\n"), tmp_path) as stack:
        stack.up("redis")
        with pytest.raises(redis.AuthenticationError):
            stack.servers["redis"].client().ping()


def test_a_stop_and_a_start_keep_the_keys_and_the_running_job(stack, keys, client, base, pairs):
    job = client.submit(tiny_spec("reward_model", base, pairs, max_steps=1_000_000) | {"name": "endless"})
    wait_until(lambda: client.get_job(job).progress.step, what="the first step")
    stack.stop("worker")
    assert not stack.is_healthy("worker")
    assert client.get_job(job).status == "queued"
    saved = max(checkpoint.step for checkpoint in client.list_checkpoints(job))

    stack.up()
    assert read_keys(stack) == keys
    wait_until(lambda: client.get_job(job).progress.step > saved, what="the job to go on")
    assert "resumed_from_checkpoint" in [event.code for event in client.events(job)]
    client.cancel(job)
    assert client.wait(job, progress=False, check=False).status == "cancelled"


def test_the_manuals_backup_restores_into_a_new_installation(tmp_path, stack, keys, client, base, pairs, reward_model):
    before = client.score(reward_model, REPLIES).scores, client.list_jobs(), client.rows(pairs)
    stack.follow(documented("Back up", "sh"), tmp_path)
    with ComposeStack({"services": stack.services}, tmp_path / "new") as new:
        new.follow(documented("Restore", "sh"), tmp_path)
        with Client(new.url, new.reward_url, keys["PREFLOOP_API_KEY"]) as restored:
            assert (restored.score(reward_model, REPLIES).scores, restored.list_jobs(), restored.rows(pairs)) == before
