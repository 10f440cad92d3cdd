"""What is measured, and what passes between the command and the process that measures. It imports no torch."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from benchmarks.compare.plan import GRPO_GROUP

USUAL_WORKS = ("reward-model", "kto", "ppo", "sampling")
"""Those that the default time limit is made for."""
WORKS = (*USUAL_WORKS, "sft", "dpo", "grpo")
SAMPLES_A_PROMPT = {"ppo": 1, "sampling": 8, "grpo": GRPO_GROUP}
"""In the works that sample. A step has a row for each reply, and a prompt's rows stand together."""
NOT_IN_TRL = ("ppo", "sampling")
NEW_TOKENS = 128
CONTENDERS = {
    "prefloop": "Prefloop as it comes",
    "stock": "transformers and peft in a plain loop",
    "trl": "TRL's trainer, which has neither `ppo` nor `sampling`",
    "prefloop-sdpa": "Prefloop with `model.attention: sdpa`",
    "prefloop-cudnn": "the same, with cuDNN's attention allowed",
    "stock-cudnn": "`stock` with cuDNN's attention allowed, as it is by default in torch",
}
LORA_RANK = 16
ROWS_A_STEP = {"reward-model": 4, "kto": 16, "ppo": 32, "sampling": 8, "sft": 16, "dpo": 8, "grpo": 8}
LENGTHS = {
    "reward-model": ((3000, 3500), (300, 590)),
    "kto": ((600, 1000), (200, 400)),
    **dict.fromkeys(("ppo", "sampling"), ((300, 500), (NEW_TOKENS, NEW_TOKENS))),
    "sft": ((300, 500), (500, 900)),
    "dpo": ((600, 1000), (200, 400)),
    "grpo": ((600, 1000), (NEW_TOKENS, NEW_TOKENS)),
}
"""The fewest and the most tokens in a prompt, and in a reply."""
MAX_LENGTH = 4096


@dataclass(frozen=True)
class Size:
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    vocab_size: int
    shortening: int = 1
    """Texts are this many times shorter."""


SIZES = {"8b": Size(4096, 14336, 32, 32, 8, 128_256), "tiny": Size(128, 128, 2, 2, 1, 512, shortening=32)}


class Plan(BaseModel):
    scratch: Path
    size: str
    steps: int
    """Timed steps, after one that is not."""
    token_budget: int | None
    profile: bool

    @property
    def model(self) -> Path:
        return self.scratch / "model"

    @property
    def machine_file(self) -> Path:
        return self.scratch / "machine.json"

    def steps_file(self, work: str) -> Path:
        return self.scratch / f"{work}-steps.json"

    def result_file(self, work: str, contender: str) -> Path:
        return self.scratch / f"result-{work}-{contender}.json"


class Machine(BaseModel):
    description: str
    card: str | None
    setup_seconds: float


class Step(BaseModel):
    seconds: float
    dataset_tokens: int
    """Each text in full, and each sampled reply with its prompt: the same for every contender."""
    computed_tokens: int
    """What entered the model in all forward passes, padding included."""
    needed_flops: float
    new_tokens: int = 0
    """In `sampling`, those of each reply."""


class Result(BaseModel):
    work: str
    contender: str
    done: bool = False
    problem: str = ""
    """Why it has no steps, or fewer than were asked for."""
    setting: str = ""
    steps: list[Step] = []
    load_seconds: float = 0.0
    warm_up_seconds: float = 0.0
    """The first step, and each in which something was compiled."""
    compilations: int = 0
    peak_bytes: int | None = None
    reserved_bytes: int | None = None
    trained_weights: int = 0
    profile: str = ""

    def rate(self, field: str) -> float:
        """The steps' `field`, for each second."""
        return sum(getattr(step, field) for step in self.steps) / sum(step.seconds for step in self.steps)
