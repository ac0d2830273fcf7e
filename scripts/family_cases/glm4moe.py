"""GLM-4.5 and its Air, which has no norms on its heads."""

from functools import partial
from typing import Any

from checkpoints import Checkpoint, Json, Shapes

from .parts import (
    EXPERT_FFN,
    FFN,
    HEAD_SIZE,
    Case,
    attention,
    decoder,
    layer_norms,
    mixture,
    norms,
    seeded,
    settings,
    with_nextn_copies,
)


def layer_shapes(config: Json, layer: int) -> Shapes:
    yield from layer_norms()
    yield from attention(has_biases=True)
    if config["use_qk_norm"]:
        yield from norms(HEAD_SIZE, "self_attn.q_norm", "self_attn.k_norm")
    yield from mixture(config, layer)


def glm4moe(seed: int = 1, **changes: Any) -> Checkpoint:
    config = settings(
        "glm4_moe",
        head_dim=HEAD_SIZE,
        partial_rotary_factor=0.5,
        rope_theta=10000.0,
        attention_bias=True,
        use_qk_norm=True,
        intermediate_size=FFN,
        moe_intermediate_size=EXPERT_FFN,
        first_k_dense_replace=1,
        n_routed_experts=8,
        n_shared_experts=1,
        num_experts_per_tok=3,
        n_group=1,
        topk_group=1,
        norm_topk_prob=True,
        routed_scaling_factor=2.5,
        num_nextn_predict_layers=1,
        rms_norm_eps=1e-5,
    )
    config |= changes
    return with_nextn_copies(Checkpoint(config, seeded(decoder(config, layer_shapes), seed=seed)))


CASES = {
    "glm4moe": Case(glm4moe),
    "glm4moe-air": Case(partial(glm4moe, 1, use_qk_norm=False, routed_scaling_factor=1.0)),
}
