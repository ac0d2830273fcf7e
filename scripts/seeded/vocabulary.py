"""A vocabulary of any size."""

from collections.abc import Sequence
from typing import Any

from gguf import TokenType


def vocabulary(size: int, control: Sequence[str] = ()) -> dict[str, Any]:
    """SentencePiece keys: <unk> <s> </s>, the bytes, `control`, printable ASCII, filler words."""
    tokens = [("<unk>", TokenType.UNKNOWN), ("<s>", TokenType.CONTROL), ("</s>", TokenType.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", TokenType.BYTE) for byte in range(256)]
    tokens += [(text, TokenType.CONTROL) for text in control]
    tokens += [(text, TokenType.NORMAL) for text in ["\u2581", *map(chr, range(33, 127))]]
    if size < len(tokens):
        raise ValueError(f"a vocabulary needs at least {len(tokens)} tokens, not {size}")
    tokens += [(f"\u2581w{index}", TokenType.NORMAL) for index in range(len(tokens), size)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [text for text, _ in tokens],
        "tokenizer.ggml.scores": [-float(index) for index in range(size)],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in tokens],
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }
