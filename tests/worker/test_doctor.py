"""`prefloop doctor` as a user runs it. A fault is planted in a library, by a file that Python runs as it starts."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from prefloop.errors import InvalidInput
from prefloop.spec.kinds import KINDS
from prefloop_worker.doctor.checks import CHECKS
from prefloop_worker.doctor.jobs import SPECS
from prefloop_worker.doctor.lab import Lab, find_function, run_check
from prefloop_worker.doctor.runner import select_checks
from prefloop_worker.supervisor.hardware import find_devices
from tests.support.nvidia_smi import fake_driver, list_three_gpus
from tests.support.pretend_gpu import PretendGpu
from tests.support.vllm import StandIn

COMMAND = [sys.executable, "-c", "from prefloop.cli.main import main; main()", "doctor"]
SECRET = "a-key-that-no-report-may-show"


@pytest.fixture
def doctor(tmp_path):
    """Runs the command, and requires that it leaves no file and no process."""
    folders = {name: tmp_path / name for name in ("home", "temporary", "work", "planted")}
    for folder in folders.values():
        folder.mkdir()

    def run(*arguments, fault="", **variables):
        guarded = f"import sys\nif 'prefloop_worker.doctor.rank' in sys.orig_argv[:4]:\n    exec({fault!r})\n"
        (folders["planted"] / "sitecustomize.py").write_text(guarded)
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA", "XDG", "HF"))}
        environment |= {"HOME": folders["home"], "TMPDIR": folders["temporary"], "PYTHONPATH": folders["planted"]}
        environment |= {"PREFLOOP_API_KEY": SECRET, "PREFLOOP_DEVICES": "cpu"} | variables
        done = subprocess.run(
            [*COMMAND, *arguments], cwd=folders["work"], env=environment, capture_output=True, text=True, timeout=580
        )
        assert [file for name in ("home", "temporary", "work") for file in folders[name].iterdir()] == []
        running = (" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
        assert [command for command in running if str(folders["temporary"]) in command] == []
        assert SECRET not in done.stdout + done.stderr
        return done

    return run


def checks_of(done):
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def only(*names):
    return [f"--only={name}" for name in names]


@pytest.fixture
def lab(tmp_path):
    return Lab(folder=tmp_path, devices=find_devices(["cpu"]), chosen=False, timeout_seconds=1)


def test_every_job_kind_has_a_job_and_every_check_a_function_after_those_it_needs():
    assert SPECS.keys() == KINDS.keys()
    for place, check in enumerate(CHECKS.values()):
        assert callable(find_function(check)) and set(check.needs) <= set(list(CHECKS)[:place])
    assert [check.name for check in select_checks(["resume"])] == ["devices", "full_tuning", "resume"]
    with pytest.raises(InvalidInput, match=r"--only.*resume"):
        select_checks(["resumed"])


def test_a_failing_driver_and_missing_tools_fail_with_the_cause(lab, tmp_path, monkeypatch):
    fake_driver(tmp_path, "echo 'Driver/library version mismatch'; exit 18")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "nvidia-smi" / "cache"))

    driver = run_check(CHECKS["driver"], lab)
    compiler = run_check(CHECKS["compiler"], lab.model_copy(update={"devices": find_devices(["cuda:0"])}))

    assert (driver.status, compiler.status) == ("failed", "failed")
    assert "version mismatch" in driver.detail
    assert "no C compiler" in compiler.detail and "Set TRITON_CACHE_DIR" in compiler.detail


@pytest.mark.slow
def test_a_sound_machine_passes_on_two_ranks(doctor):
    # FlexAttention is slow to compile for a CPU, so its checks run on the pretend GPU instead.
    done = doctor("--json", PREFLOOP_DEVICES="cpu,cpu", CXX="no-compiler")

    report, checks = json.loads(done.stdout), checks_of(done)
    assert done.returncode == 0, done.stderr
    assert list(checks) == list(CHECKS)
    skipped = {name for name, check in checks.items() if check["status"] != "passed"}
    assert skipped == {"driver", "compiler", "liger", *(name for name in CHECKS if name.startswith(("flex", "vllm")))}
    assert all(check["detail"] for check in checks.values())
    assert "2 × cpu" in checks["fsdp"]["detail"] and "tiled" in checks["job_ppo"]["detail"]
    assert (report["device"], len(report["devices"])) == ("cpu", 2)
    assert all(report["versions"][name] for name in ("python", "prefloop", "torch", "transformers", "bitsandbytes"))


@pytest.mark.slow
def test_the_checks_that_only_a_gpu_runs_pass_on_the_pretend_one(lab):
    lab.devices = find_devices(["cuda:0"])
    with PretendGpu():
        names = ("flex_gemma_gradients", "job_reward_model", "scorer", "sampling")
        results = [run_check(CHECKS[name], lab) for name in names]

    assert [result.status for result in results] == ["passed"] * 4, results
    assert "bfloat16 gradients" in results[0].detail and "flex" in results[2].detail
    assert "CUDA graph" in results[3].detail


# Each takes effect in one check alone, which it finds by the file that asks for it.
FAULTS = """
import os, pathlib, torch

