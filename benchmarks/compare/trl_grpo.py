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


class TimedTrainer:
    def __init__(self, plan: Plan, rows: list[Row], setting: Setting, new_tokens: int) -> None:
        terms, batch, self._episodes = plan.terms, setting.batch or GRPO_GROUP, len(rows) * GRPO_GROUP
        self._clock = Clock()
        self._lengths: list[int] = []
        config = trl.GRPOConfig(
            **common_arguments(plan),
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=self._episodes // batch,
            generation_batch_size=GRPO_GROUP if setting.option == GROUP_BY_GROUP else self._episodes,
            use_transformers_continuous_batching=setting.option == PAGED,
            num_generations=GRPO_GROUP,
            max_completion_length=new_tokens,
            epsilon_high=0.28,
            disable_dropout=True,
            shuffle_dataset=False,
            pad_to_multiple_of=None,
        )
        self._trainer = _OnGivenIds(
            models.load_policy(terms),
            reward_funcs=self._reward,
            args=config,
            train_dataset=_prompts(rows),
            processing_class=models.load_tokenizer(terms),
            peft_config=models.lora_config(terms, "CAUSAL_LM"),
            callbacks=[self._clock],
        )
        self._trainer.remove_callback(PrinterCallback)
        self.model = self._trainer.model
        self.trained_weights = models.prepare_trained_weights(self.model)

    def train(self, rows: list[Row], steps: int) -> tuple[list[float], list[int]]:
        """Each step takes all of `rows`. Returns the seconds of each step, and the length of each reply."""
        self._trainer.train_dataset, self._trainer.args.max_steps, self._lengths = _prompts(rows), steps, []
        self._trainer.train()
        seconds, lengths = self._clock.step_seconds, self._lengths
        if (len(seconds), len(lengths)) != (steps, steps * self._episodes):
            raise BenchmarkError(f"TRL sampled {len(lengths)} replies in {len(seconds)} steps, unlike Prefloop.")
        return seconds, lengths

    def _reward(self, completions: list[str], completion_ids: list[list[int]], **_: Any) -> list[float]:
        self._lengths.extend(map(len, completion_ids))
        return checksum(completions)


def _prompts(rows: list[Row]) -> Dataset:
    return Dataset.from_list([{"prompt": " ".join(map(str, row.texts[0]))} for row in rows])


def _steps(plan: Plan, rows: list[Row], setting: Setting, steps: int) -> Result:
    trainer = TimedTrainer(plan, rows, setting, GRPO_NEW_TOKENS)
    seconds, lengths = trainer.train(rows, steps)
    return Result(
        contender=f"TRL {trl.__version__}",
        setting=setting,
        seconds=seconds,
        memory_bytes=machine.peak_memory_bytes(),
        trained_weights=trainer.trained_weights,
        reply_tokens=fmean(lengths),
    )


def measure(plan: Plan) -> list[Result]:
    _steps(plan, [Row(texts=[plan.terms.rows[0].texts[0][:8]])], plan.settings[0], 1)
    machine.release_memory()
    return [_steps(plan, plan.terms.rows, setting, plan.runs) for setting in plan.settings]
