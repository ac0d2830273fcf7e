"""Latent attention: DeepSeek-V3 and Kimi K2, and GLM-5 with its indexer."""

from dataclasses import dataclass, replace
from typing import Any

from seeded.family import (
    SIGMOID,
    TINY_MIXTURE,
    Family,
    Tensors,
    indexer_settings,
    stacked,
    yarn_settings,
)
from seeded.mixes import Mix, matrix
from seeded.tensors import Tensor


@dataclass(frozen=True, kw_only=True)
class Latent(Family):
    """`head_size` is the latent's. It is cached with `rotated` more values."""

    kv_heads: int = 1
    head_size: int = 512
    rotated: int = 64
    query_rank: int
    plain_size: int  # of a head's query and key, beside the rotated part
    value_size: int
    shared_experts: int = 1
    groups: int = 1
    used_groups: int = 1
    routed_scale: float = 2.5
    index_heads: int = 0
    index_size: int = 128
    top_k: int = 2048

    def own_settings(self) -> dict[str, Any]:
        settings = self.router_settings(SIGMOID, self.routed_scale) | {
            "vocab_size": self.vocab,
            "attention.q_lora_rank": self.query_rank,
            "attention.kv_lora_rank": self.head_size,
            "attention.key_length": self.head_size + self.rotated,
            "attention.key_length_mla": self.plain_size + self.rotated,
            "attention.value_length_mla": self.value_size,
            "rope.dimension_count": self.rotated,
            "leading_dense_block_count": self.dense_layers,
            "expert_group_count": self.groups,
            "expert_group_used_count": self.used_groups,
        }
        if self.index_heads:
            settings |= indexer_settings(self.index_heads, self.index_size, self.top_k)
        return settings

    def latent_attention(self, mix: Mix) -> Tensors:
        latent, query_rows = self.head_size, self.heads * (self.plain_size + self.rotated)
        yield "attn_q_a.weight", matrix(self.query_rank, self.width, mix.usual)
        yield "attn_q_a_norm.weight", Tensor((self.query_rank,))
        yield "attn_q_b.weight", matrix(query_rows, self.query_rank, mix.usual)
        yield "attn_kv_a_mqa.weight", matrix(latent + self.rotated, self.width, mix.usual)
        yield "attn_kv_a_norm.weight", Tensor((latent,))
        keys = matrix(latent, self.plain_size, mix.usual)  # stored transposed
        yield "attn_k_b.weight", stacked(self.heads, replace(keys, gain=0.5))
        yield "attn_v_b.weight", stacked(self.heads, matrix(self.value_size, latent, mix.usual))
        yield "attn_output.weight", matrix(self.width, self.heads * self.value_size, mix.usual)

    def indexer(self, mix: Mix) -> Tensors:
        size = self.index_size
        yield "indexer.attn_q_b.weight", matrix(self.index_heads * size, self.query_rank, mix.usual)
        yield "indexer.attn_k.weight", matrix(size, self.width, mix.usual)
        yield "indexer.k_norm.weight", Tensor((size,))
        yield "indexer.k_norm.bias", Tensor((size,))
        yield "indexer.proj.weight", Tensor((self.index_heads, self.width))

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        yield from self.norms("attn_norm", "ffn_norm")
        yield from self.latent_attention(mix)
        if self.index_heads:
            yield from self.indexer(mix)
        yield from self.dense_or_biased_mixture(layer, mix)
        yield from self.nextn_tensors(layer, mix)


@dataclass(frozen=True, kw_only=True)
class DeepSeek2(Latent):
    arch = "deepseek2"
    rope_base: float
    yarn_factor: float

    def own_settings(self) -> dict[str, Any]:
        rope = {"rope.freq_base": self.rope_base, "rope.scaling.yarn_log_multiplier": 0.1}
        return super().own_settings() | rope | yarn_settings(self.yarn_factor, 4096)


@dataclass(frozen=True, kw_only=True)
class GlmDsa(Latent):
    arch = "glm-dsa"

    def own_settings(self) -> dict[str, Any]:
        return super().own_settings() | {"rope.freq_base": 1e6}


V3 = DeepSeek2(
    layers=61,
    dense_layers=3,
    width=7168,
    vocab=129280,
    context=163840,
    heads=128,
    query_rank=1536,
    plain_size=128,
    value_size=128,
    ffn=18432,
    experts=256,
    used_experts=8,
    expert_ffn=2048,
    groups=8,
    used_groups=4,
    rope_base=1e4,
    yarn_factor=40.0,
)
K2 = replace(
    V3,
    dense_layers=1,
    vocab=163840,
    context=131072,
    heads=64,
    experts=384,
    groups=1,
    used_groups=1,
    routed_scale=2.827,
    rope_base=5e4,
    yarn_factor=32.0,
)
GLM5 = GlmDsa(
    layers=78,
    dense_layers=3,
    nextn=True,
    width=6144,
    vocab=154880,
    context=202752,
    epsilon=1e-5,
    heads=64,
    query_rank=2048,
    plain_size=192,
    value_size=256,
    ffn=12288,
    experts=256,
    used_experts=8,
    expert_ffn=2048,
    index_heads=32,
)
TINY_LATENT: dict[str, Any] = TINY_MIXTURE | {"layers": 4, "dense_layers": 1, "nextn": False}
TINY_LATENT |= {"ffn": 512, "heads": 4, "query_rank": 256, "plain_size": 64, "value_size": 64}
SHAPES: dict[str, Family] = {
    "deepseek-v3": V3,
    "deepseek-v3-6l-32e": replace(V3, layers=6, dense_layers=1, experts=32),
    "kimi-k2": K2,
    "glm-5": GLM5,
    "tiny-deepseek2": replace(V3, **TINY_LATENT, groups=2, used_groups=1),
    "tiny-glm-dsa": replace(GLM5, **TINY_LATENT, top_k=32),
}
