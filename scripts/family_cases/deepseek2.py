"""Latent attention: DeepSeek V2 and V3, Kimi K2, GLM-4.7-Flash, and GLM-5 with its indexer."""

from typing import Any

from checkpoints import Checkpoint, Json, Shapes, linear

from .narrow import narrowed
from .parts import (
    EXPERT_FFN,
    FFN,
    HEADS,
    WIDTH,
    Case,
    decoder,
    layer_norms,
    mixture,
    norms,
    seeded,
    settings,
    with_nextn_copies,
    within,
)

FP8 = r"(?<!eh)_proj(_with_mqa)?\.weight"
SIZES = {"num_key_value_heads": HEADS, "q_lora_rank": 64, "kv_lora_rank": 96}
SIZES |= {"qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 64}
SIZES |= {"intermediate_size": FFN, "moe_intermediate_size": EXPERT_FFN, "n_shared_experts": 1}
SIZES |= {"n_routed_experts": 12, "num_experts_per_tok": 3, "first_k_dense_replace": 1}
SIZES |= {"n_group": 1, "topk_group": 1}
INDEXER = {"index_n_heads": 16, "index_head_dim": 64, "index_topk": 32}
SIGMOID: Json = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "norm_topk_prob": True}


def latent(config: Json) -> Shapes:
    rank, query_rank = config["kv_lora_rank"], config["q_lora_rank"]
    plain, rotary, value = (config[f"{part}_head_dim"] for part in ("qk_nope", "qk_rope", "v"))
    if query_rank:
        yield from linear("q_a_proj", query_rank, WIDTH)
        yield from norms(query_rank, "q_a_layernorm")
        yield from linear("q_b_proj", HEADS * (plain + rotary), query_rank)
    else:
        yield from linear("q_proj", HEADS * (plain + rotary), WIDTH)
    yield from linear("kv_a_proj_with_mqa", rank + rotary, WIDTH)
    yield from norms(rank, "kv_a_layernorm")
    yield from linear("kv_b_proj", HEADS * (plain + value), rank)
    yield from linear("o_proj", WIDTH, HEADS * value)


def indexer(config: Json) -> Shapes:
    n_heads, size = config["index_n_heads"], config["index_head_dim"]
    yield from linear("wq_b", n_heads * size, config["q_lora_rank"])
    yield from linear("wk", size, WIDTH)
    yield from ((f"k_norm.{part}", (size,)) for part in ("weight", "bias"))
    yield from linear("weights_proj", n_heads, WIDTH)


def layer_shapes(config: Json, layer: int) -> Shapes:
    yield from layer_norms()
    yield from within("self_attn", latent(config))
    if "indexer_types" in config and [*config["indexer_types"], "full"][layer] == "full":
        yield from within("self_attn.indexer", indexer(config))
    yield from mixture(config, layer)


def checkpoint(model_type: str, seed: int, **changes: Any) -> Checkpoint:
    config = settings(model_type, **SIZES, rope_theta=10000.0) | changes
    return Checkpoint(config, seeded(decoder(config, layer_shapes), seed=seed))


def yarn(mscale: float, **changes: Any) -> Json:
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    scaling |= {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": mscale, "mscale_all_dim": mscale}
    return scaling | changes


def v2_lite(seed: int = 2, **changes: Any) -> Checkpoint:
    router = {"scoring_func": "softmax", "topk_method": "greedy", "norm_topk_prob": False}
    router |= {"n_shared_experts": 2, "q_lora_rank": None, "rope_scaling": yarn(0.707)}
    return checkpoint("deepseek_v2", seed, **router | changes)


def v2() -> Checkpoint:
    """llama.cpp ranks groups as V3 does, not by their best expert, and ignores YaRN's betas."""
    groups: Json = {"topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2}
    scaling = yarn(0.707, beta_fast=4.0, beta_slow=0.25)
    return v2_lite(1, q_lora_rank=64, routed_scaling_factor=4.0, rope_scaling=scaling, **groups)


def v3() -> Checkpoint:
    router = SIGMOID | {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}
    model = checkpoint(
        "deepseek_v3", 1, rope_scaling=yarn(1.0), num_nextn_predict_layers=1, **router
    )
    return narrowed(with_nextn_copies(model), FP8)


def kimi_k2() -> Checkpoint:
    router = SIGMOID | {"routed_scaling_factor": 2.827, "architectures": ["DeepseekV3ForCausalLM"]}
    model = checkpoint("kimi_k2", 1, rope_scaling=yarn(1.0), num_nextn_predict_layers=0, **router)
    return narrowed(model, FP8)


def glm4_flash() -> Checkpoint:
    """Its config does not say that the scores are sigmoids."""
    router: Json = {"norm_topk_prob": True, "routed_scaling_factor": 1.8}
    return checkpoint("glm4_moe_lite", 1, num_nextn_predict_layers=1, **router)


def glm_dsa() -> Checkpoint:
    """Layers 2, 3 and 5 reuse a selection. llama.cpp needs half of an index key to rotate."""
    kinds = ["full", "full", "shared", "shared", "full", "shared"]
    layers = {"num_hidden_layers": 6, "indexer_types": kinds, "num_nextn_predict_layers": 1}
    layers["qk_rope_head_dim"] = 32
    return checkpoint("glm_moe_dsa", 8, routed_scaling_factor=2.5, **SIGMOID | INDEXER | layers)


CASES = {
    "deepseek-v2-lite": Case(v2_lite),
    "deepseek-v2": Case(v2, llama_cpp_bound=None),
    "deepseek-v3": Case(v3, llama_cpp="newer"),
    "kimi-k2": Case(kimi_k2),
    "glm4-flash": Case(glm4_flash, llama_cpp="newer"),
    "glm-dsa": Case(glm_dsa, llama_cpp="newer"),
}
