"""On a real model, greedy text is llama.cpp's up to a near tie. See docs/reference/accuracy.md."""

import json

import numpy as np
import pytest
from logits import answer, n_agreeing
from real_model import real_model
from record_oracle import FIXTURES

RECORDS = json.loads((FIXTURES / "real.json").read_text())


def assert_follows_the_oracle(model, prompt, record):
    tokens, expected = np.array(record["tokens"]), np.array(record["logits"])
    logits, text, _ = answer(model, prompt, len(tokens), chat=record["chat"])
    n_same = n_agreeing(logits, tokens[:, 0])
    errors = np.abs(np.take_along_axis(logits, tokens, axis=1) - expected)[: n_same + 1]
    ratio = errors.max() / record["bound"]
    print(f"error / bound: {ratio:.3f}; {n_same} of {len(tokens)} tokens are the same")
    assert ratio <= 1
    shared = "".join(record["pieces"][:n_same]).encode(errors="surrogateescape")
    assert text.startswith(shared.decode(errors="ignore").encode())  # it may end in mid-character
    if n_same < len(tokens):
        near_ties = tokens[n_same][expected[n_same, 0] - expected[n_same] <= record["bound"]]
        assert logits[n_same].argmax() in near_ties


@pytest.mark.parametrize("prompt", RECORDS, ids=lambda prompt: prompt.split()[0])
def test_greedy_text_matches_up_to_a_near_tie(prompt):
    assert_follows_the_oracle(real_model(), prompt, RECORDS[prompt])
