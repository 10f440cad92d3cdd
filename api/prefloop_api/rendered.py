"""A row of the dry run, as the model will read it."""

from itertools import pairwise
from typing import Any

from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import ScreenedRow
from prefloop.rendering.tokens import Tokens
from prefloop.spec.preview import LengthReport, RenderedText, Stretch
from prefloop.spec.rows import LabelRow

SHOWN_CHARACTERS = 2000
SHOWN_PARTS = 3
"""Of the texts that one reply needs, where the template rewrites earlier turns."""


def rendered_texts(entry: ScreenedRow, report: LengthReport, renderer: Renderer) -> list[RenderedText]:
    names: list[Any] = ["chosen", "rejected"]
    if report.unit == "prompts":
        names = ["prompt"]
    elif len(entry.texts) == 1:
        names = ["undesirable" if isinstance(entry.row, LabelRow) and not entry.row.label else "desirable"]
    return [
        _rendered(name, part, renderer)
        for name, text in zip(names, entry.texts, strict=True)
        for part in text.parts[-SHOWN_PARTS:]
    ]


def _rendered(name: Any, text: Tokens, renderer: Renderer) -> RenderedText:
    def between(start: int, end: int) -> str:
        """Behind some of what precedes it, since a tokenizer may drop the space that starts a text."""
        before, both = (renderer.decode(text.ids[max(start - 4, 0) : stop]) for stop in (start, end))
        return _elide(both[len(before) :] if both.startswith(before) else renderer.decode(text.ids[start:end]))

    edges = pairwise(edge for span in text.counted for edge in span)
    return RenderedText(
        part=name,
        prompt=between(0, text.reply_start),
        reply=between(text.reply_start, len(text.ids)),
        stretches=[Stretch(text=between(*span), counts=place % 2 == 0) for place, span in enumerate(edges)],
        tokens=len(text.ids),
        prompt_cut=text.prompt_cut,
        reply_cut=text.reply_cut,
    )


def _elide(text: str) -> str:
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} […] {text[-half:]}"
