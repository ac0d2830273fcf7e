"""Measure what more nodes gain and what a loss, a join or a restart costs, and print Markdown.

    scripts/compare-cluster --models FOLDER
    scripts/compare-cluster --models FOLDER --rows two,method --rounds 1

The nodes have one thread each, and lie in network namespaces on a keyed LAN of 1 Gbit. Rows with
more nodes than two are simulated by pacing. Run nothing else meanwhile.

    two      two real workers in a tensor split
    four     four in a tensor split
    eight    eight in a tensor split
    drafts   eight with a draft model, in the groups that are predicted to answer fastest
    prompt   eight in a layer split, reading a prompt
    store    a loss, a join, a restart, and the store's cost
    method   `two` again, but paced, which shows how near pacing comes to real nodes
    outlook  the planner's predictions for up to 64 nodes
"""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from lan.rig import Rig
from tooling import BUILD, ToolError, choose, markdown_table, positive, run_program

from .outlook import outlook
from .pauses import pauses
from .setting import SHORTENING, Row, Setting
from .speeds import drafts, prompts, tensor_split

TRAINED = ("HuggingFaceTB/SmolLM2-1.7B-Instruct:Q4_K_M", "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0")
TWO = "two 1-core workers, tensor split, generation over one core"
MANY = "{} nodes, one answer without drafts, over one node"
MEASURES: dict[str, Callable[[Setting], list[Row]]] = {
    "two": partial(tensor_split, measure=TWO, n_workers=2, is_paced=False),
    "four": partial(tensor_split, measure=MANY.format("four"), n_workers=4, is_paced=True),
    "eight": partial(tensor_split, measure=MANY.format("eight"), n_workers=8, is_paced=True),
    "drafts": drafts,
    "prompt": prompts,
    "store": pauses,
}
METHOD = partial(tensor_split, measure=TWO, n_workers=2, is_paced=True)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/compare-cluster",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, names = parser.add_argument, [*MEASURES, "method", "outlook"]
    add("--models", type=Path, metavar="FOLDER", required=True, help="missing ones are made here")
    add(
        "--trained",
        type=Path,
        nargs=2,
        metavar=("MODEL", "DRAFT"),
        help=f"for the row with drafts (default: {' and '.join(TRAINED)}, from the hub)",
    )
    add("--rows", type=lambda text: choose(text, names), default=names, help="default: all")
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    add("--whole", action="store_true", help="give the models all their layers, which takes long")
    add("--short", action="store_true", help=f"use 1/{SHORTENING} of the tokens, to try it out")
    add("--build", type=Path, metavar="FOLDER", default=BUILD, help="Shoal's")
    return parser


def trained_models(args: argparse.Namespace) -> list[Path]:
    if args.trained or "drafts" not in args.rows:
        return args.trained or []
    shoal = args.build / "master" / "shoal"
    return [Path(run_program([shoal, "pull", name]).stdout.strip()) for name in TRAINED]


def table(rows: list[Row]) -> str:
    head = ["measure", "nodes", "result", "from", "`shoal plan` predicts"]
    lines = [
        [
            row.measure,
            "simulated" if row.is_simulated else "real",
            "; ".join(row.results),
            row.figures,
            row.prediction,
        ]
        for row in rows
    ]
    return markdown_table(head, lines)


def compare(args: argparse.Namespace, stack: ExitStack) -> None:
    """If a measure fails or is interrupted, those before it are still printed."""
    trained = trained_models(args)  # while the hub is still in reach
    rig = Rig(stack, args.build.resolve())
    setting = Setting(rig, args.models, trained, args.rounds, args.whole, args.short)
    rows: list[Row] = []
    try:
        for name in (name for name in MEASURES if name in args.rows):
            started_at = time.monotonic()
            rows += MEASURES[name](setting)
            print(f"{name} took {time.monotonic() - started_at:.0f} s", file=sys.stderr)
    finally:
        if rows:
            print(f"Medians of {args.rounds} round(s), with their range:\n\n{table(rows)}\n")
    if "method" in args.rows:
        print(f"The two real workers, simulated instead:\n\n{table(METHOD(setting))}\n")
    if "outlook" in args.rows:
        print(outlook(setting))


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    try:
        with ExitStack() as stack:
            compare(args, stack)
    except (ToolError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)


if __name__ == "__main__":
    main()
