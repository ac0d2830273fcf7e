#!/usr/bin/env python3
"""Record the guesses of the nextn heads in family_heads.py.

    scripts/record_family_heads.py

transformers does not run these heads. So this loads each as one more layer of its model, with the
head's final norm or mixer, and replaces that layer's input. Needs torch, transformers 5 and
accelerate. See docs/internals/testing.md.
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
from checkpoints import Checkpoint, Weights
from family_cases import CASES
from family_cases.narrow import widened
from family_cases.parts import WIDTH, trunk
from family_heads import DEPTH, FIXTURE, N_TOKENS, NAMES, prompt
from record_convert import require, torch, transformers
from record_families import SMALLEST_MARGIN, load, watching_choices

STREAMED = ("qwen4exp", "deepseek4")  # their heads read and hand on all streams
LAYER_LISTS = {"indexer_types": "full", "mlp_layer_types": "sparse"}
JOINT = r"\.(enorm|hnorm|e?h_proj|e_proj|pre_fc_norm_\w+|fc_embedding|fc_hidden)\.weight$"


def with_the_head_last(model: Checkpoint, has_own_mixer: bool) -> Checkpoint:
    """The head is its last layer, and the head's final norm or mixer replaces its own."""
    config = copy.deepcopy(model.config)
    text = config.get("text_config", config)
    last = text["num_hidden_layers"]
    text["num_hidden_layers"] += 1
    attending = [kind for kind in text.get("layer_types", ()) if kind != "linear_attention"]
    for key, item in (LAYER_LISTS | {"layer_types": [*attending, None][0]}).items():
        if key in text:
            text[key].append(item)
    renamings = [
        (rf".*{JOINT}|.*layers\.{last}\.(embed_tokens|shared_head\.head).*", ""),
        (rf"layers\.{last}\.shared_head\.", ""),
        (r"^mtp\.0\.norm", "norm"),
        (r"^mtp\.0\.(hc_head.*)", r"\1" if has_own_mixer else ""),
        (r"^mtp\.0", f"layers.{last}"),
        (r"^mtp\.layers\.0", f"model.language_model.layers.{last}"),
        (r"^mtp", "model.language_model"),
    ]
    weights = trunk(model).weights
    for name in sorted(model.weights.keys() - weights.keys()):
        new_name = name
        for pattern, replacement in renamings:
            new_name = re.sub(pattern, replacement, new_name)
        weights[new_name] = model.weights[name]
    weights.pop("", None)
    for name in [name for name in weights if re.search(r"layers\.0\.hc_", name)]:
        weights.setdefault(name.replace("layers.0", f"layers.{last}"), weights[name])
    return replace(model, config=config, weights=weights)


def one_stream(streams: Any) -> tuple[Any, Any, Any]:
    """In place of a hyper-connection, this makes a plain residual addition."""
    ones = torch.ones_like(streams[..., :1])
    return ones[..., 0], ones, streams[:, :, 0]


def stack_of(loaded: Any) -> Any:
    return getattr(loaded.model, "language_model", loaded.model)


def run(stack: Any, tokens: list[int]) -> tuple[Any, Any]:
    """The final states, and the last layer's results."""
    results = []
    hook = stack.layers[-1].register_forward_hook(
        lambda _, __, made: results.append(made[0] if isinstance(made, tuple) else made)
    )
    final = stack(input_ids=torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
    hook.remove()
    return final, results[0][0].flatten(1)


class Reference:
    def __init__(self, name: str, has_own_mixer: bool, scratch: Path) -> None:
        model = widened(CASES[name].build())
        self.name, self.is_streamed = name, name in STREAMED
        self.epsilon = model.config.get("text_config", model.config)["rms_norm_eps"]
        self.model = load(trunk(model), scratch / "model")
        self.head = stack_of(load(with_the_head_last(model, has_own_mixer), scratch / "head"))
        self.read_joint(model.weights)
        if name == "glm5-next":
            layer = self.head.layers[-1]
            layer.attn_hc.forward = layer.ffn_hc.forward = one_stream

    def read_joint(self, weights: Weights) -> None:
        parts = {m[1]: torch.tensor(w) for n, w in weights.items() if (m := re.search(JOINT, n))}
        if self.name == "qwen4exp":
            self.norms = [1 + parts[f"pre_fc_norm_{half}"] for half in ("embedding", "hidden")]
            self.matrices = parts["fc_embedding"], parts["fc_hidden"]
            return
        self.norms = [parts["enorm"], parts["hnorm"]]
        both = parts.get("eh_proj")
        self.matrices = (parts["e_proj"], parts["h_proj"]) if both is None else both.chunk(2, 1)

    def run_head(self, tokens: list[int], states: Any) -> tuple[Any, Any]:
        """For the last token: the logits, and what the next guess goes on from."""
        halves = self.head.embed_tokens(torch.tensor(tokens)), states
        rows: Any = 0
        for half, norm, matrix in zip(halves, self.norms, self.matrices, strict=True):
            streams = half.view(len(tokens), -1, WIDTH)
            normed = torch.nn.functional.rms_norm(streams, [WIDTH], eps=self.epsilon)
            rows = rows + (normed * norm.view(-1, WIDTH)) @ matrix.T
        rows = rows if self.name in ("deepseek4", "glm5-next") else rows.flatten(1)
        hook = self.head.layers[-1].register_forward_pre_hook(lambda *_: rows[None])
        final, streams = run(self.head, tokens)
        hook.remove()
        return self.model.lm_head(final[-1]), (streams if self.is_streamed else final)[-1]

    def guesses(self) -> Iterator[list[float]]:
        """As tests/e2e/nextn_driver.c prints them, as long as no first guess is right."""
        text, first_guess = prompt(self.name), None
        for n_generated in range(1, N_TOKENS):
            final, streams = run(stack_of(self.model), text)
            text.append(int(self.model.lm_head(final[-1]).argmax()))
            require(first_guess != text[-1], "a guess is right; change the prompt")
            states = streams if self.is_streamed else final
            states, tokens = torch.cat([torch.zeros_like(states[:1]), states]), list(text)
            for _ in range(min(DEPTH, N_TOKENS - n_generated - 1)):
                logits, state = self.run_head(tokens, states)
                tokens.append(int(logits.argmax()))
                states = torch.cat([states, state[None]])
                yield [tokens[-1], float(logits.max()), float(logits.logsumexp(0)), *state.tolist()]
                first_guess = tokens[len(text)]


def record(name: str, has_own_mixer: bool = True) -> Any:
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad(), watching_choices() as margins:
        rows = np.array(list(Reference(name, has_own_mixer, Path(scratch)).guesses()), "f4")
    require(min(margins) > SMALLEST_MARGIN, f"{name} has a choice that rounding could change")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        arrays = {name: record(name) for name in NAMES}
        arrays["deepseek4 with the model's mixer"] = record("deepseek4", has_own_mixer=False)
    except OSError as error:
        parser.exit(1, f"{error}\n")
    np.savez(FIXTURE, **arrays)


if __name__ == "__main__":
    main()
