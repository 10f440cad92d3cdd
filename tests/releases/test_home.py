"""Today's servers say of a release's home what that release said."""

import pytest

from tests.releases.support.answers import TOPICS, ask, differences, read_answers
from tests.releases.support.release import RELEASES


@pytest.mark.parametrize("topic", TOPICS)
def test_the_answers_are_the_same(release, database, services, topic):
    records = read_answers(release.answers(database), topic)
    tolerance = 1e-4 if topic == "scores" else 0.0  # nothing else is computed anew
    found = [
        f"{record['request']['url']}: {difference}"
        for record in records
        for difference in differences(record["answer"], ask(services, record["server"], record["request"]), tolerance)
    ]
    assert records
    assert not found, "\n".join(found[:20])


def test_an_answer_may_gain_fields_and_nothing_else():
    old = {"data": [{"id": 1, "label": True, "score": 0.5}]}
    assert list(differences(old, {"data": [old["data"][0] | {"tools": []}], "total": 1})) == []
    assert list(differences(old, {"data": [{"label": 1, "score": 0.6}, {}]})) == [
        ".data had 1 items, and has 2",
        ".data.0.id is gone",
        ".data.0.label was True, and is 1",
        ".data.0.score was 0.5, and is 0.6",
    ]


def test_no_release_is_missing():
    """The tests of a folder that is gone would only be skipped."""
    numbers = {int(release.folder.name) for release in RELEASES}
    assert numbers == set(range(1, max(numbers, default=1) + 1))
