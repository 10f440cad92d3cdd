"""Other tools' requests and answers. Their clients send fields that mean nothing here, which are ignored."""

import time
import uuid
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from prefloop.spec.model import ModelName
from prefloop.spec.rows import TemplateInputs
from prefloop.spec.scoring import SentMessages, Usage, usable_template_inputs

Texts = Annotated[
    Annotated[str, Tag("<one>")] | Annotated[list[str], Tag("<several>")],
    Discriminator(lambda value: "<several>" if isinstance(value, list) else "<one>"),
]


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class OpenRlhfRequest(BaseModel):
    """`prompts` and `labels` are not read: `query` holds the prompt already."""

    model_config = _example(query=["What is 2 + 2? 4"])

    query: Texts


class OpenRlhfResponse(BaseModel):
    rewards: list[float]
    scores: list[float]
    extra_logs: dict[str, float] = {}


class LlamaFactoryRequest(BaseModel):
    model_config = _example(model="model", messages=["What is 2 + 2? 4"])

    model: ModelName = "model"
    messages: list[str]
    max_length: int | None = Field(None, ge=1)


class LlamaFactoryResponse(BaseModel):
    id: str = Field(default_factory=lambda: f"scoreval-{uuid.uuid4().hex}")
    object: Literal["score.evaluation"] = "score.evaluation"
    model: str
    scores: list[float]
    usage: Usage


class _VllmOptions(BaseModel):
    model: ModelName | None = None
    # verl still sends the earlier name. Ignoring it would train on probabilities where logits were asked for.
    use_activation: bool | None = Field(None, validation_alias=AliasChoices("use_activation", "activation", "softmax"))
    truncate_prompt_tokens: int | None = Field(None, ge=-1)


class VllmTextRequest(_VllmOptions):
    model_config = _example(input=["What is 2 + 2? 4"])

    input: Texts
    add_special_tokens: bool = True


class VllmChatRequest(_VllmOptions, TemplateInputs):
    """vLLM's own route has no `tools`, so its clients may put them among the `chat_template_kwargs`."""

    messages: SentMessages

    @model_validator(mode="before")
    @classmethod
    def _keep_usable(cls, body: dict[str, Any]) -> dict[str, Any]:
        return body | usable_template_inputs(body.get("tools"), body.get("chat_template_kwargs"))


class VllmClassification(BaseModel):
    index: int
    label: str
    probs: list[float]
    num_classes: int


class VllmUsage(BaseModel):
    prompt_tokens: int
    total_tokens: int
    completion_tokens: int = 0
    unwritten: int = Field(0, exclude_if=lambda count: not count)


class VllmResponse(BaseModel):
    id: str = Field(default_factory=lambda: f"classify-{uuid.uuid4().hex}")
    object: Literal["list"] = "list"
    created: int = Field(default_factory=lambda: int(time.time()))
    model: str
    data: list[VllmClassification]
    usage: VllmUsage


class SglangRequest(BaseModel):
    text: Texts


class SglangMetaInfo(BaseModel):
    prompt_tokens: int


class SglangResponse(BaseModel):
    embedding: list[float]
    meta_info: SglangMetaInfo


class EmbeddingRequest(BaseModel):
    model_config = _example(input="What is 2 + 2? 4")

    model: ModelName | None = None
    input: Texts


class Embedding(BaseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float]


class EmbeddingResponse(BaseModel):
    object: Literal["list"] = "list"
    model: str
    data: list[Embedding]
    usage: VllmUsage


def _classify_dialect(body: Any) -> str | None:
    fields = body if isinstance(body, dict) else {}
    return next((f"<{field}>" for field in ("input", "messages", "text") if fields.get(field) is not None), None)


ClassifyRequest = Annotated[
    Annotated[VllmTextRequest, Tag("<input>")]
    | Annotated[VllmChatRequest, Tag("<messages>")]
    | Annotated[SglangRequest, Tag("<text>")],
    Discriminator(
        _classify_dialect,
        custom_error_type="classify_dialect",
        custom_error_message="Send `input` or `messages`, as vLLM takes them, or `text`, as SGLang does",
    ),
]
