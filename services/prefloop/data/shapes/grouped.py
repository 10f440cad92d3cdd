"""The shapes in which rival replies lie in different records, in any order. They are gathered on disk."""

import pickle
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from prefloop.data.identity import template_key
from prefloop.data.limits import Limits
from prefloop.data.records import BadRow, LeftOut, Record, quote
from prefloop.data.shapes.converters import Converter, Outcome, check_ranked_count, ranked_pairs, split_fields
from prefloop.data.shapes.labels_and_winners import spelt_label
from prefloop.data.shapes.messages import read_role
from prefloop.data.shapes.values import as_number, as_text, is_blank, keyword
from prefloop.spec.rows import Completion, Message, PairRow, PromptRow, prompt_key

OASST_FIELDS = ("message_id", "parent_id", "text", "role", "rank", "lang", "deleted", "review_result")
_MAX_TURNS = 1000


@dataclass(frozen=True)
class _Reply:
    line: int
    text: Completion
    rank: float
    meta: Record


class _Grouping(Converter):
    """Holds ranked replies by group in a scratch database, which SQLite deletes even if the process is killed."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE replies (rivals BLOB, reply BLOB)")

    def close(self) -> None:
        self._database.close()

    def _hold(self, rivals: str, reply: _Reply) -> None:
        self._database.execute("INSERT INTO replies VALUES (?, ?)", (_key(rivals), pickle.dumps(reply)))

    def _prompt_of(self, rivals: bytes) -> PromptRow:
        raise NotImplementedError

    def finish(self) -> Iterator[tuple[int, Outcome]]:
        self._database.execute("CREATE INDEX by_rivals ON replies (rivals)")
        held = self._database.execute(
            "SELECT rivals, reply FROM replies JOIN (SELECT rivals, min(rowid) AS first FROM replies GROUP BY rivals) "
            "USING (rivals) ORDER BY first, replies.rowid"
        )
        for rivals, group in groupby(held, key=lambda row: row[0]):
            replies: list[_Reply] = [pickle.loads(row[1]) for row in islice(group, self._limits.ranked_replies + 1)]
            check_ranked_count(len(replies), self._limits)
            try:
                prompt = self._prompt_of(rivals)
                if len(replies) == 1:
                    raise LeftOut("single_reply", "No other ranked reply has the same prompt.")
            except BadRow as fault:
                yield from ((reply.line, fault) for reply in replies)
                continue
            yield from _pairs(prompt, replies)


def _pairs(asked: PromptRow, replies: list[_Reply]) -> Iterator[tuple[int, Outcome]]:
    for pair in ranked_pairs([reply.rank for reply in replies]):
        if isinstance(pair, LeftOut):
            yield replies[0].line, pair
            continue
        chosen, rejected = replies[pair[0]], replies[pair[1]]
        meta: Record = {}
        for name in chosen.meta | rejected.meta:
            won, lost = chosen.meta.get(name), rejected.meta.get(name)
            meta |= {name: won} if won == lost else {f"chosen_{name}": won, f"rejected_{name}": lost}
        yield chosen.line, PairRow(**vars(asked) | {"meta": meta}, chosen=chosen.text, rejected=rejected.text)


def _key(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class RankedRows(_Grouping):
    """One reply a record, with its rank or score among the replies to the same prompt."""

    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._database.execute("CREATE TABLE prompts (rivals BLOB PRIMARY KEY, prompt BLOB)")

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        prompt, (text,) = split_fields(fields, meta, "completion")
        part, sign = ("ranks", 1) if "ranks" in fields else ("scores", -1)
        number = as_number(fields[part], part.removesuffix("s"))
        if number is None:
            raise LeftOut("unranked", "The reply has no rank or score.")
        if not prompt:
            raise BadRow("empty_prompt", "The prompt is empty, so the reply's rivals are unknown.")
        asked = PromptRow(prompt=prompt, **vars(fields["template"]) if "template" in fields else {})
        rivals = f"{prompt_key(prompt)} {hash(template_key(asked))}"
        self._database.execute("INSERT OR IGNORE INTO prompts VALUES (?, ?)", (_key(rivals), pickle.dumps(asked)))
        self._hold(rivals, _Reply(line, text, sign * number, meta))
        return iter(())

    def _prompt_of(self, rivals: bytes) -> PromptRow:
        (held,) = self._database.execute("SELECT prompt FROM prompts WHERE rivals = ?", (rivals,)).fetchone()
        asked: PromptRow = pickle.loads(held)
        return asked


class Oasst(_Grouping):
    """Open Assistant's messages, flat or in trees. Ranked sibling replies make pairs; the path to them is the prompt.

    Each assistant message that is in no pair is counted as skipped. A prompter's message is only ever context.
    """

    def __init__(self, limits: Limits, languages: list[str]) -> None:
        super().__init__(limits)
        self._languages = languages
        self._database.execute("CREATE TABLE messages (id BLOB PRIMARY KEY, parent BLOB, role, text BLOB, deleted)")

    def convert(self, line: int, fields: Record, meta: Record) -> Iterator[Outcome]:
        root = fields.get("tree", fields)
        tree = {"message_tree_id": meta["message_tree_id"]} if "message_tree_id" in meta else {}
        pending: list[tuple[Any, str, str | None]] = [(root, f"#{line}", None)]
        while pending:
            message, place, parent = pending.pop()
            if not isinstance(message, dict):
                yield BadRow("wrong_type", f"{quote(message)} is not a message.")
                continue
            identity = place if is_blank(message.get("message_id")) else _identity(message["message_id"])
            try:
                self._add(line, message, identity, parent, tree)
            except BadRow as fault:
                yield fault
            if isinstance(replies := message.get("replies"), list):
                pending += reversed([(reply, f"{place}.{index}", identity) for index, reply in enumerate(replies)])

    def _add(self, line: int, message: Record, identity: str, parent: str | None, tree: Record) -> None:
        role, text = read_role(message.get("role")), as_text(message.get("text"), "text")
        if parent is None and not is_blank(message.get("parent_id")):
            parent = _identity(message["parent_id"])
        deleted = spelt_label(message.get("deleted")) is True
        row = (_key(identity), parent and _key(parent), role, _key(text), deleted)
        if not self._database.execute("INSERT OR IGNORE INTO messages VALUES (?, ?, ?, ?, ?)", row).rowcount:
            raise LeftOut("repeated_message", f"An earlier message also has the id {quote(identity)}.")
        if role != "assistant":
            return
        check_language(message.get("lang"), self._languages)
        if deleted:
            raise LeftOut("deleted", "The reply is marked as deleted.")
        if spelt_label(message.get("review_result")) is False:
            raise LeftOut("failed_review", "The reply failed its review.")
        if (rank := as_number(message.get("rank"), "rank")) is None:
            raise LeftOut("unranked", "The reply has no rank.")
        if not text.strip():
            raise BadRow("empty_reply", "A reply is empty.")
        known = {name: message[name] for name in ("lang", "message_id") if not is_blank(message.get(name))}
        self._hold(parent or "", _Reply(line, text, rank, tree | known))

    def _prompt_of(self, rivals: bytes) -> PromptRow:
        path: list[Message] = []
        identity: bytes | None = rivals
        while identity is not None:
            query = "SELECT parent, role, text, deleted FROM messages WHERE id = ?"
            found = self._database.execute(query, (identity,)).fetchone()
            if found is None or len(path) == _MAX_TURNS:
                raise BadRow("missing_parent", "The messages above the reply do not lead back to a first prompt.")
            identity, role, text, deleted = found
            if deleted:
                raise LeftOut("deleted", "A message above the reply is marked as deleted.")
            path.append(Message(role=role, content=text.decode(errors="surrogatepass")))
        return PromptRow(prompt=path[::-1])


def _identity(value: Any) -> str:
    """pandas turns a column of whole numbers with a gap in it, as `parent_id` has, into 1.0, 2.0, …"""
    return str(value).strip().removesuffix(".0")


def check_language(value: Any, languages: list[str]) -> None:
    """`pt` also takes `pt-BR`."""
    if languages:
        spellings = {keyword(value), keyword(str(value).replace("_", "-").split("-")[0])}
        if spellings.isdisjoint(map(keyword, languages)):
            raise LeftOut("other_language", f"Its language is {quote(value)}.")
