"""The four kinds of job spec, and the function that reads one."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from prefloop.errors import SpecError
from prefloop.spec.base import Name, Strict, field_error, suggest, validate
from prefloop.spec.data import EvaluationData, HubDataset, TrainingData
from prefloop.spec.model import ModelSpec
from prefloop.spec.objectives import Combine, GenerationSpec, KtoOptions, RewardModelOptions
from prefloop.spec.ppo import PpoOptions
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import DatasetKind
from prefloop.spec.train import EvaluationSpec, HubPushSpec, ResourcesSpec, TrainSpec, WandbSpec

JobKind = Literal["reward_model", "ppo", "kto", "evaluate"]


class _Job(Strict):
    kind: JobKind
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

    @model_validator(mode="after")
    def _name_after_kind(self) -> Self:
        if "name" not in self.model_fields_set:
            self.name = self.kind.replace("_", "-")
        return self

    def datasets(self) -> Iterator[tuple[str, str | HubDataset]]:
        """Each dataset that the job reads, with the field that names it."""
        if isinstance(self.data, TrainingData):
            yield "data.train", self.data.train
        for name, source in self.data.eval_sets.items():
            yield f"data.eval.{name}" if isinstance(self.data.eval, dict) else "data.eval", source

    def dataset_kinds(self) -> tuple[DatasetKind, ...]:
        """The kinds of dataset that the job can read."""
        return ("pairs", "labels", "prompts")

    def reward_specs(self) -> Iterator[tuple[str, RewardSpec]]:
        """Each reward and the judge, with the field that names it."""
        for index, reward in enumerate(getattr(self, "rewards", [])):
            yield f"rewards.{index}", reward
        if judge := getattr(self, "judge", None):
            yield "judge", judge


class _TrainingJob(_Job):
    data: TrainingData
    """The training and held-out data."""
    train: TrainSpec = Field(default_factory=TrainSpec)
    """The optimizer, the schedule and the checkpoints."""
    push_to_hub: HubPushSpec | None = None
    """Also push the published model to the Hugging Face Hub."""

    def _set_train_defaults(self, *, lora_rate: float, full_rate: float, **defaults: object) -> None:
        defaults["learning_rate"] = lora_rate if self.model.lora else full_rate
        for field, value in defaults.items():
            if field not in self.train.model_fields_set:
                setattr(self.train, field, value)

    def _check_judge(self, judge: RewardSpec | None) -> None:
        if judge and not self.data.evaluates:
            raise field_error("judge", "A judge needs held-out prompts. Set `data.eval` or `data.eval_fraction`.")

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if self.train.early_stopping and not self.data.evaluates:
            raise field_error("train.early_stopping", "This needs evaluation. Set `data.eval` or `data.eval_fraction`.")
        if self.model.quantization and self.model.lora is None:
            raise field_error("model.quantization", "Quantised weights cannot be trained. Add `lora`, or remove this.")
        if self.model.quantization and self.resources.strategy == "fsdp":
            raise field_error("resources.strategy", "Quantised weights cannot be sharded. Use `ddp`.")
        return self


class RewardModelJob(_TrainingJob):
    kind: Literal["reward_model"]
    """Train a reward model on pairs, with the Bradley-Terry loss."""
    reward_model: RewardModelOptions = Field(default_factory=RewardModelOptions)
    """The loss."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=1e-4, full_rate=2e-5, batch_size=48, rows_per_prompt=6)
        return self

    def dataset_kinds(self) -> tuple[DatasetKind, ...]:
        return ("pairs",)


