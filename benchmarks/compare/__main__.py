"""Run Prefloop and a peer in turn on the same model, rows, precision and trainable weights, and print a table.

reward-model  one optimizer step on pairs, against TRL's RewardTrainer
sft           one step on good conversations, with every assistant turn counted, against TRL's SFTTrainer
dpo           one step on pairs, with the reference's pass, against TRL's DPOTrainer
kto           one step on labelled rows, with the reference's passes, against TRL's KTOTrainer
ppo           one rollout and its updates, against the PPOTrainer of TRL 1.12.0 (give --peer-python)
grpo          a group of 8 replies to each prompt and one update, against TRL's GRPOTrainer
best-of       four replies to each prompt over HTTP, against transformers in process, one text at a time
clients       32 clients with one short text a request, against a plain FastAPI route
"""

import argparse
import logging
import shutil
import sys
from pathlib import Path
from typing import get_args

from benchmarks.compare.plan import GRPO_GROUP, GRPO_SAMPLING, WARM_UP_ROWS, WITH_REFERENCE_CACHE, BenchmarkError, Work
from prefloop.errors import PrefloopError


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _batches(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


def _program(text: str) -> str:
    if (found := shutil.which(text)) is None:
        raise argparse.ArgumentTypeError(f"there is no program {text!r}")
    return str(Path(found).absolute())  # not resolved: the link is what selects a virtual environment


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("work", choices=get_args(Work))
    add("files", metavar="FILE", type=Path, nargs="+", help="Data in any form that Prefloop reads; a table for each.")
    add("--model", help="A causal model's hub id or folder. Default: distilgpt2 for ppo, otherwise SmolLM2-135M.")
    add("--rows", type=positive, help="The sample's size, rounded up to whole prompts. Default: 32, and 4 for grpo.")
    add("--rows-per-prompt", type=positive, help="Draw at most this many of each prompt's rows. Default: all.")
    add("--multi-turn", action="store_true", help="Draw only prompts that hold an earlier turn of the assistant's.")
    add("--runs", type=positive, default=3, help="Timed runs for each contender. Default: 3.")
    add("--seed", type=int, default=0, help="Decides the sample.")
    add("--lora-rank", type=int, default=8, help="0 tunes all weights. Default: 8.")
    add("--epochs", type=positive, default=1, help="dpo, kto: passes over the sample in each run.")
    add("--token-budget", type=positive, help="Prefloop's micro-batch. Default: its own default.")
    add("--peer-python", type=_program, help="The interpreter of the peer's environment. Default: this one.")
    add("--peer-batches", type=_batches, default=[], help="Run a trainer at just these, such as 1,8, with no trial.")
    add("--peer-sampling", choices=GRPO_SAMPLING, help="grpo: let TRL sample in just this way. Default: each.")
    add("--results", type=Path, help="Keep each result in this folder, and show those that it holds already.")
    add("--only", choices=["prefloop", "peer"], help="Measure one side, and take the other from --results.")
    add("--profile", action="store_true", help="Also print torch's top operators for one more run of Prefloop.")
    return parser


def _check(arguments: argparse.Namespace) -> None:
    work = arguments.work
    problems = {
        "TRL has had no PPO since 1.12.0. Give --peer-python an environment with that release, or --only prefloop.": (
            work == "ppo" and not arguments.peer_python and arguments.only != "prefloop"
        ),
        "--epochs is for dpo and kto, where later epochs cost less than the first.": (
            arguments.epochs > 1 and work not in WITH_REFERENCE_CACHE
        ),
        "--rows-per-prompt is for the trainers.": arguments.rows_per_prompt and work in ("best-of", "clients"),
        "--peer-batches is for the trainers.": arguments.peer_batches and work in ("best-of", "clients"),
        "--peer-batches: TRL's KTO needs a batch of 2 or more.": work == "kto" and 1 in arguments.peer_batches,
        f"--peer-batches must divide the group of {GRPO_GROUP}.": (
            work == "grpo" and any(GRPO_GROUP % batch for batch in arguments.peer_batches)
        ),
        "--peer-sampling is for grpo.": arguments.peer_sampling and work != "grpo",
        "--lora-rank cannot be negative.": arguments.lora_rank < 0,
        f"--rows must be at least {WARM_UP_ROWS}.": arguments.rows < WARM_UP_ROWS,
    }
    problems |= {f"There is no file {file}.": not file.is_file() for file in arguments.files}
    if found := [message for message, applies in problems.items() if applies]:
        raise BenchmarkError(" ".join(found))


def main(argv: list[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    arguments.model = arguments.model or (
        "distilbert/distilgpt2" if arguments.work == "ppo" else "HuggingFaceTB/SmolLM2-135M"
    )
    arguments.rows = arguments.rows or (4 if arguments.work == "grpo" else 32)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    try:
        _check(arguments)
        from benchmarks.compare.command import compare  # imports torch, which --help should not wait for

        for file in arguments.files:
            print(compare(file, arguments), flush=True)
    except (BenchmarkError, PrefloopError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
