"""Latent and sparse attention with the default cache, whose arithmetic is in 16-bit integers."""

import numpy as np
import pytest
from families import family_file, references
from family_cases import CONTEXT, PROMPT
from logits import answer, assert_identical
from models import tiny_model

LONG = (PROMPT * 4)[:1100]  # two spans and a little more
BOUND = 2e-3  # for logits of about 1


def error_with(name, *flags):
    ours = answer(family_file(name), PROMPT, 1, "-c", CONTEXT, *flags)
    return np.abs(ours.logits[0] - references(name)[0]).max()


@pytest.mark.parametrize("name", ["deepseek-v3", "glm-dsa", "qwen4exp", "deepseek4", "glm5-next"])
def test_the_logits_stay_close_to_those_of_transformers(name):
    assert error_with(name) <= BOUND


def test_so_do_they_with_keys_in_floats():
    assert error_with("qwen4exp", "-ctk", "f32", "-ctv", "f16") <= BOUND


@pytest.mark.parametrize(
    ("arch", "changes"),
    [
        ("deepseek2", {"heads": 24, "layers": 2}),
        ("glm-dsa", {"top_k": 700, "layers": 2}),
        ("qwen4exp", {"top_k": 700}),
        ("deepseek4", {"top_k": 200}),
    ],
)
def test_several_spans_give_the_same_bits_however_the_work_is_cut(arch, changes):
    model = tiny_model(arch, "q8_0", **changes)
    whole = answer(model, LONG, 3, "-c", 2048, "-t", 1, "-ub", 3)
    assert_identical(answer(model, LONG, 3, "-c", 2048, "-t", 3, "-ub", 300), whole)
