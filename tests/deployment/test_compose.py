"""The compose files, the examples that extend them, and the Dockerfiles that they name."""

import re

import pytest

from prefloop_api.settings import ApiSettings
from tests.deployment.support.compose import CPU, GPU, ROOT, documented, resolve

LASTING = ("postgres", "redis", "api", "worker", "reward-server")


@pytest.fixture(scope="module", params=[CPU, GPU], ids=["cpu", "gpu"])
def project(request, tmp_path_factory):
    return resolve(tmp_path_factory.mktemp("clone"), request.param)


def published(services):
    ports = [(name, port) for name, service in services.items() for port in service.get("ports", [])]
    return {name: f"{port['host_ip']}:{port['published']}" for name, port in ports}


def gpus(service):
    (request,) = service["deploy"]["resources"]["reservations"]["devices"]
    return request["device_ids"]


def build_of(services, name):
    """How a service's image is built, by whichever service does that."""
    sharing = [service for service in services.values() if service["image"] == services[name]["image"]]
    return next((service["build"] for service in sharing if "build" in service), {})


def seconds(duration):
    units = {"h": 3600, "m": 60, "s": 1}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)([hms])", duration))


def test_only_the_two_servers_are_published_and_on_loopback(project):
    assert published(project["services"]) == {"api": "127.0.0.1:8000", "reward-server": "127.0.0.1:8001"}


def test_the_reward_server_can_reach_neither_the_store_nor_its_password(project):
    services = project["services"]
    assert project["networks"]["store"]["internal"]
    assert list(services["postgres"]["networks"]) == list(services["redis"]["networks"]) == ["store"]
    assert "store" not in services["reward-server"]["networks"]
    assert "secrets" not in [mount["source"] for mount in services["reward-server"]["volumes"]]


def test_lasting_services_are_checked_and_restarted_and_the_others_run_once(project):
    restarts = {name: service["restart"] for name, service in project["services"].items()}
    assert restarts == dict.fromkeys(LASTING, "unless-stopped") | {"keys": "no", "migrate": "no"}
    assert all(project["services"][name]["healthcheck"]["test"] for name in LASTING)


def test_docker_waits_longer_than_a_service_takes_to_stop(project):
    services = project["services"]
    to_save = float(services["worker"]["environment"]["PREFLOOP_STOP_GRACE_SECONDS"])
    assert seconds(services["worker"]["stop_grace_period"]) >= to_save + 30
    for name in ("api", "reward-server"):
        assert seconds(services[name]["stop_grace_period"]) > ApiSettings.model_fields["drain_seconds"].default


def test_two_images_are_each_built_by_one_service_that_their_users_start_and_never_pulled(project):
    def started_with(name):
        return {name}.union(*map(started_with, project["services"][name].get("depends_on", {})))

    ours = {name: service for name, service in project["services"].items() if name not in ("postgres", "redis")}
    builders = [name for name, service in ours.items() if "build" in service]
    assert len(builders) == len({service["image"] for service in ours.values()}) == 2
    for name, service in ours.items():
        assert service["pull_policy"] == "never"
        assert service["image"] in [ours[builder]["image"] for builder in builders if builder in started_with(name)]


def test_another_project_has_images_of_its_own(tmp_path):
    services = resolve(tmp_path, GPU, dot_env="COMPOSE_PROJECT_NAME=other\n")["services"]
    assert (services["api"]["image"], services["worker"]["image"]) == ("other-api:local", "other-worker:gpu")


def test_each_built_service_has_an_init_and_a_user_who_owns_its_volumes(project):
    for name, service in project["services"].items():
        if build := build_of(project["services"], name):
            dockerfile = (ROOT / build["dockerfile"]).read_text()
            stage = dockerfile.split(f" AS {build['target']}\n")[1].split("\nFROM ")[0]
            owned = re.search(r"install -d -o prefloop -g prefloop (.*)", dockerfile)[1].split()
            assert service["init"]
            assert re.findall(r"^USER (.*)", stage, re.MULTILINE) == ["prefloop"]
            assert {mount["target"] for mount in service["volumes"]} <= set(owned)


def test_the_worker_and_the_reward_server_get_different_gpus(tmp_path):
    services = resolve(tmp_path, GPU)["services"]
    assert (gpus(services["worker"]), gpus(services["reward-server"])) == (["0"], ["1"])
    on_gpu = [name for name in services if build_of(services, name).get("dockerfile") == "Dockerfile.gpu"]
    assert sorted(on_gpu) == ["reward-server", "worker"]


def test_the_gpu_image_never_takes_the_cpu_index(tmp_path):
    chosen = "CPU_TORCH_INDEX_URL=file:///cpu\n"
    builds = [build_of(resolve(tmp_path, files, dot_env=chosen)["services"], "worker") for files in (CPU, GPU)]
    assert [build["args"]["TORCH_INDEX_URL"] for build in builds] == ["file:///cpu", ""]


