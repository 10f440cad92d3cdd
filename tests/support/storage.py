"""Machines with homes of their own, and folders for them to store."""

import random

from prefloop.files import staged_folder
from prefloop.settings import Settings
from prefloop.storage.opening import open_storage

FILES = {"record.json": b"{}", "empty": b"", "model/weights.bin": bytes(range(256)) * 40, "model/é %41+#.txt": b"odd"}


class TrainerSettings(Settings):
    waits_for_storage = True


def machine(home, url, wait_seconds=0, **settings):
    """Each home has its own connections, and knows of no outage that another has met."""
    return open_storage(TrainerSettings(home=home, storage_url=url, storage_wait_seconds=wait_seconds, **settings))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def write_folder(storage, key, files=FILES):
    with staged_folder(storage.layout.root / key) as staging:
        write_files(staging, files)
    return storage.layout.root / key


def commit(storage, key, files=FILES, **options):
    folder = storage.layout.root / key
    with storage.working_in(folder):
        storage.commit(write_folder(storage, key, files), **options)
    return folder


def find(storage, key):
    return storage.find(storage.layout.root / key)


def on_disk(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fetched(storage, key):
    folder = find(storage, key)
    _held = folder.fetch()
    return on_disk(folder.path)


def streamed(storage, key):
    return {name: file.content().read() for name, file in find(storage, key).open().items()}


def keys(storage, prefix=""):
    return sorted(each["path"] for each in storage.objects.under(prefix))
