"""Giving a model folder a manifest of a test's own."""

from prefloop.files import write_record
from prefloop.storage.manifest import MANIFEST_FILE


def write_manifest(folder, manifest):
    write_record(folder / MANIFEST_FILE, manifest)
