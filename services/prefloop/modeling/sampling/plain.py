"""The plain way of decoding, for any model: transformers' own cache, and one padded batch after another."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.limits import Room
from prefloop.modeling.precision import upload
from prefloop.modeling.sampling.requests import Request
from prefloop.rendering.tokens import Tokens


class PlainDecoder:
    """Its texts are aligned at their ends, so that each new token is one more column. None can join them later."""

    def __init__(self, policy: Policy, room: Room) -> None:
        self._policy, self._room = policy, room
        self.requests: list[Request] = []

    def admit(self, waiting: Collection[Request], pulse: Callable[[], None]) -> Tensor | None:
        if self.requests or not waiting:
            return None
        self.requests = self._batch(waiting)
        policy, prompts = self._policy, [request.prompt.ids for request in self.requests]
        distinct = {ids: place for place, ids in enumerate(dict.fromkeys(prompts))}
        self._width = max(map(len, distinct))
        self._lengths = upload([len(ids) for ids in distinct], policy.device)
        self._padded = min(map(len, distinct)) < self._width
        self.cache = DynamicCache(config=policy.model.config)
        self._attends = any(isinstance(layer, DynamicLayer) for layer in self.cache.layers)
        pulse()
        padded = [(policy.renderer.pad_id,) * (self._width - len(ids)) + ids for ids in distinct]
        hidden = self._forward(upload(padded, policy.device))
        return hidden if len(distinct) == len(prompts) else hidden[self._select([distinct[ids] for ids in prompts])]

    def advance(self, tokens: Tensor) -> Tensor:
        self._width += 1
        self._lengths = self._lengths + 1
        return self._forward(tokens[:, None])

    def drop(self, requests: Collection[Request]) -> None:
        rows = [row for row, request in enumerate(self.requests) if request not in requests]
        if not rows:
            self.cache = DynamicCache()
        elif len(rows) < len(self.requests):
            self._select(rows)
        self.requests = [self.requests[row] for row in rows]

    def _batch(self, waiting: Collection[Request]) -> list[Request]:
        """With one limit for all, so that no text grows past the model's window."""
        batch: list[Request] = []
        width, limit = 0, next(iter(waiting)).max_new_tokens
        for request in waiting:
            width = max(width, len(request.prompt.ids))
            if request.max_new_tokens != limit or len(batch) >= self._room.padded_rows(width, limit):
                break
            batch.append(request)
        return batch

    def _select(self, rows: list[int]) -> Tensor:
        index = upload(rows, self._policy.device)
        self.cache.reorder_cache(index)
        self._lengths = self._lengths[index]
        return index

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
        return self._policy(lambda: model(**inputs, cache=self.cache, use_cache=True).last_hidden_state[:, -1])


def cache_bytes_per_token(policy: Policy) -> int:
    """Measured, since a config need not say which layers attend, or with how many heads."""
    decoder = PlainDecoder(policy, Room(1, 1, 1))
    decoder.admit([Request(Tokens((policy.renderer.pad_id,), 1), 0, 1)], lambda: None)
    layers = (layer for layer in decoder.cache.layers if isinstance(layer, DynamicLayer))
    return sum(states.nbytes for layer in layers for states in (layer.keys, layer.values) if states is not None)
