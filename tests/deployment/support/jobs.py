"""A job that a tiny model learns in a few steps."""

PAIRS = [{"prompt": f"Film {number} was", "chosen": " fine", "rejected": " dull"} for number in range(40)]
REPLIES = [{"prompt": "The play was", "response": response} for response in (" fine", " dull")]


def tiny_spec(kind, base, data, max_steps=8):
    return {
        "kind": kind,
        "model": {"base": str(base)},
        "data": {"train": str(data), "eval_fraction": 0.2},
        "train": {"max_steps": max_steps, "batch_size": 8, "learning_rate": 3e-3},
    }
