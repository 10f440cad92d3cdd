"""From an exception to the sentence that the user reads."""

import errno
import os
import re

from prefloop.errors import OutOfMemory, PrefloopError, Unavailable
from prefloop_worker.protocol import Failed

INTERNAL_ERROR = "internal_error"

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# safetensors, torch and pyarrow write from native code, and give the cause only in words.
_NO_ROOM_TEXT = re.compile("|".join([*map(os.strerror, _NO_ROOM), "PytorchStreamWriter failed writing"]))
_NO_ACCESS = (errno.EACCES, errno.EPERM, errno.EIO, errno.ESTALE, errno.EROFS)


class FailedElsewhere(Exception):
    """Another rank's failure, as that rank described it. Not every library's exception can be sent itself."""

    def __init__(self, failure: Failed) -> None:
        super().__init__(failure.message)
        self.failure = failure


def describe_failure(error: BaseException) -> Failed:
    if isinstance(error, FailedElsewhere):
        return error.failure
    if _is_disk_full(error):
        message = "The disk is full. Free some room under PREFLOOP_HOME and in the model cache, then resume the job."
        return Failed(code="disk_full", message=message)
    if isinstance(error, PrefloopError):
        budget = error.token_budget if isinstance(error, OutOfMemory) else None
        # A reward has already been waited for, as long as its `wait_seconds` says.
        transient = isinstance(error, Unavailable) and not (error.param or "").startswith(("rewards", "judge"))
        return Failed(
            code=error.code, message=error.message, param=error.param, token_budget=budget, transient=transient
        )
    if isinstance(error, OSError) and (error.errno in _NO_ACCESS or error.filename):
        message = f"The worker cannot read or write a file ({error}). Resume the job once that is mended."
        return Failed(code="storage_error", message=message)
    if isinstance(error, MemoryError):
        return Failed(code=OutOfMemory.code, message="The worker ran out of memory. Use a smaller model or less data.")
    if isinstance(error, ModuleNotFoundError) and not str(error.name).startswith("prefloop"):
        message = f"The worker lacks the library {error.name}. Install it there, then resume the job."
        return Failed(code="missing_library", message=message)
    message = f"The job met an unexpected error ({error_line(error)}). The logs have the traceback."
    return Failed(code=INTERNAL_ERROR, message=message)


def error_line(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line}"


def _is_disk_full(error: BaseException | None) -> bool:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            return True
        if not isinstance(error, PrefloopError) and _NO_ROOM_TEXT.search(str(error)):  # ours may quote a user's row
            return True
        error = error.__cause__ or error.__context__
    return False
