"""What the specs of all job kinds share."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Name, Strict, field_error
from prefloop.spec.data import EvaluationData, HubDataset, TrainingData
from prefloop.spec.model import ModelSpec
from prefloop.spec.rewards import Combine, RewardSpec
from prefloop.spec.train import (
    EvaluationSpec,
    GenerationSpec,
    HubPushSpec,
    NotifySpec,
    PromoteSpec,
    ResourcesSpec,
    TrainSpec,
    WandbSpec,
)

TrainedTurns = Literal["reply", "assistant", "last"]
"""The assistant's turns that a policy learns from: those of a row's replies or, with only its good reply, all or the
last of its conversation."""


class JobSpec(Strict):
    kind: str
    name: Name = "model"
    """The result is published as name@1, name@2 and so on. Left out: the job's kind."""
    model: ModelSpec
    """The model to start from, and how to load it."""
    data: TrainingData | EvaluationData
    evaluation: EvaluationSpec = Field(default_factory=EvaluationSpec)
    """What an evaluation covers."""
    resources: ResourcesSpec = Field(default_factory=ResourcesSpec)
    """The devices that the job needs."""
    after: list[Annotated[str, Field(pattern=r"^job_[0-9A-Za-z]{1,64}$")]] = Field([], max_length=100)
    """Start once these jobs have succeeded. If one fails, this job fails with its reason."""
    priority: int = Field(0, ge=-1000, le=1000)
    """Higher runs first; equal priorities run in the order submitted."""
    time_limit_seconds: int | None = Field(None, ge=1, le=1_000_000_000)
    """After running this long the job saves a checkpoint and fails, and can be resumed."""
    wandb: WandbSpec | None = None
    """Mirror the job to Weights & Biases."""
    notify: NotifySpec | None = None
    """Send a webhook."""

    @model_validator(mode="after")
    def _name_after_kind(self) -> Self:
        if "name" not in self.model_fields_set:
            self.name = self.kind.replace("_", "-")
        return self

    def datasets(self) -> Iterator[tuple[str, str | HubDataset]]:
        """Each dataset that the job reads, with the field that names it."""
        if isinstance(self.data, TrainingData):
            yield from ((field, source.dataset) for field, source in self.data.sources.items())
        yield from self.evaluation_datasets()

    def evaluation_datasets(self) -> Iterator[tuple[str, str | HubDataset]]:
        for name, source in self.data.eval_sets.items():
            yield f"data.eval.{name}" if isinstance(self.data.eval, dict) else "data.eval", source

    def with_snapshots(self, snapshots: Mapping[str, str]) -> Self:
        return self.model_copy(update={"data": self.data.with_snapshots(snapshots)})

    def prompt_sampling(self) -> GenerationSpec | None:
        """How replies are sampled, for a job that reads only the prompts of its data."""
        return None

    def vllm_devices(self) -> int:
        """The GPUs that vLLM needs besides the trainer's. 0 for a job that does without it."""
        generation = self.prompt_sampling()
        return generation.devices if generation and generation.engine == "vllm" else 0

    def trained_turns(self) -> TrainedTurns | None:
        """None for a job that reads a text whole."""
        return None

    def requested_token_budget(self) -> int | None:
        return None

    def named_models(self) -> Iterator[tuple[str, str]]:
        """Each name that may be a published model, with the field that holds it."""
        yield "model.base", self.model.base
        if self.model.tokenizer:
            yield "model.tokenizer", self.model.tokenizer
        for field, reward in self.reward_specs():
            if reward.model and not reward.url:  # an outside server has its own names
                yield f"{field}.model", reward.model
            if reward.llm and not reward.url:
                yield f"{field}.llm", reward.llm

    def reward_specs(self) -> Iterator[tuple[str, RewardSpec]]:
        """Each reward and the judge, with the field that names it."""
        for index, reward in enumerate(getattr(self, "rewards", [])):
            yield f"rewards.{index}", reward
        if judge := getattr(self, "judge", None):
            yield "judge", judge

    def for_outsiders(self) -> dict[str, Any]:
        """For a model's card and other services. A reward's code and rubric may be private, and become digests."""
        spec = self.model_copy(update={"notify": None}, deep=True)  # a chat tool's URL is a key to its channel
        for _, reward in spec.reward_specs():
            if reward.python:
                reward.python.source = _digest(reward.python.source)
            reward.rubric = reward.rubric and _digest(reward.rubric)
        return spec.model_dump(mode="json")


