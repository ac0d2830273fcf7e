#!/usr/bin/env python3
"""Record transformers' guesses with the assistants in assistant_cases.py.

    scripts/record_assistants.py

Needs torch, transformers 5 and accelerate. See docs/internals/testing.md.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from assistant_cases import DEPTH, FIXTURE, MISTAKES, N_TOKENS, NAMES, PROMPT, assistant, target
from record_convert import require, torch, transformers
from record_families import load


def draft(
    model: Any, head: Any, result: Any, text: list[int], mistake: str
) -> Iterator[list[float]]:
    """The guesses after `text`. The head gets the keys that a window keeps for the last token."""
    end, token = len(text) - 1, text[-1]
    n_in_window = head.config.text_config.sliding_window - (mistake != MISTAKES[1])
    starts = {"full_attention": 0, "sliding_attention": end - n_in_window}
    caches = {
        kind: [side[:, :, start:end] for side in result.shared_kv_states[kind]]
        for kind, start in starts.items()
    }
    state = result.hidden_states[-1][:, end - 1 : end]
    for depth in range(min(DEPTH, len(PROMPT) + N_TOKENS - len(text) - 1)):
        embedding = model.get_input_embeddings()(torch.tensor([[token]]))
        guess = head(
            inputs_embeds=torch.cat([embedding, state], -1),
            position_ids=torch.tensor([[end + depth * (mistake == MISTAKES[0])]]),
            shared_kv_states=caches,
        )
        logits, state = guess.logits[0, 0], guess.last_hidden_state
        token = int(logits.argmax())
        yield [token, float(logits.max()), float(logits.logsumexp(0)), *state[0, 0].tolist()]


def record(name: str) -> dict[str, Any]:
    """The rows are as tests/e2e/nextn_driver.c prints them."""
    with tempfile.TemporaryDirectory() as scratch:
        model = load(target(name), Path(scratch) / "model")
        head = load(assistant(name), Path(scratch) / "head")
    text = list(PROMPT)
    for _ in range(N_TOKENS):
        result = model(
            torch.tensor([text]), output_hidden_states=True, return_shared_kv_states=True
        )
        text.append(int(result.logits[0, -1].argmax()))
    rows: dict[str, list[list[float]]] = {mistake: [] for mistake in ("", *MISTAKES)}
    n_known, hits = len(PROMPT) + 1, list[int]()
    while n_known < len(text) - 1:
        n_before = len(rows[""])
        for mistake, found in rows.items():
            found.extend(draft(model, head, result, text[:n_known], mistake))
        are_right = [row[0] == text[n_known + i] for i, row in enumerate(rows[""][n_before:])]
        hits.append([*are_right, False].index(False))
        n_known += hits[-1] + 1
    print(f"{name}: the right guesses of each draft are {hits}")
    require(min(hits) == 0 < max(hits), "it needs right and wrong guesses; change the prompt")
    mistaken = [[row[1] for row in rows[mistake]] for mistake in MISTAKES]
    return {name: np.array(rows[""], "f4"), f"{name} mistaken": np.array(mistaken, "f4")}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_grad_enabled(False)
    try:
        arrays = {key: array for name in NAMES for key, array in record(name).items()}
    except OSError as error:
        parser.exit(1, f"{error}\n")
    np.savez(FIXTURE, **arrays)


if __name__ == "__main__":
    main()
