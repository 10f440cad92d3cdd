"""The arithmetic that a run needs, which is the same for every contender, and the memory that a peer's batch takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from benchmarks.compare.plan import GRPO_GROUP, GRPO_NEW_TOKENS, MAX_LENGTH, PPO_EPOCHS, PPO_NEW_TOKENS, Row, Terms
from prefloop.modeling.forward.packing import pack

Texts = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    vocabulary: int
    matrices: list[tuple[int, int]]
    """The shapes of the linear layers in all blocks."""
    lora_rank: int

    @classmethod
    def of(cls, terms: Terms) -> "Shape":
        config = transformers.AutoConfig.from_pretrained(terms.model, revision=terms.revision)
        with torch.device("meta"):
            modules = transformers.AutoModel.from_config(config).modules()
        linear = [module.weight.shape for module in modules if isinstance(module, torch.nn.Linear | Conv1D)]
        matrices = [(rows, columns) for rows, columns in linear]
        return cls(config.num_hidden_layers, config.hidden_size, config.vocab_size, matrices, terms.lora_rank)

    @property
    def weights(self) -> int:
        return sum(rows * columns for rows, columns in self.matrices)

    def forward(self, texts: Texts, predicted: float = 0) -> float:
        """2 N T + 4 L d A + 2 V d R. A position that texts share counts once; LoRA's small matmuls do not count."""
        matmuls, attention = self._blocks(texts)
        return matmuls + attention + 2 * self.vocabulary * self.width * predicted

    def backward(self, texts: Texts, predicted: float = 0) -> float:
        """Frozen weights need the gradient of their input alone, and trained ones their own as well."""
        matmuls, attention = self._blocks(texts)
        return (matmuls + 2 * self.vocabulary * self.width * predicted) * (1 if self.lora_rank else 2) + 2 * attention

    def _blocks(self, texts: Texts) -> tuple[float, float]:
        positions = pack([tuple(text) for text in texts]).positions
        return 2.0 * self.weights * len(positions), 4.0 * self.layers * self.width * int((positions + 1).sum())


def needed_flops(terms: Terms, shape: Shape, reply_tokens: float | None) -> float:
    texts = [text for row in terms.rows for text in row.texts]
    if terms.work == "kto":
        return kto_flops(terms.rows, shape, terms.epochs, MAX_LENGTH)
    if terms.work in ("sft", "dpo"):
        return likelihood_flops(terms.rows, shape, terms.epochs, reference=terms.work == "dpo")
    if terms.work == "ppo":
        return ppo_flops(texts, shape, round(reply_tokens or PPO_NEW_TOKENS), critic=True)
    if terms.work == "grpo":
        return grpo_flops(texts, shape, round(reply_tokens or GRPO_NEW_TOKENS))
    if terms.work == "reward-model":
        return reward_model_flops(texts, shape)
    return _scoring_share(shape) * sum(shape.forward(row.texts) for row in terms.rows)


def _scoring_share(shape: Shape) -> float:
    """A score is read at one position, so the last block has next to nothing to compute."""
    return (shape.layers - 1) / shape.layers


def reward_model_flops(texts: Texts, shape: Shape) -> float:
    return _scoring_share(shape) * (shape.forward(texts) + shape.backward(texts))


def likelihood_flops(rows: Sequence[Row], shape: Shape, epochs: int, *, reference: bool) -> float:
    """SFT and, with a reference that reads each text once, DPO. A turn that texts share is predicted once."""
    texts = [text for row in rows for text in row.texts]
    spans = [each for row in rows for each in row.spans]
    turns = {(*text[:end],): end - start for text, each in zip(texts, spans, strict=True) for start, end in each}
    predicted = sum(turns.values())
    return (reference + epochs) * shape.forward(texts, predicted) + epochs * shape.backward(texts, predicted)


def kto_flops(rows: Sequence[Row], shape: Shape, epochs: int, max_length: int) -> float:
    """The reference once and the policy each epoch read every prompt with its own reply and with another's."""
    matched = [row.texts[0] for row in rows]
    replies = [row.texts[0][row.reply_start :] for row in rows]
    # The token -1 keeps a borrowed reply from counting as shared where its neighbour has the same prompt.
    mismatched = [
        [*row.texts[0][: row.reply_start], -1, *replies[index - 1][1:]][:max_length] for index, row in enumerate(rows)
    ]
    predicted = sum(map(len, replies))
    both = shape.forward(matched + mismatched, 2 * predicted)
    return both + epochs * (both + shape.backward(matched, predicted))


def episodes(prompts: Texts, reply_tokens: int) -> Texts:
    """Each prompt with a reply that shares no token with another."""
    return [[*prompt, *[-1 - index] * reply_tokens] for index, prompt in enumerate(prompts)]


def ppo_flops(prompts: Texts, shape: Shape, reply_tokens: int, *, critic: bool) -> float:
    """Policy and reference read each episode once, and the policy learns from it.

    With `critic`, a critic and a reward model of the same shape read it too, and the critic learns as well.
    """
    texts, predicted = episodes(prompts, reply_tokens), reply_tokens * len(prompts)
    forward = shape.forward(texts, predicted) + critic * shape.forward(texts)
    backward = shape.backward(texts, predicted) + critic * shape.backward(texts)
    return 2 * forward + PPO_EPOCHS * (forward + backward)


def grpo_flops(prompts: Texts, shape: Shape, reply_tokens: int) -> float:
    """The policy samples each group, and learns from it once."""
    texts = episodes([prompt for prompt in prompts for _ in range(GRPO_GROUP)], reply_tokens)
    return 2 * shape.forward(texts, reply_tokens * len(texts)) + shape.backward(texts, reply_tokens * len(texts))


def peer_memory_bytes(terms: Terms, shape: Shape, batch: int) -> float:
    """A cautious estimate for the longest batch: each linear layer's input and output, and half as much again."""
    tokens = batch * max(row.longest * len(row.texts) for row in terms.rows)
    kept = tokens * sum(rows + columns for rows, columns in shape.matrices)
    weights = (shape.weights + shape.vocabulary * shape.width) * (1 if terms.lora_rank else 4)
    return getattr(torch, terms.dtype).itemsize * 1.5 * kept + 4 * weights + 1e9
