"""Conversations to ids through a chat template, which writes everything, special tokens included. Nothing is cut."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from prefloop.errors import ModelError
from prefloop.rendering.codec import Codec
from prefloop.rendering.styles import Exchange, causal_tokens, own_turns, prompt_turns, with_system
from prefloop.rendering.templates.dialect import PROBE_RESULT, Dialect, Feature, features, split_reasoning
from prefloop.rendering.templates.escaping import Escaper, find_turn_tokens
from prefloop.rendering.templates.finishing import PROBE_PROMPT, PROBE_REPLY, Finisher
from prefloop.rendering.templates.sandbox import Chat, TemplateFailed, plain_chat, run_template
from prefloop.rendering.tokens import Span, Tokens, common_prefix
from prefloop.spec.rows import Completion, Message, reply_turns

# Each on its own, since a template may refuse a role.
_PROBE_ROLES = (
    ("user", "assistant"),
    ("user", "assistant", "user"),
    ("system", "user"),
    ("user", "assistant", "tool"),
)
_QUESTION = [("user", PROBE_PROMPT)]
_EXCHANGE = [*_QUESTION, ("assistant", PROBE_REPLY)]


class _Turn(NamedTuple):
    """One of the assistant's turns behind all that precedes it. It begins at the character `start`."""

    text: str
    start: int


