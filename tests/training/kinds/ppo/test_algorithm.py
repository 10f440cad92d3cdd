import math

import pytest
import torch

from prefloop.spec.kinds.ppo import PpoOptions
from prefloop_worker.training.kinds.ppo import algorithm
from prefloop_worker.training.kinds.ppo.algorithm import Moments
from prefloop_worker.training.rollouts.clipping import policy_loss

tensor = torch.tensor


@pytest.mark.parametrize("padding", [0, 1, 5])
def test_the_score_lands_on_the_last_token_at_any_padding(padding):
    mask = tensor([[True] * 3 + [False] * padding])
    junk = torch.where(mask, 0.0, math.nan)
    rewards = algorithm.token_rewards(tensor([1.0]), junk, mask, kl_coef=0.1)
    advantages = algorithm.generalized_advantages(rewards, junk, mask, gamma=1, gae_lambda=0.95)
    assert advantages[0].tolist() == pytest.approx([0.9025, 0.95, 1] + [0] * padding)


def test_every_token_pays_for_its_own_kl():
    rewards = algorithm.token_rewards(tensor([2.0]), tensor([[1.0, -3.0]]), tensor([[True, True]]), kl_coef=0.1)
    assert rewards[0].tolist() == pytest.approx([-0.1, 2.3])


def test_advantages_are_the_discounted_sum_of_temporal_differences():
    rewards, values, mask = tensor([[0.5, -1.0, 2.0]]), tensor([[1.0, 3.0, -2.0]]), torch.ones(1, 3, dtype=torch.bool)
    deltas = [0.5 + 0.9 * 3 - 1, -1 + 0.9 * -2 - 3, 2 + 2]
    expected = [sum(0.72**k * delta for k, delta in enumerate(deltas[t:])) for t in range(3)]
    advantages = algorithm.generalized_advantages(rewards, values, mask, gamma=0.9, gae_lambda=0.8)
    assert advantages[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_only_an_unfinished_reply_is_penalised_and_clipping_does_not_undo_it():
    def shaped(scores, **options):
        options = PpoOptions(missing_eos_penalty=1, **options)
        return algorithm.shape_scores(tensor(scores), tensor([True, False]), Moments(mean=2, variance=16), options)

    assert shaped([2.0, 2.0]).tolist() == [2, 1]
    assert shaped([9.0, 9.0], score_clip=3).tolist() == [3, 2]
    assert shaped([6.0, -98.0], normalize_scores=True, score_clip=3).tolist() == pytest.approx([1, -4])


def test_moments_cover_all_scores_so_far():
    first, second = tensor([1.0, 2.0, 6.0]), tensor([10.0, -4.0])
    moments, scores = Moments().including(first).including(second), torch.cat([first, second])
    assert (moments.mean, moments.variance) == pytest.approx((scores.mean().item(), scores.var(correction=0).item()))


def test_whitening_ignores_padding_and_survives_equal_or_single_advantages():
    mask = tensor([[True, True], [False, False]])
    whitened = algorithm.whiten(tensor([[1.0, 5.0], [100.0, 100.0]]), mask)
    assert whitened.flatten().tolist() == pytest.approx([-1, 1, 0, 0])
    assert algorithm.whiten(torch.full((2, 2), 7.0), mask).eq(0).all()
    assert algorithm.whiten(tensor([[7.0]]), tensor([[True]])).item() == 0


def test_the_ratio_is_clipped_only_where_it_has_moved_the_way_that_pays():
    log_probs = tensor([1.5, 1.5, 0.5, 0.5, 1.0]).log().requires_grad_()
    result = policy_loss(log_probs, torch.zeros(5), tensor([1.0, -1, 1, -1, 2]), clip_range=0.2)
    result.losses.sum().backward()
    assert result.losses.tolist() == pytest.approx([-1.2, 1.5, -0.5, 0.8, -2])
    assert result.clipped.tolist() == [True, False, False, True, False]
    assert log_probs.grad.tolist() == pytest.approx([0, 1.5, -0.5, 0, -2])


def test_a_huge_ratio_stays_finite():
    assert policy_loss(tensor([0.0]), tensor([-200.0]), tensor([-1.0]), 0.2).losses.isfinite().all()


def test_a_value_earns_nothing_beyond_its_clip_range():
    values, old, returns = tensor([0.9, -0.5, 0.1]), torch.zeros(3), torch.ones(3)
    result = algorithm.value_loss(values, old, returns, clip_range=0.2)
    assert result.losses.tolist() == pytest.approx([0.32, 1.125, 0.405])
    assert result.clipped.tolist() == [True, False, False]
    assert algorithm.value_loss(values, old, returns, None).losses[0].item() == pytest.approx(0.005)


def test_explained_variance():
    returns = tensor([1.0, 2.0, 3.0])
    assert algorithm.explained_variance(returns + 5, returns) == 1
    assert algorithm.explained_variance(torch.zeros(3), returns) == 0
    assert math.isnan(algorithm.explained_variance(returns, torch.ones(3)))


@pytest.mark.parametrize(("kl", "factor"), [(60, 1.02), (6.6, 1.01), (6, 1), (0, 0.98)])
def test_the_kl_coefficient_moves_towards_its_target(kl, factor):
    assert algorithm.adapted_kl_coef(0.5, kl, 10, PpoOptions(kl_target=6, kl_horizon=100)) == pytest.approx(factor / 2)
    assert algorithm.adapted_kl_coef(0.5, kl, 10, PpoOptions()) == 0.5
    assert algorithm.adapted_kl_coef(0.5, kl, 10_000, PpoOptions(kl_target=6, kl_horizon=1)) > 0
