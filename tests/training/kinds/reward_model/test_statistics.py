import math

import numpy as np
import pytest

from prefloop.data.tally import count_words
from prefloop.intervals import share_interval
from prefloop_worker.training.kinds.reward_model import statistics
from prefloop_worker.training.kinds.reward_model.plots import calibration_figure, gap_figure, png


def calibrated_gaps(count, seed=0):
    """The gaps of a model whose confidence is exactly right."""
    generator = np.random.default_rng(seed)
    sizes = np.abs(generator.normal(0, 2, count))
    return np.where(generator.random(count) < 1 / (1 + np.exp(-sizes)), sizes, -sizes)


def test_a_tie_counts_as_half():
    assert statistics.outcomes(np.array([2.0, 0.0, -1e-9])).tolist() == [1, 0.5, 0]


def test_the_loss_stays_finite_for_a_huge_mistake():
    assert statistics.log_loss(np.array([-1000.0, 0.0])) == pytest.approx((1000 + math.log(2)) / 2)


def test_calibration_error_weighs_each_bin_by_its_pairs():
    sure, unsure = math.log(0.92 / 0.08), math.log(0.62 / 0.38)
    gaps = np.array([sure, -sure, unsure, unsure, unsure, -unsure])
    assert statistics.expected_calibration_error(gaps) == pytest.approx((2 * 0.42 + 4 * 0.13) / 6)


def test_the_temperature_undoes_overconfidence():
    gaps = calibrated_gaps(50_000)
    assert statistics.expected_calibration_error(gaps) < 0.01
    assert statistics.expected_calibration_error(3 * gaps) > 0.1
    assert statistics.fitted_temperature(3 * gaps) == pytest.approx(3, rel=0.03)


def test_the_temperature_is_positive_without_mistakes_and_undefined_without_skill():
    assert statistics.fitted_temperature(np.ones(8)) == pytest.approx(1 / math.log(9))
    assert math.isnan(statistics.fitted_temperature(np.array([1.0, -2.0])))
    assert math.isnan(statistics.fitted_temperature(np.zeros(3)))


def test_more_pairs_for_the_same_prompts_do_not_narrow_the_interval():
    won, prompts = np.repeat(np.arange(100) < 70, 10).astype(float), np.repeat(np.arange(100), 10)
    clustered = share_interval(won, prompts, seed=0)
    independent = share_interval(won, np.arange(1000), seed=0)
    assert clustered.high - clustered.low == pytest.approx(2 * 1.96 * math.sqrt(0.21 / 100), rel=0.1)
    assert independent.high - independent.low == pytest.approx(2 * 1.96 * math.sqrt(0.21 / 1000), rel=0.1)


def test_the_interval_covers_the_truth_about_as_often_as_it_claims():
    generator, covered = np.random.default_rng(0), 0
    for seed in range(200):
        prompts = np.repeat(np.arange(60), generator.integers(1, 7, 60))
        won = generator.random(len(prompts)) < generator.beta(1.4, 0.6, 60)[prompts]
        interval = share_interval(won.astype(float), prompts, seed)
        covered += interval.low <= 0.7 <= interval.high
    assert 180 <= covered <= 198


def test_a_perfect_score_on_few_prompts_is_not_reported_as_certain():
    interval = share_interval(np.ones(60), np.repeat(np.arange(10), 6), seed=0)
    assert (interval.low, interval.high) == pytest.approx((0.7225, 1), abs=1e-4)


def test_a_million_prompts_are_resampled_without_a_table_of_draws():
    won = (np.arange(1_000_000) % 4 > 0).astype(float)
    interval = share_interval(won, np.arange(1_000_000), seed=0)
    assert (interval.low, interval.high) == pytest.approx((0.74915, 0.75085), abs=1e-4)


def test_empty_calibration_bins_are_left_out_and_each_shows_its_count():
    gaps = np.array([0.1] * 6 + [-0.1] * 2 + [5.0] * 3)
    bins = statistics.calibration_bins(gaps)
    assert [(each.accuracy, each.pairs) for each in bins] == [(0.75, 8), (1, 3)]

    metrics = {"pairs": 11, "accuracy": 0.8, "ece": 0.1, "temperature": math.nan}
    (axes,) = calibration_figure(bins, metrics, "eval").axes
    assert axes.containers[0].lines[0].get_xydata().round(6).tolist() == [[0.1, 0.75], [5, 1]]
    assert [text.get_text() for text in axes.texts] == ["8", "3"]


@pytest.mark.parametrize("gaps", [[0, 0], [-3], [1e-12] * 300 + [1e30, -1e30]], ids=["ties", "one", "outliers"])
def test_odd_gaps_are_drawn_with_every_pair(gaps):
    gaps = np.array(gaps, dtype=float)
    assert sum(each.pairs for each in statistics.calibration_bins(gaps)) == len(gaps)
    figure = gap_figure(gaps, "eval")
    heights = [
        each.get_data().values.sum() if hasattr(each, "get_data") else each.get_height()
        for each in figure.axes[0].patches
    ]
    assert sum(heights) == len(gaps)
    assert png(figure).startswith(b"\x89PNG")


def test_text_without_spaces_has_a_length():
    assert [count_words(text) for text in ("", "two  words\n", "déjà vu", "今天天气 good")] == [0, 2, 2, 5]
    assert count_words("déjà vu\n今天天气good " * 10_000) == 70_000
