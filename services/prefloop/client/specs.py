"""A spec as a caller gives it: a file, a dict or a model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from prefloop.client.uploads import LocalData, form_fields, replace_local_data
from prefloop.errors import NotFound
from prefloop.spec.documents import MAX_SPEC_BYTES, read_document
from prefloop.spec.kinds import parse_spec, require_mapping

SpecLike = str | os.PathLike[str] | Mapping[str, Any] | BaseModel


def load_spec(spec: SpecLike, after: list[str]) -> tuple[Mapping[str, Any], Path]:
    """The spec's values with more jobs in `after`, and the folder that its paths are relative to.

    One that names local data is checked here, so that a typing error is found before a long upload.
    """
    document, folder = read_spec(spec)
    require_mapping(document)
    if after and isinstance(own := document.get("after", []), list):
        document = {**document, "after": own + after}
    local: list[LocalData] = []

    def note(data: LocalData) -> str:
        form_fields(data.options)
        local.append(data)
        return "ds_0"

    with_ids = replace_local_data(document, folder, note)
    if local:
        parse_spec(with_ids)
    return document, folder


def read_spec(spec: SpecLike) -> tuple[Any, Path]:
    if isinstance(spec, BaseModel):
        return spec.model_dump(mode="json"), Path()
    if not isinstance(spec, str | os.PathLike):
        return spec, Path()
    path = Path(spec).expanduser()
    try:
        with path.open("rb") as file:
            return read_document(file.read(MAX_SPEC_BYTES + 1)), path.parent
    except OSError as error:
        raise NotFound(f"The spec {path!s:.300} cannot be read ({error.strerror}). Check the path.") from error
