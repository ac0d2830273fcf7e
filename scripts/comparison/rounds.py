"""Which engine runs when. Runs alternate, so that a drift in the machine's speed hits all."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tooling import run_program

from .cells import Row, Test
from .engines import Engine, Run
from .results import Results

# A peer with less than this share of the best peer's speed in the first round is not run again.
FAR_BEHIND = 0.75


@dataclass(frozen=True)
class Comparison:
    engines: Sequence[Engine]  # Shoal, then the peers
    rows: Sequence[Row]
    tests: Sequence[Test]
    n_rounds: int
    results: Results

    def runs(self, row: Row, engine: Engine) -> bool:
        return row.has_peers or engine == self.engines[0]

    def is_far_behind(self, row: Row, test: Test, engine: Engine) -> bool:
        first = {peer: self.results.speeds(row, test, peer).get(1, 0) for peer in self.engines[1:]}
        if not first.get(engine):
            return False
        return first[engine] < max(first.values()) * FAR_BEHIND

    def run_row(self, round_number: int, row: Row, model: Path) -> None:
        turn = (round_number - 1) % len(self.engines)
        for engine in [*self.engines[turn:], *self.engines[:turn]]:
            tests = [
                test
                for test in self.tests
                if self.runs(row, engine)
                and round_number not in self.results.speeds(row, test, engine)
                and not self.is_far_behind(row, test, engine)
            ]
            if tests:
                speeds = engine.measure(Run(model, row, tests, self.results.n_threads))
                self.results.add(round_number, row, engine, speeds)
                figures = ", ".join(f"{test.name} {speed:.1f}" for test, speed in speeds.items())
                print(
                    f"round {round_number}, {row.name}, {engine.name}: {figures}", file=sys.stderr
                )

    def run(self, model_folder: Path, roofline: Path) -> None:
        """Measures what the results lack."""
        models = {row: row.model_file(model_folder) for row in self.rows}
        for round_number in range(1, self.n_rounds + 1):
            if round_number not in self.results.rooflines:
                ceilings = run_program([roofline, str(self.results.n_threads)]).stdout
                self.results.add_roofline(round_number, json.loads(ceilings))
            for row in self.rows:
                self.run_row(round_number, row, models[row])
