"""Opening, closing, reopening and deleting a round."""

import secrets
from typing import Any

import numpy as np
from sqlalchemy import Connection, delete, insert, select, update

from prefloop.errors import ModelError, NotFound, TooLarge
from prefloop.jobs.db.database import Now, digest, new_id, reused_key
from prefloop.jobs.feedback.collections import claim_collection
from prefloop.jobs.registry.datasets import get_dataset
from prefloop.jobs.registry.versions import version_id, version_rows
from prefloop.jobs.rounds.results import round_record, round_row
from prefloop.jobs.rounds.tables import round_pairs, rounds
from prefloop.jobs.store import Store
from prefloop.spec.model import ModelKind
from prefloop.spec.rounds import MAX_PROMPT_BYTES, Round, RoundRequest
from prefloop.spec.rows import prompt_key
from prefloop.storage.datasets import StoredDataset, open_dataset

_PROMPT_FIELDS = {"prompt", "tools", "chat_template_kwargs"}


def open_round(store: Store, request: RoundRequest, *, idempotency_key: str | None = None) -> Round:
    """The round keeps its own copy of the prompts, so their dataset may be deleted."""
    key = None if idempotency_key is None else digest(idempotency_key)
    digests = {"key_digest": key, "request_digest": digest(request.model_dump())}
    with store.database.read() as connection:
        if earlier := _opened_before(connection, **digests):
            return earlier
        pinned = _pin(connection, request)
    dataset = _dataset(store, request.prompts)
    pairs, round_id = _draw_prompts(dataset, request), new_id("round")
    values = {"request": pinned.model_dump(), "dataset_rows": len(dataset), "secret": secrets.token_hex(32)} | digests
    with store.database.write() as connection:
        if earlier := _opened_before(connection, **digests):
            return earlier
        claim_collection(connection, request.collection, "pairs")
        new = insert(rounds).values(id=round_id, status="preparing", busy_until=Now(), created_at=Now(), **values)
        connection.execute(new)
        connection.execute(insert(round_pairs).values(round_id=round_id, status="pending"), pairs)
        return round_record(connection, round_row(connection, round_id))


def close_round(store: Store, round_id: str) -> Round:
    """No more is sampled, and no vote is taken or taken back."""
    with store.database.write() as connection:
        round_row(connection, round_id)
        connection.execute(update(rounds).filter_by(id=round_id).values(status="closed", error=None))
        return round_record(connection, round_row(connection, round_id))


def reopen_round(store: Store, round_id: str) -> Round:
    """A closed or failed round goes on where it stopped, and the prompts that failed are tried again."""
    with store.database.write() as connection:
        if round_row(connection, round_id).status in ("closed", "failed"):
            failed = update(round_pairs).filter_by(round_id=round_id, status="failed")
            connection.execute(failed.values(status="pending", error=None))
            connection.execute(update(rounds).filter_by(id=round_id).values(status="preparing", error=None))
            finish_if_sampled(connection, round_id)
        return round_record(connection, round_row(connection, round_id))


def delete_round(store: Store, round_id: str) -> None:
    """The pairs that its votes added stay in their collection."""
    with store.database.write() as connection:
        round_row(connection, round_id)
        connection.execute(delete(rounds).filter_by(id=round_id))


def finish_if_sampled(connection: Connection, round_id: str) -> None:
    """Votes wait for the last pair, since any pair may be the one on which the reward model is least sure."""
    statuses = set(connection.scalars(select(round_pairs.c.status).filter_by(round_id=round_id).distinct()))
    if "pending" in statuses:
        return
    ending = {"status": "open", "error": None}
    if "ready" not in statuses:
        cause = "No prompt gave two different replies to vote on. The round's counts say what became of each."
        ending = {"status": "failed", "error": cause}
    connection.execute(update(rounds).filter_by(id=round_id, status="preparing").values(ending))


def _opened_before(connection: Connection, key_digest: str | None, request_digest: str | None) -> Round | None:
    earlier = connection.execute(select(rounds).filter_by(key_digest=key_digest)).first() if key_digest else None
    if earlier and earlier.request_digest != request_digest:
        raise reused_key(earlier.id, "request", "round")
    return round_record(connection, earlier) if earlier else None


def _pin(connection: Connection, request: RoundRequest) -> RoundRequest:
    kinds: dict[str, ModelKind] = {"model": "policy", "baseline": "policy", "reward_model": "reward_model"}
    pins = {
        field: _version(connection, field, reference, kind)
        for field, kind in kinds.items()
        if (reference := getattr(request, field))
    }
    if pins["model"] == pins["baseline"]:
        raise ModelError(f"baseline: This is {pins['model']}, as `model` is. Name another version.", param="baseline")
    return request.model_copy(update=pins)


def _version(connection: Connection, field: str, reference: str, kind: ModelKind) -> str:
    try:
        row = version_rows(connection, reference)[0]
    except NotFound as error:
        raise ModelError(f"{field}: {error.message}", param=field) from error
    if row.kind != kind:
        found, wanted = (each.replace("_", " ") for each in (row.kind, kind))
        raise ModelError(f"{field}: {version_id(row)} is a {found}. Name a {wanted}.", param=field)
    return version_id(row)


def _dataset(store: Store, dataset_id: str) -> StoredDataset:
    try:
        return open_dataset(store.storage, get_dataset(store, dataset_id).id)
    except NotFound as error:
        raise NotFound(f"prompts: {error.message}", param="prompts", code=error.code) from error


def _draw_prompts(dataset: StoredDataset, request: RoundRequest) -> list[dict[str, Any]]:
    """Distinct prompts in a random order, since files are often sorted, and a round is often left unfinished."""
    wanted, size = min(request.max_prompts, dataset.report.prompts), 0
    drawn: dict[int, dict[str, Any]] = {}
    for index in map(int, np.random.default_rng(request.seed).permutation(len(dataset))):
        row = dataset[index]
        if (key := prompt_key(row.prompt)) in drawn:
            continue
        size += len(row.model_dump_json(include=_PROMPT_FIELDS).encode())
        if size > MAX_PROMPT_BYTES:
            raise TooLarge(
                f"max_prompts: A round's prompts may take {MAX_PROMPT_BYTES >> 20} MiB, and only {len(drawn):,} of "
                "these fit. Use fewer or shorter ones.",
                param="max_prompts",
            )
        prompt = row.model_dump(mode="json", include=_PROMPT_FIELDS)
        # Raters see the id, so it is random, and says nothing of the order in which pairs were made.
        drawn[key] = {
            "id": secrets.token_hex(12),
            "position": len(drawn),
            "line": dataset.line(index),
            "prompt": prompt,
        }
        if len(drawn) == wanted:
            break
    return list(drawn.values())
