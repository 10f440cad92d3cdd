import itertools

import numpy as np
import pytest

from prefloop.data.splitting import shuffled_order, split_by_prompt
from prefloop.rendering.screening import shared_prompts

GROUPS = np.random.default_rng(0).permutation(np.repeat(np.arange(100), 6))


def test_a_prompts_rows_fall_in_one_split():
    train, held_out = split_by_prompt(GROUPS, 0.1, seed=0)
    assert sorted([*train, *held_out]) == list(range(600))
    assert (len(held_out), shared_prompts(GROUPS[train], GROUPS[held_out])) == (60, 0)


def test_the_split_depends_on_the_seed_and_not_on_the_order_of_the_rows():
    def held_out(groups, seed):
        return set(groups[split_by_prompt(groups, 0.1, seed)[1]])

    assert held_out(GROUPS, 0) == held_out(np.sort(GROUPS), 0) != held_out(GROUPS, 1)


@pytest.mark.parametrize(
    ("groups", "fraction", "sizes"),
    [([1, 2], 0.01, [1, 1]), ([-1, -2], 0.9, [1, 1]), ([1, 1], 0.5, [2, 0]), ([1, 2], 0, [2, 0])],
)
def test_each_side_gets_a_prompt_where_there_are_two(groups, fraction, sizes):
    assert [len(side) for side in split_by_prompt(groups, fraction, seed=0)] == sizes


def test_overlap_counts_distinct_prompts_and_ignores_empty_ones():
    assert shared_prompts([5, 5, 6, 7, -1], [5, 7, 7, 8, -1]) == 2


def test_a_prompts_rows_stay_together_in_chunks():
    indices = np.flatnonzero(GROUPS < 80)
    order = shuffled_order(GROUPS, indices, rows_per_prompt=3, seed=0, epoch=0)
    assert sorted(order) == indices.tolist()
    assert all(len(set(chunk)) == 1 for chunk in GROUPS[order].reshape(-1, 3))
    assert len(list(itertools.groupby(GROUPS[order]))) > 150  # a prompt's two chunks seldom meet


def test_each_epoch_has_its_own_repeatable_order_that_mixes_the_file():
    def order(seed, epoch):
        return shuffled_order(np.arange(2000), np.arange(2000), rows_per_prompt=4, seed=seed, epoch=epoch).tolist()

    assert order(0, 0) == order(0, 0)
    assert order(0, 0) != order(0, 1) != order(1, 0)
    assert 30 < sum(row < 1000 for row in order(0, 0)[:100]) < 70
