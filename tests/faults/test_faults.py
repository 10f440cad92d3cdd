"""Real jobs through real faults. A trainer takes seconds to start, so one job meets one fault after another."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import pytest
from safetensors.numpy import load_file

from prefloop.jobs.queue.transitions import submit_job
from prefloop.jobs.store import Store
from prefloop.spec.kinds import parse_spec
from tests.support.platform import running_stack
from tests.support.servers import free_port, has_ended, wait_until
from tests.support.tiny import tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

LEASE_SECONDS = 8
PAIRS = [{"prompt": f"Film {number}:", "chosen": f" good {number}", "rejected": " bad"} for number in range(64)]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("models") / "base")


def stack_for(base, home, **options):
    """Two workers that never look for work unless a message tells them to."""
    settings = {"model_dirs": base.parent, "lease_seconds": LEASE_SECONDS, "poll_seconds": 10**6, "devices": "cpu,cpu"}
    return running_stack(home, workers=2, **settings, **options)


@pytest.fixture(scope="module")
def embedded(base, tmp_path_factory):
    with stack_for(base, tmp_path_factory.mktemp("embedded")) as stack:
        yield stack


@pytest.fixture(scope="module")
def services(base, tmp_path_factory):
    with stack_for(base, tmp_path_factory.mktemp("services"), embedded=False) as stack:
        yield stack


def reward_model_spec(stack, base, name, steps=600):
    train = {"max_steps": steps, "batch_size": 2, "save_every": 20, "eval_every": 200, "publish": "last"}
    data = {"train": stack.client.upload(PAIRS).id, "eval_fraction": 0.1}
    return {"kind": "reward_model", "name": name, "model": {"base": str(base)}, "data": data, "train": train}


def ppo_spec(base, name, reward_job):
    return {
        "kind": "ppo",
        "name": name,
        "after": [reward_job.id],
        "model": {"base": str(base)},
        "data": {"train": reward_job.spec["data"]["train"], "eval_fraction": 0},
        "rewards": [{"model": reward_job.name, "name": "reward"}],
        "generation": {"max_new_tokens": 4},
        "train": {"max_steps": 80, "batch_size": 4, "learning_rate": 1e-3},
    }


@dataclass
class Outcome:
    weights: dict
    steps: dict
    losses: list


class Run:
    """One job, and the things that can be done to it."""

    def __init__(self, stack, job):
        self.stack, self.client, self.id = stack, stack.client, job.id

    @property
    def job(self):
        return self.client.get_job(self.id)

    def events(self, code):
        return [event for event in self.client.events(self.id) if event.code == code]

    def until(self, condition, what):
        def check():
            job = self.job
            if found := condition(job):
                return found
            assert job.status in ("queued", "running"), (
                f"Waiting for {what}: {job}\n{self.client.logs(self.id)[-3000:]}"
            )
            return time.sleep(0.1)

        return wait_until(check, timeout=400, what=what)

    def until_saved(self, attempt):
        """That attempt is training, and has a checkpoint of its own."""
        newest = lambda: [checkpoint.attempt for checkpoint in self.client.list_checkpoints(self.id)[:1]]  # noqa: E731
        self.until(lambda job: job.attempt > attempt or newest() == [attempt], f"attempt {attempt}")
        assert (self.job.attempt, self.job.status) == (attempt, "running")

    def trainer(self):
        (process,) = self.stack.worker_of(self.id).children()
        return process

    @contextmanager
    def fault(self, expected_event):
        """The block ends the running attempt. Afterwards its processes are gone, and the next one is training."""
        attempt, processes = self.job.attempt, self.stack.trainers()
        assert processes
        yield
        wait_until(lambda: all(has_ended(process.pid) for process in processes), what="the old trainer to end")
        self.until_saved(attempt + 1)
        assert attempt in [event.attempt for event in self.events(expected_event)]

    def outcome(self):
        """Checks that the job finished once, with one version and no process left."""
        self.until(lambda job: job.status == "succeeded", "success")
        job = self.job
        assert len(self.events("succeeded")) == len(self.events("published")) == 1
        assert [version.id for version in self.client.get_model(job.name).versions] == [f"{job.name}@1"]
        assert self.stack.store.storage.model_versions(job.name) == [1]
        wait_until(lambda: not self.stack.trainers(), what="every trainer to end")
        files = self.stack.store.layout.model_version(job.name, 1).rglob("*.safetensors")
        weights = {name: array.tobytes() for file in files for name, array in load_file(file).items()}
        curves = self.client.metrics(self.id)
        assert weights
        assert curves["train/loss"].steps == list(range(1, job.progress.total_steps + 1))
        return Outcome(weights, {name: curve.steps for name, curve in curves.items()}, curves["train/loss"].values)


@pytest.fixture(scope="module")
def unbroken(embedded, base):
    reward_job = embedded.client.submit(reward_model_spec(embedded, base, "unbroken"))
    ppo_job = embedded.client.submit(ppo_spec(base, "unbroken-ppo", reward_job))
    policy = Run(embedded, ppo_job).outcome()
    return {"reward_model": Run(embedded, reward_job).outcome(), "ppo": policy}


def submit_losing_the_message(stack, spec):
    if stack.redis:
        stack.redis.stop()
        job = stack.client.submit(spec)
        time.sleep(2)
        stack.redis.start()  # empty, and the workers have to connect again
        return job
    unheard = Store(type(stack.store.settings)(home=stack.platform.home, broker_url=f"redis://127.0.0.1:{free_port()}"))
    job = submit_job(unheard, parse_spec(spec))
    unheard.close()
    return job


def kill_trainer_halfway_through_a_checkpoint(run):
    trainer = run.trainer()
    trainer.suspend()
    folder = run.stack.store.layout.attempt(run.id, run.job.attempt)
    halves = [folder.checkpoint(599), folder.checkpoint(599).with_name(".staging-half")]
    for half in halves:
        (half / "model").mkdir(parents=True)
        (half / "checkpoint.json").write_text('{"format_version": 1, "loo')
    with run.fault("trainer_crashed"):
        trainer.kill()
        run.stack.process("api").kill()
    assert not any(half.exists() for half in halves)


def freeze_worker_past_its_lease(run):
    worker = run.stack.worker_of(run.id)
    try:
        with run.fault("worker_lost"):
            worker.suspend()
    finally:
        worker.resume()
    wait_until(lambda: [each.status for each in run.client.list_workers() if each.pid == worker.pid] == ["idle"])


def terminate_worker(run):
    attempt, worker = run.job.attempt, run.stack.worker_of(run.id)
    with run.fault("requeued"):
        worker.terminate()
    assert not run.events("stopped_without_checkpoint")
    last_saved = [event.data["step"] for event in run.events("checkpoint_saved") if event.attempt == attempt][-1]
    assert run.events("resumed_from_checkpoint")[-1].data["step"] == last_saved
    assert has_ended(worker.pid)


def fill_disk(run):
    with run.fault("failed"):
        run.trainer().rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))  # a disk of its own would need privileges
        assert run.until(lambda job: job.error, "the failure").code == "disk_full"
        run.client.resume(run.id)


def cancel_and_resume(run):
    with run.fault("cancelled"):
        run.client.cancel(run.id)
        run.until(lambda job: job.status == "cancelled", "the cancel")
        (asked,), (cancelled,) = run.events("cancel_requested"), run.events("cancelled")
        assert (cancelled.created_at - asked.created_at).total_seconds() < 10
        run.client.resume(run.id)


def restart_database_and_broker(run):
    attempt = run.job.attempt
    for server in (run.stack.postgres, run.stack.redis):
        server.stop()
    time.sleep(LEASE_SECONDS + 2)
    for server in (run.stack.postgres, run.stack.redis):
        server.start()
    assert run.until(lambda job: job.status == "succeeded" and job, "success").attempt == attempt


@pytest.mark.parametrize("kind", ["embedded", "services"])
def test_jobs_that_meet_every_fault_end_as_unbroken_ones_do(request, kind, base, unbroken):
    stack = request.getfixturevalue(kind)
    reward_job = submit_losing_the_message(stack, reward_model_spec(stack, base, "broken"))
    run = Run(stack, reward_job)
    run.until(lambda job: job.status == "running", "the start")
    for _ in range(3):
        stack.store.broker.wake(1)  # as if delivered again, to the busy worker and to the idle one
    run.until_saved(1)

    kill_trainer_halfway_through_a_checkpoint(run)
    with run.fault("worker_lost"):
        stack.worker_of(run.id).kill()
    terminate_worker(run)
    if kind == "embedded":
        cancel_and_resume(run)
    else:
        freeze_worker_past_its_lease(run)
        fill_disk(run)
        restart_database_and_broker(run)

    policy = Run(stack, stack.client.submit(ppo_spec(base, "broken-ppo", reward_job)))
    policy.until(lambda job: job.progress.step > 0, "the first rollout")
    stack.process("reward-server").kill()
    assert policy.job.status == "running"
    assert policy.outcome() == unbroken["ppo"]
    assert (policy.job.attempt, policy.job.pins) == (1, {"rewards.0.model": "broken@1"})
    assert run.outcome() == unbroken["reward_model"]


def test_a_job_on_two_processes_resumes_after_one_is_killed(embedded, base):
    spec = reward_model_spec(embedded, base, "two", steps=200) | {"resources": {"devices": 2}}
    run = Run(embedded, embedded.client.submit(spec))
    run.until_saved(1)
    with run.fault("trainer_crashed"):
        run.trainer().children()[-1].kill()
    run.outcome()
    assert run.events("resumed_from_checkpoint")


def test_cancel_while_loading_leaves_the_worker_free(embedded, base):
    run = Run(embedded, embedded.client.submit(reward_model_spec(embedded, base, "early")))
    wait_until(embedded.trainers)
    run.client.cancel(run.id)
    wait_until(lambda: (run.job.status, run.job.worker) == ("cancelled", None), what="the cancel")
    wait_until(lambda: not embedded.trainers(), what="the trainer to end")
    assert run.job.progress.step == 0
