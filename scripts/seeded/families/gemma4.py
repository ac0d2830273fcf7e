"""Gemma 4: dense, with experts, or with an input for each layer."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type

from seeded.family import TINY, TINY_MIXTURE, Family, Tensors, near, stacked
from seeded.mixes import Mix, matrix
from seeded.tensors import Tensor


@dataclass(frozen=True, kw_only=True)
class Gemma4(Family):
    """`head_size` and `kv_heads` are those of the full layers."""

    arch = "gemma4"
    tied = True
    vocab: int = 262144
    head_size: int = 512
    window_head_size: int = 256
    window_kv_heads: int
    window: int
    period: int = 6  # the last layer of each is full
    keys_are_values: bool = True  # in full layers
    sharing_layers: int = 0
    layer_input: int = 0

    def is_windowed(self, layer: int) -> bool:
        return (layer + 1) % self.period != 0

    def own_settings(self) -> dict[str, Any]:
        pattern = [self.is_windowed(layer) for layer in range(self.layers)]
        kv_heads = [self.window_kv_heads if windowed else self.kv_heads for windowed in pattern]
        return {
            "attention.head_count_kv": kv_heads if len(set(kv_heads)) > 1 else kv_heads[0],
            "attention.key_length_swa": self.window_head_size,
            "attention.value_length_swa": self.window_head_size,
            "attention.sliding_window": self.window,
            "attention.sliding_window_pattern": pattern,
            "attention.shared_kv_layers": self.sharing_layers,
            "embedding_length_per_layer_input": self.layer_input,
            "rope.freq_base": 1e6,
            "rope.freq_base_swa": 1e4,
            "rope.dimension_count": self.head_size,
            "rope.dimension_count_swa": self.window_head_size,
            "final_logit_softcapping": 30.0,
        }

    def outer_tensors(self, mix: Mix) -> Tensors:
        pairs = self.head_size // 2
        divisors = np.where(np.arange(pairs) < pairs // 4, 1, 1e30).astype("<f4")
        yield "token_embd.weight", matrix(self.vocab, self.width, mix.output)
        yield from self.final_norm(mix)
        yield "rope_freqs.weight", Tensor((pairs,), data=divisors.tobytes())
        if self.layer_input:
            inputs = self.layers * self.layer_input
            table = matrix(self.vocab, inputs, mix.output)
            yield "per_layer_token_embd.weight", replace(table, gain=math.sqrt(self.layers))
            yield "per_layer_model_proj.weight", Tensor((inputs, self.width), Type.BF16)
            yield "per_layer_proj_norm.weight", Tensor((self.layer_input,))

    def last_norm(self, name: str) -> Tensors:
        """The embedding is also the output, so what the layers add is made small instead."""
        yield f"{name}.weight", near(self.width, 1 / self.embedding_rms)

    def attention(self, layer: int, mix: Mix) -> Tensors:
        is_windowed = self.is_windowed(layer)
        size = self.window_head_size if is_windowed else self.head_size
        kv_rows = size * (self.window_kv_heads if is_windowed else self.kv_heads)
        yield "attn_q.weight", matrix(self.heads * size, self.width, mix.usual)
        yield "attn_q_norm.weight", Tensor((size,))
        if layer < self.layers - self.sharing_layers:
            yield "attn_k.weight", matrix(kv_rows, self.width, mix.usual)
            yield "attn_k_norm.weight", near(size, 2 / math.sqrt(size))  # scores have no scale
            if is_windowed or not self.keys_are_values:
                yield "attn_v.weight", matrix(kv_rows, self.width, mix.sensitive)
        yield "attn_output.weight", matrix(self.width, self.heads * size, mix.usual)

    def mixture(self, mix: Mix) -> Tensors:
        gate_and_up = matrix(2 * self.expert_ffn, self.width, mix.usual)
        down = matrix(self.width, self.expert_ffn, mix.sensitive)
        yield from self.norms("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
        yield "ffn_gate_inp.weight", Tensor((self.experts, self.width))
        yield "ffn_gate_inp.scale", near(self.width, math.sqrt(self.width))
        yield "ffn_gate_up_exps.weight", stacked(self.experts, gate_and_up)
        yield "ffn_down_exps.weight", stacked(self.experts, down)
        yield "ffn_down_exps.scale", Tensor((self.experts,))

    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        yield from self.norms("attn_norm", "ffn_norm")
        yield from self.attention(layer, mix)
        yield from self.last_norm("post_attention_norm")
        yield from self.gated_ffn(self.ffn, mix)
        if self.experts:
            yield from self.mixture(mix)
        yield from self.last_norm("post_ffw_norm")
        if self.layer_input:
            yield "inp_gate.weight", matrix(self.layer_input, self.width, mix.usual)
            yield "proj.weight", matrix(self.width, self.layer_input, mix.usual)
            yield from self.last_norm("post_norm")
        yield "layer_output_scale.weight", Tensor((1,))


DENSE = Gemma4(
    layers=60,
    width=5376,
    context=262144,
    heads=32,
    kv_heads=4,
    window_kv_heads=16,
    window=1024,
    ffn=21504,
)
MIXTURE = replace(
    DENSE,
    layers=30,
    width=2816,
    heads=16,
    kv_heads=2,
    window_kv_heads=8,
    ffn=2112,
    experts=128,
    used_experts=8,
    expert_ffn=704,
)
E4B = Gemma4(
    layers=42,
    width=2560,
    context=131072,
    heads=8,
    kv_heads=2,
    window_kv_heads=2,
    window=512,
    ffn=10240,
    keys_are_values=False,
    sharing_layers=18,
    layer_input=256,
)
SMALL: dict[str, Any] = {"heads": 4, "head_size": 128, "window_head_size": 64, "window": 24}
SMALL |= {"layers": 4, "period": 2, "ffn": 512, "kv_heads": 2}
SHAPES: dict[str, Family] = {
    "gemma4-31b": DENSE,
    "gemma4-26b-a4b": MIXTURE,
    "gemma4-26b-a4b-12l": replace(MIXTURE, layers=12),
    "gemma4-e4b": E4B,
    "tiny-gemma4": replace(DENSE, **TINY | SMALL, window_kv_heads=4),
    "tiny-gemma4moe": replace(MIXTURE, **TINY_MIXTURE | SMALL, window_kv_heads=4),
    "tiny-gemma4e": replace(E4B, **TINY | SMALL, sharing_layers=2, layer_input=64),
}
