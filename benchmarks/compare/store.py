"""Results on disk: a folder for each set of terms, and in it a file for each contender and setting."""

import hashlib
import re
from pathlib import Path

from benchmarks.compare.plan import Result, Terms

_PREFLOOP = "prefloop.json"


class ResultStore:
    def __init__(self, root: Path, terms: Terms) -> None:
        self.folder = root / f"{terms.work}-{hashlib.sha256(terms.model_dump_json().encode()).hexdigest()[:12]}"

    def save_prefloop(self, result: Result) -> None:
        self._save(result, _PREFLOOP)

    def save_peer(self, result: Result) -> None:
        self._save(result, re.sub(r"[^a-z0-9.]+", "-", result.name.lower()) + ".json")

    def _save(self, result: Result, name: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(result.model_dump_json(indent=2))

    def prefloop(self) -> Result | None:
        path = self.folder / _PREFLOOP
        return Result.model_validate_json(path.read_bytes()) if path.exists() else None

    def peers(self) -> list[Result]:
        paths = [path for path in sorted(self.folder.glob("*.json")) if path.name != _PREFLOOP]
        return [Result.model_validate_json(path.read_bytes()) for path in paths]
