#!/usr/bin/env python3
"""Record llama-server's embeddings as a fixture. See docs/internals/testing.md.

scripts/record_embeddings.py PATH/llama-server smollm2-135m-instruct-f16.gguf
"""

import argparse
import tempfile
from pathlib import Path

import make_model
import numpy as np
from numpy.typing import NDArray
from oracle_cases import Case, build
from record_oracle import FIXTURES
from servers import ask, started
from tooling import ToolError

FIXTURE = FIXTURES / "embeddings.npz"
POOLINGS = ("last", "mean", "cls")
TINY_MIXES = ("f16", "q8_0", "q4_k_m")
TEXTS = (
    "A shoal of fish",
    "天空为什么是蓝色的？",
    "Instruct: Find the passage that answers the question.\nQuery: "
    + "Where do herring spawn? " * 9,
)


def tiny_embedder(mix: str) -> make_model.Model:
    """As Qwen3-Embedding is: last-token pooling, no BOS, and an EOS after the text."""
    model = build(Case("qwen3", mix, keys={"pooling_type": 3}))
    model.metadata |= {"tokenizer.ggml.add_bos_token": False, "tokenizer.ggml.add_eos_token": True}
    return model


def record(program: Path, model: Path, pooling: str) -> NDArray[np.float16]:
    with started([program, "-m", model, "--embeddings", "--pooling", pooling, "-c", 2048]) as port:
        data = ask(port, "/v1/embeddings", {"input": TEXTS})["data"]
    return np.array([item["embedding"] for item in data], np.float16)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("server", type=Path, help="llama-server")
    parser.add_argument("real", type=Path, help="the real model that the tests pull")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            models = {mix: Path(scratch, f"{mix}.gguf") for mix in TINY_MIXES}
            for mix, path in models.items():
                make_model.write(tiny_embedder(mix), path)
            vectors = {
                f"{name}-{pooling}": record(args.server, path, pooling)
                for name, path in (models | {"real": args.real}).items()
                for pooling in POOLINGS
            }
        np.savez(FIXTURE, allow_pickle=False, **vectors)
    except (ToolError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
