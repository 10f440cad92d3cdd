"""From a post to a canonical row, by an upload's own readers. What an upload would leave out is refused here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from prefloop.data.identity import reply_key
from prefloop.data.limits import DEFAULT_LIMITS
from prefloop.data.records import BadRow, Record, quote
from prefloop.data.shapes import turns
from prefloop.data.shapes.labels_and_winners import spelt_label
from prefloop.data.shapes.tools import TemplateReader
from prefloop.errors import DataError, PrefloopError
from prefloop.jobs.feedback.collections import add_rows
from prefloop.jobs.store import Store
from prefloop.spec.feedback import FeedbackPost, FeedbackRow
from prefloop.spec.rows import Completion, LabelRow, PairRow, Prompt, reply_turns


def store_posts(
    store: Store, collection: str, posts: Sequence[tuple[FeedbackPost, str | None]]
) -> list[FeedbackRow | PrefloopError]:
    """In one transaction. Each post comes with its idempotency key, and gets its row or its refusal."""
    outcomes: dict[int, FeedbackRow | PrefloopError] = {}
    rows = {}
    for place, (post, key) in enumerate(posts):
        try:
            rows[place] = read_post(post), key
        except PrefloopError as error:
            outcomes[place] = error
    if rows:
        with store.database.write_own_rows() as connection:
            outcomes |= zip(rows, add_rows(connection, collection, list(rows.values())), strict=True)
    return [outcomes[place] for place in range(len(posts))]


def read_post(post: FeedbackPost) -> PairRow | LabelRow:
    fields = {name: value for name, value in post if value is not None}
    for name, value in fields.items():
        if DEFAULT_LIMITS.is_too_deep([value]):
            raise _refusal(name, f"It has lists or objects over {DEFAULT_LIMITS.nesting} deep. Flatten it.")
    meta = dict(post.meta or {})
    with _reading("tools"):
        parts = {part: part for part in ("tools", "chat_template_kwargs")}
        template = TemplateReader(parts, set(), "prompt").take(fields, {}, {})
    shared = {"meta": meta, **dict(template or ())}
    if post.completion is not None:
        prompt, (completion,) = _split(fields, meta, "completion")
        return LabelRow(prompt=prompt, completion=completion, label=_label(post.label), **shared)
    prompt, (chosen, rejected) = _split(fields, meta, "chosen", "rejected")
    if reply_key(chosen) == reply_key(rejected):
        raise _refusal("rejected", "It is the same as `chosen`, so the pair teaches nothing. Leave a tie out.")
    return PairRow(prompt=prompt, chosen=chosen, rejected=rejected, margin=post.margin, **shared)


def _split(fields: Record, meta: Record, *parts: str) -> tuple[Prompt, list[Completion]]:
    """Each field is first read alone, so that an error can name it."""
    with _reading("prompt"):
        turns.read_prompt(fields)
    replies = []
    for part in parts:
        with _reading(part):
            replies.append(turns.read_reply(fields[part], part))
        if [turn.role for turn in reply_turns(replies[-1])[-1:]] != ["assistant"]:
            raise _refusal(part, "Give the reply as text, or as messages that end with the assistant's.")
    with _reading(parts[-1]):
        prompt, own = turns.split_replies(fields, replies, meta)
    for part, reply in zip(parts, own, strict=True):
        if turns.is_empty_reply(reply):
            raise _refusal(part, "The reply is empty. Give its text, or leave the row out.")
    return prompt, own


def _label(value: object) -> bool:
    if (label := spelt_label(value)) is None:
        raise _refusal("label", f"{quote(value)} is neither good nor bad. Use true/false, 1/0, 1/-1 or up/down.")
    return label


@contextmanager
def _reading(field: str) -> Iterator[None]:
    try:
        yield
    except BadRow as fault:
        raise _refusal(field, fault.detail) from None


def _refusal(field: str, message: str) -> DataError:
    return DataError(f"{field}: {message}", param=field)
