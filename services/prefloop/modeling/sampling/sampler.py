"""Sampling replies from exactly the distribution that `Policy.reply_tokens` scores.

That is the softmax of the whole output layer at one temperature: a checkpoint's `generation_config.json` is never
read. Each row draws from its own seed, so its reply does not depend on the rows beside it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.limits import chunk_rows, sampled_rows
from prefloop.modeling.sampling.decoding import Decoder, decoding
from prefloop.rendering.tokens import Tokens
from prefloop.spec.train import default_token_budget

Seed = int | Sequence[int]

_BLOCK = 256


@dataclass(frozen=True)
class Sample:
    """A prompt and its reply. The tensors are on the CPU, with one entry for each reply token."""

    text: Tokens
    finished: bool
    """Whether the reply ends with a stop token, rather than at the limit."""
    log_probs: Tensor
    entropy: Tensor
    values: Tensor
    """All 0 without a value head."""

    @property
    def prompt_ids(self) -> tuple[int, ...]:
        return self.text.ids[: self.text.reply_start]

    @property
    def reply_ids(self) -> tuple[int, ...]:
        return self.text.ids[self.text.reply_start :]


class Draw(NamedTuple):
    tokens: Tensor
    log_probs: Tensor
    entropy: Tensor


def draw(logits: Tensor, generators: Sequence[np.random.Generator]) -> Draw:
    """One token for each row of `logits`, [rows, vocabulary], which is overwritten.

    argmax(weight / E), with E exponential, picks in proportion to the weights, and rounding hardly ever changes its
    winner. One such race between blocks of tokens and one within the winning block need a few hundred random numbers
    a row, instead of one for each word of the vocabulary.
    """
    vocabulary = logits.shape[1]
    weights = logits.sub_(logits.amax(1, keepdim=True)).exp()
    whole = vocabulary - vocabulary % _BLOCK
    blocks = weights[:, :whole].unflatten(1, (whole // _BLOCK, _BLOCK)).sum(2)
    blocks = torch.column_stack([blocks, weights[:, whole:].sum(1)])
    noise = np.stack([generator.standard_exponential(_BLOCK + blocks.shape[1]) for generator in generators])
    within, between = torch.from_numpy(noise).to(logits.device).tensor_split([_BLOCK], dim=1)

    members = (blocks / between).argmax(1, keepdim=True) * _BLOCK + torch.arange(_BLOCK, device=logits.device)
    exists, members = members < vocabulary, members.clamp(max=vocabulary - 1)
    tokens = members.gather(1, (weights.gather(1, members) * exists / within).argmax(1, keepdim=True))

    total = blocks.sum(1)
    log_probs = logits.gather(1, tokens)[:, 0] - total.log()
    return Draw(tokens[:, 0], log_probs, total.log() - weights.mul_(logits).nansum(1) / total)


@dataclass(frozen=True)
class Sampler:
    policy: Policy
    max_new_tokens: int
    temperature: float = 1.0
    token_budget: int | None = None
    """Bounds the memory, and does not change the replies. Left out: the device's default."""
    value_head: Callable[[Tensor], Tensor] | None = None
    """Turns the states from which tokens are drawn, [rows, hidden], into `Sample.values`, [rows]."""
    pulse: Callable[[], None] = lambda: None
    """Called before each forward pass. It may raise, to abandon the work."""

    def sample(self, prompts: Sequence[Tokens], seeds: Sequence[Seed]) -> list[Sample]:
        """One reply for each prompt, in their order."""
        samples = {row: each for chunk in self.chunks(prompts, seeds) for row, each in chunk.items()}
        return [samples[row] for row in range(len(prompts))]

    def chunks(self, prompts: Sequence[Tokens], seeds: Sequence[Seed]) -> Iterator[dict[int, Sample]]:
        """The same by position in `prompts`, as each batch of prompts of like length is done."""
        budget = self.token_budget or default_token_budget(self.policy.device.type)
        left = sorted(range(len(prompts)), key=lambda row: -len(prompts[row].ids))
        while left:
            size = self._rows_that_fit(len(prompts[left[0]].ids), budget)
            rows, left = left[:size], left[size:]
            with decoding(self.policy):
                samples = self._sample_together([prompts[row] for row in rows], [seeds[row] for row in rows], budget)
            yield dict(zip(rows, samples, strict=True))

    def _rows_that_fit(self, width: int, budget: int) -> int:
        policy = self.policy
        logit_rows = chunk_rows(policy.model.config.get_text_config().vocab_size, policy.device.type)
        return sampled_rows(budget, width, self.max_new_tokens, logit_rows=logit_rows, packed=policy.packed)

    def _sample_together(self, prompts: list[Tokens], seeds: list[Seed], budget: int) -> list[Sample]:
        policy, stop_ids = self.policy, self.policy.renderer.stop_ids
        generators = [np.random.default_rng(seed) for seed in seeds]
        replies: list[list[int]] = [[] for _ in prompts]
        records = torch.zeros(len(prompts), self.max_new_tokens, 3, device=policy.device)
        rows = list(range(len(prompts)))
        index = torch.tensor(rows, device=policy.device)

        self.pulse()
        decoder = Decoder(policy, prompts)
        hidden = decoder.prefill(budget, self.pulse)
        for position in range(self.max_new_tokens):
            logits = policy(partial(policy.next_token_logits, hidden, self.temperature))
            tokens, log_probs, entropy = draw(logits, [generators[row] for row in rows])
            values = self.value_head(hidden) if self.value_head else torch.zeros_like(entropy)
            records[index, position] = torch.column_stack([log_probs, entropy, values])
            for row, token in zip(rows, tokens.tolist(), strict=True):
                replies[row].append(token)
            going = [place for place, row in enumerate(rows) if replies[row][-1] not in stop_ids]
            if not going or position + 1 == self.max_new_tokens:
                break
            if len(going) < len(rows):
                kept = torch.tensor(going, device=policy.device)
                decoder.keep(kept)
                rows, index, tokens = [rows[place] for place in going], index[kept], tokens[kept]
            self.pulse()
            hidden = decoder.advance(tokens)
        return [self._sample(*each) for each in zip(prompts, replies, records.cpu(), strict=True)]

    def _sample(self, prompt: Tokens, reply: list[int], record: Tensor) -> Sample:
        # Copies, since pickling a view for another rank would send the whole batch with each row.
        log_probs, entropy, values = (column.clone() for column in record[: len(reply)].unbind(1))
        text = replace(prompt, ids=prompt.ids + tuple(reply), reply_start=len(prompt.ids))
        finished = reply[-1] in self.policy.renderer.stop_ids
        return Sample(text, finished, log_probs, entropy, values)
