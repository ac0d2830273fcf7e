"""GLM-5.3-Flash, in part in FP8."""

from checkpoints import Checkpoint, Json, Shapes, linear

from .deepseek2 import INDEXER, SIGMOID, SIZES, indexer, latent
from .deepseek4 import STREAM_SPREADS, mixer
from .narrow import narrowed
from .parts import (
    HEAD_SIZE,
    HEADS,
    WIDTH,
    Case,
    decoder,
    layer_norms,
    mixture,
    multimodal,
    norms,
    seeded,
    settings,
    within,
)

POOL = 4

# A state lasts for a few tokens in some channels, and for hundreds in others.
SPREADS = [*STREAM_SPREADS, ("A_log", 0, 0.5), ("dt_bias", -5, 2)]
RENAMINGS = [
    (r"self_attn\.(f_[ab]_proj|dt_bias|A_log)", r"self_attn.forget_gate.\1"),
    (r"hc_(attn|ffn)_", r"\1_hc."),
    (r"[qkv]_conv1d", "conv1d"),
]
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
VISION |= {"out_hidden_size": WIDTH, "projection_intermediate_size": 8}


def delta_net() -> Shapes:
    n_channels = HEADS * HEAD_SIZE
    for part in "qkv":
        yield from linear(f"{part}_proj", n_channels, WIDTH)
        yield f"{part}_conv1d.weight", (n_channels, 1, 4)
    for part in "fg":
        yield from linear(f"{part}_a_proj", HEAD_SIZE, WIDTH)
        yield from linear(f"{part}_b_proj", n_channels, HEAD_SIZE)
    yield from linear("b_proj", HEADS, WIDTH)
    yield "A_log", (HEADS,)
    yield "dt_bias", (n_channels,)
    yield from norms(HEAD_SIZE, "o_norm")
    yield from linear("o_proj", WIDTH, n_channels)


def layer_shapes(config: Json, layer: int) -> Shapes:
    is_nextn = layer == config["num_hidden_layers"]
    if not is_nextn:
        yield from mixer("attn")
        yield from mixer("ffn")
    yield from layer_norms()
    if is_nextn or config["layer_types"][layer] != "linear_attention":
        size = config["index_head_dim"]
        yield from within("self_attn", latent(config))
        yield from within("self_attn.indexer", indexer(config))
        yield "self_attn.indexer.index_kpool_compress_gate", (size, WIDTH)
        yield "self_attn.indexer.index_kpool_compress_ape", (POOL, size)
    else:
        yield from within("self_attn", delta_net())
    yield from mixture(config, layer)


def glm5_next() -> Checkpoint:
    kinds = ["linear_attention", "deepseek_sparse_attention"] * 2 + ["linear_attention"]
    delta = {"num_heads": HEADS, "head_dim": HEAD_SIZE, "short_conv_kernel_size": 4}
    config = settings(
        "glm5_next_text",
        **SIZES | INDEXER | SIGMOID | {"qk_rope_head_dim": 0},
        num_hidden_layers=5,
        layer_types=kinds,
        mlp_layer_types=["dense"] + ["sparse"] * 4,
        indexer_types=["full"] * 5,
        linear_attn_config=delta | {"gate_lower_bound": -5.0},
        index_kpool=POOL,
        index_kpool_always_select_tail=True,
        routed_scaling_factor=2.5,
        swiglu_limit=1.5,
        hc_mult=4,
        hc_sinkhorn_iters=20,
        hc_eps=1e-6,
        num_nextn_predict_layers=1,
        rms_norm_eps=1e-5,
    )
    model = Checkpoint(config, seeded(decoder(config, layer_shapes), SPREADS, seed=3))
    model = multimodal(model, "glm5_next", VISION, "model.visual.table")
    return narrowed(model, r"(gate|up|down|q_a|q_b)_proj\.weight")


CASES = {"glm5-next": Case(glm5_next, llama_cpp=None, renamings=RENAMINGS)}
