"""Small PPO jobs on tiny models."""

from tests.support.datasets import store_rows
from tests.support.tiny import tiny_model

# A random model of bytes meets this in about half of its replies of 6 tokens.
LETTERS = {"rule": "regex", "pattern": "[a-z]"}


def prompt_rows(count=12):
    return [{"prompt": f"Film {index}" + " is" * (index % 4)} for index in range(count)]


def ppo_spec(settings, **sections):
    """Two steps with LoRA and no evaluation. A mapping adds to the section of its name; anything else replaces it."""
    base = settings.model_dirs[0] / "policy"
    if not base.exists():
        tiny_model(base)
    spec = {
        "kind": "ppo",
        "model": {"base": str(base), "lora": {"r": 4}},
        "data": {"train": store_rows(settings, prompt_rows()), "eval_fraction": 0},
        "rewards": [LETTERS],
        "generation": {"max_new_tokens": 6},
        "ppo": {"minibatch_size": 4},
        "train": {"batch_size": 8, "learning_rate": 1e-3, "max_steps": 2},
    }
    return spec | {name: spec.get(name, {}) | new if isinstance(new, dict) else new for name, new in sections.items()}


def learning_spec(settings, lora):
    """A run in which the share of replies that start with an ASCII character must rise, from about a third."""
    from safetensors.torch import load_file, save_file

    # An adapter cannot change the size of the logits, so they must be large enough to make a choice.
    base = tiny_model(settings.model_dirs[0] / "steerable")
    weights = load_file(base / "model.safetensors")
    save_file(weights | {"model.norm.weight": 6 * weights["model.norm.weight"]}, base / "model.safetensors")
    return ppo_spec(
        settings,
        model={"base": str(base), "lora": lora},
        data={"train": store_rows(settings, prompt_rows(80)), "eval_fraction": 0.4},
        rewards=[{"rule": "regex", "pattern": "^[ -~]"}],
        generation={"max_new_tokens": 2},
        ppo={"minibatch_size": 32, "kl_coef": 0.01},
        train={"batch_size": 32, "max_steps": 12, "eval_every": 12, "learning_rate": 5e-3 if lora else 2e-3},
    )


def stops_often(folder, family="llama", **config):
    """A model for which a fifth of all tokens end a reply, so that replies differ in length."""
    return str(tiny_model(folder, family, eos_token_id=[2, *range(200, 250)], **config))


def same_tensors(first, second):
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)
