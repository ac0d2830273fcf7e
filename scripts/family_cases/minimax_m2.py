"""MiniMax-M2, in FP8. Its config claims layers for drafts that it does not have."""

from checkpoints import Checkpoint, Json, Shapes, linear

from .narrow import narrowed
from .parts import (
    EXPERT_FFN,
    HEAD_SIZE,
    HEADS,
    KV_HEADS,
    WIDTH,
    Case,
    attention,
    decoder,
    ffn,
    layer_norms,
    norms,
    seeded,
    settings,
)


def layer_shapes(config: Json, _layer: int) -> Shapes:
    n_experts = config["num_local_experts"]
    yield from layer_norms()
    yield from attention()
    yield from norms(HEADS * HEAD_SIZE, "self_attn.q_norm")
    yield from norms(KV_HEADS * HEAD_SIZE, "self_attn.k_norm")
    yield from linear("block_sparse_moe.gate", n_experts, WIDTH)
    yield "block_sparse_moe.e_score_correction_bias", (n_experts,)
    for expert in range(n_experts):
        yield from ffn(f"block_sparse_moe.experts.{expert}", EXPERT_FFN, "w1 w3 w2")


def minimax_m2() -> Checkpoint:
    config = settings(
        "minimax_m2",
        head_dim=HEAD_SIZE,
        rotary_dim=16,
        rope_theta=10000.0,
        intermediate_size=EXPERT_FFN,
        num_local_experts=8,
        num_experts_per_tok=3,
        scoring_func="sigmoid",
        use_mtp=True,
        num_mtp_modules=3,
    )
    model = Checkpoint(config, seeded(decoder(config, layer_shapes), seed=1))
    return narrowed(model, r"(_proj|\.w\d)\.weight")


CASES = {"minimax-m2": Case(minimax_m2, renamings=[("block_sparse_moe", "mlp")])}
