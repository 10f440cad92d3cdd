"""Ids that sort by the time they were made (a prefix and a ULID), and digests of requests."""

import hashlib
import json
import secrets
import threading
import time

_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_lock = threading.Lock()
_last = 0


def new_id(prefix: str) -> str:
    """Ids from one process rise strictly, also within a millisecond."""
    global _last
    with _lock:
        _last = value = max(_last + 1, (time.time_ns() // 1_000_000) << 80 | secrets.randbits(80))
    return f"{prefix}_" + "".join(_CROCKFORD[value >> shift & 31] for shift in range(125, -1, -5))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
