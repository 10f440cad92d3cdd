from pathlib import Path

from prefloop.rendering.tokens import Tokens
from tests.support.published import tiny_network


def policy_at(settings, folder, **model):
    return tiny_network(settings, Path(folder), "policy", **model).network


def prompt_of(*ids):
    return Tokens(ids, len(ids))


def finish(scheduler):
    """Each request's sample, in the order in which they end."""
    samples = {}
    while scheduler.busy:
        samples |= {each.request: each.sample for each in scheduler.advance() if each.sample}
    return samples
