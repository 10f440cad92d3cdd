import gzip
import io
import json
import tracemalloc
import zipfile

import pytest

from prefloop.data.limits import GIB, MIB, Limits
from prefloop.errors import TooLarge
from tests.support.datasets import ingest, json_lines, pair, parquet

LONG = [pair(), pair("x" * 200_000)]
SHORT_ROWS = Limits(row_bytes=10_000)


def nested(depth):
    return json.dumps(pair())[:-1] + ', "deep": ' + "[" * depth + "]" * depth + "}\n"


def zipped(size):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * size)
    return saved.getvalue()


PAST_A_LIMIT = {
    "upload.jsonl": (LONG, Limits(upload_bytes=1024), "larger than 1 KiB"),
    "expanded.jsonl.gz": (gzip.compress(json_lines(LONG).encode()), Limits(expanded_bytes=1024), "expands past"),
    "expanded.xlsx": (zipped(2000), Limits(expanded_bytes=1024), "expands past"),
    "texts.xlsx": (zipped(2000), Limits(workbook_text_bytes=1024), "1 KiB of text"),
    "pairs.jsonl": ([{"prompt": "Q", "replies": list("abcdefghij")}], Limits(expanded_bytes=1024), "expands past"),
    "row.jsonl": (LONG, SHORT_ROWS, "Line 2 is longer"),
    "row.json": (json.dumps(LONG, indent=1), SHORT_ROWS, "line 8 is longer"),
    "row.csv": ('prompt,chosen,rejected\n"' + "x\n" * 9000, SHORT_ROWS, "line 2 is longer"),
    "row.parquet": (parquet(LONG), SHORT_ROWS, "Record 2 is longer"),
    "deep.jsonl": (nested(1) + nested(100), Limits(), "Line 2 .* 100 deep"),
    "deeper.jsonl": (nested(100_000), Limits(), "100 deep"),
    "deep.json": (f"[{nested(100)}]", Limits(), "100 deep"),
    "deeper.json": (f"[{nested(100_000)}]", Limits(), "100 deep"),
    "wide.jsonl": ([pair()], Limits(columns=2), "over 2 columns"),
    "ranked.jsonl": ([{"prompt": "Q", "replies": ["x"] * 257}], Limits(), "Line 1: .*256 ranked replies"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file_past_a_limit_is_refused_and_leaves_nothing(tmp_path, name):
    content, limits, message = PAST_A_LIMIT[name]
    with pytest.raises(TooLarge, match=message):
        ingest(tmp_path, content, name, limits)
    assert list(tmp_path.glob("datasets/*")) == []


def test_a_gzip_bomb_is_refused_before_it_is_unpacked(tmp_path):
    # The damage at the end would be reported instead, were the whole file unpacked first.
    with pytest.raises(TooLarge, match="500 times"):
        ingest(tmp_path, gzip.compress(bytes(MIB)) * 200 + b"damage", "bomb.jsonl.gz")


def test_the_rows_made_from_a_file_are_bounded_by_its_size():
    assert [Limits().for_file(size).expanded_bytes for size in (1, 4 * MIB, GIB)] == [GIB, 2000 * MIB, 16 * GIB]


def test_a_row_nested_as_deep_as_allowed_can_be_read_back(tmp_path):
    assert "deep" in ingest(tmp_path, nested(99))[0].meta


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.csv"])
def test_memory_does_not_grow_with_the_file(tmp_path, name):
    rows = [pair(f"{index} " + "x" * 8000) for index in range(3000)]
    table = "prompt,chosen,rejected\n" + "".join(",".join(row.values()) + "\n" for row in rows)
    content = {"rows.jsonl": json_lines(rows), "rows.json": json.dumps(rows), "rows.csv": table}[name].encode()
    ingest(tmp_path, [pair()])  # imports are not what is measured
    tracemalloc.start()
    try:
        dataset = ingest(tmp_path, content, name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(dataset) == 3000
    assert peak < len(content) / 2
