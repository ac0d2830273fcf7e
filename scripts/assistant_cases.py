"""Seeded assistants, which are Gemma 4's nextn heads, for the models of family_cases."""

from typing import Any

import nextn_cases
from checkpoints import Checkpoint
from family_cases import CASES, gemma4
from family_cases.parts import WIDTH, seeded
from numpy.typing import NDArray

FIXTURE = nextn_cases.FIXTURE.with_name("assistants.npz")
NAMES = ("gemma4", "gemma4-e2b")
MISTAKES = ("each guess moves on a position", "the window has one more key")
# The prompt outgrows the window, and the answer starts a page, for which a ring wraps round.
PROMPT, N_TOKENS, DEPTH = (3 * nextn_cases.PROMPT)[:120], 20, 3
OWN_WIDTH = 64


def of_two_minds(output: NDArray[Any]) -> NDArray[Any]:
    """An output matrix that mostly picks one of two tokens, so that some guesses are right."""
    result: NDArray[Any] = output / 16
    result[70], result[71] = output[70], -output[70]
    return result


def target(name: str) -> Checkpoint:
    model: Checkpoint = CASES[name].build()
    for config in (model.config, model.config.get("text_config", {})):
        config["tie_word_embeddings"] = False
    embedding = next(w for n, w in model.weights.items() if n.endswith("embed_tokens.weight"))
    model.weights["lm_head.weight"] = of_two_minds(embedding[::-1])
    return model


def assistant(name: str) -> Checkpoint:
    outer = CASES[name].build().config
    text = outer.get("text_config", outer) | {
        "num_hidden_layers": 3,
        "num_kv_shared_layers": 3,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "hidden_size": OWN_WIDTH,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "use_double_wide_mlp": False,
        "enable_moe_block": False,
        "use_bidirectional_attention": None,
    }
    shapes = {
        tensor: tuple(OWN_WIDTH if size == WIDTH else size for size in shape)
        for tensor, shape in gemma4.shapes(text)
        if ".k_" not in tensor and ".v_" not in tensor
    }
    shapes["pre_projection.weight"] = (OWN_WIDTH, 2 * WIDTH)
    shapes["post_projection.weight"] = (WIDTH, OWN_WIDTH)
    config = {
        "model_type": "gemma4_assistant",
        "text_config": text,
        "backbone_hidden_size": WIDTH,
        "tie_word_embeddings": True,
    }
    weights = seeded(iter(shapes.items()), gemma4.SPREADS, seed=2)
    weights["model.embed_tokens.weight"] = of_two_minds(weights["model.embed_tokens.weight"])
    return Checkpoint(config, weights)
