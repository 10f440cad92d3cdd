"""Choosing how a policy decodes: each faster way must first give the slower one's states, on the device itself."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal, Protocol
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from prefloop.modeling.forward.attention import LayerOptions, PackedRow
from prefloop.modeling.forward.network import KERNELS
from prefloop.modeling.forward.packing import pack
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.forward.probe import ordinary_tokens
from prefloop.modeling.limits import Room
from prefloop.modeling.precision import is_out_of_memory, states_agree, upload
from prefloop.modeling.sampling.cache import Kept
from prefloop.modeling.sampling.graphs import Graphs, waits_for_device
from prefloop.modeling.sampling.plain import PlainDecoder, cache_bytes_per_token
from prefloop.modeling.sampling.requests import Request
from prefloop.modeling.sampling.slots import Capture, SlotDecoder, Step
from prefloop.modeling.sampling.weights import StillWeights
from prefloop.rendering.pretrained import first_sentence
from prefloop.rendering.tokens import Tokens

logger = logging.getLogger(__name__)

_PROBE_ROOM = Room(budget=64, cache_tokens=1024, replies=8)


class Decoder(Protocol):
    """Some replies that grow together. States are [replies, hidden]."""

    @property
    def requests(self) -> list[Request]:
        """Those that are running, in the order of all tokens and states."""

    def admit(self, waiting: Collection[Request], pulse: Callable[[], None]) -> Tensor | None:
        """Start as many as fit, from the first on, behind those running. Returns the states at their prompts' ends."""

    def advance(self, tokens: Tensor) -> Tensor:
        """Append a token to each reply, and return its state."""

    def drop(self, requests: Collection[Request]) -> None:
        """This may change the order of the others."""


@dataclass(frozen=True)
class Decoding:
    way: Literal["graph", "slots", "plain"]
    bytes_per_token: int
    """Of the cache."""
    reason: str = ""
    """Why it is no faster one."""
    fallback: str = ""
    """A sentence, if a faster way should have served and failed its check."""
    kept: tuple[Kept, ...] = ()
    capture: Capture | None = None

    @property
    def message(self) -> str:
        how = {
            "graph": "in fixed slots, with each step replayed as one CUDA graph",
            "slots": "in fixed slots, without a CUDA graph" if self.reason else "in fixed slots",
            "plain": "the plain way, in one padded batch after another",
        }
        return f"Sampling {how[self.way]}{': ' if self.reason else ''}{self.reason}."

    def decoder(self, policy: Policy, room: Room) -> Decoder:
        return PlainDecoder(policy, room) if self.way == "plain" else SlotDecoder(policy, room, self.kept, self.capture)


_CHOSEN: WeakKeyDictionary[Policy, Decoding] = WeakKeyDictionary()


def choose_decoding(policy: Policy) -> Decoding:
    """Decided once for a policy. Under FSDP its weights must be gathered."""
    if policy not in _CHOSEN:
        computed = policy.tokens_computed
        _CHOSEN[policy] = _choose(policy)
        policy.tokens_computed = computed
    return _CHOSEN[policy]


def _choose(policy: Policy) -> Decoding:
    with StillWeights(policy).in_use():
        plain = Decoding("plain", cache_bytes_per_token(policy))
        if not policy.packed:
            return replace(plain, reason=policy.plain_reason)
        if len({weight.device for weight in policy.parameters()}) > 1:
            return replace(plain, reason="the model spans several devices")
        slots = _checked(policy, "Decoding in fixed slots", _try_slots, plain)
        if slots.way == "plain" or policy.device.type != "cuda":
            return slots
        if hasattr(policy, "unshard"):
            return replace(slots, reason="FSDP's hooks cannot be replayed")
        return _checked(policy, "Decoding by a CUDA graph", _try_graph, slots)


def _checked(
    policy: Policy, name: str, attempt: Callable[[Policy, Decoding], Decoding | None], slower: Decoding
) -> Decoding:
    try:
        if faster := attempt(policy, slower):
            return faster
        fault = "its results differ"
    except Exception as error:  # model code and kernels fail in ways of their own
        if is_out_of_memory(error):
            raise
        logger.warning("%s failed on a probe.", name, exc_info=True)
        fault = f"{type(error).__name__}: {first_sentence(error)}".removesuffix(".")
    fallback = f"{name} failed its check on {policy.device.type} ({fault}), so sampling is slower."
    return replace(slower, reason="the faster way failed its check", fallback=fallback)


def _try_slots(policy: Policy, plain: Decoding) -> Decoding | None:
    packing = pack([ordinary_tokens(policy.renderer)[:5]])
    row = _NotingRow(KERNELS[policy.attention](packing))
    policy(lambda: policy.run_packed(packing, row))
    size = sum(each.heads * each.size * each.dtype.itemsize for each in row.kept)
    slots = Decoding("slots", size, kept=tuple(row.kept))
    texts, states = _probe(policy, slots)
    expected = policy(lambda: policy.hidden_states(texts, [range(len(text.ids))[-1:] for text in texts]))
    return slots if states_agree(states, expected, policy.dtype) else None


def _try_graph(policy: Policy, slots: Decoding) -> Decoding | None:
    waits = []

    def watch(step: Step) -> Step:
        step()  # only a first call may wait, to set something up
        waits.append(waits_for_device(step))
        return step

    _, eager = _probe(policy, replace(slots, capture=watch))
    if any(waits):
        return replace(slots, reason="the model's own code reads from the device in each step")
    graph = replace(slots, way="graph", capture=Graphs(policy.device))
    replayed = _probe(policy, graph)[1]
    agree = all(states_agree(replayed, each, policy.dtype) for each in (eager, _probe(policy, slots)[1]))
    return graph if agree else None


def _probe(policy: Policy, decoding: Decoding) -> tuple[list[Tokens], Tensor]:
    """Texts and their last states, from a few steps in which one reply leaves and another prompt takes its slot."""
    decoder, texts, states = decoding.decoder(policy, _PROBE_ROOM), [], []
    words = ordinary_tokens(policy.renderer)
    prompts = [words[:5], words[:5], (words[0], words[5]), words[6:9]]
    ids = {Request(Tokens(prompt, len(prompt)), 0, 8): prompt for prompt in prompts}
    first, *_, late = requests = list(ids)
    for step, joining in enumerate([requests[:-1], [], [late]]):
        decoder.drop([first] if late in joining else [])
        decoder.admit(joining, lambda: None)
        for row, request in enumerate(decoder.requests):
            ids[request] += (words[7 + 3 * step + row],)
            texts.append(Tokens(ids[request], 1))
        states.append(decoder.advance(upload([ids[each][-1] for each in decoder.requests], policy.device)))
    return texts, torch.cat(states)


class _NotingRow:
    def __init__(self, row: PackedRow) -> None:
        self._row = row
        self.kept: list[Kept] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor, options: LayerOptions) -> Tensor:
        self.kept += [Kept(each.shape[1], each.shape[2], each.dtype) for each in (key, value)]
        return self._row.attend(query, key, value, options)
