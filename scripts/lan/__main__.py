"""Measure a cluster on a 1 Gbit LAN of network namespaces, and print Markdown tables.

    scripts/compare-lan --models FOLDER --llama PATH --llama-rpc PATH --log results.jsonl
    scripts/compare-lan --models FOLDER --model qwen2.5-1.5b-q4_k_m --rows split --rounds 3

Build llama.cpp for this machine's own processor, and run nothing else meanwhile.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from comparison.cells import ROWS
from tooling import BUILD, ToolError, choose, positive

from . import report
from .engines import Engine, Shoal
from .network import Lan
from .rounds import SECTIONS, Results, Round

MODELS = ["qwen2.5-7b-q5_k_m", "qwen2.5-1.5b-q4_k_m"]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/compare-lan",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, names = parser.add_argument, list(SECTIONS)
    add("--llama", type=Path, metavar="PATH", help="llama.cpp's llama-bench, built with RPC")
    add("--llama-rpc", type=Path, metavar="PATH", help="its rpc-server")
    add("--models", type=Path, metavar="FOLDER", required=True, help="missing ones are made here")
    add("--model", action="append", help=f"a file's stem there (default: {' and '.join(MODELS)})")
    add("--log", type=Path, metavar="FILE", help="keep raw results here, and resume from them")
    add("--rows", type=lambda text: choose(text, names), default=names, help=",".join(names))
    add("--rounds", type=positive, default=5, metavar="N", help="default: 5")
    add("--llama-rounds", type=positive, default=5, metavar="N", help="the most for llama.cpp")
    add("--build", type=Path, metavar="FOLDER", default=BUILD, help="Shoal's")
    return parser


def find_model(folder: Path, stem: str) -> Path:
    for row in ROWS:
        if row.name == stem:
            return row.model_file(folder).resolve()
    path = (folder / f"{stem}.gguf").resolve()
    if not path.is_file():
        raise ToolError(f"there is no {path}")
    return path


def compare(args: argparse.Namespace, stack: ExitStack) -> list[str]:
    models = [find_model(args.models, stem) for stem in args.model or MODELS]
    caches = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=args.models))).resolve()
    lan, build = Lan(stack, 3), args.build.resolve()
    shoal = Shoal("Shoal", build / "master" / "shoal", build / "worker" / "rpc-server", lan, caches)
    shoal.make_keys()
    engines: list[Engine] = [shoal]
    if args.llama:
        engines.append(
            Engine("llama.cpp", args.llama.resolve(), args.llama_rpc.resolve(), lan, caches)
        )
    results = Results(args.log, engines)
    for number in range(1, args.rounds + 1):
        for model in models:
            for engine in engines if number <= args.llama_rounds else [shoal]:
                for name in (name for name in SECTIONS if name in args.rows):
                    SECTIONS[name](Round(number, model, engine, results))
    columns = [report.Column(model, engine, results) for model in models for engine in engines]
    return [
        report.measures(columns),
        "Ratios are medians over the rounds, with their range.",
        report.predictions([column for column in columns if column.engine is shoal]),
    ]


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if bool(args.llama) != bool(args.llama_rpc):
        parser.error("--llama and --llama-rpc go together")
    try:
        with ExitStack() as stack:
            print("\n\n".join(compare(args, stack)))
    except (ToolError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "the same command resumes from the log\n" if args.log else "")


if __name__ == "__main__":
    main()