def _digest(text: str) -> str:
    return f"[withheld; SHA-256 {hashlib.sha256(text.encode()).hexdigest()}]"


class TrainingJob(JobSpec):
    data: TrainingData
    """The training and held-out data."""
    train: TrainSpec = Field(default_factory=TrainSpec)
    """The optimizer, the schedule and the checkpoints."""
    push_to_hub: HubPushSpec | None = None
    """Also push the published model to the Hugging Face Hub."""
    promote: PromoteSpec | None = None
    """Move an alias to the published model."""

    @property
    def is_gated(self) -> bool:
        return self.promote is not None and self.promote.when == "better"

    def _set_train_defaults(self, *, lora_rate: float, full_rate: float, **defaults: object) -> None:
        defaults["learning_rate"] = lora_rate if self.model.lora else full_rate
        for field, value in defaults.items():
            if field not in self.train.model_fields_set:
                setattr(self.train, field, value)

    def requested_token_budget(self) -> int | None:
        return self.train.token_budget

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if self.train.early_stopping and not self.data.evaluates:
            raise field_error("train.early_stopping", "This needs evaluation. Set `data.eval` or `data.eval_fraction`.")
        if self.is_gated and not self.data.evaluates:
            raise field_error(
                "promote.when",
                "`better` needs held-out data to compare on. Set `data.eval` or `data.eval_fraction`, or use `always`.",
            )
        if self.model.quantization and self.model.lora is None:
            raise field_error("model.quantization", "Quantised weights cannot be trained. Add `lora`, or remove this.")
        if self.model.quantization and self.resources.strategy == "fsdp":
            raise field_error("resources.strategy", "Quantised weights cannot be sharded. Use `ddp`.")
        return self


class PolicyJob(TrainingJob):
    judge: RewardSpec | None = None
    """A reward that scores sampled replies at each evaluation, and picks the best checkpoint."""
    generation: GenerationSpec = Field(default_factory=GenerationSpec)
    """How replies are sampled for evaluation. Left out, `max_new_tokens` is at most half of `data.max_length`."""

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.judge and not self.data.evaluates:
            raise field_error("judge", "A judge needs held-out prompts. Set `data.eval` or `data.eval_fraction`.")
        if self.is_gated and not any(self.reward_specs()):
            raise field_error("promote.when", "`better` needs a `judge` to compare replies. Add one, or use `always`.")
        only_evaluates = self.prompt_sampling() is None
        if only_evaluates:
            self.generation.require_local()
        if only_evaluates and self.data.max_length and "max_new_tokens" not in self.generation.model_fields_set:
            self.generation.max_new_tokens = min(self.generation.max_new_tokens, self.data.max_length // 2)
        return self

    def trained_turns(self) -> TrainedTurns | None:
        return "reply"


class RolloutJob(PolicyJob):
    """A job that learns from the scores of its own replies."""

    rewards: list[RewardSpec] = Field(min_length=1, max_length=16)
    """What the policy is trained to raise."""
    combine: Combine = "sum"
    """How the weighted rewards become one score."""
    judge: RewardSpec | None = None
    """Scores held-out replies, and picks the best checkpoint. Only one that is none of `rewards` reveals hacking."""
    generation: GenerationSpec = Field(default_factory=GenerationSpec)
    """How replies are sampled."""

    @model_validator(mode="after")
    def _check_rollouts(self) -> Self:
        if self.model.lora and self.model.lora.dropout:
            raise field_error("model.lora.dropout", "Dropout makes the probability ratios wrong. Set it to 0.")
        names: set[str] = set()
        for index, reward in enumerate(self.rewards):
            if reward.name in names:
                raise field_error(f"rewards.{index}.name", "Another reward has this name. Give each its own.")
            default = reward.default_name()
            reward.name = reward.name or (f"{default}-{index}" if default in names else default)
            names.add(reward.name)
        return self

    def prompt_sampling(self) -> GenerationSpec:
        return self.generation
