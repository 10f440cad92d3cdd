"""The memory that moving a large checkpoint through a bucket adds to a process, and how fast it moves.

python -m benchmarks.storage --gigabytes 2
python -m benchmarks.storage --gigabytes 2 --link 20      # through a relay that passes 20 MB/s

It starts a SeaweedFS of its own, so `weed` must be on PATH, and needs five times the size in the temporary folder.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from prefloop.settings import Settings
from prefloop.storage.base import Storage
from prefloop.storage.opening import open_storage
from tests.support.relay import Relay
from tests.support.servers import S3

TARGET_BYTES = 300e6
CHECKPOINT = "jobs/job/attempt-1/checkpoints/step-1"
WEIGHTS = "model.safetensors"


def commit(storage: Storage) -> None:
    storage.commit(storage.layout.root / CHECKPOINT)


def fetch(storage: Storage) -> None:
    storage.find(storage.layout.root / CHECKPOINT).fetch()


def publish(storage: Storage) -> None:
    storage.copy(storage.layout.root / CHECKPOINT, "model", storage.layout.model_version("model", 1), {})


def download(storage: Storage) -> None:
    """Its reader pauses, as a client may, while the bucket would go on."""
    chunks = storage.find(storage.layout.model_version("model", 1)).file(WEIGHTS).content().chunks()
    for number, _ in enumerate(chunks):
        time.sleep(2 if number == 1 else 0)


STEPS = {step.__name__: step for step in (commit, fetch, publish, download)}


def resident_bytes(field: str) -> int:
    """`getrusage` would give the parent's peak, which a child inherits."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(step: str, home: Path, url: str) -> tuple[int, float]:
    storage = open_storage(Settings(home=home, storage_url=url))
    storage.check(writes=False)
    before, began = resident_bytes("VmRSS"), time.monotonic()
    STEPS[step](storage)
    return resident_bytes("VmHWM") - before, time.monotonic() - began


def write_checkpoint(home: Path, url: str, megabytes: int) -> None:
    path = Settings(home=home, storage_url=url).artifact_dir / CHECKPOINT / "model" / WEIGHTS
    path.parent.mkdir(parents=True)
    block = os.urandom(10**6)  # which the server cannot compress
    with path.open("wb") as file:
        for _ in range(megabytes):
            file.write(block)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--link", type=float, metavar="MB/S", help="slow the way to the bucket to this")
    options = parser.parse_args()
    megabytes, peaks = round(options.gigabytes * 1000), []
    with ExitStack() as stack:
        folder, server = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(S3())
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ |= server.variables
        if options.link:
            relay = stack.enter_context(Relay(server.host, server.port))
            relay.slow(options.link * 1e6)
            os.environ["AWS_ENDPOINT_URL"] = relay.url
        os.chdir(folder)  # away from any .env
        url = server.new_url()
        write_checkpoint(folder / "commit", url, megabytes)
        print(f"{'step':<10}{'added MB':>10}{'MB/s':>8}")
        for step in STEPS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                added, seconds = process.submit(measure, step, folder / step, url).result()
            peaks.append(added)
            print(f"{step:<10}{added / 1e6:>10.0f}{megabytes / seconds:>8.0f}", flush=True)
    sys.exit(f"The target is under {TARGET_BYTES / 1e6:.0f} MB." if max(peaks) >= TARGET_BYTES else 0)


if __name__ == "__main__":
    main()
