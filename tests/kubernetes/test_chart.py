"""What the chart renders, and which values it refuses."""

import shutil

import pytest

from tests.kubernetes.support.chart import CHART, example, render, selects, template

pytestmark = pytest.mark.slow

COMPONENTS = ("api", "reward-server", "worker-main", "migrate")


def pod(objects, name):
    return objects["Job" if name == "migrate" else "Deployment", f"prefloop-{name}"]["spec"]["template"]


def variables(objects, name):
    entries = pod(objects, name)["spec"]["containers"][0]["env"]
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in entries}


def main_pool(**values):
    return {"pools": {"main": values}}


def scaled(**values):
    return {"scaling": {"enabled": True, **values}}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"images": {"worker": ""}}, "images.worker is not set"),
        ({"storage": {"url": ""}}, "storage.url is not set"),
        ({"storage": {"url": "/mnt/prefloop"}}, "/storage/url"),
        ({"pools": None}, "pools is empty"),
        ({"pools": {"Big_GPUs": {}}}, "Big_GPUs"),
        (main_pool(gpu=2), "'gpu' not allowed"),
        (main_pool(stopGraceSeconds="5m"), "/pools/main/stopGraceSeconds"),
        (main_pool(resources={"limits": {"memory": "64GB"}}), "/pools/main/resources/limits/memory"),
        (main_pool(resources={"limits": {"nvidia.com/gpu": 2}}), "pools.main.resources.limits names GPUs"),
        (main_pool(env={"PREFLOOP_STOP_GRACE_SECONDS": 900}), "Use a pool's stopGraceSeconds"),
        (main_pool(env={"PREFLOOP_LEASE_SECONDS": 60}), "Move it to the top-level env"),
        ({"env": {"HF_TOKEN": "hf_words"}}, "env.HF_TOKEN is a secret"),
        ({"api": {"env": {"HTTPS_PROXY": "http://me:words@proxy"}}}, "api.env.HTTPS_PROXY is a secret"),
        (main_pool(**scaled(minReplicas=1)), "pools.main.scaling.minReplicas must be 0"),
        (main_pool(**scaled(minReplicas=5, shrink="always")), "is above maxReplicas"),
        (main_pool(gpus=2, **scaled(devices=[4])), "does not fit a worker with 2"),
        ({"pools": {"main": scaled(), "spot": scaled()}}, "both would grow for one job"),
        ({"networkPolicy": {"egress": {"restricted": True}}}, "networkPolicy.egress.database is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_value_is_refused_by_name(tmp_path, values, message):
    done = template(tmp_path, values)
    assert done.returncode != 0
    assert message in done.stderr
    assert "words" not in done.stderr


def test_a_new_version_of_the_chart_alone_restarts_no_pod(tmp_path):
    later = shutil.copytree(CHART, tmp_path / "later")
    (later / "Chart.yaml").write_text("{apiVersion: v2, name: prefloop, version: 99.0.0}")
    old, new = render(tmp_path), render(tmp_path, chart=later)
    assert old != new
    assert [pod(old, name) for name in COMPONENTS] == [pod(new, name) for name in COMPONENTS]


def test_a_pool_takes_the_defaults_that_it_does_not_replace(tmp_path):
    defaults = {"env": {"A": 1, "B": 2}, "stopGraceSeconds": 1200, "nodeSelector": {"tier": "gpu"}}
    pools = {
        "main": {"gpus": 4, "env": {"B": 42949672960}, "resources": {"requests": {"cpu": "24500m"}}},
        "cpu": {"gpus": 0, "replicas": 0, "nodeSelector": {}, "stopGraceSeconds": 30},
    }
    objects = render(tmp_path, {"poolDefaults": defaults, "pools": pools})
    main, cpu = (pod(objects, f"worker-{name}")["spec"] for name in pools)
    expected = {"A": "1", "B": "42949672960", "OMP_NUM_THREADS": "6", "PREFLOOP_STOP_GRACE_SECONDS": "1200"}
    assert variables(objects, "worker-main").items() >= expected.items()
    assert main["containers"][0]["resources"] == {"requests": {"cpu": "24500m"}, "limits": {"nvidia.com/gpu": 4}}
    assert (main["nodeSelector"], main["terminationGracePeriodSeconds"]) == ({"tier": "gpu"}, 1260)
    assert (cpu["nodeSelector"], cpu["terminationGracePeriodSeconds"]) == ({}, 90)
    assert main.keys() - cpu.keys() == {"initContainers", "tolerations"}
    assert variables(objects, "worker-cpu").items() >= {"B": "2", "PREFLOOP_DEVICES": "cpu"}.items()
    assert objects["Deployment", "prefloop-worker-cpu"]["spec"]["replicas"] == 0


def test_null_takes_out_a_pool_or_a_variable(tmp_path):
    token = {"env": {"HF_TOKEN": {"secretKeyRef": {"name": "tokens", "key": "hub"}}}}
    objects = render(tmp_path, token, {"pools": {"main": None, "offline": {"env": {"HF_TOKEN": None}}}})
    assert ("Deployment", "prefloop-worker-main") not in objects
    assert ["HF_TOKEN" in variables(objects, name) for name in ("api", "worker-offline")] == [True, False]


def test_no_pod_gets_the_variables_of_services(tmp_path):
    objects = render(tmp_path)
    assert {pod(objects, name)["spec"]["enableServiceLinks"] for name in COMPONENTS} == {False}


def test_the_reward_server_gets_nothing_to_write_with(tmp_path):
    password = {"secretKeyRef": {"name": "postgres", "key": "password"}}
    objects = render(tmp_path, {"env": {"PGPASSWORD": password}, "storage": {"readOnlySecret": "reader"}})
    sources = [value for value in variables(objects, "reward-server").values() if isinstance(value, dict)]
    assert {source["secretKeyRef"]["name"] for source in sources} == {"prefloop-keys", "reader"}
    assert variables(objects, "migrate")["PGPASSWORD"] == password


def test_each_size_of_job_grows_the_smallest_pool_that_fits(tmp_path):
    objects = render(tmp_path, example("Pools"), example("Scaling"))
    main, large = (objects["ScaledObject", f"prefloop-worker-{name}"]["spec"] for name in ("main", "large"))
    assert main["advanced"]["scalingModifiers"]["formula"] == "devices1"
    assert large["advanced"]["scalingModifiers"]["formula"] == "devices2 + devices4 + devices8"
    assert large["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]["scaleDown"] == {"selectPolicy": "Disabled"}
    assert "replicas" not in objects["Deployment", large["scaleTargetRef"]["name"]]["spec"]  # an upgrade would reset it


def test_suspending_leaves_only_the_reward_server(tmp_path):
    objects = render(tmp_path, {"suspend": True, "pools": {"spot": scaled()}})
    assert [objects["Deployment", f"prefloop-{name}"]["spec"]["replicas"] for name in COMPONENTS[:3]] == [0, 1, 0]
    annotations = objects["ScaledObject", "prefloop-worker-spot"]["metadata"]["annotations"]
    assert annotations == {"autoscaling.keda.sh/paused-replicas": "0"}


def test_long_releases_get_names_that_fit_and_differ(tmp_path):
    pools = {"pools": {"p" * 20: scaled()}}
    one, other = ({name for _, name in render(tmp_path, pools, release="r" * 52 + last)} for last in "ab")
    assert max(len(f"keda-hpa-{name}") for name in one) <= 63
    assert not one & other


def open_ports(objects, direction, name, other):
    """The ports that the policies of the pod `name` open to another of its namespace, which has these labels."""
    side = {"ingress": "from", "egress": "to"}[direction]
    [policy] = [
        each["spec"]
        for (kind, _), each in objects.items()
        if kind == "NetworkPolicy"
        and selects(each["spec"]["podSelector"]["matchLabels"], pod(objects, name)["metadata"]["labels"])
    ]
    assert direction.title() in policy["policyTypes"]
    return {
        port["port"]
        for rule in policy.get(direction, [])
        for peer in rule.get(side) or [{"podSelector": {}}]
        if peer.keys() == {"podSelector"} and selects(peer["podSelector"].get("matchLabels", {}), other)
        for port in rule.get("ports", [{"port": "any"}])
    }


def test_the_policies_let_through_only_what_the_services_need(tmp_path):
    egress = {"restricted": True, "dns": [], "database": [{"to": [{"podSelector": {"matchLabels": {"app": "db"}}}]}]}
    objects = render(tmp_path, {"pools": {"other": {}}, "networkPolicy": {"clients": [], "egress": egress}})
    ours = {name: pod(objects, name)["metadata"]["labels"] for name in (*COMPONENTS, "worker-other")}
    stranger = ours["worker-main"] | {"app.kubernetes.io/instance": "another"}
    everyone = ours | {"db": {"app": "db"}, "stranger": stranger}
    pairs = [(name, other) for name in ours for other in everyone]
    let_in = {(b, a): ports for a, b in pairs if (ports := open_ports(objects, "ingress", a, everyone[b]))}
    let_out = {(a, b): ports for a, b in pairs if (ports := open_ports(objects, "egress", a, everyone[b]))}

    workers = ("worker-main", "worker-other")
    expected = {(a, b): {"any"} for a in workers for b in workers}
    expected |= {(name, "reward-server"): {8001} for name in ("api", *workers)}
    assert let_in == expected
    assert let_out == expected | {(name, "db"): {"any"} for name in ("api", "migrate", *workers)}


def test_by_default_the_namespace_reaches_the_servers_and_no_worker(tmp_path):
    objects = render(tmp_path)
    assert [open_ports(objects, "ingress", name, {}) for name in COMPONENTS] == [{8000}, {8001}, set(), set()]