def test_dot_env_gives_tokens_and_settings_but_cannot_move_the_home(tmp_path):
    chosen = "HF_TOKEN=hub\nWANDB_API_KEY=wandb\nPREFLOOP_LEASE_SECONDS=9\nPREFLOOP_HOME=~/mine\nAPI_PORT=9000\n"
    services = resolve(tmp_path, dot_env=chosen)["services"]
    for name in ("api", "worker", "reward-server"):
        variables = services[name]["environment"]
        assert (variables["HF_TOKEN"], variables["PREFLOOP_LEASE_SECONDS"]) == ("hub", "9")
        assert variables["PREFLOOP_HOME"] == "/var/lib/prefloop"
    assert services["worker"]["environment"]["WANDB_API_KEY"] == "wandb"
    assert published(services)["api"] == "127.0.0.1:9000"


def test_the_example_env_names_every_choice_and_is_valid_uncommented(tmp_path):
    example = (ROOT / ".env.example").read_text()
    choices = set(re.findall(r"\$\{(\w+)", "".join((ROOT / name).read_text() for name in GPU)))
    assert choices - {"COMPOSE_PROJECT_NAME"} <= set(re.findall(r"^#(\w+)=", example, re.MULTILINE))
    services = resolve(tmp_path, (), dot_env=re.sub(r"^#(?=\w+=)", "", example, flags=re.MULTILINE))["services"]
    assert gpus(services["reward-server"]) == ["1"]


def test_the_manuals_one_gpu_choices_share_it(tmp_path):
    services = resolve(tmp_path, (), dot_env=documented("One GPU", "ini"))["services"]
    assert gpus(services["worker"]) == gpus(services["reward-server"]) == ["0"]
    assert "PREFLOOP_REWARD_MEMORY_LIMIT" in services["reward-server"]["environment"]


def with_example(folder, heading, files, **options):
    (folder / "example.yml").write_text(documented(heading, "yaml"))
    return resolve(folder, (*files, "example.yml"), **options)


def test_the_manuals_larger_machine_gives_each_gpu_to_one_service(tmp_path):
    services = with_example(tmp_path, "More GPUs", GPU)["services"]
    assert (gpus(services["worker"]), gpus(services["reward-server"])) == (["0", "2", "3"], ["1"])


def test_the_manuals_vllm_worker_has_two_gpus_and_an_image_that_is_not_the_default(tmp_path):
    services = with_example(tmp_path, "vLLM", GPU, dot_env="GPU_BUILD_TARGET=worker-vllm\n")["services"]
    build = build_of(services, "worker")
    dockerfile = (ROOT / build["dockerfile"]).read_text()
    assert "PREFLOOP_VLLM_COMMAND" in dockerfile.split(f" AS {build['target']}\n")[1].split("\nFROM ")[0]
    assert dockerfile.endswith("\nFROM worker\n") and services["worker"]["image"] == "prefloop-worker-vllm:gpu"
    assert (gpus(services["worker"]), gpus(services["reward-server"])) == (["0", "2"], ["1"])


def test_the_manuals_local_models_lie_at_one_path_for_all_three_services(tmp_path):
    services = with_example(tmp_path, "Local models", CPU)["services"]
    for name in ("api", "worker", "reward-server"):
        assert services[name]["environment"]["PREFLOOP_MODEL_DIRS"] == "/models"
        assert {"/models", "/var/lib/prefloop"} <= {mount["target"] for mount in services[name]["volumes"]}


def test_the_manuals_second_machine_finds_the_store_on_the_private_address(tmp_path):
    project = with_example(tmp_path, "A worker on another machine", CPU)
    addresses = published(project["services"])
    assert (addresses["postgres"], addresses["redis"]) == ("10.0.0.1:5432", "10.0.0.1:6379")
    assert all("default" in project["services"][name]["networks"] for name in ("postgres", "redis"))


def test_the_manuals_bucket_reaches_all_three_services_and_each_can_write_its_cache(tmp_path):
    services = resolve(tmp_path, dot_env=documented("A worker on another machine", "ini"))["services"]
    for name in ("api", "worker", "reward-server"):
        variables = services[name]["environment"]
        assert variables["PREFLOOP_STORAGE_URL"].startswith("s3://") and variables["AWS_SECRET_ACCESS_KEY"]
        writable = [mount["target"] for mount in services[name]["volumes"] if not mount.get("read_only")]
        assert variables["PREFLOOP_STORAGE_CACHE"] in writable


def test_the_manuals_shared_file_system_holds_the_home(tmp_path):
    home = with_example(tmp_path, "On a shared file system", CPU)["volumes"]["home"]
    assert home["driver_opts"]["device"] == "/mnt/prefloop"
