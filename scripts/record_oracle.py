#!/usr/bin/env python3
"""Record llama.cpp's results in tests/fixtures/oracle. See docs/internals/testing.md.

scripts/record_oracle.py PREFIX/lib/libllama.so tiny [CASE ...]
scripts/record_oracle.py PREFIX/lib/libllama.so real smollm2-135m-instruct-f16.gguf
"""

import argparse
import hashlib
import json
import tempfile
from collections.abc import Sequence
from ctypes import CDLL
from pathlib import Path
from typing import Any

import make_model
import numpy as np
from gguf import GGMLQuantizationType as Type
from oracle_cases import CASES, Case, build
from oracle_library import Logits, Oracle, Setting, load_library

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "oracle"

WHOLE = 2048
REFERENCE = Setting(False, Type.F32, WHOLE)  # the one that rounds least
OTHER_SETTINGS = (
    Setting(True, Type.F16, WHOLE),  # llama.cpp's default
    Setting(False, Type.F16, WHOLE),
    Setting(True, Type.F32, 16),
    Setting(False, Type.F16, 16, repack=False),
    Setting(True, Type.F16, 1),
    Setting(False, Type.F32, 1),
)
SPREADS_IN_BOUND = 2

TINY_ROWS = 4
N_SPECIAL_TOKENS = 3
PROMPT_ATTEMPTS = 500

REAL_ROWS = 32
REAL_CANDIDATES = 5
RAW_PROMPTS = (
    "The three largest cities in France are",
    "def fibonacci(n):\n    ",
    "Es war einmal ein König, der hatte drei Töchter. 他们住在",
)
QUESTIONS = ("Why is the sky blue?",)
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def spreads(oracle: Oracle, prompt: Sequence[int], reference: Logits) -> Logits:
    """For each logit, the largest difference between two settings that see the same tokens."""
    path = reference.argmax(axis=1).tolist()
    others = [oracle.logits(setting, prompt, len(path), path) for setting in OTHER_SETTINGS]
    ranges: Logits = np.ptp([reference, *others], axis=0)
    return ranges


def bound(spread: float) -> float:
    return float(f"{SPREADS_IN_BOUND * spread:.3g}")


def seeded_prompt(attempt: int, length: int) -> str:
    letters = make_model.Stream(attempt, "prompt").octets(length) % 26
    return "".join(chr(ord("a") + letter) for letter in letters)


def record_case(library: CDLL, case: Case, path: Path) -> tuple[dict[str, Any], Logits]:
    """Takes the first prompt with a clear path: each token fed back leads by the bound."""
    make_model.write(build(case), path)
    oracle = Oracle(library, path)
    limit = 0.0
    for attempt in range(PROMPT_ATTEMPTS):
        text = seeded_prompt(attempt, case.prompt_length)
        prompt = oracle.tokenize(text)
        logits = oracle.logits(REFERENCE, prompt, TINY_ROWS)
        margin = float(np.diff(np.sort(logits)[:-1, -2:]).min())
        # The last prompt's bound is close to this one's, and saves running the other settings.
        if margin <= limit or logits.argmax(axis=1).min() < N_SPECIAL_TOKENS:
            continue
        limit = bound(float(spreads(oracle, prompt, logits).max()))
        if margin > limit:
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            return {"bound": limit, "sha256": digest, "prompt": text}, logits
    raise OSError(f"none of {PROMPT_ATTEMPTS} prompts has a clear greedy path for {case}")


def write_json(path: Path, entries: dict[str, Any]) -> None:
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_tiny(library: CDLL, names: Sequence[str], folder: Path) -> None:
    """Records the named cases and keeps the others' results, or records all."""
    entries = json.loads((folder / "tiny.json").read_text()) if names else {}
    logits = dict(np.load(folder / "tiny.npz")) if names else {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or CASES:
            entries[name], logits[name] = record_case(library, CASES[name], Path(scratch, "m.gguf"))
            print(f"{name}: bound {entries[name]['bound']}", flush=True)
    write_json(folder / "tiny.json", {name: entries[name] for name in CASES})
    np.savez(folder / "tiny.npz", **{name: logits[name] for name in CASES})


def record_text(oracle: Oracle, text: str) -> dict[str, Any]:
    """Each step's best tokens with their logits, and the spread of those logits."""
    prompt = oracle.tokenize(text)
    logits = oracle.logits(REFERENCE, prompt, REAL_ROWS)
    best = np.argsort(-logits, kind="stable")[:, :REAL_CANDIDATES]
    pieces = oracle.pieces(best[:, 0].tolist())
    n_rows = [*pieces, b""].index(b"")  # up to the end of the turn
    logits, best = logits[:n_rows], best[:n_rows]
    spread = float(np.take_along_axis(spreads(oracle, prompt, logits), best, axis=1).max())
    print(f"{text!r}: spread {spread:.3g}", flush=True)
    return {
        "spread": float(f"{spread:.3g}"),
        "bound": bound(spread),
        "pieces": [piece.decode(errors="surrogateescape") for piece in pieces[:n_rows]],
        "tokens": best.tolist(),
        "logits": np.take_along_axis(logits, best, axis=1).astype(float).round(5).tolist(),
    }


def record_real(oracle: Oracle, folder: Path) -> None:
    entries = {text: {"chat": False, **record_text(oracle, text)} for text in RAW_PROMPTS}
    entries |= {
        text: {"chat": True, **record_text(oracle, CHAT.format(text))} for text in QUESTIONS
    }
    write_json(folder / "real.json", entries)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", type=Path, help="libllama.so")
    parser.add_argument("--output", type=Path, default=FIXTURES, help="the fixtures' folder")
    kinds = parser.add_subparsers(dest="kind", required=True)
    kinds.add_parser("tiny").add_argument("cases", nargs="*", default=[], help="default: all")
    kinds.add_parser("real").add_argument("model", type=Path)
    args = parser.parse_args()
    if args.kind == "tiny" and (unknown := set(args.cases) - set(CASES)):
        parser.error(f"oracle_cases.py has no case named {min(unknown)}")
    try:
        library = load_library(args.library)
        args.output.mkdir(parents=True, exist_ok=True)
        if args.kind == "tiny":
            record_tiny(library, args.cases, args.output)
        else:
            record_real(Oracle(library, args.model), args.output)
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
