"""Models whose answers a test dictates, and a terminal to chat with them on."""

import os
from contextlib import contextmanager
from itertools import pairwise

import make_model
import numpy as np
import pexpect
from models import tiny_model
from programs import SHOAL

WIDTH, N_VOCAB = 256, 512
CONTROL = ["<|user|>", "<|bot|>", "<|system|>", "<|over|>"]
VOCABULARY = make_model.vocabulary(N_VOCAB, CONTROL) | {"tokenizer.ggml.add_space_prefix": False}
TOKENS = VOCABULARY["tokenizer.ggml.tokens"]
VOCABULARY["tokenizer.ggml.eot_token_id"] = TOKENS.index("<|over|>")

# Each character of a message is one token, and each message has two more. With BOS and the closing
# <|bot|>, a first question of n characters is a prompt of n + 4 tokens.
TEMPLATE = (
    "{% for m in messages %}"
    "{{ {'user': '<|user|>', 'assistant': '<|bot|>', 'system': '<|system|>'}[m.role] }}"
    "{{ m.content }}<|over|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|bot|>{% endif %}"
)

# Scripts for `scripted_model`.
HELLO = ("<|bot|>", *"Hey!", "<|over|>")
ENDLESS = ("<|bot|>", *"aba")


def tensor(values):
    return make_model.Tensor(values.shape, data=values.astype("<f4").tobytes())


def random_rows():
    return make_model.Stream(1, "rows").uniform(N_VOCAB * WIDTH, 0, 1).reshape(N_VOCAB, WIDTH)


def chat_model(template=TEMPLATE, metadata=None, tensors=None):
    """A random model with that template and vocabulary: its logits depend on the whole prompt."""
    metadata = VOCABULARY | (metadata or {})
    return tiny_model(
        mix="q8_0", layers=2, vocab=N_VOCAB, template=template, metadata=metadata, tensors=tensors
    )


def letters_model():
    """One that answers in letters, so that an answer is tokenized as it was generated."""
    is_letter = np.array([[len(token) == 1 and token.isalpha()] for token in TOKENS])
    return chat_model(tensors={"output.weight": tensor(random_rows() * is_letter)})


def byte_tokens(text):
    return [f"<0x{byte:02X}>" for byte in text.encode()]


def scripted_model(*tokens, **options):
    """A model that follows each of `tokens` with the next one, and any other token with EOS."""
    return following_model(pairwise(map(TOKENS.index, tokens)), **options)


def cued_model(scripts, template, special=None):
    """One that answers a prompt that ends in a key of `scripts` with that list of pieces.

    A piece of text becomes a token of its own. Bytes are spelled out, and must all differ.
    `special` has the types of further tokens, each of which has one successor in all scripts.
    """
    tokens, pairs, unused = list(TOKENS), [], iter(range(N_VOCAB - 1, TOKENS.index("~"), -1))
    types = list(VOCABULARY["tokenizer.ggml.token_type"])
    for (text, kind), index in zip((special or {}).items(), unused, strict=False):
        tokens[index], types[index] = text, int(kind)
    for cue, pieces in scripts.items():
        ids = [TOKENS.index(cue)]
        for piece in pieces:
            if isinstance(piece, bytes):
                ids += [TOKENS.index(f"<0x{byte:02X}>") for byte in piece]
            elif piece in (special or {}):
                ids.append(tokens.index(piece))
            else:
                ids.append(next(unused))
                tokens[ids[-1]] = piece.replace(" ", "\u2581")
        pairs += pairwise(ids)
    metadata = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    return following_model(set(pairs), template=template, metadata=metadata)


def following_model(pairs, **options):
    """Its layers add nothing: the logits are the output rows times the last token's embedding."""
    embeddings = np.sign(random_rows())
    embeddings[:, 0] = 1
    output = np.zeros_like(embeddings)
    output[TOKENS.index("</s>"), 0] = 0.6 * WIDTH
    for token, following in pairs:
        output[following] += embeddings[token]

    tensors = {
        "token_embd.weight": tensor(embeddings),
        "output_norm.weight": tensor(np.ones(WIDTH)),
        "output.weight": tensor(output),
    }
    for layer in range(2):
        tensors[f"blk.{layer}.attn_output.weight"] = tensor(np.zeros((WIDTH, WIDTH)))
        tensors[f"blk.{layer}.ffn_down.weight"] = tensor(np.zeros((WIDTH, 768)))
    return chat_model(tensors=tensors, **options)


@contextmanager
def on_terminal(*arguments, status=0, prefix=()):
    """`shoal` on a pseudo-terminal. It must end, with this status, once the block is left."""
    program, *words = map(str, [*prefix, SHOAL, *arguments])
    child = pexpect.spawn(
        program,
        words,
        env={**os.environ, "TERM": "xterm", "NO_COLOR": "1", "EDITRC": os.devnull},
        encoding="utf-8",
        dimensions=(24, 200),
        timeout=60,
    )
    child.delaybeforesend = None
    try:
        yield child
        child.expect(pexpect.EOF)
        assert child.wait() == status, child.before
    finally:
        child.close(force=True)


STATISTICS = r"prompt: (\d+) tokens(?: \((\d+) cached\))?.*?\n"


def type_at_prompt(child, keys):
    child.expect_exact("> ")
    child.send(keys)


def ask(child, keys):
    """The prompt's tokens, and how many of them were cached. The answer is in `child.before`."""
    type_at_prompt(child, keys + "\r")
    child.expect(STATISTICS)
    return int(child.match[1]), int(child.match[2] or 0)


def leave(child):
    type_at_prompt(child, "/exit\r")
