"""A classifier that gives one score, or one for each label, to a whole text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from prefloop.errors import ModelError
from prefloop.modeling.forward.network import Network, reply_positions
from prefloop.rendering.tokens import Tokens


def head_modules(model: Any) -> dict[str, nn.Module]:
    """What a classifier adds to its backbone. BERT's pooler counts too, since many checkpoints lack it."""
    modules = {name: child for name, child in model.named_children() if child is not model.base_model}
    if getattr(model.base_model, "pooler", None) is not None:
        modules = {f"{model.base_model_prefix}.pooler": model.base_model.pooler, **modules}
    return modules


def head_parameters(model: Any) -> dict[str, nn.Parameter]:
    return {
        name: weight
        for prefix, module in head_modules(model).items()
        for name, weight in module.named_parameters(prefix)
    }


_SCORE_FIELDS = ("logits", "score", "scores", "end_scores", "reward", "rewards")


class RewardModel(Network):
    follows_own_forward = False
    """Whether it is another's classifier, whose own `forward` says at which token it is read."""
    skipped_ids: frozenset[int] = frozenset()
    """Tokens at a text's end that its makers do not read it at. Prefloop's own models have none."""
    runs_own_forward = False
    """Whether a causal model's head is more than one linear layer at one token, so that its own code must apply it."""

    @property
    def is_causal(self) -> bool:
        return not self.renderer.is_encoder

    @property
    def _head(self) -> nn.Module:
        return [module for module in head_modules(self.model).values() if isinstance(module, nn.Linear)][-1]

    def logits(self, texts: Sequence[Tokens]) -> Tensor:
        """[texts, labels] in float32. A causal model is read at each text's true end, but for `skipped_ids`."""
        if self.is_causal and not self.runs_own_forward:
            ends = [range(end, end + 1) for end in map(self._end, texts)]
            return self(lambda: self._head(self.hidden_states(texts, ends)))
        return self(lambda: self.padded(texts, [range(1)] * len(texts), self._classify).float())

    def _end(self, text: Tokens) -> int:
        return next((at for at in reversed(range(len(text.ids))) if text.ids[at] not in self.skipped_ids), 0)

    def _classify(self, inputs: dict[str, Tensor]) -> Tensor:
        if self.model.config.is_encoder_decoder and hasattr(self.model, "classification_head"):
            return self._classify_at_last_eos(inputs["input_ids"], inputs["attention_mask"])[:, None]
        output = self.model(**inputs)
        named = [getattr(output, field, None) for field in _SCORE_FIELDS]
        scores = next((each for each in (*named, output) if isinstance(each, Tensor)), None)
        return (output[0] if scores is None else scores).reshape(len(inputs["input_ids"]), 1, -1)

    def _classify_at_last_eos(self, ids: Tensor, mask: Tensor) -> Tensor:
        """What T5's and BART's classifiers compute. Their own code refuses rows with unequal numbers of EOS tokens."""
        model = self.model
        decoder_ids = model._shift_right(ids) if hasattr(model, "_shift_right") else None  # BART shifts by itself
        outputs = model.base_model(input_ids=ids, attention_mask=mask, decoder_input_ids=decoder_ids, use_cache=False)
        eos_so_far = (ids.eq(model.config.eos_token_id) * mask).cumsum(1)
        ends = torch.where(eos_so_far[:, -1] > 0, eos_so_far.argmax(1), mask.sum(1) - 1)
        hidden = outputs.last_hidden_state
        return model.classification_head(hidden[torch.arange(len(ids), device=hidden.device), ends.to(hidden.device)])

    def values(self, texts: Sequence[Tokens]) -> Tensor:
        """The score of what precedes each reply token, one text after another: a critic's values, [reply tokens]."""
        if not self.is_causal:
            raise ModelError("An encoder reads the whole text at once, so it cannot be a critic. Use a causal model.")
        if self.runs_own_forward:
            raise ModelError("This model's own code scores only whole texts, so it cannot be a critic. Use another.")
        reads = [reply_positions(text) for text in texts]
        return self(lambda: self._head(self.hidden_states(texts, reads)))[:, 0]
