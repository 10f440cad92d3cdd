"""The sections of a spec that several job kinds share."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from prefloop.spec.base import AliasName, Count, Strict, field_error

Beta = Annotated[float, Field(ge=0, lt=1)]

MOST_STOP_STRINGS = 16


def default_token_budget(device_type: str) -> int:
    return 2048 if device_type == "cpu" else 8192


class TrainSpec(Strict):
    epochs: int = Field(1, ge=1, le=100_000)
    """Passes over the training data."""
    max_steps: Count | None = None
    """Train for exactly this many steps, however many epochs that takes."""
    batch_size: int = Field(32, ge=1, le=1_000_000)
    """Rows per step, over all devices. Default: 48 for reward models, 8 for GRPO, 32 otherwise."""
    rows_per_prompt: Count = 4
    """A prompt's rows stay together in the shuffle, in chunks of up to this many, so that they share its computation.
    1 shuffles fully. Default: 6 for reward models, 4 otherwise."""
    token_budget: int | None = Field(None, ge=16, le=100_000_000)
    """The most tokens in one forward pass; a longer row runs alone. It changes memory and speed, not the result.
    Left out: 2,048 on a CPU and 8,192 on a GPU."""
    learning_rate: float = Field(1e-4, gt=0, le=1)
    """AdamW's peak rate. Default with LoRA / with full tuning: reward models 1e-4 / 2e-5, PPO 5e-5 / 3e-6,
    SFT 2e-4 / 2e-5, DPO, KTO and GRPO 5e-5 / 1e-6."""
    schedule: Literal["constant", "linear", "cosine"] = "linear"
    """How the rate falls after the warm-up. Default: `constant` for PPO and GRPO, `linear` otherwise."""
    min_lr_ratio: float = Field(0.0, ge=0, le=1)
    """The schedule's floor, as a share of the peak rate."""
    warmup_steps: int = Field(0, ge=0, le=1_000_000_000)
    """Steps over which the rate rises to its peak."""
    warmup_ratio: float = Field(0.0, ge=0, le=1)
    """The warm-up as a share of all steps."""
    optimizer: Literal["adamw", "adamw_8bit"] = "adamw"
    """`adamw_8bit` keeps AdamW's two moments in one byte each instead of four."""
    adam_betas: tuple[Beta, Beta] = (0.9, 0.999)
    """AdamW's decay rates."""
    adam_epsilon: float = Field(1e-8, gt=0)
    """AdamW's epsilon."""
    weight_decay: float = Field(0.0, ge=0)
    """AdamW's weight decay. Biases and norms are exempt."""
    max_grad_norm: float | None = Field(1.0, gt=0)
    """Gradients are clipped to this norm. null turns clipping off."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the split, the order, the initial weights and the samples."""
    log_every: Count = 1
    """Steps between logged metrics."""
    eval_every: Count | None = None
    """Steps between evaluations. Left out: a quarter of the run, and at least 10 steps."""
    save_every: Count | None = None
    """Steps between checkpoints. Left out: every ten minutes. A new best, a stop and the end also save one."""
    keep_checkpoints: Count = 2
    """How many of the newest checkpoints to keep. The best one is kept as well."""
    publish: Literal["best", "last"] = "best"
    """Which checkpoint becomes the model version. Without evaluation it is the last."""
    early_stopping: Count | None = None
    """Stop after this many evaluations in a row without a new best."""

    @model_validator(mode="after")
    def _one_warmup(self) -> Self:
        if self.warmup_steps and self.warmup_ratio:
            raise field_error("warmup_ratio", "Give `warmup_steps` or `warmup_ratio`, not both.")
        return self


MOST_NODES = 64


class ResourcesSpec(Strict):
    devices: int = Field(1, ge=1, le=64)
    """How many devices the job uses on each node."""
    nodes: int = Field(1, ge=1, le=MOST_NODES)
    """How many workers run the job together."""
    strategy: Literal["ddp", "fsdp"] = "ddp"
    """With several devices: `ddp` copies the model to each, `fsdp` shards weights, gradients and optimizer state."""

    @property
    def ranks(self) -> int:
        return self.nodes * self.devices


