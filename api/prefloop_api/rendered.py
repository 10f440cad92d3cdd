"""A row of the dry run, as the model will read it."""

from typing import Any

from prefloop.rendering.renderer import Renderer
from prefloop.rendering.screening import ScreenedRow
from prefloop.spec.preview import LengthReport, RenderedText
from prefloop.spec.rows import LabelRow

SHOWN_CHARACTERS = 2000


def rendered_texts(entry: ScreenedRow, report: LengthReport, renderer: Renderer) -> list[RenderedText]:
    parts: list[Any] = ["chosen", "rejected"]
    if report.unit == "prompts":
        parts = ["prompt"]
    elif isinstance(entry.row, LabelRow):
        parts = ["desirable" if entry.row.label else "undesirable"]
    texts = []
    for part, text in zip(parts, entry.texts, strict=True):
        whole, prompt = renderer.decode(text.ids), renderer.decode(text.ids[: text.reply_start])
        reply = whole[len(prompt) :] if whole.startswith(prompt) else renderer.decode(text.ids[text.reply_start :])
        texts.append(
            RenderedText(
                part=part,
                prompt=_elide(prompt),
                reply=_elide(reply),
                tokens=len(text.ids),
                prompt_cut=text.prompt_cut,
                reply_cut=text.reply_cut,
            )
        )
    return texts


def _elide(text: str) -> str:
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} […] {text[-half:]}"
