"""Safetensors files without torch: read where they lie, changed, and streamed out with their length known ahead.

The safetensors library needs every tensor in memory to write a file, and torch to read one in bfloat16.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from prefloop.errors import ModelError
from prefloop.storage.content import Content, OpenFile, Readable

Array = NDArray[np.float32]


class UnreadableModel(ModelError):
    """A file of the model is missing or damaged, whatever is asked of it."""


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    content: Content

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls.computed(array.shape, lambda: array)

    @classmethod
    def computed(cls, shape: tuple[int, ...], compute: Callable[[], Array]) -> Self:
        size = 4 * int(np.prod(shape))
        return cls("F32", shape, Content(size, lambda: [compute().astype("<f4", copy=False).tobytes()]))

    def array(self) -> Array:
        """All that Prefloop trains is stored in float32."""
        if self.dtype != "F32":
            raise ValueError(f"Expected a tensor of float32, and found {self.dtype}.")
        return np.frombuffer(self.content.read(), "<f4").reshape(self.shape)

    def with_rows(self, rows: int) -> "Tensor":
        """Padded with rows of zeros."""
        added = bytes((rows - self.shape[0]) * (self.content.size // self.shape[0]))
        return Tensor(self.dtype, (rows, *self.shape[1:]), Content.joined([self.content, Content.of(added)]))


def read_tensors(path: Path) -> dict[str, Tensor]:
    return tensors_in(OpenFile(path))


def tensors_in(file: Readable) -> dict[str, Tensor]:
    """Reads only the header. Refuses a file on a disk that is not whole; a bucket holds no other than whole ones."""
    from safetensors import SafetensorError, safe_open

    if isinstance(file, OpenFile):
        try:
            safe_open(file.path, "numpy")
        except SafetensorError as error:
            raise UnreadableModel(
                f"{file.path.name} in {file.path.parent} is cut short or damaged: it has {file.size:,} bytes, "
                "which its header does not describe. Copy or download it again (a clone of a repository needs "
                "`git lfs pull`)."
            ) from error
    start = 8 + int.from_bytes(file.content(0, 8).read(), "little")
    header = json.loads(file.content(8, start).read())
    return {
        name: Tensor(entry["dtype"], tuple(entry["shape"]), file.content(*(start + at for at in entry["data_offsets"])))
        for name, entry in header.items()
        if name != "__metadata__"
    }


def tensor_file(tensors: Mapping[str, Tensor]) -> Content:
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in tensors.items():
        end = offset + tensor.content.size
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    lead = Content.of(len(text).to_bytes(8, "little") + text)
    return Content.joined([lead, *(tensor.content for tensor in tensors.values())])
