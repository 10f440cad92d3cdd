"""AdamW with its schedule, clipping and loss scaling, and the state that is saved with the weights it trains."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from prefloop.errors import TrainingError
from prefloop.spec.train import TrainSpec
from prefloop_worker.training.core.adam_8bit import MOMENTS, Adam8bit, is_8bit
from prefloop_worker.training.core.devices import Devices, is_sharded, local
from prefloop_worker.training.core.state_files import SavedTensors

_UPDATES_BEFORE_LARGER_SCALE = 1000


def schedule_factor(spec: TrainSpec, step: int, total_steps: int) -> float:
    """The share of the peak rate at `step`, counted from 1. No step is wasted on a rate of 0."""
    warmup = spec.warmup_steps or math.ceil(spec.warmup_ratio * total_steps)
    if step <= warmup:
        return step / warmup
    progress = (step - 1 - warmup) / max(total_steps - warmup, 1)
    decay = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}[spec.schedule]
    return spec.min_lr_ratio + (1 - spec.min_lr_ratio) * decay


@dataclass(frozen=True)
class ParameterGroup:
    """Modules that learn at one rate and are clipped together, such as a policy or its critic."""

    module: nn.Module
    learning_rate: float
    token_factor: float = 1.0
    """Multiplies the rate for the embedding rows that LoRA trains."""


class Optimizer:
    def __init__(
        self, groups: Mapping[str, ParameterGroup], spec: TrainSpec, devices: Devices, dtype: torch.dtype
    ) -> None:
        self._spec = spec
        self._devices = devices
        self._groups = {
            name: {f"{name}.{key}": weight for key, weight in each.module.named_parameters() if weight.requires_grad}
            for name, each in groups.items()
        }
        self.weights = {key: weight for weights in self._groups.values() for key, weight in weights.items()}
        self._adams: dict[bool, Any] = {}
        """By whether it is the 8-bit one."""
        for narrow, adam in ((False, partial(torch.optim.AdamW, fused=True)), (True, Adam8bit)):
            if adam_groups := self._adam_groups(groups, narrow):
                self._adams[narrow] = adam(adam_groups, betas=spec.adam_betas, eps=spec.adam_epsilon)
        self._first_peak = next(iter(groups.values())).learning_rate
        self.scales_loss = dtype == torch.float16
        self.loss_scale = 2.0**16 if self.scales_loss else 1.0
        """Multiply the loss by this before `backward`, so that float16 gradients do not vanish."""
        self._clean_updates = 0
        self.learning_rate = 0.0
        self.applied: list[bool] = []
        """For each update of this step, whether it was made or skipped."""

    def _adam_groups(self, groups: Mapping[str, ParameterGroup], narrow: bool) -> list[dict[str, Any]]:
        alike: dict[tuple[str, bool, bool, float], list[nn.Parameter]] = {}
        for name, weights in self._groups.items():
            for key, weight in weights.items():
                if is_8bit(self._spec, weight) == narrow:
                    rate = groups[name].learning_rate * (groups[name].token_factor if "trainable_tokens" in key else 1)
                    alike.setdefault((name, weight.ndim > 1, is_sharded(weight), rate), []).append(weight)
        return [
            {"params": members, "peak": rate, "weight_decay": self._spec.weight_decay * decays}
            for (_, decays, _, rate), members in alike.items()
        ]

    def schedule(self, step: int, total_steps: int) -> None:
        """Begin a step."""
        self.applied = []
        factor = schedule_factor(self._spec, step, total_steps)
        for adam in self._adams.values():
            for group in adam.param_groups:
                group["lr"] = group["peak"] * factor
        self.learning_rate = self._first_peak * factor

    def discard_gradients(self) -> None:
        for adam in self._adams.values():
            adam.zero_grad()

    def update(self) -> dict[str, float]:
        """Apply the gradients. Returns the norms before clipping, as `grad_norm` and `<group>_grad_norm`."""
        self._devices.sum_gradients(list(self.weights.values()))
        gradients = {name: [w.grad for w in ws.values() if w.grad is not None] for name, ws in self._groups.items()}
        norms = {
            name: norm / self.loss_scale for name, norm in zip(gradients, self._norms(gradients.values()), strict=True)
        }
        self.applied.append(all(map(math.isfinite, norms.values())))
        if self.applied[-1]:
            for name, members in gradients.items():
                clip = min((self._spec.max_grad_norm or math.inf) / (norms[name] + 1e-6), 1.0)
                if members and clip / self.loss_scale != 1:
                    torch._foreach_mul_([local(gradient) for gradient in members], clip / self.loss_scale)
            for adam in self._adams.values():
                adam.step()
            self._clean_updates += 1
            if self.scales_loss and self._clean_updates % _UPDATES_BEFORE_LARGER_SCALE == 0:
                self.loss_scale *= 2
        elif self.loss_scale > 1:
            self.loss_scale, self._clean_updates = self.loss_scale / 2, 0  # an overflow: skip this update
        else:
            self.discard_gradients()
            raise TrainingError(
                "The loss or its gradient is not finite, so training stopped before the update. Lower "
                "`train.learning_rate`, or set `model.dtype` to bfloat16 or float32.",
                code="non_finite",
            )
        self.discard_gradients()
        return {f"{name}_grad_norm" if place else "grad_norm": norms[name] for place, name in enumerate(norms)}

    def _norms(self, groups: Collection[list[Tensor]]) -> list[float]:
        """All in one read, which is the only time in an update that the host waits for the device."""

        def squared(gradients: list[Tensor], *, sharded: bool) -> Tensor:
            if members := [local(gradient) for gradient in gradients if is_sharded(gradient) == sharded]:
                return torch.nn.utils.get_total_norm(members).double().square()
            return torch.zeros((), dtype=torch.float64, device=self._devices.device)

        totals = torch.stack([squared(gradients, sharded=False) for gradients in groups])
        if self._devices.sharded:
            totals += self._devices.sum(torch.stack([squared(gradients, sharded=True) for gradients in groups]))
        return totals.sqrt().tolist()

    def tensors(self) -> dict[str, Tensor]:
        """The trained weights and all of the optimizer's state."""
        tensors: dict[str, Tensor] = {"loss_scale": torch.tensor([self.loss_scale, self._clean_updates])}
        for name, weight in self.weights.items():
            tensors[f"weight/{name}"] = weight
            tensors |= {f"{key}/{name}": value for key, value in self._adam_of(weight).state.get(weight, {}).items()}
        return tensors

    def _adam_of(self, weight: Tensor) -> Any:
        return self._adams[is_8bit(self._spec, weight)]

    def state_bytes(self) -> int:
        """Of the two moments over all ranks, once every weight has had a gradient."""
        return sum(weight.numel() * (2 if is_8bit(self._spec, weight) else 8) for weight in self.weights.values())

    def misfit(self, saved: SavedTensors) -> str | None:
        """A trained weight that `saved` lacks, has in another shape, or has alone."""
        theirs = {key.removeprefix("weight/"): each for key, each in saved.shapes.items() if key.startswith("weight/")}
        own = {name: weight.shape for name, weight in self.weights.items()}
        return next((name for name in own | theirs if own.get(name) != theirs.get(name)), None)

    @torch.no_grad()
    def restore(self, saved: SavedTensors) -> None:
        self.loss_scale, clean_updates = saved["loss_scale"].tolist()
        self._clean_updates = int(clean_updates)
        for name, weight in self.weights.items():  # one by one, so that little of a file is mapped at a time
            saved.fill({f"weight/{name}": weight})
            if f"step/{name}" not in saved:
                continue
            if is_8bit(self._spec, weight):
                self._adam_of(weight).restore(weight, name, saved)
                continue
            state = {key: torch.zeros_like(weight) for key in MOMENTS} | {"step": torch.zeros((), device=weight.device)}
            saved.fill({f"{key}/{name}": tensor for key, tensor in state.items()})
            self._adam_of(weight).state[weight] = state
