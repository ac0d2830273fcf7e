#!/usr/bin/env python3
"""Record sentence-transformers' results for two trained encoders. See docs/internals/testing.md."""

import argparse
import importlib

import numpy as np
from record_oracle import FIXTURES

FIXTURE = FIXTURES / "retrieval.npz"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
LONGEST = 512  # the embedder's own settings would cut a text at 256 tokens

QUERY = "Why do herring swim in shoals?"
TEXTS = (
    "Herring gather in shoals because a predator finds it hard to single one fish out.",
    "A shoal is also a sandbank, where the water is too shallow for ships.",
    "Pickled herring is eaten with onions and rye bread.",
    "Fish that swim together save energy in each other's wake.",
    "No",
    "Crème brûlée, naïve Ångström & Straße: 3.14159 × 10⁻²!",
    "天空为什么是蓝色的？ Почему небо голубое? 🐟",
    "for (size_t i = 0; i < n; i++)\n    total += prices[i] * COUNTS[i];",
    " ".join(f"On day {day} the boats landed {day * 37} crates of herring." for day in range(30)),
)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    library = importlib.import_module("sentence_transformers")  # which the tests do without
    embedder = library.SentenceTransformer(EMBEDDER, device="cpu")
    embedder.max_seq_length = LONGEST
    reranker = library.CrossEncoder(RERANKER, device="cpu")
    pairs = [(QUERY, text) for text in TEXTS]
    scores = reranker.predict(pairs, activation_fn=lambda logits: logits)
    np.savez(FIXTURE, allow_pickle=False, vectors=embedder.encode(list(TEXTS)), scores=scores)


if __name__ == "__main__":
    main()
