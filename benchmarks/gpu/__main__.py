"""Train and sample with LoRA on one GPU, on a random model of Llama-3.1-8B's shape. Nothing is downloaded.

reward-model  4 pairs a step, of up to 4,096 tokens: a prompt of 3,000 to 3,500, and two replies
kto           16 rows a step, of 800 to 1,400 tokens, with the reference's passes
ppo           32 prompts of 300 to 500 tokens, replies of 128, and 2 epochs in minibatches of 16
sampling      8 such prompts with 8 replies each, and no training
sft           16 conversations a step: a prompt of 300 to 500 tokens, and a reply of 500 to 900
dpo           8 pairs a step: a prompt of 600 to 1,000 tokens and replies of 200 to 400, with the reference's pass
grpo          8 prompts of 600 to 1,000 tokens with 8 replies of 128 each, and one update, with no KL term
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from benchmarks.compare.__main__ import positive
from benchmarks.compare.plan import BenchmarkError
from benchmarks.gpu import table
from benchmarks.gpu.plan import CONTENDERS, NOT_IN_TRL, SIZES, USUAL_WORKS, WORKS, Machine, Plan, Result
from benchmarks.gpu.schedule import measure_rows
from prefloop.files import write_file


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        epilog="contenders:\n" + "\n".join(f"  {name:16}{meaning}" for name, meaning in CONTENDERS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--work", nargs="+", choices=WORKS, default=USUAL_WORKS, help=f"Default: {' '.join(USUAL_WORKS)}.")
    add("--contenders", nargs="+", choices=CONTENDERS, metavar="NAME", help="Default: prefloop stock, and trl if here.")
    add("--size", choices=SIZES, default="8b", help="`tiny` is a rehearsal, also on a CPU.")
    add("--steps", type=positive, default=3, help="Timed steps for each row. Default: 3.")
    add("--seconds", type=positive, default=510, help="The limit for the whole run. Default: 510.")
    add("--token-budget", type=positive, help="Prefloop's micro-batch. Default: its own default.")
    add("--peak-tflops", type=positive, help="The card's dense bfloat16 peak. Default: by its name.")
    add("--json", type=Path, metavar="FILE", help="Also write every figure here, after each row.")
    add("--profile", action="store_true", help="Also print the top kernels of one more step of each row.")
    return parser


def _rows(works: list[str], contenders: list[str] | None) -> list[tuple[str, str]]:
    """The most important first: Prefloop and the plain peer on each work, and then the others."""
    has_trl = all(map(find_spec, ("trl", "datasets")))
    if not has_trl and "trl" in (contenders or ()):
        raise BenchmarkError("--contenders: TRL is not installed. It comes with Prefloop's `dev` extra.")
    names = [name for name in CONTENDERS if name in (contenders or ["prefloop", "stock", *["trl"] * has_trl])]
    rows = [(work, name) for work in dict.fromkeys(works) for name in names if name != "trl" or work not in NOT_IN_TRL]
    if not rows:
        raise BenchmarkError(
            "--contenders: TRL has no PPO, and samples as `stock` does. Name another contender, or another --work."
        )
    return sorted(rows, key=lambda row: row[1] not in ("prefloop", "stock"))


def _run(arguments: argparse.Namespace, scratch: Path, deadline: float) -> list[Result]:
    plan, results = Plan(scratch=scratch, **vars(arguments)), []
    with closing(measure_rows(plan, _rows(arguments.work, arguments.contenders), deadline)) as measured:
        for result in measured:
            if not results:
                machine = Machine.model_validate_json(plan.machine_file.read_bytes())
                peak = arguments.peak_tflops or table.peak_tflops(machine.card)
                basis = f"a peak of {peak:,} TFLOP/s" if peak else "no known peak (--peak-tflops)"
                heading = f"Size {plan.size} on {machine.description}, with {basis}.\n\n{table.HEADER}"
                print(heading)
            results.append(result)
            print(table.line(result, results, peak), flush=True)
            if result.profile:
                print(f"\n{result.profile}", flush=True)
            if arguments.json:
                rows = [each.model_dump() | table.figures(each, results, peak) for each in results]
                document = {"size": plan.size, **machine.model_dump(), "peak_tflops": peak, "rows": rows}
                write_file(arguments.json, json.dumps(document, indent=2).encode())
    if arguments.profile:  # in one piece, since the profiles have parted its lines
        print(heading, *(table.line(each, results, peak) for each in results), sep="\n")
    return results


def main(argv: list[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    deadline = time.monotonic() + arguments.seconds
    try:
        with tempfile.TemporaryDirectory(prefix="prefloop-benchmark-") as scratch:
            results = _run(arguments, Path(scratch).resolve(), deadline)
    except BenchmarkError as error:
        sys.exit(f"Error: {error}")
    if lacking := [f"{each.contender} on {each.work}" for each in results if not each.steps]:
        sys.exit(f"Error: There is no figure for {', '.join(lacking)}.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the process and 16 GB of files are cleared away
    main()
