"""Prefloop's side of the trainers' works: ordinary jobs, in which one step takes the whole sample."""

import logging
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean
from typing import Any

import psutil

from benchmarks.compare import machine, servers
from benchmarks.compare.jobs import TimedJob, grpo_fields, local_settings
from benchmarks.compare.plan import (
    GRPO_NEW_TOKENS,
    LEARNING_RATE,
    MAX_LENGTH,
    PPO_EPOCHS,
    PPO_MINIBATCH,
    PPO_NEW_TOKENS,
    SAMPLE_DATASET,
    WARM_UP_DATASET,
    WARM_UP_ROWS,
    WITH_REFERENCE_CACHE,
    BenchmarkError,
    Plan,
    Result,
)
from prefloop.settings import Settings
from prefloop_worker.protocol import Event

_NEVER = 10**9
_COMPARED = {"sft": ["loss"], "dpo": ["loss", "log_prob_chosen", "log_prob_rejected"]}


def measure(plan: Plan) -> list[Result]:
    terms = plan.terms
    reward_server = servers.running(plan, "prefloop_reward_server", "--model", str(plan.reward_model))
    helpers = [0]

    def weigh_helpers() -> None:
        """A reward function's process, which only the host's memory holds."""
        if terms.work == "grpo" and not machine.on_gpu():
            helpers.append(sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))

    with reward_server if terms.work == "ppo" else nullcontext() as server:
        access = {"reward_url": server.url, "api_key": server.key} if server else {}
        settings = local_settings(plan.home, terms.model, plan.reward_model, allow_reward_code=True, **access)
        logging.disable(logging.WARNING)  # a job of two rows earns warnings that say nothing of the sample
        warm_up = TimedJob(settings, _spec(plan, WARM_UP_DATASET, WARM_UP_ROWS), steps=1).run()
        logging.disable(logging.NOTSET)
        if terms.work in WITH_REFERENCE_CACHE:
            # A job keeps the reference's log-probs for its later epochs, so each run needs a job of its own.
            jobs = [_after(warm_up, plan, settings, terms.epochs).run() for _ in range(plan.runs)]
            seconds = [sum(job.step_seconds) for job in jobs]
        else:
            jobs = [replace(_after(warm_up, plan, settings, plan.runs), on_progress=weigh_helpers).run()]
            seconds = jobs[0].step_seconds
        _check_rows(jobs[0], len(terms.rows))
        # On a GPU the server's figure is the whole device's, and so holds the trainer's already.
        own = 0 if server and machine.on_gpu() else machine.peak_memory_bytes()
        memory = own + (server.memory_bytes() if server else max(helpers))
        if plan.profile:
            _profile(_after(warm_up, plan, settings, 1))
    result = Result(contender="Prefloop", seconds=seconds, memory_bytes=memory, trained_weights=jobs[0].trained_weights)
    result.reply_tokens = fmean(jobs[0].curve("train/reply_length")) if terms.work in ("ppo", "grpo") else None
    result.first_step = {name: warm_up.curve(f"train/{name}")[0] for name in _COMPARED.get(terms.work, ())}
    return [result]


def _after(warm_up: TimedJob, plan: Plan, settings: Settings, steps: int) -> TimedJob:
    """A new job that goes on from the warm-up's checkpoint, since a very first step skips the reference."""
    return TimedJob(settings, _spec(plan, SAMPLE_DATASET, len(plan.terms.rows)), warm_up.checkpoint, steps)


def _spec(plan: Plan, dataset: str, rows: int) -> dict[str, Any]:
    terms = plan.terms
    lora = {"r": terms.lora_rank} if terms.lora_rank else None
    train = {"batch_size": rows, "learning_rate": LEARNING_RATE, "token_budget": plan.token_budget}
    model = {"base": terms.model, "revision": terms.revision, "template": terms.template}
    spec = {
        "kind": terms.work.replace("-", "_"),
        "model": model | {"lora": lora, "dtype": terms.dtype},
        "data": {"train": dataset, "eval_fraction": 0, "max_length": MAX_LENGTH, "long_rows": "error"},
        "train": train | {"schedule": "constant", "max_steps": _NEVER, "save_every": _NEVER},
    }
    if terms.work == "grpo":
        return spec | grpo_fields(GRPO_NEW_TOKENS)
    if terms.work != "ppo":
        return spec
    return spec | {
        "rewards": [{"model": str(plan.reward_model)}],
        "generation": {"max_new_tokens": PPO_NEW_TOKENS},
        "ppo": {"critic": str(plan.reward_model), "epochs": PPO_EPOCHS, "minibatch_size": PPO_MINIBATCH},
    }


def _check_rows(job: TimedJob, rows: int) -> None:
    event = next(each for each in job.reports if isinstance(each, Event) and each.code == "data_prepared")
    if event.data["kept"] != rows:
        raise BenchmarkError(f"Prefloop did not train on all {rows} rows of the sample. {event.message}")


def _profile(job: TimedJob) -> None:
    profiler = machine.new_profiler()
    switches = iter([profiler.start, profiler.stop])
    replace(job, on_progress=lambda: next(switches)()).run()
    print(machine.top_operators(profiler), flush=True)
