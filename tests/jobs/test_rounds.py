from concurrent.futures import ThreadPoolExecutor

import pytest

from prefloop.errors import Conflict, InvalidInput, NotFound, TooLarge
from prefloop.intervals import win_rate_interval
from prefloop.jobs.feedback.collections import add_row, drop_collection, remove_row
from prefloop.jobs.registry.datasets import delete_dataset
from prefloop.jobs.rounds import lifecycle
from prefloop.jobs.rounds.batches import claim_batch, hold, store_batch
from prefloop.jobs.rounds.lifecycle import close_round, delete_round, open_round, reopen_round
from prefloop.jobs.rounds.results import get_round, list_rounds
from prefloop.jobs.rounds.voting import cast_vote, next_ballot, undo_vote
from prefloop.spec.rows import LabelRow, Message
from tests.support import jobs
from tests.support.rounds import answer, collected, publish_models, ready_round, request_for

THUMB = LabelRow(prompt="Hi", completion="Hello", label=True)


@pytest.fixture(autouse=True)
def models(store):
    publish_models(store)


def side_of(pair, start):
    return "left" if pair.left.text.startswith(start) else "right"


def number_of(pair):
    return int(pair.left.text.split()[1])


def vote(store, round_id, rater, choice):
    """`new` and `old` vote for the reply that begins so. Returns the pair that was voted on."""
    pair = next_ballot(store, round_id, rater).pair
    cast_vote(store, round_id, rater, pair.id, side_of(pair, choice) if choice in ("new", "old") else choice)
    return pair


def test_opening_pins_versions_and_draws_distinct_prompts_from_the_whole_file(store):
    rows = [{"prompt": f"Question {n // 2}?", "completion": f"{n}", "label": n % 2 == 0} for n in range(100)]
    request = request_for(store, ["-"], model="bot", reward_model="rm", max_prompts=16)
    request.prompts = jobs.upload(store, rows).id
    opened = open_round(store, request, idempotency_key="once")
    assert (opened.model, opened.reward_model, opened.counts.used, opened.counts.unused) == ("bot@2", "rm@1", 16, 84)

    delete_dataset(store, request.prompts)
    assert open_round(store, request, idempotency_key="once") == opened == list_rounds(store).data[0]
    with pytest.raises(Conflict, match="another request"):
        open_round(store, request.model_copy(update={"seed": 1}), idempotency_key="once")
    numbers = {int(draft.row.prompt[9:-1]) for draft in claim_batch(store).drafts}
    assert len(numbers) == 16 and max(numbers) > 25


def test_a_round_that_cannot_work_is_refused_by_its_field(store, monkeypatch):
    with store.database.write() as connection:
        add_row(connection, "thumbs", THUMB)
    request = request_for(store, ["A question?", "Another?"])
    faults = [("model", "rm"), ("model", "none"), ("baseline", "bot"), ("reward_model", "bot")]
    for field, value in [*faults, ("collection", "thumbs"), ("prompts", "../ds_1")]:
        with pytest.raises((InvalidInput, NotFound), match=f"^{field}: ") as caught:
            open_round(store, request.model_copy(update={field: value}))
        assert caught.value.param == field
    monkeypatch.setattr(lifecycle, "MAX_PROMPT_BYTES", 30)
    with pytest.raises(TooLarge, match="only 1 of"):
        open_round(store, request)
    assert list_rounds(store).data == []


def test_every_prompt_is_counted_and_stored_once(store):
    round_id = open_round(store, request_for(store, [f"Question {n}?" for n in range(6)])).id
    slow = claim_batch(store)
    assert claim_batch(store) is None and next_ballot(store, round_id, "ann").pair is None
    hold(store, round_id, 0)
    assert [draft.id for draft in claim_batch(store).drafts] == [draft.id for draft in slow.drafts]

    unfinished = Message(role="assistant", content="", reasoning_content="Hm")
    replies = {0: ("Same", "Same\n"), 1: (unfinished, "old"), 2: (" ", ""), 3: ()}
    ready = answer(store, round_id, replies)
    counts = ready.counts.model_dump(exclude={"unused", "pending", "unscored"})
    assert counts == {"used": 6, "pairs": 2, "equal": 1, "empty": 2, "empty_model": 2, "empty_baseline": 1, "failed": 1}
    store_batch(store, round_id, slow.drafts, error="Too late.", fatal=True)
    assert get_round(store, round_id) == ready and ready.status == "open"
    assert ready_round(store, 1, replies={0: ("Same", "Same")}).status == "failed"


