#!/usr/bin/env python3
"""Record the guesses of the nextn heads in nextn_cases.py.

    scripts/record_nextn.py

transformers does not run the `mtp.*` tensors, so this composes its own decoder layer and norm
classes over them. Needs torch and transformers 5. See docs/internals/testing.md.
"""

import argparse
import copy
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from checkpoints import Checkpoint
from nextn_cases import CASES, DEPTH, FIXTURE, MISTAKES, N_TOKENS, PROMPT
from record_convert import load, require, torch, transformers


def with_only_the_head(model: Checkpoint) -> Checkpoint:
    """A model whose one layer and final norm are the head's."""
    weights = {
        re.sub(r"^mtp\.(layers|norm)", r"model.\1", name): weight
        for name, weight in sorted(model.weights.items())  # so the head's norm comes later
        if not name.startswith("model.layers.")
    }
    config = model.config | {"num_hidden_layers": 1, "full_attention_interval": 1}
    return replace(model, weights=weights, config=config)


class Reference:
    def __init__(self, model: Checkpoint, scratch: Path) -> None:
        self.model = load(model, model.write(scratch / "model"))
        head = with_only_the_head(model)
        self.head = load(head, head.write(scratch / "head")).model
        self.fc = torch.tensor(model.weights["mtp.fc.weight"])
        self.norms = [copy.deepcopy(self.head.norm) for _ in range(2)]
        for norm, name in zip(self.norms, ("embedding", "hidden"), strict=True):
            norm.weight.data = torch.tensor(model.weights[f"mtp.pre_fc_norm_{name}.weight"])

    @staticmethod
    def states(stack: Any, **inputs: Any) -> tuple[Any, Any]:
        """After the final norm, and before it."""
        before = []
        hook = stack.norm.register_forward_pre_hook(lambda _, given: before.append(given[0][0]))
        after = stack(**inputs, use_cache=False).last_hidden_state[0]
        hook.remove()
        return after, before[0]

    def run_head(self, tokens: list[int], states: Any, mistake: str) -> tuple[Any, Any]:
        """For the last token: the head's state, and what the next guess goes on from."""
        embeddings = self.model.model.embed_tokens(torch.tensor(tokens))
        first, second = self.norms[:: -1 if mistake == "swapped norms" else 1]
        halves = [first(embeddings), second(states)][:: -1 if mistake == "swapped halves" else 1]
        rows = torch.cat(halves, dim=-1) @ self.fc.T
        rows = rows[len(PROMPT) :] if mistake == "no cache of the prompt" else rows
        after, before = self.states(self.head, inputs_embeds=rows[None])
        after = self.model.model.norm(before) if mistake == "the model's final norm" else after
        return after[-1], (before if mistake == "chained state before its norm" else after)[-1]

    def guesses(self, mistake: str = "") -> Iterator[list[float]]:
        """As tests/e2e/nextn_driver.c prints them, as long as no first guess is right."""
        text, first_guess = list(PROMPT), None
        for n_generated in range(1, N_TOKENS):
            after, before = self.states(self.model.model, input_ids=torch.tensor([text]))
            text.append(int(self.model.lm_head(after[-1]).argmax()))
            require(bool(mistake) or first_guess != text[-1], "a guess is right; change the prompt")
            states = before if mistake == "state before the final norm" else after
            states = torch.cat([torch.zeros_like(states[:1]), states])
            if mistake == "state of the same position":
                states[:-1] = states[1:].clone()
            tokens = list(text)
            for _ in range(min(DEPTH, N_TOKENS - n_generated - 1)):
                state, chained = self.run_head(tokens, states, mistake)
                logits = self.model.lm_head(state)
                tokens.append(int(logits.argmax()))
                states = torch.cat([states, chained[None]])
                yield [tokens[-1], float(logits.max()), float(logits.logsumexp(0)), *state.tolist()]
                first_guess = tokens[len(text)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    arrays: dict[str, Any] = {}
    try:
        for name, build in CASES.items():
            with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
                reference = Reference(build(), Path(scratch))
                arrays[name] = np.array(list(reference.guesses()), "f4")
                arrays[f"{name} mistaken"] = np.array(
                    [[row[1] for row in reference.guesses(mistake)] for mistake in MISTAKES], "f4"
                )
    except OSError as error:
        parser.exit(1, f"{error}\n")
    np.savez(FIXTURE, **arrays)


if __name__ == "__main__":
    main()