def opens_reasoning(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


class ChatStyle:
    def __init__(self, tokenizer: Any, codec: Codec, template: str, options: Mapping[str, Any]) -> None:
        self._codec, self._template = codec, template
        self._variables = {**options, **tokenizer.special_tokens_map}
        self._check()
        self._dialect = Dialect(self._render)
        self._escaper = Escaper(codec, find_turn_tokens(tokenizer, codec, self._probe_conversations()), template)

    def _check(self) -> None:
        remedy = "Correct `model.template` or `model.template_options`, or use another `model.format`."
        try:
            prompt, whole = self._run([plain_chat(_QUESTION, True), plain_chat(_EXCHANGE, False)])
        except TemplateFailed as error:
            message = f"The chat template fails on one user message and its reply: {error.cause}. {remedy}"
            raise ModelError(message, param="model.template", code=error.code) from error
        if PROBE_PROMPT.lower() not in prompt.lower() or PROBE_REPLY.lower() not in whole.lower():
            message = f"The chat template leaves out the prompt or the reply, which it gets as `messages`. {remedy}"
            raise ModelError(message, param="model.template", code=TemplateFailed.code)
        self._generation_prompt = prompt.rpartition(PROBE_PROMPT)[2]
        self._closing = whole.rpartition(PROBE_REPLY)[2]

    def _probe_conversations(self) -> list[str]:
        texts = []
        for roles in _PROBE_ROLES:
            with suppress(TemplateFailed):
                texts.append(self._render(plain_chat([(role, "a") for role in roles], roles[-1] != "assistant")))
        return texts

    def finisher(self, stops: Iterable[str]) -> Finisher:
        """`stops` are the tokens, beside those of turns, that may follow a sampled reply."""
        stops, bos = [*self._escaper.tokens, *stops], self._variables.get("bos_token")
        return Finisher(self._render, self._escaper.pattern, stops, bos)

    def around_reply(self, tokenizer: Any) -> tuple[str, set[int]]:
        """What the template adds within a reply: its markup before the content, and the tokens that end it."""
        (text,) = self.encode([Exchange(PROBE_PROMPT, [PROBE_REPLY])])[0]
        prompt, whole = self._codec.decode(text.ids[: text.reply_start]), self._codec.decode(text.ids)
        before, _, after = whole.removeprefix(prompt).partition(PROBE_REPLY)
        is_markup = before.isspace() or self._escaper.pattern.search(before)
        after_text, after_call = self._next_openers
        ending, call = self._codec.encode([after + after_text, self._dialect.tool_call().rstrip() + after_call])
        (within,) = self._codec.encode([self._dialect.after_reasoning()])  # these end only a part of a reply
        added = tokenizer.added_tokens_decoder
        controls = {token for token in (*ending, *call) if token in added and not added[token].content.isspace()}
        controls.discard(tokenizer.unk_token_id)
        closing = [token for token in ending if token in controls and token not in within]
        return before if is_markup else "", controls.intersection(closing[:1] + call[-1:])

    def unwritten(self, item: Exchange, *, by_turn: bool) -> set[Feature]:
        asked = features([] if isinstance(item.prompt, str) else item.prompt, item.variables) - {"<think> blocks"}
        held = asked | features((turn for reply in item.replies for turn in reply_turns(reply)), {})
        if by_turn and opens_reasoning(self._generation_prompt):  # `encode_turns` then writes it itself
            held -= {"reasoning", "<think> blocks"}
        return held and held - self._dialect.written

    @cached_property
    def _next_openers(self) -> tuple[str, str]:
        """GLM's template closes no turn: a reply, or a tool call, ends with the token that opens the next one."""
        if self._escaper.pattern.search(self._closing):
            return "", ""
        longer = ""
        with suppress(TemplateFailed):
            longer = self._render(plain_chat([*_EXCHANGE, ("user", PROBE_RESULT)], False))
        call, result = self._dialect.tool_call(), self._dialect.tool_call(answered=True)
        gaps = longer.partition(PROBE_REPLY + self._closing)[2], result[len(call) :] if call else ""
        after_text, after_call = (found[0] if (found := self._escaper.pattern.match(gap)) else "" for gap in gaps)
        return after_text, after_call

    def encode_prompts(self, items: Sequence[Exchange], system: str | None) -> list[Tokens]:
        texts = self._run([self._chat(with_system(item, system), None) for item in items])
        return [Tokens(tuple(ids), len(ids), escaped=escaped) for ids, escaped in self._escaper.encode(texts)]

    def encode(self, items: Sequence[Exchange]) -> list[list[Tokens]]:
        texts = self._run([self._chat(item, reply) for item in items for reply in (None, *item.replies)])
        encoded = iter(zip(texts, self._escaper.encode(texts), strict=True))
        groups = [[next(encoded) for _ in range(len(item.replies) + 1)] for item in items]
        strays = [
            index for index, group in enumerate(groups) if not all(text.startswith(group[0][0]) for text, _ in group)
        ]
        openings = dict(zip(strays, self._openings([items[index] for index in strays]), strict=True))
        results = []
        for index, ((_, (prompt, _)), *wholes) in enumerate(groups):
            starts = [prompt, openings[index]] if index in openings else [prompt]
            results.append(
                [
                    causal_tokens(ids, prompt, max(common_prefix(start, ids) for start in starts), escaped=escaped)
                    for _, (ids, escaped) in wholes
                ]
            )
        return results

    def _openings(self, items: list[Exchange]) -> list[list[int]]:
        """The ids before the reply in a finished conversation.

        Some templates write a prompt differently once it is answered: they move the system message, or drop `<think>`.
        The generation prompt alone would then count part of the prompt as reply.
        """
        texts = self._run([self._chat(item, PROBE_REPLY) for item in items])
        return [ids for ids, _ in self._escaper.encode([text.rpartition(PROBE_REPLY)[0] for text in texts])]

    def encode_turns(self, item: Exchange, reply: Completion) -> list[Tokens]:
        """The fewest texts that hold each of the reply's assistant turns as it would be sampled, by their first turns.

        One is enough unless the template rewrites a turn once another follows, as by dropping its reasoning.
        """
        stop = self._escaper.pattern.search(self._closing)
        # Phi-3 ends a conversation's last turn with more than it ends the others with.
        optional = self._closing[stop.end() :] if stop else ""
        # One of Llama's opens a next turn whether or not it is asked to.
        unasked = optional if self._closing == self._generation_prompt and optional.strip() else ""
        turns = [_Turn(text.removesuffix(unasked), start) for text, start in self._turns(item, reply)]
        host_of: dict[str, str] = {}
        for text, _ in reversed(turns):
            needed = text.removesuffix(optional)
            host_of[text] = next((host for host in host_of.values() if host.startswith(needed)), text)
        spans_of: dict[str, list[Span]] = {}
        for text, start in turns:
            spans_of.setdefault(host_of[text], []).append((start, common_prefix(text, host_of[text])))
        texts = []
        for (host, spans), (ids, escaped) in zip(spans_of.items(), self._escaper.encode(list(spans_of)), strict=True):
            places = self._escaper.positions(host, ids, [place for span in spans for place in span])
            counted = tuple((max(start, 1), end) for start, end in zip(places[::2], places[1::2], strict=True))
            texts.append(Tokens(tuple(ids), counted[0][0], escaped=escaped, counted=counted))
        return texts

    def _turns(self, item: Exchange, reply: Completion) -> Iterator[_Turn]:
        turns = reply_turns(reply)
        messages, _, variables = self._chat(item, reply)
        first = len(messages) - len(turns)
        own = [first + place for place in own_turns(turns) or [0]]
        texts = self._run([Chat(messages[: at + done], not done, variables) for at in own for done in (0, 1)])
        for at, asked, answered in zip(own, texts[::2], texts[1::2], strict=True):
            turn = _Turn(answered, len(asked))
            if not answered.startswith(asked):
                turn = self._as_sampled(Chat(messages[:at], False, variables), messages[at], asked, answered)
            yield turn._replace(text=turn.text + self._next_openers["tool_calls" in messages[at]])

    def _as_sampled(self, before: Chat, message: dict[str, Any], asked: str, answered: str) -> _Turn:
        """For a template whose finished turn does not continue its own generation prompt."""
        probe = plain_chat(_EXCHANGE, False).messages
        chats = [Chat([*before.messages, probe[1]], False), Chat(probe[:1], True), Chat(probe, False)]
        opening, header, opened = self._run([chat._replace(variables=before.variables) for chat in chats])
        opening, opened = (text.rpartition(PROBE_REPLY)[0] for text in (opening, opened))
        header, opened = (text.rpartition(PROBE_PROMPT)[2] for text in (header, opened))
        markup = opened.removeprefix(header)  # what the template writes between its generation prompt and the content
        context = opening.removesuffix(markup)
        if opened.startswith(header) and opening.endswith(markup) and answered.startswith(context):
            # It has rewritten earlier turns, as gpt-oss's does after a tool call.
            return _Turn(asked + answered[len(context) :], len(asked))
        if opened.startswith(header) or not answered.startswith(opening):
            return _Turn(answered, max(common_prefix(asked, answered), common_prefix(opening, answered)))
        content = answered[len(opening) :]
        if opens_reasoning(asked) and "</think>" not in content:
            # It has dropped the reasoning that it asked for, as DeepSeek-R1's does. The model must learn to close it.
            reasoning = message.get("reasoning_content") or split_reasoning(message["content"])[0]
            content = reasoning + ("\n</think>\n\n" if asked.endswith("\n") else "</think>") + content.lstrip("\n")
        return _Turn(asked + content, len(asked))

    def _chat(self, item: Exchange, reply: Completion | None) -> Chat:
        turns: list[Message] = prompt_turns(item.prompt) + ([] if reply is None else reply_turns(reply))
        hide = self._escaper.hide_within
        return Chat([hide(self._dialect.message(turn)) for turn in turns], reply is None, hide(dict(item.variables)))

    def _render(self, chat: Chat) -> str:
        return self._run([chat])[0]

    def _run(self, chats: list[Chat]) -> list[str]:
        return run_template(self._template, self._variables, chats)
