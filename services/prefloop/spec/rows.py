"""Canonical rows: what every file becomes, and all that training reads."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag

DatasetKind = Literal["pairs", "labels", "prompts"]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: str
    content: str


Prompt = Annotated[
    Annotated[str, Tag("<text>")] | Annotated[list[Message], Tag("<messages>")],
    Discriminator(lambda value: "<messages>" if isinstance(value, list) else "<text>"),
]


class PromptRow(BaseModel):
    prompt: Prompt
    meta: dict[str, Any] = Field(default_factory=dict)


class PairRow(PromptRow):
    chosen: str
    rejected: str
    margin: float | None = None


class LabelRow(PromptRow):
    completion: str
    label: bool


Row = PairRow | LabelRow | PromptRow
ROW_TYPES: dict[DatasetKind, type[Row]] = {"pairs": PairRow, "labels": LabelRow, "prompts": PromptRow}


def prompt_key(prompt: Prompt) -> int:
    """A stable 63-bit identity for a prompt. A string and the same text as one user message are one prompt."""
    turns = [["user", prompt]] if isinstance(prompt, str) else [[turn.role, turn.content] for turn in prompt]
    return int.from_bytes(hashlib.blake2b(json.dumps(turns).encode(), digest_size=8).digest()) >> 1


def replies_of(row: Row) -> tuple[str, ...]:
    if isinstance(row, PairRow):
        return row.chosen, row.rejected
    return (row.completion,) if isinstance(row, LabelRow) else ()
