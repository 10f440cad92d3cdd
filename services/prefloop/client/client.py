"""The client of the API and the reward server."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self, Unpack

from prefloop.client.aliases import AliasCalls
from prefloop.client.audit import audit_pages, summarize
from prefloop.client.calls import record_id
from prefloop.client.chat import ChatOptions, MessagesLike
from prefloop.client.comparison import Comparison, compare
from prefloop.client.downloads import unpack
from prefloop.client.feedback import FeedbackCalls
from prefloop.client.following import JobFailed, follow_job, follow_log, read_update
from prefloop.client.progress import show_progress
from prefloop.client.rounds import RoundCalls
from prefloop.client.scoring import InputLike, PromptLike, ReplyLike, RewardClient, ScoreOptions
from prefloop.client.submitting import UNHURRIED, OnUpload, SubmitCalls
from prefloop.client.transport import ClientSettings, Transport, path
from prefloop.client.trl import RewardFunction
from prefloop.client.uploads import Data, is_dataset_id
from prefloop.errors import InvalidInput, NotFound, PrefloopError
from prefloop.files import require_free_folder
from prefloop.spec.audit import Audit, AuditPage
from prefloop.spec.chat import ChatChunk, ChatCompletion
from prefloop.spec.records import (
    Artifact,
    Checkpoint,
    Dataset,
    Job,
    JobEvent,
    JobStatus,
    MetricSeries,
    Model,
    ModelVersion,
    Page,
    Publication,
    Worker,
)
from prefloop.spec.scoring import RankResponse, ScoreResponse


class Client(SubmitCalls, AliasCalls, FeedbackCalls, RoundCalls):
    """Addresses and the key default to PREFLOOP_URL, PREFLOOP_REWARD_URL and PREFLOOP_API_KEY.

    A call that meets a busy or absent server is tried `retries` more times, where that cannot do a thing twice.
    Refusals are raised as `prefloop.errors`, with the server's message.
    """

    def __init__(
        self,
        url: str | None = None,
        reward_url: str | None = None,
        api_key: str | None = None,
        *,
        timeout_seconds: float = 60,
        retries: int = 5,
    ) -> None:
        settings = ClientSettings()
        url, reward_url = url or settings.url, reward_url or settings.reward_url
        self._api = Transport(
            url, api_key or settings.key_for(url), name="API", timeout_seconds=timeout_seconds, retries=retries
        )
        self.rewards = RewardClient(reward_url, api_key or settings.key_for(reward_url), retries=retries)

    # Datasets

    def list_datasets(self, *, limit: int | None = None) -> list[Dataset]:
        return self._list(path("datasets"), Dataset, limit)

    def get_dataset(self, dataset: str | Dataset) -> Dataset:
        return self._api.call("GET", path("datasets", record_id(dataset)), Dataset)

    def rows(self, dataset: str | Dataset, *, limit: int | None = None) -> list[dict[str, Any]]:
        """Canonical rows, each with its `id` and its `line` in the uploaded file."""
        return self._list(path("datasets", record_id(dataset), "rows"), dict[str, Any], limit)

    def audit(
        self,
        dataset: Dataset | Data,
        model: str,
        *,
        limit: int | None = 100,
        on_page: Callable[[AuditPage], None] | None = None,
        on_upload: OnUpload = None,
        **options: Any,
    ) -> Audit:
        """The `limit` pairs or labels that a published reward model contradicts most firmly.

        Local data is uploaded with the intake `options`, and deleted again.
        """
        if limit is not None and limit < 1:
            raise InvalidInput("limit: Give 1 or more, or None for all.", param="limit")
        if isinstance(dataset, Dataset) or is_dataset_id(dataset):
            for name in options:
                raise InvalidInput(f"{name}: This is for reading a file, and a dataset has been read. Remove it.")
            return summarize(audit_pages(self._api, record_id(dataset), model), limit, on_page)
        version = self.get_version(model)  # a mistyped name is found before a long upload
        uploaded = self.upload(dataset, **options)
        try:
            if on_upload:
                on_upload(uploaded)
            return self.audit(uploaded, version.id, limit=limit, on_page=on_page)
        finally:
            with suppress(PrefloopError):
                self.delete_dataset(uploaded)

    # Jobs

    def wait(
        self, job: str | Job, *, progress: bool = True, timeout_seconds: float | None = None, check: bool = True
    ) -> Job:
        """The job once it has ended. With `check`, one that did not succeed raises `JobFailed`."""
        updates = follow_job(self._api, record_id(job), timeout_seconds=timeout_seconds)
        ended = show_progress(updates) if progress else deque(updates, maxlen=1)[0].job
        if check and ended.status != "succeeded":
            raise JobFailed(ended)
        return ended

    def events(self, job: str | Job, *, after: int = 0, follow: bool = False) -> Iterator[JobEvent]:
        """The events so far or, with `follow`, each as it comes until the job ends."""
        updates = (
            follow_job(self._api, record_id(job), after=after)
            if follow
            else [read_update(self._api, record_id(job), after)]
        )
        return (event for update in updates for event in update.events)

    def list_warnings(self, job: str | Job) -> list[JobEvent]:
        return self._list(path("jobs", record_id(job), "warnings"), JobEvent)

    def list_jobs(
        self,
        *,
        status: JobStatus | None = None,
        kind: str | None = None,
        name: str | None = None,
        limit: int | None = None,
    ) -> list[Job]:
        """Newest first."""
        return self._list(path("jobs"), Job, limit, status=status, kind=kind, name=name)

    def get_job(self, job: str | Job) -> Job:
        return self._api.call("GET", path("jobs", record_id(job)), Job)

    def compare_jobs(self, jobs: Sequence[str | Job]) -> Comparison:
        """The fields in which their specs differ, their results as of now, and which is best."""
        ids = dict.fromkeys(map(record_id, [jobs] if isinstance(jobs, str) else jobs))
        digest = cache(self._rows_digest)
        return compare([self.get_job(each) for each in ids], lambda datasets: len(set(map(digest, datasets))) == 1)

    def metrics(self, job: str | Job, *names: str, max_points: int | None = None) -> dict[str, MetricSeries]:
        """The named curves, or all: whole, unless `max_points` thins them."""
        params = {"name": names, "max_points": max_points or 0}
        page = self._api.call("GET", path("jobs", record_id(job), "metrics"), Page[MetricSeries], params=params)
        return {series.name: series for series in page.data}

    def logs(self, job: str | Job, *, node: int = 0) -> str:
        return "".join(follow_log(self._api, record_id(job), node, to_the_end=False))

    def follow_logs(self, job: str | Job, *, node: int = 0) -> Iterator[str]:
        """Pieces of the log as they are written, until the job ends."""
        return follow_log(self._api, record_id(job), node, to_the_end=True)

    def list_artifacts(self, job: str | Job) -> list[Artifact]:
        return self._list(path("jobs", record_id(job), "artifacts"), Artifact)

    def read_artifact(self, job: str | Job, name: str) -> bytes:
        """A PNG plot, or a JSON table."""
        return self._api.send("GET", path("jobs", record_id(job), "artifacts", name)).content

    def list_checkpoints(self, job: str | Job) -> list[Checkpoint]:
        return self._list(path("jobs", record_id(job), "checkpoints"), Checkpoint)

    def publish(self, job: str | Job, *, step: int | None = None, name: str | None = None) -> Publication:
        """Publish a kept checkpoint: by default the best, under the job's name."""
        body = {"step": step, "name": name}
        return self._api.call(
            "POST", path("jobs", record_id(job), "publish"), Publication, body=body, timeout=UNHURRIED
        )

    def cancel(self, job: str | Job) -> Job:
        return self._api.call("POST", path("jobs", record_id(job), "cancel"), Job)

    def resume(
        self,
        job: str | Job,
        *,
        max_steps: int | None = None,
        from_step: int | None = None,
        devices: int | None = None,
        nodes: int | None = None,
        strategy: str | None = None,
    ) -> Job:
        body = {"max_steps": max_steps, "from_step": from_step, "devices": devices, "strategy": strategy}
        body |= {} if nodes is None else {"nodes": nodes}  # an earlier release's server refuses the field
        return self._api.call("POST", path("jobs", record_id(job), "resume"), Job, body=body, repeatable=False)

    def delete_job(self, job: str | Job) -> None:
        self._api.send("DELETE", path("jobs", record_id(job)), repeatable=False)

    def list_workers(self) -> list[Worker]:
        return self._list(path("workers"), Worker)

    # Models

    def list_models(
        self, *, kind: str | None = None, name: str | None = None, limit: int | None = None
    ) -> list[ModelVersion]:
        """Every version: by name, and newest first within a name."""
        return self._list(path("models"), ModelVersion, limit, kind=kind, name=name)

    def get_model(self, model: str) -> Model:
        """All versions of `name`, newest first, or only `name@version`."""
        return self._api.call("GET", path("models", model), Model)

    def get_version(self, model: str) -> ModelVersion:
        """`name@version`, or the newest version of `name`."""
        return self.get_model(model).versions[0]

    def download_model(self, model: str, folder: str | os.PathLike[str], *, stored: bool = False) -> Path:
        """Save a version for stock transformers or peft, or with `stored` as it is. `folder` must be new or empty."""
        folder = Path(folder).expanduser().resolve()
        require_free_folder(folder)
        with self._api.stream(path("models", model, "download"), {"stored": stored}) as response:
            unpack(response.iter_bytes(), folder)
        return folder

    def push(self, model: str, repo: str | None = None, *, private: bool = True, merged: bool = False) -> ModelVersion:
        """Have a worker push a version to the Hugging Face Hub. Without `repo`, the last push is tried again."""
        if merged and not repo:
            raise InvalidInput("repo: Name the repository that the merged model is to replace.", param="repo")
        body = {"repo": repo, "private": private, "merged": merged} if repo else None
        return self._api.call("POST", path("models", model, "push"), ModelVersion, body=body, repeatable=False)

    def delete_model(self, model: str) -> None:
        """Delete `name@version`, or every version of `name`."""
        self._api.send("DELETE", path("models", model), repeatable=False)

    # Scoring

    def score(self, model: str | None, inputs: Iterable[InputLike], **options: Unpack[ScoreOptions]) -> ScoreResponse:
        """Each input is {"prompt", "response"}, {"messages"} or {"text"}."""
        return self.rewards.score(model, inputs, **options)

    def rank(
        self, model: str | None, prompt: PromptLike, responses: Sequence[ReplyLike], **options: Unpack[ScoreOptions]
    ) -> RankResponse:
        return self.rewards.rank(model, prompt, responses, **options)

    def reward_function(self, model: str | None = None, **options: Unpack[ScoreOptions]) -> RewardFunction:
        """A callable for the `reward_funcs` of TRL's GRPO and RLOO trainers."""
        return RewardFunction(self.rewards, model, **options)

    # Chat

    def chat(self, model: str, messages: MessagesLike, **options: Unpack[ChatOptions]) -> ChatCompletion:
        """A published policy's replies to a string, or to a list of messages."""
        return self.rewards.chat(model, messages, **options)

    def stream_chat(
        self, model: str, messages: MessagesLike, **options: Unpack[ChatOptions]
    ) -> Generator[ChatChunk, None, None]:
        return self.rewards.stream_chat(model, messages, **options)

    def close(self) -> None:
        self._api.close()
        self.rewards.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _rows_digest(self, dataset_id: str) -> str:
        """A deleted dataset equals only itself."""
        digest = hashlib.sha256()
        with suppress(NotFound), self._api.stream(path("datasets", dataset_id, "download")) as response:
            for chunk in response.iter_bytes():
                digest.update(chunk)
            return digest.hexdigest()
        return dataset_id
