import csv
import gzip
import io
import json

import openpyxl
import pytest

from prefloop.data.limits import Limits
from prefloop.errors import DataError
from tests.support.datasets import chat, ingest, json_lines, labelled, pair, parquet, skipped_lines, stored_rows

ROWS = [
    pair("007", "NA", "null"),
    pair("Café, or tea; “which”?", "    if x:\n\treturn 1\n\n", ' "Neither," she said '),
    pair("1.50", "=1+1", "TRUE"),
    pair("2024-01-02", "[1, 2]", '{"a": 1}'),
]
HEADER = list(ROWS[0])
CELLS = [list(row.values()) for row in ROWS]


def table(rows=(HEADER, *CELLS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def workbook(sheets, edit=lambda sheet: None):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(sheet)
    book.save(saved)
    return saved.getvalue()


SAVED = {
    "clean.jsonl": json_lines(ROWS),
    "crlf.jsonl": json_lines(ROWS).replace("\n", "\r\n\r\n"),
    "marked.jsonl": json_lines(ROWS).encode("utf-8-sig"),
    "utf16.jsonl": json_lines(ROWS).encode("utf-16"),
    "array.jsonl": json.dumps(ROWS),
    "lines.json": json_lines(ROWS),
    "array.json": json.dumps(ROWS, indent=2),
    "one-a-line.json": "[" + ",\n".join(map(json.dumps, ROWS)) + "]",
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": json.dumps({name: [row[name] for row in ROWS] for name in HEADER}),
    "pandas.json": json.dumps({name: {index: row[name] for index, row in enumerate(ROWS)} for name in HEADER}),
    "by-id.json": json.dumps({f"id{index}": row for index, row in enumerate(ROWS)}),
    "last-commas.json": json.dumps(ROWS, indent=2).replace('"\n  }', '",\n  }').replace("}\n]", "},\n]"),
    "no-brackets.json": json.dumps(ROWS, indent=2)[1:-1] + ",",
    "raw-breaks.json": json.dumps(ROWS, indent=2).replace("\\n", "\n").replace("\\t", "\t"),
    "joined.json": b"".join(json.dumps([row], indent=2).encode("utf-8-sig") for row in ROWS),
    "rows.jsonl.gz": gzip.compress(json_lines(ROWS).encode()),
    "no-suffix": json_lines(ROWS),
    "clean.csv": table(),
    "clean.tsv": table(delimiter="\t"),
    "rows.csv.gz": gzip.compress(table().encode()),
    "marked.csv": table().encode("utf-8-sig"),
    "utf16.csv": table().encode("utf-16"),
    "utf16-unmarked.csv": table().encode("utf-16-be"),
    "unicode-text.txt": table(delimiter="\t").encode("utf-16"),
    "windows.csv": table().encode("cp1252"),
    "crlf-rows.csv": table(lineterminator="\r\n"),
    "crlf-throughout.csv": table().replace("\n", "\r\n"),
    "cr.csv": table().replace("\n", "\r"),
    "semicolons.csv": table(delimiter=";"),
    "tabs.csv": table(delimiter="\t"),
    "sep-line.csv": "sep=|\n" + table(delimiter="|"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "header.csv": table([["PROMPT ", " Chosen", " rejected "], *CELLS]),
    "padded.csv": "".join(
        ", ".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in (HEADER, *CELLS)
    ),
    "titled.csv": table([["Prompts"], ["Exported", "today; by hand"], [], HEADER, *CELLS]),
    "gaps.csv": table([HEADER, CELLS[0], [], ["", "", ""], [" "], *CELLS[1:], ["", "", ""]]),
    "extra.csv": table([["", *HEADER, "Notes", ""], *([index, *row, "x", ""] for index, row in enumerate(CELLS))]),
    "clean.xlsx": workbook({"Data": [HEADER, *CELLS]}),
    "titled.xlsx": workbook(
        {"Notes": [["Read me"], ["Soon"]], "Data": [["Title"], [], *([None, *row] for row in (HEADER, *CELLS))]}
    ),
    "clean.parquet": parquet(ROWS),
    "parquet.csv": parquet(ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_text(tmp_path, name):
    dataset = ingest(tmp_path, SAVED[name], name)
    assert stored_rows(dataset) == ROWS
    assert dataset.report.skipped == 0


def test_plain_text_has_a_prompt_on_each_line(tmp_path):
    dataset = ingest(tmp_path, "Well, yes, no\r\n\r\n  [indented]\r\n007", "prompts.txt")
    assert [(dataset.line(index), row.prompt) for index, row in enumerate(dataset)] == [
        (1, "Well, yes, no"),
        (3, "  [indented]"),
        (4, "007"),
    ]


def test_commas_in_a_table_of_one_column_are_text(tmp_path):
    dataset = ingest(tmp_path, 'prompt\nYes, no\nUp, down\nIn, out\n"Quoted, too"\n', "prompts.csv")
    assert [row.prompt for row in dataset] == ["Yes, no", "Up, down", "In, out", "Quoted, too"]


def test_quotes_in_a_plainly_joined_tsv_are_text(tmp_path):
    dataset = ingest(tmp_path, 'prompt\tchosen\trejected\n"Why?" I ask\t"No"\t5" nails\n', "rows.tsv")
    assert stored_rows(dataset) == [pair('"Why?" I ask', '"No"', '5" nails')]


def test_spaces_in_the_header_do_not_cost_cells_their_indentation(tmp_path):
    dataset = ingest(tmp_path, "prompt, chosen, rejected\nQ,    pass,    return\n", "rows.csv")
    assert stored_rows(dataset) == [pair("Q", "    pass", "    return")]


@pytest.mark.parametrize("form", ["{}", "[{}]"])
@pytest.mark.parametrize("number", ["7", "1.50", "1e5", "0.00000010", "-0.0", "9" * 200])
def test_json_numbers_keep_their_spelling(tmp_path, form, number):
    dataset = ingest(tmp_path, form.format(f'{{"prompt": "NaN", "chosen": {number}, "rejected": false}}'))
    assert stored_rows(dataset) == [pair("NaN", number, "false")]


def test_nan_half_an_emoji_or_a_stray_byte_costs_a_json_document_only_that_row(tmp_path):
    rows = [pair("Café 😀"), pair(chosen=float("nan")), pair("\ud83d cut"), pair("\ude00"), pair("BYTE")]
    content = json.dumps(rows).replace("\\u00e9", "é").encode().replace(b"BYTE", b"\xff")
    dataset = ingest(tmp_path, content, "rows.json")
    assert (stored_rows(dataset), skipped_lines(dataset)) == (
        rows[:1],
        {"missing_value": [2], "invalid_text": [3, 4, 5]},
    )


def test_rows_keyed_by_id_keep_it_and_an_entry_that_is_no_row_is_counted(tmp_path):
    rows = {f"id{n}": pair(f"Question number {n}?", f"A good and kind answer {n}.", f"Bad {n}.") for n in range(3)}
    dataset = ingest(tmp_path, json.dumps(rows | {"version": "2"}), "rows.json")
    assert stored_rows(dataset, meta=True) == [row | {"meta": {"id": key}} for key, row in rows.items()]
    assert skipped_lines(dataset) == {"not_a_record": [4]}


def test_rows_keyed_by_id_are_read_one_at_a_time_and_not_as_one_row(tmp_path):
    content = json.dumps({f"id{n}": pair(f"Q{n}") for n in range(40_000)})
    assert len(ingest(tmp_path, content, "rows.json", Limits(row_bytes=10_000))) == 40_000


def test_a_repeated_id_loses_no_row(tmp_path):
    dataset = ingest(tmp_path, '{"7": {"prompt": "Q"}, "7": {"prompt": "R"}}', "rows.json")
    assert [row.prompt for row in dataset] == ["Q", "R"]


def test_a_row_of_objects_is_not_taken_for_rows_keyed_by_id(tmp_path):
    row = {"good_one": {"text": "A"}, "bad_one": {"text": "B"}}
    dataset = ingest(tmp_path, json.dumps(row), "rows.json", columns="chosen=good_one.text,rejected=bad_one.text")
    assert stored_rows(dataset) == [pair("")]


def test_workbook_cells_arrive_as_shown(tmp_path):
    def edit(sheet):
        sheet["B2"].number_format, sheet["B3"].number_format = "000", "0%"
        sheet.merge_cells("A2:A3")

    rows = [["prompt", "reply", "good"], ["Q", 7, True], [None, 0.5, 0], ["R", "a_x000D_b", 1]]
    dataset = ingest(tmp_path, workbook({"Data": rows}, edit), "rows.xlsx")
    assert stored_rows(dataset) == [labelled("Q", "007"), labelled("Q", "50%", False), labelled("R", "a\rb")]


def test_a_sheet_that_was_passed_over_is_named(tmp_path):
    book = workbook({"May": [HEADER, CELLS[0]], "June": [["Frage", "Gut", "Schlecht"], CELLS[1]], "Empty": []})
    (note,) = ingest(tmp_path, book, "rows.xlsx").report.notes
    assert "'May' was read, and not 'June'." in note


def test_a_workbook_with_several_sheets_of_data_needs_one_named(tmp_path):
    book = workbook({"Train": [HEADER, CELLS[0]], "Test": [HEADER, CELLS[1]]})
    with pytest.raises(DataError, match=r"'Train', 'Test'.*`sheet`"):
        ingest(tmp_path, book, "rows.xlsx")
    assert stored_rows(ingest(tmp_path, book, "rows.xlsx", sheet="test")) == [ROWS[1]]


@pytest.mark.parametrize("write", [json.dumps, repr, lambda turns: repr(turns).replace("}, {", "}\n {")])
def test_messages_written_into_cells_are_read_as_messages(tmp_path, write):
    text = table([["chosen", "rejected"], [write(chat("It's", "A")), write(chat("It's", "B"))]])
    assert stored_rows(ingest(tmp_path, text, "rows.csv")) == [pair(chat("It's"))]


def test_a_json_document_is_read_across_many_buffers(tmp_path):
    rows = [
        pair(f"Q{index} \U0001f600" * (1 + index % 50), "A" * (200_000 if index == 900 else 1)) for index in range(2000)
    ]
    assert stored_rows(ingest(tmp_path, json.dumps(rows, indent=1), "rows.json")) == rows


def test_an_accent_on_the_last_line_still_decides_the_encoding(tmp_path):
    text = "x" * 2**21 + "\ncafé\n"
    assert ingest(tmp_path, text.encode("cp1252"), "prompts.txt")[1].prompt == "café"


CODE_PAGES = {
    "cp1250": "Příliš žluťoučký kůň běží přes řeku",
    "cp1251": "Привет, как дела",
    "cp1252": "Où est la bibliothèque, s’il vous plaît ?",
    "cp1253": "Ποια είναι η πρωτεύουσα της Ελλάδας;",
    "cp1254": "Bugün hava çok güzel, dışarı çıkalım mı?",
    "cp932": "今日はとてもいい天気ですね",
    "gb18030": "你好，今天天气怎么样",
    "cp949": "안녕하세요, 오늘 날씨가 어때요?",
}


@pytest.mark.parametrize("encoding", CODE_PAGES)
def test_a_code_page_is_told_and_the_report_shows_a_line_in_it(tmp_path, encoding):
    text = CODE_PAGES[encoding]
    dataset = ingest(tmp_path, f"Hello\n{text}\n".encode(encoding), "prompts.txt")
    [note] = dataset.report.notes
    assert (dataset[1].prompt, dataset.report.origin.encoding) == (text, encoding)
    assert encoding in note and text in note and "`encoding`" in note


def test_polish_is_not_taken_for_a_western_language(tmp_path):
    rows = [
        pair(
            "Jaka jest stolica Polski?", "Stolicą Polski jest Warszawa, położona nad Wisłą.", "Łódź, chyba że się mylę."
        ),
        pair("Cześć, jak się masz?", "Dziękuję, świetnie.", "Odejdź."),
    ]
    text = table([HEADER, *(row.values() for row in rows)], delimiter=";")
    dataset = ingest(tmp_path, text.encode("cp1250"), "rows.csv")
    assert (stored_rows(dataset), dataset.report.origin.encoding) == (rows, "cp1250")


@pytest.mark.parametrize("text", ["£20", "naïve", "x²", "déjà vu", "tête", "però", "¥100", "Guðrún", "it’s"])
def test_a_lone_accent_is_read_as_windows_1252(tmp_path, text):
    assert ingest(tmp_path, text.encode("cp1252"), "prompts.txt")[0].prompt == text


def test_a_named_encoding_is_not_second_guessed(tmp_path):
    dataset = ingest(tmp_path, "Ł20".encode("cp1250"), "prompts.txt", encoding="cp1250")
    assert (dataset[0].prompt, dataset.report.notes) == ("Ł20", [])


@pytest.mark.parametrize("text", ["café", "Привет", "你好，今天天气怎么样"])
def test_a_stray_byte_in_utf8_costs_only_its_row(tmp_path, text):
    dataset = ingest(tmp_path, f"{text}\n".encode() + b"caf\xe9\n", "prompts.txt")
    assert ([row.prompt for row in dataset], skipped_lines(dataset)) == ([text], {"invalid_text": [2]})


def test_utf8_after_megabytes_of_windows_1252_is_not_garbled(tmp_path):
    line = "très élevé, déjà " * 50 + "\n"
    dataset = ingest(tmp_path, line.encode("cp1252") * 3000 + line.encode() * 1000, "prompts.txt")
    assert ({row.prompt.strip() for row in dataset}, dataset.report.skipped) == ({line.strip()}, 3000)


def test_a_stray_byte_in_windows_1252_costs_only_its_row(tmp_path):
    line = CODE_PAGES["cp1252"]
    dataset = ingest(tmp_path, f"{line}\n".encode("cp1252") * 99 + "”".encode(), "prompts.txt")
    assert ({row.prompt for row in dataset}, skipped_lines(dataset)) == ({line}, {"invalid_text": [100]})


def test_broken_json_lines_are_counted_wherever_they_are(tmp_path):
    dataset = ingest(tmp_path, '{"prompt": "cut\n' + json_lines(ROWS) + '{"prompt": ')
    assert (stored_rows(dataset), skipped_lines(dataset)) == (ROWS, {"invalid_json": [1, 6]})


def test_table_rows_are_numbered_by_the_line_on_which_they_start(tmp_path):
    dataset = ingest(tmp_path, table([HEADER, CELLS[1], ["Q", "A", "B", "C"], HEADER, ["Q", "A"]]), "rows.csv")
    assert skipped_lines(dataset) == {"extra_cells": [6], "repeated_header": [7], "missing_value": [8]}


REFUSED = {
    "empty.jsonl": (b"\n", "empty"),
    "header.csv": ("prompt,chosen,rejected\n", "no rows"),
    "ties.csv": ("prompt,a,b,winner\nQ,x,y,tie\n", "1 left out as tie, first at line 2"),
    "twice.csv": ("prompt,chosen,chosen,rejected\nQ,A,B,C\n", "Two columns are named 'chosen'"),
    "quote.csv": ('prompt,chosen,rejected\nQ,A,B\nQ,"A,B\nQ,A,B\n', "line 3 has a quote"),
    "cut.json": (json.dumps(ROWS, indent=1)[:-2], "Line 21 .*cut short"),
    "broken.json": (json.dumps(ROWS, indent=1).replace('"NA"', "NA"), "Line 4 is not valid JSON"),
    "cut-text.json": (json.dumps(ROWS, indent=1)[:-8], "Line 20 .*cut short"),
    "bracket.json": (json.dumps(ROWS, indent=1) + "\n]", "Line 23 .*closes nothing"),
    "digits.json": (f'[{{"prompt":\n{"9" * 5000}}}]', "Line 2 .*too many digits"),
    "splits.json": (json.dumps({"train": ROWS, "test": ROWS}), "both 'train' and 'test'"),
    "cut.jsonl.gz": (SAVED["rows.jsonl.gz"][:-9], "gzip file is damaged"),
    "cut.parquet": (SAVED["clean.parquet"][:-9], "Parquet file is damaged"),
    "cut.xlsx": (SAVED["clean.xlsx"][:-99], "workbook is damaged"),
    "cut-utf16.csv": (SAVED["utf16.csv"][:-1], "not valid utf-16"),
    "old.xls": (b"\xd0\xcf\x11\xe0" + bytes(99), "old Excel"),
    "picture.csv": (bytes(range(256)), "not text"),
    "page.html": ("<html>\n<body>", "`format`"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_file_names_the_cause_and_leaves_nothing(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(DataError, match=message):
        ingest(tmp_path, content, name)
    assert list(tmp_path.glob("datasets/*")) == []


@pytest.mark.parametrize(
    ("header", "options"),
    [(["", "prompt"], {}), (["", "id", "prompt"], {}), (["", "Frage"], {"columns": {"prompt": "Frage"}})],
)
def test_row_numbers_without_a_heading_do_not_join_the_prompts(tmp_path, header, options):
    prompts = ["Tell me a joke", "Write a poem", "Say hi"]
    rows = [[*[number] * (len(header) - 1), prompt] for number, prompt in enumerate(prompts)]
    dataset = ingest(tmp_path, table([header, *rows]), "prompts.csv", **options)
    assert stored_rows(dataset) == [{"prompt": prompt} for prompt in prompts]


@pytest.mark.parametrize(
    "document",
    [
        {"prompts": ["Q", "R"], "chosen": ["A", "B"], "rejected": ["C", "D"]},
        {"train": [pair()], "dev": [pair("R"), pair("S")]},
        {"dev": [pair("R")], "train": [pair()]},
    ],
)
def test_a_second_list_of_data_in_a_json_document_is_not_passed_over(tmp_path, document):
    with pytest.raises(DataError, match="under both"):
        ingest(tmp_path, json.dumps(document), "rows.json")


def test_lists_that_only_describe_a_json_document_are_passed_over(tmp_path):
    document = {"data": [pair()], "labels": ["good", "bad"], "sources": [{"url": "x"}]}
    assert stored_rows(ingest(tmp_path, json.dumps(document), "rows.json")) == [pair()]
