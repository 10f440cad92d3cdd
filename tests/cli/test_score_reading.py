import pytest

from prefloop.cli.bulk.reading import SCORING, open_rows
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.scoring import PairInput, TextInput
from tests.support.datasets import chat, ingest, json_lines


def scored_input(folder, row, columns=""):
    (path := folder / "scored.jsonl").write_text(json_lines([row]))
    with open_rows(path, columns, IntakeOptions(), SCORING) as rows:
        return next(iter(rows)).inputs["score"]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "context": "C", "response": "A"},
        {"instruction": "Q", "input": "C", "output": "A"},
        {"prompt": "Q", "messages": chat("Hi", "Hello", "Q"), "response": "A"},
        {"prompt": "Q", "messages": chat("Q", "A"), "response": "A"},
        {"prompt": "Q", "text": "A"},
    ],
)
def test_a_row_is_scored_as_it_would_be_trained_on(tmp_path, row):
    row = row | {"label": True}
    trained = ingest(tmp_path, [row])[0]
    assert scored_input(tmp_path, row) == PairInput(prompt=trained.prompt, response=trained.completion)


def test_named_columns_overrule_the_guesses(tmp_path):
    assert scored_input(tmp_path, {"prompt": "Q", "context": "C", "reply": "A"}, "input=context").prompt == "Q\n\nC"
    assert scored_input(tmp_path, {"prompt": "Q", "text": "Q A"}, "text=text") == TextInput(text="Q A")


def test_a_text_beside_its_author_is_scored_alone(tmp_path):
    assert scored_input(tmp_path, {"user": "u17", "text": "Superb."}) == TextInput(text="Superb.")
