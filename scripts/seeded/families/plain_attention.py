"""GLM-4.5, MiniMax-M2 and Ministral 3, whose attention has ordinary keys and values."""

from dataclasses import dataclass, replace
from typing import Any

from seeded.family import SIGMOID, TINY, TINY_MIXTURE, Family, Tensors, yarn_settings
from seeded.mixes import Mix, matrix
from seeded.tensors import Tensor


@dataclass(frozen=True, kw_only=True)
class Plain(Family):
    kv_heads: int = 8
    head_size: int = 128

    def rows(self, part: str) -> int:
        return self.head_size * (self.heads if part == "q" else self.kv_heads)

    def attention(self, mix: Mix) -> Tensors:
        yield from self.norms("attn_norm")
        for part in "qkv":
            kind = mix.sensitive if part == "v" else mix.usual
            yield f"attn_{part}.weight", matrix(self.rows(part), self.width, kind)
        yield "attn_output.weight", matrix(self.width, self.rows("q"), mix.usual)


@dataclass(frozen=True, kw_only=True)
class Glm4Moe(Plain):
    arch = "glm4moe"

    def own_settings(self) -> dict[str, Any]:
        return self.router_settings(SIGMOID, 1.0) | {
            "leading_dense_block_count": self.dense_layers,
            "rope.freq_base": 1e6,
            "rope.dimension_count": self.head_size // 2,
        }

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        yield from self.attention(mix)
        for part in "qkv":
            yield f"attn_{part}.bias", Tensor((self.rows(part),))
        yield from self.norms("post_attention_norm")
        yield from self.dense_or_biased_mixture(layer, mix)
        yield from self.nextn_tensors(layer, mix)


@dataclass(frozen=True, kw_only=True)
class MiniMaxM2(Plain):
    arch = "minimax-m2"

    def own_settings(self) -> dict[str, Any]:
        return {
            "feed_forward_length": self.expert_ffn,
            "expert_gating_func": SIGMOID,
            "rope.freq_base": 5e6,
            "rope.dimension_count": self.head_size // 2,
        }

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        yield from self.attention(mix)
        for part in "qk":
            yield f"attn_{part}_norm.weight", Tensor((self.rows(part),))
        yield from self.norms("ffn_norm")
        yield from self.dense_or_biased_mixture(layer, mix)


@dataclass(frozen=True, kw_only=True)
class Mistral3(Plain):
    arch = "mistral3"
    original_context: int

    def own_settings(self) -> dict[str, Any]:
        return yarn_settings(16.0, self.original_context) | {
            "vocab_size": self.vocab,
            "rope.freq_base": 1e6,
            "rope.dimension_count": self.head_size,
            "rope.scaling.yarn_beta_fast": 32.0,
            "rope.scaling.yarn_beta_slow": 1.0,
            "rope.scaling.yarn_log_multiplier": 1.0,
            "attention.temperature_scale": 0.1,
        }

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        yield from self.attention(mix)
        yield from self.norms("ffn_norm")
        yield from self.gated_ffn(self.ffn, mix)


AIR = Glm4Moe(
    layers=46,
    dense_layers=1,
    nextn=True,
    width=4096,
    vocab=151552,
    context=131072,
    epsilon=1e-5,
    heads=96,
    ffn=10944,
    experts=128,
    used_experts=8,
    expert_ffn=1408,
    shared_experts=1,
)
M2 = MiniMaxM2(
    layers=62,
    width=3072,
    vocab=200064,
    context=196608,
    heads=48,
    experts=256,
    used_experts=8,
    expert_ffn=1536,
)
MINISTRAL = Mistral3(
    layers=34,
    width=4096,
    vocab=131072,
    context=262144,
    original_context=16384,
    epsilon=1e-5,
    heads=32,
    ffn=14336,
)
SMALL: dict[str, Any] = {"layers": 4, "heads": 4, "kv_heads": 2, "nextn": False}
SHAPES: dict[str, Family] = {
    "glm-4.5-air": AIR,
    "minimax-m2": M2,
    "ministral3-8b": MINISTRAL,
    "tiny-glm4moe": replace(AIR, **TINY_MIXTURE | SMALL, ffn=512),
    "tiny-minimax-m2": replace(M2, **TINY_MIXTURE | SMALL),
    "tiny-mistral3": replace(MINISTRAL, **TINY | SMALL, ffn=768, original_context=64),
}
