"""DeepSeek-V4: a window and compressed rows, and experts from a table in the first layers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type

from seeded.family import (
    ROOT_OF_SOFTPLUS,
    TINY_MIXTURE,
    Family,
    Tensors,
    indexer_settings,
    yarn_settings,
)
from seeded.mixes import Mix, matrix
from seeded.streams import STREAMS, layer_stream_mixers, stream_mixer, stream_settings
from seeded.tensors import Stream, Tensor

INDEXED_RATIO = 4


@dataclass(frozen=True, kw_only=True)
class DeepSeek4(Family):
    arch = "deepseek4"
    kv_heads: int = 1
    head_size: int = 512
    shared_experts: int = 1
    query_rank: int
    output_groups: int
    output_rank: int
    window: int = 128
    window_layers: int = 2  # that come first and compress nothing
    hash_layers: int = 3
    index_heads: int = 64
    index_size: int = 128
    top_k: int = 512

    def ratio(self, layer: int) -> int:
        if not self.window_layers <= layer < self.layers:
            return 0
        return 128 if layer % 2 else INDEXED_RATIO

    def own_settings(self) -> dict[str, Any]:
        return {
            **self.router_settings(ROOT_OF_SOFTPLUS, 1.5),
            **indexer_settings(self.index_heads, self.index_size, self.top_k),
            **yarn_settings(16.0, 65536),
            **stream_settings(self),
            "embedding_length_out": STREAMS * self.width,
            "attention.q_lora_rank": self.query_rank,
            "attention.sliding_window": self.window,
            "attention.output_group_count": self.output_groups,
            "attention.output_lora_rank": self.output_rank,
            "attention.compress_ratios": [self.ratio(layer) for layer in range(self.layers + 1)],
            "attention.compress_rope_freq_base": 1.6e5,
            "rope.dimension_count": 64,
            "rope.freq_base": 1e4,
            "hash_layer_count": self.hash_layers,
        }

    def final_norm(self, mix: Mix) -> Tensors:
        yield from stream_mixer(self, "output_hc", STREAMS, 1)
        yield from super().final_norm(mix)

    def compressor(self, name: str, size: int, ratio: int, mix: Mix) -> Tensors:
        rows = 2 * size if ratio == INDEXED_RATIO else size
        yield f"{name}_kv.weight", matrix(rows, self.width, mix.usual)
        yield f"{name}_gate.weight", matrix(rows, self.width, mix.usual)
        yield f"{name}_ape.weight", Tensor((ratio, rows), gain=16)
        yield f"{name}_norm.weight", Tensor((size,))

    def attention(self, ratio: int, mix: Mix) -> Tensors:
        rows, ranks = self.heads * self.head_size, self.output_groups * self.output_rank
        yield "attn_sinks.weight", Tensor((self.heads,), gain=20)
        yield "attn_q_a.weight", matrix(self.query_rank, self.width, mix.usual)
        yield "attn_q_a_norm.weight", Tensor((self.query_rank,))
        yield "attn_q_b.weight", matrix(rows, self.query_rank, mix.usual)
        yield "attn_kv.weight", matrix(self.head_size, self.width, mix.usual)
        yield "attn_kv_a_norm.weight", Tensor((self.head_size,))
        yield "attn_output_a.weight", matrix(ranks, rows // self.output_groups, mix.usual)
        yield "attn_output_b.weight", matrix(self.width, ranks, mix.usual)
        if ratio:
            yield from self.compressor("attn_compressor", self.head_size, ratio, mix)
        if ratio == INDEXED_RATIO:
            index_rows = self.index_heads * self.index_size
            yield "indexer.attn_q_b.weight", matrix(index_rows, self.query_rank, mix.usual)
            yield "indexer.proj.weight", matrix(self.index_heads, self.width, mix.usual)
            yield from self.compressor("indexer_compressor", self.index_size, ratio, mix)

    def expert_table(self, layer: int) -> Tensor:
        """A token's experts all differ, as each lies a random step beyond the one before."""
        dims = (self.vocab, self.used_experts)
        numbers = Stream(layer, "experts").octets(4 * dims[0] * dims[1]).view("<u4").reshape(dims)
        steps = 1 + numbers % (self.experts // self.used_experts)
        steps[:, 0] = numbers[:, 0] % self.experts
        ids = np.cumsum(steps, axis=1) % self.experts
        return Tensor(dims, Type.I32, data=ids.astype("<i4").tobytes())

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        yield from layer_stream_mixers(self)
        yield from self.norms("attn_norm", "ffn_norm")
        yield from self.attention(self.ratio(layer), mix)
        yield from self.mixture(mix)
        if layer < self.hash_layers:
            yield "ffn_gate_tid2eid.weight", self.expert_table(layer)
        else:
            yield from self.router_bias()
        yield from self.nextn_tensors(layer, mix)


FLASH = DeepSeek4(
    layers=43,
    width=4096,
    vocab=129280,
    context=1048576,
    heads=64,
    query_rank=1024,
    output_groups=8,
    output_rank=1024,
    experts=256,
    used_experts=6,
    expert_ffn=2048,
)
SHAPES: dict[str, Family] = {
    "deepseek-v4-flash": FLASH,
    "deepseek-v4-flash-8l-40e": replace(FLASH, layers=8, experts=40),
    "tiny-deepseek4": replace(
        FLASH,
        **TINY_MIXTURE,
        layers=4,
        window_layers=1,
        hash_layers=1,
        heads=4,
        query_rank=256,
        output_groups=2,
        output_rank=128,
        window=24,
        index_heads=16,
        top_k=8,
    ),
}
