"""The reward server's own settings."""

from typing import Annotated

from pydantic import ByteSize, Field
from pydantic_settings import NoDecode

from prefloop.serving.settings import ServerSettings
from prefloop.settings import CommaSeparated
from prefloop.spec.model import Dtype

Device = Annotated[str, Field(pattern=r"^(cpu|cuda(:[0-9]+)?)$")]


class RewardServerSettings(ServerSettings):
    reward_model: str | None = Field(
        None, description="The default model: a published model, a hub id or any folder. It is loaded at the start."
    )
    reward_public_models: Annotated[list[str], NoDecode, CommaSeparated] = Field(
        [], description="Hub models and folders that every key may use, beside the published ones, separated by commas."
    )
    reward_devices: Annotated[list[Device], NoDecode, CommaSeparated] = Field(
        [], description="Where models go, such as cuda:0,cuda:1. Default: the first GPU, or the CPU."
    )
    reward_dtype: Dtype = Field("auto", description="The precision of the computation. Heads are always float32.")
    reward_memory_limit: ByteSize | None = Field(
        None,
        gt=0,
        description="Weights and KV caches on each device, such as 20GB. Default: 80% of a GPU, or half of the memory.",
    )
    reward_max_models: int = Field(16, ge=1, description="Beyond this many loaded models, idle ones are evicted.")
    reward_token_budget: int | None = Field(None, ge=1, description="Positions in a batch. Default: by device.")
    reward_max_inputs: int = Field(1024, ge=1, description="The most inputs in one request.")
    reward_max_characters: int = Field(
        16_000_000, ge=1, description="The most text in one request. A prompt counts once for each response."
    )
    reward_queue_inputs: int = Field(4096, ge=1, description="With this many inputs waiting, a model answers 503.")
    reward_queue_characters: int = Field(
        32_000_000, ge=1, description="With this much text waiting, a model answers 503."
    )
    chat_cache_tokens: int = Field(
        16_384, ge=16, description="The KV cache of each loaded policy, and so the longest conversation with its reply."
    )
    chat_queue_replies: int = Field(256, ge=1, description="With this many replies unfinished, a policy answers 503.")