def test_a_vote_is_one_row_whatever_is_repeated_and_undo_takes_it_back(store):
    round_id = ready_round(store, 3, replies={n: (f"new {n} \0", f"old {n}") for n in range(3)}).id
    pair = next_ballot(store, round_id, "ann").pair
    with ThreadPoolExecutor(4) as pool:
        ballots = list(pool.map(lambda _: cast_vote(store, round_id, "ann", pair.id, side_of(pair, "new")), range(4)))
    assert ballots == [ballots[0]] * 4 and ballots[0].voted == 1 and ballots[0].pair.id != pair.id
    (row,), n = collected(store), number_of(pair)
    assert (row.prompt, row.chosen, row.rejected) == (f"Question {n}?", f"new {n} \0", f"old {n}")
    assert row.meta == {"round": round_id, "rater": "ann", "chosen_model": "bot@2", "rejected_model": "bot@1"}

    cast_vote(store, round_id, "ann", pair.id, side_of(pair, "old"))
    assert [each.chosen for each in collected(store)] == [f"old {n}"]
    tied, skipped = vote(store, round_id, "ann", "tie"), vote(store, round_id, "ann", "skip")
    assert next_ballot(store, round_id, "ann").pair is None and len(collected(store)) == 1
    for voted in (skipped, tied, pair):
        assert next_ballot(store, round_id, "ann").last_vote.pair_id == voted.id
        assert [undo_vote(store, round_id, "ann", voted.id).pair for _ in range(2)] == [voted, voted]
    assert collected(store) == [] and get_round(store, round_id).win_rate is None

    vote(store, round_id, "ann", "new")
    with store.database.write() as connection:
        remove_row(connection, "votes", collected(store)[0].id)
    assert undo_vote(store, round_id, "ann", pair.id).voted == 0


def test_a_vote_that_the_collection_refuses_is_not_counted(store):
    round_id = ready_round(store, 1).id
    with pytest.raises(InvalidInput, match="holds pairs"), store.database.write() as connection:
        add_row(connection, "votes", THUMB)  # the round has claimed it
    with store.database.write() as connection:
        drop_collection(connection, "votes")
        add_row(connection, "votes", THUMB)
    with pytest.raises(InvalidInput, match="holds labels"):
        vote(store, round_id, "ann", "new")
    assert next_ballot(store, round_id, "ann").voted == 0


def test_sides_differ_by_rater_and_by_pair_and_stay_put(store):
    round_id = ready_round(store, 1).id
    first, again = ([next_ballot(store, round_id, f"r{n}").pair for n in range(24)] for _ in range(2))
    assert first == again and {side_of(pair, "new") for pair in first} == {"left", "right"}
    round_id = ready_round(store, 24).id
    assert {side_of(vote(store, round_id, "ann", "skip"), "new") for _ in range(24)} == {"left", "right"}


def test_raters_share_the_pairs_and_the_closest_come_first(store):
    round_id = ready_round(store, 6, gaps={0: 3, 1: -2, 2: 0.1, 3: -0.5, 5: 1}, reward_model="rm").id
    raters = ("ann", "bob", "cy")
    assert [number_of(next_ballot(store, round_id, rater).pair) for rater in raters] == [2, 3, 5]
    order = [number_of(vote(store, round_id, rater, "new")) for rater in raters * 4]
    assert order[:6] == [2, 3, 5, 1, 0, 4]
    assert get_round(store, round_id).votes.rated_pairs == 6


def test_the_figures_follow_the_votes(store):
    round_id = ready_round(store, 6, gaps={0: 0, 1: 1, 2: 2, 3: -3, 4: 4, 5: 5}, reward_model="rm").id
    for choice in ("new", "new", "old", "old", "tie", "skip"):
        vote(store, round_id, "ann", choice)
    assert [number_of(vote(store, round_id, "bob", "new")) for _ in range(2)] == [5, 0]
    found = get_round(store, round_id)
    assert found.votes.model_dump() == {"model": 4, "baseline": 2, "tie": 1, "skip": 1, "raters": 2, "rated_pairs": 6}
    expected = win_rate_interval([1, 1, 0, 0, 0.5, 1, 1], [0, 1, 2, 3, 4, 5, 0])
    assert list(found.win_rate.model_dump().values()) == pytest.approx([4.5 / 7, expected.low, expected.high, 7])
    assert (found.agreement.value, found.agreement.votes) == (4 / 6, 6)


def test_a_closed_round_keeps_its_votes_and_a_deleted_one_its_rows(store):
    round_id, other = ready_round(store, 2).id, ready_round(store, 1).id
    pair = vote(store, round_id, "ann", "left")
    with pytest.raises(NotFound, match="no such pair"):
        cast_vote(store, other, "ann", pair.id, "left")
    close_round(store, round_id)
    assert cast_vote(store, round_id, "ann", pair.id, "left").pair is None  # a retry of what was taken
    with pytest.raises(Conflict):
        cast_vote(store, round_id, "bob", pair.id, "left")
    with pytest.raises(Conflict):
        undo_vote(store, round_id, "ann", pair.id)
    assert reopen_round(store, round_id).status == "open"
    delete_round(store, round_id)
    assert [each.id for each in list_rounds(store).data] == [other] and len(collected(store)) == 1
