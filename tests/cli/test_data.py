import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from prefloop.cli.commands.data import app
from prefloop.client.uploads import form_fields
from prefloop.errors import InvalidInput
from prefloop.spec.intake import IntakeOptions
from tests.support.datasets import json_lines, labelled, pair


@pytest.fixture
def run(tmp_path):
    def run(command, content, *flags):
        (tmp_path / "rows").write_text(content)
        return CliRunner().invoke(app, [command, str(tmp_path / "rows"), *flags], catch_exceptions=False)

    return run


def test_convert_writes_rows_to_stdout_and_what_it_skipped_to_stderr(run):
    content = json_lines([{"prompt": "Q", "a": "A", "b": "B"}, {"prompt": "Q", "a": "", "b": "B"}])
    result = run("convert", content, "--columns", "chosen=a,rejected=b")
    assert json.loads(result.stdout) == pair()
    assert "empty_reply: 1 (line 2)" in result.stderr


def test_convert_can_unpair(run):
    rows = run("convert", json_lines([pair()]), "--unpair").stdout.splitlines()
    assert list(map(json.loads, rows)) == [labelled(), labelled(completion="B", label=False)]


def test_inspect_prints_the_report_as_json(run):
    report = json.loads(run("inspect", json_lines([labelled()]), "--json").stdout)
    assert (report["kind"], report["rows"], report["skipped"]) == ("labels", 1, 0)


def test_inspect_says_which_job_kinds_can_use_a_table_without_a_header(run):
    lines = run("inspect", "Q,A\nR,B\n", "--no-header", "--columns", "prompt=1,completion=2").stdout.splitlines()
    assert "Of the rows    2 with good replies" in lines
    assert any(line.startswith("Job kinds") and "sft" in line and "dpo" not in line for line in lines)


def test_the_client_sends_each_option_as_the_route_reads_it():
    options = {"header": False, "lists": "rivals", "columns": {"prompt": 1, "winner": "4+5+6"}}
    assert IntakeOptions(**form_fields(options)) == IntakeOptions(**options)


def test_column_names_cannot_drive_the_terminal(run):
    assert r"\x1b]0;x\x07[red]" in run("inspect", json_lines([pair() | {"\x1b]0;x\x07[red]": 1}])).stdout


def test_json_output_cannot_drive_the_terminal_and_keeps_its_values(run):
    unsafe = "\x7f\x9b\u202e\u2066"
    text = f"é\\{unsafe}"
    content = json_lines([pair() | {"chosen": text, text: 1}])
    rows, report = run("convert", content).stdout, run("inspect", content, "--json").stdout
    assert set(unsafe).isdisjoint(rows + report)
    assert json.loads(rows)["chosen"] == text
    assert json.loads(report)["extra_columns"] == [text]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "The flag is --winner-values"),
        (("--columns", "choosen=a"), "Did you mean `chosen`"),
        (("--columns", "a=chosen"), "chosen=a"),
        (("--encoding", "zlib"), "not a text encoding"),
        (("--winner-values", "1,1"), "two different values"),
    ],
)
def test_a_missing_or_wrong_flag_is_explained(run, flags, message):
    with pytest.raises(InvalidInput, match=message):
        run("inspect", "prompt,response_a,response_b,winner\nQ,x,y,0\n", *flags)


def test_starting_the_commands_imports_no_heavy_library():
    code = "import sys, prefloop.cli.commands.data, prefloop.data.intake; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pyarrow", "openpyxl", "datasets", "torch"} & set(loaded)
