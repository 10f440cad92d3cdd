"""What is scored, whichever route it came by, and how it becomes token ids."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from prefloop.data.shapes.messages import usual_role
from prefloop.data.shapes.transcripts import is_strict_transcript
from prefloop.data.shapes.turns import read_pair
from prefloop.errors import InvalidInput
from prefloop.rendering.tokens import Tokens
from prefloop.spec.rows import Completion, Message, Prompt, as_completion
from prefloop.spec.scoring import MessagesInput, PairInput, ScoreInput

if TYPE_CHECKING:
    from prefloop.rendering.renderer import Renderer

# A message with no content still costs the template's markers.
_CHARACTERS_PER_TURN = 16
_CHUNK_INPUTS = 32
_CHUNK_CHARACTERS = 100_000


@dataclass(frozen=True, slots=True)
class Pair:
    prompt: Prompt
    response: Completion
    variables: Mapping[str, Any]
    """Tools and options, for the chat template."""
    limit: int | None = None
    """That of the `Prerendered` transcript which this was made from."""

    @property
    def characters(self) -> int:
        return _characters(self.prompt) + _characters(self.response) + _json_characters(self.variables)


def _characters(part: Prompt | Completion) -> int:
    if isinstance(part, str):
        return len(part)
    texts = (
        text
        for turn in part
        for text in (turn.role, turn.content, turn.reasoning_content, turn.tool_call_id, turn.name)
    )
    return sum(map(len, filter(None, texts))) + sum(
        _CHARACTERS_PER_TURN + _json_characters(turn.tool_calls) for turn in part
    )


def _json_characters(value: Any) -> int:
    return len(json.dumps(value, ensure_ascii=False)) if value else 0


@dataclass(frozen=True, slots=True)
class Prerendered:
    """Text that is already rendered."""

    text: str
    add_special_tokens: bool | None = None
    """Whether a foreign causal model gets those that are missing. None: unless a chat template writes them."""
    limit: int | None = None
    """A length limit below the model's own."""

    @property
    def characters(self) -> int:
        return len(self.text)


Input = Pair | Prerendered


class Encoded(NamedTuple):
    texts: list[Tokens]
    unwritten: int
    """How many of the inputs hold something that the chat template leaves out."""


def from_wire(item: ScoreInput, param: str) -> Input:
    if isinstance(item, PairInput):
        return Pair(item.prompt, checked_reply(item.response, f"{param}.response"), item.variables)
    if isinstance(item, MessagesInput):
        return from_messages(item.messages, item.variables, f"{param}.messages")
    return Prerendered(item.text)


def from_messages(messages: list[Message], variables: Mapping[str, Any], param: str) -> Pair:
    *prompt, last = messages
    if usual_role(last.role) != "assistant":
        raise InvalidInput(
            f"{param}: The last message is the one scored, so its role must be `assistant`, not {last.role[:50]!a}. "
            "Add the reply, or send the text alone.",
            param=param,
        )
    return Pair(prompt, checked_reply([last], param), variables)


def checked_reply(reply: Completion, param: str) -> Completion:
    """In the form that an upload stores it in."""
    if isinstance(reply, str):
        return reply
    turns = [turn.model_copy(update={"role": usual_role(turn.role)}) for turn in reply]
    if not turns or {turns[0].role, turns[-1].role} != {"assistant"}:
        raise InvalidInput(
            f"{param}: A response's messages must begin and end with the assistant's. Move earlier ones to the "
            "prompt, and remove later ones.",
            param=param,
        )
    return as_completion(turns)


def chunks(inputs: Sequence[Input]) -> Iterator[slice]:
    """A big request is tokenised in parts, which bounds its memory and lets small ones get a thread in between."""
    start = characters = 0
    for end, item in enumerate(inputs, 1):
        characters += item.characters
        if end - start == _CHUNK_INPUTS or characters >= _CHUNK_CHARACTERS or end == len(inputs):
            yield slice(start, end)
            start, characters = end, 0


def encode(renderer: Renderer, inputs: Sequence[Input], *, field: str, start: int, truncate: bool) -> Encoded:
    """Each input as it would be encoded alone. Errors call the first one `field.start`."""
    inputs = [_as_uploaded(renderer, item) for item in inputs]
    try:
        texts = _encode_together(renderer, inputs)
    except InvalidInput:
        texts = [_encode_alone(renderer, item, f"{field}.{index}") for index, item in enumerate(inputs, start)]
    for index, text in enumerate(texts, start):
        if text.cut and not truncate:
            raise InvalidInput(
                f"{field}.{index}: This has {len(text.ids) + text.cut:,} tokens, and the model reads at most "
                f"{renderer.max_length:,}. Shorten it, or set `truncate` to true (on a compatible route, add "
                "?truncate=true to the URL).",
                param=f"{field}.{index}",
                code="input_too_long",
            )
    pairs = (item for item in inputs if isinstance(item, Pair))
    return Encoded(texts, sum(bool(renderer.unwritten(pair.prompt, [pair.response], pair.variables)) for pair in pairs))


def _as_uploaded(renderer: Renderer, item: Input) -> Input:
    """An upload makes messages of a `Human:` transcript, and those are what a model that was trained here has seen."""
    if isinstance(item, Pair):
        is_kept = renderer.keeps_transcripts and isinstance(item.prompt, str)
        return item if is_kept else Pair(*read_pair(item.prompt, item.response), item.variables)
    bos, eos = renderer.tokenizer.bos_token or "", renderer.tokenizer.eos_token or ""
    if renderer.is_foreign or renderer.is_conversation(item.text):
        return item
    text = item.text.removeprefix(bos)
    return Pair(*read_pair("", text.removesuffix(eos)), {}, item.limit) if is_strict_transcript(text) else item


def _encode_together(renderer: Renderer, inputs: Sequence[Input]) -> list[Tokens]:
    pairs = iter(_encode_pairs(renderer, [item for item in inputs if isinstance(item, Pair)]))
    return [next(pairs) if isinstance(item, Pair) else _encode_text(renderer, item) for item in inputs]


def _encode_alone(renderer: Renderer, item: Input, param: str) -> Tokens:
    try:
        return _encode_together(renderer, [item])[0]
    except InvalidInput as error:
        raise InvalidInput(f"{param}: {error.message}", param=param, code=error.code) from error


def _encode_pairs(renderer: Renderer, pairs: Sequence[Pair]) -> list[Tokens]:
    if not pairs:
        return []
    runs = [list(run) for _, run in groupby(pairs, _context)]
    items = [(run[0].prompt, [pair.response for pair in run], run[0].variables) for run in runs]
    texts = zip(pairs, chain.from_iterable(renderer.encode_many(items)), strict=True)
    return [renderer.keep_end(text, pair.limit) if pair.limit else text for pair, text in texts]


def _context(pair: Pair) -> tuple[Prompt, str]:
    """Objects that are equal may still be written differently: in another order, or with 1.0 for 1."""
    calls = [] if isinstance(pair.prompt, str) else [turn.tool_calls for turn in pair.prompt]
    return pair.prompt, repr((pair.variables, calls))


def _encode_text(renderer: Renderer, item: Prerendered) -> Tokens:
    add = renderer.text_format.mode != "chat" if item.add_special_tokens is None else item.add_special_tokens
    # An encoder is read at its first special token, which no policy's template writes.
    return renderer.encode_text(item.text, add_special_tokens=add or renderer.is_encoder, limit=item.limit)
