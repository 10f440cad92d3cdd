import math

import numpy as np
import pytest
import torch

from prefloop.spec.kinds.kto import KtoOptions
from prefloop_worker.training.kinds.kto.loss import (
    ClassWeights,
    area_under_curve,
    class_weights,
    kl_baseline,
    kto_losses,
)
from prefloop_worker.training.kinds.kto.rows import NO_PARTNER, choose_partners


def test_a_negative_baseline_is_clamped_and_its_raw_value_kept():
    assert kl_baseline(torch.tensor([-1.0, -3.0])) == (-2.0, 0.0)
    assert kl_baseline(torch.tensor([-1.0, 3.0])) == (1.0, 1.0)


def test_losses_have_the_papers_values():
    ratios, desirable = torch.tensor([2.0, 2.0]), torch.tensor([True, False])

    even = kto_losses(ratios, desirable, 0.5, 0.1, ClassWeights(1, 1))
    weighted = kto_losses(ratios, desirable, 0.5, 0.1, ClassWeights(3, 2))

    assert even.tolist() == pytest.approx([0.46257, 0.53743], abs=1e-5)
    assert weighted.tolist() == pytest.approx([3 * 0.46257, 2 * 0.53743], abs=1e-4)


def test_no_gradient_flows_through_the_baseline():
    matched, mismatched = torch.tensor([2.0], requires_grad=True), torch.tensor([0.5], requires_grad=True)

    kto_losses(matched, torch.tensor([True]), kl_baseline(mismatched).clamped, 0.1, ClassWeights(1, 1)).backward()

    assert mismatched.grad is None
    assert matched.grad.item() == pytest.approx(-0.1 * 0.46257 * 0.53743, abs=1e-6)


def test_extreme_log_ratios_give_finite_losses_and_gradients():
    ratios = torch.tensor([1e5, -1e5, 1e5, -1e5], requires_grad=True)

    losses = kto_losses(ratios, torch.tensor([True, True, False, False]), 0.0, 0.1, ClassWeights(1, 1))
    losses.sum().backward()

    assert losses.tolist() == [0, 1, 1, 0]
    assert ratios.grad.isfinite().all()


@pytest.mark.parametrize(
    ("options", "counts", "expected"),
    [
        ({}, (100, 900), (9, 1)),
        ({}, (900, 100), (1, 9)),
        ({}, (0, 50), (1, 1)),
        ({"desirable_weight": 1.33}, (100, 900), (1.33, 1)),
        ({"undesirable_weight": 2}, (100, 900), (1, 2)),
    ],
)
def test_classes_are_balanced_unless_a_weight_is_given(options, counts, expected):
    assert class_weights(KtoOptions(**options), *counts) == expected


def test_auc_counts_ties_as_half():
    assert area_under_curve(torch.tensor([1.0, 3.0]), torch.tensor([1.0, 0.0])) == 3.5 / 4
    assert math.isnan(area_under_curve(torch.tensor([1.0]), torch.tensor([])))


@pytest.mark.parametrize("sizes", [[1, 1], [1] * 9, [4, 4], [5, 3, 2], [1, 2, 3, 4, 2]])
def test_each_completion_is_lent_once_and_to_another_prompt(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    rows = np.arange(len(groups))

    for seed in range(10):
        partners = choose_partners(groups, rows, seed)
        assert (groups[partners] != groups).all()
        assert sorted(partners) == rows.tolist()


def test_a_prompt_with_most_of_the_rows_still_borrows_from_others():
    groups = np.repeat([7, 8, 9], [20, 1, 2])

    for seed in range(10):
        assert (groups[choose_partners(groups, np.arange(23), seed)] != groups).all()


def test_partners_follow_the_seed_and_stay_within_their_split():
    groups, split = np.arange(100) // 2, np.arange(40, 100)

    partners = choose_partners(groups, split, 0)

    assert set(partners[split]) == set(split)
    assert (partners[:40] == NO_PARTNER).all()
    assert (partners == choose_partners(groups, split, 0)).all()
    assert (partners != choose_partners(groups, split, 1)).any()


def test_rows_of_a_single_prompt_have_no_partner():
    assert (choose_partners(np.zeros(5, np.int64), np.arange(5), 0) == NO_PARTNER).all()
