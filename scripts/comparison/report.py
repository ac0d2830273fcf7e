"""The Markdown table of a finished comparison."""

from dataclasses import replace
from statistics import median

from tooling import markdown_table

from .cells import Row, Test
from .roofline import Roofline
from .rounds import Comparison

NOTHING = "-"


def median_roofline(comparison: Comparison) -> Roofline | None:
    by_round = comparison.results.rooflines
    found = [roofline for n, roofline in by_round.items() if roofline and n <= comparison.n_rounds]
    if not found:
        return None
    return replace(
        found[0],
        bytes_per_s=median(roofline.bytes_per_s for roofline in found),
        int8_macs_per_s=median(roofline.int8_macs_per_s for roofline in found),
        f32_macs_per_s=median(roofline.f32_macs_per_s for roofline in found),
    )


def cell_line(comparison: Comparison, row: Row, test: Test, roofline: Roofline | None) -> list[str]:
    line, contenders = [row.title, test.name], []
    for engine in comparison.engines:
        by_round = comparison.results.speeds(row, test, engine)
        if not comparison.runs(row, engine):
            line.append(NOTHING)
        elif comparison.n_rounds > 1 and comparison.is_far_behind(row, test, engine):
            line.append(f"({by_round[1]:.1f})")
        else:
            contenders.append([by_round[n + 1] for n in range(comparison.n_rounds)])
            line.append(f"{median(contenders[-1]):.1f}")
    ours, *peers = contenders
    if peers:
        ratios = [a / b for a, b in zip(ours, max(peers, key=median), strict=True)]
        line += [f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
    else:
        line += [NOTHING, NOTHING]
    return [*line, f"{median(ours) / roofline.speed(row, test):.0%}" if roofline else NOTHING]


def report(comparison: Comparison) -> str:
    roofline = median_roofline(comparison)
    names = [engine.name for engine in comparison.engines]
    head = ["model", "test", *names, "ratio", "range", "of roofline"]
    lines = [
        cell_line(comparison, row, test, roofline)
        for row in comparison.rows
        for test in comparison.tests
    ]
    notes = [
        f"Tokens a second, as medians. Rounds: {comparison.n_rounds}. "
        f"Threads: {comparison.results.n_threads}.",
        "The ratio is the median, over the rounds, of Shoal's speed over the best peer's.",
    ]
    if any(text.startswith("(") for line in lines for text in line):
        notes.append(
            "A peer in brackets was far behind the best one, and ran only the first round."
        )
    if roofline:
        notes.append(f"The roofline is {roofline.describe()}.")
    else:
        notes.append("The roofline is measured only on x86-64 with AVX2.")
    return "\n".join([markdown_table(head, lines), "", *notes])
