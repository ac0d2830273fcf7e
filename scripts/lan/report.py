"""The Markdown tables. A cell is a median over the rounds, and is empty if it was not measured."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import gguf
from tooling import markdown_table

from . import rounds
from .engines import Engine, Split, Test
from .network import GIGABIT
from .rounds import USUAL, Condition, Results, run_name

NOTHING = "-"
MB = 1e6


@dataclass(frozen=True)
class Column:
    model: Path
    engine: Engine
    results: Results

    def values(self, run: str, figure: str) -> dict[int, float]:
        by_round = self.results.get(self.model, self.engine, run)
        return {n: figures[figure] for n, figures in by_round.items() if figure in figures}

    def speeds(self, split: Split, test: Test, condition: Condition = USUAL) -> dict[int, float]:
        return self.values(run_name(split, test, condition), "ts")

    def shown(self, run: str, figure: str, show: Callable[[float], str]) -> str:
        values = self.values(run, figure).values()
        return show(median(values)) if values else NOTHING


def ratios(ours: dict[int, float], base: dict[int, float]) -> list[float]:
    return [value / base[n] for n, value in ours.items() if n in base]


def ratio_text(found: Sequence[float]) -> str:
    if not found:
        return NOTHING
    spread = f" ({min(found):.2f} to {max(found):.2f})" if len(found) > 1 else ""
    return f"{median(found):.2f}{spread}"


Cell = Callable[[Column], str]


def over(split: Split, base: Split, test: Test) -> Cell:
    return lambda c: ratio_text(ratios(c.speeds(split, test), c.speeds(base, test)))


def auto_over(condition: Condition, plans: Sequence[Split]) -> Cell:
    def cell(column: Column) -> str:
        tried = [column.speeds(plan, rounds.WHOLE_ANSWER, condition) for plan in plans]
        best = max(tried, key=lambda speeds: median(speeds.values()) if speeds else 0)
        return ratio_text(ratios(column.speeds(rounds.AUTO, rounds.WHOLE_ANSWER, condition), best))

    return cell


def link_share(column: Column) -> str:
    """Of the whole start, and without Ethernet's and TCP's own bytes, which take 4.4%."""
    if not column.values("first load", "seconds"):
        return NOTHING
    sizes = {tensor.name: tensor.n_bytes for tensor in gguf.GGUFReader(column.model).tensors}
    kept = sizes["token_embd.weight"] if "output.weight" in sizes else 0
    least_s = 8 * (sum(sizes.values()) - kept) / (GIGABIT * MB)
    return column.shown("first load", "seconds", lambda seconds: f"{least_s / seconds:.0%}")


def megabytes(run: str, figure: str) -> Cell:
    return lambda c: c.shown(run, figure, lambda n: f"{n / MB:,.{2 if n < 10 * MB else 0}f} MB")


def restart_ratio(column: Column) -> str:
    times = (column.values(run, "seconds") for run in ("restarted", "local start"))
    return ratio_text(ratios(*times))


def rows() -> Iterator[tuple[str, str, Cell]]:
    r = rounds
    worker = "one 2-thread worker, over 2 local threads"
    layers = "two 1-core workers, layer split, over 1 local core"
    tensor = "`local` and one worker, tensor split, over 1 local core"
    yield worker, "pp64", over(r.ONE_WORKER, r.TWO_THREADS, r.PP64)
    yield "", "tg128", over(r.ONE_WORKER, r.TWO_THREADS, r.TG128)
    yield layers, "pp512", over(r.LAYERS, r.ONE_CORE, r.PP512)
    yield "", "16 sequences", over(r.LAYERS, r.ONE_CORE, r.MANY)
    yield "", "tg128", over(r.LAYERS, r.ONE_CORE, r.TG128)
    yield (
        "",
        "bytes a token and worker",
        lambda c: c.shown("traffic", "bytes", lambda n: f"{n / 1000:.1f} kB"),
    )
    yield tensor, "tg128", over(r.TENSOR, r.ONE_CORE, r.TG128)
    yield "", "pp512", over(r.TENSOR, r.ONE_CORE, r.PP512)
    yield "the same on two workers", "tg128", over(r.TENSOR_OF_WORKERS, r.ONE_CORE, r.TG128)
    yield "2 local threads, over 1: its ceiling", "tg128", over(r.BOTH_CORES, r.ONE_CORE, r.TG128)
    yield "first load", "share of the link's rate", link_share
    yield "", "master's peak RSS", megabytes("first load", "peak_rss")
    yield (
        "second start, worker still up",
        "to first token",
        lambda c: c.shown("still up", "seconds", lambda seconds: f"{seconds:.2f} s"),
    )
    yield "", "sent", megabytes("still up", "sent")
    yield "second start, worker restarted", "time, over a local start's", restart_ratio
    yield "", "sent", megabytes("restarted", "sent")
    for each in r.CONDITIONS:
        plans = [r.ONE_CORE, *each.plans]
        yield f"`-sm auto`, {each.name}", "over the best by hand", auto_over(each, plans)
        yield "", "over one node", auto_over(each, [r.ONE_CORE])


def measures(columns: Sequence[Column]) -> str:
    head = ["set-up", "measure", *(f"{c.engine.name}, {c.model.stem}" for c in columns)]
    lines = [[set_up, measure, *map(cell, columns)] for set_up, measure, cell in rows()]
    return markdown_table(head, lines)


def predictions(columns: Sequence[Column]) -> str:
    r = rounds
    runs = {
        "one worker, tg128": run_name(r.ONE_WORKER, r.TG128),
        "layer split, pp512": run_name(r.LAYERS, r.PP512),
        "layer split, tg128": run_name(r.LAYERS, r.TG128),
        "layer split, 16 sequences": run_name(r.LAYERS, r.MANY),
        "tensor split, pp512": run_name(r.TENSOR, r.PP512),
        "tensor split, tg128": run_name(r.TENSOR, r.TG128),
        "tensor split of workers, tg128": run_name(r.TENSOR_OF_WORKERS, r.TG128),
        **{f"auto, {c.name}": run_name(r.AUTO, r.WHOLE_ANSWER, c) for c in r.CONDITIONS},
    }
    head, lines = ["run"], [[title] for title in runs]
    for column in columns:
        head += [f"t/s, {column.model.stem}", "predicted, over measured"]
        for line, run in zip(lines, runs.values(), strict=True):
            line.append(column.shown(run, "ts", lambda speed: f"{speed:.1f}"))
            line.append(
                ratio_text(ratios(column.values(run, "predicted"), column.values(run, "ts")))
            )
    return markdown_table(head, lines)
