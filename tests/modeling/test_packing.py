import random

import pytest

from prefloop.modeling.forward.micro_batches import length_buckets, micro_batches, shared_micro_batches
from prefloop.modeling.forward.packing import PrefixCounter, pack
from prefloop.rendering.tokens import Tokens


def test_a_shared_prefix_and_a_repeated_text_stand_once():
    packing = pack([(1, 2, 3, 5), (1, 2, 3, 4), (9,), (1, 2, 3, 5), (1, 2)])
    assert packing.ids.tolist() == [1, 2, 3, 4, 5, 9]
    assert packing.positions.tolist() == [0, 1, 2, 3, 3, 0]
    assert [path.tolist() for path in packing.paths] == [[0, 1, 2, 4], [0, 1, 2, 3], [5], [0, 1, 2, 4], [0, 1]]


@pytest.mark.parametrize("seed", range(10))
def test_every_text_can_be_read_back_and_the_counter_foretells_the_size(seed):
    draw = random.Random(seed)
    texts = [tuple(draw.choices(range(3), k=draw.randint(1, 8))) for _ in range(30)]
    packing, counter = pack(texts), PrefixCounter()
    for text, path in zip(texts, packing.paths, strict=True):
        counter.add(text)
        assert tuple(packing.ids[path]) == text
        assert packing.positions[path].tolist() == list(range(len(text)))
    assert counter.total == len(packing.ids) == len({text[:end] for text in texts for end in range(1, len(text) + 1)})


def pair(prompt, first, second, length=40):
    return tuple(Tokens((prompt,) * length + (reply,) * 5, length) for reply in (first, second))


def test_a_prompt_is_not_split_over_micro_batches_when_it_fits_one():
    rows = [pair(prompt, 100, reply) for reply in (101, 102, 103) for prompt in (1, 2, 3)]
    batches = micro_batches(rows, 115, packed=True)  # each prompt takes 60, so a second one would nearly fit
    assert sorted(map(sorted, batches)) == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


def test_only_a_shared_prompt_takes_a_batch_beyond_enough_tokens():
    rows = [pair(prompt, 100, reply) for reply in (101, 102, 103) for prompt in (1, 2, 3)]
    (batches,) = shared_micro_batches(rows, 1000, packed=True, shares=1, enough=20)
    assert sorted(map(sorted, batches)) == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
    assert len(shared_micro_batches(rows, 1000, packed=True, shares=1)[0]) == 1


def test_a_row_over_the_budget_runs_alone():
    rows = [pair(1, 100, 101, length=500), pair(2, 100, 101), pair(3, 100, 101)]
    assert micro_batches(rows, 100, packed=True) == [[0], [1, 2]]


def test_the_budget_counts_the_copies_of_a_prompt_that_sdpa_makes():
    rows = [(Tokens((1,) * 100 + (reply,), 100),) for reply in range(100)]
    assert max(map(len, micro_batches(rows, 200, packed=True))) == 15
    assert micro_batches(rows, 200, packed=True, attention="flex") == [list(range(100))]


@pytest.mark.parametrize("packed", [True, False])
def test_devices_get_even_shares_that_hold_each_row_once(packed):
    rows = [pair(prompt, 100, 101) for prompt in range(12)]
    shares = [
        [index for batch in share for index in batch]
        for share in shared_micro_batches(rows, 99, packed=packed, shares=3)
    ]
    assert [len(share) for share in shares] == [4, 4, 4]
    assert sorted(index for share in shares for index in share) == list(range(12))


def test_a_short_text_is_not_padded_to_a_long_one():
    assert length_buckets([10, 400, 12, 390], padding_factor=1.1, free_tokens=64) == [[1, 3], [2, 0]]
