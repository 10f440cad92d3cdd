"""The child's side of the channel: a line of JSON in, a line of JSON out."""

import json
import os
import pkgutil
import socket
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

_OWN_CODE = str(Path(__file__).parents[1])
_LONGEST_TRACEBACK = 4000


class Misfit(Exception):
    """Code that runs, but does not do what a reward must. `index` is the reply at fault."""

    def __init__(self, problem: str, index: int | None = None) -> None:
        super().__init__(problem)
        self.index = index


def answer_requests(descriptor: int) -> None:
    """The first request names a loader and its arguments. What that returns is called with each later one."""
    handler: Callable[..., Any] | None = None
    process = os.getpid()
    with socket.socket(fileno=descriptor) as channel, channel.makefile("rb") as lines:
        for line in lines:
            request = json.loads(line)
            try:
                if handler is None:
                    handler, result = pkgutil.resolve_name(request["loader"])(**request["arguments"]), None
                else:
                    result = handler(**request)
                answer: dict[str, Any] = {"result": result}
            except BaseException as error:
                answer = {"failure": _describe(error)}
            if os.getpid() != process:  # the code has forked, and only one of the two may answer
                return
            channel.sendall(json.dumps(answer).encode() + b"\n")


def _describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Misfit):
        return {"kind": "misfit", "what": _printable(str(error)), "index": error.index}
    report = traceback.TracebackException.from_exception(error)
    own = [place for place, frame in enumerate(report.stack) if not _is_plumbing(frame.filename)]
    del report.stack[: own[0] if own else None]
    text = _printable("".join(report.format()).replace(f"{os.environ['HOME']}{os.sep}", "").rstrip())
    if len(text) > _LONGEST_TRACEBACK:
        text = f"{text[: _LONGEST_TRACEBACK // 2]}\n…\n{text[-_LONGEST_TRACEBACK // 2 :]}"
    if isinstance(error, SystemExit):
        return {"kind": "exit", "what": f"called sys.exit({error.code!a:.100})", "stack": text}
    if isinstance(error, MemoryError):
        return {"kind": "memory", "what": "ran out of memory", "stack": text}
    return {"kind": "raise", "what": f"raised {type(error).__name__}", "stack": text}


def _is_plumbing(filename: str) -> bool:
    return filename.startswith((_OWN_CODE, "<frozen")) or Path(filename).parent.name in ("asyncio", "importlib")


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")
