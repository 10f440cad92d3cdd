"""A language model, read only at reply tokens."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from prefloop.modeling.forward.log_probs import FrozenHeadLogProbs, chunked_log_probs
from prefloop.modeling.forward.matmul import matmul_of
from prefloop.modeling.forward.network import Network
from prefloop.modeling.forward.packing import Ids, Indices
from prefloop.modeling.limits import chunk_rows
from prefloop.modeling.precision import upload
from prefloop.rendering.tokens import Span, Tokens


class ReplyTokens(NamedTuple):
    """One entry for each reply token, one text after another, with no padding."""

    log_probs: Tensor
    entropy: Tensor | None
    hidden: Tensor
    """The states from which the tokens were predicted: [reply tokens, hidden]."""
    lengths: list[int]
    hits: Tensor | None = None
    """Whether each was the likeliest token."""

    def sums(self, values: Tensor | None = None) -> Tensor:
        """Each reply's log-probability, or its sum of other `values`: [texts]."""
        return torch.stack([part.sum() for part in (self.log_probs if values is None else values).split(self.lengths)])


class Policy(Network):
    def reply_tokens(
        self, texts: Sequence[Tokens], *, temperature: float = 1.0, entropy: bool = False, hits: bool = False
    ) -> ReplyTokens:
        """Of a reply with several turns, only the tokens that count."""
        return self(lambda: self._reply_tokens(texts, temperature, entropy, hits))

    def _reply_tokens(self, texts: Sequence[Tokens], temperature: float, entropy: bool, hits: bool) -> ReplyTokens:
        turns, places = _distinct_turns(texts)
        hidden = self.hidden_states(
            [part for part, _ in turns], [range(start - 1, end - 1) for _, (start, end) in turns]
        )
        ids = [token for part, (start, end) in turns for token in part.ids[start:end]]
        targets = upload(ids, hidden.device, torch.long)
        head = self.model.get_output_embeddings()
        rows = chunk_rows(self.model.config.get_text_config().vocab_size, hidden.device.type)
        if hidden.requires_grad and not entropy and self._is_frozen_linear(head):
            inputs = (hidden, head.weight, targets, temperature, rows, matmul_of(head), hits)
            (log_probs, right), entropies = FrozenHeadLogProbs.apply(*inputs), None
        else:
            logits = partial(self.next_token_logits, temperature=temperature)
            log_probs, entropies, right = chunked_log_probs(
                logits, hidden, targets, rows=rows, entropy=entropy, hits=hits
            )
        values: list[Any] = [log_probs, entropies, hidden, right]
        if len(places) > len(ids):
            index = upload(places, hidden.device)
            values = [None if each is None else each.index_select(0, index) for each in values]
        return ReplyTokens(values[0], values[1], values[2], [text.counted_length for text in texts], values[3])

    def next_token_logits(self, hidden: Tensor, temperature: float = 1.0) -> Tensor:
        """[…, vocabulary] in float32, with the scaling and soft-capping that the model's own forward applies."""
        logits = self.model.get_output_embeddings()(hidden).float()
        scale, cap = self._logit_transform()
        if cap:
            return torch.tanh(logits * (scale / cap)) * (cap / temperature)
        return logits if scale == temperature else logits * (scale / temperature)

    def _logit_transform(self) -> tuple[float, float | None]:
        config = self.model.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1.0) / (getattr(config, "logits_scaling", None) or 1.0)
        return scale, getattr(config, "final_logit_softcapping", None)

    def _is_frozen_linear(self, head: nn.Module) -> bool:
        plain = type(head) is nn.Linear and head.bias is None and not head.weight.requires_grad
        return plain and self._logit_transform() == (1.0, None)


def _distinct_turns(texts: Sequence[Tokens]) -> tuple[list[tuple[Tokens, Span]], Indices]:
    """Each turn once, and where each text's tokens lie among theirs. A ranked reply stands in several pairs."""
    turns, places, total = [], [], 0
    known: dict[tuple[Ids, int], Indices] = {}
    for part in (part for text in texts for part in text.parts):
        for start, end in part.spans:
            if (key := (part.ids[:end], start)) not in known:
                turns.append((part, (start, end)))
                known[key] = np.arange(total, total := total + end - start)
            places.append(known[key])
    return turns, np.concatenate(places)
