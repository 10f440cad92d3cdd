"""What all of TRL's trainers are run with: nothing but the steps themselves, and a clock around those."""

from typing import Any

from transformers import TrainerCallback

from benchmarks.compare import machine
from benchmarks.compare.plan import LEARNING_RATE, Plan


def common_arguments(plan: Plan) -> dict[str, Any]:
    return {
        "output_dir": str(plan.scratch / "peer"),
        "use_cpu": plan.terms.device == "cpu",
        "bf16": plan.terms.dtype == "bfloat16",
        "fp16": plan.terms.dtype == "float16",
        "gradient_checkpointing": plan.checkpointing,
        "optim": "adamw_torch_fused",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "dataloader_pin_memory": plan.terms.device != "cpu",
        "logging_strategy": "no",
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


class Clock(TrainerCallback):
    """Leaves out all that `train` does before its first batch and after its last update."""

    def __init__(self) -> None:
        self.step_seconds: list[float] = []
        self._started = 0.0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.step_seconds, self._started = [], machine.now()

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self._started = machine.now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        ended = machine.now()
        self.step_seconds.append(ended - self._started)
        self._started = ended
