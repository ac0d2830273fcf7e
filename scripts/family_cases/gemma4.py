"""Gemma 4: as the 31B, the 26B-A4B and the E2B."""

from typing import Any

from checkpoints import VOCAB, Checkpoint, Json, Shapes, linear
from convert_cases import TABLE_BOUND

from .parts import (
    EXPERT_FFN,
    FFN,
    HEADS,
    WIDTH,
    Case,
    decoder,
    ffn,
    layer_norms,
    multimodal,
    norms,
    seeded,
    settings,
    within,
)

SPREADS = [
    (r"embed_tokens", 0, 0.18),  # it is scaled on the way in, and is the output matrix too
    (r"q_norm", 0.25, 0.125),  # nothing else scales the scores
    (r"layer_scalar", 0.75, 0.2),
    (r"router\.scale", 10, 5),
    (r"per_expert_scale", 1, 0.5),
]
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 8}
VISION |= {"num_attention_heads": 1, "num_key_value_heads": 1, "position_embedding_size": 4}


def attention(config: Json, is_full: bool) -> Shapes:
    """As in the published checkpoints, a layer that shares a cache has keys and values too."""
    size = config["global_head_dim" if is_full else "head_dim"]
    keys_are_values = is_full and config["attention_k_eq_v"]
    n_kv_heads = config["num_global_key_value_heads" if keys_are_values else "num_key_value_heads"]
    yield from linear("q_proj", HEADS * size, WIDTH)
    for part in "k" if keys_are_values else "kv":
        yield from linear(f"{part}_proj", n_kv_heads * size, WIDTH)
    yield from linear("o_proj", WIDTH, HEADS * size)
    yield from norms(size, "q_norm", "k_norm")


def experts(n_experts: int) -> Shapes:
    yield from linear("router.proj", n_experts, WIDTH)
    yield "router.scale", (WIDTH,)
    yield "router.per_expert_scale", (n_experts,)
    yield "experts.gate_up_proj", (n_experts, 2 * EXPERT_FFN, WIDTH)
    yield "experts.down_proj", (n_experts, WIDTH, EXPERT_FFN)
    yield from norms(WIDTH, "post_feedforward_layernorm_1", "post_feedforward_layernorm_2")
    yield from norms(WIDTH, "pre_feedforward_layernorm_2")


def layer_shapes(config: Json, layer: int) -> Shapes:
    is_sharing = layer >= config["num_hidden_layers"] - config["num_kv_shared_layers"]
    is_full = config["layer_types"][layer] == "full_attention"
    yield from within("self_attn", attention(config, is_full))
    yield from layer_norms()
    yield from norms(WIDTH, "pre_feedforward_layernorm", "post_feedforward_layernorm")
    yield from ffn("mlp", 2 * FFN if is_sharing and config["use_double_wide_mlp"] else FFN)
    yield "layer_scalar", (1,)
    if config["enable_moe_block"]:
        yield from experts(config["num_experts"])
    if size := config["hidden_size_per_layer_input"]:
        yield from linear("per_layer_input_gate", size, WIDTH)
        yield from linear("per_layer_projection", WIDTH, size)
        yield from norms(WIDTH, "post_per_layer_input_norm")


def shapes(config: Json) -> Shapes:
    yield from decoder(config, layer_shapes)
    if size := config["hidden_size_per_layer_input"]:
        all_inputs = config["num_hidden_layers"] * size
        yield from linear("model.embed_tokens_per_layer", VOCAB, all_inputs)
        yield from linear("model.per_layer_model_projection", all_inputs, WIDTH)
        yield from norms(size, "model.per_layer_projection_norm")


def gemma4(kinds: str = "ssfsf", seed: int = 1, **changes: Any) -> Checkpoint:
    full = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 20000.0}
    config = settings(
        "gemma4_text",
        num_hidden_layers=len(kinds),
        layer_types=[{"s": "sliding_attention", "f": "full_attention"}[kind] for kind in kinds],
        sliding_window=48,
        intermediate_size=FFN,
        head_dim=32,
        global_head_dim=64,
        num_key_value_heads=6,
        num_global_key_value_heads=3,
        attention_k_eq_v=True,
        num_kv_shared_layers=0,
        use_double_wide_mlp=False,
        enable_moe_block=False,
        hidden_size_per_layer_input=0,
        vocab_size_per_layer_input=VOCAB,
        final_logit_softcapping=5.0,
        tie_word_embeddings=True,
        rope_parameters={
            "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
            "full_attention": full,
        },
    )
    config |= changes
    return Checkpoint(config, seeded(shapes(config), SPREADS, seed))


def with_images(model: Checkpoint) -> Checkpoint:
    model.config["use_bidirectional_attention"] = "vision"
    return multimodal(model, "gemma4", VISION, "model.vision_tower.std_table")


def mixture() -> Checkpoint:
    sizes: Json = {"num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": EXPERT_FFN}
    return with_images(gemma4("sfsf", seed=6, enable_moe_block=True, **sizes))


def small() -> Checkpoint:
    """Layers 4 and 5 read the caches of layers 2 and 3."""
    heads: Json = {"num_key_value_heads": 3, "num_global_key_value_heads": None}
    heads |= {"attention_k_eq_v": False, "num_kv_shared_layers": 2, "use_double_wide_mlp": True}
    return with_images(gemma4("sfsfsf", hidden_size_per_layer_input=32, **heads))


CASES = {
    "gemma4": Case(gemma4, llama_cpp_bound=TABLE_BOUND),
    "gemma4-moe": Case(mixture, llama_cpp_bound=TABLE_BOUND),
    "gemma4-e2b": Case(
        small, llama_cpp_bound=TABLE_BOUND, renamings=[(r".*layers\.[45]\.self_attn\.[kv]_.*", "")]
    ),
}
