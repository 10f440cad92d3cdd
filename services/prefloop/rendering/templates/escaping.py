"""Keeps a message from forging a turn: inside one, the tokens that open and close turns are read as plain text."""

import re
import secrets
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from prefloop.rendering.codec import Codec
from prefloop.rendering.templates.finishing import REASONING_TAG
from prefloop.rendering.tokens import common_prefix

# Digits pass a template's filters unchanged, and no message can hold these. They never reach a model.
_HIDDEN, _GENUINE = (str(10**23 + secrets.randbelow(9 * 10**23)) for _ in range(2))
_PLACEHOLDER = re.compile(_HIDDEN + r"(\d{7})")
_REMOVED = re.compile(r"""(?:split|replace)\(\s*(["'])(.+?)\1""")
_WRITTEN_BY_REPLIES = re.compile(r"think|thought|reason|channel|tool.?(call|response)", re.IGNORECASE)


def find_turn_tokens(tokenizer: Any, codec: Codec, conversations: list[str]) -> dict[str, int]:
    """EOS, and the control tokens that a template wrote in `conversations`, less those of reasoning and tool use."""
    added = tokenizer.added_tokens_decoder
    written = {token for ids in codec.encode(conversations) for token in ids} - {tokenizer.unk_token_id}
    return {
        added[token].content: token
        for token in sorted(written.union([tokenizer.eos_token_id]).intersection(added))
        if (added[token].special or re.search(r"[^\w\s]", added[token].content))
        and not added[token].content.isspace()
        and not _WRITTEN_BY_REPLIES.search(added[token].content)
    }


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


class Escaper:
    """`hide` a message before the template sees it, and `encode` what the template makes of it."""

    def __init__(self, codec: Codec, tokens: Mapping[str, int], template: str) -> None:
        self._codec, self._ids = codec, tokens
        self._turn_ids = frozenset(tokens.values())
        self.tokens = list(tokens)
        self.pattern = any_of(tokens)
        self._tags = tuple(set(REASONING_TAG.findall(template)))
        self._starts = _token_starts(tokens, {*self._tags, *(found[2] for found in _REMOVED.finditer(template))})

    def hide(self, text: str) -> str:
        """Replace the first character of whatever is a turn token, or could be joined into one."""

        def hidden(found: re.Match[str]) -> str:
            return found[0] if text.startswith(self._tags, found.start()) else f"{_HIDDEN}{ord(found[0]):07}"

        return self._starts.sub(hidden, text)

    def hide_within(self, value: Any) -> Any:
        """`hide` every string of a JSON value: a tool's description or a call's arguments could forge a turn too."""
        if isinstance(value, dict):
            return {self.hide_within(key): self.hide_within(one) for key, one in value.items()}
        if isinstance(value, list):
            return list(map(self.hide_within, value))
        return self.hide(value) if isinstance(value, str) else value

    def positions(self, text: str, ids: list[int], places: list[int]) -> list[int]:
        """How many of a text's `ids` lie wholly before each of the characters at `places`.

        A tokenizer starts afresh at a turn token, so only the text since the last one is tokenised again.
        """
        anchors = [found.start() for found in self.pattern.finditer(text)]
        indices = [index for index, token in enumerate(ids) if token in self._turn_ids]
        anchors, indices = ([0, *anchors], [0, *indices]) if len(anchors) == len(indices) else ([0], [0])
        nearest = [bisect_right(anchors, place) - 1 for place in places]
        pieces = self.encode([text[anchors[at] : place] for at, place in zip(nearest, places, strict=True)])
        return [
            indices[at] + common_prefix(piece, ids[indices[at] : indices[at] + len(piece)])
            for at, (piece, _) in zip(nearest, pieces, strict=True)
        ]

    def encode(self, texts: list[str]) -> list[tuple[list[int], bool]]:
        """Each text's ids, and whether a message in it spelt out a turn token."""
        plain = list(map(_restore, texts))
        results = []
        for text, restored, ids in zip(texts, plain, self._codec.encode(plain), strict=True):
            # The ids count too, since a normaliser can make a token of other characters.
            spelt = max(len(self.pattern.findall(restored)), sum(map(self._turn_ids.__contains__, ids)))
            is_escaped = spelt > len(self.pattern.findall(text))
            results.append((self._encode_escaped(text) if is_escaped else ids, is_escaped))
        return results

    def _encode_escaped(self, text: str) -> list[int]:
        if self._codec.backend is None:
            parts = [chr(int(part)) if index % 2 else part for index, part in enumerate(_PLACEHOLDER.split(text))]
            return [token for ids in self._codec.encode(parts) for token in ids]
        text = _restore(self.pattern.sub(lambda found: _GENUINE + found[0], text))
        twin, meanings = self._twin
        (encoding,) = twin.encode_batch_fast([text], add_special_tokens=False)
        return [meant for token in encoding.ids for meant in meanings.get(token, (token,))]

    @cached_property
    def _twin(self) -> tuple[Any, dict[Any, list[int]]]:
        """A tokenizer on the same vocabulary that knows turn tokens only by secret names, and what its ids mean."""
        from tokenizers import AddedToken, Tokenizer

        backend = self._codec.backend
        twin = Tokenizer(backend.model)
        twin.normalizer, twin.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        renamed = {
            token: AddedToken(
                _GENUINE * (added.content in self._ids) + added.content,
                single_word=added.single_word,
                lstrip=added.lstrip,
                rstrip=added.rstrip,
                normalized=added.normalized,
            )
            for token, added in backend.get_added_tokens_decoder().items()
        }
        twin.add_tokens(list(renamed.values()))
        # A SentencePiece vocabulary may hold a turn token as an ordinary piece too.
        spelt = {
            token: [piece.id for character in name for piece in backend.model.tokenize(character)]
            for name, token in self._ids.items()
        }
        return twin, spelt | {twin.token_to_id(added.content): [token] for token, added in renamed.items()}


def _token_starts(tokens: Iterable[str], removable: set[str]) -> re.Pattern[str]:
    """A token's first character, before the rest, or before a part of it and a place where a template may join text."""
    seam = rf"\s*(?:{any_of(removable).pattern}|\Z)"
    rests: dict[str, list[str]] = {}
    for token in tokens:
        rests.setdefault(token[0], []).append(token[1:])
    starts = []
    for first, whole in rests.items():
        parts = any_of({rest[:length] for rest in whole for length in range(1, len(rest))})
        starts.append(f"{re.escape(first)}(?={any_of(whole).pattern}|(?:{parts.pattern})?{seam})")
    return re.compile("|".join(starts) or "(?!)")


def _restore(text: str) -> str:
    return _PLACEHOLDER.sub(lambda found: chr(int(found[1])), text)