class EvaluationSpec(Strict):
    max_rows: Count | None = None
    """Evaluate on a fixed sample of at most this many rows of each dataset. Left out: all."""
    max_prompts: Count = 128
    """Policies: sample replies to at most this many held-out prompts of each dataset."""
    subset_column: str | None = Field(None, max_length=200)
    """Reward models: also report accuracy for each value of this column."""
    samples: int = Field(16, ge=0, le=1000)
    """Rows in each table of samples."""


class WandbSpec(Strict):
    project: str = Field("prefloop", pattern=r"^[^/\\#?%:\x00-\x1f]{1,128}$")
    """The Weights & Biases project."""
    entity: str | None = Field(None, max_length=200)
    """The user or team."""
    run_name: str | None = Field(None, max_length=200)
    """Left out: the job's name."""
    mode: Literal["online", "offline"] = "online"
    """`online` uses the worker's WANDB_API_KEY, and falls back to `offline` when W&B cannot be reached."""


class HubPushSpec(Strict):
    repo: str = Field(pattern=r"^\w[\w.-]{0,95}/\w[\w.-]{0,95}$")
    """The Hugging Face repository, as owner/name. The worker's HF_TOKEN must be able to write to it."""
    private: bool = True
    """Whether the repository is private. It is created so, and one that exists and differs is refused."""
    merged: bool = False
    """Push a LoRA model as full weights, merged into its base."""


class PromoteSpec(Strict):
    alias: AliasName
    """The alias of the job's `name` that is to move to its new version."""
    when: Literal["better", "always"] = "better"
    """`better` first compares the version with the alias's holder on the job's held-out data, and moves the alias only
    if the interval excludes a tie, or if there is no holder."""


class NotifySpec(Strict):
    # Printable ASCII with no login and no fragment. The path of a Teams URL has an @.
    url: str = Field(pattern=r'^https?://[A-Za-z0-9._:\[\]-]+([/?][!"$-~]*)?$', max_length=2000)
    """Gets a signed POST when the job ends, warns or promotes. Needs the operator's PREFLOOP_ALLOWED_NOTIFY_URLS."""


class GenerationSpec(Strict):
    max_new_tokens: int = Field(64, ge=1, le=100_000)
    """The most tokens in a reply."""
    max_prompt_length: Count | None = None
    """The most tokens in a prompt; `data.long_rows` decides what happens to longer ones.
    Left out: `data.max_length` less `max_new_tokens`."""
    temperature: float = Field(1.0, ge=0.01, le=100)
    """The sampling temperature. PPO and GRPO also compute their log-probs at this temperature."""
    system_prompt: str | None = Field(None, max_length=100_000)
    """Put before each prompt that has no system message."""
    stop: list[Annotated[str, Field(min_length=1, max_length=200)]] = Field([], max_length=MOST_STOP_STRINGS)
    """A reply also ends, as finished, at the first of these texts. Rewards see what precedes it."""
    engine: Literal["local", "vllm"] = "local"
    """What samples the rollouts that a job learns from. `vllm` needs a worker with PREFLOOP_VLLM_COMMAND."""
    devices: int = Field(1, ge=1, le=64)
    """With `engine: vllm`: the GPUs that vLLM spreads the model over, besides `resources.devices`."""

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.engine == "local" and self.devices > 1:
            raise field_error(
                "devices", "The local engine samples on `resources.devices`. Remove this, or set `engine: vllm`."
            )
        if self.engine == "vllm" and self.temperature > 2:
            raise field_error("temperature", "vLLM samples at no more than 2. Lower this, or use `engine: local`.")
        return self

    def require_local(self) -> None:
        """For the spec of a job that samples only to evaluate."""
        if self.engine != "local":
            raise field_error(
                "generation.engine",
                "vLLM samples rollouts, and this job has none: it samples only to evaluate. Remove this.",
            )

    @classmethod
    def _remedy_for(cls, unknown: str) -> str:
        if unknown in {"top_k", "top_p", "min_p", "repetition_penalty"}:
            return (
                "Replies are sampled from the whole distribution, since cutting it biases the policy gradient "
                "and the KL estimate. Lower `temperature` instead."
            )
        return super()._remedy_for(unknown)
