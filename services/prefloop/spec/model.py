"""The `model` section of a spec."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from prefloop.spec.base import Count, Strict, field_error
from prefloop.spec.rows import TemplateOptions

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
FormatName = Literal["auto", "model", "plain", "chatml", "vicuna", "openassistant", "jinja"]
ModelKind = Literal["reward_model", "policy"]
ModelName = Annotated[str, Field(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f]+$")]
Revision = Annotated[str, Field(pattern=r"^\w[\w./-]{0,199}$")]
LoraTargets = Annotated[
    Annotated[Literal["all-linear"], Tag("<all>")] | Annotated[list[str], Field(min_length=1), Tag("<names>")],
    Discriminator(lambda value: "<names>" if isinstance(value, list) else "<all>"),
]


class LoraSpec(Strict):
    r: int = Field(8, ge=1, le=4096)
    """The adapters' rank."""
    alpha: float = Field(16, gt=0)
    """Updates are scaled by alpha / r."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the adapters' input. Above 0, the result depends on the token budget."""
    targets: LoraTargets = "all-linear"
    """The layers to adapt: `all-linear`, or a list of names such as [q_proj, v_proj]."""
    rslora: bool = False
    """Scale by alpha / sqrt(r) instead (rank-stabilised LoRA)."""


class ModelSpec(Strict):
    base: ModelName
    """A hub id, a published model (`name`, `name@version` or `name@alias`), or a folder under
    PREFLOOP_MODEL_DIRS."""
    revision: Revision | None = None
    """A hub branch, tag or commit. The commit that it resolves to is recorded in the manifest."""
    tokenizer: ModelName | None = None
    """Take the tokenizer from this model instead of the base."""
    added_tokens: list[Annotated[str, Field(min_length=1, max_length=200)]] = Field([], max_length=10_000)
    """Special tokens to add. The embeddings grow, and the new rows are trained and saved."""
    format: FormatName = "auto"
    """How a prompt and reply become text. `auto` is the model's chat template if it has one, and otherwise `plain`."""
    template: str | None = Field(None, max_length=100_000)
    """A Jinja chat template. It implies `format: jinja`."""
    template_options: TemplateOptions = {}
    """Variables for the chat template, such as `enable_thinking`. They add to those that a published base was trained
    with, and the model keeps them."""
    lora: LoraSpec | None = None
    """Train LoRA adapters. Left out: full fine-tuning."""
    train_last_layers: Count | None = None
    """Train only this many of the last layers, and the head. With LoRA, adapt only those layers."""
    head_init_scale: float = Field(1.0, ge=0, le=100)
    """Multiplies a new reward head's initial weights, whose deviation is 1 / sqrt(hidden size + 1)."""
    dtype: Dtype = "auto"
    """The precision of the computation. `auto` is bfloat16 on a GPU that has it, float16 on others, float32 on a CPU.
    Trainable weights and heads are always float32."""
    quantization: Literal["4bit", "8bit"] | None = None
    """Load the frozen weights quantised, with bitsandbytes. Needs `lora`."""
    attention: Literal["auto", "sdpa", "eager", "flash_attention_2"] = "auto"
    """The attention kernel. `auto` is FlexAttention on a GPU and, on a CPU, tiled attention in training and SDPA
    otherwise. Only `auto` and `sdpa` run on the packed path."""
    packing: bool = True
    """Compute a prefix that several texts share only once, where the model allows it."""
    gradient_checkpointing: bool | Literal["auto"] = False
    """Compute activations again in the backward pass: less memory, more time. `auto` does so only where the job's
    estimate would not fit its device otherwise."""
    liger: bool = False
    """Use Liger's fused kernels. Without a GPU or the `liger` extra, the job warns and goes on."""
    trust_remote_code: bool = False
    """Run the model repository's own code. Needs the operator's PREFLOOP_ALLOW_REMOTE_CODE."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.template is not None and self.format == "auto":
            self.format = "jinja"
        if (self.format == "jinja") != (self.template is not None):
            raise field_error("template", "`format: jinja` and `template` go together; give both or neither.")
        return self
