"""How much is computed at once. It imports no torch, so that an estimate follows the same limits as a job."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

ROWS_IN_MEMORY = 2048
"""A pass without gradients is given this many rows at a time."""
ENOUGH_TOKENS = {"cpu": 768}
"""A CPU is at full speed by this many tokens, so a larger micro-batch would only take more memory."""
LOGITS_PER_CHUNK = {"cpu": 1 << 23, "cuda": 1 << 28}
TILE_QUERIES = 128
"""In training on a CPU, the positions whose attention is computed together."""
KEPT_PAIRS_PER_TOKEN = 512
"""There, attention's weights beyond this many for each token and head are computed again for the backward pass."""
GRADIENTS_PER_BUCKET = 1 << 26
TOKENS_PER_TURN = {"cuda": 16}
"""The tokens that are decoded before the host looks which replies have ended. On a CPU it looks after each."""

# A token takes far less memory in the cache, or in a pass without gradients, than in a training pass.
_CACHED_PER_BUDGET = 8
_PADDED_PREFILL_PER_BUDGET = 4
_SEATS_PER_REPLY = 4
_ALIGNED_TOKENS = 8


def chunk_rows(vocabulary: int, device_type: str) -> int:
    """The positions whose logits exist together."""
    return max(LOGITS_PER_CHUNK.get(device_type, LOGITS_PER_CHUNK["cpu"]) // vocabulary, 1)


class Slots(NamedTuple):
    """The shape of a sampler's cache."""

    replies: int
    reply_tokens: int
    prompts: int
    prompt_tokens: int
    seats: int
    """The most replies to one prompt."""

    @property
    def tokens(self) -> int:
        return self.replies * self.reply_tokens + self.prompts * self.prompt_tokens

    def holds(self, other: "Slots") -> bool:
        return all(own >= needed for own, needed in zip(self, other, strict=True))


class Room(NamedTuple):
    """What a sampler may use. A single reply runs even if it needs more."""

    budget: int
    """The tokens of one forward pass."""
    cache_tokens: int
    replies: int

    @classmethod
    def of(cls, budget: int, vocabulary: int, device_type: str) -> "Room":
        return cls(budget, budget * _CACHED_PER_BUDGET, chunk_rows(vocabulary, device_type))

    def holds(self, slots: Slots) -> bool:
        # Attention is computed for every seat, so one large group must not sit among many single replies.
        seated = slots.prompts * slots.seats <= _SEATS_PER_REPLY * max(slots.replies, 32)
        return slots.replies == 1 or (seated and slots.tokens <= self.cache_tokens and slots.replies <= self.replies)

    def padded_rows(self, prompt_tokens: int, new_tokens: int) -> int:
        """The replies that the plain way samples together."""
        read = self.budget * _PADDED_PREFILL_PER_BUDGET // prompt_tokens
        return max(min(self.cache_tokens // (prompt_tokens + new_tokens), self.replies, read), 1)


def fill_slots(
    needs: Iterable[tuple[object, int, int]], fits: Callable[[Slots], bool], at_least: int = 0
) -> tuple[int, Slots]:
    """How many replies fit, from the first on, and in what slots. Each needs (its prompt, that one's length, its own).

    Sizes are rounded up by at most an eighth, so that slots made for some replies also suit the next.
    """
    count, slots, seats = 0, Slots(0, 0, 0, 0, 0), Counter[object]()
    for prompt, prompt_tokens, reply_tokens in needs:
        seats[prompt] += 1
        more = Slots(
            replies=_rounded(count + 1),
            reply_tokens=max(slots.reply_tokens, _rounded(reply_tokens, _ALIGNED_TOKENS)),
            prompts=_rounded(len(seats)),
            prompt_tokens=max(slots.prompt_tokens, _rounded(prompt_tokens, _ALIGNED_TOKENS)),
            seats=max(slots.seats, _rounded(seats[prompt])),
        )
        if count >= at_least and not fits(more):
            break
        count, slots = count + 1, more
    return count, slots


def _rounded(size: int, unit: int = 1) -> int:
    return size + -size % max(1 << size.bit_length() >> 4, unit)


def padded_length(tokens: int) -> int:
    """What FlexAttention pads a packed row's queries, keys and values to, since it compiles for each length.

    1,024, 2,048, 4,096 or 8,192, and from there four lengths for each doubling.
    """
    power = max(1 << (tokens - 1).bit_length(), 1024)
    return power if power <= 8192 else tokens + -tokens % (power // 8)
