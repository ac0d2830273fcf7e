"""Qwen3.8-Flash-Next: Qwen3.5's layers with four streams, an indexer and a table of n-grams."""

import math
from dataclasses import dataclass, replace
from itertools import accumulate, count, islice
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type

from seeded import llama_like
from seeded.family import TINY_MIXTURE, Family, Tensors, indexer_settings
from seeded.mixes import Mix, matrix
from seeded.tensors import Tensor

STREAMS, BLOCK_TOKENS, INTERVAL = 4, 4, 4
NGRAM_LAYER, NGRAM_HEADS, NGRAM_TAPS = 1, 16, 4
MULTIPLIERS = (23703573157769, 20109073645365, 8052911324071)


def is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


@dataclass(frozen=True, kw_only=True)
class Qwen4Exp(Family):
    arch = "qwen4exp"
    shared_experts: int = 1
    key_heads: int
    value_heads: int
    state_size: int
    stream_rank: int
    ngram_rows: int  # each head's are the next prime
    index_heads: int = 4
    index_size: int = 128
    top_k: int = 2048

    def as_qwen35(self) -> llama_like.Shape:
        return replace(
            llama_like.SHAPES["qwen3.5-35b-a3b"],
            width=self.width,
            heads=self.heads,
            kv_heads=self.kv_heads,
            head_size=self.head_size,
            rotated=self.head_size // 4,
            key_heads=self.key_heads,
            value_heads=self.value_heads,
            state_size=self.state_size,
        )

    def attends(self, layer: int) -> bool:
        return layer == self.layers or (layer + 1) % INTERVAL == 0

    def head_rows(self) -> list[int]:
        return list(islice(filter(is_prime, count(self.ngram_rows)), NGRAM_HEADS))

    def own_settings(self) -> dict[str, Any]:
        rows = self.head_rows()
        return {
            **llama_like.hybrid_settings(self.as_qwen35()),
            **indexer_settings(self.index_heads, self.index_size, self.top_k),
            "rope.freq_base": 1e7,
            "rope.dimension_count": self.head_size // 4,
            "expert_shared_feed_forward_length": self.expert_ffn,
            "hyper_connection.count": STREAMS,
            "hyper_connection.low_rank": self.stream_rank,
            "attention.compress_ratios": [
                BLOCK_TOKENS * self.attends(layer) for layer in range(self.blocks)
            ],
            "embedding_length_per_layer_input": self.width // NGRAM_HEADS,
            "ple.layers": [NGRAM_LAYER],
            "ple.ngram_size": 3,
            "ple.heads_per_ngram": NGRAM_HEADS // 2,
            "ple.conv_kernel": NGRAM_TAPS,
            "ple.eos_token_id": 2,
            "ple.layer_multipliers": [np.uint64(number) for number in MULTIPLIERS],
            "ple.head_vocab_sizes": [np.uint64(number) for number in rows],
            "ple.head_offsets": [np.uint64(number) for number in accumulate(rows[:-1], initial=0)],
        }

    def mixer(self, name: str, mix: Mix) -> Tensors:
        yield f"{name}_norm.weight", Tensor((STREAMS * self.width,))
        yield f"{name}_down.weight", matrix(self.stream_rank, STREAMS * self.width, mix.usual)
        yield f"{name}_up.weight", matrix(STREAMS * self.width, self.stream_rank, mix.usual)

    def final_norm(self, mix: Mix) -> Tensors:
        yield from self.mixer("output_hc", mix)

    def outer_tensors(self, mix: Mix) -> Tensors:
        yield from super().outer_tensors(mix)
        rows, columns = -(-sum(self.head_rows()) // 128) * 128, self.width // NGRAM_HEADS
        table = replace(matrix(rows, columns, mix.usual), gain=math.sqrt(columns))
        yield "per_layer_token_embd.weight", table

    def indexer(self) -> Tensors:
        for part, heads in (("q", self.index_heads), ("k", 1)):
            rows = heads * self.index_size
            yield f"indexer.{part}_proj.weight", Tensor((rows, self.width), Type.BF16)
            yield f"indexer.{part}_norm.weight", Tensor((self.index_size,))

    def ngram_tensors(self, mix: Mix) -> Tensors:
        yield "ple_key.weight", matrix(STREAMS * self.width, self.width, mix.usual)
        yield "ple_value.weight", matrix(self.width, self.width, mix.usual)
        for name in ("key", "query", "conv"):
            yield f"ple_norm_{name}.weight", Tensor((STREAMS * self.width,))
        yield "ple_conv1d.weight", Tensor((STREAMS * self.width, NGRAM_TAPS))

    def nextn_tensors(self, layer: int, mix: Mix) -> Tensors:
        if layer == self.layers:
            yield "nextn.eh_proj.weight", matrix(self.width, 2 * self.width, mix.usual)
            yield from self.norms("nextn.enorm")
            yield "nextn.hnorm.weight", Tensor((STREAMS * self.width,))
            yield from self.mixer("nextn.hc_head", mix)

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        for name in ("hc_attn", "hc_ffn"):
            yield from self.mixer(name, mix)
            yield f"{name}_inject.weight", matrix(STREAMS, STREAMS * self.width, mix.usual)
        attends = self.attends(layer)
        block = llama_like.attention_tensors if attends else llama_like.delta_net_tensors
        for name, tensor in block(self.as_qwen35(), mix.usual, mix.sensitive):
            if name != "attn_norm.weight":
                yield name, tensor
        if attends:
            yield from self.indexer()
        if layer == NGRAM_LAYER:
            yield from self.ngram_tensors(mix)
        yield from self.mixture(mix)
        gain = 10 / math.sqrt(self.width)
        yield "ffn_gate_inp_shexp.weight", Tensor((self.width,), gain=gain, centre=0.0)
        yield from self.nextn_tensors(layer, mix)


FLASH = Qwen4Exp(
    layers=48,
    width=2560,
    vocab=248320,
    context=262144,
    heads=24,
    kv_heads=2,
    head_size=256,
    key_heads=16,
    value_heads=48,
    state_size=128,
    experts=512,
    used_experts=10,
    expert_ffn=640,
    stream_rank=320,
    ngram_rows=20_000_000,
)
WIDER: dict[str, Any] = {"width": 512}  # so that a row of the table is a whole block
SHAPES: dict[str, Family] = {
    "qwen3.8-flash-next": FLASH,
    "qwen3.8-flash-next-12l-128e": replace(FLASH, layers=12, experts=128, ngram_rows=20_000),
    "tiny-qwen4exp": replace(
        FLASH,
        **TINY_MIXTURE | WIDER,
        layers=4,
        heads=4,
        head_size=128,
        key_heads=4,
        value_heads=8,
        state_size=64,
        stream_rank=64,
        ngram_rows=100,
        top_k=32,
    ),
}
