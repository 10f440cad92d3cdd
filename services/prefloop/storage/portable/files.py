"""A model folder as a table of contents that can be changed, and then streamed or written."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from prefloop.files import STAGING_PREFIX
from prefloop.storage.base import StoredFolder
from prefloop.storage.content import Content
from prefloop.storage.manifest import MANIFEST_FILE, Manifest
from prefloop.storage.tensors import Tensor, tensor_file, tensors_in


@dataclass
class ModelFiles:
    contents: dict[str, Content]
    tensors: dict[str, dict[str, Tensor]]
    """Those of each safetensors file."""
    changed: set[str] = field(default_factory=set)

    @classmethod
    def open(cls, folder: StoredFolder) -> Self:
        files = folder.open()
        tensors = {name: tensors_in(file) for name, file in files.items() if name.endswith(".safetensors")}
        return cls({name: file.content() for name, file in files.items()}, tensors)

    def json(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.contents[name].read()))

    def put(self, name: str, content: Content) -> None:
        self.contents[name] = content
        self.changed.add(name)

    def put_json(self, name: str, document: Mapping[str, Any]) -> None:
        self.put(name, Content.of(json.dumps(document, indent=2, sort_keys=True).encode()))

    def put_tensors(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        self.tensors[name] = dict(tensors)
        self.put(name, tensor_file(tensors))

    def put_manifest(self, manifest: Manifest) -> None:
        self.put(MANIFEST_FILE, Content.of(manifest.model_dump_json(indent=2).encode()))

    def remove(self, *names: str) -> None:
        for name in names:
            self.contents.pop(name, None)
            self.tensors.pop(name, None)

    def write_changes(self, folder: Path) -> None:
        """A file is replaced and not written over, since its new content may be read from the old."""
        for name in self.changed & self.contents.keys():
            staging = folder / f"{STAGING_PREFIX}file"
            with staging.open("wb") as file:
                file.writelines(self.contents[name].chunks())
            staging.replace(folder / name)
