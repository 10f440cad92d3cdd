"""Writing a model version's folder."""

import os
import shutil
from pathlib import Path

from prefloop.storage.files import staged_folder, write_file
from prefloop.storage.manifest import Manifest, write_manifest
from prefloop.storage.model_card import CARD_FILE, model_card


def write_version(source: Path, destination: Path, manifest: Manifest) -> None:
    """Make `destination` a copy of a checkpoint's model folder, with its own manifest and card, unless it exists."""
    if destination.is_dir():
        return
    try:
        with staged_folder(destination) as staging:
            shutil.copytree(source, staging, copy_function=_link_or_copy, dirs_exist_ok=True)
            # These replace the links rather than write through them, so the checkpoint keeps its own files.
            write_manifest(staging, manifest)
            write_file(staging / CARD_FILE, model_card(manifest).encode())
    except OSError:
        if not destination.is_dir():  # otherwise another attempt has written the very same version
            raise


def _link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # another file system, or one without hard links
        shutil.copyfile(source, destination)
