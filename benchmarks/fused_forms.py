"""Each fused form against the stock module, and against torch's own where there is one: time and saved activations.

    python -m benchmarks.fused_forms [--dtype float32] [--tokens 1024] [--seconds 3]

The shapes are SmolLM2-135M's, and distilgpt2's for GELU. The contenders take turns in one process, in a new order
each round. A ratio is the median of the rounds' ratios to stock, with their quartiles.
"""

import argparse
import copy
import random
from collections.abc import Iterator
from statistics import median, quantiles

import peft
import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP, LlamaRMSNorm

from benchmarks.compare import machine
from prefloop.modeling.forward.fused import fuse_layers
from prefloop.modeling.precision import default_device

WIDTH, INNER_WIDTH, GPT2_INNER_WIDTH = 576, 1536, 3072
DECODED_ROWS = 16


class AddedInPlace(nn.Module):
    """LoRA with the adapter's part added in place, and the backward pass left to autograd."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        low_rank, up = layer.lora_A["default"](x), layer.lora_B["default"].weight
        return layer.base_layer(x).addmm_(low_rank, up.T, alpha=layer.scaling["default"])


def cases() -> Iterator[tuple[str, int, nn.Module, nn.Module | None]]:
    """A name, the input's width, the stock module, and the simplest alternative in torch's public terms."""
    config = LlamaConfig(hidden_size=WIDTH, intermediate_size=INNER_WIDTH, num_attention_heads=9)
    adapter = peft.LoraConfig(r=8, target_modules=["gate_proj", "up_proj", "down_proj"])
    mlp = peft.inject_adapter_in_model(adapter, LlamaMLP(config))
    yield "LoRA", WIDTH, mlp.up_proj, AddedInPlace(mlp.up_proj)
    for name, trains in (("RMSNorm, frozen", False), ("RMSNorm, trained", True)):
        yield name, WIDTH, LlamaRMSNorm(WIDTH).requires_grad_(trains), nn.RMSNorm(WIDTH, 1e-6).requires_grad_(trains)
    yield "SwiGLU", WIDTH, LlamaMLP(config).requires_grad_(False), None
    yield "GELU", GPT2_INNER_WIDTH, NewGELUActivation(), None


def fused_copy(stock: nn.Module, dtype: torch.dtype) -> nn.Module:
    fused = copy.deepcopy(stock)
    fuse_layers(fused, dtype)
    if "forward" not in vars(fused):
        raise SystemExit(f"{type(stock).__name__} was not fused.")
    return fused


def saved_bytes(module: nn.Module, x: Tensor) -> int:
    """What a forward pass keeps for the backward pass, other than weights."""
    saved: list[Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        module(x)
    sizes = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in saved}
    weights = {weight.untyped_storage().data_ptr() for weight in module.parameters()}
    return sum(size for address, size in sizes.items() if address not in weights)


def timings(modules: list[nn.Module], x: Tensor, seconds: float) -> list[str]:
    """Milliseconds for the first module, and ratios for the rest. If `x` needs a gradient, that is timed as well."""
    slope = torch.randn_like(modules[0](x))
    times: list[list[float]] = [[] for _ in modules]
    deadline = machine.now() + seconds
    while machine.now() < deadline or len(times[0]) < 4:
        for module, own in random.sample(list(zip(modules, times, strict=True)), len(modules)):
            inputs = [x, *(weight for weight in module.parameters() if weight.requires_grad)]
            with torch.set_grad_enabled(x.requires_grad):
                started = machine.now()
                output = module(x)
                if x.requires_grad:
                    torch.autograd.grad(output, inputs, slope)
                own.append(machine.now() - started)
            del output
    stock, *others = (own[1:] for own in times)  # the first round warms up
    ratios = [quantiles(ours / theirs for ours, theirs in zip(own, stock, strict=True)) for own in others]
    return [f"{1000 * median(stock):.3g} ms", *(f"{mid:.2f}× ({low:.2f}–{high:.2f})" for low, mid, high in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--seconds", type=float, default=3, help="For each layer and each of its three timings.")
    arguments = parser.parse_args()
    device, dtype = default_device(), getattr(torch, arguments.dtype)
    print(f"{arguments.tokens:,} tokens in {arguments.dtype} on {machine.describe()}.\n")
    print(f"| layer | form | training | inference | inference, {DECODED_ROWS} tokens | saved MB |\n{'|---' * 6}|")
    for name, width, stock, plain in cases():
        forms = {"stock": stock.to(device, dtype), "fused": fused_copy(stock, dtype)}
        forms |= {"plain torch": plain.to(device, dtype)} if plain else {}
        x = torch.randn(arguments.tokens, width, device=device, dtype=dtype, requires_grad=True)
        inputs = (x, x.detach(), x.detach()[:DECODED_ROWS])
        columns = [timings(list(forms.values()), each, arguments.seconds) for each in inputs]
        for (form, module), *cells in zip(forms.items(), *columns, strict=True):
            print(f"| {name} | {form} | {' | '.join(cells)} | {saved_bytes(module, x) / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main()
