import mmap
import platform
import subprocess
import sys

import pytest

from prefloop.errors import InvalidInput
from prefloop.settings import Settings
from prefloop_worker.supervisor.hardware import find_devices
from prefloop_worker.supervisor.process import trainer_environment
from tests.support.jobs import spec
from tests.support.nvidia_smi import fake_driver, list_three_gpus


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path


@pytest.fixture
def three_gpus(path):
    list_three_gpus(path)


def ids(declared=(), **options):
    return [device.id for device in find_devices(list(declared), **options)]


def test_a_machine_without_a_gpu_has_one_cpu_unless_it_declares_more(path):
    assert (ids(), ids(["cpu", "cpu"])) == (["cpu"], ["cpu", "cpu"])
    with pytest.raises(InvalidInput, match="PREFLOOP_DEVICES"):
        ids(["cpu", "cuda:0"])


def test_workers_divide_the_visible_gpus(three_gpus, monkeypatch):
    assert [ids(share=share, shares=2) for share in (0, 1)] == [["cuda:GPU-a", "cuda:GPU-c"], ["cuda:GPU-b"]]
    assert ids(share=3, shares=4) == ["cuda:GPU-a"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert ids() == ["cuda:GPU-c"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert ids() == ["cpu"]


def test_a_trainer_sees_only_its_own_gpus(three_gpus):
    environment = trainer_environment(Settings(), spec(), find_devices(["cuda:2", "cuda:1"]))
    assert environment["CUDA_VISIBLE_DEVICES"] == "GPU-c,GPU-b"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_only_a_trainer_on_a_cpu_keeps_the_memory_that_it_frees(path, monkeypatch):
    def kept_megabytes(device):
        program = (
            "blocks = [bytearray(b'x') * 2**23 for _ in range(20)]; "
            "del blocks; print(open('/proc/self/statm').read().split()[1])"
        )
        environment = trainer_environment(Settings(), spec(), find_devices([device]))
        return int(subprocess.check_output([sys.executable, "-c", program], env=environment)) * mmap.PAGESIZE >> 20

    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    assert kept_megabytes("cuda:0") < 160 < kept_megabytes("cpu")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.arena_max=2")
    assert kept_megabytes("cpu") < 160


def test_a_declared_number_counts_the_visible_gpus_as_on_the_reward_server(three_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,GPU-b")
    assert ids(["cuda:0"]) == ["cuda:GPU-c"]
    assert ids(["cuda:1", "cuda:GPU-a"]) == ["cuda:GPU-b", "cuda:GPU-a"]
    assert ids(["cuda:1", "cuda:2"]) == ["cuda:GPU-b", "cuda:GPU-c"]  # release 1's reading, since there is no third


def test_a_trainer_counts_as_the_driver_does_and_keeps_the_operators_allocator(path, monkeypatch):
    def variables(*names):
        environment = trainer_environment(Settings(), spec(), find_devices(["cuda:1"]))
        return [environment.get(name) for name in names]

    monkeypatch.setenv("CUDA_DEVICE_ORDER", "FASTEST_FIRST")
    monkeypatch.delenv("PYTORCH_CUDA_ALLOC_CONF", raising=False)
    monkeypatch.delenv("PYTORCH_ALLOC_CONF", raising=False)
    assert variables("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER") == ["1", "PCI_BUS_ID"]
    assert variables("PYTORCH_CUDA_ALLOC_CONF") == ["expandable_segments:True"]
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", "backend:cudaMallocAsync")
    assert variables("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF") == [None, "backend:cudaMallocAsync"]


def test_a_worker_says_why_it_takes_the_cpu_when_the_driver_fails(path, caplog):
    fake_driver(path, "echo 'Driver/library version mismatch'; exit 18")
    assert ids() == ["cpu"]
    assert "version mismatch" in caplog.text
