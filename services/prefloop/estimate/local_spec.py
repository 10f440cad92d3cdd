"""A spec as it is read on its author's machine, where its files lie and nothing need be uploaded."""

import os
from dataclasses import dataclass
from pathlib import Path

from prefloop.client.specs import SpecLike, read_spec, with_dataset_ids
from prefloop.client.uploads import LocalData, open_data
from prefloop.data.intake import ingest_file
from prefloop.errors import DataError, PrefloopError
from prefloop.settings import Settings
from prefloop.spec.base import validate
from prefloop.spec.intake import IntakeOptions
from prefloop.spec.jobs import JobSpec
from prefloop.spec.kinds import parse_spec, require_mapping
from prefloop.storage.datasets import StoredDataset, open_dataset
from prefloop.storage.opening import open_storage


@dataclass(frozen=True)
class LocalSpec:
    spec: JobSpec
    folder: Path
    files: dict[str, LocalData]
    """By the ids that stand for them in `spec`. They need not exist."""
    settings: Settings

    @classmethod
    def read(cls, given: SpecLike) -> "LocalSpec":
        document, folder = read_spec(given)
        require_mapping(document)
        files: dict[str, LocalData] = {}

        def note(data: LocalData) -> str:
            files[name := f"ds_{len(files)}"] = data
            return name

        spec = parse_spec(with_dataset_ids(document, folder, note, must_exist=False))
        # PREFLOOP_MODEL_DIRS guards a server from specs, not you from your own disk.
        settings = Settings()
        settings.model_dirs = [*settings.model_dirs, folder.absolute(), Path.cwd(), Path(folder.absolute().anchor)]
        return cls(spec, folder, files, settings)

    @property
    def base(self) -> str:
        """`./model` and `~/model` are paths, as those of data files are."""
        name = self.spec.model.base
        path = (self.folder / os.path.expanduser(name)).absolute()  # noqa: PTH111 - pathlib raises for an unknown user
        return str(path) if name.startswith((".", "~")) and os.path.isdir(path) else name  # noqa: PTH112

    def uploaded(self, dataset_id: str) -> StoredDataset | None:
        """The dataset, if this machine has the platform's home or bucket."""
        storage = open_storage(self.settings)
        return open_dataset(storage, dataset_id) if storage.exists(storage.layout.dataset(dataset_id)) else None


def ingest_local(field: str, local: LocalData, destination: Path) -> StoredDataset:
    try:
        with open_data(local.data) as (name, file):
            return ingest_file(file, destination, validate(IntakeOptions, local.options, DataError), filename=name)
    except PrefloopError as error:
        raise DataError(f"{field}: {error.message}", param=field) from error
