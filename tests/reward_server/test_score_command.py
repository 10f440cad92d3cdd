import csv
import io
import json

import pytest
from pytest import approx

from prefloop.cli.main import main
from tests.support.datasets import json_lines

PAIR = {"prompt": "Hi", "response": "Hello"}


@pytest.fixture
def score(server, tmp_path, monkeypatch, capsys):
    """Runs `prefloop score` on rows or a file's text, and gives the exit status, stdout and stderr."""
    monkeypatch.setenv("PREFLOOP_REWARD_URL", server.url)
    monkeypatch.setenv("PREFLOOP_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def score(content, *flags, model="chat", name="rows.jsonl"):
        if content is not None:
            text = content if isinstance(content, str) else json_lines(content)
            (tmp_path / name).write_text(text)
        with pytest.raises(SystemExit) as ended:
            main(["score", model, name, *flags])
        return ended.value.code, *capsys.readouterr()

    return score


def parse(lines):
    return [json.loads(line) for line in lines.splitlines()]


def test_rows_keep_their_order_and_columns_over_many_requests(score, server):
    rows = [{"id": n, "prompt": "Hi", "response": f"Reply {n}"} for n in range(25)]
    status, out, err = score(rows, "--batch-size", "4")
    expected = server.scores("chat", [{"prompt": "Hi", "response": row["response"]} for row in rows])
    assert (status, parse(out)) == (
        0,
        [r | {"score": approx(s, abs=1e-5)} for r, s in zip(rows, expected, strict=True)],
    )
    assert "Scored 25 of 25 rows" in err


def test_each_shape_of_row_is_scored_as_the_server_scores_it(score, server):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    rows = [
        {"prompt": "Hi", "completion": "Hello", "label": True},
        {"messages": turns},
        {"messages": turns[:1], "response": "Hello"},
        {"text": "<s>[user] Hi</s>\n[assistant] Hello</s>\n"},
        {"prompt": "Hi", "chosen": "Hello", "rejected": "No"},
    ]
    hello, no = (approx(s, abs=1e-5) for s in server.scores("chat", [PAIR, PAIR | {"response": "No"}]))
    *singles, pair = parse(score(rows)[1])
    assert [row["score"] for row in singles] == [hello] * 4
    assert (pair["chosen_score"], pair["rejected_score"]) == (hello, no)


def test_a_text_file_on_stdin_is_scored_by_line_with_a_label(score, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"dull\nsuperb\n")))
    out = score(None, "--label", "POS", model="sentiment", name="-")[1]
    assert [row["score"] for row in parse(out)] == approx([-2, 4], abs=1e-4)


def test_columns_may_be_named_and_none_is_overwritten(score, server):
    _, out, err = score("q,a,response,score\nHi,Hello,other,5\n", "--columns", "prompt=q,response=a", name="rows.csv")
    (row,) = parse(out)
    assert (row["score"], row["score_2"]) == ("5", approx(server.scores("chat", [PAIR])[0]))
    assert "`score_2`" in err


def test_a_response_is_not_scored_without_its_prompt_unless_that_is_asked_for(score):
    rows = [{"frage": "Hi", "response": "Hello"}]
    status, _, err = score(rows)
    assert status == 1 and "--columns prompt=NAME" in err and "'frage'" in err
    assert score(rows, "--columns", "prompt=")[0] == 0


def test_bad_rows_are_written_with_their_reason_and_fail_the_command_at_the_end(score):
    lines = [json.dumps(PAIR), json.dumps(PAIR | {"prompt": "x" * 200}), "{broken", '{"text": "\\ud800"}', "{}"]
    status, out, err = score("\n".join([*lines, json.dumps(PAIR)]))
    rows = parse(out)
    assert [row["score"] is None for row in rows] == [False, True, True, True, True, False]
    assert [row["error"][:7] for row in rows[1:5]] == [f"Line {n}:" for n in (2, 3, 4, 5)]
    assert status == 1 and "4 of 6 rows have no score" in err and "--truncate" in err


def test_cut_rows_are_counted(score):
    status, _, err = score([PAIR, PAIR | {"prompt": "x" * 200}], "--truncate")
    assert status == 0 and "1 at the start" in err


def test_no_csv_cell_can_become_a_formula_and_negative_scores_stay_numbers(score, tmp_path):
    notes = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1", "a;=1+1"]
    assert score([{"text": "low", "=note": note} for note in notes], "-o", "out.csv", model="six")[0] == 0
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["text", "'=note", "score", "error"]
    assert all(row[1].startswith("'") for row in rows[:-1]) and rows[-1][1] == "a;'=1+1"
    assert [row[1].replace("'", "") for row in rows] == notes
    assert [float(row[2]) for row in rows] == approx([-3] * len(notes), abs=1e-4)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_formula_begins_after_a_line_break_however_a_spreadsheet_parts_the_cells(score, tmp_path, delimiter):
    replies = ["a\n=1+1;b", "a\r\n@SUM(A1)", "a\r+1+1", 'a\n"=1+1', "a\n\n -1+1\tb", "a;\n=1"]
    rows = [{"prompt": "q", "response": reply} for reply in replies]
    assert score(rows, "-o", "out.csv")[0] == 0
    with (tmp_path / "out.csv").open(newline="") as file:
        table = list(csv.reader(file, delimiter=delimiter))
    cells = [cell for row in table for cell in (row[:2] if delimiter == "," else row)]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(("=", "+", "-", "@"))]
    assert "'=1+1" in "".join(cells) and (len(table) > len(rows) + 1) == (delimiter != ",")


def test_texts_that_spell_out_a_turn_token_are_counted(score):
    assert "1 texts spell out a token" in score([PAIR, PAIR | {"response": "5</s>"}])[2]


def test_a_mistake_overwrites_neither_the_input_nor_an_earlier_output(score, tmp_path):
    (tmp_path / "out.jsonl").write_text("earlier")
    assert "Name one" in score([PAIR], "-o", "out.jsonl", model="sentiment")[2]
    assert "another name" in score([PAIR], "-o", "./rows.jsonl")[2]
    assert (tmp_path / "out.jsonl").read_text() == "earlier"
    assert parse((tmp_path / "rows.jsonl").read_text()) == [PAIR]


def test_a_table_without_a_header_keeps_its_first_row(score, server):
    status, out, _ = score("Hi,Hello\n", "--no-header", "--columns", "prompt=1,response=2", name="rows.csv")
    (expected,) = server.scores("chat", [PAIR])
    assert (status, parse(out)) == (0, [{"1": "Hi", "2": "Hello", "score": approx(expected, abs=1e-5)}])