def during(name):
    asked = pathlib.Path(sys.orig_argv[-1]).glob("*.asked")
    return any(file.stem == name and not file.with_suffix(".0.json").exists() for file in asked)

def plant(owner, name, **faults):
    right = getattr(owner, name)
    def wrong(*args, **kwargs):
        result = right(*args, **kwargs)
        return next((fault(result) for check, fault in faults.items() if during(check)), result)
    setattr(owner, name, wrong)

def complain(_):
    raise RuntimeError("CUDA error with " + os.environ["PREFLOOP_API_KEY"])

def when_long(result):  # which the check at load does not see
    return result * 1.02 if result.shape[2] > 100 else result

plant(torch.ops.aten, "silu_backward", fused_layers=lambda result: 2 * result)
plant(torch.Tensor, "exp_", log_probs=complain)
plant(torch.nn.functional, "scaled_dot_product_attention", packed_sdpa=when_long)
def when_wide(result):
    return result * 1.1 if result.shape[2] > 100 else result

plant(torch, "bmm", job_kto=lambda result: 2 * result, sampling=when_wide)
plant(torch.nn.functional, "logsigmoid", job_reward_model=lambda result: 2 * result.detach() - result)
plant(torch.nn.utils, "get_total_norm", job_evaluate=lambda _: os.abort())
"""


@pytest.mark.slow
def test_each_planted_fault_fails_its_check_and_no_other(doctor):
    expected = {
        "fused_layers": "runs unfused",
        "log_probs": "RuntimeError: CUDA error with [redacted]",
        "packed_sdpa": "differ from the plain path's",
        "sampling": "sampled tokens in float32 differ",
        "job_reward_model": "did not lower the loss",
        "job_kto": "Tiled attention failed its check",
        "job_evaluate": "crashed (Aborted)",
    }
    done = doctor("--json", *only(*expected, "full_tuning", "scorer"), fault=FAULTS)

    checks = checks_of(done)
    assert done.returncode == 1
    for name, words in expected.items():
        assert checks[name]["status"] == "failed" and words in checks[name]["detail"], checks[name]
    assert "optimizer.py" in checks["job_evaluate"]["log"]
    assert checks["full_tuning"]["status"] == "passed"
    assert checks["scorer"]["status"] == "skipped" and "job_reward_model" in checks["scorer"]["detail"]


@pytest.mark.slow
def test_ranks_that_hang_are_ended_and_the_report_says_where(doctor):
    hang = "import time, torch.distributed as dist; dist.all_reduce = lambda *_: time.sleep(3600)"
    done = doctor(*only("collectives"), "--timeout=8", fault=hang, PREFLOOP_DEVICES="cpu,cpu")

    assert done.returncode == 1
    assert "It hung" in done.stdout and "devices.py" in done.stdout
    assert done.stdout.endswith("1 passed, 1 failed, 0 skipped\n")


@pytest.mark.slow
def test_a_gpu_that_torch_cannot_use_is_a_failure(doctor, tmp_path):
    list_three_gpus(tmp_path)
    done = doctor("--json", PATH=tmp_path, PREFLOOP_DEVICES="")

    report, checks = json.loads(done.stdout), checks_of(done)
    assert (done.returncode, report["device"], report["versions"]["driver"]) == (1, "cuda", "580.1")
    assert checks["driver"]["status"] == "passed"
    assert checks["devices"]["status"] == "failed" and "take 3 GPU(s)" in checks["devices"]["detail"]
    assert {checks[name]["status"] for name in list(CHECKS)[3:]} == {"skipped"}


@pytest.mark.slow
def test_vllm_is_tried_where_the_worker_has_it(doctor, tmp_path):
    vllm = StandIn(tmp_path / "stand-in")
    done = doctor("--json", *only("vllm_adapter"), PREFLOOP_VLLM_COMMAND=vllm.command)
    assert checks_of(done)["vllm_adapter"]["status"] == "passed", done.stderr
    assert len(vllm.replies()) == 16 and not vllm.running()
