"""The table of checks, and what they report. It imports no torch, which may be the very thing that is broken."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from prefloop.spec.kinds import KINDS
from prefloop.spec.records import Device

Status = Literal["passed", "failed", "skipped"]


class Result(BaseModel):
    name: str
    status: Status
    detail: str
    seconds: float = 0.0
    log: str = ""
    """The end of a traceback, or of what a process that crashed had written."""


class Report(BaseModel):
    device: Literal["cpu", "cuda"]
    devices: list[Device]
    versions: dict[str, str | None]
    checks: list[Result] = []


class Failed(Exception):
    """A check found a fault, and says which."""


class Skipped(Exception):
    """A check does not apply to this machine, and says why."""


@dataclass(frozen=True)
class Check:
    name: str
    function: str
    """As `module:name` in this package. It takes a `Lab` and `arguments`, and returns what it saw."""
    arguments: tuple[str, ...] = ()
    needs: tuple[str, ...] = ("devices",)
    """Earlier checks that must have passed. One may leave results for this one to compare with."""
    where: Literal["host", "device", "ranks"] = "device"
    """In the command's own process, in one that computes on the first device, or in one for each device."""


_AFTER_A_JOB = ("job_reward_model",)

CHECKS = {
    check.name: check
    for check in (
        Check("driver", "host:driver", needs=(), where="host"),
        Check("compiler", "host:compiler", needs=(), where="host"),
        Check("devices", "devices:compute", needs=()),
        Check("fused_layers", "paths:fused_layers"),
        Check("log_probs", "paths:log_probs"),
        Check("packed_sdpa", "paths:packed_sdpa"),
        Check("flex_scores", "paths:flex_scores", ("llama",)),
        Check("flex_gradients", "paths:flex_gradients", ("llama",)),
        Check("flex_gemma_scores", "paths:flex_scores", ("gemma2",)),
        Check("flex_gemma_gradients", "paths:flex_gradients", ("gemma2",)),
        Check("sampling", "paths:sampling"),
        *(Check(f"job_{kind}", "jobs:run_kind", (kind,)) for kind in KINDS),
        Check("full_tuning", "jobs:full_tuning"),
        Check("bfloat16", "jobs:bfloat16"),
        Check("checkpointing", "jobs:checkpointing"),
        Check("resume", "jobs:resume", needs=("full_tuning",)),
        Check("scorer", "jobs:scorer", needs=_AFTER_A_JOB),
        Check("4bit", "jobs:quantized", ("4bit",), _AFTER_A_JOB),
        Check("8bit", "jobs:quantized", ("8bit",), _AFTER_A_JOB),
        Check("adamw_8bit", "jobs:adamw_8bit", needs=("full_tuning",)),
        Check("vllm_adapter", "jobs:vllm", ("adapter",), ("job_ppo",)),
        Check("vllm_full", "jobs:vllm", ("full",), ("job_ppo",)),
        # The last in its process, since Liger replaces functions of transformers for all models.
        Check("liger", "jobs:liger", needs=_AFTER_A_JOB),
        Check("collectives", "devices:collectives", where="ranks"),
        Check("ddp", "jobs:on_ranks", ("ddp",), ("collectives", "full_tuning"), where="ranks"),
        Check("fsdp", "jobs:on_ranks", ("fsdp",), ("collectives", "full_tuning"), where="ranks"),
    )
}
