"""Running a policy one token at a time, with a KV cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from prefloop.modeling.forward.micro_batches import micro_batches
from prefloop.modeling.forward.packing import pack
from prefloop.modeling.forward.policy import Policy
from prefloop.rendering.tokens import Tokens


@contextmanager
def decoding(policy: Policy) -> Iterator[None]:
    """What a `Decoder` runs under."""
    # Layers that checkpoint their activations are in training mode, in which they throw the cache away.
    training = [module for module in policy.modules() if module.training]
    for module in training:
        module.training = False
    try:
        # Autocast keeps its copies of float32 weights until the outermost block ends, so each is cast only once.
        with torch.no_grad(), torch.autocast(policy.device.type, policy.dtype, enabled=policy.dtype != torch.float32):
            yield
    finally:
        for module in training:
            module.training = True


class Decoder:
    """Some texts that grow together. They are aligned at their ends, so that each new token is one more column."""

    def __init__(self, policy: Policy, prompts: Sequence[Tokens]) -> None:
        self._policy = policy
        self._prompts = prompts
        lengths = [len(prompt.ids) for prompt in prompts]
        self._width = max(lengths)
        self._lengths = torch.tensor(lengths, device=policy.device)
        self._padded = min(lengths) < self._width
        self._cache = DynamicCache(config=policy.model.config)
        self._attends = any(isinstance(layer, DynamicLayer) for layer in self._cache.layers)

    def prefill(self, token_budget: int, pulse: Callable[[], None]) -> Tensor:
        """Read the prompts. Returns the hidden state at the end of each, [rows, hidden]."""
        if not self._policy.packed:
            pad = (self._policy.renderer.pad_id,)
            ids = [pad * (self._width - len(prompt.ids)) + prompt.ids for prompt in self._prompts]
            return self._forward(torch.tensor(ids, device=self._policy.device))
        rows = [[prompt] for prompt in self._prompts]
        batches = micro_batches(rows, token_budget, packed=True, attention=self._policy.attention)
        parts = []
        for batch in batches:
            pulse()
            parts.append(self._policy(partial(self._prefill_packed, batch)))
        order = torch.tensor([row for batch in batches for row in batch], device=self._policy.device).argsort()
        for layer in range(len(parts[0][1])):
            keys, values = (torch.cat(each)[order] for each in zip(*(part[1].pop(0) for part in parts), strict=True))
            self._cache.update(keys, values, layer)
        return torch.cat([hidden for hidden, _ in parts])[order]

    def advance(self, tokens: Tensor) -> Tensor:
        """Append one token to each row. Returns their hidden states, [rows, hidden]."""
        self._width += 1
        self._lengths = self._lengths + 1
        return self._forward(tokens[:, None])

    def keep(self, rows: Tensor) -> None:
        """Drop all other rows."""
        self._cache.reorder_cache(rows)
        self._lengths = self._lengths[rows]

    def _forward(self, ids: Tensor) -> Tensor:
        positions = torch.arange(-self._width, 0, device=ids.device) + self._lengths[:, None]
        # A purely recurrent model keeps no earlier columns, and would misread a mask that covers them.
        mask = positions >= 0 if self._attends else positions[:, -ids.shape[1] :] >= 0
        inputs: dict[str, Any] = {
            "input_ids": ids,
            "position_ids": positions[:, -ids.shape[1] :].clamp(min=0),
            "attention_mask": mask.long() if self._padded else None,
        }
        self._policy.tokens_computed += ids.numel()
        model = self._policy.model.base_model
        return self._policy(lambda: model(**inputs, cache=self._cache, use_cache=True).last_hidden_state[:, -1])

    def _prefill_packed(self, rows: list[int]) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Compute the prompts with no padding and each shared prefix once, then deal the keys and values to rows."""
        device, cache = self._policy.device, DynamicCache()
        packing = pack([self._prompts[row].ids for row in rows])
        hidden = self._policy.run_packed(packing, cache)
        aligned = np.stack([np.pad(path, (self._width - len(path), 0)) for path in packing.paths])
        index = torch.from_numpy(aligned).to(device)

        def by_row(states: Tensor) -> Tensor:
            return states[0][:, index].transpose(0, 1)

        return hidden[index[:, -1]], [(by_row(layer.keys), by_row(layer.values)) for layer in cache.layers]
