"""Small GRPO jobs on tiny models, and reward functions for them."""

import textwrap

from tests.support.ppo import ppo_spec

GRADED = {"rule": "regex", "pattern": "[a-z]"}, {"rule": "regex", "pattern": "^[ -~]", "weight": 0.5}


def grpo_spec(settings, **sections):
    """As `ppo_spec`, with 3 groups of 4 in a step."""
    defaults = {"rewards": list(GRADED), "kind": "grpo"}
    spec = ppo_spec(settings, **defaults | sections | {"train": {"batch_size": 3} | sections.get("train", {})})
    del spec["ppo"]
    return spec | {"grpo": {"group_size": 4} | sections.get("grpo", {})}


def function(settings, body, **options):
    """A reward `score(completions, **columns)` with this body, which the settings then allow."""
    settings.allow_reward_code = True
    source = "def score(completions, **columns):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return {"python": {"source": source, "function": "score"}} | options
