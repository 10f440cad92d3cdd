"""Running a real job's steps at a large model's size, on fake tensors, which have shapes and no values.

A narrow model with all the layers is loaded as usual, so that its layers are fused and its path is checked. Then each
weight is replaced by a fake one of the full size. The tensors stay on the CPU, since fake `cuda` tensors abort under
autograd in a CPU build; the trainer is given a GPU's limits instead.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.nn.functional import scaled_dot_product_attention
from torch.testing._internal.distributed.fake_pg import FakeStore

from prefloop.modeling import limits
from prefloop.modeling.forward import flex, sdpa
from prefloop.modeling.loading.narrowing import narrow_all
from prefloop_worker.training.core.optimizer import Optimizer
from tests.support.live_memory import networks_of, peak_of_training
from tests.support.tiny import tiny_model
from tests.support.training import attempt

_NARROW = {"vocab_size": 259, "hidden_size": 56, "intermediate_size": 72, "num_key_value_heads": 2}


def peak_at_full_size(settings, folder, config, spec, *, steps=2, shards=1):
    """The peak of `spec` on one GPU, or on the first of `shards` under FSDP, each of which gets a whole step's rows."""
    heads = 2 * config["num_attention_heads"] // config["num_key_value_heads"]
    narrow = {key: value for key, value in config.items() if key != "model_type"} | _NARROW
    narrow["num_attention_heads"] = heads
    base = tiny_model(folder, config["model_type"], **narrow)
    model = spec["model"] | {"base": str(base), "dtype": "bfloat16"}
    train = {"token_budget": 8192} | spec["train"]
    objective = attempt(settings, spec | {"model": model, "train": train}).objective()

    widths = {narrow[key]: config[key] for key in ("vocab_size", "hidden_size", "intermediate_size")}
    for key in ("num_attention_heads", "num_key_value_heads"):
        widths[narrow[key] * config["head_dim"]] = config[key] * config["head_dim"]
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    _widen(objective, widths, mode)
    with _like_a_gpu(), _ranks(shards, mode) if shards > 1 else nullcontext():
        for network in networks_of(objective):
            network.model.config.vocab_size = config["vocab_size"]
            network.attention = "flex" if model.get("attention", "auto") == "auto" else "sdpa"
            if shards > 1:
                _shard(objective, network, shards)
        devices = objective.context.devices
        objective.optimizer = Optimizer(objective.parameter_groups(), objective.spec.train, devices, torch.bfloat16)
        return peak_of_training(objective, steps)


def _widen(objective, widths, mode):
    fakes = {}
    roots = [*networks_of(objective), *(group.module for group in objective.parameter_groups().values())]
    for module in dict.fromkeys(module for root in roots for module in root.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if weight not in fakes:
                with mode:
                    wide = torch.empty([widths.get(size, size) for size in weight.shape], dtype=weight.dtype)
                fakes[weight] = torch.nn.Parameter(wide, weight.requires_grad)
            setattr(module, name, fakes[weight])


def _shard(objective, network, shards):
    """The job goes on as a single rank that is sharded."""
    devices, tunes_fully = objective.context.devices, objective.spec.model.lora is None
    if network is not objective.network:
        narrow_all(network, network.dtype)
    devices.sharded, devices.count = True, shards
    with patch.object(torch.nn.Module, "to", lambda module, _: module):  # it would swap a head's fake weights
        devices.shard(network, dtype=network.dtype if tunes_fully else None)
    devices.count = 1


@contextmanager
def _ranks(count, mode):
    """A group whose collectives move nothing. FSDP's buffers must be fake too."""
    empty = torch.empty

    def fake_empty(*arguments, **options):
        shaped = empty(*arguments, **options | {"device": "meta"})
        if shaped.numel() < 2**16 or str(options.get("device")) == "meta":
            return empty(*arguments, **options)
        with mode:
            return empty(shaped.shape, dtype=shaped.dtype)

    dist.init_process_group("fake", rank=0, world_size=count, store=FakeStore())
    try:
        with patch.object(torch, "empty", fake_empty):
            yield
    finally:
        dist.destroy_process_group()


@contextmanager
def _like_a_gpu():
    """What the host reads from the device is all ones."""

    def on_host(tensor):
        return torch.ones(tensor.shape, dtype=tensor.dtype)

    reads = {
        "cpu": on_host,
        "tolist": lambda tensor: on_host(tensor).tolist(),
        "item": lambda tensor: on_host(tensor).item(),
        "__bool__": lambda tensor: True,
    }
    costs = sdpa._costs(torch.device("cuda"))
    with ExitStack() as stack:
        for name, read in reads.items():
            stack.enter_context(patch.object(FakeTensor, name, read, create=True))
        for table in (limits.LOGITS_PER_CHUNK, limits.ENOUGH_TOKENS):
            stack.enter_context(patch.dict(table, cpu=table.get("cuda")))
        stack.enter_context(patch.object(sdpa, "_costs", lambda _: costs))
        stack.enter_context(patch.object(sdpa, "_key_heads", _key_heads_on_cuda(sdpa._key_heads)))
        stack.enter_context(patch.object(flex, "compiled_kernel", lambda: _saves_like_flex))
        yield


def _key_heads_on_cuda(key_heads):
    def on_cuda(*arguments):
        with patch.object(FakeTensor, "is_cuda", True, create=True):
            return key_heads(*arguments)

    return on_cuda


def _saves_like_flex(query, key, value, **_):
    """Both kernels keep their inputs, their output and one number for each query and head."""
    return scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
