"""What supervised tuning learns from, in each kind of row."""

from prefloop.data.column_names import PART_NAMES, normalize
from prefloop.data.records import BadRow
from prefloop.data.shapes.turns import read_reply
from prefloop.spec.rows import Completion, LabelRow, PairRow, Row, reply_text


def good_reply(row: Row) -> Completion | None:
    """The chosen side of a pair, a desirable completion, or the reply that a row of prompts keeps under `meta`."""
    if isinstance(row, PairRow):
        return row.chosen
    if isinstance(row, LabelRow):
        return row.completion if row.label else None
    columns = {normalize(name): value for name, value in row.meta.items() if value is not None}
    try:
        reply = next((read_reply(columns[name], "reply") for name in PART_NAMES["completion"] if name in columns), "")
    except BadRow:
        return None
    return reply if reply_text(reply).strip() else None