class PpoJob(_TrainingJob):
    kind: Literal["ppo"]
    """Tune a policy with PPO against the reward server."""
    rewards: list[RewardSpec] = Field(min_length=1, max_length=16)
    """What the policy is trained to raise."""
    combine: Combine = "sum"
    """How the weighted rewards become one score."""
    judge: RewardSpec | None = None
    """A reward that is never trained on. It picks the best checkpoint and reveals reward hacking."""
    generation: GenerationSpec = Field(default_factory=GenerationSpec)
    """How replies are sampled."""
    ppo: PpoOptions = Field(default_factory=PpoOptions)
    """The algorithm."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=5e-5, full_rate=3e-6, schedule="constant")
        if self.model.lora and self.model.lora.dropout:
            raise field_error("model.lora.dropout", "Dropout makes PPO's probability ratios wrong. Set it to 0.")
        self._check_judge(self.judge)
        if self.train.max_steps and self.ppo.critic_warmup_steps >= self.train.max_steps:
            raise field_error("ppo.critic_warmup_steps", "The policy would never learn. Keep this below `max_steps`.")
        if self.ppo.critic_learning_rate is None:
            self.ppo.critic_learning_rate = max(self.train.learning_rate, 0 if self.ppo.critic else 1e-4)
        names: set[str] = set()
        for index, reward in enumerate(self.rewards):
            if reward.name in names:
                raise field_error(f"rewards.{index}.name", "Another reward has this name. Give each its own.")
            default = reward.default_name()
            reward.name = reward.name or (f"{default}-{index}" if default in names else default)
            names.add(reward.name)
        return self


class KtoJob(_TrainingJob):
    kind: Literal["kto"]
    """Tune a policy with KTO on labelled completions, or on pairs."""
    kto: KtoOptions = Field(default_factory=KtoOptions)
    """The loss."""
    judge: RewardSpec | None = None
    """A reward that scores sampled replies at each evaluation, and picks the best checkpoint."""
    generation: GenerationSpec = Field(default_factory=GenerationSpec)
    """How replies are sampled for evaluation. Left out, `max_new_tokens` is at most half of `data.max_length`."""

    @model_validator(mode="after")
    def _set_defaults(self) -> Self:
        self._set_train_defaults(lora_rate=5e-5, full_rate=1e-6)
        self._check_judge(self.judge)
        if self.data.max_length and "max_new_tokens" not in self.generation.model_fields_set:
            self.generation.max_new_tokens = min(self.generation.max_new_tokens, self.data.max_length // 2)
        return self

    def dataset_kinds(self) -> tuple[DatasetKind, ...]:
        return ("labels", "pairs")


_ONLY_FOR_TRAINING = {
    "lora": "An evaluation trains no adapter, and a published model brings its own.",
    "train_last_layers": "An evaluation trains no layers.",
    "head_init_scale": "An evaluation uses the model's trained head.",
    "added_tokens": "An evaluation would leave the new tokens' embeddings untrained.",
    "gradient_checkpointing": "An evaluation computes no gradients.",
    "liger": "Liger's kernels save memory in training, and an evaluation computes no gradients.",
}


class EvaluateJob(_Job):
    kind: Literal["evaluate"]
    """Evaluate a reward model on pairs or, given a `judge`, a policy against its starting model."""
    name: Name = "evaluate"
    """The job's name. Nothing is published."""
    model: ModelSpec
    """The model to evaluate, and how to load it."""
    data: EvaluationData
    """The data to evaluate on."""
    label: str | None = Field(None, max_length=200)
    """The output to use, where the reward model is a classifier with several."""
    judge: RewardSpec | None = None
    """Scores the replies of `model.base`, which is then a policy."""
    generation: GenerationSpec = Field(default_factory=GenerationSpec)
    """How a policy's replies are sampled."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the samples and the resampling."""
    token_budget: int | None = Field(None, ge=16, le=100_000_000)
    """The most tokens in one forward pass. Left out: 2,048 on a CPU and 8,192 on a GPU."""

    @model_validator(mode="after")
    def _refuse_options_without_effect(self) -> Self:
        # Told by value, not by presence, since a stored spec spells out every default.
        for field, reason in _ONLY_FOR_TRAINING.items():
            if getattr(self.model, field) != ModelSpec.model_fields[field].default:
                raise field_error(f"model.{field}", f"{reason} Remove this.")
        for_policies = {
            "generation": self.generation != GenerationSpec(),
            "evaluation.max_prompts": self.evaluation.max_prompts != EvaluationSpec.model_fields["max_prompts"].default,
        }
        for field, given in for_policies.items():
            if given and not self.judge:
                raise field_error(field, "This is for sampling from a policy. Add a `judge`, or remove this.")
        if self.judge and self.label is not None:
            raise field_error("label", "With a `judge` the model is a policy, which has no labels. Use `judge.label`.")
        if self.judge and self.evaluation.subset_column is not None:
            raise field_error(
                "evaluation.subset_column", "This is for reward models. Name one dataset for each subset."
            )
        if self.resources.strategy == "fsdp" and (self.judge or self.model.quantization):
            reason = (
                "Sampling needs all weights on each device." if self.judge else "Quantised weights cannot be sharded."
            )
            raise field_error("resources.strategy", f"{reason} Use `ddp`.")
        return self

    def dataset_kinds(self) -> tuple[DatasetKind, ...]:
        return super().dataset_kinds() if self.judge else ("pairs",)


JobSpec = Annotated[RewardModelJob | PpoJob | KtoJob | EvaluateJob, Field(discriminator="kind")]
_KINDS: dict[str, type[JobSpec]] = {
    "reward_model": RewardModelJob,
    "ppo": PpoJob,
    "kto": KtoJob,
    "evaluate": EvaluateJob,
}


def require_mapping(document: Any) -> None:
    if not isinstance(document, Mapping):
        raise SpecError("A spec is a mapping with `kind`, `model` and `data`.")


def parse_spec(document: Any) -> JobSpec:
    """Check a spec as the user wrote it, and fill in its defaults."""
    require_mapping(document)
    kind = document.get("kind")
    if not isinstance(kind, str) or kind not in _KINDS:
        problem = "This field is required." if kind is None else f"{kind!a:.80} is not a job kind."
        raise SpecError(f"kind: {problem} {suggest(str(kind), _KINDS)}", param="kind")
    spec: JobSpec = validate(_KINDS[kind], document, SpecError)
    return spec
