"""Importing torch and transformers quickly, once in a process's life."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_libraries() -> Iterator[None]:
    """Their objects all last, and collecting garbage among them takes a fifth of the import's time.

    Whatever exists at the end is never searched for cycles again, so load no model before that.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
