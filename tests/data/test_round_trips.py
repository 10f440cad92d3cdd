"""Any text, written by the standard library in any format and encoding, is read back as it was."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefloop.data.limits import DEFAULT_LIMITS, KIB
from prefloop.data.readers.json_stream import JsonStream
from tests.support.datasets import ingest, json_lines, pair, stored_rows

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)

SYNTAX = st.sampled_from([*'"\\,;\t\n[]{}: ', "NaN", ",]", "}{", "1e5", "\\u0000", "\\ud83d"])


def pairs(encoding):
    characters = st.characters(codec=encoding, exclude_categories=["Cc", "Cs"])
    text = st.lists(characters | SYNTAX, max_size=12).map("".join)
    return st.lists(st.builds(pair, text.map("Q{}".format), text.map("A{}".format), text.map("B{}".format)), min_size=1)


def table(rows, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


WRITERS = {
    "rows.jsonl": json_lines,
    "array.json": json.dumps,
    "wrapped.json": lambda rows: json.dumps({"data": rows}, indent=1, ensure_ascii=False),
    "by-id.json": lambda rows: json.dumps(dict(enumerate(rows)), ensure_ascii=False),
    "columns.json": lambda rows: json.dumps({name: [row[name] for row in rows] for name in rows[0]}),
    "commas.csv": table,
    "semicolons.csv": lambda rows: table(rows, delimiter=";", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", WRITERS)
@quick
@given(
    pairs("utf-8"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
)
def test_unicode_needs_no_option(tmp_path_factory, name, rows, encoding):
    assert stored_rows(ingest(tmp_path_factory.mktemp("rows"), WRITERS[name](rows).encode(encoding), name)) == rows


@pytest.mark.parametrize("encoding", ["cp1250", "cp1251", "cp1252", "gb18030"])
@quick
@given(st.data(), st.sampled_from(list(WRITERS)))
def test_a_named_code_page(tmp_path_factory, encoding, data, name):
    rows = data.draw(pairs(encoding))
    content = WRITERS[name](rows).encode(encoding)
    assert stored_rows(ingest(tmp_path_factory.mktemp("rows"), content, name, encoding=encoding)) == rows


TEXTS = st.lists(st.characters() | SYNTAX | st.sampled_from("\0\ud83d\ude00"), max_size=8).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
)


@settings(quick, max_examples=300)
@given(VALUES, st.booleans(), st.sampled_from([None, 1]), st.integers(0, 60))
def test_a_json_stream_agrees_with_json_wherever_a_buffer_ends(value, escaped, indent, room):
    text = " " * (64 * KIB - room) + json.dumps(value, ensure_ascii=escaped, indent=indent)
    stream = JsonStream(io.StringIO(text), DEFAULT_LIMITS)
    assert repr([stream.record(event) for event in stream.top_values()]) == repr([json.loads(text)])
