"""Write docs/operations/settings.md from the settings classes."""

import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from prefloop.client.transport import ClientSettings
from prefloop.jobs.settings import JobSettings
from prefloop.logs import LogSettings
from prefloop.serving.settings import ServerSettings
from prefloop.settings import Settings
from prefloop_api.settings import ApiSettings
from prefloop_reward_server.settings import RewardServerSettings
from prefloop_worker.settings import WorkerSettings

PAGE = Path(__file__).parents[1] / "docs/operations/settings.md"

_INTRODUCTION = """\
# Settings

<!-- Written by scripts/make_settings_page.py. Change the settings classes, and run it again. -->

Each setting is an environment variable, or a line of `.env` in the working folder. The variable wins, and an empty
value counts as unset. Services read their settings when they start. Under Docker Compose, `.env` also holds the
choices in [Compose](compose.md#choices).
"""

_SECTIONS: dict[str, list[type[Settings]]] = {
    "Every service": [Settings, LogSettings],
    "The API and workers": [JobSettings],
    "The API and the reward server": [ServerSettings],
    "The API": [ApiSettings],
    "Workers": [WorkerSettings],
    "The reward server": [RewardServerSettings],
    "The command and the Python client": [ClientSettings],
}

_CLOSING = """\
Clients also read `PREFLOOP_REWARD_URL` and `PREFLOOP_API_KEY`.

## Other programs' variables

| variable | meaning |
|---|---|
| `HF_TOKEN` | Reads gated and private models and data sets, and pushes models to the Hub. |
| `WANDB_API_KEY` | Lets a worker mirror jobs to Weights & Biases. |
| `CUDA_VISIBLE_DEVICES` | The GPUs that services may use, by [`nvidia-smi`'s numbers](gpus.md#which-gpu). |
| `PYTORCH_ALLOC_CONF`, `PYTORCH_CUDA_ALLOC_CONF` | torch's allocator. With neither set: `expandable_segments:True`. |
"""

_BOUNDS = {"gt": "More than", "ge": "At least", "lt": "Less than", "le": "At most"}


def render() -> str:
    parts = [_INTRODUCTION]
    for title, classes in _SECTIONS.items():
        rows = [_row(name, field) for settings in classes for name, field in _own_fields(settings).items()]
        parts.append("\n".join([f"## {title}\n", "| variable | default | meaning |", "|---|---|---|", *rows, ""]))
    return "\n".join([*parts, _CLOSING])


def _own_fields(settings: type[Settings]) -> dict[str, FieldInfo]:
    inherited = {name for base in settings.__bases__ for name in getattr(base, "model_fields", ())}
    return {name: field for name, field in settings.model_fields.items() if name not in inherited}


def _row(name: str, field: FieldInfo) -> str:
    if not field.description:
        raise SystemExit(f"The setting {name} has no description.")
    notes = [re.sub(r"([|<])", r"\\\1", field.description)]
    if get_origin(field.annotation) is Literal:
        notes.append(f"One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}.")
    for rule in field.metadata:
        notes += [f"{words} {getattr(rule, key)}." for key, words in _BOUNDS.items() if hasattr(rule, key)]
    return f"| `PREFLOOP_{name.upper()}` | {_default(field.default)} | {' '.join(notes)} |"


def _default(value: object) -> str:
    if isinstance(value, list):
        value = ",".join(map(str, value)) or None
    if value is None:
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


if __name__ == "__main__":
    PAGE.write_text(render())
