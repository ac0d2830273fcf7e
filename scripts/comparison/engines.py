"""Running each engine's benchmark program once, and reading its speeds."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tooling import ToolError, run_program

from .cells import Row, Test

SWEEP_TOKENS = 512


@dataclass(frozen=True)
class Run:
    """One process measures all of these tests, so that the model loads once."""

    model: Path
    row: Row
    tests: Sequence[Test]
    n_threads: int

    def n_tokens(self, *, is_prompt: bool) -> int:
        return sum(test.n_tokens for test in self.tests if test.is_prompt == is_prompt)

    @property
    def test_flags(self) -> list[str]:
        return ["-p", str(self.n_tokens(is_prompt=True)), "-n", str(self.n_tokens(is_prompt=False))]

    @property
    def needs_warm_up(self) -> bool:
        """ik_llama.cpp never rehearses a prompt, so none does. Generation alone gets a token."""
        return not self.row.depth and not self.n_tokens(is_prompt=True)


class Timings:
    """The JSON that a llama-bench prints."""

    def __init__(self, command: Sequence[str | Path]) -> None:
        self.program, text = command[0], run_program(command).stdout
        try:
            records, _ = json.JSONDecoder().raw_decode(text, text.index("["))
            self.seconds_by_test = {
                (record["n_prompt"], record["n_gen"]): float(record["avg_ns"]) / 1e9
                for record in records
            }
        except (ValueError, KeyError, TypeError) as error:
            raise ToolError(
                f"{self.program} did not print llama-bench's JSON, but: {text[:300]!r}"
            ) from error

    def seconds(self, n_prompt: int, n_generated: int) -> float:
        seconds = self.seconds_by_test.get((n_prompt, n_generated), 0)
        if seconds <= 0:
            raise ToolError(f"{self.program} gave no time for -p {n_prompt} -n {n_generated}")
        return seconds

    def speed(self, test: Test) -> float:
        counts = (test.n_tokens, 0) if test.is_prompt else (0, test.n_tokens)
        return test.n_tokens / self.seconds(*counts)


@dataclass(frozen=True)
class Engine:
    """A program with the flags of llama.cpp's llama-bench."""

    name: str
    program: Path
    arguments: tuple[str, ...] = ()

    def timings(self, run: Run, *flags: str) -> Timings:
        common = ["-m", str(run.model), "-t", str(run.n_threads), "-ngl", "0", "-r", "1"]
        return Timings([self.program, *self.arguments, *common, "-o", "json", *flags])

    def measure(self, run: Run) -> dict[Test, float]:
        warm_up = [] if run.needs_warm_up else ["--no-warmup"]
        timings = self.timings(run, *run.test_flags, "-d", str(run.row.depth), *warm_up)
        return {test: timings.speed(test) for test in run.tests}


class IkEngine(Engine):
    """ik_llama.cpp's llama-bench. It has no -d, so its llama-sweep-bench serves at a depth."""

    def measure(self, run: Run) -> dict[Test, float]:
        if run.row.depth:
            return self.sweep(run)
        # Its warm-up is one token, for which it runs every expert. Without one it takes the first
        # generated token for the warm-up, and generates from a mixture many times more slowly.
        timings = self.timings(run, *run.test_flags, "-w", "1")
        return {test: timings.speed(test) for test in run.tests}

    def sweep(self, run: Run) -> dict[Test, float]:
        """It goes through the context a batch at a time, and times the first and the last."""
        depth, n_batch = run.row.depth, run.n_tokens(is_prompt=True) or SWEEP_TOKENS
        program = self.program.with_name("llama-sweep-bench")
        flags = ["-m", run.model, "-t", run.n_threads, "-ngl", 0, "-c", depth + n_batch]
        flags += ["-ub", n_batch, "-n", run.n_tokens(is_prompt=False) or 1]
        flags += ["--sweep-stride", depth // n_batch, "--output-format", "jsonl"]
        flags += self.arguments[:1]  # its -rtr takes no value
        log = run_program([program, *map(str, flags)]).stderr
        for line in log.splitlines():
            if line.startswith("{") and (record := json.loads(line)).get("n_kv") == depth:
                return {t: record["speed_pp" if t.is_prompt else "speed_tg"] for t in run.tests}
        raise ToolError(f"{program} gave no speed at depth {depth}, but: {log[-300:]!r}")


def find_engines(shoal: Path, llama: Path | None, ik: Path | None) -> list[Engine]:
    """Shoal comes first."""
    engines = [Engine("Shoal", shoal, ("bench", "--rpc", ""))]
    if llama:
        engines.append(Engine("llama.cpp", llama))
    if ik:
        engines += [IkEngine("ik", ik), IkEngine("ik -rtr 1", ik, ("-rtr", "1"))]
    return engines
