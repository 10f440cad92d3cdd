"""One reward, driven as the trainer drives it."""

from contextlib import closing, contextmanager
from functools import partial

from prefloop.rewards.base import Call, Reply
from prefloop.rewards.sources import build_reward
from prefloop.settings import Settings
from prefloop.spec.rewards import RewardSpec
from prefloop.spec.rows import PromptRow


@contextmanager
def connected(spec):
    """Only a spec with its own code gets the operator's leave."""
    settings = Settings(allow_reward_code="python" in spec)
    with closing(build_reward("rewards.0", RewardSpec(**spec), settings)) as reward:
        Call(reward, partial(reward.connect, chat=False)).future.result()
        yield reward


def start_scoring(reward, replies):
    return Call(reward, partial(reward.score, replies=replies, classify=True))


def score(reward, replies):
    return start_scoring(reward, replies).future.result()


def scored(spec, replies):
    with connected(spec) as reward:
        return score(reward, replies)


def reply(text, prompt="Q", **columns):
    return Reply(PromptRow(prompt=prompt, meta=columns), text)


def python(source, **fields):
    """The spec of the function `f` in `source`."""
    return {"python": {"source": source, "function": "f"}, **fields}
