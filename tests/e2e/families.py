"""The seeded checkpoints of scripts/family_cases, converted once for all tests."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from converting import convert
from family_cases import CASES, CONTEXT, PROMPT, RESULTS_FILE, ROWS
from logits import answer

EXACT = ("-c", CONTEXT, "-ctk", "f32", "-ctv", "f32")
# One case for each way of building a layer.
FAMILIES = (
    *("gemma4-moe", "gemma4-e2b", "deepseek-v3", "glm-dsa", "glm4moe", "minimax-m2", "mistral3"),
    *("qwen4exp", "deepseek4", "glm5-next"),
)


@functools.cache
def folder():
    return tempfile.TemporaryDirectory()


@functools.cache
def family_file(name, outtype="f32"):
    case = CASES[name]
    checkpoint = case.build().write(Path(folder().name) / f"{name}-{outtype}", case.dtype)
    return convert(checkpoint, "--outtype", outtype)


def references(name, row=ROWS[-1]):
    """transformers' logits after that row of the prompt, and llama.cpp's."""
    return np.load(RESULTS_FILE)[name][:, ROWS.index(row)]


def logits_at(path, *flags, row=ROWS[-1]):
    return answer(path, PROMPT[: row + 1], 1, *EXACT, *flags).logits[0]


def error_of(name, path, *flags):
    """From transformers, after the whole prompt."""
    return np.abs(logits_at(path, *flags) - references(name)[0]).max()
