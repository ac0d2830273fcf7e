"""What is run in each round. The runs that a ratio compares are neighbours, and take turns to go
first."""

import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from result_log import Record, ResultLog, build_of
from tooling import ToolError

from .engines import LOCAL, Engine, Figures, Shoal, Split, Test, on_core
from .network import GIGABIT, SMALL_BURST, USUAL_BURST, Lan, background, tool

PP64, PP512, TG128 = Test(64, 0), Test(512, 0), Test(0, 128)
MANY, WHOLE_ANSWER = Test(0, 32, n_sequences=16), Test(512, 128)

TWO_THREADS, ONE_WORKER = Split(n_threads=2), Split((1,), n_threads=2)
BOTH_CORES = Split(mode="tensor", n_threads=2)  # the same again, as a run of its own
ONE_CORE, LAYERS = Split(), Split((1, 2))
TENSOR, TENSOR_OF_WORKERS = Split((LOCAL, 1), "tensor"), Split((1, 2), "tensor")
AUTO = Split((LOCAL, 1), "auto")


def by_hand(*shares: str) -> list[Split]:
    return [Split((LOCAL, 1), mode, each) for mode in ("layer", "tensor") for each in shares]


@dataclass(frozen=True)
class Condition:
    name: str
    plans: Sequence[Split]  # to hold -sm auto against, besides the master alone
    mbit: int = GIGABIT
    disturb: Callable[[Lan], AbstractContextManager[object]] = lambda lan: nullcontext()


USUAL = Condition("usual", ())
CONDITIONS = (
    Condition(
        "one node at half speed",
        by_hand("1,1", "2,1"),
        disturb=lambda lan: background([*on_core(1), tool("sh"), "-c", "while :; do :; done"]),
    ),
    Condition("100 Mbit", by_hand("1,1"), mbit=100),
    Condition("2 ms of delay", by_hand("1,1"), disturb=lambda lan: lan.delay(1, 2)),
)


class Results:
    """Figures by round, for a model, an engine and what was run."""

    def __init__(self, path: Path | None, engines: Sequence[Engine]) -> None:
        self.path = path
        self.builds = {each.name: build_of(each.master) + build_of(each.worker) for each in engines}
        self._figures: dict[tuple[str, str, str], dict[int, Figures]] = {}
        self._log = ResultLog(path, self._take)

    def _take(self, record: Record) -> None:
        engine = record["engine"]
        if self.builds.get(engine, record["build"]) != record["build"]:
            raise ToolError(f"{self.path} is of another build of {engine}; name another --log")
        key = (record["model"], engine, record["run"])
        self._figures.setdefault(key, {})[record["round"]] = record["figures"]

    def get(self, model: Path, engine: Engine, run: str) -> dict[int, Figures]:
        return self._figures.get((model.stem, engine.name, run), {})

    def add(self, number: int, model: Path, engine: Engine, run: str, figures: Figures) -> None:
        names = {"model": model.stem, "engine": engine.name, "run": run}
        self._log.add(
            {"round": number, **names, "build": self.builds[engine.name], "figures": figures}
        )
        text = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        print(f"round {number}, {', '.join(names.values())}: {text}", file=sys.stderr)


def run_name(split: Split, test: Test, condition: Condition = USUAL) -> str:
    hosts = "+".join(map(str, split.hosts)) or "alone"
    words = [condition.name, hosts, split.mode, split.shares, f"-t {split.n_threads}", *test.flags]
    return " ".join(str(word) for word in words if word != "")


def warm_memory(size: int) -> None:
    """A virtual machine may hand free memory back to its host, after which touching it is several
    times slower. That would hit whichever of two starts happened to follow a pause."""
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


