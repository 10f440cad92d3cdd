"""The peer of `ppo`: the last release of TRL that has PPO, with its reward model in the same process."""

from typing import Any

import peft
import torch
import trl
from datasets import Dataset
from transformers import PrinterCallback
from trl.experimental.ppo import PPOConfig, PPOTrainer

from benchmarks.compare import machine, models
from benchmarks.compare.plan import (
    PPO_EPOCHS,
    PPO_MINIBATCH,
    PPO_NEW_TOKENS,
    WARM_UP_ROWS,
    BenchmarkError,
    Plan,
    Result,
    Row,
)
from benchmarks.compare.trl_arguments import Clock, common_arguments


class Peer:
    def __init__(self, plan: Plan) -> None:
        terms = plan.terms
        self.plan = plan
        self.tokenizer = models.load_tokenizer(terms)
        # TRL finds padding by its id and never embeds it, so it must be no token that the policy can write.
        self.tokenizer.add_special_tokens({"pad_token": "[BENCHMARK-PAD]"})
        self.tokenizer.padding_side = "left"
        self.policy = models.load_policy(terms)
        self.reference = None if terms.lora_rank else models.load_policy(terms)
        self.reward_model = models.load_reward_model(plan, terms.dtype)
        self.critic = models.load_reward_model(plan, models.training_dtype(terms))
        if terms.lora_rank:
            self.policy = peft.get_peft_model(self.policy, models.lora_config(terms, "CAUSAL_LM"))
            self.critic = peft.get_peft_model(self.critic, models.lora_config(terms, "SEQ_CLS")).get_base_model()
        self.trained_weights = sum(map(models.prepare_trained_weights, (self.policy, self.critic)))

    def rollout_seconds(self, rows: list[Row], batch: int, rollouts: int) -> list[float]:
        terms, clock, updates = self.plan.terms, Clock(), []
        minibatch = min(PPO_MINIBATCH, len(rows))
        batch = min(batch, minibatch)
        if minibatch % batch:
            raise BenchmarkError(f"--peer-batches: {batch} does not divide the minibatch of {minibatch} episodes.")
        trainer = self._trainer(rows, batch, minibatch, rollouts)
        trainer.add_callback(clock)
        trainer.remove_callback(PrinterCallback)
        # Left alone, TRL accumulates over a whole rollout, and so updates once an epoch whatever its minibatch.
        trainer.accelerator.gradient_accumulation_steps = minibatch // batch
        # Each rollout is the loader's last batch, at which Accelerate would update after every micro-batch.
        trainer.accelerator.gradient_state.plugin_kwargs["sync_with_dataloader"] = False
        trainer.optimizer.optimizer.register_step_post_hook(lambda *_: updates.append(1))
        half = terms.dtype != "float32"  # TRL reads the critic's float32 head outside Accelerate's autocast
        with torch.autocast(terms.device, getattr(torch, terms.dtype) if half else None, half, cache_enabled=False):
            trainer.train()
        if len(updates) != (expected := rollouts * PPO_EPOCHS * len(rows) // minibatch):
            raise BenchmarkError(f"TRL made {len(updates)} updates where Prefloop makes {expected}.")
        return clock.step_seconds

    def _trainer(self, rows: list[Row], batch: int, minibatch: int, rollouts: int) -> Any:
        config = PPOConfig(
            **common_arguments(self.plan),
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=len(rows) // batch,
            num_mini_batches=len(rows) // minibatch,
            total_episodes=rollouts * len(rows),
            num_ppo_epochs=PPO_EPOCHS,
            response_length=PPO_NEW_TOKENS,
            temperature=1.0,
            stop_token="eos",
            num_sample_generations=0,
        )
        prompts = Dataset.from_list([{"input_ids": row.texts[0]} for row in rows])
        return PPOTrainer(config, self.tokenizer, self.policy, self.reference, self.reward_model, prompts, self.critic)


def measure(plan: Plan) -> list[Result]:
    peer, rows = Peer(plan), plan.terms.rows
    peer.rollout_seconds(rows[:WARM_UP_ROWS], WARM_UP_ROWS, 1)
    return [
        Result(
            contender=f"TRL {trl.__version__}",
            setting=setting,
            seconds=peer.rollout_seconds(rows, setting.batch or PPO_MINIBATCH, plan.runs),
            memory_bytes=machine.peak_memory_bytes(),
            trained_weights=peer.trained_weights,
        )
        for setting in plan.settings
    ]
