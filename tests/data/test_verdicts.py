import pytest

from prefloop.errors import DataError
from tests.support.datasets import ingest, labelled, skipped_lines

GOOD = [True, 1, 1.0, "1", "+1", "TRUE", "up", " Yes ", "Good.", "👍", "👍🏽", "thumbs_up", "ｕｐ"]
BAD = [False, 0, -1, "−1", "-1.0", "false", "0", "down", "No", "bad", "👎", "👎 no"]


def labels(*values):
    return [labelled(f"Q{index}", label=value) for index, value in enumerate(values)]


def winners(*values, sides="ab"):
    return [
        {"prompt": "Q", f"response_{sides[0]}": "first", f"response_{sides[1]}": "second", "winner": value}
        for value in values
    ]


def test_every_spelling_of_a_label_keeps_its_meaning(tmp_path):
    dataset = ingest(tmp_path, labels(*GOOD, *BAD))
    assert [row.label for row in dataset] == [True] * len(GOOD) + [False] * len(BAD)
    assert "If 0 means neutral" in dataset.report.notes[0]


@pytest.mark.parametrize("value", [None, 0.5, "maybe", "", float("nan"), [1], "👍👎"])
def test_a_label_that_is_neither_is_refused_with_its_row(tmp_path, value):
    with pytest.raises(DataError, match=r"Line 2: .*unknown_labels=skip"):
        ingest(tmp_path, labels(True, value, False))
    assert skipped_lines(ingest(tmp_path, labels(True, value, False), unknown_labels="skip")) == {"unknown_label": [2]}


def test_one_star_is_never_read_as_true(tmp_path):
    stars = labels(1, 3, 5)
    with pytest.raises(DataError, match="Line 2: The label 3 looks like a rating"):
        ingest(tmp_path, stars, unknown_labels="skip")
    assert [row.label for row in ingest(tmp_path, stars, desirable="4,5", undesirable="1,2,3")] == [False, False, True]
    assert [row.label for row in ingest(tmp_path, stars, desirable="5", unknown_labels="skip")] == [True]


def test_ties_are_counted_and_left_out(tmp_path):
    dataset = ingest(tmp_path, winners("A", "tie", "response_b", "tie (bothbad)", "Left", "=", "B is better"))
    assert [row.chosen for row in dataset] == ["first", "second", "first", "second"]
    assert skipped_lines(dataset) == {"tie": [2, 4, 6]}


@pytest.mark.parametrize(
    ("values", "sides"), [((1, 0), "ab"), ((1, 1), "ab"), ((True, False), "ab"), ((1, 0), "12"), ((1, 2), "01")]
)
def test_an_ambiguous_winner_names_the_option_that_settles_it(tmp_path, values, sides):
    with pytest.raises(DataError, match=r"ambiguous.*winner_values") as refusal:
        ingest(tmp_path, winners(*values, sides=sides), unknown_labels="skip")
    assert refusal.value.param == "winner_values"


@pytest.mark.parametrize(
    ("setting", "values", "chosen"),
    [
        ("0,1", (0, 1), ["first", "second"]),
        ("1,0", (0, 1), ["second", "first"]),
        ("1,2,0", (2, 0, 1), ["second", "first"]),
        ("", (1, 2), ["first", "second"]),
    ],
)
def test_winner_values_says_which_reply_each_value_means(tmp_path, setting, values, chosen):
    assert [row.chosen for row in ingest(tmp_path, winners(*values), winner_values=setting)] == chosen


def test_a_list_with_a_winner_is_not_taken_as_best_first(tmp_path):
    record = {"prompt": "Q", "summaries": [{"text": "first"}, {"text": "second"}], "choice": 1}
    assert ingest(tmp_path, [record], winner_values="0,1")[0].chosen == "second"


def test_an_unknown_winner_is_refused_with_its_row(tmp_path):
    with pytest.raises(DataError, match="Line 2: The winner 'c' names neither reply"):
        ingest(tmp_path, winners("a", "c"))
