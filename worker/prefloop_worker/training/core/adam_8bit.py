"""AdamW with each moment in one byte a weight (Dettmers et al., 2022), on bitsandbytes' kernel.

Its own optimizer class takes no sharded weights, and waits for the GPU after each weight.
"""

import importlib.util
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from prefloop.errors import TrainingError
from prefloop.spec.train import TrainSpec
from prefloop_worker.training.core.devices import is_sharded, local, part_of, sharded_like
from prefloop_worker.training.core.state_files import SavedTensors

MOMENTS = ("exp_avg", "exp_avg_sq")

_BLOCK = 256  # the kernel's: so many neighbours share a scale
_FEWEST_WEIGHTS = 4096


def require_library(spec: TrainSpec) -> None:
    if spec.optimizer == "adamw_8bit" and importlib.util.find_spec("bitsandbytes") is None:
        raise TrainingError(
            "train.optimizer: adamw_8bit needs bitsandbytes. Install Prefloop's `quantization` extra on the worker "
            "and resume the job, or submit it with `adamw`.",
            param="train.optimizer",
            code="missing_library",
        )


def is_8bit(spec: TrainSpec, weight: Tensor) -> bool:
    """Small tensors, such as norms and heads, would save nothing, and keep float32 moments."""
    return spec.optimizer == "adamw_8bit" and weight.numel() >= _FEWEST_WEIGHTS


class Adam8bit(torch.optim.Optimizer):
    """A moment is its codes, sharded as the weight is, and `<moment>_scale`: [ranks, blocks of a rank's part]."""

    def __init__(self, groups: Iterable[dict[str, Any]], betas: tuple[float, float], eps: float) -> None:
        from bitsandbytes import functional

        super().__init__(groups, {"betas": betas, "eps": eps})
        self._bnb, device = functional, self.param_groups[0]["params"][0].device
        self._tables = {key: functional.create_dynamic_map(signed=key == "exp_avg").to(device) for key in MOMENTS}

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state = self.state[weight] = self.state[weight] or _first_state(weight)
                state["step"] += 1
                if not local(weight).numel():
                    continue
                self._bnb.optimizer_update_8bit_blockwise(
                    "adam",
                    local(weight.grad).contiguous(),
                    local(weight),
                    *(local(state[key]) for key in MOMENTS),
                    *group["betas"],
                    beta3=0.0,
                    alpha=0.0,
                    eps=group["eps"],
                    step=int(state["step"]),
                    lr=group["lr"],
                    qmap1=self._tables["exp_avg"],
                    qmap2=self._tables["exp_avg_sq"],
                    absmax1=_scales(local(state["exp_avg_scale"])[0], local(weight)),
                    absmax2=_scales(local(state["exp_avg_sq_scale"])[0], local(weight)),
                    weight_decay=group["weight_decay"],
                )

    def restore(self, weight: nn.Parameter, name: str, saved: SavedTensors) -> None:
        state = self.state[weight] = _first_state(weight)
        if saved.shapes[f"exp_avg_scale/{name}"] == state["exp_avg_scale"].shape:
            saved.fill({f"{key}/{name}": tensor for key, tensor in state.items()})
            return
        # Another number of ranks cuts the weight elsewhere, so its blocks are scaled anew.
        saved.fill({f"step/{name}": state["step"]})
        for key, table in self._tables.items():
            codes, scales = saved[f"{key}/{name}"].to(table.device), saved[f"{key}_scale/{name}"].to(table.device)
            parts = [
                self._bnb.dequantize_blockwise(part, absmax=_scales(row, part), code=table, blocksize=_BLOCK)
                for part, row in zip(codes.chunk(len(scales)), scales, strict=False)
            ]
            if (own := part_of(torch.cat(parts), weight)).numel():
                own_scales = _scales(local(state[f"{key}_scale"])[0], own)
                self._bnb.quantize_blockwise(own, table, own_scales, local(state[key]), _BLOCK)


def _first_state(weight: Any) -> dict[str, Tensor]:
    ranks = weight.device_mesh.size() if is_sharded(weight) else 1
    largest_part = -(-len(weight) // ranks) * (weight.numel() // len(weight))
    state = {"step": torch.zeros(())}  # on the host, where the kernel wants it
    for key in MOMENTS:
        state[key] = torch.zeros_like(weight, dtype=torch.uint8)
        state[f"{key}_scale"] = sharded_like(torch.zeros(1, -(-largest_part // _BLOCK), device=weight.device), weight)
    return state


def _scales(row: Tensor, part: Tensor) -> Tensor:
    """The last rank's part may be shorter than the others'."""
    return row[: -(-part.numel() // _BLOCK)]
