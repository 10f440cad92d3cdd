import itertools

import numpy as np
import pytest

from prefloop.data.splitting import shuffled_order, split_by_prompt, split_exactly
from prefloop.jobs.queue.needs import pinned_spec
from prefloop.rendering.screening import shared_prompts
from prefloop.spec.kinds import parse_spec
from tests.support.datasets import store_rows
from tests.support.training import attempt, pair_rows

GROUPS = np.random.default_rng(0).permutation(np.repeat(np.arange(100), 6))


def held_out_of(groups, fraction=0.1, seed=0):
    return set(np.asarray(groups)[split_by_prompt(groups, fraction, seed).held_out].tolist())


@pytest.mark.parametrize("split", [split_by_prompt, split_exactly])
def test_a_prompts_rows_fall_in_one_split(split):
    train, held_out, _ = split(GROUPS, 0.1, seed=0)
    assert sorted([*train, *held_out]) == list(range(600))
    assert len(held_out) and not shared_prompts(GROUPS[train], GROUPS[held_out])


def test_the_split_depends_on_the_seed_and_not_on_the_order_of_the_rows():
    assert held_out_of(GROUPS) == held_out_of(np.sort(GROUPS)) != held_out_of(GROUPS, seed=1)


def test_added_prompts_move_none_and_a_larger_fraction_only_adds():
    whole = held_out_of(range(10_000))
    assert 900 < len(whole) < 1100
    for size in (50, 100, 1000):
        assert held_out_of(range(size)) == {prompt for prompt in whole if prompt < size}
    assert held_out_of(range(10_000), 0.05) < whole


@pytest.mark.parametrize("fraction", [0.05, 0.5, 0.9])
def test_in_a_growing_tiny_dataset_only_a_lent_prompt_ever_moves(fraction):
    lendings = 0
    for seed, size in itertools.product(range(30), range(2, 12)):
        train, held_out, lent = split_by_prompt(range(size), fraction, seed)
        assert len(train) and len(held_out)
        lasting = held_out_of(range(1000), fraction, seed) & set(range(size))
        assert set(held_out.tolist()) ^ lasting == {lent} - {None}
        lendings += lent is not None
    assert lendings


@pytest.mark.parametrize("split", [split_by_prompt, split_exactly])
@pytest.mark.parametrize(
    ("groups", "fraction", "sizes"),
    [([1, 2], 0.01, [1, 1]), ([-1, -2], 0.9, [1, 1]), ([1, 1], 0.9, [2, 0]), ([1, 2], 0, [2, 0])],
)
def test_each_side_gets_a_prompt_where_there_are_two(split, groups, fraction, sizes):
    assert [len(side) for side in split(groups, fraction, seed=0)[:2]] == sizes


def test_a_job_names_the_prompt_that_may_move(settings, rm_spec):
    job = attempt(settings, rm_spec(data={"eval_fraction": 1e-9}))
    (held_out,) = job.objective().held_out
    (warning,) = job.events("split_not_stable")
    assert f"the prompt at line {held_out.line(0)} of the training data is held out instead" in warning.message


def test_rows_without_a_prompt_keep_their_side_when_others_come_before_them(settings, rm_spec):
    def held_out(rows):
        spec = rm_spec(data={"train": store_rows(settings, rows), "eval_fraction": 0.3})
        (split,) = attempt(settings, spec).objective().held_out
        return {split.row(at).chosen for at in range(len(split))}

    rows = [{"prompt": "", "chosen": f"{index} good", "rejected": f"bad {index}"} for index in range(60)]
    later = {row["chosen"] for row in rows[7:]}
    assert held_out(rows[7:]) == held_out(rows) & later


def test_a_spec_that_release_1_stored_keeps_the_exact_split(settings, rm_spec):
    stored = parse_spec(rm_spec(data={"train": store_rows(settings, pair_rows(80)), "eval_fraction": 0.25}))
    stored = stored.model_dump(mode="json")
    assert pinned_spec(stored, {}).data.eval_split == "stable"
    del stored["data"]["eval_split"]
    (held_out,) = attempt(settings, pinned_spec(stored, {}).model_dump(mode="json")).objective().held_out
    assert len(held_out) == 20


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
