"""The peer of `reward-model`, `sft`, `dpo` and `kto`: TRL's trainers, on Prefloop's token ids.

Rows come in order of length, so that a batch has as little padding as it can.
"""

import math
import uuid
from collections.abc import Sequence
from typing import Any

import trl
from datasets import Dataset
from transformers import PrinterCallback
from trl.trainer.utils import disable_dropout_in_model

from benchmarks.compare import machine, models
from benchmarks.compare.plan import (
    PACKING,
    PADDING_FREE,
    PRECOMPUTED,
    BenchmarkError,
    Plan,
    Result,
    Row,
    Setting,
    warm_up_indices,
)
from benchmarks.compare.trl_arguments import Clock, common_arguments

_POLICY_TRAINERS = {"sft": "SFT", "dpo": "DPO", "kto": "KTO"}
_PREFLOOP_NAMES = {"train_loss": "loss", "logps/chosen": "log_prob_chosen", "logps/rejected": "log_prob_rejected"}
_NOT_COUNTED = -100


def measure(plan: Plan) -> list[Result]:
    rows, clock = plan.terms.rows, Clock()
    trainer = new_trainer(plan, clock)
    weights = models.prepare_trained_weights(trainer.model)
    if plan.terms.work == "dpo" and all(setting.option == PRECOMPUTED for setting in plan.settings):
        trainer.ref_model = None  # with that option TRL holds no second model, in full tuning either
    time_step(trainer, clock, plan, [rows[index] for index in warm_up_indices(rows)], plan.settings[0])
    first_step = {
        ours: log[name] for log in trainer.state.log_history for name, ours in _PREFLOOP_NAMES.items() if name in log
    }
    return [
        Result(
            contender=f"TRL {trl.__version__}",
            setting=setting,
            seconds=[time_step(trainer, clock, plan, rows, setting) for _ in range(plan.runs)],
            memory_bytes=machine.peak_memory_bytes(),
            trained_weights=weights,
            first_step=first_step,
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
    shared = {
        "train_dataset": _dataset(plan, terms.rows, Setting(batch=2)),
        "processing_class": models.load_tokenizer(terms),
    }
    if terms.work == "reward-model":
        model, lora = (
            models.load_with_new_head(terms, models.training_dtype(terms)),
            models.lora_config(terms, "SEQ_CLS"),
        )
        trainer = trl.RewardTrainer(model, trl.RewardConfig(**arguments), peft_config=lora, **shared)
    else:
        stock, config = (getattr(trl, _POLICY_TRAINERS[terms.work] + part) for part in ("Trainer", "Config"))
        prepared = type(stock.__name__, (stock,), {"_prepare_dataset": lambda _, dataset, *__: dataset})
        model, lora = models.load_policy(terms), models.lora_config(terms, "CAUSAL_LM")
        trainer = prepared(model, args=config(**arguments), peft_config=lora, **shared)
        disable_dropout_in_model(trainer.model)  # SFT alone would keep it, and Prefloop has none
    trainer.add_callback(clock)
    trainer.remove_callback(PrinterCallback)
    return trainer


def _dataset(plan: Plan, rows: Sequence[Row], setting: Setting) -> Dataset:
    if plan.terms.work == "reward-model":
        return Dataset.from_list([{"chosen_ids": row.texts[0], "rejected_ids": row.texts[1]} for row in rows])
    if plan.terms.work == "sft":
        dataset = _conversations(rows)
        return trl.pack_dataset(dataset, plan.max_length, "bfd") if setting.option == PACKING else dataset
    prompts, batch = [row.texts[0][: row.reply_start] for row in rows], setting.batch or 1
    replies = [row.texts[0][row.reply_start :] for row in rows]
    if plan.terms.work == "dpo":
        rejected = [row.texts[1][row.reply_start :] for row in rows]
        return Dataset.from_dict({"prompt_ids": prompts, "chosen_ids": replies, "rejected_ids": rejected})
    batches = [replies[start : start + batch] for start in range(0, len(rows), batch)]
    return Dataset.from_dict(
        {
            "prompt_ids": prompts,
            "completion_ids": replies,
            "KL_completion_ids": [reply for each in batches for reply in (each[-1], *each[:-1])],  # as TRL deals them
            "label": [row.label for row in rows],
        }
    )


def _conversations(rows: Sequence[Row]) -> Dataset:
    examples = []
    for row in rows:
        (text,), (spans,) = row.texts, row.spans
        labels = [_NOT_COUNTED] * len(text)
        for start, end in spans:
            labels[start:end] = text[start:end]
        examples.append({"input_ids": text, "labels": labels})
    return Dataset.from_list(examples)


def time_step(trainer: Any, clock: Clock, plan: Plan, rows: Sequence[Row], setting: Setting) -> float:
    """The seconds for one optimizer step on all of `rows` in each epoch, and for any pass of the reference before."""
    batch = setting.batch or 1
    trainer.args.per_device_train_batch_size = trainer._train_batch_size = batch  # its loader reads the copy
    trainer.train_dataset = _dataset(plan, rows, setting)
    trainer.args.gradient_accumulation_steps = math.ceil(len(trainer.train_dataset) / batch)
    if plan.terms.work == "sft":
        trainer.data_collator.padding_free = setting.option == PADDING_FREE
    if (batches := len(trainer.get_train_dataloader())) != trainer.args.gradient_accumulation_steps:
        raise BenchmarkError(f"TRL cut {len(rows)} rows into {batches} batches, so it is not running at batch {batch}.")
    trainer.precompute_ref_logps = setting.option == PRECOMPUTED
    started = machine.now()
    if trainer.precompute_ref_logps:
        trainer._precompute_model_hash = uuid.uuid4().hex  # or a later run would read the first one's cache
        trainer.train_dataset = trainer._precompute_ref_logps(trainer.train_dataset, "train", batch)
    reference_seconds = machine.now() - started
    trainer.train()
    if len(clock.step_seconds) != plan.terms.epochs:
        raise BenchmarkError(f"TRL took {len(clock.step_seconds)} steps where Prefloop takes {plan.terms.epochs}.")
    return reference_seconds + sum(clock.step_seconds)
