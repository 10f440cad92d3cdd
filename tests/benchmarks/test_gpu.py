"""A rehearsal of the GPU benchmark at its tiny size. Nothing here depends on how long anything takes."""

import json
import time

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.gpu import measure, workload
from benchmarks.gpu.__main__ import main
from benchmarks.gpu.plan import NOT_IN_TRL, SAMPLES_A_PROMPT, WORKS, Plan
from benchmarks.gpu.schedule import measure_rows
from benchmarks.gpu.table import peak_tflops


@pytest.fixture
def plan(tmp_path):
    return Plan(scratch=tmp_path, size="tiny", steps=2, token_budget=None, profile=False)


def plant(folder, monkeypatch, fault):
    """Python runs `fault` as the process that measures starts."""
    code = f"import sys\nif 'benchmarks.gpu.measure' in sys.orig_argv:\n    exec({fault!r})\n"
    (folder / "sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(folder))


def test_a_card_is_known_by_its_whole_name():
    names = ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA A100-SXM4-80GB", "NVIDIA L4", "NVIDIA L40", None]
    assert [peak_tflops(name) for name in names] == [989, 756, 312, 121, None, None]


@pytest.mark.slow
def test_all_sides_take_the_same_steps_and_train_as_many_weights(tmp_path, capsys):
    options = ["--size=tiny", "--steps=2", "--peak-tflops=1", "--json", str(tmp_path / "out.json")]
    main([*options, "--work", *WORKS])

    printed, rows = capsys.readouterr().out, json.loads((tmp_path / "out.json").read_text())["rows"]
    expected = [(work, side) for work in WORKS for side in ("prefloop", "stock")]
    expected += [(work, "trl") for work in WORKS if work not in NOT_IN_TRL]
    assert [(row["work"], row["contender"]) for row in rows] == expected
    for row in rows:
        own = next(each for each in rows if each["work"] == row["work"])
        assert row["trained_weights"] == own["trained_weights"] > 0
        assert len(row["steps"]) == 2 and row["warm_up_seconds"] > 0
        for step, own_step in zip(row["steps"], own["steps"], strict=True):
            ended_early = 6 * (row["work"] in SAMPLES_A_PROMPT)  # Prefloop ends a reply at EOS
            assert step["dataset_tokens"] == pytest.approx(own_step["dataset_tokens"], abs=ended_early)
            assert step["computed_tokens"] > own_step["computed_tokens"] or row is own
        seconds = sum(step["seconds"] for step in row["steps"])
        assert row["share_of_peak"] == pytest.approx(
            sum(step["needed_flops"] for step in row["steps"]) / seconds / 1e12
        )
        assert row["milliseconds_a_token"] == (pytest.approx(1000 * seconds / 8) if row["work"] == "sampling" else None)
        assert f"| {row['work']} | {row['contender']} | {row['dataset_tokens_a_second']:,.0f} |" in printed


@pytest.mark.slow
def test_each_sides_profile_is_kept_and_printed_under_its_row(tmp_path, capsys):
    main(["--size=tiny", "--steps=1", "--work", "sampling", "sft", "--profile", "--json", str(tmp_path / "out.json")])

    printed, rows = capsys.readouterr().out, json.loads((tmp_path / "out.json").read_text())["rows"]
    assert {row["contender"] for row in rows} == {"prefloop", "stock", "trl"}
    for row in rows:
        _, below, _ = printed.split(f"| {row['work']} | {row['contender']} |")
        assert "aten::" in row["profile"] and row["profile"] in below


FAULTS = """
import os, torch
logsigmoid = torch.nn.functional.logsigmoid
def short_of_memory(gaps):
    if len(gaps) == 1:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return logsigmoid(gaps)
torch.nn.functional.logsigmoid = short_of_memory
torch.sigmoid = lambda _: os._exit(7)
"""


@pytest.mark.slow
def test_a_peer_checkpoints_if_it_must_and_a_crash_loses_one_row(plan, tmp_path, monkeypatch):
    plant(tmp_path, monkeypatch, FAULTS)
    rows = [("kto", "stock"), ("reward-model", "stock")]

    crashed, checkpointed = measure_rows(plan, rows, time.monotonic() + 500)

    assert not crashed.steps and "status 7" in crashed.problem
    assert (checkpointed.setting, len(checkpointed.steps), checkpointed.problem) == ("batch 2, checkpointing", 2, "")


@pytest.mark.slow
def test_rows_that_hang_end_at_the_deadline(plan, tmp_path, monkeypatch):
    plant(tmp_path, monkeypatch, "import time; time.sleep(3600)")
    plan.machine_file.touch()

    results = measure_rows(
        plan, [(work, side) for work in WORKS for side in ("prefloop", "stock")], time.monotonic() + 1
    )

    assert [result.problem for result in results] == ["Its time ran out (--seconds)."] * 2 * len(WORKS)


@pytest.mark.slow
def test_a_step_that_compiles_is_warm_up_and_is_taken_again_in_full(plan):
    workload.make_model(plan)
    usual, updates = measure.measure_row(plan, "kto", "prefloop"), []

    def compile_in_the_second_step(optimizer, args, kwargs):
        updates.append(optimizer)
        if len(updates) == 2:
            torch.compile(lambda x: -x, backend="eager")(torch.ones(1))

    with register_optimizer_step_post_hook(compile_in_the_second_step):
        result = measure.measure_row(plan, "kto", "prefloop")

    assert (usual.compilations, result.compilations) == (0, 1)
    assert len(updates) == 4  # three steps, of which one is taken twice
    assert [step.computed_tokens for step in result.steps] == [step.computed_tokens for step in usual.steps]
