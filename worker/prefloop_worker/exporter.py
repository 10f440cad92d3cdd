"""`python -m prefloop_worker.exporter VERSION FOLDER` merges a version for a push. Its last line says why it failed."""

import os
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from prefloop.errors import PrefloopError
from prefloop.rendering.pretrained import first_sentence
from prefloop.settings import Settings
from prefloop.storage.sources import resolve_model
from prefloop_worker.importing import importing_libraries


def _end_with_worker() -> None:
    """The worker holds the other end of standard input, which the system closes even after `kill -9`."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_worker, daemon=True).start()
    with suppress(OSError):  # if memory runs out, the kernel is to end this rather than a run in training
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        with importing_libraries():
            from prefloop.modeling.export import export_model
            from prefloop.modeling.loading.weights import quiet_libraries

        quiet_libraries()
        settings = Settings()
        export_model(resolve_model(sys.argv[1], settings), settings, Path(sys.argv[2]))
    except Exception as error:
        traceback.print_exc()
        print(error.message if isinstance(error, PrefloopError) else f"Merging failed: {first_sentence(error)}")
        sys.exit(1)


if __name__ == "__main__":
    main()
