#!/usr/bin/env python3
"""Record the tokens that llama-server draws for a seed. See docs/internals/testing.md.

scripts/record_sampling.py PATH/llama-server
"""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

import make_model
from record_oracle import FIXTURES
from servers import ask, started
from tooling import ToolError

FIXTURE = FIXTURES / "sampling.json"
N_VOCAB = 512
FLAGS = ("-c", 256, "-ctk", "f32", "-ctv", "f32")

# Raising a few tokens makes the text repeat itself, which DRY needs.
FEW = {"logit_bias": [[piece, 30] for piece in "abc:"]}
DRY = FEW | {"dry_multiplier": 0.8}
XTC = {"xtc_probability": 0.5, "xtc_threshold": 0.04}
# llama.cpp's typical-p goes astray on a token without a chance, and top-n-sigma leaves it those.
ALL = DRY | XTC | {"repeat_penalty": 1.1, "typical_p": 0.9}
CASES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "few": FEW,
    "dry": DRY,
    "dry, greedy": DRY | {"temperature": 0},
    "dry, steep": DRY | {"dry_base": 4, "dry_allowed_length": 1},
    "dry, short window": DRY | {"dry_penalty_last_n": 12},
    "dry, no breakers": DRY | {"dry_sequence_breakers": ["unseen"]},
    "dry, breakers of several tokens": DRY | {"dry_sequence_breakers": ["a:", "c:b"]},
    "xtc": XTC,
    "xtc, greedy": XTC | {"temperature": 0},
    "xtc, unsorted": XTC | {"top_k": 0, "top_p": 1},
    "typical": {"typical_p": 0.5},
    "typical, unsorted": {"typical_p": 0.5, "top_p": 1},
    "top-n-sigma": {"top_n_sigma": 0.5},
    "top-n-sigma, dry and xtc": DRY | XTC | {"top_n_sigma": 9},
    "dynatemp": {"dynatemp_range": 0.7},
    "dynatemp, exponent": {"dynatemp_range": 0.7, "dynatemp_exponent": 20},
    "all": ALL | {"dynatemp_range": 0.3},
    "some": ALL | {"samplers": ["dry", "top_k", "xtc"]},
}


def tiny_sampled() -> make_model.Model:
    """In F32, so that two programs' logits are too close to draw differently."""
    model = make_model.design("tiny-llama", "f32", layers=1, vocab=N_VOCAB)
    keys: dict[str, Any] = make_model.vocabulary(N_VOCAB)
    tokens, kinds = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    for byte in range(0x80, 0x100):  # llama-server fails on an answer that is not UTF-8
        index = tokens.index(f"<0x{byte:02X}>")
        tokens[index], kinds[index] = f"x{byte}", kinds[-1]
    model.metadata |= keys | {"tokenizer.ggml.add_space_prefix": False}
    return model


def request_for(case: dict[str, Any]) -> dict[str, Any]:
    common = {"prompt": "ab:cabc", "n_predict": 48, "seed": 5, "ignore_eos": True}
    return common | {"return_tokens": True, "cache_prompt": False} | case


def record(program: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        make_model.write(tiny_sampled(), path)
        with started([program, "-m", path, "-t", 1, "-fa", "off", *FLAGS]) as port:
            tokens = {
                name: ask(port, "/completion", request_for(case))["tokens"]
                for name, case in CASES.items()
            }
        return {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()} | tokens


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("server", type=Path, help="llama-server")
    try:
        results = record(parser.parse_args().server)
    except (ToolError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    rows = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in results.items())
    FIXTURE.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()
