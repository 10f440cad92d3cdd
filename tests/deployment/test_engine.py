"""`make test-compose`: the stack under a real Docker engine. All tests but the upgrade share one stack, in order."""

import json
import math
import re
import shutil

import pytest

from tests.deployment.support.compose import documented
from tests.deployment.support.engine import Project, copy_checkout, copy_commit
from tests.deployment.support.jobs import PAIRS, REPLIES, tiny_spec
from tests.support.servers import wait_until
from tests.support.tiny import tiny_model

pytestmark = [pytest.mark.compose, pytest.mark.timeout(3600)]  # a first build downloads torch

RELEASE_1 = "7ec89bf"
STEPS = 1000  # enough that the job is still running when the kill arrives


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    copy_checkout(folder)
    with Project(folder) as project:
        yield project


@pytest.fixture(scope="module")
def first_start(project):
    return project.up()


@pytest.fixture(scope="module")
def inputs(project, first_start, model):
    return add_inputs(project, model)


@pytest.fixture(scope="module")
def killed_job(project, inputs):
    """A job that has ended, though its worker was killed after a checkpoint."""
    spec = tiny_spec("reward_model", *inputs, max_steps=STEPS)
    spec["train"] |= {"save_every": 50}
    (worker,) = project.call("list_workers")
    job = project.call("submit", spec)["id"]
    wait_until(lambda: project.call("list_checkpoints", job), what="a checkpoint")
    # From inside, since Docker restarts no container that it was told to kill. The shell may die with the container.
    project.compose("exec", "--detach", "worker", "sh", "-c", f"kill -KILL {worker['pid']}")
    return project.call("wait", job)


def add_inputs(project, model):
    return project.add_model(model), project.call("upload", PAIRS)["id"]


def start_endless_job(project, inputs):
    job = project.call("submit", tiny_spec("reward_model", *inputs, max_steps=1_000_000) | {"name": "endless"})["id"]
    return job, wait_until(lambda: step(project, job), what="the first step")


def step(project, job):
    return project.call("get_job", job)["progress"]["step"]


def event_codes(project, job):
    return [event["code"] for event in project.call("events", job)]


def check_goes_on(project, job, reached):
    """Nothing but a stop saves a checkpoint of an endless job this early."""
    saved = max(checkpoint["step"] for checkpoint in project.call("list_checkpoints", job))
    assert saved >= reached
    wait_until(lambda: "resumed_from_checkpoint" in event_codes(project, job), what="the job to resume")
    wait_until(lambda: step(project, job) > saved, what="a further step")
    assert "worker_lost" not in event_codes(project, job)
    project.call("cancel", job)
    wait_until(lambda: project.call("get_job", job)["status"] == "cancelled", what="the job to end")


def holdings(project, job):
    """What a user has of a finished job, in terms that every release shares."""
    keys = json.loads(project.execute("api", "prefloop", "keys", "--json"))
    return {
        "keys": [keys[name] for name in ("api_key", "read_key", "score_key")],
        "jobs": [each["id"] for each in project.call("list_jobs")],
        "rows": project.call("rows", job["spec"]["data"]["train"]),
        "events": event_codes(project, job["id"]),
        "curves": {name: series["values"] for name, series in project.call("metrics", job["id"]).items()},
        "log": project.call("logs", job["id"]),
        "checkpoints": [each["step"] for each in project.call("list_checkpoints", job["id"])],
        "scores": project.call("score", job["result"]["model"], REPLIES)["scores"],
    }


def check_kept(project, job, before):
    assert holdings(project, job) == before | {"scores": pytest.approx(before["scores"], abs=1e-4)}


def tune_policy(project, inputs, reward_model):
    spec = tiny_spec("ppo", *inputs, max_steps=2) | {"generation": {"max_new_tokens": 4}}
    spec |= {"rewards": [{"model": reward_model}], "judge": {"model": reward_model}}
    return project.call("wait", project.call("submit", spec)["id"])["result"]


