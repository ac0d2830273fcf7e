"""GLM-5.3-Flash: delta nets that decay by channel, and latent attention to pools of keys."""

from dataclasses import dataclass, replace
from typing import Any

from seeded.families.deepseek2 import TINY_LATENT, Latent
from seeded.family import Family, Tensors
from seeded.mixes import Mix, matrix
from seeded.streams import layer_stream_mixers, stream_settings
from seeded.tensors import Tensor

INTERVAL, POOL_TOKENS, TAPS = 4, 4, 4


@dataclass(frozen=True, kw_only=True)
class Glm5Next(Latent):
    arch = "glm5-next"
    rotated: int = 0
    state_size: int = 128

    def attends(self, layer: int) -> bool:
        return layer == self.layers or (layer + 1) % INTERVAL == 0

    def own_settings(self) -> dict[str, Any]:
        return {
            **super().own_settings(),
            **stream_settings(self),
            "attention.head_count_kv": [int(self.attends(layer)) for layer in range(self.blocks)],
            "attention.layer_norm_epsilon": 1e-6,
            "attention.indexer.kpool": POOL_TOKENS,
            "attention.indexer.types": [True] * self.layers,
            "ssm.conv_kernel": TAPS,
            "kda.head_dim": self.state_size,
            "kda.gate_lower_bound": -5.0,
            "expert_shared_feed_forward_length": self.shared_experts * self.expert_ffn,
        }

    def delta_net(self, mix: Mix) -> Tensors:
        """A typical channel of the state loses 2% a token."""
        size, rows = self.state_size, self.heads * self.state_size
        for part in "qkv":
            kind = mix.sensitive if part == "v" else mix.usual
            yield f"attn_{part}.weight", matrix(rows, self.width, kind)
            yield f"ssm_conv1d_{part}.weight", Tensor((1, rows, 1, TAPS))
        for part in "fg":
            yield f"ssm_{part}_a.weight", matrix(size, self.width, mix.usual)
            yield f"ssm_{part}_b.weight", matrix(rows, size, mix.usual)
        yield "ssm_beta.weight", matrix(self.heads, self.width, mix.usual)
        yield "ssm_a", Tensor((self.heads,), centre=-1.0)
        yield "ssm_dt.bias", Tensor((rows,), gain=5, centre=-5.5)
        yield "ssm_norm.weight", Tensor((size,))
        yield "attn_output.weight", matrix(self.width, rows, mix.usual)

    def indexer(self, mix: Mix) -> Tensors:
        yield from super().indexer(mix)
        yield "indexer_compressor_gate.weight", Tensor((self.index_size, self.width))
        yield "indexer_compressor_ape.weight", Tensor((POOL_TOKENS, self.index_size), gain=8)

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        if layer < self.layers:
            yield from layer_stream_mixers(self)
        if self.attends(layer):
            yield from super().layer_tensors(layer, mix)
        else:
            yield from self.norms("attn_norm", "ffn_norm")
            yield from self.delta_net(mix)
            yield from self.dense_or_biased_mixture(layer, mix)


FLASH = Glm5Next(
    layers=45,
    dense_layers=3,
    nextn=True,
    width=4096,
    vocab=154880,
    context=1048576,
    epsilon=1e-5,
    heads=64,
    query_rank=1536,
    plain_size=256,
    value_size=256,
    ffn=12288,
    experts=288,
    used_experts=8,
    expert_ffn=2048,
    index_heads=32,
)
SHAPES: dict[str, Family] = {
    "glm-5.3-flash": FLASH,
    "glm-5.3-flash-8l-48e": replace(FLASH, layers=8, dense_layers=1, experts=48, nextn=False),
    "tiny-glm5-next": replace(FLASH, **TINY_LATENT, state_size=64, index_heads=16, top_k=32),
}
