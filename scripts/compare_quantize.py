#!/usr/bin/env python3
"""Quantise a model with llama-quantize and with Shoal, and print error, time and perplexity.

    scripts/compare_quantize.py --llama-quantize PATH --llama-perplexity PATH -f book.txt F16.gguf
    scripts/compare_quantize.py --llama-quantize PATH --measure time F16.gguf

A model whose rows are no multiple of 256 gets few K types, so error and time are also measured on
a copy of it whose matrices are cut into rows of 256. Errors are those of the `gguf` package's
decoding. One program scores both files: llama-perplexity if it is given, or `shoal perplexity`.

The exit status is 1 if a tensor's type differs, if its error or a perplexity is more than 1% above
llama-quantize's, or if Shoal is slower.
"""

import argparse
import functools
import math
import resource
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gguf
import make_model
import numpy as np
from compare_perplexity import perplexity
from tooling import BUILD, ToolError, choose, markdown_table, positive, run_program

LIMIT = 0.01
MIXES = ["Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S", "Q3_K_M", "Q2_K", "Q5_0", "Q4_0"]
HEADS = {
    "error": ["RMS error", "worst tensor"],
    "time": ["llama.cpp s (CPU s)", "Shoal s (CPU s)"],
    "perplexity": ["llama.cpp PPL", "Shoal PPL", "difference"],
}


class Outcome(NamedTuple):
    cells: list[str]
    is_within_limit: bool


