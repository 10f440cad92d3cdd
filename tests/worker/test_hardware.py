import pytest

from prefloop.errors import InvalidInput
from prefloop.settings import Settings
from prefloop_worker.supervisor.hardware import find_devices
from prefloop_worker.supervisor.process import trainer_environment
from tests.support.jobs import spec


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path


@pytest.fixture
def three_gpus(path):
    lines = "".join(f"echo '{index}, GPU-{uuid}, NVIDIA L4, 23034'\n" for index, uuid in enumerate("abc"))
    (path / "nvidia-smi").write_text(f"#!/bin/sh\n{lines}")
    (path / "nvidia-smi").chmod(0o755)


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
