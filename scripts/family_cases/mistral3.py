"""Ministral 3, alone and as published: in FP8, inside a multimodal model."""

from dataclasses import replace
from typing import Any

import numpy as np
from checkpoints import Checkpoint, Json, Shapes

from .narrow import narrowed
from .parts import FFN, HEAD_SIZE, Case, attention, decoder, ffn, layer_norms, seeded, settings

VISION = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "head_dim": 8}
VISION |= {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8, "patch_size": 4}


def layer_shapes(_config: Json, _layer: int) -> Shapes:
    yield from layer_norms()
    yield from attention()
    yield from ffn("mlp", FFN)


def mistral3(is_tied: bool = False, **scaling: Any) -> Checkpoint:
    """The queries grow at every 64th position."""
    rope = {"rope_type": "yarn", "rope_theta": 10000.0, "factor": 8.0, "beta_fast": 32.0}
    rope |= {"beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
    config = settings(
        "ministral3",
        head_dim=HEAD_SIZE,
        intermediate_size=FFN,
        rope_parameters=rope | {"original_max_position_embeddings": 64} | scaling,
        tie_word_embeddings=is_tied,
        rms_norm_eps=1e-5,
    )
    spreads = [("embed_tokens", 0, 0.18)] if is_tied else []
    return Checkpoint(config, seeded(decoder(config, layer_shapes), spreads))


def with_images() -> Checkpoint:
    """YaRN scales its cosines and sines."""
    model = mistral3(is_tied=True, mscale_all_dim=0.5)
    config = {"model_type": "mistral3", "text_config": model.config, "vision_config": VISION}
    weights = {f"language_model.{name}": weight for name, weight in model.weights.items()}
    weights["vision_tower.ln_pre.weight"] = np.ones(8, "f4")
    return narrowed(replace(model, config=config, weights=weights), r"_proj\.weight", "matrix")


CASES = {
    "mistral3": Case(mistral3),
    "mistral3-multimodal": Case(
        with_images, renamings=[(r"language_model\.model", "model.language_model")]
    ),
}
