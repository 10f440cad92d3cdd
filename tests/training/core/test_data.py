"""How often a job parses its rows."""

from collections import Counter

import pytest

from prefloop.spec.rows import PromptRow
from tests.support.datasets import store_rows
from tests.support.ppo import ppo_spec
from tests.support.training import attempt, label_rows, pair_rows

pytestmark = pytest.mark.usefixtures("no_plots")

MATCH = {"rule": "match", "column": "answer"}


@pytest.fixture
def parsed(monkeypatch):
    """Runs an attempt, and returns how often pydantic parsed each stored row."""
    counts, parse = Counter(), PromptRow.model_validate_json.__func__

    def counting(cls, text):
        counts[bytes(text).strip()] += 1
        return parse(cls, text)

    def run(job):
        counts.clear()
        job.run()
        return Counter(counts)

    monkeypatch.setattr(PromptRow, "model_validate_json", classmethod(counting))
    return run


def test_a_reward_model_parses_each_row_once_and_not_again_on_a_resume(settings, rm_spec, parsed):
    rows = [row | {"topic": "all"} for row in pair_rows(40)]
    data = {"train": store_rows(settings, rows), "eval_fraction": 0.5}
    options = {"train": {"max_steps": 4, "eval_every": 1}, "evaluation": {"subset_column": "topic", "samples": 0}}
    first = attempt(settings, rm_spec(data=data, **options), stop_after=2)
    # One row is read back for the name of its subset.
    assert Counter(parsed(first).values()) == {1: 39, 2: 1}
    second = first.next()
    assert parsed(second).total() == 1
    assert list(second.curve("eval/subset_accuracy/all")) == [2, 3, 4]


def test_the_samples_of_many_evaluations_are_read_back_once(settings, rm_spec, parsed):
    job = attempt(settings, rm_spec(data={"eval_fraction": 0.5}, train={"max_steps": 4, "eval_every": 1}))
    assert max(parsed(job).values()) == 2
    assert len(job.table("samples-eval-step-4")) == 12


def test_checking_a_rewards_column_parses_nothing(settings, parsed):
    rows = [{"prompt": f"Film {index}", "answer": "a"} for index in range(40)]
    data = {"train": store_rows(settings, rows), "eval_fraction": 0.25}
    rewards = [MATCH, MATCH | {"match": "contains"}]
    spec = ppo_spec(settings, data=data, rewards=rewards, train={"eval_every": 1}) | {"judge": MATCH}
    # The 16 prompts of two rollouts and the 10 held-out ones are read back, since rewards are given their rows.
    assert Counter(parsed(attempt(settings, spec)).values()) == {1: 14, 2: 26}


def test_more_evaluations_of_a_policy_parse_no_more(settings, base, parsed):
    data = {"train": store_rows(settings, label_rows()), "eval_fraction": 0.25}
    spec = {"kind": "kto", "model": {"base": base}, "data": data, "generation": {"max_new_tokens": 2}}
    few, many = (parsed(attempt(settings, spec | {"train": {"max_steps": 3, "eval_every": n}})) for n in (3, 1))
    assert few == many
    assert Counter(few.values()) == {1: 21, 3: 3}  # a held-out prompt is also rendered for sampling, and then kept
