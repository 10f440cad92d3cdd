"""The plain peer: transformers and peft, with each saving that takes no change to the model's code.

Batches are sorted by length and padded on the right, so they need no mask and SDPA takes its causal flash kernel.
Logits are computed for reply tokens alone. The losses are Prefloop's own few lines of arithmetic.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import peft
import torch
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid
from torch.nn.utils.rnn import pad_sequence

from benchmarks.compare import machine, models
from benchmarks.compare.plan import GRPO_GROUP, LEARNING_RATE, PPO_EPOCHS, PPO_MINIBATCH, Row, Terms
from benchmarks.gpu.contender import PeerSetting, Timing
from benchmarks.gpu.plan import Plan
from benchmarks.gpu.workload import new_tokens
from prefloop.spec.kinds.ppo import PpoOptions
from prefloop_worker.training.kinds.grpo.algorithm import group_advantages
from prefloop_worker.training.kinds.kto.loss import ClassWeights, kto_losses
from prefloop_worker.training.kinds.ppo import algorithm
from prefloop_worker.training.rollouts.clipping import policy_loss

Episode = tuple[list[int], list[int]]
"""A prompt and a reply."""


def _episodes(rows: Sequence[Row]) -> list[Episode]:
    return [(text[: row.reply_start], text[row.reply_start :]) for row in rows for text in row.texts]


class StockSide:
    def __init__(self, plan: Plan, terms: Terms, setting: PeerSetting) -> None:
        self._terms, self._batch, self._new_tokens = terms, setting.batch, new_tokens(plan)
        scores = terms.work == "reward-model"
        base = models.load_with_new_head(terms, terms.dtype) if scores else models.load_policy(terms)
        if setting.checkpointing:
            base.activation_checkpointing_enable(activation_checkpointing_kwargs={"use_reentrant": False})
        lora = models.lora_config(terms, "SEQ_CLS" if scores else "CAUSAL_LM")
        self.model = peft.get_peft_model(base.to(terms.device), lora).train()
        self.setting, self.trained_weights = str(setting), models.prepare_trained_weights(self.model)
        self._value_head = torch.nn.Linear(base.config.hidden_size, 1, device=terms.device)
        self._weights = [
            each for each in (*self.model.parameters(), *self._value_head.parameters()) if each.requires_grad
        ]
        self._adam = torch.optim.AdamW(self._weights, LEARNING_RATE, weight_decay=0, fused=True)

    def step(self, number: int, rows: list[Row]) -> Timing:
        work = getattr(self, f"_{self._terms.work.replace('-', '_')}")
        started = machine.now()
        with disable_input_dtype_casting(self.model):  # under autocast, peft's copy of each input to float32 is waste
            sampled_tokens = work(rows)
        return Timing(machine.now() - started, sampled_tokens or 0)

    def _reward_model(self, rows: list[Row]) -> None:
        for batch in self._batches(rows):
            with self._autocast():
                ids = self._padded([text for row in batch for text in row.texts])
                chosen, rejected = self.model(input_ids=ids, use_cache=False).logits.float().view(-1, 2).unbind(1)
            (-logsigmoid(chosen - rejected).sum() / len(rows)).backward()
        self._update()

    def _sft(self, rows: list[Row]) -> None:
        """Each of these conversations has one turn that counts."""
        counted = sum(len(reply) for _, reply in _episodes(rows))
        for batch in self._batches(rows):
            (-self._reply_tokens(_episodes(batch))[0].sum() / counted).backward()
        self._update()

    def _dpo(self, rows: list[Row]) -> None:
        for episodes in map(_episodes, self._batches(rows)):
            with torch.no_grad(), self.model.disable_adapter():
                reference = self._log_probs(episodes)
            chosen, rejected = (self._log_probs(episodes) - reference).view(-1, 2).unbind(1)
            (-logsigmoid(0.1 * (chosen - rejected)).sum() / len(rows)).backward()
        self._update()

    def _kto(self, rows: list[Row]) -> None:
        """As in TRL, a micro-batch's rows lend each other their replies for the baseline."""
        log_probs = self._log_probs
        for batch in self._batches(rows):
            matched = _episodes(batch)
            mismatched = [(prompt, matched[index - 1][1]) for index, (prompt, _) in enumerate(matched)]
            with torch.no_grad():
                with self.model.disable_adapter():
                    reference, mismatched_reference = log_probs(matched), log_probs(mismatched)
                baseline: Any = (log_probs(mismatched) - mismatched_reference).mean().clamp(min=0)
            desirable = torch.tensor([row.label for row in batch], device=self._terms.device)
            losses = kto_losses(log_probs(matched) - reference, desirable, baseline, 0.1, ClassWeights(1, 1))
            (losses.sum() / len(rows)).backward()
        self._update()

    def _ppo(self, rows: list[Row]) -> int:
        """A random model all but never ends a reply, so every one is taken at its full length."""
        options, prompts = PpoOptions(), [row.texts[0] for row in rows]
        replies = self._sample(prompts)
        episodes = list(zip(prompts, replies.tolist(), strict=True))

        def measure(indices: Sequence[int]) -> Tensor:
            log_probs, hidden = self._reply_tokens([episodes[index] for index in indices])
            return torch.stack([log_probs, self._value_head(hidden.float())[:, 0]]).unflatten(1, (len(indices), -1))

        with torch.no_grad():
            old, values = torch.cat([measure(batch) for batch in self._batches(range(len(rows)))], dim=1)
            with self.model.disable_adapter():
                reference, _ = torch.cat([measure(batch) for batch in self._batches(range(len(rows)))], dim=1)
        mask = torch.ones_like(old, dtype=torch.bool)
        rewards = algorithm.token_rewards(replies[:, -1] % 2, old - reference, mask, options.kl_coef)
        advantages = algorithm.generalized_advantages(rewards, values, mask, options.gamma, options.gae_lambda)
        returns, advantages = advantages + values, algorithm.whiten(advantages, mask)
        for _ in range(PPO_EPOCHS):
            for minibatch in torch.randperm(len(rows)).split(PPO_MINIBATCH):
                for batch in self._batches(sorted(minibatch.tolist())):
                    new, new_values = measure(batch)
                    policy = policy_loss(new, old[batch], advantages[batch], options.clip_range).losses
                    value = algorithm.value_loss(new_values, values[batch], returns[batch], options.value_clip_range)
                    ((policy + options.value_coef * value.losses).mean(1).sum() / len(minibatch)).backward()
                self._update()
        return replies.numel()

    def _grpo(self, rows: list[Row]) -> int:
        """In a rollout's only update every ratio is 1, so the loss needs no earlier log-probs."""
        prompts = [row.texts[0] for row in rows]
        replies = self._sample(prompts)
        episodes = list(zip(prompts, replies.tolist(), strict=True))
        advantages = group_advantages(replies.float().mean(1).view(-1, GRPO_GROUP), "group").view(-1, 1)
        for batch in self._batches(range(len(rows))):
            log_probs = self._reply_tokens([episodes[index] for index in batch])[0].view(len(batch), -1)
            (-(advantages[batch] * log_probs).sum() / replies.numel()).backward()
        self._update()
        return replies.numel()

    def _sample(self, prompts: list[list[int]]) -> Tensor:
        ids = self._padded(prompts, side="left")
        options = {"do_sample": True, "top_k": 0, "max_new_tokens": self._new_tokens, "eos_token_id": None}
        self.model.eval()
        with self._autocast():
            texts = self.model.generate(input_ids=ids, attention_mask=ids.ne(0).long(), **options)
        self.model.train()
        return texts[:, ids.shape[1] :]

    def _log_probs(self, episodes: Sequence[Episode]) -> Tensor:
        lengths = [len(reply) for _, reply in episodes]
        return torch.stack([part.sum() for part in self._reply_tokens(episodes)[0].split(lengths)])

    def _reply_tokens(self, episodes: Sequence[Episode]) -> tuple[Tensor, Tensor]:
        """The log-probs of all reply tokens, and the states that predict them."""
        model, ids = self.model.get_base_model(), self._padded([prompt + reply for prompt, reply in episodes])
        reads = [
            row * ids.shape[1] + len(prompt) + place
            for row, (prompt, reply) in enumerate(episodes)
            for place in range(len(reply))
        ]
        index = torch.tensor(reads, device=ids.device)
        with self._autocast():
            hidden = model.base_model(input_ids=ids, use_cache=False).last_hidden_state.flatten(0, 1)[index - 1]
            logits = model.get_output_embeddings()(hidden)
        return -cross_entropy(logits.float(), ids.flatten()[index], reduction="none"), hidden

    def _update(self) -> None:
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._adam.step()
        self._adam.zero_grad()

    def _batches(self, rows: Sequence[Any]) -> Iterator[list[Any]]:
        return (list(rows[start : start + self._batch]) for start in range(0, len(rows), self._batch))

    def _padded(self, texts: Sequence[list[int]], side: str = "right") -> Tensor:
        ids = pad_sequence([torch.tensor(text) for text in texts], batch_first=True, padding_side=side)
        return ids.to(self._terms.device)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._terms.device, torch.bfloat16, enabled=self._terms.dtype == "bfloat16")


class StockSampling(StockSide):
    def _ppo(self, rows: list[Row]) -> int:
        """Its rollout alone."""
        return sum(self._sample([row.texts[0] for row in batch]).numel() for batch in self._batches(rows))
