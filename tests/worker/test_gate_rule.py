"""The gate's statistics: how often an equal model passes, and whether a better one does."""

import math

import numpy as np
import pytest

from prefloop.intervals import TAIL, gain_interval, win_rate_at_equal_length, win_rate_interval
from prefloop_worker.supervisor.gate_rule import gate_tail, judge_comparison

TRIALS = 2000


def policy_metrics(outcomes, tail=TAIL):
    interval = win_rate_interval(outcomes, np.arange(len(outcomes)), tail)
    rates = {"win_rate": np.mean(outcomes), "win_rate_low": interval.low, "win_rate_high": interval.high}
    return rates | {"compared": len(outcomes), "prompts": len(outcomes)}


def reward_metrics(own, theirs, prompts, tail=TAIL):
    interval = gain_interval(own - theirs, prompts, tail)
    gain = {"accuracy_gain": (own - theirs).mean(), "accuracy_gain_low": interval.low}
    gain["accuracy_gain_high"] = interval.high
    return gain | {"accuracy": own.mean(), "baseline_accuracy": theirs.mean(), "compared": len(own)}


def passes(metrics, tail=TAIL):
    return judge_comparison(metrics, "bot@1", tail)[0]


def test_an_equal_policy_passes_at_most_5_percent_of_the_time_exactly():
    """By the binomial law, for every number of decided prompts. That covers any share of ties."""
    worst = 0.0
    for prompts in (*range(1, 33), 64, 128):
        for decided in range(1, prompts + 1):
            chance = 0.0
            for wins in range(decided, -1, -1):
                if not passes(policy_metrics([1] * wins + [0] * (decided - wins) + [0.5] * (prompts - decided))):
                    break
                chance += math.comb(decided, wins) / 2**decided
            worst = max(worst, chance)
    print(f"worst false pass rate: {worst:.2%}")
    assert 0.02 < worst <= 0.05


def answers(random, prompts, shared, skill=0.0):
    """A model is often right or wrong on all of a prompt's pairs together."""
    return (
        skill + shared + random.normal(size=prompts.max() + 1)[prompts] + 0.5 * random.normal(size=len(prompts)) > 0
    ) * 1.0


@pytest.mark.parametrize(
    ("count", "most_pairs", "checkpoints"), [(8, 30, 1), (40, 12, 1), (200, 1, 1), (60, 6, 4), (60, 6, 10)]
)
def test_an_equal_reward_model_passes_at_most_5_percent_of_the_time(count, most_pairs, checkpoints):
    """Also where the best of several checkpoints was picked on the same rows."""
    random, tail, passed = np.random.default_rng(0), gate_tail(checkpoints), 0
    for _ in range(TRIALS):
        prompts = np.repeat(np.arange(count), random.integers(1, most_pairs + 1, count))
        shared = 0.8 + random.normal(size=len(prompts))
        best = max((answers(random, prompts, shared) for _ in range(checkpoints)), key=np.mean)
        passed += passes(reward_metrics(best, answers(random, prompts, shared), prompts, tail), tail)
    print(f"false pass rate: {passed / TRIALS:.2%}")
    assert passed / TRIALS <= 0.05


def test_a_policy_that_wins_65_percent_passes_on_128_prompts_nine_times_in_ten():
    random = np.random.default_rng(0)
    passed = np.mean([passes(policy_metrics(random.random(128) < 0.65)) for _ in range(TRIALS)])
    print(f"pass rate: {passed:.2%}")
    assert passed > 0.9


def test_ties_do_not_hide_a_gain_and_prove_none():
    assert passes(policy_metrics([1] * 10 + [0.5] * 118))
    moved, why = judge_comparison(policy_metrics([0.5] * 128), "bot@1", TAIL)
    assert not moved and "wins 50.0% against bot@1 on 128 held-out prompts" in why and "includes a tie" in why


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"prompts": 60}, "20 of 60 prompts got no verdict"),
        ({"safety/compared": 2, "safety/prompts": 9}, "of `safety` got no verdict"),
        ({"safety/win_rate_high": 0.45}, "worse on `safety`"),
        ({"auc_gain": -0.1}, "AUC"),
    ],
)
def test_a_clear_gain_can_still_be_refused(more, said):
    metrics = policy_metrics([1] * 35 + [0] * 5)
    assert passes(metrics | {"safety/win_rate_high": 0.55})
    moved, why = judge_comparison(metrics | more, "bot@1", TAIL)
    assert not moved and said in why


def test_length_is_told_from_merit():
    random = np.random.default_rng(0)
    own, theirs = random.normal(130, 30, 600), random.normal(100, 30, 600)
    by_length, by_merit = (own > theirs) * 1.0, (random.random(600) < 0.7) * 1.0

    rate, interval = win_rate_at_equal_length(by_length, own, theirs)
    assert by_length.mean() > 0.7 and interval.low < 0.5 < interval.high
    rate, interval = win_rate_at_equal_length(by_merit, own, theirs)
    assert rate == pytest.approx(0.7, abs=0.06) and interval.low > 0.6
    rate, interval = win_rate_at_equal_length(np.ones(600), theirs + 100, theirs)
    assert interval.low < 0.2 and rate < 0.7, "a model that is always longer has shown nothing at equal length"
    rate, interval = win_rate_at_equal_length(by_merit, own, own)
    assert rate == pytest.approx(by_merit.mean(), abs=0.002)
