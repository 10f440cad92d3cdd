"""Fitting the texts of one prompt into a length limit."""

from collections.abc import Sequence
from dataclasses import replace

from prefloop.errors import InvalidInput
from prefloop.rendering.tokens import Tokens


def fit_replies(texts: list[Tokens], limit: int, *, lead: int, gap: int = 0, tail: int = 0) -> list[Tokens]:
    """Cut the prompt's start, by the same amount in every text, and then the end of any reply that still overflows.

    The first `lead` tokens, the `gap` tokens before the reply and the last `tail` tokens are never cut. A reply that
    fits beside one token of the prompt stays whole. Where a reply must be cut anyway, the prompt keeps up to a quarter
    of the limit, so that what is left is still an answer to something.
    """
    if all(len(text.ids) <= limit for text in texts):
        return texts
    shared = min(text.reply_start for text in texts)
    prompt_length = max(shared - lead - gap, 0)
    least = min(prompt_length, 1)
    _require_room(limit, lead + least + gap + 1 + tail)
    rooms = [limit - (len(text.ids) - prompt_length) for text in texts]
    kept = min(room if room >= least else max((limit - lead - gap - tail) // 4, least) for room in rooms)
    prompt_cut = max(prompt_length - kept, 0)
    return [_cut(text, lead, prompt_cut, max(len(text.ids) - prompt_cut - limit, 0), tail) for text in texts]


def fit_turns(replies: list[list[Tokens]], limit: int, *, lead: int, keep_start: bool) -> list[Tokens]:
    """Each reply as one `Tokens`, from the texts that hold its turns.

    The prompt is cut as for any replies or, with `keep_start`, as if each ended with its first turn. What then lies
    beyond the limit is lost.
    """
    lengths = [texts[0].spans[0][1] if keep_start else max(len(text.ids) for text in texts) for texts in replies]
    outlines = [Tokens((0,) * size, texts[0].reply_start) for texts, size in zip(replies, lengths, strict=True)]
    fitted = []
    for texts, outline in zip(replies, fit_replies(outlines, limit, lead=lead), strict=True):
        kept, escaped = [], any(text.escaped for text in texts)
        for text in texts:
            prompt_cut = min(outline.prompt_cut, max(text.reply_start - lead - 1, 0))
            if ends := [min(end, limit + prompt_cut) for start, end in text.spans if start < limit + prompt_cut]:
                kept.append(_cut(text, lead, prompt_cut, len(text.ids) - ends[-1], 0))
        overflow = max(max(len(text.ids) for text in texts) - outline.prompt_cut - limit, 0)
        # What the last text lacks of the longest, so that its length and its cuts add up to that.
        reply_cut = overflow and overflow + limit - len(kept[-1].ids)
        *earlier, last = kept
        fitted.append(
            replace(last, prompt_cut=outline.prompt_cut, reply_cut=reply_cut, escaped=escaped, earlier=tuple(earlier))
        )
    return fitted


def fit_end(text: Tokens, limit: int, *, lead: int, tail: int = 0) -> Tokens:
    """Keep the end of a text that has no known reply."""
    if len(text.ids) <= limit:
        return text
    _require_room(limit, lead + 1 + tail)
    return _cut(text, lead, len(text.ids) - limit, 0, tail)


def _require_room(limit: int, needed: int) -> None:
    if limit < needed:
        raise InvalidInput(f"A limit of {limit} tokens leaves no room for text. Raise it to at least {needed}.")


def _cut(text: Tokens, lead: int, prompt_cut: int, reply_cut: int, tail: int) -> Tokens:
    def remaining(values: Sequence[int]) -> tuple[int, ...]:
        end = len(values) - tail
        return (*values[:lead], *values[lead + prompt_cut : end - reply_cut], *values[end:])

    ids = remaining(text.ids)
    spans = ((start - prompt_cut, min(end - prompt_cut, len(ids))) for start, end in text.counted)
    return Tokens(
        ids=ids,
        reply_start=min(max(text.reply_start - prompt_cut, lead), len(ids)),
        type_ids=None if text.type_ids is None else remaining(text.type_ids),
        prompt_cut=text.prompt_cut + prompt_cut,
        reply_cut=text.reply_cut + reply_cut,
        escaped=text.escaped,
        counted=tuple((start, end) for start, end in spans if start < end),
    )
