#!/usr/bin/env python3
"""Record llama.cpp's tokens for seeded texts, in each pre-tokenizer. See docs/internals/testing.md.

scripts/record_tokens.py PREFIX/lib/libllama.so
"""

import argparse
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import make_model
from oracle_library import Oracle, load_library
from record_oracle import FIXTURES, write_json

FIXTURE = FIXTURES / "pretokenizers.json"
N_TEXTS, N_PHRASES, PHRASE_ATOMS = 100, 16, 10

PRETOKENIZERS = (
    *("default", "gpt-2", "phi-2", "smollm", "qwen2", "deepseek-r1-qwen", "qwen35"),
    *("llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "lfm2", "dbrx"),
    *("mpt", "starcoder", "refact", "falcon"),
)

# A few of each class of character that some pattern tells apart, and their near misses.
ATOMS = (
    *"aZsT09 \n\r\t'/~!.$+<=>^|_`\\\x00\x0b\x1c\x85\xa0\xad",
    *"éÉſǅяЯ中の・ก\u0e48\u0301٣²Ⅷ€’🦙\u200d\u2003\u2028\u3000\u180e\u9fa5\u9fa6\ue000",
    *("'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'LL", "'Ve", "\r\n", "123", "abc", "ABC"),
    *(" ", " ", " ", "  ", "\n", "a", "A", "1"),
)

PRINTABLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
LETTERS = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(0x100 + index) for index, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))
}


def vocabulary_model(keys: dict[str, Any]) -> make_model.Model:
    """A file without tensors. `keys` are those under `tokenizer.ggml.`."""
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return make_model.Model({"general.architecture": "llama", **metadata}, {}, 0)


def pair_vocabulary(pretokenizer: str) -> make_model.Model:
    """Any two of the atoms' bytes merge, so a cut shows in the ids. No merge reaches "abc".

    Its text is not normalised, as in llama.cpp.
    """
    letters = [LETTERS[byte] for byte in sorted(set("".join(ATOMS).encode()))]
    merges = [f"{left} {right}" for left in letters for right in letters]
    merges.sort(key=lambda merge: zlib.crc32(merge.encode()))
    tokens = [*LETTERS.values(), *(merge.replace(" ", "") for merge in merges), "abc"]
    keys = {"model": "gpt2", "pre": pretokenizer, "tokens": tokens, "merges": merges}
    return vocabulary_model({**keys, "normalizer.form": "none"})


def seeded_text(seed: int) -> str:
    """Each phrase draws on only four atoms, which makes runs and repeats."""
    stream, atoms = make_model.Stream(seed, "text"), []
    for _ in range(N_PHRASES):
        few = [ATOMS[octet % len(ATOMS)] for octet in stream.octets(4).tolist()]
        atoms += [few[octet % len(few)] for octet in stream.octets(PHRASE_ATOMS).tolist()]
    return "".join(atoms)


def seeded_texts() -> list[str]:
    return [seeded_text(seed) for seed in range(N_TEXTS)]


def checksum(ids: Sequence[int]) -> str:
    return f"{zlib.crc32(str(list(ids)).encode()) & 0xFFFF:04x}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", type=Path, help="libllama.so")
    args = parser.parse_args()
    entries = {}
    try:
        library = load_library(args.library)
        with tempfile.TemporaryDirectory() as scratch:
            for name in PRETOKENIZERS:
                (path,) = make_model.write(pair_vocabulary(name), Path(scratch, f"{name}.gguf"))
                results = map(Oracle(library, path).tokenize, seeded_texts())
                entries[name] = " ".join(map(checksum, results))
        write_json(FIXTURE, entries)
    except OSError as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
