"""The `evaluate` job with a `baseline`."""

import re

import pytest

from prefloop.errors import ModelError
from tests.support.datasets import store_rows
from tests.support.published import disturb, publish, publish_tiny_reward_model, tiny_network
from tests.support.scripted_server import ScriptedServer, completion
from tests.support.training import pair_rows, train

pytestmark = pytest.mark.usefixtures("no_plots")

PROMPTS = [{"prompt": f"Question {index}: "} for index in range(24)]
LETTERS = {"rule": "regex", "pattern": "^[a-m ]"}


@pytest.fixture
def policies(settings, base):
    """Two that differ in their template, and so in their vocabulary."""
    names = []
    for seed, model in enumerate([{"lora": {"r": 2}}, {"format": "chatml"}]):
        start = tiny_network(settings, base, "policy", **model)
        disturb(start.network, seed)
        names.append(publish(settings, "bot", start))
    return names


def policy_spec(settings, model, baseline, judge=LETTERS):
    spec = {"kind": "evaluate", "model": {"base": model}, "baseline": baseline, "judge": judge}
    spec |= {"data": {"eval": store_rows(settings, PROMPTS)}, "evaluation": {"samples": 24}}
    return spec | {"generation": {"max_new_tokens": 6}}


def reward_spec(settings, model, baseline=None):
    data = {"eval": store_rows(settings, pair_rows(40))}
    return {
        "kind": "evaluate",
        "model": {"base": model},
        "baseline": baseline,
        "data": data,
        "evaluation": {"samples": 40},
    }


def test_two_policies_answer_the_same_prompts_and_swapping_them_mirrors_the_result(settings, policies):
    job, swapped = (train(settings, policy_spec(settings, *order)) for order in (policies, policies[::-1]))
    rows, result = job.table("comparison-eval-step-0"), job.result

    assert [row["reply"] for row in rows] == [row["baseline_reply"] for row in swapped.table("comparison-eval-step-0")]
    gains = [bool(re.match("[a-m ]", row["reply"])) - bool(re.match("[a-m ]", row["baseline_reply"])) for row in rows]
    assert -1 in gains and result["win_rate"] == pytest.approx((1 + sum(gains) / 24) / 2)
    assert result["win_rate_low"] < result["win_rate"] < result["win_rate_high"]
    for name, mirror in (("win_rate_low", "win_rate_high"), ("controlled_win_rate", "controlled_win_rate")):
        assert result[name] == pytest.approx(1 - swapped.result[mirror])
    assert (result["judge"], result["baseline_judge"]) == (swapped.result["baseline_judge"], swapped.result["judge"])
    assert job.table("regressions-eval-step-0") == [row for row, gain in zip(rows, gains, strict=True) if gain < 0]


def test_a_policy_ties_with_itself(settings, policies):
    result = train(settings, policy_spec(settings, policies[0], policies[0])).result
    assert (result["win_rate"], result["improvements"], result["regressions"]) == (0.5, 0, 0)


@pytest.fixture
def judged(settings, policies):
    """Compare by an outside judge, whose `verdict(first, second)` gives its words."""

    def run(verdict):
        def answer(body):
            replies = [
                text for _, text in re.findall(r"(?s)<(reply-\w+)>\n(.*?)\n</\1>", body["messages"][0]["content"])
            ]
            return completion(verdict(*replies) if len(replies) == 2 else "Score: 5")

        with ScriptedServer() as server:
            server.answer, settings.allowed_reward_urls = answer, [server.url]
            return train(
                settings, policy_spec(settings, *policies, {"llm": "big", "url": server.url, "rubric": "Kind?"})
            )

    return run


def test_a_judge_that_prefers_the_first_reply_decides_nothing(judged):
    job = judged(lambda first, second: "Reason: It came first.\nWinner: A")
    assert (job.result["win_rate"], job.result["judge_consistency"]) == (0.5, 0)
    assert job.events("judge_inconsistent")


def test_a_judge_is_asked_in_both_orders_and_an_unreadable_verdict_is_missing(judged):
    def verdict(first, second):
        return (
            "Who knows?"
            if sum(first.encode()) % 7 == 0
            else f"Winner: {'A' if first.encode() > second.encode() else 'B'}"
        )

    job = judged(verdict)
    rows = [row for row in job.table("comparison-eval-step-0") if row["outcome"] is not None]
    assert 0 < len(rows) == job.result["compared"] == 24 - job.events("verdicts_missing")[0].data["prompts"]
    for row in rows:
        own, theirs = row["reply"].encode(), row["baseline_reply"].encode()
        assert row["outcome"] == (0.5 if own == theirs else own > theirs)
    assert job.result["win_rate"] == pytest.approx(sum(row["outcome"] for row in rows) / len(rows))
    assert job.result["judge_consistency"] == 1


def test_reward_models_get_a_paired_difference(settings):
    model = publish_tiny_reward_model(settings, "rm", seed=1)
    baseline = publish_tiny_reward_model(settings, "old", family="bert", seed=2, max_length=16)
    job = train(settings, reward_spec(settings, model, baseline))
    own, theirs = (train(settings, reward_spec(settings, name)) for name in (model, baseline))
    gaps = [{row["source_row"]: row["gap"] for row in each.table("samples-eval-step-0")} for each in (own, theirs)]

    result = job.result
    assert own.figures.items() <= result.items() and result["baseline_accuracy"] == theirs.result["accuracy"]
    assert result["accuracy_gain"] == pytest.approx(own.result["accuracy"] - theirs.result["accuracy"])
    assert result["accuracy_gain_low"] < result["accuracy_gain"] < result["accuracy_gain_high"]
    regressions = job.table("regressions-eval-step-0")
    assert {row["source_row"] for row in regressions} == {
        line for line in gaps[0] if gaps[0][line] < 0 <= gaps[1][line]
    }
    assert all(row["baseline_gap"] == pytest.approx(gaps[1][row["source_row"]], abs=1e-5) for row in regressions)
    assert regressions and baseline in job.events("baseline_rows_cut")[0].message


def test_a_baseline_of_the_other_kind_is_refused(settings, policies):
    reward_model = publish_tiny_reward_model(settings, "rm")
    for spec in (reward_spec(settings, reward_model, policies[0]), policy_spec(settings, policies[0], reward_model)):
        with pytest.raises(ModelError, match=r"^baseline: ") as refusal:
            train(settings, spec)
        assert refusal.value.param == "baseline"
