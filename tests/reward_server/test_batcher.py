import pytest
import torch
from prometheus_client import CollectorRegistry

from prefloop.errors import PrefloopError, Unavailable
from prefloop.modeling.scorer import load_scorer
from prefloop.rendering.tokens import Tokens
from prefloop.storage.sources import folder_source
from prefloop_reward_server.batch import Batch, Ticket
from prefloop_reward_server.batcher import Batcher
from prefloop_reward_server.metrics import ScoringMetrics

BUDGET = 100


def text(prompt, reply):
    """50 tokens of prompt and 10 of reply, each one token repeated."""
    return Tokens((3 + prompt,) * 50 + (103 + reply,) * 10, 50)


@pytest.fixture(scope="module")
def scorer(zoo, zoo_settings):
    return load_scorer(folder_source(zoo / "plain"), zoo_settings)


@pytest.fixture
def registry():
    return CollectorRegistry()


@pytest.fixture
def batcher(registry):
    batcher = Batcher("cpu", BUDGET, ScoringMetrics(registry))
    yield batcher
    batcher.close()


@pytest.fixture
def gate(batcher, scorer, hold):
    """The model thread is held inside a batch of one token."""
    gate = hold(scorer)
    batcher.submit(scorer, [Tokens((1,), 0)])
    assert gate.reached.wait(240)
    return gate


def assert_scored(future, scorer, texts):
    alone = torch.cat([scorer.logits([text], BUDGET) for text in texts])
    torch.testing.assert_close(torch.tensor(future.result(240)), alone, atol=1e-5, rtol=0)


def test_requests_on_one_prompt_share_a_batch_even_with_another_between_them(batcher, scorer, gate, registry):
    requests = [[text(0, 0)], [text(1, 0)], [text(0, 1), text(0, 2)], [text(1, 1)]]
    futures = [batcher.submit(scorer, texts) for texts in requests]
    gate.open()
    for future, texts in zip(futures, requests, strict=True):
        assert_scored(future, scorer, texts)
    assert registry.get_sample_value("prefloop_reward_batches_total") == 1 + 2
    assert registry.get_sample_value("prefloop_reward_positions_total") == 1 + 2 * 50 + 5 * 10


def test_a_small_request_waits_for_one_batch_of_a_big_one(batcher, scorer, gate, registry):
    texts = [text(prompt, 0) for prompt in range(20)]
    big, small = batcher.submit(scorer, texts), batcher.submit(scorer, [text(50, 0)])
    batches = []
    small.add_done_callback(lambda _: batches.append(registry.get_sample_value("prefloop_reward_batches_total")))
    gate.open()
    assert_scored(big, scorer, texts)
    assert batches == [3]


def test_an_abandoned_request_is_skipped(batcher, scorer, gate, registry):
    assert batcher.submit(scorer, [text(0, 0)]).cancel()
    kept = batcher.submit(scorer, [text(1, 0)])
    gate.open()
    assert_scored(kept, scorer, [text(1, 0)])
    assert registry.get_sample_value("prefloop_reward_inputs_total") == 2


def test_an_input_that_breaks_the_model_fails_only_its_own_request(batcher, scorer, gate):
    beyond_the_vocabulary = text(0, 10_000)
    before, bad, after = (
        batcher.submit(scorer, texts) for texts in ([text(0, 0)], [text(0, 1), beyond_the_vocabulary], [text(0, 2)])
    )
    gate.open()
    with pytest.raises(PrefloopError, match="input 1"):
        bad.result(240)
    assert_scored(before, scorer, [text(0, 0)])
    assert_scored(after, scorer, [text(0, 2)])


def test_a_batch_that_runs_out_of_memory_is_split_and_a_text_that_cannot_fit_may_be_retried(batcher, scorer):
    def limit_memory(module, arguments):
        if arguments[0].numel() > 70:
            raise torch.OutOfMemoryError

    texts = [text(0, reply) for reply in range(5)]
    with scorer.network.model.get_input_embeddings().register_forward_pre_hook(limit_memory):
        assert_scored(batcher.submit(scorer, texts), scorer, texts)
        with pytest.raises(Unavailable, match="out of memory"):
            batcher.submit(scorer, [Tokens((5,) * 71, 1)]).result(240)


def test_a_batch_holds_one_models_texts_and_counts_no_sharing_on_the_plain_path(scorer, zoo, zoo_settings):
    encoder = load_scorer(folder_source(zoo / "bert"), zoo_settings)
    tickets = [Ticket(model, [text(0, reply)]) for reply, model in enumerate([encoder, scorer, encoder, encoder])]
    batch = Batch(tickets, 130)
    assert [entry.ticket for entry in batch.entries] == [tickets[0], tickets[2]]
    assert batch.positions == 120


def test_a_text_beyond_the_budget_runs_alone(scorer):
    assert len(Batch([Ticket(scorer, [text(0, 0), text(0, 1)])], 10).entries) == 1
