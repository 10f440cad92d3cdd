"""A tuned policy's reply beside that of the model it started from."""

import gc

import torch
from pydantic import BaseModel

from prefloop.errors import InvalidInput
from prefloop.modeling.forward.policy import Policy
from prefloop.modeling.loading.inference import LoadOptions, load_policy
from prefloop.modeling.sampling.sampler import Sampler
from prefloop.rendering.loading import load_renderer
from prefloop.settings import Settings
from prefloop.storage.model_source import ModelSource
from prefloop.storage.sources import resolve_base


class Comparison(BaseModel):
    model: str
    reply: str
    start_model: str
    start_reply: str


def compare_replies(
    source: ModelSource,
    settings: Settings,
    prompt: str,
    *,
    system: str | None,
    max_new_tokens: int,
    temperature: float,
    seed: int,
) -> Comparison:
    """Both read the same tokens and draw the same random numbers, so the replies differ only by what was learnt."""
    manifest = source.manifest
    assert manifest is not None
    renderer = load_renderer(source, settings)
    room = (renderer.window or 1 << 30) - max_new_tokens
    tokens = renderer.encode_prompt(prompt, limit=max(room, 8), system=system or manifest.system_prompt)
    if tokens.cut or room < len(tokens.ids):
        raise InvalidInput(
            f"The prompt and {max_new_tokens:,} new tokens exceed the model's window of {renderer.window:,}. "
            "Shorten the prompt, or lower --max-new-tokens."
        )

    @torch.no_grad()
    def reply(policy: Policy) -> str:
        (sample,) = Sampler(policy, max_new_tokens, temperature).sample([tokens], [seed])
        return renderer.decode_reply(sample.prompt_ids, sample.reply_ids)

    policy = load_policy(source, renderer, settings, LoadOptions())
    tuned = reply(policy)
    if policy.adapter is not None:
        with policy.adapter_off():
            start = reply(policy)
    else:
        del policy
        gc.collect()  # a fused layer and its forward refer to each other
        start = reply(load_policy(resolve_base(manifest.base, settings), renderer, settings, LoadOptions()))
    return Comparison(model=source.name, reply=tuned, start_model=manifest.base.name, start_reply=start)
