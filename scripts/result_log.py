"""A file of JSON lines, which lets a long measurement be stopped and resumed."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tooling import ToolError

Record = dict[str, Any]
RECORD_START = b'{"round": '


def build_of(program: Path) -> str:
    return hashlib.sha256(program.read_bytes()).hexdigest()[:16]


class ResultLog:
    """Gives `take` each record that the file has, and each that is added. Without a path it only
    does the second. A record's first key is "round"."""

    def __init__(self, path: Path | None, take: Callable[[Record], None]) -> None:
        self.path, self._take = path, take
        if path and path.exists():
            self._load(path)

    def _load(self, path: Path) -> None:
        *lines, unfinished = path.read_bytes().split(b"\n")
        try:
            for line in lines:
                self._take(json.loads(line))
        except (ValueError, KeyError, TypeError) as error:
            raise ToolError(f"{path} is not a log of results: {error!r}") from error
        if not RECORD_START.startswith(unfinished[: len(RECORD_START)]):
            raise ToolError(f"{path} is not a log of results")
        with path.open("r+b") as file:
            file.truncate(path.stat().st_size - len(unfinished))

    def add(self, record: Record) -> None:
        self._take(record)
        if self.path:
            with self.path.open("a") as file:
                file.write(json.dumps(record) + "\n")
