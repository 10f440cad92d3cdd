"""Giving freed memory back to the system.

glibc keeps what tensors free. Batches come in ever new sizes that do not fit the old gaps, so a busy server would grow
for a long time, and an evicted model would stay resident.
"""

import ctypes
import sys

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def trim_heap() -> None:
    """It does nothing where the C library is not glibc."""
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))
