"""AdamW with its schedule, clipping and loss scaling, and the file in which it is saved with the weights it trains."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from prefloop.errors import TrainingError
from prefloop.spec.train import TrainSpec
from prefloop_worker.training.core.devices import Devices, is_sharded, local, placed_like

_MOMENTS = ("exp_avg", "exp_avg_sq")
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
        adam_groups = [
            {"params": members, "peak": groups[name].learning_rate, "weight_decay": spec.weight_decay * decays}
            for name, weights in self._groups.items()
            for decays in (True, False)
            for sharded in (True, False)
            if (members := [w for w in weights.values() if (w.ndim > 1) == decays and is_sharded(w) == sharded])
        ]
        self._adam = torch.optim.AdamW(adam_groups, betas=spec.adam_betas, eps=spec.adam_epsilon, fused=True)
        self.scales_loss = dtype == torch.float16
        self.loss_scale = 2.0**16 if self.scales_loss else 1.0
        """Multiply the loss by this before `backward`, so that float16 gradients do not vanish."""
        self._clean_updates = 0
        self.learning_rate = 0.0
        self.applied: list[bool] = []
        """For each update of this step, whether it was made or skipped."""

    def schedule(self, step: int, total_steps: int) -> None:
        """Begin a step."""
        self.applied = []
        factor = schedule_factor(self._spec, step, total_steps)
        for group in self._adam.param_groups:
            group["lr"] = group["peak"] * factor
        self.learning_rate = self._adam.param_groups[0]["lr"]

    def discard_gradients(self) -> None:
        self._adam.zero_grad()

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
            self._adam.step()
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
            tensors |= {f"{key}/{name}": value for key, value in self._adam.state.get(weight, {}).items()}
        return tensors

    def misfit(self, tensors: Mapping[str, Tensor]) -> str | None:
        """A trained weight that `tensors` lacks, has in another shape, or has alone."""
        saved = {key.removeprefix("weight/"): each.shape for key, each in tensors.items() if key.startswith("weight/")}
        own = {name: weight.shape for name, weight in self.weights.items()}
        return next((name for name in own | saved if own.get(name) != saved.get(name)), None)

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.loss_scale, self._clean_updates = tensors["loss_scale"][0].item(), int(tensors["loss_scale"][1])
        for name, weight in self.weights.items():
            local(weight).copy_(local(placed_like(tensors[f"weight/{name}"], weight)))
            if f"step/{name}" in tensors:
                self._adam.state[weight] = {key: placed_like(tensors[f"{key}/{name}"], weight) for key in _MOMENTS}
                self._adam.state[weight]["step"] = tensors[f"step/{name}"].to(weight.device, copy=True)