def test_a_plain_up_builds_two_images_and_pulls_neither(project, first_start):
    assert project.images() == [f"{project.name}-api:local", f"{project.name}-worker:local"]
    assert not re.findall(rf"(?:{project.name}\S*|keys|migrate|api|worker|reward-server) +Pulling", first_start)


def test_no_service_is_root_or_has_a_capability_and_the_api_has_no_torch(project, first_start):
    probe = "import importlib.util as u; print(bool(u.find_spec('torch')), open('/proc/self/status').read())"
    for service in ("api", "worker", "reward-server"):
        seen = project.execute(service, "python", "-c", probe)
        assert seen.startswith(str(service != "api"))
        assert re.search(r"Uid:\s+10001\s", seen) and re.search(r"CapBnd:\s+0+\n", seen)


def test_a_killed_worker_is_restarted_and_finishes_its_job(project, killed_job):
    assert (killed_job["status"], killed_job["attempt"], killed_job["progress"]["step"]) == ("succeeded", 2, STEPS)
    assert {"worker_lost", "resumed_from_checkpoint"} <= set(event_codes(project, killed_job["id"]))
    assert [version["id"] for version in project.call("get_model", "reward-model")["versions"]] == ["reward-model@1"]
    good, bad = project.call("score", "reward-model", REPLIES)["scores"]
    assert good > bad


def test_a_policy_is_tuned_against_the_reward_server(project, inputs, killed_job):
    assert math.isfinite(tune_policy(project, inputs, killed_job["result"]["model"])["metrics"]["judge"])


def test_down_and_up_lose_nothing_and_a_running_job_goes_on(project, inputs, killed_job):
    running, reached = start_endless_job(project, inputs)
    before = holdings(project, killed_job)
    project.compose("down")
    assert not project.compose("ps", "--all", "--quiet").strip()
    project.up()
    check_kept(project, killed_job, before)
    check_goes_on(project, running, reached)


def test_the_manuals_backup_restores_into_empty_volumes(project, killed_job):
    before = holdings(project, killed_job)
    project.follow(documented("Back up", "sh"))
    project.compose("down", "--volumes")
    project.follow(documented("Restore", "sh"))
    check_kept(project, killed_job, before)


def test_new_source_reaches_every_service_and_installs_no_library_again(project, first_start):
    def library_layers():
        form = ["--no-trunc", "--human=false", "--format={{.CreatedAt}} {{.CreatedBy}}"]
        history = "".join(project.run("docker", "history", *form, image) for image in project.images())
        return re.findall(r".*pip install -c constraints.txt.*", history)

    before = library_layers()
    (project.folder / "services/prefloop/added.py").write_text(f"print({project.name!r})")
    with (project.folder / "pyproject.toml").open("a") as settings:
        settings.write(f"\n[tool.{project.name}]\n")
    project.up("--build")
    assert len(before) == 2 and library_layers() == before
    for service in ("api", "worker", "reward-server"):
        assert project.execute(service, "python", "-m", "prefloop.added").strip() == project.name


def test_a_second_worker_is_healthy_under_a_name_of_its_own(project, first_start):
    project.up("--scale", "worker=2")
    assert len({worker["host"] for worker in project.call("list_workers") if worker["status"] == "idle"}) == 2


def test_release_1s_running_stack_upgrades_in_place(tmp_path, model):
    copy_commit(RELEASE_1, tmp_path)
    with Project(tmp_path) as project:
        project.up()
        inputs = add_inputs(project, model)
        finished = project.call("wait", project.call("submit", tiny_spec("reward_model", *inputs))["id"])
        running, reached = start_endless_job(project, inputs)
        before = holdings(project, finished)

        for folder in filter(lambda path: path.is_dir(), list(tmp_path.iterdir())):
            shutil.rmtree(folder)
        copy_checkout(tmp_path)
        project.follow(documented("Upgrade", "sh").removeprefix("git pull\n"))

        for service in ("api", "worker", "reward-server"):
            project.execute(service, "prefloop", "health", service)  # a command that release 1 lacks
        check_kept(project, finished, before)
        check_goes_on(project, running, reached)
        assert tune_policy(project, inputs, finished["result"]["model"])["model"] == "ppo@1"
