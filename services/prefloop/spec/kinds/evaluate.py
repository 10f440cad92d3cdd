"""The spec of an `evaluate` job."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import Name, field_error
from prefloop.spec.data import EvaluationData
from prefloop.spec.jobs import JobSpec
from prefloop.spec.model import ModelName, ModelSpec
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.train import EvaluationSpec, GenerationSpec

_ONLY_FOR_TRAINING = {
    "lora": "An evaluation trains no adapter, and a published model brings its own.",
    "train_last_layers": "An evaluation trains no layers.",
    "head_init_scale": "An evaluation uses the model's trained head.",
    "added_tokens": "An evaluation would leave the new tokens' embeddings untrained.",
    "gradient_checkpointing": "An evaluation computes no gradients.",
    "liger": "Liger's kernels save memory in training, and an evaluation computes no gradients.",
}


class EvaluateJob(JobSpec):
    kind: Literal["evaluate"]
    """Evaluate a reward model on pairs or labels or, given a `judge`, a policy."""
    name: Name = "evaluate"
    """The job's name. Nothing is published."""
    model: ModelSpec
    """The model to evaluate, and how to load it."""
    baseline: ModelName | None = None
    """A model of the same kind to compare it with, on the same rows. It is named like `model.base`, and reads text in
    its own way. Left out: a policy's starting model."""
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
        self.generation.require_local()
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

    def named_models(self) -> Iterator[tuple[str, str]]:
        yield from super().named_models()
        if self.baseline:
            yield "baseline", self.baseline

    def prompt_sampling(self) -> GenerationSpec | None:
        return self.generation if self.judge else None

    def requested_token_budget(self) -> int | None:
        return self.token_budget
