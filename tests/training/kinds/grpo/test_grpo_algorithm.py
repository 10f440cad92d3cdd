import math

import pytest
import torch

from prefloop_worker.training.kinds.grpo.algorithm import flat_groups, group_advantages, kl_penalty
from prefloop_worker.training.policy.passing import pass_rates
from prefloop_worker.training.policy.scores import combined
from prefloop_worker.training.rollouts.clipping import policy_loss

NAN = math.nan


def table(*rows):
    return torch.tensor(rows, dtype=torch.float64)


@pytest.mark.parametrize(
    ("scale", "best"), [("none", 0.75), ("group", 1.4997), ("batch", 0.75 / (math.sqrt(1 / 8) + 1e-4))]
)
def test_an_advantage_is_the_distance_from_the_groups_mean(scale, best):
    advantages = group_advantages(table([1, 0, 0, 0], [0, 0, 0, 0]), scale)
    assert advantages.flatten().tolist() == pytest.approx([best, *[-best / 3] * 3, 0, 0, 0, 0], abs=1e-4)


@pytest.mark.parametrize("scale", ["group", "batch", "none"])
def test_a_group_with_nothing_to_compare_has_advantages_of_exactly_zero(scale):
    scores = table([0.1, 0.1, 0.1], [NAN, 5, NAN], [NAN, NAN, NAN], [-3, NAN, -3])
    assert flat_groups(scores).all() and group_advantages(scores, scale).eq(0).all()


def test_a_missing_score_is_in_none_of_its_groups_statistics():
    with_gap, without = group_advantages(table([3, NAN, 1, 2]), "group"), group_advantages(table([3, 1, 2]), "group")
    assert with_gap[0, [0, 2, 3]].equal(without[0]) and with_gap[0, 1] == 0


def test_a_better_reply_has_more_room_than_a_worse_one():
    ratios, advantages = torch.tensor([1.25, 1.3, 0.75, 0.85]), torch.tensor([1.0, 1, -1, -1])
    result = policy_loss(ratios.log(), torch.zeros(4), advantages, 0.2, 0.28)
    assert result.clipped.tolist() == [False, True, True, False]
    assert result.losses.tolist() == pytest.approx([-1.25, -1.28, 0.8, 0.85])


def test_the_penalty_has_the_value_and_the_gradient_of_the_true_kl():
    logits = torch.tensor([0.3, -1.0, 2.0], requires_grad=True)
    old, reference, new = table(0.5, 0.3, 0.2), table(0.2, 0.2, 0.6), logits.log_softmax(0)
    estimate = (old * kl_penalty(new, old.log(), reference.log())).sum()
    exact = (new.exp() * (new - reference.log())).sum()
    torch.testing.assert_close(estimate, exact)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits, retain_graph=True) for each in (estimate, exact)))


@pytest.mark.parametrize(("combine", "both"), [("sum", 5), ("min", 2)])
def test_a_reward_that_skips_a_whole_group_does_not_apply_and_any_other_gap_leaves_the_reply_out(combine, both):
    weighted = table([1, 2, 2, 2, NAN, NAN], [NAN, NAN, 3, NAN, NAN, NAN])
    torch.testing.assert_close(combined(weighted, combine, 2), table(1, 2, both, NAN, NAN, NAN), equal_nan=True)
    assert combined(weighted, combine, None).isnan().tolist() == [True, True, False, True, True, True]


def test_pass_rates_count_replies_and_prompts_and_skip_what_has_no_score():
    rates = pass_rates(table([1, 0, 0, 0], [0, 0, 0, 0], [1, 1, NAN, NAN], [NAN] * 4), seed=0)
    assert (rates["pass_at_1"], rates["pass_at_k"]) == pytest.approx((0.3, 2 / 3))
    assert pass_rates(table([NAN]), seed=0) == {}


def test_the_intervals_cover_the_truth_though_a_prompts_replies_go_together():
    generator, covered = torch.Generator().manual_seed(0), {"pass_at_1": 0, "pass_at_k": 0}
    truth = {"pass_at_1": 0.5, "pass_at_k": 1 - (0.95**8 + 0.05**8) / 2}
    for seed in range(100):
        chances = 0.05 + 0.9 * torch.randint(2, (60, 1), generator=generator)
        rates = pass_rates((torch.rand(60, 8, generator=generator) < chances).double(), seed)
        for name, value in truth.items():
            covered[name] += rates[f"{name}_low"] <= value <= rates[f"{name}_high"]
    assert all(89 <= count < 100 for count in covered.values()), covered
