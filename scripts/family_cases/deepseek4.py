"""DeepSeek V4, in floats, and as published: in FP8, with experts in FP4."""

import numpy as np
from checkpoints import VOCAB, Checkpoint, Json, Shapes, Weights, linear
from convert_cases import MXFP4_BOUND
from make_model import Stream

from .narrow import narrowed
from .parts import EXPERT_FFN, HEADS, WIDTH, Case, ffn, norms, seeded, settings, within

SIZE, QUERY_RANK, GROUPS, GROUP_RANK = 64, 64, 3, 32
N_EXPERTS, N_USED, N_HASH_LAYERS = 8, 3, 2

STREAM_SPREADS = [(r"hc_\w+_scale", 1, 0.5), (r"hc_\w+_base|ape$", 0, 1)]
SPREADS = [*STREAM_SPREADS, ("attn_sink", 2, 2)]
RENAMINGS = [
    (r"^head", "lm_head"),
    (r"^embed", "embed_tokens"),
    (r"^(?!lm_head)", "model."),
    (r"hc_head_", "hc_head.hc_"),
    (r"hc_(attn|ffn)_", r"\1_hc."),
    (r"\.attn_norm", ".input_layernorm"),
    (r"\.ffn_norm", ".post_attention_layernorm"),
    (r"\.attn\.", ".self_attn."),
    (r"\.ffn\.", ".mlp."),
    (r"compressor\.norm", "compressor.kv_norm"),
    (r"indexer\.(compressor\.)?", "compressor.indexer."),
    (r"weights_proj", "scorer.weights_proj"),
    (r"\.w(q_a|q_b|kv|gate|o_a|o_b)\.", r".\1_proj."),
    (r"attn_sink", "sinks"),
    (r"q_norm", "q_a_norm"),
    (r"ape$", "position_bias"),
    (r"gate\.bias", "gate.e_score_correction_bias"),
    (r"shared_experts\.w1", "shared_experts.gate_proj"),
    (r"shared_experts\.w2", "shared_experts.down_proj"),
    (r"shared_experts\.w3", "shared_experts.up_proj"),
]


def mixer(name: str, n_outputs: int = 24, n_scales: int = 3) -> Shapes:
    yield f"hc_{name}_fn", (n_outputs, 4 * WIDTH)
    yield f"hc_{name}_base", (n_outputs,)
    yield f"hc_{name}_scale", (n_scales,)


def compressor(ratio: int, size: int) -> Shapes:
    n_outputs = 2 * size if ratio == 4 else size
    yield from linear("compressor.wkv", n_outputs, WIDTH)
    yield from linear("compressor.wgate", n_outputs, WIDTH)
    yield "compressor.ape", (ratio, n_outputs)
    yield from norms(size, "compressor.norm")


def attention(config: Json, ratio: int) -> Shapes:
    yield "attn_sink", (HEADS,)
    yield from linear("wq_a", QUERY_RANK, WIDTH)
    yield from norms(QUERY_RANK, "q_norm")
    yield from linear("wq_b", HEADS * SIZE, QUERY_RANK)
    yield from linear("wkv", SIZE, WIDTH)
    yield from norms(SIZE, "kv_norm")
    yield from linear("wo_a", GROUPS * GROUP_RANK, HEADS * SIZE // GROUPS)
    yield from linear("wo_b", WIDTH, GROUPS * GROUP_RANK)
    if ratio:
        yield from compressor(ratio, SIZE)
    if ratio == 4:
        n_heads, size = config["index_n_heads"], config["index_head_dim"]
        yield from linear("indexer.wq_b", n_heads * size, QUERY_RANK)
        yield from linear("indexer.weights_proj", n_heads, WIDTH)
        yield from within("indexer", compressor(ratio, size))


def layer_shapes(config: Json, layer: int) -> Shapes:
    yield from mixer("attn")
    yield from mixer("ffn")
    yield from norms(WIDTH, "attn_norm", "ffn_norm")
    yield from within("attn", attention(config, config["compress_ratios"][layer]))
    yield from linear("ffn.gate", N_EXPERTS, WIDTH)
    if layer >= N_HASH_LAYERS:
        yield "ffn.gate.bias", (N_EXPERTS,)
    for module in [*(f"experts.{expert}" for expert in range(N_EXPERTS)), "shared_experts"]:
        yield from ffn(f"ffn.{module}", EXPERT_FFN, "w1 w3 w2")


def shapes(config: Json) -> Shapes:
    n_layers = config["num_hidden_layers"]
    yield from linear("embed", VOCAB, WIDTH)
    yield from linear("head", VOCAB, WIDTH)
    yield from norms(WIDTH, "norm")
    yield from mixer("head", 4, 1)
    for layer in range(n_layers):
        yield from within(f"layers.{layer}", layer_shapes(config, layer))
    yield from within("mtp.0", layer_shapes(config, n_layers))
    yield from within("mtp.0", mixer("head", 4, 1))
    yield from within("mtp.0", norms(WIDTH, "enorm", "hnorm", "norm"))
    yield from linear("mtp.0.e_proj", WIDTH, WIDTH)
    yield from linear("mtp.0.h_proj", WIDTH, WIDTH)


def expert_tables() -> Weights:
    """A token's experts are all different."""
    tables = Weights()
    for layer in range(N_HASH_LAYERS):
        name = f"layers.{layer}.ffn.gate.tid2eid"
        ranks = Stream(1, name).octets(VOCAB * N_EXPERTS).reshape(VOCAB, N_EXPERTS)
        tables[name] = ranks.argsort(kind="stable")[:, :N_USED].astype(np.int64)
    return tables


def deepseek4() -> Checkpoint:
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    config = settings(
        "deepseek_v4",
        num_hidden_layers=5,
        compress_ratios=[0, 4, 128, 4, 128, 0],
        num_key_value_heads=1,
        head_dim=SIZE,
        qk_rope_head_dim=16,
        q_lora_rank=QUERY_RANK,
        o_groups=GROUPS,
        o_lora_rank=GROUP_RANK,
        sliding_window=48,
        rope_theta=1000.0,
        compress_rope_theta=16000.0,
        rope_scaling=scaling | {"beta_fast": 32.0, "beta_slow": 1.0},
        index_n_heads=16,
        index_head_dim=64,
        index_topk=32,
        n_routed_experts=N_EXPERTS,
        num_experts_per_tok=N_USED,
        num_hash_layers=N_HASH_LAYERS,
        moe_intermediate_size=EXPERT_FFN,
        n_shared_experts=1,
        scoring_func="sqrtsoftplus",
        topk_method="noaux_tc",
        norm_topk_prob=True,
        routed_scaling_factor=1.5,
        swiglu_limit=1.5,
        hc_mult=4,
        hc_sinkhorn_iters=20,
        hc_eps=1e-6,
        num_nextn_predict_layers=1,
    )
    return Checkpoint(config, seeded(shapes(config), SPREADS, seed=2) | expert_tables())


def as_published() -> Checkpoint:
    fp8 = r"(\.w[qo]_[ab]|attn\.wkv|\.w\d|[eh]_proj)\.weight"
    model = narrowed(deepseek4(), fp8, "powers", fp4=r"\.experts\.")
    model.config["expert_dtype"] = "fp4"
    return model


CASES = {
    "deepseek4": Case(deepseek4, llama_cpp="newer", renamings=RENAMINGS),
    "deepseek4-fp4": Case(as_published, MXFP4_BOUND, "newer", MXFP4_BOUND, RENAMINGS),
}
