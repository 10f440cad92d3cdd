"""The chart on a real control plane, with its pods as processes. The tests share one release, and go in order."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from prefloop.client import Client
from tests.deployment.support.jobs import PAIRS, REPLIES, tiny_spec
from tests.kubernetes.support.chart import CHART, documented, example, render, value_files
from tests.kubernetes.support.cluster import Cluster
from tests.kubernetes.support.node import Node
from tests.support.servers import S3, Postgres, Redis, wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.slow

NAMESPACE = "prefloop"


@pytest.fixture(scope="module")
def starting():
    """The servers start side by side, and each fixture waits for its own."""
    with ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        yield {kind: threads.submit(stack.enter_context, kind()) for kind in (S3, Cluster, Postgres, Redis)}


@pytest.fixture(scope="module")
def cluster(starting):
    return starting[Cluster].result()


@pytest.fixture(scope="module")
def postgres(starting):
    return starting[Postgres].result()


def restricted_namespace(cluster, name):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.client.post("/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}}).raise_for_status()


def install_without_a_node(cluster, folder, namespace, *values):
    restricted_namespace(cluster, namespace)
    files = value_files(folder, [example("Install"), *values])
    return cluster.run("helm", "install", "prefloop", CHART, "--no-hooks", f"--namespace={namespace}", *files)


def test_the_manuals_examples_make_pods_that_the_restricted_standard_admits(cluster, tmp_path):
    headings = ["Pools", "Volumes", "Secrets and settings", "The bucket", "Reaching the servers", "Network policy"]
    done = install_without_a_node(cluster, tmp_path, "examples", *map(example, headings))
    assert (done.returncode, done.stderr) == (0, "")  # a warning of the API server's would be there

    wanted = sum(each["spec"]["replicas"] for each in cluster.list("examples", "deployments", "apis/apps/v1"))
    wait_until(lambda: len(cluster.list("examples", "pods")) == wanted, what="the pods")
    pods = {pod["metadata"]["labels"].get("prefloop/pool"): pod["spec"] for pod in cluster.list("examples", "pods")}
    assert pods["large"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "8"
    assert not [volume for pod in pods.values() for volume in pod["volumes"] if "projected" in volume]  # no token

    def guarded():
        budgets = cluster.list("examples", "poddisruptionbudgets", "apis/policy/v1")
        return [(budget["metadata"]["name"], budget["status"]["expectedPods"]) for budget in budgets]

    wait_until(lambda: guarded() == [("prefloop-api", 2)], what="the budget to find the API's pods")


def test_a_pod_that_could_gain_privileges_is_refused(cluster, tmp_path):
    done = install_without_a_node(cluster, tmp_path, "lax", {"securityContext": {"allowPrivilegeEscalation": True}})
    assert "would violate PodSecurity" in done.stderr
    wait_until(lambda: "violates PodSecurity" in json.dumps(cluster.list("lax", "events")), what="the refusal")
    assert cluster.list("lax", "pods") == []


def test_a_wrong_field_that_the_schema_passes_on_is_refused(cluster, tmp_path):
    done = install_without_a_node(cluster, tmp_path, "typo", {"api": {"tolerations": [{"efect": "NoSchedule"}]}})
    assert done.returncode != 0
    assert "efect" in done.stderr


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def node(starting, cluster, postgres, base, tmp_path_factory):
    """The release, installed as the manual says, with a pool on the CPU."""
    folder, bucket = tmp_path_factory.mktemp("node"), starting[S3].result()
    addresses = {"DATABASE_URL": postgres.url(), "BROKER_URL": starting[Redis].result().url}
    made = cluster.run("bash", "-euc", documented("Secrets", "sh"), variables=addresses | bucket.variables)
    assert made.returncode == 0, made.stderr
    one_core = {"resources": {"limits": {"cpu": 1}, "requests": {"cpu": 1}}}
    values = {
        "storage": {"url": bucket.new_url(), "endpoint": bucket.variables["AWS_ENDPOINT_URL"]},
        "env": {"PREFLOOP_MODEL_DIRS": str(base), "HF_HUB_OFFLINE": 1},
        "api": {"replicas": 1},
        "rewardServer": one_core,
        "pools": {"main": {"gpus": 0, **one_core}},
    }
    with Node(cluster, NAMESPACE, folder) as node:
        done = node.helm("install", "prefloop", CHART, "--wait", *value_files(folder, [example("Install"), values]))
        assert done.returncode == 0, done.stdout
        yield node


@pytest.fixture(scope="module")
def keys(node):
    return node.secret("prefloop-keys")


@pytest.fixture(scope="module")
def urls(node):
    return node.resolve("http://prefloop-api:8000"), node.resolve("http://prefloop-reward-server:8001")


@pytest.fixture(scope="module")
def client(urls, keys):
    with Client(*urls, keys["PREFLOOP_API_KEY"]) as client:
        yield client


@pytest.fixture(scope="module")
def job(client, base):
    return client.wait(client.submit(tiny_spec("reward_model", base, client.upload(PAIRS).id)), progress=False)


def test_pods_that_share_no_disk_train_a_model_and_score_with_it(node, urls, keys, job):
    with Client(*urls, keys["PREFLOOP_SCORE_KEY"]) as outsider:
        good, bad = outsider.score(job.result.model, REPLIES).scores
    assert good > bad
    assert len({pod.variables["PREFLOOP_HOME"] for pod in node.pods.values()}) == len(node.pods) == 4
    assert "The database is up to date." in node.newest("migrate").log


def test_secrets_reach_only_the_processes_that_need_them(node, cluster, postgres, keys, job):
    assert postgres.password not in str(node.newest("reward-server").variables)
    assert not [name for name in node.newest("migrate").variables if name.startswith("AWS_") or name.endswith("_KEY")]
    shown = cluster.run("helm", "get", "all", "prefloop", f"--namespace={NAMESPACE}", check=True).stdout
    shown += json.dumps(cluster.list(NAMESPACE, "pods")) + "".join(pod.log for pod in node.pods.values())
    assert [secret for secret in (*keys.values(), postgres.password, S3.secret) if secret in shown] == []


def test_an_upgrade_moves_a_running_job_to_a_new_pod_at_its_last_step(node, client, job):
    client.resume(job, max_steps=1_000_000)
    wait_until(lambda: client.get_job(job).progress.step > job.progress.step, what="the job to go on")
    old, api = node.newest("worker"), node.newest("api")

    done = node.helm("upgrade", "prefloop", CHART, "--reuse-values", "--wait", "--set=pools.main.image=worker:next")
    assert done.returncode == 0, done.stdout
    node.run_until(lambda: node.newest("worker") is not old and node.newest("worker").ready, "the new worker")
    assert old.process.returncode == 0, old.log
    assert node.newest("api") is api

    saved = max(checkpoint.step for checkpoint in client.list_checkpoints(job))
    assert saved > job.progress.step
    wait_until(lambda: client.get_job(job).progress.step > saved, what="the job to go on in the new pod")
    codes = {event.code for event in client.events(job)}
    assert "requeued" in codes
    assert not codes & {"worker_lost", "started_over", "stopped_without_checkpoint"}


def test_each_trigger_finds_its_gauge_with_its_key(node, tmp_path):
    objects = render(tmp_path, {"pools": {"main": {"gpus": 8, "scaling": {"enabled": True}}}}, namespace=NAMESPACE)
    wanted = {}
    for trigger in objects["ScaledObject", "prefloop-worker-main"]["spec"]["triggers"]:
        [key] = objects["TriggerAuthentication", trigger["authenticationRef"]["name"]]["spec"]["secretTargetRef"]
        headers = {"Authorization": f"Bearer {node.secret(key['name'])[key['key']]}"}
        page = node.http.get(node.resolve(trigger["metadata"]["url"]), headers=headers).raise_for_status().text
        gauges = dict(line.rsplit(" ", 1) for line in page.splitlines())
        wanted[trigger["name"]] = float(gauges[trigger["metadata"]["valueLocation"]])
    assert wanted == {"devices1": 1, "devices2": 0, "devices4": 0, "devices8": 0}


def test_an_outage_of_the_database_fails_no_probe_that_restarts_a_pod(node, postgres):
    pods = [node.newest(component) for component in ("api", "reward-server", "worker")]
    postgres.stop()
    try:
        assert [pod.passes("readiness") for pod in pods] == [False, True, False]
        assert all(
            pod.passes(kind) for pod in pods for kind in ("startup", "liveness") if f"{kind}Probe" in pod.container
        )
    finally:
        postgres.start()
    wait_until(lambda: node.newest("api").passes("readiness"), what="the API to be ready again")


def test_a_rollback_to_a_release_that_cannot_use_the_database_replaces_no_pod(node, cluster, postgres):
    def generations():
        return [each["metadata"]["generation"] for each in cluster.list(NAMESPACE, "deployments", "apis/apps/v1")]

    before = generations()
    with psycopg.connect(postgres.url()) as database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert node.helm("rollback", "prefloop", "1").returncode != 0
    assert "The database has schema 9999" in node.newest("migrate").log
    assert generations() == before
