"""Llama and the families that differ from it in a few tensors, Qwen3.5's hybrids included."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gguf import GGMLQuantizationType as Type

from seeded.mixes import Mix, gets_more_bits, matrix
from seeded.tensors import Tensor


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocab: int
    tied: bool
    rope_base: float
    experts: int = 0  # `ffn` is then the width of each
    used_experts: int = 0
    window: int = 0
    window_period: int = 0  # if it is not the architecture's own
    rotated: int = 0  # of each head's values, if not all
    shared_ffn: int = 0
    key_heads: int = 0  # of the delta nets; a model with any attends in one layer of `interval`
    value_heads: int = 0
    state_size: int = 0
    taps: int = 4
    interval: int = 4
    nextn: bool = False  # a layer for drafting follows the others


SHAPES = {
    "tiny-llama": Shape("llama", 4, 256, 768, 4, 2, 64, 1024, False, 1e4),
    "tiny-qwen2": Shape("qwen2", 4, 256, 768, 4, 2, 64, 1024, False, 1e6),
    "tiny-qwen3": Shape("qwen3", 4, 256, 768, 4, 2, 128, 1024, True, 1e6),
    "tiny-ernie4_5": Shape("ernie4_5", 4, 256, 768, 4, 2, 128, 1024, True, 5e5),
    "tiny-mixtral": Shape("llama", 4, 256, 256, 4, 2, 64, 1024, False, 1e6, 4, 2),
    "tiny-qwen3moe": Shape("qwen3moe", 4, 256, 256, 4, 2, 128, 1024, False, 1e6, 8, 3),
    "tiny-gpt-oss": Shape("gpt-oss", 4, 256, 256, 4, 2, 64, 1024, False, 1.5e5, 6, 2, 24),
    "tiny-gemma3": Shape("gemma3", 4, 256, 768, 4, 2, 128, 1024, True, 1e6, 0, 0, 24, 2),
    "tiny-phi3": Shape("phi3", 4, 256, 768, 4, 2, 64, 1024, False, 1e4),
    "ernie4.5-0.3b": Shape("ernie4_5", 18, 1024, 3072, 16, 2, 128, 103424, True, 5e5),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, True, 1e6),
    "llama3.2-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256, True, 5e5),
    "qwen2.5-1.5b": Shape("qwen2", 28, 1536, 8960, 12, 2, 128, 151936, True, 1e6),
    "smollm2-1.7b": Shape("llama", 24, 2048, 8192, 32, 32, 64, 49152, True, 1.3e5),
    "qwen2.5-7b": Shape("qwen2", 28, 3584, 18944, 28, 4, 128, 152064, False, 1e6),
    "llama3.1-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, False, 5e5),
    "gemma3-4b": Shape("gemma3", 34, 2560, 10240, 8, 4, 256, 262208, True, 1e6, window=1024),
    "gpt-oss-20b": Shape("gpt-oss", 24, 2880, 2880, 64, 8, 64, 201088, False, 1.5e5, 32, 4, 128),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, False, 1e6, 128, 8),
}
SHAPES["smollm2-1.7b-quarter"] = replace(SHAPES["smollm2-1.7b"], layers=6, vocab=12288)
SHAPES["llama3.1-8b-eighth"] = replace(SHAPES["llama3.1-8b"], layers=4, vocab=16032)
SHAPES["qwen3-30b-a3b-16l"] = replace(SHAPES["qwen3-30b-a3b"], layers=16)
SHAPES["tiny-qwen35"] = replace(
    SHAPES["tiny-qwen2"], arch="qwen35", rotated=32, key_heads=4, value_heads=8, state_size=64
)
SHAPES["tiny-qwen35moe"] = replace(
    SHAPES["tiny-qwen35"], arch="qwen35moe", ffn=256, experts=6, used_experts=2, shared_ffn=512
)
SHAPES["tiny-qwen3next"] = replace(SHAPES["tiny-qwen35moe"], arch="qwen3next")
SHAPES["qwen3.5-35b-a3b"] = replace(
    Shape("qwen35moe", 40, 2048, 512, 16, 2, 256, 248320, False, 1e7, 256, 8),
    rotated=64,
    shared_ffn=512,
    key_heads=16,
    value_heads=32,
    state_size=128,
)
SHAPES["qwen3.5-35b-a3b-12l"] = replace(SHAPES["qwen3.5-35b-a3b"], layers=12)
SHAPES["qwen3.5-397b-a17b"] = replace(
    Shape("qwen35moe", 60, 4096, 1024, 32, 2, 256, 248320, False, 1e7, 512, 10),
    rotated=64,
    shared_ffn=1024,
    key_heads=16,
    value_heads=64,
    state_size=128,
)


def attention_tensors(shape: Shape, usual: Type, sensitive: Type) -> Iterator[tuple[str, Tensor]]:
    q_rows, kv_rows = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    gate_rows = q_rows if shape.key_heads else 0
    has_head_norms = shape.arch in ("qwen3", "qwen3moe", "gemma3") or shape.key_heads
    parts = [("q", q_rows + gate_rows), ("k", kv_rows), ("v", kv_rows)]
    yield "attn_norm.weight", Tensor((shape.width,))
    for part, rows in [("qkv", q_rows + 2 * kv_rows)] if shape.arch == "phi3" else parts:
        yield f"attn_{part}.weight", matrix(rows, shape.width, sensitive if "v" in part else usual)
        if shape.arch in ("qwen2", "gpt-oss"):
            yield f"attn_{part}.bias", Tensor((rows,))
        if has_head_norms and part != "v":
            yield f"attn_{part}_norm.weight", Tensor((shape.head_size,))
    yield "attn_output.weight", matrix(shape.width, q_rows, usual)
    if shape.arch == "gpt-oss":
        yield "attn_output.bias", Tensor((shape.width,))
        yield "attn_sinks.weight", Tensor((shape.heads,), gain=20)


def delta_net_tensors(shape: Shape, usual: Type, sensitive: Type) -> Iterator[tuple[str, Tensor]]:
    """The state loses 0.2% to 15% a token, depending on the head, so it lasts for tens of them."""
    value_rows = shape.value_heads * shape.state_size
    channels = 2 * shape.key_heads * shape.state_size + value_rows
    yield "attn_norm.weight", Tensor((shape.width,))
    yield "attn_qkv.weight", matrix(channels, shape.width, sensitive)
    yield "attn_gate.weight", matrix(value_rows, shape.width, usual)
    yield "ssm_conv1d.weight", Tensor((channels, shape.taps))
    if shape.arch == "qwen3next":
        yield "ssm_ba.weight", matrix(2 * shape.value_heads, shape.width, usual)
    else:
        yield "ssm_beta.weight", matrix(shape.value_heads, shape.width, usual)
        yield "ssm_alpha.weight", matrix(shape.value_heads, shape.width, usual)
    yield "ssm_a", Tensor((shape.value_heads,), gain=5, centre=-1.0)
    yield "ssm_dt.bias", Tensor((shape.value_heads,), gain=5, centre=-4.0)
    yield "ssm_norm.weight", Tensor((shape.state_size,))
    yield "ssm_out.weight", matrix(shape.width, value_rows, usual)


def nextn_tensors(shape: Shape, usual: Type, sensitive: Type) -> Iterator[tuple[str, Tensor]]:
    yield "nextn.eh_proj.weight", matrix(shape.width, 2 * shape.width, usual)
    for name in ("enorm", "hnorm", "shared_head_norm"):
        yield f"nextn.{name}.weight", Tensor((shape.width,))


def ffn_tensors(shape: Shape, usual: Type, sensitive: Type) -> Iterator[tuple[str, Tensor]]:
    norms = {
        "gemma3": ["post_attention_norm", "ffn_norm", "post_ffw_norm"],
        "gpt-oss": ["post_attention_norm"],
    }
    for name in norms.get(shape.arch, ["post_attention_norm" if shape.key_heads else "ffn_norm"]):
        yield f"{name}.weight", Tensor((shape.width,))
    matrices = {
        "ffn_gate": matrix(shape.ffn, shape.width, usual),
        "ffn_up": matrix(shape.ffn, shape.width, usual),
        "ffn_down": matrix(shape.width, shape.ffn, sensitive),
    }
    if shape.arch == "phi3":
        del matrices["ffn_gate"]
        matrices["ffn_up"] = matrix(2 * shape.ffn, shape.width, usual)
    if shape.experts:
        matrices = {"ffn_gate_inp": Tensor((shape.experts, shape.width))} | {
            f"{name}_exps": replace(one, dims=(shape.experts, *one.dims))
            for name, one in matrices.items()
        }
    if shape.shared_ffn:
        matrices |= {
            "ffn_gate_inp_shexp": Tensor(
                (shape.width,), gain=10 / math.sqrt(shape.width), centre=0.0
            ),
            "ffn_gate_shexp": matrix(shape.shared_ffn, shape.width, usual),
            "ffn_up_shexp": matrix(shape.shared_ffn, shape.width, usual),
            "ffn_down_shexp": matrix(shape.width, shape.shared_ffn, sensitive),
        }
    for name, tensor in matrices.items():
        yield f"{name}.weight", tensor
        if shape.arch == "gpt-oss":
            yield f"{name}.bias", Tensor(tensor.dims[:-1])


def model_tensors(shape: Shape, mix: Mix) -> Iterator[tuple[str, Tensor]]:
    embedding_type = mix.output if shape.tied else mix.usual
    yield "token_embd.weight", matrix(shape.vocab, shape.width, embedding_type)
    yield "output_norm.weight", Tensor((shape.width,))
    if not shape.tied:
        yield "output.weight", matrix(shape.vocab, shape.width, mix.output)
    n_blocks = shape.layers + shape.nextn
    for layer in range(n_blocks):
        sensitive = mix.sensitive if gets_more_bits(layer, n_blocks) else mix.usual
        blocks = [attention_tensors, ffn_tensors]
        if layer == shape.layers:
            blocks.append(nextn_tensors)
        elif shape.key_heads and (layer + 1) % shape.interval:
            blocks[0] = delta_net_tensors
        for block in blocks:
            for name, tensor in block(shape, mix.usual, sensitive):
                yield f"blk.{layer}.{name}", tensor


def hybrid_settings(shape: Shape) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "full_attention_interval": shape.interval,
        "ssm.conv_kernel": shape.taps,
        "ssm.state_size": shape.state_size,
        "ssm.group_count": shape.key_heads,
        "ssm.time_step_rank": shape.value_heads,
        "ssm.inner_size": shape.value_heads * shape.state_size,
    }
    if shape.arch != "qwen3next":  # pairs for an image's time, height and width, taken in turns
        pairs = (shape.rotated or shape.head_size) // 2
        settings["rope.dimension_sections"] = [(pairs + 2 - i) // 3 for i in range(3)] + [0]
    if shape.nextn:
        settings["nextn_predict_layers"] = 1
    return settings


def model_settings(shape: Shape) -> dict[str, Any]:
    settings = {
        "context_length": 32768,
        "block_count": shape.layers + shape.nextn,
        "embedding_length": shape.width,
        "feed_forward_length": shape.ffn,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.dimension_count": shape.rotated or shape.head_size,
        "rope.freq_base": shape.rope_base,
    }
    if shape.experts:
        settings |= {"expert_count": shape.experts, "expert_used_count": shape.used_experts}
    if shape.experts and shape.arch != "llama":
        settings["expert_feed_forward_length"] = shape.ffn
    if shape.shared_ffn:
        settings["expert_shared_feed_forward_length"] = shape.shared_ffn
    if shape.key_heads:
        settings |= hybrid_settings(shape)
    if shape.window:
        settings["attention.sliding_window"] = shape.window
    if shape.window_period:
        settings["attention.sliding_window_pattern"] = shape.window_period
    return settings
