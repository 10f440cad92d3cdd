"""Keys and values in fixed slots, and attention over them.

A prompt has one slot, however many replies continue it, and each reply has one for its own tokens:

    prompts   [ P ····· ] [ Q ······· ]
    replies   [ a ·· ] [ b · ] [ c ··· ]        a and b see P, and c sees Q

The replies to a prompt take seats beside each other, so that its keys are read once for all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from prefloop.modeling.forward.attention import LayerOptions, PackedRow
from prefloop.modeling.limits import Slots


class Kept(NamedTuple):
    """What one layer keeps of a token, as its keys or as its values."""

    heads: int
    size: int
    dtype: torch.dtype


class Tier:
    """The slots of all prompts, or of all replies. Those in use come first."""

    def __init__(self, kept: Sequence[Kept], device: torch.device) -> None:
        self.states = [torch.zeros(0, each.heads, 0, each.size, dtype=each.dtype, device=device) for each in kept]
        """[slots, heads, tokens, size]: the first layer's keys, its values, the second layer's keys, and so on."""

    def resize(self, slots: int, tokens: int) -> None:
        """One tensor at a time, so that two whole caches never exist."""
        for place, old in enumerate(self.states):
            part = old[:slots, :, :tokens]
            self.states[place] = new = old.new_zeros(slots, old.shape[1], tokens, old.shape[3])
            new[: len(part), :, : part.shape[2]] = part

    def move(self, sources: Tensor, targets: Tensor) -> None:
        for states in self.states:
            states.index_copy_(0, targets, states.index_select(0, sources))

    def clear(self, start: int, end: int) -> None:
        """A mask hides an earlier reply's numbers, but would not hide its NaNs."""
        for states in self.states:
            states[start:end].zero_()


class FillingRow:
    """A packed row of prompts, whose keys and values go to their slots as each layer attends."""

    def __init__(self, row: PackedRow, prompts: Tier, first: int, places: Tensor) -> None:
        """`places` says where in the row each token of each prompt lies: [prompts, tokens of a slot]."""
        self._row, self._states, self._first, self._places = row, iter(prompts.states), first, places

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        for new in (key, value):
            dealt = new.index_select(0, self._places.flatten()).unflatten(0, self._places.shape)
            next(self._states)[self._first : self._first + len(dealt)] = dealt.transpose(1, 2)
        return self._row.attend(query, key, value, options)


class StepRow:
    """The newest token of each reply. Nothing here is read on the host, and every shape follows from `slots`."""

    def __init__(self, prompts: Tier, replies: Tier, slots: Slots, table: Tensor) -> None:
        """`table` has each reply's tokens so far, prompt length, prompt slot and seat, and then each seat's reply."""
        self._slots, self._states = slots, zip(prompts.states, replies.states, strict=True)
        self._written, self._prompt_length, self._prompt, self._seat = table[: 4 * slots.replies].view(4, -1, 1)
        self._seated = table[4 * slots.replies :].view(slots.prompts, 1, slots.seats)
        self.positions = (self._prompt_length + self._written)[:, 0]
        self._place = self._written.view(-1, 1, 1, 1)
        self._masks: dict[int | None, Tensor] = {}
        self._indices: dict[int, tuple[Tensor, Tensor]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        (prompt_keys, own_keys), (prompt_values, own_values) = self._store(key), self._store(value)
        rows, heads, size = key.shape
        to_seats, to_rows = self._seating(heads)
        queries = query.reshape(rows * heads, -1, size)

        def seated(states: Tensor) -> Tensor:
            return states.index_select(0, to_seats).view(prompt_keys.shape[0], -1, states.shape[2])

        def unseated(states: Tensor) -> Tensor:
            return states.view(to_seats.shape[0], -1, states.shape[2]).index_select(0, to_rows)

        scores = torch.cat([unseated(_scores(seated(queries), prompt_keys)), _scores(queries, own_keys)], 2)
        scores, scale = scores.view(rows, heads, *scores.shape[1:]), options.scale or size**-0.5
        if options.softcap:
            scores, scale = scores.mul_(scale / options.softcap).tanh_(), options.softcap
        weights = self._mask(options.window).add(scores, alpha=scale).softmax(3).flatten(0, 1).to(value.dtype)
        on_prompt, on_own = weights.tensor_split([self._slots.prompt_tokens], 2)
        output = unseated(torch.bmm(seated(on_prompt), prompt_values)).baddbmm_(on_own, own_values)
        return output.view(rows, -1, value.shape[2])

    def _store(self, new: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the prompts' states and the replies', each [slots × heads, tokens, size]."""
        (prompts, replies), slots, (_, heads, size) = next(self._states), self._slots, new.shape
        new = new.unsqueeze(2)
        replies.scatter_(2, self._place.expand_as(new), new)
        # One call each, where slicing and flattening take four: for few rows, calls are most of attention's time.
        return (
            prompts.as_strided((slots.prompts * heads, slots.prompt_tokens, size), prompts.stride()[1:]),
            replies.as_strided((slots.replies * heads, slots.reply_tokens, size), replies.stride()[1:]),
        )

    def _seating(self, heads: int) -> tuple[Tensor, Tensor]:
        """Indices from [replies, heads] to [prompts, heads, seats], and back."""
        if heads not in self._indices:
            head = torch.arange(heads, device=self.positions.device)
            to_rows = (self._prompt * heads + head) * self._slots.seats + self._seat
            self._indices[heads] = (self._seated * heads + head[:, None]).flatten(), to_rows.flatten()
        return self._indices[heads]

    def _mask(self, window: int | None) -> Tensor:
        """[replies, 1, 1, the prompt's tokens and then the reply's], to be added."""
        if window not in self._masks:
            device, slots = self.positions.device, self._slots
            prompt, own = (torch.arange(tokens, device=device) for tokens in (slots.prompt_tokens, slots.reply_tokens))
            back = self.positions[:, None] - prompt
            back = torch.cat([back.masked_fill(prompt >= self._prompt_length, -1), self._written - own], 1)
            hidden = (back < 0) | (back >= window) if window else back < 0
            self._masks[window] = torch.zeros(hidden.shape, device=device).masked_fill_(hidden, -torch.inf)[
                :, None, None
            ]
        return self._masks[window]


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    """In float32, as in a fused kernel: some models' scores run into the thousands, where bfloat16 steps by 8."""
    if queries.is_cuda and queries.dtype != torch.float32:
        return torch.bmm(queries, keys.mT, out_dtype=torch.float32)
    return torch.bmm(queries.float(), keys.float().mT)
