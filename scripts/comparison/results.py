"""The raw results, which a file of JSON lines can keep from one run to the next."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from result_log import ResultLog, build_of
from tooling import ToolError

from .cells import Row, Test
from .engines import Engine
from .roofline import Roofline


class Results:
    """Only whole rounds of one build compare, so a log from other programs is refused."""

    def __init__(self, path: Path | None, engines: Sequence[Engine], n_threads: int) -> None:
        self.path, self.n_threads = path, n_threads
        self.builds = {engine.name: build_of(engine.program) for engine in engines}
        self.rooflines: dict[int, Roofline | None] = {}  # by round
        self._speeds: dict[tuple[str, str, str], dict[int, float]] = {}
        self._log = ResultLog(path, self._take)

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
        self._log.add({"round": round_number, "threads": self.n_threads, **fields})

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
