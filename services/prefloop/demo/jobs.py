"""The demo's three jobs."""

from pathlib import Path
from typing import Any, NamedTuple

from prefloop.client.uploads import replace_local_data
from prefloop.spec.documents import read_document

_SPECS = Path(__file__).parent / "specs"


class DemoSpecs(NamedTuple):
    reward_model: dict[str, Any]
    ppo: dict[str, Any]
    kto: dict[str, Any]


def read_specs() -> DemoSpecs:
    """The shipped specs, with absolute paths to their data."""
    documents = [read_document((_SPECS / f"{kind}.yaml").read_bytes()) for kind in DemoSpecs._fields]
    return DemoSpecs(*(replace_local_data(each, _SPECS, lambda local: str(local.data)) for each in documents))
