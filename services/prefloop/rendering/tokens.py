"""A text as the model reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Tokens:
    """`ids[:reply_start]` is the prompt and the rest is the reply, with its closing tokens."""

    ids: tuple[int, ...]
    reply_start: int
    type_ids: tuple[int, ...] | None = None
    """An encoder's segment ids, where its tokenizer gives them."""
    prompt_cut: int = 0
    """Tokens taken from the prompt's start to fit the limit."""
    reply_cut: int = 0
    """Tokens taken from the reply's end to fit the limit."""
    escaped: bool = field(default=False, compare=False)
    """Whether a message spelt out a token that opens or closes a turn, which was read as plain text."""
    counted: tuple[Span, ...] = ()
    """Where a reply of several turns has the assistant's own tokens. Without any, all of the reply is its own."""
    earlier: tuple["Tokens", ...] = ()
    """Texts for those of its turns that `ids` holds only in a rewritten form, such as without their reasoning."""

    @property
    def spans(self) -> tuple[Span, ...]:
        """The ids that a policy is trained on, each as (start, end). Nothing predicts a text's very first one."""
        return self.counted or ((max(self.reply_start, 1), len(self.ids)),)

    @property
    def parts(self) -> tuple["Tokens", ...]:
        """All that a policy runs for this reply."""
        return *self.earlier, self

    @property
    def counted_length(self) -> int:
        return sum(end - start for part in self.parts for start, end in part.spans)

    @property
    def reply_length(self) -> int:
        return len(self.ids) - self.reply_start

    @property
    def cut(self) -> int:
        return self.prompt_cut + self.reply_cut


def common_prefix(first: Sequence[Any], second: Sequence[Any]) -> int:
    """The length of what begins both of two lists, two tuples or two strings."""
    low, high = 0, min(len(first), len(second))
    if first[:high] == second[:high]:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
