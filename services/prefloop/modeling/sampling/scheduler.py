"""Many replies at once, which come and go one by one: first come, first served."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.limits import TOKENS_PER_TURN, Room
from prefloop.modeling.precision import upload
from prefloop.modeling.sampling.choice import Decoder, choose_decoding
from prefloop.modeling.sampling.drawing import Shaping, draw
from prefloop.modeling.sampling.requests import Progress, Request, Sample
from prefloop.modeling.sampling.stopping import find_end
from prefloop.modeling.sampling.weights import StillWeights
from prefloop.spec.train import default_token_budget


@dataclass
class _Reply:
    generator: np.random.Generator
    ids: list[int] = field(default_factory=list)
    records: list[list[float]] = field(default_factory=list)
    """Each token's log-prob, entropy and value."""


class Scheduler:
    """For one thread at a time. The policy must not change while this is busy, and an exception is the end of it."""

    def __init__(
        self,
        policy: Policy,
        token_budget: int | None = None,
        value_head: Callable[[Tensor], Tensor] | None = None,
        pulse: Callable[[], None] = lambda: None,
        *,
        cache_tokens: int | None = None,
        max_rows: int | None = None,
    ) -> None:
        """`pulse` is called before each forward pass. The limits bound the memory, and change no reply."""
        self._policy, self._value_head, self._pulse = policy, value_head, pulse
        kind, vocabulary = policy.device.type, policy.model.config.get_text_config().vocab_size
        room = Room.of(token_budget or default_token_budget(kind), vocabulary, kind)
        rows = min(max_rows or room.replies, room.replies)
        self._room = Room(room.budget, cache_tokens or room.cache_tokens, rows)
        self._turn = TOKENS_PER_TURN.get(kind, 1)
        self.waiting: OrderedDict[Request, None] = OrderedDict()
        self.running: dict[Request, _Reply] = {}
        self._held: tuple[Decoder, StillWeights] | None = None
        self._changed = False

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def add(self, request: Request) -> None:
        """Replies to one prompt should follow each other, so that its slot is kept for all of them."""
        self.waiting[request], self._changed = None, True

    def cancel(self, request: Request) -> None:
        self._remove({request})

    def advance(self) -> list[Progress]:
        """One turn: start whoever fits, and decode a few tokens. The host waits for the device once, at the end."""
        if not self.busy:
            return []
        if self._held is None:
            self._held = choose_decoding(self._policy).decoder(self._policy, self._room), StillWeights(self._policy)
        decoder, weights = self._held
        with weights.in_use():
            table = self._decode(decoder, self._begin_turn(decoder)).tolist()
        progress = [self._take(request, rows) for request, rows in zip(decoder.requests, table, strict=True)]
        if ended := {each.request for each in progress if each.sample}:
            self._remove(ended)
        return progress

    def _begin_turn(self, decoder: Decoder) -> Tensor:
        states = []
        if self.running:
            self._pulse()
            last = [self.running[request].ids[-1] for request in decoder.requests]
            states.append(decoder.advance(upload(last, self._policy.device)))
        if self._changed and (started := decoder.admit(self.waiting, self._pulse)) is not None:
            states.append(started)
            for _ in range(len(started)):
                request, _ = self.waiting.popitem(last=False)
                self.running[request] = _Reply(np.random.default_rng(request.seed))
        self._changed = False
        return torch.cat(states)

    def _decode(self, decoder: Decoder, hidden: Tensor) -> Tensor:
        """[replies, tokens, 4]: each token, with its log-prob, entropy and value. float32 holds any id exactly."""
        policy, requests = self._policy, decoder.requests
        generators, shaping = [self.running[each].generator for each in requests], Shaping(requests, policy.device)
        steps = min(self._turn, max(each.max_new_tokens - len(self.running[each].ids) for each in requests))
        columns: list[Tensor] = []
        while True:
            tokens, log_probs, entropy = draw(policy(partial(policy.next_token_logits, hidden)), generators, shaping)
            values = self._value_head(hidden) if self._value_head else torch.zeros_like(entropy)
            columns.append(torch.column_stack([tokens.float(), log_probs, entropy, values]))
            if len(columns) == steps:
                return torch.stack(columns, 1)
            self._pulse()
            hidden = decoder.advance(tokens)

    def _take(self, request: Request, rows: list[list[float]]) -> Progress:
        """What a reply drew after its end is left out."""
        reply, prompt = self.running[request], request.prompt
        before = len(reply.ids)
        for token, *record in rows[: request.max_new_tokens - before]:
            reply.ids.append(int(token))
            reply.records.append(record)
        end = find_end(self._policy.renderer, prompt.ids, reply.ids, request.stop, before)
        length, sample = end.length if end else len(reply.ids), None
        if end or length == request.max_new_tokens:
            text = replace(prompt, ids=prompt.ids + tuple(reply.ids[:length]), reply_start=len(prompt.ids))
            log_probs, entropy, values = map(torch.tensor, zip(*reply.records[:length], strict=True))
            sample = Sample(text, end is not None, log_probs, entropy, values, end.stop if end else None)
        return Progress(request, tuple(reply.ids[before:length]), sample)

    def _remove(self, requests: set[Request]) -> None:
        for request in requests:
            self.waiting.pop(request, None)
            self.running.pop(request, None)
        self._changed = True
        if not self.busy:
            self._held = None
        elif self._held:
            self._held[0].drop(requests)