def with_rows_of_256(path: Path, copy: Path) -> Path | None:
    """None if the model needs no such copy. It cannot run, so it goes without its tokenizer."""
    reader = gguf.GGUFReader(path)
    if not any(len(tensor.shape) > 1 and tensor.shape[0] % 256 for tensor in reader.tensors):
        return None
    model = make_model.Model({}, {}, 0)
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "tokenizer.")):
            model.metadata[key] = field.contents()
    for tensor in reader.tensors:
        dims = tuple(map(int, reversed(tensor.shape)))
        if len(dims) > 1 and dims[-2] * dims[-1] % 256 == 0:
            dims = (*dims[:-2], dims[-2] * dims[-1] // 256, 256)
        data = tensor.data.tobytes()
        model.tensors[tensor.name] = make_model.Tensor(dims, tensor.tensor_type, data=data)
    return make_model.write(model, copy)[0]


class Errors:
    """Sums of squared errors against one source. Mixes share most tensors, so it remembers them."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.known: dict[tuple[str, int], float] = {}

    @functools.cached_property
    def sources(self) -> dict[str, gguf.ReaderTensor]:
        return {tensor.name: tensor for tensor in gguf.GGUFReader(self.source).tensors}

    def of_tensor(self, tensor: gguf.ReaderTensor) -> float:
        key = tensor.name, zlib.crc32(tensor.data.tobytes())
        if key not in self.known:
            source = self.sources[tensor.name]
            exact = gguf.dequantize(source.data, source.tensor_type)
            change = gguf.dequantize(tensor.data, tensor.tensor_type) - exact
            self.known[key] = float(np.square(change).sum(dtype=np.float64))
        return self.known[key]

    def compare(self, their_file: Path, our_file: Path) -> Outcome:
        ours = {tensor.name: tensor for tensor in gguf.GGUFReader(our_file).tensors}
        pairs = []
        for tensor in gguf.GGUFReader(their_file).tensors:
            if tensor.tensor_type != ours[tensor.name].tensor_type:
                return Outcome([f"another type for {tensor.name}", ""], False)
            pairs.append((self.of_tensor(tensor), self.of_tensor(ours[tensor.name])))
        worst = max(excess(*pair) for pair in pairs if any(pair))
        overall = excess(*map(sum, zip(*pairs, strict=True)))
        return Outcome([f"{overall:+.1%}", f"{worst:+.1%}"], worst <= LIMIT)


def excess(their_squares: float, our_squares: float) -> float:
    return math.sqrt(our_squares / their_squares) - 1 if their_squares else math.inf


def timed(command: list[str | Path]) -> tuple[float, float]:
    """Seconds on the clock, then of the processor."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    run_program(command)
    after, end = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    return end - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def quantise(args: argparse.Namespace, model: Path, mix: str, files: list[Path]) -> Outcome:
    """The two take turns, and the medians are compared."""
    programs = [[args.llama_quantize], [args.shoal, "quantize"]]
    samples: list[list[tuple[float, float]]] = [[], []]
    for _ in range(args.rounds if "time" in args.measure else 1):
        for program, file, runs in zip(programs, files, samples, strict=True):
            file.unlink(missing_ok=True)
            runs.append(timed([*program, model, file, mix, str(args.threads)]))
    theirs, ours = ([statistics.median(s) for s in zip(*runs, strict=True)] for runs in samples)
    return Outcome(
        [f"{wall:.2f} ({cpu:.2f})" for wall, cpu in (theirs, ours)], ours[0] <= theirs[0]
    )


def compare_perplexities(args: argparse.Namespace, files: list[Path]) -> Outcome:
    flags = ["-f", args.file, "-c", "512", "--chunks", str(args.chunks), "-t", str(args.threads)]
    program = [args.shoal, "perplexity", "--rpc", ""]
    if args.llama_perplexity:
        program = [args.llama_perplexity]
    theirs, ours = (perplexity([*program, "-m", file, *flags]) for file in files)
    cells = [f"{theirs:.4f}", f"{ours:.4f}", f"{ours / theirs - 1:+.2%}"]
    return Outcome(cells, ours / theirs - 1 <= LIMIT)


def measure(
    args: argparse.Namespace, model: Path, measures: list[str], folder: Path
) -> Iterator[tuple[str, dict[str, Outcome]]]:
    errors, files = Errors(model), [folder / "theirs.gguf", folder / "ours.gguf"]
    for mix in (mix for mix in MIXES if mix in args.mixes):
        print(f"{model.name} to {mix}", file=sys.stderr)
        outcomes = {"time": quantise(args, model, mix, files)}
        if "error" in measures:
            outcomes["error"] = errors.compare(*files)
        if "perplexity" in measures:
            outcomes["perplexity"] = compare_perplexities(args, files)
        yield mix, {name: outcomes[name] for name in measures}


def report(args: argparse.Namespace, model: Path, measures: list[str], folder: Path) -> list[str]:
    """Prints one table, and returns what is outside its limit."""
    lines, misses = [], []
    for mix, outcomes in measure(args, model, measures, folder):
        lines.append([mix, *(cell for outcome in outcomes.values() for cell in outcome.cells)])
        misses += [f"{mix} {name}" for name, one in outcomes.items() if not one.is_within_limit]
    head = ["mix", *(title for name in measures for title in HEADS[name])]
    print(f"{model.name}, {args.threads} threads:\n\n{markdown_table(head, lines)}\n", flush=True)
    return [f"{miss} on {model.name}" for miss in misses]


def compare(args: argparse.Namespace, folder: Path) -> list[str]:
    measures = [name for name in HEADS if name in args.measure]
    misses = report(args, args.model, measures, folder)
    measures = [name for name in measures if name != "perplexity"]
    if measures and (reshaped := with_rows_of_256(args.model, folder / "rows-of-256.gguf")):
        misses += report(args, reshaped, measures, folder)
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, metavar="MODEL", help="one file, in F16 or BF16")
    parser.add_argument("--llama-quantize", type=Path, metavar="PATH", required=True)
    parser.add_argument("--llama-perplexity", type=Path, metavar="PATH")
    parser.add_argument("--shoal", type=Path, metavar="PATH", default=BUILD / "master" / "shoal")
    parser.add_argument(
        "--measure", type=lambda text: choose(text, list(HEADS)), default=",".join(HEADS)
    )
    parser.add_argument("--mixes", type=lambda text: choose(text.upper(), MIXES), default="*")
    parser.add_argument("-f", "--file", type=Path, help="the text, for perplexity")
    parser.add_argument("--chunks", type=positive, default=20, help="of 512 tokens")
    parser.add_argument("--rounds", type=positive, default=3, help="timed runs of each program")
    parser.add_argument("-t", "--threads", type=positive, default=2)
    args = parser.parse_args()
    if "perplexity" in args.measure and not args.file:
        parser.error("give a text with -f, or --measure error,time")
    try:
        with tempfile.TemporaryDirectory(prefix="shoal-quantize-") as folder:
            misses = compare(args, Path(folder))
    except (ToolError, OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    if misses:
        parser.exit(1, f"error: outside the limit: {'; '.join(misses)}\n")


if __name__ == "__main__":
    main()
