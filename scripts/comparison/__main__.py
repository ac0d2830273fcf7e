"""Measure Shoal's speed beside its peers', in alternating runs, and print a Markdown table.

    scripts/compare --llama PATH --ik PATH --models FOLDER --log results.jsonl
    scripts/compare --ik PATH --models FOLDER --rows 'llama*' --tests tg128 --rounds 3

Build the peers for this machine's own processor, and run nothing else meanwhile.
"""

import argparse
from pathlib import Path

from tooling import BUILD, ToolError, choose, positive

from .cells import ROWS, TESTS, Row, Test
from .engines import find_engines
from .report import report
from .results import Results
from .rounds import Comparison


def chosen_rows(patterns: str) -> list[Row]:
    chosen = choose(patterns, [row.name for row in ROWS])
    return [row for row in ROWS if row.name in chosen]


def chosen_tests(patterns: str) -> list[Test]:
    chosen = choose(patterns, [test.name for test in TESTS])
    return [test for test in TESTS if test.name in chosen]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/compare",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {row.name}" for row in ROWS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--llama", type=Path, metavar="PATH", help="llama.cpp's llama-bench")
    add("--ik", type=Path, metavar="PATH", help="ik_llama.cpp's; it runs with and without -rtr 1")
    add("--models", type=Path, metavar="FOLDER", required=True, help="missing ones are made here")
    add("--log", type=Path, metavar="FILE", help="keep raw results here, and resume from them")
    add("--rows", type=chosen_rows, default=ROWS, help="names or patterns, with commas between")
    add("--tests", type=chosen_tests, default=TESTS, help="pp512 or tg128 (default: both)")
    add("--rounds", type=positive, default=5, metavar="N", help="default: 5")
    add("-t", "--threads", type=positive, default=2, metavar="N", help="default: 2")
    add("--shoal", type=Path, metavar="PATH", default=BUILD / "master" / "shoal")
    add("--roofline", type=Path, metavar="PATH", default=BUILD / "scripts" / "roofline")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    try:
        engines = find_engines(args.shoal, args.llama, args.ik)
        results = Results(args.log, engines, args.threads)
        comparison = Comparison(engines, args.rows, args.tests, args.rounds, results)
        comparison.run(args.models, args.roofline)
    except (ToolError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "the same command resumes from the log\n" if args.log else "")
    print(report(comparison))


if __name__ == "__main__":
    main()
