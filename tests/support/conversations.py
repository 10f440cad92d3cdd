"""Conversations with tools and reasoning, and small jobs on them."""

from tests.support.datasets import store_rows
from tests.support.templates import template_tokenizer
from tests.support.tiny import tiny_model

STOP = {"type": "object", "properties": {"stop": {"type": "string", "description": "Its name"}}}
TOOLS = [{"type": "function", "function": {"name": "bus_times", "description": "Next buses", "parameters": STOP}}]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, reasoning=None):
    return {"role": "assistant", "content": text} | ({"reasoning_content": reasoning} if reasoning else {})


def tool_call(arguments=None, reasoning=None):
    function = {"name": "bus_times", "arguments": arguments or {"stop": "Mill Lane"}}
    return assistant("", reasoning) | {"tool_calls": [{"id": "abc123def", "type": "function", "function": function}]}


def tool_result(text):
    return {"role": "tool", "content": text, "tool_call_id": "abc123def", "name": "bus_times"}


def agent_log(question="Q1"):
    first = [user(question), tool_call(reasoning="R1"), tool_result("9:05"), assistant("A1", "R2")]
    return [*first, user("Q2"), assistant("A2", "R3")]


def template_model(folder, name, **config):
    """A tiny model with one of the templates that TRL ships."""
    tokenizer = template_tokenizer(name)
    tiny_model(folder, vocab_size=len(tokenizer), max_position_embeddings=4096, **config)
    tokenizer.save_pretrained(folder)
    return str(folder)


def policy_spec(settings, kind, base, rows, **sections):
    """Two steps without evaluation. Each keyword adds to the section of its name."""
    spec = {
        "model": {"base": base},
        "data": {"train": store_rows(settings, rows), "eval_fraction": 0},
        "train": {"batch_size": 8, "learning_rate": 1e-3, "max_steps": 2},
        "generation": {"max_new_tokens": 4},
    }
    return {"kind": kind} | spec | {name: spec.get(name, {}) | more for name, more in sections.items()}
