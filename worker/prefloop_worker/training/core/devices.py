"""The ranks of one trainer, and what passes between them. With one device every method is trivial."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from importlib.metadata import version
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate import PartialState
from torch import Tensor, nn

from prefloop.errors import PrefloopError, TrainingError
from prefloop.machine import visible_names
from prefloop.modeling.forward.network import Network
from prefloop.modeling.forward.reward_model import RewardModel, head_modules
from prefloop.modeling.limits import GRADIENTS_PER_BUCKET
from prefloop.modeling.loading.layers import repeated_layers
from prefloop.modeling.precision import is_out_of_memory
from prefloop.rendering.pretrained import first_sentence

Value = TypeVar("Value")

# Ranks wait for each other through downloads and reward-server outages. The supervisor is the one to notice a hang.
_PATIENCE = timedelta(hours=24)
_LIBRARIES = ("torch", "transformers", "peft")


class Interrupted(Exception):
    """The supervisor asked for a stop, and the work in hand can be abandoned without having changed any state."""


class Devices:
    def __init__(self, strategy: str = "ddp") -> None:
        self.count, self.rank = 1, 0
        self.device = _own_device()
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            state = PartialState(cpu=self.device.type == "cpu", timeout=_PATIENCE)
            self.count, self.rank = state.num_processes, state.process_index
        self.ranks_per_node = int(os.environ.get("LOCAL_WORLD_SIZE", self.count)) if self.count > 1 else 1
        self.nodes = self.count // self.ranks_per_node
        self.sharded = strategy == "fsdp" and self.count > 1
        self._hosts = self.host_group()
        if self.nodes > 1 and (node := self.differing_node([version(name).partition("+")[0] for name in _LIBRARIES])):
            raise TrainingError(
                f"Node {node} has other versions of {', '.join(_LIBRARIES)} than node 0. Install the same on every "
                "worker, then resume the job.",
                code="nodes_differ",
            )

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def host_group(self) -> Any:
        """A new line between the ranks that never waits for a GPU. Each thread needs its own. All ranks call this."""
        return dist.new_group(backend="gloo", timeout=_PATIENCE) if self.count > 1 else None

    def gather(self, value: Value, group: Any = None) -> list[Value]:
        """Each rank's value, on every rank. Tensors in it must be on the CPU."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value, group or self._hosts)
        return values

    def on_this_node(self, value: Value) -> list[Value]:
        """The values of this node's ranks. All ranks call this."""
        return self.gather(value)[self.rank - self.rank % self.ranks_per_node :][: self.ranks_per_node]

    def differing_node(self, value: object) -> int | None:
        """The first whose value is not node 0's. All ranks call this."""
        first, *others = self.gather(value)[:: self.ranks_per_node]
        return next((node for node, other in enumerate(others, 1) if other != first), None)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """For work that a rank does alone: if one is interrupted or meets an expected error, all raise it after."""
        raised: Exception | None = None
        try:
            yield
        except (Interrupted, PrefloopError) as error:
            raised = error
        for shared in self.gather(raised):
            if shared is not None:
                raise shared

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """For work that fills a cache: the other ranks start once the main one has finished."""
        if self.is_main:
            with self.failing_together():
                yield
        else:
            with self.failing_together():
                pass
            yield

    def shard(
        self, network: Network, fill: Callable[[nn.Module], None] = lambda _: None, dtype: torch.dtype | None = None
    ) -> None:
        """Under FSDP, leave each rank only its part of each weight. A layer is gathered just while it computes.

        `fill` is called for each layer just before it is cut up, and last for the network. Weights are gathered in
        `dtype`, if one is given. A reward model's head stays whole, and so float32.
        """
        if not self.sharded:
            return
        # Called directly, since on a CPU Accelerate would silently use DDP instead.
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        heads = head_modules(network.model).values() if isinstance(network, RewardModel) else ()
        whole = {weight for head in heads for weight in head.to(self.device).parameters()}
        mesh = init_device_mesh(self.device.type, (self.count,))
        # Inputs stay as they are: among a layer's are the rotary angles, which its model may want in float32.
        precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        for module in (*repeated_layers(network.model), network):
            fill(module)
            fully_shard(module, mesh=mesh, mp_policy=precision, ignored_params=whole)
        network.padding = "one_batch"  # every rank must pass through the layers equally often
        for name, weight in network.named_parameters():
            if weight not in whole and local(weight).shape[0] > -(-weight.shape[0] // self.count):
                raise RuntimeError(f"FSDP left the whole of {name} on rank {self.rank}.")

    def release(self, network: Any) -> None:
        """FSDP keeps the outermost weights whole after a forward pass, for a backward pass. Here none follows."""
        if self.sharded:
            network.reshard()

    @contextmanager
    def gathered(self, network: Network) -> Iterator[None]:
        """Hold all weights on every rank, in the computing type, so that each can sample at its own pace."""
        modules: list[Any] = [module for module in network.modules() if hasattr(module, "unshard")]
        for module in modules:
            module.set_reshard_after_forward(False, recurse=False)
            module.unshard()
        try:
            yield
        finally:
            for module in modules:
                module.set_reshard_after_forward(module is not network, recurse=False)
                module.reshard()

    def sum_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        """Make each gradient the sum over all ranks: once a step, however many micro-batches each rank ran."""
        if self.count == 1:
            return
        for weight in parameters:
            if is_sharded(weight) and weight.grad is not None:
                local(weight.grad).mul_(self.count)  # FSDP has already reduced these, to a mean
        whole = [weight for weight in parameters if not is_sharded(weight)]
        used = map(any, zip(*self.gather([weight.grad is not None for weight in whole]), strict=True))
        bucket: list[Tensor] = []
        size = 0
        for weight, is_used in zip(whole, used, strict=True):
            if is_used:
                weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                bucket.append(weight.grad)
                size += weight.numel()
            if bucket and (size >= GRADIENTS_PER_BUCKET or weight is whole[-1]):
                flat = self.sum(torch.cat([gradient.flatten() for gradient in bucket]))
                for gradient, part in zip(bucket, flat.split([each.numel() for each in bucket]), strict=True):
                    gradient.copy_(part.view_as(gradient))
                bucket, size = [], 0


def _own_device() -> torch.device:
    """The supervisor names the job's GPUs in CUDA_VISIBLE_DEVICES, and leaves that empty for a job on the CPU."""
    if not visible_names() and not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    try:
        torch.ones(1, device=device).item()  # a GPU that this build has no kernels for is still "available"
    except (AssertionError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise TrainingError(
            f"The job was given a GPU that torch {torch.__version__} cannot use: {first_sentence(error)} Install a "
            "CUDA build of torch that suits the GPU and its driver (`prefloop doctor` checks it), then resume the job. "
            "To train on the CPU instead, start the worker with an empty CUDA_VISIBLE_DEVICES.",
            code="gpu_unusable",
        ) from error
    torch.cuda.set_device(device)
    return device


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")


def local(tensor: Any) -> Tensor:
    """This rank's part of a tensor."""
    return tensor.to_local() if is_sharded(tensor) else tensor


def part_of(whole: Tensor, weight: Any) -> Tensor:
    """The rows of `whole` that this rank has of `weight`."""
    if not is_sharded(weight):
        return whole
    rows = -(-len(whole) // weight.device_mesh.size())
    return whole[rows * weight.device_mesh.get_local_rank() :][:rows]


def sharded_like(part: Tensor, weight: Any) -> Tensor:
    """The tensor that the ranks' equally large `part`s make up, where `weight` is sharded."""
    if not is_sharded(weight):
        return part
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(part, weight.device_mesh, weight.placements, run_check=False)
