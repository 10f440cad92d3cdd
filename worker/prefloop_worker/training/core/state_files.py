"""A checkpoint's tensors as safetensors files: one, or under FSDP a folder in which each rank has written its rows.

torch's own format is not used, since its index is a pickle.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self, cast

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed import checkpoint as dcp
from torch.distributed.checkpoint._hf_utils import CUSTOM_METADATA_KEY, SAVED_OFFSETS_KEY
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner

STATE_FILE = "state.safetensors"
STATE_FOLDER = "state"

_FILE_BYTES = 1 << 31  # a file's tensors are all in the host's memory while it is written


class _ShardWriter(dcp.HuggingFaceStorageWriter):
    """The same files as torch's, which builds each in memory first, and holds Python's lock meanwhile."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder), save_distributed=True)
        self.written: list[Path] = []

    def write_data(self, plan: dcp.SavePlan, planner: Any) -> torch.futures.Future[Any]:
        files: dict[int, list[Any]] = defaultdict(list)
        total_bytes = 0
        for item in plan.items:
            files[total_bytes // _FILE_BYTES].append(item)
            total_bytes += planner.resolve_data(item).nbytes
        for number, items in enumerate(files.values(), 1):
            path = Path(self.path, f"shard-{plan.storage_data['shard_index']:05}-{number:05}.safetensors")
            offsets = {item.index.fqn: {SAVED_OFFSETS_KEY: item.tensor_data.chunk.offsets} for item in items}
            tensors = {item.index.fqn: planner.resolve_data(item).contiguous() for item in items}
            save_file(tensors, path, {CUSTOM_METADATA_KEY: json.dumps(offsets), "format": "pt"})
            with path.open("rb") as file:
                os.fsync(file.fileno())
            self.written.append(path)
        done: torch.futures.Future[Any] = torch.futures.Future()
        done.set_result([])
        return done


def write_shards(tensors: dict[str, Tensor], folder: Path, group: Any) -> list[str]:
    """All ranks call this, and get the names of their own files. Only one that has failed raises."""
    writer = _ShardWriter(folder)
    try:
        dcp.save({key: tensor.detach() for key, tensor in tensors.items()}, storage_writer=writer, process_group=group)
    except dcp.CheckpointException as failure:
        if own := failure.failures.get(dist.get_rank()):
            raise own[0] from failure
    return [path.name for path in writer.written]


class SavedTensors(Mapping[str, Tensor]):
    """Those of the safetensors files in a folder, however many ranks wrote them. Each is read when it is asked for."""

    def __init__(self, folder: Path) -> None:
        self._reader = dcp.HuggingFaceStorageReader(str(folder))
        self._metadata = self._reader.read_metadata()
        self._reader.set_up_storage_reader(self._metadata, is_coordinator=True)
        self._entries = cast(dict[str, Any], self._metadata.state_dict_metadata)
        self.shapes: dict[str, torch.Size] = {key: entry.size for key, entry in self._entries.items()}

    @classmethod
    def of(cls, checkpoint: Path) -> Self:
        """The trained weights and the optimizer's state."""
        return cls(checkpoint / STATE_FOLDER if (checkpoint / STATE_FOLDER).is_dir() else checkpoint)

    def fill(self, targets: Mapping[str, Tensor]) -> None:
        """For a sharded target, only this rank's rows are read."""
        planner = DefaultLoadPlanner()
        planner.set_up_planner(dict(targets), self._metadata)
        self._reader.read_data(planner.create_local_plan(), planner).wait()

    def __getitem__(self, key: str) -> Tensor:
        whole = torch.empty(self.shapes[key], dtype=self._entries[key].properties.dtype)
        self.fill({key: whole})
        return whole

    def __contains__(self, key: object) -> bool:
        return key in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)
