"""Scoring one page of a dataset for an audit. The caller walks the pages, so that no request runs for long."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import cast

from prefloop.checks.exposure import TrainedPrompts
from prefloop.client.scoring import RewardClient
from prefloop.errors import DataError, InvalidInput, ModelError, NotFound, TooLarge
from prefloop.jobs.registry import versions
from prefloop.jobs.registry.outgoing import version_source
from prefloop.jobs.store import Store
from prefloop.spec.audit import AuditPage, AuditRequest, ScoredRow
from prefloop.spec.data import TrainingData
from prefloop.spec.records import ModelVersion
from prefloop.spec.rows import LabelRow, PairRow, TemplateInputs, replies_of
from prefloop.spec.scoring import Usage
from prefloop.storage.datasets import StoredDataset, open_dataset
from prefloop_api.reward_key import explaining_refused_key

_PAGE_CHARACTERS = 2**19


@dataclass(frozen=True)
class _Version:
    """Known by its folder, since a version's number is never used twice."""

    folder: Path
    record: ModelVersion = field(compare=False)
    store: Store = field(compare=False)


def audit_page(store: Store, rewards: RewardClient, dataset: StoredDataset, request: AuditRequest) -> AuditPage:
    if dataset.kind == "prompts":
        raise DataError("This dataset holds prompts, and has no labels to audit. Name one of pairs or thumbs.")
    # The API scores with the admin key, so it must pass on no other name than a published version's.
    version = versions.get_version(store, request.model)
    if version.kind != "reward_model":
        raise ModelError(f"model: {version.id} is a policy, and gives no scores. Name a reward model.", param="model")
    has_zero = _learnt_from_labels(store, version)
    if (balance := dataset.report.class_balance) and not has_zero and 0 in (balance.desirable, balance.undesirable):
        raise DataError(
            f"All labels of this dataset are the same, and {version.id} is not known to have learnt from labels, so "
            "no score of its can contradict them. Add rows of the other class, or name a model trained on thumbs."
        )
    trained = _trained_prompts(_Version(store.layout.model_version(version.name, version.version), version, store))
    rows = _read_page(dataset, request, trained)
    usages = _score(rewards, version.id, rows) if rows else []
    return AuditPage(
        model=version.id,
        kind=dataset.kind,
        position=dataset.report.origin.position,
        rows=len(dataset),
        prompts_cut=sum(usage.prompts_cut for usage in usages),
        responses_cut=sum(usage.responses_cut for usage in usages),
        unknown_training=trained.unknown,
        data=rows,
        has_more=request.after + len(rows) < len(dataset),
        has_zero=has_zero,
    )


@lru_cache(maxsize=4)
def _trained_prompts(version: _Version) -> TrainedPrompts:
    return TrainedPrompts.of(version_source(version.store, version.record), version.store.settings)


def _learnt_from_labels(store: Store, version: ModelVersion) -> bool:
    manifest = version_source(store, version).manifest
    data = manifest.provenance.spec["data"] if manifest and manifest.provenance else {}
    if data.get("eval") is None and any(name.rpartition("/")[2] == "auc" for name in version.metrics):
        return True  # a share of its training data was held out, and held labels
    for source, _ in TrainingData.model_validate(data).sources.values() if data else ():
        with suppress(NotFound):
            if isinstance(source, str) and open_dataset(store.storage, source).kind == "labels":
                return True
    return False


def _read_page(dataset: StoredDataset, request: AuditRequest, trained: TrainedPrompts) -> list[ScoredRow]:
    rows, characters = [], 0
    for index in range(request.after, min(request.after + request.limit, len(dataset))):
        row = cast(PairRow | LabelRow, dataset[index])
        rows.append(ScoredRow(id=index + 1, line=dataset.line(index), row=row, scores=[], trained_on=row in trained))
        characters += len(row.model_dump_json())
        if characters > _PAGE_CHARACTERS:
            break
    return rows


def _score(rewards: RewardClient, model: str, rows: list[ScoredRow]) -> list[Usage]:
    """Fill in each row's scores or its error. A refused page is halved until the rows at fault stand alone."""
    inputs = [
        {"prompt": each.row.prompt, "response": reply, **each.row.model_dump(include=set(TemplateInputs.model_fields))}
        for each in rows
        for reply in replies_of(each.row)
    ]
    try:
        with explaining_refused_key():
            answer = rewards.score(model, inputs, truncate=True)
    except (InvalidInput, TooLarge) as error:
        if isinstance(error, InvalidInput) and not (error.param or "").startswith("inputs."):
            raise
        if half := len(rows) // 2:
            return _score(rewards, model, rows[:half]) + _score(rewards, model, rows[half:])
        rows[0].error = error.message.removeprefix(f"{error.param}: ")
        return []
    scores = iter(answer.scores)
    for each in rows:
        each.scores = [next(scores) for _ in replies_of(each.row)]
    return [answer.usage]
