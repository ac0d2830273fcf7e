#!/usr/bin/env python3
"""Print llama.cpp's and Shoal's perplexity on the same models and text, as a Markdown table.

    scripts/compare_perplexity.py --llama-perplexity PATH -f book.txt --chunks 40 MODEL.gguf ...

The exit status is 1 if the two differ by more than 0.5% on any model.
"""

import argparse
import hashlib
import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from tooling import BUILD, ToolError, markdown_table, run_program

LIMIT = 0.005
ESTIMATE = re.compile(r"Final estimate: PPL = (\d+\.\d+)")


def perplexity(command: Sequence[str | Path]) -> float:
    done = run_program(command)
    found = ESTIMATE.search(done.stdout + done.stderr)
    if not found:
        raise ToolError(f"{command[0]} printed no final estimate:\n{done.stderr[-1000:]}")
    return float(found[1])


def contents_key(files: Sequence[Path], flags: Sequence[str]) -> str:
    digest = hashlib.sha256(" ".join(flags).encode())
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def measure(args: argparse.Namespace, model: Path) -> tuple[float, float]:
    """llama.cpp's figure, then ours."""
    chunking = ["-c", str(args.ctx_size), "--chunks", str(args.chunks)]
    flags = ["-m", str(model), *chunking, "-t", str(args.threads)]
    saved = json.loads(args.saved.read_text()) if args.saved and args.saved.exists() else {}
    key = contents_key([model, args.file], chunking)
    if key not in saved:
        if not args.llama_perplexity:
            raise ToolError(f"no figure is saved for {model} on this text; give --llama-perplexity")
        theirs = perplexity([args.llama_perplexity, *flags, "-f", args.file])
        saved[key] = {"model": model.name, "ppl": theirs}
        if args.saved:
            args.saved.write_text(json.dumps(saved, indent=1) + "\n")
    ours = perplexity([args.shoal, "perplexity", "--rpc", "", *flags, "-bf", args.file])
    return saved[key]["ppl"], ours


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("-f", "--file", type=Path, required=True, help="the text")
    parser.add_argument("--llama-perplexity", type=Path, metavar="PATH")
    parser.add_argument("--shoal", type=Path, metavar="PATH", default=BUILD / "master" / "shoal")
    parser.add_argument(
        "--saved", type=Path, metavar="FILE", help="keep llama.cpp's figures here, and reuse them"
    )
    parser.add_argument("-c", "--ctx-size", type=int, default=512, help="tokens in a chunk")
    parser.add_argument("--chunks", type=int, default=-1, help="default: all")
    parser.add_argument("-t", "--threads", type=int, default=2)
    args = parser.parse_args()
    lines, too_far = [], []
    try:
        for model in args.models:
            print(f"scoring {model}", file=sys.stderr)
            theirs, ours = measure(args, model)
            lines.append([model.name, f"{theirs:.4f}", f"{ours:.4f}", f"{ours / theirs - 1:+.2%}"])
            if abs(ours / theirs - 1) > LIMIT:
                too_far.append(model.name)
    except json.JSONDecodeError as error:
        parser.exit(1, f"error: {args.saved} is not a file of saved figures: {error}\n")
    except (ToolError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    print(markdown_table(["model", "llama.cpp", "Shoal", "difference"], lines))
    if too_far:
        parser.exit(1, f"error: more than {LIMIT:.1%} apart on {', '.join(too_far)}\n")


if __name__ == "__main__":
    main()
