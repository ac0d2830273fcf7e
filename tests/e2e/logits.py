"""Greedy runs of `shoal` that keep the raw logits and the plan."""

import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from programs import shoal

PLAN_ROW = re.compile(
    r"^  (\S+) +(?:(\d+)(?:-(\d+))?(?:, )?)?(output)? +[\d.]+ \w*B ", re.MULTILINE
)


class Answer(NamedTuple):
    logits: np.ndarray  # (tokens, vocabulary): the prompt's last row, then the one-token steps
    text: bytes
    log: str

    @property
    def plan(self):
        """What each node held, by name, in a token's order: layer numbers, and "output"."""
        nodes = {}
        for name, first, last, output in PLAN_ROW.findall(self.log):
            layers = range(int(first), int(last or first) + 1) if first else ()
            nodes.setdefault(name, []).extend([*layers, *output.split()])
        return nodes


def answer(model, prompt, n_tokens, *flags, chat=False, **options):
    mode = [] if chat else ["-no-cnv"]
    greedy = ["--temp", 0, "--ignore-eos", "-n", n_tokens]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "logits.npy"
        request = ["-m", model, "-p", prompt, *mode, *greedy]
        done = shoal("run", *request, "--logits-out", path, *flags, **options)
        logits = np.load(path)
    assert len(logits) == n_tokens
    assert np.isfinite(logits).all()
    return Answer(logits, done.stdout, done.stderr)


def assert_identical(actual, expected):
    """Bit for bit: 0 and -0 differ."""
    np.testing.assert_array_equal(actual.logits.view(np.uint32), expected.logits.view(np.uint32))
    assert actual.text == expected.text


def n_agreeing(logits, tokens):
    """How many leading rows choose `tokens`. The next row still saw the same input."""
    return [*(logits.argmax(axis=1) == tokens), False].index(False)
