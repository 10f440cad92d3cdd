"""Replies from a spec's model, sampled on this machine as its job would sample them."""

from collections.abc import Sequence

from prefloop.errors import ModelError, PrefloopError
from prefloop.estimate.architecture import read_architecture
from prefloop.rewards.base import Reply
from prefloop.spec.rows import Row
from prefloop.storage.model_source import CONFIG_FILE
from prefloop.storage.sources import weights_source
from prefloop.trial.policy import LocalPolicy, not_installed

_UNASKED_REPLIES = 4
_MOST_WEIGHTS_UNASKED = 700_000_000


def sample_replies(
    policy: LocalPolicy, rows: Sequence[Row], count: int | None, seed: int, *, needed: bool
) -> list[list[Reply]]:
    """`count` to each row. Without it: a few, if the model is small and they are `needed` for lack of others."""
    try:
        if count or (count is None and needed and _is_small(policy)):
            return _sample(policy, rows, count or _UNASKED_REPLIES, seed)
    except (PrefloopError, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError):
            error = ModelError(f"Sampling needs more libraries: {not_installed(error, 'worker')}")
        if count:
            raise error from None
        policy.remarks.append(f"No replies were sampled. {error.message}")
    return [[] for _ in rows]


def _is_small(policy: LocalPolicy) -> bool:
    """Nobody expects a quick test to download gigabytes."""
    config = weights_source(policy.source, policy.settings).json(CONFIG_FILE)
    model = read_architecture(policy.source.name, config)
    weights = model.layers * model.layer_weights + model.outer_weights(writes=True)
    if weights > _MOST_WEIGHTS_UNASKED:
        policy.remarks.append(f"{policy.source.name} has {weights / 1e9:.1f} billion weights, and was not loaded.")
    return weights <= _MOST_WEIGHTS_UNASKED


def _sample(policy: LocalPolicy, rows: Sequence[Row], count: int, seed: int) -> list[list[Reply]]:
    import torch

    from prefloop.modeling.loading.inference import LoadOptions, load_policy
    from prefloop.modeling.loading.weights import quiet_libraries
    from prefloop.modeling.sampling.parsing import reply_parser
    from prefloop.modeling.sampling.sampler import Sampler

    quiet_libraries()
    generation, renderer = policy.generation, policy.parser.renderer
    prompts = [prompt for prompt in policy.prompts(rows) for _ in range(count)]
    how = LoadOptions(dtype=policy.spec.dtype, quantization=policy.spec.quantization, packing=policy.spec.packing)
    network = load_policy(policy.source, renderer, policy.settings, how)
    sampler = Sampler(network, generation.max_new_tokens, generation.temperature, stop=generation.stop)
    with torch.no_grad():
        samples = sampler.sample(prompts, [(seed, index) for index in range(len(prompts))])
    parse = reply_parser(renderer).reply
    return [[parse(row, each) for each in samples[at * count : (at + 1) * count]] for at, row in enumerate(rows)]
