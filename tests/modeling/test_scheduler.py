"""Replies that come and go, each with settings of its own."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from prefloop.modeling.limits import Room, fill_slots
from prefloop.modeling.sampling.drawing import Shaping, draw
from prefloop.modeling.sampling.requests import Request
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.modeling.sampling.scheduler import Scheduler
from prefloop.modeling.sampling.stopping import find_end
from prefloop.rendering.loading import load_renderer
from prefloop.settings import Settings
from prefloop.storage.sources import folder_source
from tests.support.ppo import stops_often
from tests.support.published import disturb
from tests.support.sampling import finish, policy_at, prompt_of
from tests.support.tiny import tiny_model

PROMPTS = [prompt_of(1), prompt_of(1, 5, 6, 7), prompt_of(*range(1, 30)), prompt_of(1, 5, 9)]
seeded = hypothesis_settings(max_examples=20, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """With a sliding window, and with weights large enough for attention to matter."""
    folder = tmp_path_factory.mktemp("policy")
    model = stops_often(folder / "model", "gemma3_text", initializer_range=0.2)
    policy = policy_at(Settings(home=folder / "home", model_dirs=[folder], _env_file=None), model, lora={"r": 2})
    disturb(policy)
    return policy


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("renderer")
    return load_renderer(folder_source(tiny_model(folder / "model")), Settings(home=folder / "home", _env_file=None))


def alone(policy, request):
    scheduler = Scheduler(policy)
    scheduler.add(request)
    return finish(scheduler)[request]


REQUESTS = st.builds(
    Request,
    st.sampled_from(PROMPTS),
    seed=st.integers(0, 99),
    max_new_tokens=st.sampled_from([1, 4, 12]),
    temperature=st.sampled_from([0, 0.7, 1]),
    top_p=st.sampled_from([0.6, 1]),
)


@seeded
@given(
    st.lists(st.tuples(REQUESTS, st.integers(0, 2), st.booleans()), min_size=4, max_size=10),
    st.sampled_from([40, 100, 1000]),
    st.sampled_from([2, 64]),
)
def test_a_reply_is_the_same_whoever_comes_and_goes_beside_it(policy, arrivals, cache_tokens, rows):
    scheduler, progress, cancelled = Scheduler(policy, 32, cache_tokens=cache_tokens, max_rows=rows), [], set()
    for request, turns, leaves in arrivals:
        scheduler.add(request)
        progress += [each for _ in range(turns) for each in scheduler.advance()]
        assert len(scheduler.running) <= rows
        if leaves and turns == 1:
            cancelled.add(gone := next(iter(scheduler.running), request))
            scheduler.cancel(gone)
    while scheduler.busy:
        progress += scheduler.advance()

    for request in (each for each, *_ in arrivals if each not in cancelled):
        own, expected = [each for each in progress if each.request is request], alone(policy, request)
        assert sum((each.new_ids for each in own), ()) == own[-1].sample.reply_ids == expected.reply_ids
        torch.testing.assert_close(own[-1].sample.log_probs, expected.log_probs, atol=1e-4, rtol=0)


def test_a_finished_replys_slot_goes_to_the_next_prompt_at_once(policy):
    scheduler, sizes = Scheduler(policy, max_rows=3), []
    for seed in range(12):
        scheduler.add(Request(prompt_of(1, 10 + seed), seed, 12))
    while scheduler.waiting:
        sizes.append(len(scheduler.advance()))
    assert set(sizes[:-1]) == {3}


def test_a_reply_that_overflows_spoils_no_later_one_in_its_slot(settings, tmp_path):
    policy = policy_at(settings, tiny_model(tmp_path / "model", tie_word_embeddings=False))
    policy.model.get_input_embeddings().weight.detach()[99] = torch.nan
    requests = [Request(prompt_of(1, 99, 99), 0, 8), Request(prompt_of(1, 5), 0, 8)]
    scheduler = Scheduler(policy, max_rows=1)
    for request in requests:
        scheduler.add(request)
    spoilt, next_one = finish(scheduler).values()
    assert spoilt.log_probs.isnan().all() and len(spoilt.reply_ids) == 8
    torch.testing.assert_close(next_one.log_probs, alone(policy, requests[1]).log_probs)


@seeded
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 300)), min_size=1, max_size=200), st.integers(50, 9000))
def test_slots_hold_their_replies_within_the_limit_and_waste_little(replies, limit):
    needs, room = [(prompt, 1 + 97 * prompt, tokens) for prompt, tokens in replies], Room(64, limit, 100)
    count, slots = fill_slots(needs, room.holds)

    prompts, lengths, tokens = zip(*needs[:count], strict=True)
    exact = (count, max(tokens), len(set(prompts)), max(lengths), max(map(prompts.count, prompts)))
    assert all(least <= size <= least * 1.125 + 7 for size, least in zip(slots, exact, strict=True))
    assert count == 1 or (slots.tokens <= limit and count <= 100)
    assert count == len(needs) or not room.holds(fill_slots(needs, room.holds, count + 1)[1])


def test_a_greedy_reply_is_that_of_stock_generate(settings, tmp_path):
    policy = policy_at(settings, tiny_model(tmp_path / "model", initializer_range=0.3))
    sample = alone(policy, Request(PROMPTS[1], 0, 20, temperature=0))
    stock = policy.model.generate(torch.tensor([PROMPTS[1].ids]), do_sample=False, max_new_tokens=20)
    assert sample.text.ids == tuple(stock[0].tolist()) and len(set(sample.reply_ids)) > 3


def test_top_p_keeps_the_fewest_tokens_that_reach_it_and_only_in_its_own_row():
    requests = [Request(PROMPTS[0], 0, 1, top_p=top_p) for top_p in (0.01, 0.7, 1)] * 300
    logits = torch.tensor([0.15, 0.5, 0.05, 0.3]).log().repeat(len(requests), 1)
    generators = [np.random.default_rng(seed) for seed in range(len(requests))]
    tokens = draw(logits, generators, Shaping(requests, logits.device)).tokens.view(-1, 3)
    assert [set(column.tolist()) for column in tokens.T] == [{1}, {1, 3}, {0, 1, 2, 3}]


def test_a_stop_string_ends_a_reply_at_the_token_that_completes_it(settings, tmp_path):
    policy = policy_at(settings, tiny_model(tmp_path / "model"))
    renderer, prompts = policy.renderer, [PROMPTS[1]] * 20
    whole = Sampler(policy, 12).sample(prompts, range(20))
    stopped = Sampler(policy, 12, stop=list("abcdefghij")).sample(prompts, range(20))

    assert 3 < sum(bool(each.stop) for each in stopped) < 17
    for long, short in zip(whole, stopped, strict=True):
        assert short.reply_ids == long.reply_ids[: len(short.log_probs)]
        assert not set("abcdefghij") & set(short.reply_text(renderer))
        if short.stop:
            assert short.finished and short.stop in renderer.decode(short.reply_ids[-1:])
        else:
            assert (short.text, short.finished) == (long.text, long.finished)


@hypothesis_settings(seeded, max_examples=150)
@given(
    st.text("aé猫.", max_size=40), st.lists(st.text("aé猫.", min_size=2, max_size=6), max_size=3), st.integers(1, 17)
)
def test_a_stop_string_is_found_across_tokens_and_turns(renderer, text, stops, turn):
    """A token is a byte here."""
    ids = renderer.tokenizer.encode(text, add_special_tokens=False)
    ends = (find_end(renderer, (1, 5), ids[: at + turn], stops, at) for at in range(0, len(ids), turn))
    found = [(text.index(stop) + len(stop), text.index(stop), stop) for stop in stops if stop in text]
    expected = found and (len(text[: min(found)[0]].encode()), min(found)[2])
    assert next(filter(None, ends), []) == expected
