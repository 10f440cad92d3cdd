"""A transformers model with Prefloop's two forward paths: packed, and plain padded batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from prefloop.modeling.forward.attention import PackedRow
from prefloop.modeling.forward.flex import FlexRow
from prefloop.modeling.forward.fused import fuse_layers
from prefloop.modeling.forward.last_layer import skip_unread_positions
from prefloop.modeling.forward.micro_batches import Attention, length_buckets
from prefloop.modeling.forward.packing import Indices, Packing, pack
from prefloop.modeling.forward.sdpa import SdpaRow
from prefloop.modeling.forward.tiles import TiledRow
from prefloop.modeling.precision import upload
from prefloop.rendering.renderer import Renderer
from prefloop.rendering.tokens import Tokens
from prefloop.storage.portable.lora import Foundation

Result = TypeVar("Result")
Padding = Literal["little", "none", "one_batch", "alone"]

KERNELS: dict[Attention, Callable[[Packing], PackedRow]] = {"flex": FlexRow, "tiled": TiledRow, "sdpa": SdpaRow}
KERNEL_NAMES = {"flex": "FlexAttention", "tiled": "tiled attention", "sdpa": "SDPA"}


def reply_positions(text: Tokens) -> range:
    """The positions that predict a reply's tokens. A text's very first token has none."""
    return range(max(text.reply_start, 1) - 1, len(text.ids) - 1)


class Network(nn.Module):
    """The base of `RewardModel` and `Policy`. It stays in eval mode: the only dropout is LoRA's, if asked for."""

    def __init__(self, model: Any, renderer: Renderer, dtype: torch.dtype, adapter: Any = None) -> None:
        super().__init__()
        # On an H100 SDPA would pick cuDNN, which plans anew for each shape, and no two micro-batches have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)
        fuse_layers(model, dtype)
        skip_unread_positions(model)
        self.model = model
        self.renderer = renderer
        self.dtype = dtype
        self.__dict__["adapter"] = adapter  # peft's wrapper of `model`; as a submodule it would list each weight twice
        self.foundation: Foundation | None = None
        """What a network that can be saved was built on."""
        self.packed = False
        self.attention: Attention = "sdpa"
        """What computes a packed row's attention."""
        self.plain_reason = ""
        self.fallbacks: list[str] = []
        """A sentence for each fast path that should have served this model, and failed its check."""
        self.padding: Padding = "little"
        self.tokens_computed = 0
        self._lora_dropouts = [
            module for name, module in model.named_modules() if "lora_dropout" in name and type(module) is nn.Dropout
        ]
        self._adapter_layers = [module for module in model.modules() if hasattr(module, "_disable_adapters")]
        self.eval()

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def path(self) -> Literal["packed", "plain"]:
        return "packed" if self.packed else "plain"

    def forward(self, compute: Callable[[], Result]) -> Result:
        """Run `compute`, which uses the weights. Everything enters here, since this is where FSDP gathers them."""
        # Left on afterwards, for a backward pass that computes layers again.
        self._set_lora_dropout(torch.is_grad_enabled())
        try:
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                return compute()
        finally:
            self._set_lora_dropout(True)

    def _set_lora_dropout(self, active: bool) -> None:
        for dropout in self._lora_dropouts:
            dropout.training = active

    @contextmanager
    def adapter_off(self) -> Iterator[None]:
        """Be the starting model. peft's switch would also rewrite `requires_grad`, which FSDP minds."""
        if self.adapter is None:
            raise RuntimeError("This model has no adapter under which its starting model lies.")
        for layer in self._adapter_layers:
            layer._disable_adapters = True
        try:
            yield
        finally:
            for layer in self._adapter_layers:
                layer._disable_adapters = False

    def hidden_states(self, texts: Sequence[Tokens], reads: Sequence[range]) -> Tensor:
        """A causal model's last hidden states at each text's `reads`, one text after another: [positions, hidden]."""
        if not self.packed:
            return self.padded(texts, reads, self._plain_hidden_states)
        packing = pack([text.ids for text in texts])
        index = np.concatenate([path[read.start : read.stop] for path, read in zip(packing.paths, reads, strict=True)])
        hidden = self.run_packed(packing, reads=np.unique(index) if len(index) else None)
        return hidden.index_select(0, upload(index, hidden.device))

    def run_packed(self, packing: Packing, row: PackedRow | None = None, reads: Indices | None = None) -> Tensor:
        """The last hidden states of a packed row, [positions, hidden].

        With `reads`, the states of other positions are meaningless.
        """
        self.tokens_computed += len(packing.ids)
        ids, positions = (upload(each, self.device) for each in (packing.ids, packing.positions))
        read = None if reads is None else upload(reads, self.device)
        return self.run_row(ids, positions, row or KERNELS[self.attention](packing), read)

    def run_row(self, ids: Tensor, positions: Tensor, row: PackedRow, reads: Tensor | None = None) -> Tensor:
        """The same for tokens that are on the device already. `row` alone knows what each attends to."""
        return self.model.base_model(
            input_ids=ids[None],
            position_ids=positions[None],
            # transformers hands on a four-dimensional mask as it is, instead of building one of tokens × tokens.
            attention_mask=torch.zeros(1, 1, 1, 1, device=ids.device),
            packed_row=row,
            packed_reads=reads,
            use_cache=False,
        ).last_hidden_state[0]

    def _plain_hidden_states(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model.base_model(**inputs, use_cache=False).last_hidden_state

    def padded(
        self, texts: Sequence[Tokens], reads: Sequence[range], run: Callable[[dict[str, Tensor]], Tensor]
    ) -> Tensor:
        """Apply `run` to the distinct texts in right-padded batches, and pick `reads` from its [rows, positions, …]."""
        distinct = list({(text.ids, text.type_ids): text for text in texts}.values())
        outputs, starts, offset = [], {}, 0
        for bucket in self._buckets([len(text.ids) for text in distinct]):
            batch = [distinct[index] for index in bucket]
            output = run(self._pad(batch))
            outputs.append(output.flatten(0, 1))
            for text in batch:
                starts[text.ids, text.type_ids] = offset
                offset += output.shape[1]
        index = [starts[text.ids, text.type_ids] + at for text, read in zip(texts, reads, strict=True) for at in read]
        return torch.cat(outputs).index_select(0, upload(index, outputs[0].device, torch.long))

    def _buckets(self, lengths: list[int]) -> Iterable[list[int]]:
        if self.padding == "alone":
            return [[index] for index in range(len(lengths))]
        factor, free = {"little": (1.1, 64), "none": (1.0, 0), "one_batch": (float("inf"), 0)}[self.padding]
        return length_buckets(lengths, padding_factor=factor, free_tokens=free)

    def _pad(self, batch: Sequence[Tokens]) -> dict[str, Tensor]:
        shape = (len(batch), max(len(text.ids) for text in batch))
        self.tokens_computed += shape[0] * shape[1]
        inputs = {"input_ids": np.full(shape, self.renderer.pad_id), "attention_mask": np.zeros(shape, dtype=np.int64)}
        if any(text.type_ids for text in batch):
            inputs["token_type_ids"] = np.zeros(shape, dtype=np.int64)
        for row, text in enumerate(batch):
            inputs["input_ids"][row, : len(text.ids)] = text.ids
            inputs["attention_mask"][row, : len(text.ids)] = 1
            if text.type_ids:
                inputs["token_type_ids"][row, : len(text.ids)] = text.type_ids
        return {name: upload(values, self.device) for name, values in inputs.items()}
