"""Prefloop's side: the steps of an ordinary job, without its checkpoints."""

import math
from pkgutil import resolve_name
from typing import Any

from benchmarks.compare import machine
from benchmarks.compare.jobs import TimedJob, grpo_fields, local_settings
from benchmarks.compare.plan import LEARNING_RATE, PPO_EPOCHS, PPO_MINIBATCH, WITH_REFERENCE_CACHE, Row
from benchmarks.compare.samples import as_row
from benchmarks.gpu.contender import Timing
from benchmarks.gpu.plan import LORA_RANK, MAX_LENGTH, ROWS_A_STEP, SAMPLES_A_PROMPT, Plan
from benchmarks.gpu.workload import dataset_rows, new_tokens
from prefloop.modeling.sampling.choice import choose_decoding
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.rendering.tokens import Tokens
from prefloop.spec.kinds import KINDS, parse_spec
from prefloop_worker.doctor.samples import stored_rows
from prefloop_worker.protocol import Task
from prefloop_worker.training.core.context import Context
from prefloop_worker.training.core.devices import Devices
from prefloop_worker.training.core.loop import Loop
from prefloop_worker.training.core.models import find_starting_model


def _objective(plan: Plan, work: str, attention: str = "auto") -> Any:
    settings = local_settings(plan.scratch, plan.model, allow_reward_code=True)
    kind = "ppo" if work == "sampling" else work.replace("-", "_")
    dataset = stored_rows(settings, work.replace("-", ""), dataset_rows(plan, work))
    train = {"batch_size": ROWS_A_STEP[work], "learning_rate": LEARNING_RATE, "token_budget": plan.token_budget}
    spec: dict[str, Any] = {
        "kind": kind,
        "model": {"base": str(plan.model), "lora": {"r": LORA_RANK}, "attention": attention},
        "data": {"train": dataset, "eval_fraction": 0, "max_length": MAX_LENGTH, "long_rows": "error"},
        "train": train | {"schedule": "constant"},
    }
    if kind == "grpo":
        spec |= grpo_fields(new_tokens(plan))
    if kind == "ppo":
        spec["rewards"] = [{"rule": "regex", "pattern": "[02468a-m]$"}]
        spec["generation"] = {"max_new_tokens": new_tokens(plan)}
        spec["ppo"] = {"epochs": PPO_EPOCHS, "minibatch_size": PPO_MINIBATCH}
    job = TimedJob(settings, spec)
    task = Task(job_id=job.job_id, attempt=1, spec=parse_spec(spec))
    return resolve_name(KINDS[kind].objective)(Context(task, job, settings, Devices()), task.spec)


def rows_of_each_step(plan: Plan, work: str) -> list[list[Row]]:
    """As the job renders and shuffles them, so that a peer can take the very same steps. No weights are read."""
    objective, size = _objective(plan, work), ROWS_A_STEP[work]
    objective.start = find_starting_model(objective.context)
    objective.read_data()
    rows = objective.train.rows

    def row(index: int) -> Row:
        return as_row(rows[index], label=work != "kto" or bool(rows.labels[index]), spans=work in ("sft", "dpo"))

    def step(number: int) -> list[Row]:
        if work in SAMPLES_A_PROMPT:
            prompts = objective.prompts.take((number - 1) * size, size).tokens
            return [Row(texts=[list(text.ids)]) for text in prompts for _ in range(SAMPLES_A_PROMPT[work])]
        return [row(index) for index in objective.batches[number]]

    return [sorted(step(number), key=lambda row: row.longest) for number in range(1, objective.total_steps + 1)]


class PrefloopSide:
    def __init__(self, plan: Plan, work: str, attention: str) -> None:
        self._work, self._objective = work, _objective(plan, work, attention)
        Loop(self._objective).prepare()
        network = self._objective.network
        self.model = network.model
        self.trained_weights = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
        path = f"packed, {network.attention}" if network.packed else "plain"
        fallbacks = list(network.fallbacks)
        if work in SAMPLES_A_PROMPT:
            decoding = choose_decoding(network)
            path, fallbacks = f"{path}, {decoding.way}", [*fallbacks, *filter(None, [decoding.fallback])]
        self.setting = " ".join([f"{path}, budget {self._objective.context.token_budget:,}", *fallbacks])

    def step(self, number: int, rows: list[Row]) -> Timing:
        objective = self._objective
        # A step that is taken again must not find the reference's log-probs kept.
        if self._work in WITH_REFERENCE_CACHE:
            objective.rows.cache.values[:] = math.nan
        objective.optimizer.schedule(number, objective.total_steps)
        objective.network.tokens_computed, started = 0, machine.now()
        if self._work == "sampling":
            sampled = self._sample([Tokens(tuple(row.texts[0]), row.longest) for row in rows])
        else:
            sampled = round(objective.step(number).get("reply_length", 0) * len(rows))
        return Timing(machine.now() - started, sampled, objective.network.tokens_computed)

    def _sample(self, prompts: list[Tokens]) -> int:
        objective = self._objective
        limit, budget = objective.spec.generation.max_new_tokens, objective.context.token_budget
        samples = Sampler(objective.network, limit, token_budget=budget).sample(prompts, range(len(prompts)))
        return sum(len(sample.reply_ids) for sample in samples)
