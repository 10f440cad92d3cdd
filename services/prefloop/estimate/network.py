"""One network as a device holds it: the bytes of its weights, and of what its passes keep."""

from dataclasses import dataclass
from functools import cached_property

from prefloop.estimate.architecture import Architecture, Linear
from prefloop.estimate.loads import PACKED, Attention, Load
from prefloop.modeling.limits import KEPT_PAIRS_PER_TOKEN, padded_length
from prefloop.spec.model import LoraSpec

FLOAT32 = 4
# NF4 has a float32 scale for every 64 weights.
_QUANTISED_BYTES = {"4bit": 0.5 + FLOAT32 / 64, "8bit": 1.0}


@dataclass(frozen=True)
class HeldNetwork:
    model: Architecture
    writes: bool
    """A policy, with an output layer over the vocabulary."""
    computing: int
    """Bytes a number."""
    attention: Attention
    on_gpu: bool
    shards: int = 1
    quantization: str | None = None
    trained_layers: int = 0
    trains_all: bool = False
    trains_tokens: bool = False
    lora: LoraSpec | None = None
    checkpoints: bool = False

    @property
    def tunes_fully(self) -> bool:
        return self.trained_layers > 0 and self.lora is None

    @property
    def stored(self) -> int:
        """Bytes a weight."""
        return FLOAT32 if self.tunes_fully else self.computing

    @property
    def residual(self) -> int:
        """Bytes a number between layers, which is that of the weights as the layers see them."""
        return self.computing if self.shards > 1 else self.stored

    @cached_property
    def adapted(self) -> list[Linear]:
        """Targets that name no layer known here are taken to mean all."""
        if self.lora is None:
            return []
        targets = () if self.lora.targets == "all-linear" else self.lora.targets
        named = [each for each in self.model.linears if any(_names(target, each) for target in targets)]
        return named or self.model.linears

    @property
    def adapter_weights(self) -> int:
        rank = self.lora.r if self.lora else 0
        return self.trained_layers * rank * sum(linear.inputs + linear.outputs for linear in self.adapted)

    @property
    def outer_weights(self) -> int:
        return self.model.outer_weights(writes=self.writes)

    @property
    def trains_output(self) -> bool:
        return (
            self.writes and self.tunes_fully and (self.trains_all or self.trains_tokens or not self.model.ties_output)
        )

    @property
    def trained_outer_weights(self) -> int:
        if not self.tunes_fully:
            return 0
        if self.trains_all or self.trains_tokens:
            return self.outer_weights
        return self.model.embedding_weights * self.trains_output

    @property
    def trained_weights(self) -> int:
        if not self.tunes_fully:
            return self.adapter_weights
        return self.trained_layers * self.model.layer_weights + self.trained_outer_weights

    @property
    def base_weights(self) -> int:
        return self.model.layers * self.model.layer_weights + self.outer_weights

    @property
    def weight_bytes(self) -> float:
        quantised = self.model.layers * self.model.linear_weights if self.quantization else 0
        narrow = quantised * _QUANTISED_BYTES.get(self.quantization or "", 0)
        return ((self.base_weights - quantised) * self.stored + narrow + self.adapter_weights * FLOAT32) / self.shards

    @property
    def gradient_bytes(self) -> float:
        return self.trained_weights * FLOAT32 / self.shards

    def gathered_bytes(self, layers: int) -> int:
        """Under FSDP: all that is outside the layers, and some layers."""
        return (self.outer_weights + layers * self.model.layer_weights) * self.computing * (self.shards > 1)

    def cast_bytes(self, layers: int) -> int:
        """Autocast's copies of float32 weights, for some layers."""
        return layers * self.model.linear_weights * self.computing * (self.residual != self.computing)

    @property
    def unpacked_bytes(self) -> int:
        """A quantised layer is unpacked while it computes."""
        return max(linear.weights for linear in self.model.linears) * self.computing * bool(self.quantization)

    @property
    def backward_layers(self) -> int:
        """Under checkpointing, transformers asks for the gradient of the embeddings too."""
        return self.model.layers if self.trains_tokens or self.checkpoints else self.trained_layers

    def saved_bytes(self, load: Load) -> float:
        """What a forward pass leaves for the backward pass."""
        model = self.model
        ends = load.tokens * model.hidden * 2 * self.residual + load.pairs * self._mask_bytes(shared=True)
        if self.checkpoints:
            # bitsandbytes' 8-bit layers hold on to their inputs in a way that checkpointing does not see.
            held = _distinct_inputs(model.linears) * self.computing * (self.quantization == "8bit")
            return ends + model.layers * load.tokens * (model.hidden * self.residual + held)
        frozen = (self.backward_layers - self.trained_layers) * self.layer_bytes(load, trained=False)
        return ends + frozen + self.trained_layers * self.layer_bytes(load, trained=True) - self._unread_bytes(load)

    def _unread_bytes(self, load: Load) -> float:
        """In a packed row, the last MLP leaves out the positions that no head reads."""
        if self.attention not in PACKED or self.model.active_experts or not self.trained_layers:
            return 0
        unread = max(load.tokens - load.replies * self.writes, 0)
        ranks = self.lora.r * sum(each.reads not in ("attention", "heads") for each in self.adapted) if self.lora else 0
        inputs = self.model.hidden + self.model.inner + ranks
        return unread * (self._mlp_bytes(self.tunes_fully) + inputs * self.computing)

    def layer_bytes(self, load: Load, *, trained: bool) -> float:
        """What one layer saves."""
        model, family = self.model, self.model.family
        learns = trained and self.tunes_fully
        norm = {"fused": self.residual, "float32": FLOAT32 * (1 + learns), "layer": self._normed}[family.norm]
        each = family.norms * model.hidden * norm + self._mlp_bytes(learns) + self._input_bytes(trained)
        if family.norms_heads:
            each += (model.query_width + model.key_width) * (self.computing if family.norm == "fused" else norm)
        adapter = self.adapter_weights // self.trained_layers * self.computing if trained else 0
        return load.tokens * each + self._attention_bytes(load) + adapter

    def working_bytes(self, load: Load, *, backward: bool) -> float:
        """What a layer holds for a moment, in its MLP, its norms or its attention, whichever is the most."""
        model = self.model
        inner = model.inner * self.computing + model.active_experts * model.expert_inner * self.residual
        mlp = load.tokens * max((2 if model.family.activation == "plain" else 3) * inner, 3 * model.hidden * FLOAT32)
        weights = load.pairs * model.heads * FLOAT32 * (self.attention == "eager")
        projected, attended = load.tokens * self._projected * self.computing, self._attended_bytes(load)
        attention = projected + attended + weights
        if backward:  # by the time of attention's, what the MLP saved is gone
            if weights:  # which are saved, and get two gradients
                attention = projected + 2 * weights - load.tokens * self._input_bytes(trained=True)
            attention -= load.tokens * self._mlp_bytes(self.tunes_fully)
            return load.tokens * model.hidden * self.residual + max(mlp, attention) * load.at_once
        held = load.tokens * model.hidden * 4 * self.residual + load.pairs * self._mask_bytes(shared=True)
        return (held + max(mlp, attention)) * load.at_once

    @property
    def _normed(self) -> int:
        """Bytes a number out of a norm. On CUDA, autocast runs a layer norm in float32."""
        return FLOAT32 if self.on_gpu and self.model.family.norm == "layer" else self.residual

    @property
    def _projected(self) -> int:
        return self.model.query_width + 2 * self.model.key_width

    def _mlp_bytes(self, learns: bool) -> int:
        """For each token, but for the inputs of linear layers. Autocast does not reach the experts."""
        model = self.model
        dense = {"swiglu": 2, "gated": 3, "plain": 1}[model.family.activation] * model.inner
        # An expert keeps its gate, its up-projection, their activation and its output, and to learn also both inputs.
        expert = (3 + learns) * model.expert_inner + (1 + learns) * model.hidden
        return dense * self.computing + model.active_experts * expert * self.residual

    def _input_bytes(self, trained: bool) -> int:
        """For each token, the inputs of the linear layers that learn. One that converts its input keeps a copy."""
        learning = [] if not trained else self.adapted if self.lora else self.model.linears
        drops = self.lora is not None and self.lora.dropout > 0
        converts = drops or (self.quantization is not None and not self.on_gpu and self.computing != FLOAT32)
        casts = ("attention", "mlp") if self._normed != self.computing else ()
        copying = [each for each in learning if converts or each.reads in casts]
        sharing = self.model.linears if self.quantization == "8bit" else [e for e in learning if e not in copying]
        # But for SDPA's, attention's output is the very tensor that the next layer reads.
        shared = _distinct_inputs([each for each in sharing if each.reads != "heads" or self.attention == "sdpa"])
        mask = (1 if self.on_gpu else FLOAT32) * drops
        ranks = self.lora.r * len(learning) if self.lora else 0
        return (shared + ranks) * self.computing + sum(each.inputs for each in copying) * (self.computing + mask)

    def _attention_bytes(self, load: Load) -> float:
        """SDPA's copies are made again for the backward pass where they are many."""
        if self.attention == "tiled":
            kept = min(load.pairs, KEPT_PAIRS_PER_TOKEN * load.tokens)
            return self._attended_bytes(load) + kept * self.model.heads * FLOAT32
        if self.attention == "sdpa":
            own = load.tokens * self._projected
            if self._key_numbers(load) > own * (1 if self.on_gpu else 2):
                return own * self.computing
        return self._attended_bytes(load)

    def _attended_bytes(self, load: Load) -> float:
        """The queries, keys and values as the kernel gets them, and its output."""
        model = self.model
        if self.attention == "flex":
            return padded_length(load.tokens) * (self._projected + model.query_width) * self.computing
        if self.attention == "tiled":
            return load.tokens * (self._projected + model.query_width) * self.computing
        states = (2 * load.queries * model.query_width + self._key_numbers(load)) * self.computing
        if self.attention != "eager":
            return states + load.pairs * self._mask_bytes(shared=False)
        halves = (self.computing != FLOAT32) + model.caps_attention
        return states + load.pairs * model.heads * (FLOAT32 + halves * self.computing)

    def _key_numbers(self, load: Load) -> int:
        """Keys and values are repeated for each head where the kernel takes no grouped ones."""
        repeated = load.masked_keys if self.on_gpu or self.attention != "sdpa" else 0
        if self.on_gpu and self.computing == FLOAT32:
            repeated = load.keys
        return 2 * (repeated * self.model.query_width + (load.keys - repeated) * self.model.key_width)

    def _mask_bytes(self, *, shared: bool) -> int:
        """For a pair of tokens. On the plain path, SDPA turns the layers' boolean mask into numbers in each layer."""
        if shared:
            return {"sdpa": self.computing, "padded": 1, "eager": self.residual}.get(self.attention, 0)
        return self.computing if self.attention == "padded" else 0


def _names(target: str, linear: Linear) -> bool:
    """Either may spell out more of the path than the other."""
    return f".{linear.name}".endswith(f".{target}") or target.endswith(f".{linear.name}")


def _distinct_inputs(linears: list[Linear]) -> int:
    return sum({linear.reads: linear.inputs for linear in linears}.values())
