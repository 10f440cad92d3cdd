"""The process that measures: `python -m benchmarks.gpu.measure PLAN WORK:CONTENDER…`.

It writes a result after each step, so nothing is lost if it is ended. It ends itself once it is unfit to go on.
"""

import gc
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.utils import counters

from benchmarks.compare import machine
from benchmarks.compare.flops import Shape
from benchmarks.compare.plan import BenchmarkError, Row
from benchmarks.gpu import workload
from benchmarks.gpu.contender import PEER_SETTINGS, Contender
from benchmarks.gpu.plan import Plan, Result, Step
from benchmarks.gpu.prefloop_side import PrefloopSide, rows_of_each_step
from benchmarks.gpu.stock_side import StockSampling, StockSide
from prefloop.files import write_file, write_record
from prefloop.modeling.loading.weights import quiet_libraries
from prefloop.modeling.precision import is_out_of_memory

_MOST_LEFT_BYTES = 256 * 2**20


def _ways_to_run(plan: Plan, work: str, name: str, rows: list[Row]) -> list[Callable[[], Contender]]:
    """Each is tried if the one before runs out of memory."""
    if name.startswith("prefloop"):
        return [partial(PrefloopSide, plan, work, "auto" if name == "prefloop" else "sdpa")]
    side: Any = StockSampling if work == "sampling" else StockSide
    if name == "trl":
        from benchmarks.gpu import trl_side

        side = trl_side.TrlGrpoSide if work == "grpo" else trl_side.TrlSide
    return [partial(side, plan, workload.terms_of(plan, work, rows), setting) for setting in PEER_SETTINGS[work]]


def measure_row(plan: Plan, work: str, name: str) -> Result:
    if not plan.steps_file(work).exists():
        write_file(plan.steps_file(work), workload.STEPS.dump_json(rows_of_each_step(plan, work)))
    steps = workload.STEPS.validate_json(plan.steps_file(work).read_bytes())
    for load in _ways_to_run(plan, work, name, steps[0]):
        result = Result(work=work, contender=name)
        _free_memory()
        try:
            _take_steps(plan, load, steps, result)
            return result
        except Exception as error:
            result.problem = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
            if not is_out_of_memory(error) and not is_out_of_memory(error.__cause__ or error):
                traceback.print_exc()
                return result
    return result


def _take_steps(plan: Plan, load: Callable[[], Contender], steps: list[list[Row]], result: Result) -> None:
    save = partial(write_record, plan.result_file(result.work, result.contender), result)
    shape, started, graphs_before = Shape.of(workload.terms_of(plan, result.work, [])), time.monotonic(), _graphs()
    contender = load()
    torch.backends.cuda.enable_cudnn_sdp(result.contender.endswith("-cudnn"))  # only now, since loading turns it off
    result.load_seconds = time.monotonic() - started
    result.setting, result.trained_weights = contender.setting, contender.trained_weights
    computed: list[int] = []
    contender.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: computed.append(ids[0].numel()))
    while (number := len(result.steps) + 1 + bool(result.warm_up_seconds)) <= plan.steps + 1:
        rows, graphs = steps[number - 1], _graphs()
        computed.clear()
        seconds, sampled, counted = contender.step(number, rows)
        if number == 1 or _graphs() > graphs:  # a later step that compiled something is taken again
            result.warm_up_seconds += seconds
        else:
            tokens = sum(len(text) for row in rows for text in row.texts) + sampled
            flops = workload.needed_flops(result.work, rows, shape, sampled)
            step = Step(
                seconds=seconds, dataset_tokens=tokens, computed_tokens=counted or sum(computed), needed_flops=flops
            )
            step.new_tokens = workload.new_tokens(plan) if result.work == "sampling" else 0
            result.steps.append(step)
        result.compilations = _graphs() - graphs_before
        if machine.on_gpu():
            result.peak_bytes, result.reserved_bytes = (
                torch.cuda.max_memory_allocated(),
                torch.cuda.max_memory_reserved(),
            )
        save()
    if plan.profile:
        result.profile = _profile(contender, len(steps), steps[-1])


def _profile(contender: Contender, number: int, rows: list[Row]) -> str:
    if isinstance(contender, PrefloopSide):  # which may have to compile for these rows
        contender.step(number, rows)
    with machine.new_profiler() as profiler:
        seconds = contender.step(number, rows).seconds
    return f"One step under the profiler, of {seconds:.2f} s:\n{machine.top_operators(profiler)}"


def _graphs() -> int:
    return counters["stats"]["unique_graphs"]


def _free_memory() -> int:
    """Returns the bytes that are still taken on the GPU."""
    gc.collect()
    if not machine.on_gpu():
        return 0
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return torch.cuda.memory_allocated()


def main(plan_file: str, *wanted: str) -> None:
    plan = Plan.model_validate_json(Path(plan_file).read_bytes())
    quiet_libraries()
    if not plan.machine_file.exists():
        try:
            workload.make_model(plan)
        except BenchmarkError as error:
            sys.exit(f"Error: {error}")
    for work, name in (each.split(":") for each in wanted):
        result = measure_row(plan, work, name)
        # A CUDA error spoils its process, and memory that one contender leaves would count against the next.
        unfit = machine.on_gpu() and (bool(result.problem) or _free_memory() > _MOST_LEFT_BYTES)
        write_record(plan.result_file(work, name), result.model_copy(update={"done": True}))
        if unfit:
            break
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
