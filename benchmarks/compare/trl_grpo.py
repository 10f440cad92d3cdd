"""The peer of `grpo`: TRL's GRPOTrainer, on Prefloop's prompt ids and with the same reward function."""

from statistics import fmean
from typing import Any

import trl
from datasets import Dataset
from transformers import PrinterCallback

from benchmarks.compare import machine, models
from benchmarks.compare.checksum import checksum
from benchmarks.compare.plan import (
    GROUP_BY_GROUP,
    GRPO_GROUP,
    GRPO_NEW_TOKENS,
    PAGED,
    BenchmarkError,
    Plan,
    Result,
    Row,
    Setting,
)
from benchmarks.compare.trl_arguments import Clock, common_arguments


class _OnGivenIds(trl.GRPOTrainer):
    """A prompt is its ids, written out."""

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, Any]]:
        return [[int(token) for token in prompt.split()] for prompt in prompts], None, {}


def _steps(plan: Plan, rows: list[Row], setting: Setting, steps: int) -> Result:
    terms, batch, clock, lengths = plan.terms, setting.batch or GRPO_GROUP, Clock(), []

    def reward(completions: list[str], completion_ids: list[list[int]], **_: Any) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return checksum(completions)

    episodes = len(rows) * GRPO_GROUP
    config = trl.GRPOConfig(
        **common_arguments(plan),
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=episodes // batch,
        generation_batch_size=GRPO_GROUP if setting.option == GROUP_BY_GROUP else episodes,
        use_transformers_continuous_batching=setting.option == PAGED,
        num_generations=GRPO_GROUP,
        max_completion_length=GRPO_NEW_TOKENS,
        epsilon_high=0.28,
        disable_dropout=True,
        shuffle_dataset=False,
        pad_to_multiple_of=None,
        max_steps=steps,
    )
    trainer = _OnGivenIds(
        models.load_policy(terms),
        reward_funcs=reward,
        args=config,
        train_dataset=Dataset.from_list([{"prompt": " ".join(map(str, row.texts[0]))} for row in rows]),
        processing_class=models.load_tokenizer(terms),
        peft_config=models.lora_config(terms, "CAUSAL_LM"),
        callbacks=[clock],
    )
    trainer.remove_callback(PrinterCallback)
    weights = models.prepare_trained_weights(trainer.model)
    trainer.train()
    if (len(clock.step_seconds), len(lengths)) != (steps, steps * episodes):
        raise BenchmarkError(f"TRL sampled {len(lengths)} replies in {len(clock.step_seconds)} steps, unlike Prefloop.")
    return Result(
        contender=f"TRL {trl.__version__}",
        setting=setting,
        seconds=clock.step_seconds,
        memory_bytes=machine.peak_memory_bytes(),
        trained_weights=weights,
        reply_tokens=fmean(lengths),
    )


def measure(plan: Plan) -> list[Result]:
    _steps(plan, [Row(texts=[plan.terms.rows[0].texts[0][:8]])], plan.settings[0], 1)
    machine.release_memory()
    return [_steps(plan, plan.terms.rows, setting, plan.runs) for setting in plan.settings]