@dataclass(frozen=True)
class Round:
    number: int
    model: Path
    engine: Engine
    results: Results

    def lacks(self, run: str) -> bool:
        return self.number not in self.results.get(self.model, self.engine, run)

    def add(self, run: str, figures: Figures) -> None:
        self.results.add(self.number, self.model, self.engine, run, figures)

    def can_run(self, split: Split, test: Test) -> bool:
        """llama-bench has neither a tensor split over CPUs nor several sequences."""
        return isinstance(self.engine, Shoal) or (split.mode == "layer" and test.n_sequences == 1)

    def missing(self, splits: Sequence[Split], test: Test, condition: Condition) -> list[Split]:
        runnable = [split for split in splits if self.can_run(split, test)]
        turn = (self.number - 1) % max(len(runnable), 1)
        in_turn = [*runnable[turn:], *runnable[:turn]]
        return [split for split in in_turn if self.lacks(run_name(split, test, condition))]

    @contextmanager
    def cluster(self, hosts: Sequence[int], n_threads: int) -> Iterator[None]:
        self.engine.lan.shape(GIGABIT, USUAL_BURST)
        with self.engine.workers(hosts, n_threads):
            yield

    def compare(self, splits: Sequence[Split], test: Test, condition: Condition = USUAL) -> None:
        for split in self.missing(splits, test, condition):
            self.engine.lan.shape(condition.mbit, SMALL_BURST if test.n_generated else USUAL_BURST)
            figures = self.engine.predict(self.model, split, test)
            figures |= self.engine.bench(self.model, split, test)
            self.add(run_name(split, test, condition), figures)

    def one_worker(self) -> None:
        with self.cluster([1], 2):
            for test in (PP64, TG128):
                self.compare([TWO_THREADS, ONE_WORKER], test)

    def two_cores(self) -> None:
        with self.cluster([1, 2], 1):
            self.compare([ONE_CORE, LAYERS, TENSOR], PP512)
            self.compare([ONE_CORE, TENSOR, TENSOR_OF_WORKERS, LAYERS, BOTH_CORES], TG128)
            self.compare([ONE_CORE, LAYERS], MANY)

    def traffic(self) -> None:
        """What a longer answer adds, on the busier worker's link."""
        if not self.lacks("traffic"):
            return
        workers, n_tokens = self.engine.lan.hosts[1:], 32

        def bytes_for(n_generated: int) -> list[int]:
            before = [sum(host.bytes_moved()) for host in workers]
            self.engine.bench(self.model, LAYERS, Test(0, n_generated))
            return [sum(host.bytes_moved()) - at for host, at in zip(workers, before, strict=True)]

        def least_bytes_for(n_generated: int) -> list[int]:
            """A busy master may time a link again as it starts, which only ever adds bytes."""
            runs = [bytes_for(n_generated) for _ in range(2)]
            while len(runs) < 8:
                runs.append(bytes_for(n_generated))
                ranked = [sorted(counts) for counts in zip(*runs, strict=True)]
                if all(counts[1] - counts[0] < 4000 for counts in ranked):
                    break
            return [min(counts) for counts in zip(*runs, strict=True)]

        with self.cluster([1, 2], 1):
            short, long = least_bytes_for(2), least_bytes_for(2 + n_tokens)
        added = max(b - a for a, b in zip(short, long, strict=True))
        self.add("traffic", {"bytes": added / n_tokens})

    def starts(self) -> None:
        if not self.lacks("restarted"):
            return
        engine = self.engine
        engine.forget(LOCAL)
        engine.forget(1)
        with self.model.open("rb") as file:  # into the page cache
            while file.read(1 << 24):
                pass
        with self.cluster([1], 2):
            self.add("first load", engine.start(self.model, ONE_WORKER))
            self.add("still up", engine.start(self.model, ONE_WORKER))
        warm_memory(self.model.stat().st_size)
        self.add("local start", engine.start(self.model, TWO_THREADS))
        with self.cluster([1], 2):
            warm_memory(self.model.stat().st_size)
            self.add("restarted", engine.start(self.model, ONE_WORKER))

    def auto(self) -> None:
        for condition in CONDITIONS if isinstance(self.engine, Shoal) else ():
            splits = [ONE_CORE, AUTO, *condition.plans]
            if not self.missing(splits, WHOLE_ANSWER, condition):
                continue
            self.engine.forget(LOCAL)  # its notes are of another condition
            with self.cluster([1], 1), condition.disturb(self.engine.lan):
                self.compare(splits, WHOLE_ANSWER, condition)


SECTIONS: dict[str, Callable[[Round], None]] = {
    "start": Round.starts,
    "worker": Round.one_worker,
    "split": Round.two_cores,
    "traffic": Round.traffic,
    "auto": Round.auto,
}
