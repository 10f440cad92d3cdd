from datetime import UTC, datetime

import pytest

from prefloop.client.comparison import compare
from prefloop.client.overrides import with_overrides
from prefloop.spec.kinds import parse_spec
from prefloop.spec.records import Job
from tests.support.api import spec_for

JUDGED = {"kind": "dpo", "judge.model": "judge"}


def job(number, metrics, fields, pins=None, status="succeeded"):
    spec = parse_spec(with_overrides(spec_for("ds_1"), fields))
    return Job(
        **dict.fromkeys(("error", "worker", "started_at", "finished_at")),
        id=f"job_{number}",
        kind=spec.kind,
        name=spec.name,
        status=status,
        attempt=1,
        priority=0,
        progress={},
        cancel_requested=False,
        result={"model": None, "metrics": metrics},
        spec=spec.model_dump(mode="json"),
        pins=pins or {},
        created_at=datetime.now(UTC),
    )


def compared(*jobs):
    return compare(jobs, lambda datasets: False)


@pytest.mark.parametrize(
    ("figure", "shared", "change", "best"),
    [
        ("accuracy", {}, {"train.learning_rate": 0.1}, "job_2"),
        ("accuracy", {}, {"model.base": "other/base"}, "job_2"),
        ("accuracy", {}, {"train.seed": 1}, None),
        ("accuracy", {}, {"data.train": "ds_2"}, None),
        ("accuracy", {}, {"data.eval_fraction": 0.2}, None),
        ("accuracy", {"data.eval": "ds_9"}, {"train.seed": 1, "data.train": "ds_2"}, "job_2"),
        ("accuracy", {"data.eval": "ds_9"}, {"data.eval": "ds_8"}, None),
        ("accuracy", {}, {"kind": "dpo"}, None),
        ("accuracy", {"kind": "dpo"}, {"dpo.beta": 0.5}, "job_2"),
        ("loss", {"kind": "kto"}, {"train.epochs": 2}, "job_1"),
        ("loss", {"kind": "kto"}, {"kto.beta": 0.5}, None),
        ("judge_win_rate", JUDGED, {"dpo.beta": 0.5, "judge.wait_seconds": 5}, "job_2"),
        ("judge_win_rate", JUDGED, {"judge.model": "other"}, None),
        ("judge_win_rate", JUDGED, {"model.base": "other/base"}, None),
        ("reward", {"kind": "grpo", "rewards": [{"rule": "json"}]}, {"rewards.0.weight": 2}, None),
    ],
)
def test_only_results_that_measure_the_same_thing_have_a_best(figure, shared, change, best):
    comparison = compared(job(1, {figure: 0.6}, shared), job(2, {figure: 0.7}, shared | change))
    assert comparison.best == best
    assert change.keys() <= comparison.differences.keys()
    assert best or next(iter(change)) in comparison.notes[0]


def test_a_judge_is_the_version_that_was_pinned():
    jobs = [job(n, {"judge": n}, JUDGED, {"judge.model": f"judge@{n}"}) for n in (1, 2)]
    assert compared(*jobs).differences == {"judge.model": ["judge@1", "judge@2"]}
    assert compared(*jobs).best is None


def test_jobs_are_ranked_by_a_figure_that_all_have():
    comparison = compared(job(1, {"judge": 9, "accuracy": 0.6}, JUDGED), job(2, {"accuracy": 0.7}, {"kind": "dpo"}))
    assert (comparison.ranked_by, comparison.best) == ("accuracy", "job_2")


@pytest.mark.parametrize(("other", "doubt"), [(0.6, None), (0.75, "may be chance"), (0.8, "tie")])
def test_a_lead_within_the_interval_is_doubted(other, doubt):
    best = {"accuracy": 0.8, "accuracy_low": 0.7, "accuracy_high": 0.9}
    notes = compared(job(1, best, {}), job(2, {"accuracy": other}, {})).notes
    assert doubt in notes[0] if doubt else not notes


def test_a_job_that_is_being_trained_further_is_not_ranked_by_its_old_result():
    comparison = compared(
        *(job(n, {"accuracy": n / 10}, {}, status="succeeded" if n < 3 else "running") for n in (1, 2, 3))
    )
    assert (comparison.best, comparison.figures) == ("job_2", {"accuracy": [0.1, 0.2, None]})
    assert "1 of 3 jobs has yet to end" in comparison.notes[-1]
