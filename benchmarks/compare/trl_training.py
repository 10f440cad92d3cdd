"""The peer of `reward-model` and `kto`: TRL's trainers, on Prefloop's token ids.

Rows come in order of length, so that a batch has as little padding as it can.
"""

import math
import uuid
from collections.abc import Sequence
from typing import Any

import trl
from datasets import Dataset
from transformers import PrinterCallback

from benchmarks.compare import machine, models
from benchmarks.compare.plan import WARM_UP_ROWS, BenchmarkError, Plan, Result, Row, Setting
from benchmarks.compare.trl_arguments import Clock, common_arguments


def measure(plan: Plan) -> list[Result]:
    rows, clock = plan.terms.rows, Clock()
    trainer = new_trainer(plan, clock)
    weights = models.prepare_trained_weights(trainer.model)
    time_step(trainer, clock, plan, rows[:WARM_UP_ROWS], plan.settings[0])
    return [
        Result(
            contender=f"TRL {trl.__version__}",
            setting=setting,
            seconds=[time_step(trainer, clock, plan, rows, setting) for _ in range(plan.runs)],
            memory_bytes=machine.peak_memory_bytes(),
            trained_weights=weights,
        )
        for setting in plan.settings
    ]


def new_trainer(plan: Plan, clock: Clock) -> Any:
    terms = plan.terms
    arguments = common_arguments(plan) | {
        "max_length": plan.max_length,
        "pad_to_multiple_of": None,  # the default pads to multiples of 128
        "train_sampling_strategy": "sequential",
        "num_train_epochs": terms.epochs,
    }
    shared = {"train_dataset": _dataset(plan, terms.rows, 2), "processing_class": models.load_tokenizer(terms)}
    if terms.work == "reward-model":
        model, lora = (
            models.load_with_new_head(terms, models.training_dtype(terms)),
            models.lora_config(terms, "SEQ_CLS"),
        )
        trainer = trl.RewardTrainer(model, trl.RewardConfig(**arguments), peft_config=lora, **shared)
    else:

        class PreparedKtoTrainer(trl.KTOTrainer):
            def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
                return dataset

        model, lora = models.load_policy(terms), models.lora_config(terms, "CAUSAL_LM")
        trainer = PreparedKtoTrainer(model, args=trl.KTOConfig(**arguments), peft_config=lora, **shared)
    trainer.add_callback(clock)
    trainer.remove_callback(PrinterCallback)
    return trainer


def _dataset(plan: Plan, rows: Sequence[Row], batch: int) -> Dataset:
    if plan.terms.work == "reward-model":
        return Dataset.from_list([{"chosen_ids": row.texts[0], "rejected_ids": row.texts[1]} for row in rows])
    replies = [row.texts[0][row.reply_start :] for row in rows]
    batches = [replies[start : start + batch] for start in range(0, len(rows), batch)]
    return Dataset.from_dict(
        {
            "prompt_ids": [row.texts[0][: row.reply_start] for row in rows],
            "completion_ids": replies,
            "KL_completion_ids": [reply for each in batches for reply in (each[-1], *each[:-1])],  # as TRL deals them
            "label": [row.label for row in rows],
        }
    )


def time_step(trainer: Any, clock: Clock, plan: Plan, rows: Sequence[Row], setting: Setting) -> float:
    """The seconds for one optimizer step on all of `rows` in each epoch, and for any pass of the reference before."""
    batch = setting.batch or 1
    trainer.args.per_device_train_batch_size = trainer._train_batch_size = batch  # its loader reads the copy
    trainer.args.gradient_accumulation_steps = math.ceil(len(rows) / batch)
    trainer.train_dataset = _dataset(plan, rows, batch)
    if (batches := len(trainer.get_train_dataloader())) != trainer.args.gradient_accumulation_steps:
        raise BenchmarkError(f"TRL cut {len(rows)} rows into {batches} batches, so it is not running at batch {batch}.")
    trainer.precompute_ref_logps = setting.option is not None
    started = machine.now()
    if trainer.precompute_ref_logps:
        trainer._precompute_model_hash = uuid.uuid4().hex  # or a later run would read the first one's cache
        trainer.train_dataset = trainer._precompute_ref_logps(trainer.train_dataset, "train", batch)
    reference_seconds = machine.now() - started
    trainer.train()
    if len(clock.step_seconds) != plan.terms.epochs:
        raise BenchmarkError(f"TRL took {len(clock.step_seconds)} steps where Prefloop takes {plan.terms.epochs}.")
    return reference_seconds + sum(clock.step_seconds)
