"""The raw results, which a file of JSON lines can keep from one run to the next."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tooling import ToolError

from .cells import Row, Test
from .engines import Engine
from .roofline import Roofline

RECORD_START = b'{"round": '


class Results:
    """Only whole rounds of one build compare, so a log from other programs is refused."""

    def __init__(self, path: Path | None, engines: Sequence[Engine], n_threads: int) -> None:
        self.path, self.n_threads = path, n_threads
        self.builds = {
            engine.name: hashlib.sha256(engine.program.read_bytes()).hexdigest()[:16]
            for engine in engines
        }
        self.rooflines: dict[int, Roofline | None] = {}  # by round
        self._speeds: dict[tuple[str, str, str], dict[int, float]] = {}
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

    def _take(self, record: dict[str, Any]) -> None:
        if record["threads"] != self.n_threads:
            raise ToolError(f"{self.path} is of {record['threads']} threads; name another --log")
        if "roofline" in record:
            self.rooflines[record["round"]] = record["roofline"] and Roofline(**record["roofline"])
            return
        engine = record["engine"]
        if self.builds.get(engine, record["build"]) != record["build"]:
            raise ToolError(f"{self.path} is of another build of {engine}; name another --log")
        for test, speed in record["speeds"].items():
            self._speeds.setdefault((record["row"], test, engine), {})[record["round"]] = speed

    def _add(self, round_number: int, **fields: Any) -> None:
        record = {"round": round_number, "threads": self.n_threads, **fields}
        self._take(record)
        if self.path:
            with self.path.open("a") as file:
                file.write(json.dumps(record) + "\n")

    def add_roofline(self, round_number: int, fields: dict[str, Any] | None) -> None:
        self._add(round_number, roofline=fields)

    def add(self, round_number: int, row: Row, engine: Engine, speeds: dict[Test, float]) -> None:
        self._add(
            round_number,
            row=row.name,
            engine=engine.name,
            build=self.builds[engine.name],
            speeds={test.name: speed for test, speed in speeds.items()},
        )

    def speeds(self, row: Row, test: Test, engine: Engine) -> dict[int, float]:
        """Tokens a second, by round. Rounds count from 1."""
        return self._speeds.get((row.name, test.name, engine.name), {})
