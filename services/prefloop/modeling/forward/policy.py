"""A language model, read only at reply tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from prefloop.modeling.forward.log_probs import FrozenHeadLogProbs, chunked_log_probs
from prefloop.modeling.forward.matmul import matmul_of
from prefloop.modeling.forward.network import Network, reply_positions
from prefloop.modeling.limits import chunk_rows
from prefloop.modeling.precision import upload
from prefloop.rendering.tokens import Tokens


class ReplyTokens(NamedTuple):
    """One entry for each reply token, one text after another, with no padding."""

    log_probs: Tensor
    entropy: Tensor | None
    hidden: Tensor
    """The states from which the tokens were predicted: [reply tokens, hidden]."""
    lengths: list[int]

    def sums(self) -> Tensor:
        """Each reply's log-probability: [texts]."""
        return torch.stack([part.sum() for part in self.log_probs.split(self.lengths)])


class Policy(Network):
    def reply_tokens(self, texts: Sequence[Tokens], *, temperature: float = 1.0, entropy: bool = False) -> ReplyTokens:
        return self(lambda: self._reply_tokens(texts, temperature, entropy))

    def _reply_tokens(self, texts: Sequence[Tokens], temperature: float, entropy: bool) -> ReplyTokens:
        reads = [reply_positions(text) for text in texts]
        hidden = self.hidden_states(texts, reads)
        ids = [token for text, read in zip(texts, reads, strict=True) for token in text.ids[read.start + 1 :]]
        targets = upload(ids, hidden.device, torch.long)
        head = self.model.get_output_embeddings()
        rows = chunk_rows(self.model.config.get_text_config().vocab_size, hidden.device.type)
        if hidden.requires_grad and not entropy and self._is_frozen_linear(head):
            log_probs = FrozenHeadLogProbs.apply(hidden, head.weight, targets, temperature, rows, matmul_of(head))
            entropies = None
        else:
            log_probs, entropies = chunked_log_probs(
                lambda states: self.next_token_logits(states, temperature), hidden, targets, rows=rows, entropy=entropy
            )
        return ReplyTokens(log_probs, entropies, hidden, [len(read) for read in reads])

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
