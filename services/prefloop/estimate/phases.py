"""The moments at which a job's memory may peak, and what a device holds at each."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from prefloop.checks.models import sampling
from prefloop.estimate.job import Asked, Job
from prefloop.estimate.loads import PACKED, Load
from prefloop.estimate.network import FLOAT32, HeldNetwork
from prefloop.modeling.limits import GRADIENTS_PER_BUCKET, Room, Slots, chunk_rows, fill_slots
from prefloop.spec.estimate import MemoryParts, Phase
from prefloop.spec.jobs import TrainingJob

Parts = dict[str, float]

_MOMENT_BYTES = {"adamw": 2 * FLOAT32, "adamw_8bit": 2}


def phases(job: Job) -> dict[Phase, MemoryParts]:
    """Each phase at its height."""
    network, reference, critic = job.network(), job.reference(), job.critic_network()
    trained = [network, critic] if critic else [network]
    moments = _MOMENT_BYTES[job.spec.train.optimizer] if isinstance(job.spec, TrainingJob) else 0
    lasting = {
        "weights": sum(each.weight_bytes for each in trained),
        "reference": reference.weight_bytes if reference else 0,
        "optimizer": sum(each.trained_weights for each in trained) * moments / job.shards,
    }
    loading: dict[Phase, Parts] = {}
    if reference and network.residual != network.computing:
        # It is loaded in float32, as the policy is, and then only its linear layers are narrowed.
        loading["loading"] = {"weights": network.weight_bytes, "reference": network.weight_bytes}
        experts = network.model.layers * (network.model.layer_weights - network.model.linear_weights)
        lasting["reference"] += (experts + network.model.outer_weights(writes=False)) * (FLOAT32 - network.computing)
    candidates: dict[Phase, list[Parts]] = {
        "training": list(_training(job, trained)),
        "update": list(_update(job, trained)),
        "sampling": [each for prompts in job.prompts() for each in _sampling(job, network, prompts)],
        "scoring": [each for load in job.scoring_loads(network.attention) for each in _scoring(network, load)],
    }
    heights = loading | {
        phase: _sum(lasting, max(found, key=lambda parts: sum(parts.values())))
        for phase, found in candidates.items()
        if found
    }
    return {
        phase: MemoryParts(**{name: round(parts.get(name, 0)) for name in MemoryParts.model_fields})
        for phase, parts in heights.items()
    }


def _sum(*parts: Parts) -> Parts:
    total: Any = Counter()
    for each in parts:
        total.update(each)
    return total


def _training(job: Job, trained: list[HeldNetwork]) -> Iterator[Parts]:
    """The policy's gradients wait while a critic's are computed."""
    waiting = 0.0
    for network in trained if isinstance(job.spec, TrainingJob) else ():
        for load in job.training_loads(network.attention):
            for parts in _training_pass(network, load, entropy=job.work.entropy):
                yield _sum(parts, {"optimizer": waiting})
        waiting += network.gradient_bytes


def _training_pass(network: HeldNetwork, load: Load, *, entropy: bool) -> Iterator[Parts]:
    """Gradients appear as activations go, unless an earlier micro-batch has left them."""
    model, computing, sharded = network.model, network.computing, network.shards > 1
    accumulates = load.follows
    earlier = network.gradient_bytes * accumulates
    saved = network.saved_bytes(load)
    casts = network.cast_bytes(network.trained_layers if network.checkpoints else network.backward_layers)
    kept_casts = network.cast_bytes(1) if network.checkpoints else casts
    table = model.embedding_weights * network.residual
    # The output layer's gradient stays whole to the end under FSDP, and waits for the embeddings' if they are tied.
    output = table * network.trains_output * (sharded or model.ties_output or not accumulates)

    if network.writes:
        forward, backward = _logits(network, load, entropy=entropy)
        states = load.replies * model.hidden * (network.residual + 2 * FLOAT32)
        copy = model.embedding_weights * computing * (network.residual != computing or _merges_tokens(network))
        held = {"weights": network.gathered_bytes(1) + copy, "optimizer": earlier, "activations": saved + states}
        yield _sum(held, {"weights": casts, "logits": forward})
        fresh = table * (network.trains_output or _merges_tokens(network)) * (1 + (load.replies > _chunk_rows(network)))
        yield _sum(held, {"weights": casts * (not network.checkpoints), "optimizer": fresh, "logits": backward})
    working = network.working_bytes(load, backward=True)
    unsaved = min(network.working_bytes(load, backward=False) / 2, working)
    yield {"weights": casts, "optimizer": earlier, "activations": saved + unsaved}

    layer = network.layer_bytes(load, trained=True) * load.at_once
    fresh = 0
    if network.tunes_fully:
        largest = max(model.experts * model.hidden * 2 * model.expert_inner, *(each.weights for each in model.linears))
        fresh = model.layer_weights * (computing + 2 * FLOAT32) if sharded else largest * FLOAT32
    weights = network.gathered_bytes(3) + network.unpacked_bytes
    last = {"weights": weights + kept_casts, "activations": saved + layer * network.checkpoints + working}
    yield last | {"optimizer": earlier + output + fresh}

    unfinished = 0 if accumulates else network.trained_outer_weights * FLOAT32 / network.shards
    first = {"weights": weights + network.cast_bytes(1), "activations": layer + working}
    yield first | {"optimizer": network.gradient_bytes - unfinished + output + fresh}

    if network.trained_outer_weights or _merges_tokens(network):
        outer = network.trained_outer_weights * (computing + FLOAT32) if sharded else table * (1 + bool(output))
        ended = network.gradient_bytes if sharded or accumulates else network.gradient_bytes - table
        yield {"optimizer": ended + outer}


def _merges_tokens(network: HeldNetwork) -> bool:
    """peft writes the rows of new tokens into a copy of the whole table."""
    return network.trains_tokens and network.lora is not None


def _chunk_rows(network: HeldNetwork) -> int:
    return chunk_rows(network.model.vocabulary, "cuda" if network.on_gpu else "cpu")


def _logits(network: HeldNetwork, load: Load, *, entropy: bool) -> tuple[int, int]:
    """A chunk in the forward pass and in the backward pass."""
    model, rows = network.model, min(load.replies, _chunk_rows(network))
    chunk = rows * model.vocabulary
    if network.trains_output or _merges_tokens(network) or entropy or model.transforms_logits:
        more = 2 * entropy + model.transforms_logits
        return chunk * FLOAT32 * (2 + more), chunk * FLOAT32 * (3 + more)
    # A frozen output layer needs no logits in the backward pass. One chunk lives until the next has been made.
    each = FLOAT32 + network.computing * (network.computing != FLOAT32)
    following = min(load.replies - rows, rows) * model.vocabulary
    return max(chunk * each, chunk * FLOAT32 + following * each), 0


def _update(job: Job, trained: list[HeldNetwork]) -> Iterator[Parts]:
    if isinstance(job.spec, TrainingJob):
        gradients = sum(network.gradient_bytes for network in trained)
        bucket = max(GRADIENTS_PER_BUCKET, trained[0].trained_outer_weights // 2) * FLOAT32
        yield {"optimizer": gradients + min(bucket, gradients) * (job.spec.resources.ranks > job.shards)}


def _without_gradients(network: HeldNetwork, layers: int) -> float:
    """Autocast keeps its copies of trained weights until the pass ends."""
    output = network.model.embedding_weights * network.computing * (network.residual != network.computing)
    copies = network.cast_bytes(network.trained_layers) + output * network.writes
    return copies + network.gathered_bytes(layers) + network.unpacked_bytes


def _scoring(network: HeldNetwork, load: Load) -> Iterator[Parts]:
    weights, model = _without_gradients(network, 3), network.model
    yield {"weights": weights, "activations": network.working_bytes(load, backward=False)}
    if network.writes:
        logits = min(load.replies, _chunk_rows(network)) * model.vocabulary * FLOAT32 * (2 + model.transforms_logits)
        yield {"weights": weights, "activations": load.replies * model.hidden * network.residual, "logits": logits}


def _sampling(job: Job, network: HeldNetwork, prompts: list[Asked]) -> Iterator[Parts]:
    """The longest prompts are answered first, and no reply ends before the limit."""
    generation, model = sampling(job.spec), network.model
    assert generation is not None
    room = Room.of(job.budget, model.vocabulary, "cuda" if network.on_gpu else "cpu")
    weights = {"weights": _without_gradients(network, model.layers) + network.adapter_weights * network.computing}
    if network.attention in PACKED:
        for filling in _fillings(room, tuple(prompts), generation.max_new_tokens):
            yield from (weights | parts for parts in _in_slots(network, *filling))
        return
    while prompts:
        rows, moments = _padded_batch(network, room, prompts, generation.max_new_tokens)
        yield from (weights | parts for parts in moments)
        prompts = prompts[rows:]


@lru_cache(maxsize=64)  # advice asks for the same ones again and again
def _fillings(room: Room, prompts: tuple[Asked, ...], new_tokens: int) -> frozenset[tuple[int, Slots, int]]:
    """Each time that the slots are filled: the number of replies, their slots, and the tokens of one prompt pass."""
    found = set()
    while prompts:
        rows, slots = fill_slots(((*each, new_tokens) for each in prompts), room.holds)
        tokens = min(sum(each.length for each in set(prompts[:rows])), max(room.budget, prompts[0].length))
        found.add((rows, slots, tokens))
        prompts = prompts[rows:]
    return frozenset(found)


def _in_slots(network: HeldNetwork, rows: int, slots: Slots, tokens: int) -> list[Parts]:
    model = network.model
    cache = {"cache": slots.tokens * model.layers * 2 * model.key_width * network.computing}
    working = network.working_bytes(Load(tokens, 0, tokens, tokens, 0, 0), backward=False)
    scores = 3 * rows * model.heads * (slots.prompt_tokens + slots.reply_tokens) * FLOAT32
    logits = rows * model.vocabulary * 2 * FLOAT32
    return [cache | {"activations": max(working, scores)}, cache | {"logits": logits}]


def _padded_batch(network: HeldNetwork, room: Room, prompts: list[Asked], new_tokens: int) -> tuple[int, list[Parts]]:
    model, width, length = network.model, prompts[0].length, prompts[0].length + new_tokens
    rows, layer = min(room.padded_rows(width, new_tokens), len(prompts)), 2 * model.key_width * network.residual
    tokens, logits = rows * width, rows * model.vocabulary * FLOAT32
    working = network.working_bytes(Load(tokens, 0, tokens, tokens, tokens, tokens * width), backward=False)
    slid = model.sliding_layers * max(length - (model.sliding_window or length), 0)
    cache = {"cache": rows * (length * model.layers - slid) * layer}
    repeated = 2 * model.query_width * network.residual if model.key_width < model.query_width else layer
    return rows, [
        {"activations": working, "cache": tokens * model.layers * layer},
        cache | {"activations": rows * length * repeated, "logits": logits},
        cache | {"logits": 2 * logits},
    ]
