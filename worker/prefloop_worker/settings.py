"""A worker's settings."""

from typing import Annotated

from pydantic import Field, IPvAnyAddress
from pydantic_settings import NoDecode

from prefloop.jobs.settings import JobSettings
from prefloop.settings import CommaSeparated


class WorkerSettings(JobSettings):
    devices: Annotated[list[str], NoDecode, CommaSeparated] = Field(
        [], description="`cuda:0,cuda:1`, `cpu`, or `cpu,cpu` for two processes. Default: every visible GPU, or `cpu`."
    )
    stop_grace_seconds: float = Field(60, gt=0, description="How long a trainer that must stop may take to save.")
    stall_seconds: float = Field(1800, gt=0, description="A trainer that is silent for this long is restarted.")
    load_seconds: float = Field(7200, gt=0, description="The same, while it downloads and loads its model.")
    poll_seconds: float = Field(30, gt=0, description="How often an idle worker looks for a job without a wake-up.")
    node_address: IPvAnyAddress | None = Field(
        None,
        description="Where a job's other nodes reach this worker. Default: its address on the way to the database.",
    )
    vllm_command: str | None = Field(
        None, description="Starts vLLM's server, as `/opt/vllm/bin/vllm serve` does, with any flags of yours."
    )
    vllm_start_seconds: float = Field(1800, gt=0, description="How long vLLM may take to start, or to load weights.")
    vllm_stall_seconds: float = Field(300, gt=0, description="A vLLM that makes no token for this long is restarted.")
