"""Decoding in fixed slots. A reply that ends leaves its slot to the next, whatever that one's prompt."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from prefloop.modeling.forward.micro_batches import micro_batches
from prefloop.modeling.forward.network import KERNELS
from prefloop.modeling.forward.packing import Ids, Indices, pack
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.limits import Room, Slots, fill_slots
from prefloop.modeling.precision import upload
from prefloop.modeling.sampling.cache import FillingRow, Kept, StepRow, Tier
from prefloop.modeling.sampling.requests import Request
from prefloop.rendering.tokens import Tokens

Step = Callable[[], Tensor]
Capture = Callable[[Step], Step]
Item = TypeVar("Item")

_WORTH_RESIZING = 1.25
"""Unless other slots would take all who wait, they must hold this many times the replies: they need a new graph."""


@dataclass(eq=False)
class _Prompt:
    ids: Ids
    hidden: Tensor
    """The state at its end, from which each of its replies draws its first token."""


@dataclass(eq=False)
class _Reply:
    request: Request
    prompt: _Prompt
    written: int = 0


class SlotDecoder:
    def __init__(self, policy: Policy, room: Room, kept: Sequence[Kept], capture: Capture | None = None) -> None:
        """With `capture`, a step covers all slots and is replayed. Without, it covers just what is in use."""
        self._policy, self._room, self._capture = policy, room, capture
        self._prompt_tier, self._reply_tier = Tier(kept, policy.device), Tier(kept, policy.device)
        self._step = partial(_step, policy, self._prompt_tier, self._reply_tier)
        self._prompts: list[_Prompt] = []
        self._replies: list[_Reply] = []
        self._slots = Slots(0, 0, 0, 0, 0)
        self._replay: Step | None = None

    @property
    def requests(self) -> list[Request]:
        return [reply.request for reply in self._replies]

    def admit(self, waiting: Collection[Request], pulse: Callable[[], None]) -> Tensor | None:
        following = [each.prompt.ids for each in islice(waiting, 1)]
        used = {reply.prompt for reply in self._replies}
        unused = {each for each in self._prompts if each not in used and each.ids not in following}
        self._prompts = self._close_gaps(self._prompt_tier, self._prompts, unused)
        if not (requests := list(islice(waiting, self._make_room(waiting)))):
            return None
        known = {prompt.ids: prompt for prompt in self._prompts}
        new = list({each.prompt.ids: each.prompt for each in requests if each.prompt.ids not in known}.values())
        rows, attention = [[each] for each in new], self._policy.attention
        for batch in micro_batches(rows, self._room.budget, packed=True, attention=attention):
            pulse()
            known |= {prompt.ids: prompt for prompt in self._prefill([new[place] for place in batch])}
        self._reply_tier.clear(len(self._replies), len(self._replies) + len(requests))
        replies = [_Reply(request, known[request.prompt.ids]) for request in requests]
        self._replies += replies
        return torch.stack([reply.prompt.hidden for reply in replies])

    def advance(self, tokens: Tensor) -> Tensor:
        self._policy.tokens_computed += len(tokens)
        if self._capture is None:
            slots = self._slots_in_use()
            hidden = self._step(slots, tokens, upload(self._table(slots), tokens.device))
        else:
            hidden = self._replayed(self._capture, tokens)
        for reply in self._replies:
            # One that has ended runs on until the host looks, and must stay inside its slot and the model's window.
            reply.written = min(reply.written + 1, reply.request.max_new_tokens - 1)
        return hidden

    def drop(self, requests: Collection[Request]) -> None:
        gone = {reply for reply in self._replies if reply.request in requests}
        self._replies = self._close_gaps(self._reply_tier, self._replies, gone)

    def _make_room(self, waiting: Collection[Request]) -> int:
        """How many of `waiting` can start."""

        def needs() -> Iterable[tuple[object, int, int]]:
            for each in chain(self.requests, waiting):
                yield each.prompt.ids, len(each.prompt.ids), each.max_new_tokens

        running = len(self._replies)
        here, _ = fill_slots(needs(), self._slots.holds, running)
        most, slots = fill_slots(needs(), self._room.holds, running)
        if most > here and (most == running + len(waiting) or most >= _WORTH_RESIZING * here):
            self._slots, self._replay, here = slots, None, most
            self._prompt_tier.resize(slots.prompts, slots.prompt_tokens)
            self._reply_tier.resize(slots.replies, slots.reply_tokens)
        return here - running

    def _prefill(self, texts: list[Tokens]) -> list[_Prompt]:
        policy, packing, width = self._policy, pack([text.ids for text in texts]), self._slots.prompt_tokens
        places = np.stack([np.pad(path, (0, width - len(path)), mode="edge") for path in packing.paths])
        index = upload(places, policy.device)
        row = FillingRow(KERNELS[policy.attention](packing), self._prompt_tier, len(self._prompts), index)
        hidden = policy(partial(policy.run_packed, packing, row, np.unique(places[:, -1])))
        prompts = [_Prompt(text.ids, end) for text, end in zip(texts, hidden[index[:, -1]], strict=True)]
        self._prompts += prompts
        return prompts

    def _close_gaps(self, tier: Tier, items: list[Item], gone: Collection[Item]) -> list[Item]:
        """The last ones move into the slots of those that go."""
        count = len(items) - len(gone)
        targets = [place for place in range(count) if items[place] in gone]
        sources = [place for place in range(count, len(items)) if items[place] not in gone]
        if targets:
            tier.move(*upload([sources, targets], self._policy.device))
        moved = dict(zip(targets, sources, strict=True))
        return [items[moved.get(place, place)] for place in range(count)]

    def _slots_in_use(self) -> Slots:
        return Slots(
            replies=len(self._replies),
            reply_tokens=max(reply.written for reply in self._replies) + 1,
            prompts=len(self._prompts),
            prompt_tokens=max(len(reply.prompt.ids) for reply in self._replies),
            seats=max(Counter(reply.prompt for reply in self._replies).values()),
        )

    def _table(self, slots: Slots) -> Indices:
        """What `StepRow` reads. A free slot holds a text of one token, and a free seat repeats the first reply."""
        rows, seated = np.zeros((slots.replies, 4), np.int64), np.zeros((slots.prompts, slots.seats), np.int64)
        places, taken = {prompt: place for place, prompt in enumerate(self._prompts)}, [0] * len(self._prompts)
        for row, reply in enumerate(self._replies):
            place = places[reply.prompt]
            rows[row], seated[place, taken[place]] = (reply.written, len(reply.prompt.ids), place, taken[place]), row
            taken[place] += 1
        return np.concatenate([rows.T.flatten(), seated.flatten()])

    def _replayed(self, capture: Capture, tokens: Tensor) -> Tensor:
        table = upload(self._table(self._slots), tokens.device)
        if self._replay is None:
            self._inputs = tokens.new_zeros(self._slots.replies), torch.empty_like(table)
        self._inputs[0][: len(tokens)] = tokens
        self._inputs[1].copy_(table)
        if self._replay is None:  # a step gives the same when it is run again, so capturing may try it out
            self._replay = capture(partial(self._step, self._slots, *self._inputs))
        return self._replay()[: len(tokens)].clone()


def _step(policy: Policy, prompts: Tier, replies: Tier, slots: Slots, tokens: Tensor, table: Tensor) -> Tensor:
    row = StepRow(prompts, replies, slots, table)
    return policy(partial(policy.run_row, tokens, row.positions, row))
