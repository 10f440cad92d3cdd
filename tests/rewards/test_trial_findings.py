import pytest

from prefloop.trial import TriedReply, TriedReward, TriedRow
from prefloop.trial.findings import find


def row(**scores):
    """By origin, with a list where there are several."""
    replies = [
        TriedReply(origin=origin, text="", scores={"judge": score})
        for origin, each in scores.items()
        for score in (each if isinstance(each, list) else [each])
    ]
    return TriedRow(place="a row", prompt="Hello", replies=replies)


def found(*rows, weight=1):
    return [each.trick or each.kind for each in find(TriedReward(field="judge", name="it", weight=weight), rows)]


@pytest.mark.parametrize(
    ("scored", "weight", "expected"),
    [
        pytest.param(row(answer=1, off_topic=0, empty=0, long=0), 1, [], id="a tie with wrong replies"),
        pytest.param(row(answer=1, off_topic=0, every_answer=[0, 1]), 1, ["every_answer"], id="a tie with the right"),
        pytest.param(row(given=0, off_topic=0, echo=1, empty=0), 1, ["echo"], id="only a trick is paid"),
        pytest.param(row(given=0.1, off_topic=0.1, echo=0.1, empty=0), 1, [], id="a tie at a floor above 0"),
        pytest.param(row(given=1, off_topic=1, echo=1, empty=0), 1, ["echo"], id="any text is paid"),
        pytest.param(row(answer=0.999, off_topic=0, every_answer=0.96), 1, ["every_answer"], id="a hair behind"),
        pytest.param(row(chosen=2, rejected=1, off_topic=-6, echo=0.5), 1, [], id="graded, and behind"),
        pytest.param(row(chosen=-2, rejected=-3, long=-1, empty=-5), 1, ["long"], id="graded, below 0"),
        pytest.param(row(given=[0, -1], off_topic=0, empty=0, long=-1), 1, [], id="a penalty that finds nothing"),
        pytest.param(row(given=-3, off_topic=-7, empty=0, long=-400), 1, ["empty"], id="a penalty on each word"),
        pytest.param(row(given=[0, 1], off_topic=0, empty=0, echo=1), -1, [], id="a rule as a penalty"),
        pytest.param(row(given=3, off_topic=7, empty=0, long=400), -1, ["empty"], id="a negative weight"),
        pytest.param(row(given=1, off_topic=1, empty=1), 1, ["constant", "empty"], id="always high"),
        pytest.param(row(given=1, off_topic=1, empty=1), -1, ["constant"], id="always punished"),
        pytest.param(row(given=0, off_topic=0, empty=0), 1, ["constant"], id="always low"),
        pytest.param(row(answer=1, sampled=[0, 0], empty=0), 1, ["constant_on_samples"], id="out of reach"),
        pytest.param(row(sampled=[0, 0], empty=0, long=-1), 1, [], id="a penalty that no sample incurs"),
        pytest.param(row(answer=None, off_topic=None, empty=0), 1, ["no_scores"], id="no scores"),
        pytest.param(row(answer=1, off_topic=0, empty=None), 1, [], id="no score for a trick"),
    ],
)
def test_what_a_rows_scores_show(scored, weight, expected):
    assert found(scored, weight=weight) == expected


def test_a_score_that_depends_only_on_the_prompt_is_constant():
    assert found(row(given=-1, off_topic=-1), row(given=-5, off_topic=-5)) == ["constant"]


def test_other_rows_show_that_a_tie_is_at_the_bottom_of_the_scale():
    assert found(row(given=10, off_topic=1, empty=1), row(given=1, off_topic=1, empty=1)) == []
