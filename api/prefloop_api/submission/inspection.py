"""Putting the job's own checks to the models and the data that a spec names, as far as they are at hand."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from prefloop.checks.fields import under
from prefloop.checks.labels import require_both_classes, unused_options
from prefloop.checks.models import (
    check_baseline,
    check_files,
    check_role,
    check_weights,
    require_causal_critic,
    require_room_for_replies,
    sampling,
    targets_warning,
)
from prefloop.checks.rewards import check_reward_model, judge_warning, no_answer
from prefloop.errors import ModelError, NotFound, SpecError, Unavailable
from prefloop.jobs.feedback.snapshots import Snapshots
from prefloop.jobs.registry.datasets import get_dataset
from prefloop.jobs.registry.versions import get_version
from prefloop.jobs.store import Store
from prefloop.rendering.limits import prompt_limit
from prefloop.rendering.styles import prompt_text
from prefloop.rewards.rules import written_answers
from prefloop.spec.base import MODEL_REFERENCE
from prefloop.spec.jobs import JobSpec, PolicyJob, TrainingJob
from prefloop.spec.kinds import KINDS, unpairs
from prefloop.spec.kinds.evaluate import EvaluateJob
from prefloop.spec.kinds.ppo import PpoJob
from prefloop.spec.kinds.reward_model import RewardModelJob
from prefloop.spec.preview import Unchecked
from prefloop.spec.records import Job
from prefloop.spec.report import DatasetReport
from prefloop.spec.rows import LabelRow, PairRow, Row, prompt_key
from prefloop.storage import hub
from prefloop.storage.datasets import StoredDataset
from prefloop.storage.manifest import BaseRef, Manifest
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_model
from prefloop_api.submission.checks import HUB_REVISION, as_spec_error, blaming, check_spec, earlier_jobs

_FEWEST_ROWS = 100


class Inspection:
    """Raises what is certain to fail the job, and notes what it could not find out."""

    def __init__(self, store: Store, snapshots: Snapshots, *, asks_hub: bool, reading_seconds: float) -> None:
        spec, self.dataset = snapshots.spec, snapshots.dataset
        self._store, self._spec, self._settings = store, spec, store.settings
        self._asks_hub, self._reading_seconds = asks_hub, reading_seconds
        self._pinned: dict[str, str] = {}
        self.earlier = earlier_jobs(store, spec)
        self.others_rewards: dict[str, ModelSource] = {}
        """By field, the reward models that were found in a folder or on the hub."""
        self.unchecked: list[Unchecked] = []
        self.warnings: list[str] = []

    def run(self) -> None:
        check_spec(self._store, self._spec)
        self._check_base()
        self._check_baseline()
        self._check_promotion()
        self._check_rewards()
        self._check_critic()
        self._check_columns()
        self._check_labels()
        if warning := judge_warning(self._spec, self._pinned):
            self.warnings.append(warning)

    def skip(self, field: str, reason: str) -> None:
        if all(each.field != field for each in self.unchecked):
            self.unchecked.append(Unchecked(field=field, reason=reason))

    def awaited(self, name: str | None) -> Job | None:
        """The earlier job that is yet to publish what `name` will mean."""
        match = MODEL_REFERENCE.fullmatch(name or "")
        if match is None or (match[2] and int(match[2]) in self._store.storage.model_versions(match[1])):
            return None
        job = self.earlier.get(match[1])
        moves_it = job is not None and (job.spec.get("promote") or {}).get("alias") == match[3]
        return job if moves_it or not match[3] else None

    @contextmanager
    def reading(self, field: str) -> Iterator[None]:
        """A hub that is down leaves the field unchecked, and is not waited for again."""
        try:
            with nullcontext() if self._asks_hub else hub.cache_only(), blaming(field):
                yield
        except Unavailable as error:
            self._asks_hub = False
            self.skip(field, error.message)
        except ModelError as error:
            if error.param:
                raise
            raise ModelError(f"{field}: {error.message}", param=field, code=error.code) from error

    def _find(self, field: str, name: str, **options: Any) -> ModelSource:
        """A model that is yet to be trained is as much of its manifest as its job's spec foretells."""
        if (job := self.awaited(name)) is None:
            return resolve_model(name, self._settings, **options)
        self.skip(field, f"{job.id} has yet to publish {name}, so only its kind was checked.")
        weights = "lora" if job.spec["model"].get("lora") else "full"
        manifest = Manifest.model_construct(kind=KINDS[job.kind].makes, weights=weights)  # type: ignore[call-arg, arg-type]
        return ModelSource(
            BaseRef(origin="published", name=name), self._store.layout.model_version(job.name, 0), manifest
        )

    def _check_base(self) -> None:
        spec, model = self._spec, self._spec.model
        with self.reading("model.base"):
            source = self._find(
                "model.base", model.base, revision=model.revision, trust_remote_code=model.trust_remote_code
            )
            with as_spec_error():
                check_role(spec, source, self._settings)
                if not self.awaited(model.base):
                    check_files(spec, source, self._settings)
                    self.warnings += filter(None, [targets_warning(spec, source, self._settings)])
        if (generation := sampling(spec)) and spec.data.max_length:  # this much needs no model
            prompt_limit(generation, spec.data.max_length, None)

    def _check_baseline(self) -> None:
        if isinstance(spec := self._spec, EvaluateJob) and spec.baseline:
            with self.reading("baseline"), as_spec_error():
                source = self._find("baseline", spec.baseline)
                check_baseline(spec, source, self._settings)
                if spec.judge and not self.awaited(spec.baseline):
                    require_room_for_replies(spec.generation, source, self._settings)
                if source.ref.origin != "published":
                    with under("baseline"):
                        check_weights(source, self._settings)

    def _check_promotion(self) -> None:
        if not isinstance(spec := self._spec, TrainingJob) or spec.promote is None:
            return
        with suppress(NotFound):
            holder = get_version(self._store, f"{spec.name}@{spec.promote.alias}")
            if holder.kind != KINDS[spec.kind].makes:
                raise SpecError(
                    f"promote.alias: {spec.name}@{spec.promote.alias} is a {holder.kind.replace('_', ' ')}, which this "
                    "job does not make. Use another `name` or alias.",
                    param="promote.alias",
                )
            if isinstance(spec, PolicyJob) and spec.is_gated:
                with as_spec_error():
                    require_room_for_replies(spec.generation, resolve_model(holder.id, self._settings), self._settings)

    def _check_rewards(self) -> None:
        for field, reward in self._spec.reward_specs():
            if reward.url:
                self.skip(f"{field}.url", "An outside server is first asked when the job starts.")
            elif reward.llm:
                self._check_llm(field, reward.llm)
            elif name := reward.model:
                name, revision = name.split("@") if HUB_REVISION.fullmatch(name) else (name, None)
                with self.reading(f"{field}.model"), as_spec_error(), under(f"{field}.model"):
                    source = self._find(f"{field}.model", name, revision=revision)
                    check_reward_model(field, reward, source, self._settings)
                    self._pinned[field] = f"{source.name} {source.ref.revision}"
                    if source.ref.origin != "published":
                        check_weights(source, self._settings)
                        self.others_rewards[f"{field}.model"] = source

    def _check_llm(self, field: str, name: str) -> None:
        with self.reading(f"{field}.llm"), as_spec_error(), under(f"{field}.llm"):
            source = self._find(f"{field}.llm", name)
            if source.manifest is None or source.manifest.kind != "policy":
                raise ModelError(
                    f"{source.name} is a reward model, and writes no verdicts. Name a policy, or give this as `model` "
                    "and without a rubric."
                )
            self._pinned[field] = source.name

    def _check_critic(self) -> None:
        if isinstance(spec := self._spec, PpoJob) and spec.ppo.critic:
            with self.reading("ppo.critic"), as_spec_error(), under("ppo.critic"):
                source = self._find("ppo.critic", spec.ppo.critic, trust_remote_code=spec.model.trust_remote_code)
                if source.manifest is not None and not self.awaited(spec.ppo.critic):
                    require_causal_critic(source.name, source.manifest.text_format)
                if source.ref.origin != "published":
                    check_weights(source, self._settings)

    def _check_labels(self) -> None:
        if not isinstance(spec := self._spec, RewardModelJob):
            return
        desirable = undesirable = 0
        for field, (source, _) in spec.data.sources.items():
            if not isinstance(source, str) or not (balance := self._report(field, source).class_balance):
                return  # it is not known to train on labels alone
            desirable, undesirable = desirable + balance.desirable, undesirable + balance.undesirable
        require_both_classes(desirable, undesirable)
        self.warnings += filter(None, [unused_options(spec)])

    def _report(self, field: str, source: str) -> DatasetReport:
        is_feedback = field in self._spec.data.feedback_sources()
        return self.dataset(field, source).report if is_feedback else get_dataset(self._store, source)

    def _check_columns(self) -> None:
        spec, deadline = self._spec, time.monotonic() + self._reading_seconds
        for field, reward in spec.reward_specs():
            for name, source in spec.datasets():
                is_read = field != "judge" or name in dict(spec.evaluation_datasets()) or not spec.data.eval_sets
                if reward.column is None or not is_read:
                    continue
                if isinstance(source, str):
                    self._check_column(field, reward.column, name, self.dataset(name, source), deadline)
                else:
                    self.skip(f"{field}.column", f"{name} is a hub data set, whose columns are not known yet.")

    def _check_column(self, field: str, column: str, name: str, dataset: StoredDataset, deadline: float) -> None:
        """A job that draws or drops rows may never meet one that lacks its answer. It cannot do without them all."""
        spec, gap, answered = self._spec, None, False
        for index, row in _first_of_each_prompt(spec, dataset):
            if written_answers(row, column):
                answered = True
            elif gap is None:
                gap = no_answer(
                    field, column, row, f"{dataset.report.origin.position} {dataset.line(index):,} of {name}"
                )
            if gap and answered:
                break
            if _FEWEST_ROWS <= index < len(dataset) - 1 and time.monotonic() > deadline:
                self.skip(f"{field}.column", f"Only the first {index + 1:,} rows of {name} were read.")
                break
        reads_all = field != "judge" and spec.data.long_rows != "drop" and spec.evaluation.max_rows is None
        if gap and (reads_all or not answered):
            raise gap
        if gap:
            self.warnings.append(f"{gap.message} The job fails if it comes to score that row.")


def check_submission(store: Store, snapshots: Snapshots) -> None:
    """Quick, and never waits for the hub: it knows a hub model only from the cache."""
    Inspection(store, snapshots, asks_hub=False, reading_seconds=0.1).run()


def _first_of_each_prompt(spec: JobSpec, dataset: StoredDataset) -> Iterator[tuple[int, Row]]:
    """The rows that a rule is given."""
    seen: set[int] = set()
    for index, row in enumerate(dataset):
        if (key := prompt_key(row.prompt)) in seen and prompt_text(row.prompt):
            continue
        seen.add(key)
        if isinstance(row, PairRow) and unpairs(spec, dataset.kind):
            row = LabelRow(prompt=row.prompt, completion=row.chosen, label=True, meta=row.meta)
        yield index, row
