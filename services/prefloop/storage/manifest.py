"""A model folder's manifest: all that is needed to load the model and feed it as it was trained."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from prefloop.files import parse_record, read_record
from prefloop.spec.model import ModelKind
from prefloop.spec.rows import Prompt
from prefloop.spec.scoring import ScoreStatistics
from prefloop.storage.base import StoredFolder

MANIFEST_FILE = "prefloop.json"
FORMAT_VERSION = 2
"""A folder of version 1 may need Prefloop to load it. One of version 2 is as `storage/portable` leaves it."""

Origin = Literal["hub", "published", "folder"]


class BaseRef(BaseModel):
    """The model that training started from. `name` is a hub id, `name@version` or a folder."""

    origin: Origin
    name: str
    revision: str | None = None
    trust_remote_code: bool = False
    beneath: "BaseRef | None" = None
    """Pins the base of another trainer's adapter, which names it by a branch at best."""


class TextFormat(BaseModel):
    """`chat` applies `template`; `plain` is prompt, reply, EOS; `pair` is an encoder's text pair."""

    mode: Literal["chat", "plain", "pair"]
    template: str | None = None
    options: dict[str, Any] = {}
    """The template's own variables, such as `enable_thinking`."""


class Probe(BaseModel):
    """An input and the score that the trainer gave it."""

    prompt: Prompt
    response: str
    score: float


class Provenance(BaseModel):
    """Where a published version came from."""

    name: str
    version: int
    created_at: datetime
    job_id: str
    spec: dict[str, Any]
    datasets: list[str]
    reward_models: list[str]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: ModelKind
    weights: Literal["lora", "full"]
    base: BaseRef
    adapter_base: BaseRef | None = None
    """The full model under the adapter, where `base` is an adapter too and has been joined into this one."""
    peft_arguments: dict[str, bool | int | str] = {}
    """What peft's auto class must be told of the base, since an adapter cannot say it."""
    text_format: TextFormat
    max_length: int
    dtype: Literal["float32", "bfloat16", "float16"]
    quantization: Literal["4bit", "8bit"] | None = None
    step: int = 0
    metrics: dict[str, float] = {}
    score_stats: ScoreStatistics | None = None
    probes: list[Probe] = []
    system_prompt: str | None = None
    stop_ids: list[int] = []
    """The tokens that end a policy's reply."""
    provenance: Provenance | None = None

    @property
    def weights_base(self) -> BaseRef:
        """What its adapter is applied to."""
        return self.adapter_base or self.base

    @property
    def needs_published_base(self) -> bool:
        return self.weights == "lora" and self.weights_base.origin == "published"

    def merged(self) -> "Manifest":
        """Merged into its unquantised base, a quantised adapter no longer gives its probes' scores."""
        whole = {"format_version": FORMAT_VERSION, "weights": "full", "adapter_base": None, "peft_arguments": {}}
        return self.model_copy(
            update=whole | {"quantization": None, "probes": [] if self.quantization else self.probes}
        )


def read_manifest(folder: Path) -> Manifest:
    return read_record(folder / MANIFEST_FILE, Manifest)


def stored_manifest(folder: StoredFolder, name: str = MANIFEST_FILE) -> Manifest:
    return parse_record(folder.file(name).content().read(), MANIFEST_FILE, Manifest)
