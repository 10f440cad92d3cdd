"""One renderer turns text into ids for training, evaluation, the reward server and the dry run."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from prefloop.rendering import pretrained
from prefloop.rendering.abridging import Abridger, Gap, with_gaps
from prefloop.rendering.codec import Codec, read_frame
from prefloop.rendering.cutting import fit_end, fit_replies, fit_turns
from prefloop.rendering.limits import prompt_limit
from prefloop.rendering.styles import Exchange, PairStyle, PlainStyle
from prefloop.rendering.templates.chat import ChatStyle
from prefloop.rendering.templates.dialect import Feature
from prefloop.rendering.templates.finishing import REASONING_TAG, Finisher
from prefloop.rendering.tokens import Tokens, common_prefix
from prefloop.spec.rows import Completion, Prompt
from prefloop.spec.train import GenerationSpec
from prefloop.storage.manifest import TextFormat

RULES_VERSION = 2
"""Part of every fingerprint. Raise it when the same text starts to give other ids."""


class Renderer:
    """Safe to use from several threads. Input that is too long is cut, and `Tokens.cut` says so."""

    def __init__(
        self,
        tokenizer: Any,
        text_format: TextFormat,
        max_length: int,
        *,
        window: int | None,
        eos_ids: Iterable[int],
        new_token_ids: Iterable[int],
        marker_ids: Iterable[int],
        closing_eos: bool = True,
        is_foreign: bool = False,
        cuts_alone: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self.text_format = text_format
        self.max_length = max_length
        self.window = window
        """The most tokens that the model has positions for, where it sets a bound."""
        self.is_encoder = text_format.mode == "pair"
        self.is_foreign = is_foreign
        """Whether the model is run as its makers left it. A text that is whole then stays as it was sent."""
        self.keeps_transcripts = self.is_foreign and text_format.template is None
        """Such a model has no way of its own to write turns, so it reads `Human:` and `Assistant:` as they stand."""
        self._cuts_alone = cuts_alone
        self.new_token_ids = list(new_token_ids)
        """The tokens that the spec added to the vocabulary."""
        self.trained_token_ids = sorted({*self.new_token_ids, *marker_ids})
        """Those, and its format's tokens, which a base often reserves without learning. Their rows must be trained."""
        self.pad_id: int = _first_id(tokenizer.pad_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id)
        """Fills masked positions. It may equal EOS, so it never shows where a text ends: `len(ids)` does."""
        self._start_id = _first_id(tokenizer.bos_token_id, tokenizer.eos_token_id, self.pad_id)
        self._bos_id = tokenizer.bos_token_id
        self._frame = read_frame(tokenizer, pair=False)
        self._codec = Codec(tokenizer)
        self.anchor = self._codec.encode(["a"])[0]
        """A word to decode ids behind, since SentencePiece drops the space that starts a text."""
        self.reply_markup = ""
        """What the template writes between its generation prompt and a reply's content."""
        stop_ids = {tokenizer.eos_token_id, *eos_ids}
        self._style: ChatStyle | PlainStyle | PairStyle
        if text_format.template is not None:
            self._style = ChatStyle(tokenizer, self._codec, text_format.template, text_format.options)
            self.reply_markup, closing_ids = self._style.around_reply(tokenizer)
            stop_ids.update(closing_ids)
        elif self.is_encoder:
            self._style = PairStyle(tokenizer, self._codec, self._frame)
        else:
            self._style = PlainStyle(tokenizer, self._codec, self._frame, closing_eos=closing_eos)
        size, added = pretrained.vocabulary_size(tokenizer), tokenizer.added_tokens_decoder
        self.stop_ids = frozenset(token for token in stop_ids if token is not None and 0 <= token < size)
        stops = (added[token].content for token in (*self.stop_ids, self.pad_id) if token in added)
        self._finisher = self._style.finisher(stops) if isinstance(self._style, ChatStyle) else None
        self._abridger = Abridger(self._codec, max_length, set(REASONING_TAG.findall(text_format.template or "")))
        rules = [RULES_VERSION, self._codec.digest, tokenizer.special_tokens_map, text_format.model_dump(), max_length]
        rules += [closing_eos, self.keeps_transcripts, cuts_alone]
        self.fingerprint = hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()[:32]

    def encode(
        self, prompt: Prompt, replies: Sequence[Completion], variables: Mapping[str, Any] | None = None
    ) -> list[Tokens]:
        """The whole text for each reply. `variables` are a row's tools and options.

        Where they must be cut, all keep the same end of the prompt, so that training learns nothing from the cut. With
        `cuts_alone` each keeps what fits beside it, so that a score does not depend on the other replies.
        """
        return self.encode_many([Exchange(prompt, replies, variables or {})])[0]

    def encode_many(self, items: Sequence[Exchange | tuple[Any, ...]]) -> list[list[Tokens]]:
        """`encode` for many prompts, in one call to the template and one to the tokenizer."""
        rows = [self._abridged(Exchange(*item)) for item in items]
        encoded = self._style.encode([item for item, _ in rows])
        return [_with_gaps(self._fit(item, texts), gaps) for (item, gaps), texts in zip(rows, encoded, strict=True)]

    def encode_turns(self, item: Exchange, *, keep_start: bool = True) -> list[Tokens]:
        """For a policy: only the assistant's turns of each reply count, each behind what it would be sampled behind.

        Without `keep_start`, the prompt loses its start before a reply loses turns that a label may be about.
        """
        item, gaps = self._abridged(item)
        replies = [self._style.encode_turns(item, reply) for reply in item.replies]
        lead = min(min(self._lead(texts[0].ids), texts[0].reply_start) for texts in replies)
        return _with_gaps(fit_turns(replies, self.max_length, lead=lead, keep_start=keep_start), gaps)

    def _abridged(self, item: Exchange) -> tuple[Exchange, list[Gap]]:
        """With the prompt's gap, and then each reply's."""
        (prompt, gap), replies = self._abridger.prompt(item.prompt), list(map(self._abridger.reply, item.replies))
        return Exchange(prompt, [reply for reply, _ in replies], item.variables), [gap, *(gap for _, gap in replies)]

    def unwritten(
        self, prompt: Prompt, replies: Sequence[Completion], variables: Mapping[str, Any], *, by_turn: bool = False
    ) -> set[Feature]:
        """What these hold and the chat template leaves out, as it does in stock transformers."""
        item = Exchange(prompt, replies, variables)
        return self._style.unwritten(item, by_turn=by_turn) if isinstance(self._style, ChatStyle) else set()

    @property
    def thinks(self) -> bool:
        """Whether the generation prompt leaves a reply to begin with reasoning."""
        return self._finisher is not None and self._finisher.thinks

    def encode_prompt(self, prompt: Prompt, *, limit: int, system: str | None = None) -> Tokens:
        """What a policy continues; never empty. `system` goes before a prompt that has no system message."""
        return self.encode_prompts([Exchange(prompt)], limit=limit, system=system)[0]

    def encode_prompts(self, items: Sequence[Exchange], *, limit: int, system: str | None = None) -> list[Tokens]:
        abridged = list(map(self._abridged, items))
        encoded = self._style.encode_prompts([item for item, _ in abridged], system)
        texts = [text if text.ids else Tokens((self._start_id,), 1) for text in encoded]
        return [
            with_gaps(fit_end(text, limit, lead=min(self._lead(text.ids), limit - 1)), gap)
            for text, (_, (gap, *_)) in zip(texts, abridged, strict=True)
        ]

    def is_conversation(self, text: str) -> bool:
        """Whether a text is in the model's chat template, up to an assistant's turn."""
        return self._finisher is not None and self._finisher.find_last_turn(text) is not None

    def encode_text(self, text: str, *, add_special_tokens: bool, limit: int | None = None) -> Tokens:
        """Text that is already rendered, ended as `encode` ends it; never empty. No special token is added twice.

        A conversation is cut as its prompt and reply would be. Any other text, and any under a `limit` of the
        caller's, loses its start, which counts as `prompt_cut`.
        """
        if self._finisher is not None and (place := self._finisher.find_last_turn(text)) is not None:
            return self._encode_conversation(self._finisher, text, place, add_special_tokens, limit)
        text, gap = self._abridger.text(text)
        text = self._finisher.complete(text) if self._finisher else text
        ids, frame = tuple(self._codec.encode([text])[0]), self._frame
        is_closed = isinstance(self._style, PlainStyle) and not self.is_foreign
        if add_special_tokens or is_closed:
            end = (self.tokenizer.eos_token_id,) if is_closed else frame.tail
            ids = ids if ids[: len(frame.lead)] == frame.lead else frame.lead + ids
            ids = ids if _ends_with(ids[len(frame.lead) :], end) else ids + end
        ids = ids or (self._start_id,)
        lead, tail = self._lead(ids), len(frame.tail) if _ends_with(ids, frame.tail) else 0
        type_ids = None
        if self.is_encoder and frame.types is not None:
            framed = lead == len(frame.lead) and tail == len(frame.tail) and len(ids) >= lead + tail
            type_ids = frame.type_ids(len(ids) - lead - tail) if framed else (0,) * len(ids)
        tokens = Tokens(ids, min(lead, len(ids) - 1), type_ids)
        tokens = fit_end(tokens, min(limit or self.max_length, self.max_length), lead=lead, tail=tail)
        return replace(tokens, prompt_cut=tokens.prompt_cut + gap.tokens(len(ids), tokens.cut))

    def _encode_conversation(
        self, finisher: Finisher, text: str, place: int, add_bos: bool, limit: int | None
    ) -> Tokens:
        (prompt, before), (turn, after) = self._abridger.text(text[:place]), self._abridger.text(text[place:])
        if (add_bos or not self.is_foreign) and not prompt.startswith(finisher.bos):
            prompt = finisher.bos + prompt
        if not (self.is_foreign and finisher.closing and turn.endswith(finisher.closing)):
            turn = finisher.finish(turn)
        ids, *starts = self._codec.encode([prompt + part for part in (turn, *finisher.openings(turn))])
        whole = Tokens(tuple(ids), min(max(common_prefix(start, ids) for start in starts), len(ids) - 1))
        if limit is None:
            return with_gaps(self._fit(Exchange(""), [whole])[0], before, after)
        tokens = self.keep_end(whole, limit)
        missing = before.tokens(whole.reply_start, tokens.cut) + after.tokens(whole.reply_length, tokens.cut)
        return replace(tokens, prompt_cut=tokens.prompt_cut + missing)

    def keep_end(self, text: Tokens, limit: int) -> Tokens:
        return fit_end(text, min(limit, self.max_length), lead=self._lead(text.ids))

    def decode(self, ids: Sequence[int]) -> str:
        """Ids as text, special tokens included."""
        return self._codec.decode(ids)

    def decode_reply(self, prompt_ids: Sequence[int], reply_ids: Sequence[int]) -> str:
        """A sampled reply up to its first stop token, such that `encode` rebuilds the text that the policy wrote."""
        ids = list(itertools.takewhile(lambda token: token not in self.stop_ids, reply_ids))
        if not (anchor := self.reply_anchor(prompt_ids)):
            return self._codec.decode(ids)
        text = self._codec.decode(anchor + ids).removeprefix(self._codec.decode(anchor))
        return text.removeprefix(self.reply_markup)

    def reply_anchor(self, prompt_ids: Sequence[int]) -> list[int]:
        """The `anchor`, unless the reply starts the text. The prompt's last tokens may start inside a character."""
        return [] if len(prompt_ids) <= self._lead(tuple(prompt_ids)) else self.anchor

    def join(self, prompt_of: Tokens, reply_of: Tokens) -> Tokens:
        """One text's prompt followed by another's reply, within the limit: KTO's mismatched completion."""
        prompt_of = prompt_of.parts[0]
        ids = prompt_of.ids[: prompt_of.reply_start] + reply_of.ids[reply_of.reply_start :]
        shift = prompt_of.reply_start - reply_of.reply_start
        counted = tuple((max(start + shift, 1), end + shift) for start, end in reply_of.counted)
        joined = Tokens(ids, prompt_of.reply_start, None, prompt_of.prompt_cut, reply_of.reply_cut, counted=counted)
        return fit_replies([joined], self.max_length, lead=min(self._lead(ids), joined.reply_start))[0]

    def _fit(self, item: Exchange, texts: list[Tokens]) -> list[Tokens]:
        if all(len(text.ids) <= self.max_length for text in texts):
            return texts
        if self._cuts_alone and len(texts) > 1:
            return [self._fit(item, [text])[0] for text in texts]
        if isinstance(self._style, PairStyle):
            frame = self._style.frame(item)
            return fit_replies(texts, self.max_length, lead=len(frame.lead), gap=len(frame.gap), tail=len(frame.tail))
        lead = min(min(self._lead(text.ids), text.reply_start) for text in texts)
        return fit_replies(texts, self.max_length, lead=lead)

    def _lead(self, ids: tuple[int, ...]) -> int:
        """How many tokens at the start are BOS or CLS, which a cut keeps."""
        if self._frame.lead and ids[: len(self._frame.lead)] == self._frame.lead:
            return len(self._frame.lead)
        return int(ids[:1] == (self._bos_id,))


def generation_prompt_limit(generation: GenerationSpec, renderer: Renderer) -> int:
    return prompt_limit(generation, renderer.max_length, renderer.window)


def _with_gaps(texts: list[Tokens], gaps: list[Gap]) -> list[Tokens]:
    return [with_gaps(text, gaps[0], gap) for text, gap in zip(texts, gaps[1:], strict=True)]


def _first_id(*ids: int | None) -> int:
    return next((token for token in ids if token is not None), 0)


def _ends_with(ids: tuple[int, ...], end: tuple[int, ...]) -> bool:
    return ids[max(len(ids) - len(end), 0) :] == end
