"""An API, two workers and a reward server that share no disk and no network stack, on PostgreSQL, Redis and S3."""

from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.support.cluster import running_cluster
from tests.support.datasets import store_rows
from tests.support.servers import has_ended, wait_until
from tests.support.tiny import tiny_model
from tests.support.training import pair_rows, train

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LEASE_SECONDS = 6
STEPS = 80
TWO_NODES = {"resources": {"nodes": 2, "strategy": "fsdp"}}


def reward_model(base, dataset):
    # With Adam's usual epsilon, rounding in a gradient near zero becomes a whole step, on any two machines.
    options = {"max_steps": STEPS, "batch_size": 5, "save_every": 4, "learning_rate": 1e-4, "adam_epsilon": 1e-4}
    data = {"train": dataset, "eval_fraction": 0.2}
    train = options | {"eval_every": STEPS, "publish": "last"}
    return {"kind": "reward_model", "name": "rm", "model": {"base": str(base)}, "data": data, "train": train}


def until(cluster, job, condition, what):
    def check():
        now = cluster.client.get_job(job)
        if not (found := condition(now)):
            assert now.status in ("queued", "running"), f"Waiting for {what}: {now}\n{cluster.client.logs(job)[-3000:]}"
        return found

    return wait_until(check, what=what)


@contextmanager
def fault(cluster, job, attempt, expected):
    """Gives the nodes of `attempt`, once it has saved. The block must end it, and the others' ranks with it."""
    saved = lambda: [each.attempt for each in cluster.client.list_checkpoints(job)[:1]]  # noqa: E731
    until(cluster, job, lambda now: now.attempt > attempt or saved() == [attempt], f"attempt {attempt}")
    ranks = cluster.trainers()
    for rank in ranks:  # or so small a job might be done first
        rank.suspend()
    assert cluster.client.get_job(job).attempt == attempt

    def await_end(hosts):
        for rank in ranks:
            if not has_ended(rank.pid):
                rank.resume()
        pids = {rank.pid for rank in ranks} & {rank.pid for host in hosts for rank in host.trainers()}
        wait_until(lambda: all(map(has_ended, pids)), what="the other nodes to stop")
        until(cluster, job, lambda now: now.status == "queued" or now.attempt > attempt, "the attempt's end")

    yield cluster.nodes_of(job), await_end
    messages = [each.message for each in cluster.client.events(job) if each.attempt == attempt]
    assert any(expected in message for message in messages), messages


def test_two_nodes_give_one_devices_weights_through_each_fault_and_ppo_trains_on_them(settings, tmp_path):
    base = tiny_model(tmp_path / "base")
    with running_cluster(tmp_path, model_dirs=tmp_path, lease_seconds=LEASE_SECONDS) as cluster:
        client, network = cluster.client, cluster.network
        dataset = client.upload(pair_rows(60)).id
        job = client.submit(reward_model(base, dataset) | TWO_NODES)
        alone = train(settings, reward_model(base, store_rows(settings, pair_rows(60))))

        with fault(cluster, job, 1, "Node 1") as ((first, second), await_end):
            second.kill()
            await_end([first, second])
            assert "needs 2 workers at once" in client.get_job(job).waiting.message
            second.start()
        with fault(cluster, job, 2, "cannot reach node 0") as ((first, second), await_end), network.cutting_off(first):
            await_end([second])
        with fault(cluster, job, 3, "cannot reach node 0") as (both, await_end), network.parting(*both):
            await_end(both)

        job = until(cluster, job, lambda now: now.status == "succeeded" and now, "success")
        expected, weights = load_file(alone.model() / "model.safetensors"), cluster.weights("rm@1")
        start = load_file(base / "model.safetensors")
        assert max(np.abs(expected[name] - start[name]).max() for name in start.keys() & expected.keys()) > 1e-3
        assert max(np.abs(weights[name] - expected[name]).max() for name in expected) < 1e-5
        assert client.metrics(job)["train/loss"].steps == list(range(1, STEPS + 1))
        assert [version.id for version in client.get_model("rm").versions] == ["rm@1"]
        assert f"--- attempt {job.attempt} ---" in client.logs(job) and "--- attempt" in client.logs(job, node=1)
        plot = next(each for each in client.list_artifacts(job) if each.name.endswith(".png"))
        assert client.read_artifact(job, plot.name).startswith(b"\x89PNG")

        ppo = {
            "kind": "ppo",
            "name": "bot",
            "model": {"base": str(base)},
            "data": {"train": dataset, "eval_fraction": 0},
            "rewards": [{"model": "rm"}],
            "generation": {"max_new_tokens": 4},
            "train": {"max_steps": 3, "batch_size": 4},
        }
        tuned = client.wait(client.submit(ppo | TWO_NODES), progress=False)
        assert (tuned.attempt, tuned.pins, tuned.result.model) == (1, {"rewards.0.model": "rm@1"}, "bot@1")
        wait_until(lambda: not cluster.trainers(), what="every trainer to end")
        assert not list(tmp_path.glob("*-*/artifacts")) and not list(tmp_path.glob("worker-*/**/step-*"))
