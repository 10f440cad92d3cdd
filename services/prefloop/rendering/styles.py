"""How a prompt and its replies become ids without a chat template: plain, or as a text pair. Nothing is cut here."""

import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from prefloop.errors import ModelError
from prefloop.rendering.codec import Codec, Frame, read_frame
from prefloop.rendering.tokens import Tokens, common_prefix
from prefloop.spec.rows import Completion, Message, Prompt, message_text, reply_text, reply_turns

_NO_POLICY = "This model is an encoder, which cannot generate text. Use a causal language model."


class Exchange(NamedTuple):
    prompt: Prompt
    replies: Sequence[Completion] = ()
    variables: Mapping[str, Any] = MappingProxyType({})
    """A row's `tools`, and its options for the chat template."""


def prompt_text(prompt: Prompt) -> str:
    """A prompt as plain text. One user message is its content, as for a string; more become a transcript."""
    if isinstance(prompt, str):
        return prompt
    if not needs_transcript(prompt):
        return prompt[0].content if prompt else ""
    return "\n\n".join(f"{message.role.capitalize()}: {message_text(message)}" for message in prompt)


def needs_transcript(prompt: Prompt) -> bool:
    return not isinstance(prompt, str) and [message.role for message in prompt] not in ([], ["user"])


def prompt_turns(prompt: Prompt) -> list[Message]:
    return [Message(role="user", content=prompt_text(prompt))] if isinstance(prompt, str) or not prompt else prompt


def own_turns(turns: list[Message]) -> list[int]:
    """Where the assistant has said something. An empty turn in a log is a fault, and nothing to learn."""
    return [at for at, turn in enumerate(turns) if turn.role == "assistant" and message_text(turn).strip()]


def with_system(item: Exchange, system: str | None) -> Exchange:
    if not system or any(turn.role == "system" for turn in prompt_turns(item.prompt)):
        return item
    return item._replace(prompt=[Message(role="system", content=system), *prompt_turns(item.prompt)])


def with_tools(item: Exchange) -> Prompt:
    """The prompt, with its tools as the first turn of a transcript."""
    if not (tools := item.variables.get("tools")):
        return item.prompt
    return [Message(role="tools", content=json.dumps(tools, ensure_ascii=False)), *prompt_turns(item.prompt)]


def causal_tokens(ids: list[int], prompt: list[int], common: int, *, escaped: bool = False) -> Tokens:
    # A one-token prompt may merge with the reply's start. That token is then the prompt: nothing predicts it.
    return Tokens(tuple(ids), min(max(common, 1 if prompt else 0), max(len(ids) - 1, 0)), escaped=escaped)


class PlainStyle:
    """The tokenizer's BOS if it adds one, the prompt, the reply and one EOS.

    Without `closing_eos`, the text ends as the tokenizer itself ends it.
    """

    def __init__(self, tokenizer: Any, codec: Codec, frame: Frame, *, closing_eos: bool) -> None:
        self._codec, self._lead = codec, list(frame.lead)
        self._eos_id = tokenizer.eos_token_id
        self._adds_eos = closing_eos or frame.tail == (self._eos_id,)

    def encode_prompts(self, items: Sequence[Exchange], system: str | None) -> list[Tokens]:
        texts = [
            f"{system}\n\n{prompt_text(item.prompt)}"
            if system and not needs_transcript(with_tools(item))
            else self._body(with_system(item, system), None)
            for item in items
        ]
        return [Tokens(tuple(ids), len(ids)) for ids in map(self._led, self._codec.encode(texts))]

    def encode(self, items: Sequence[Exchange]) -> list[list[Tokens]]:
        texts = [self._body(item, reply) for item in items for reply in (None, *item.replies)]
        encoded = map(self._led, self._codec.encode(texts))
        results = []
        for item in items:
            prompt = next(encoded)
            results.append([self._closed(next(encoded), prompt) for _ in item.replies])
        return results

    def encode_turns(self, item: Exchange, reply: Completion) -> list[Tokens]:
        """A text for each of the reply's assistant turns, since only a text's last turn has an EOS."""
        prompt, turns = prompt_turns(item.prompt), reply_turns(reply)
        items = [Exchange(prompt + turns[:at], [turns[at : at + 1]], item.variables) for at in own_turns(turns) or [0]]
        return [text for (text,) in self.encode(items)]

    def _body(self, item: Exchange, reply: Completion | None) -> str:
        prompt, text = with_tools(item), reply_text(reply or "")
        if not needs_transcript(prompt):
            return prompt_text(prompt) + text
        space = " " if text and not text[0].isspace() else ""
        return f"{prompt_text(prompt)}\n\nAssistant:{space}{text}"

    def _led(self, ids: list[int]) -> list[int]:
        return ids if ids[: len(self._lead)] == self._lead else self._lead + ids

    def _closed(self, ids: list[int], prompt: list[int]) -> Tokens:
        common = common_prefix(prompt, ids)
        if not ids or (self._adds_eos and (common == len(ids) or ids[-1] != self._eos_id)):
            ids = [*ids, self._eos_id]
        return causal_tokens(ids, prompt, common)


class PairStyle:
    """An encoder's text pair. Without a prompt the reply is a single text, as a classifier of whole texts reads it."""

    def __init__(self, tokenizer: Any, codec: Codec, frame: Frame) -> None:
        self._codec, self._single = codec, frame
        self._pair = read_frame(tokenizer, pair=True)

    def frame(self, item: Exchange) -> Frame:
        return self._pair if prompt_text(with_tools(item)) else self._single

    def encode_prompts(self, items: Sequence[Exchange], system: str | None) -> list[Tokens]:
        raise ModelError(_NO_POLICY)

    def encode_turns(self, item: Exchange, reply: Completion) -> list[Tokens]:
        raise ModelError(_NO_POLICY)

    def encode(self, items: Sequence[Exchange]) -> list[list[Tokens]]:
        # A tokenizer reads the two texts of a pair apart, so each prompt is needed only once.
        texts = [text for item in items for text in (prompt_text(with_tools(item)), *map(reply_text, item.replies))]
        encoded = iter(self._codec.encode(texts))
        results = []
        for item in items:
            first, frame = next(encoded), self.frame(item)
            results.append([self._tokens(frame, first, next(encoded)) for _ in item.replies])
        return results

    def _tokens(self, frame: Frame, prompt: list[int], reply: list[int]) -> Tokens:
        if frame is self._single:
            return Tokens(frame.ids(reply), len(frame.lead), frame.type_ids(len(reply)))
        reply_start = len(frame.lead) + len(prompt) + len(frame.gap)
        return Tokens(frame.ids(prompt, reply), reply_start, frame.type_ids(len(prompt), len(reply)))
