"""Rating rounds whose replies the test writes, in place of a reward server."""

from sqlalchemy import select

from prefloop.jobs.feedback.collections import IS_KEPT, feedback_row, feedback_rows
from prefloop.jobs.rounds.batches import Draft, store_batch
from prefloop.jobs.rounds.lifecycle import open_round
from prefloop.jobs.rounds.results import get_round
from prefloop.jobs.rounds.tables import round_pairs
from prefloop.spec.rounds import RoundRequest
from prefloop.spec.rows import Message, PromptRow
from tests.support import jobs
from tests.support.api import Run

VERSIONS = {"model": "bot@2", "baseline": "bot@1"}


def publish_models(store):
    """bot@1, bot@2 and rm@1, which no server could load."""
    for name, kind in [("bot", "policy"), ("bot", "policy"), ("rm", "reward_model")]:
        jobs.submit(store, name=name)
        Run(store).succeed(kind)


def request_for(store, prompts, **fields):
    dataset = jobs.upload(store, [{"prompt": prompt} for prompt in prompts])
    return RoundRequest(**{"prompts": dataset.id, "collection": "votes"} | VERSIONS | fields)


def answer(store, round_id, replies=None, gaps=None):
    """Prompt n, counted from 0, gets `replies[n]` from the model and the baseline, or else "new n" and "old n"."""
    with store.database.read() as connection:
        rows = connection.execute(select(round_pairs).filter_by(round_id=round_id)).all()
    drafts = []
    for row in rows:
        number = row.line - 1
        given = (replies or {}).get(number, (f"new {number}", f"old {number}"))
        turns = [Message(role="assistant", content=each) if isinstance(each, str) else each for each in given]
        sides = dict(zip(VERSIONS, turns, strict=False))
        drafts.append(Draft(row.id, row.position, PromptRow(**row.prompt), sides, (gaps or {}).get(number)))
    store_batch(store, round_id, drafts)
    return get_round(store, round_id)


def ready_round(store, count, *, replies=None, gaps=None, **fields):
    request = request_for(store, [f"Question {n}?" for n in range(count)], **fields)
    return answer(store, open_round(store, request).id, replies, gaps)


def collected(store):
    with store.database.read() as connection:
        rows = connection.execute(select(feedback_rows).where(IS_KEPT).order_by("line")).all()
    return [feedback_row(row, row.content) for row in rows]
