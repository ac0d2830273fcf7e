#!/usr/bin/env python3
"""Write a GGUF model with seeded random weights: a published shape, or a tiny one for tests.

Speed and memory depend on shapes and types, not on what the weights mean, so these files
benchmark like the real ones without a download. Their text is noise. Needs `numpy` and `gguf`.

    scripts/make_model.py qwen2.5-7b q5_k_m out.gguf

As a module, `design` returns a model's metadata and tensor list, to edit and then `write`.
"""

import argparse
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType, TokenType
from numpy.typing import NDArray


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


class Mix(NamedTuple):
    usual: Type
    sensitive: Type  # the V and down matrices of some layers
    output: Type
    file_type: int


MIXES = {
    "f32": Mix(Type.F32, Type.F32, Type.F32, 0),
    "f16": Mix(Type.F16, Type.F16, Type.F16, 1),
    "bf16": Mix(Type.BF16, Type.BF16, Type.BF16, 32),
    "q4_0": Mix(Type.Q4_0, Type.Q4_0, Type.Q6_K, 2),
    "q4_1": Mix(Type.Q4_1, Type.Q4_1, Type.Q4_1, 3),
    "q5_0": Mix(Type.Q5_0, Type.Q5_0, Type.Q5_0, 8),
    "q5_1": Mix(Type.Q5_1, Type.Q5_1, Type.Q5_1, 9),
    "q8_0": Mix(Type.Q8_0, Type.Q8_0, Type.Q8_0, 7),
    "iq4_nl": Mix(Type.IQ4_NL, Type.IQ4_NL, Type.IQ4_NL, 25),
    "mxfp4": Mix(Type.MXFP4, Type.MXFP4, Type.MXFP4, 38),
    "q2_k": Mix(Type.Q2_K, Type.Q2_K, Type.Q2_K, 10),
    "q3_k": Mix(Type.Q3_K, Type.Q3_K, Type.Q3_K, 11),
    "iq4_xs": Mix(Type.IQ4_XS, Type.IQ4_XS, Type.IQ4_XS, 30),
    "q4_k": Mix(Type.Q4_K, Type.Q4_K, Type.Q4_K, 14),
    "q5_k": Mix(Type.Q5_K, Type.Q5_K, Type.Q5_K, 16),
    "q6_k": Mix(Type.Q6_K, Type.Q6_K, Type.Q6_K, 18),
    "q4_k_m": Mix(Type.Q4_K, Type.Q6_K, Type.Q6_K, 15),
    "q5_k_m": Mix(Type.Q5_K, Type.Q6_K, Type.Q6_K, 17),
    "iq1_s": Mix(Type.IQ1_S, Type.IQ1_S, Type.IQ1_S, 24),
    "iq1_m": Mix(Type.IQ1_M, Type.IQ1_M, Type.IQ1_M, 31),
    "iq2_xxs": Mix(Type.IQ2_XXS, Type.IQ2_XXS, Type.IQ2_XXS, 19),
    "iq2_xs": Mix(Type.IQ2_XS, Type.IQ2_XS, Type.IQ2_XS, 20),
    "iq2_s": Mix(Type.IQ2_S, Type.IQ2_S, Type.IQ2_S, 28),
    "iq3_xxs": Mix(Type.IQ3_XXS, Type.IQ3_XXS, Type.IQ3_XXS, 23),
    "iq3_s": Mix(Type.IQ3_S, Type.IQ3_S, Type.IQ3_S, 26),
    "nvfp4": Mix(Type.NVFP4, Type.NVFP4, Type.NVFP4, 39),
}
CODEBOOK_TYPES = (
    Type.IQ1_S,
    Type.IQ1_M,
    Type.IQ2_XXS,
    Type.IQ2_XS,
    Type.IQ2_S,
    Type.IQ3_XXS,
    Type.IQ3_S,
)

# What quantisers store when a row is no multiple of 256.
FALLBACKS = {
    Type.Q2_K: Type.Q4_0,
    Type.Q3_K: Type.Q4_0,
    Type.IQ4_XS: Type.IQ4_NL,
    Type.Q4_K: Type.Q5_0,
    Type.Q5_K: Type.Q5_1,
    Type.Q6_K: Type.Q8_0,
    **dict.fromkeys(CODEBOOK_TYPES, Type.IQ4_NL),
}


class Block(NamedTuple):
    scale_offset: int
    unit_rms: float  # of the weights of a random block whose scale is 1
    centring: float = 0.0  # the minimum that follows the scale, over the scale; 0 if none does


BLOCKS = {
    Type.Q4_0: Block(0, 4.6),
    Type.Q4_1: Block(0, 4.6, -7.5),
    Type.Q5_0: Block(0, 9.2),
    Type.Q5_1: Block(0, 9.2, -15.5),
    Type.Q8_0: Block(0, 74.0),
    Type.IQ4_NL: Block(0, 67.0),
    Type.MXFP4: Block(0, 5.9),
    Type.Q2_K: Block(80, 14.0, 1.5),
    Type.Q3_K: Block(108, 43.0),
    Type.IQ4_XS: Block(0, 1240.0),
    Type.Q4_K: Block(0, 260.0, 7.5),
    Type.Q5_K: Block(0, 530.0, 15.5),
    Type.Q6_K: Block(208, 1370.0),
    Type.IQ1_S: Block(0, 7.2),
    Type.IQ1_M: Block(48, 7.2),
    Type.IQ2_XXS: Block(0, 53.0),
    Type.IQ2_XS: Block(0, 56.0),
    Type.IQ2_S: Block(0, 56.0),
    Type.IQ3_XXS: Block(0, 142.0),
    Type.IQ3_S: Block(0, 140.0),
    Type.NVFP4: Block(0, 2.9),
}

# Python's numbers become u32 and f32. Use a numpy scalar to choose another type.
VALUE_TYPES: dict[type, GGUFValueType] = {
    bool: GGUFValueType.BOOL,
    int: GGUFValueType.UINT32,
    float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING,
    list: GGUFValueType.ARRAY,
    np.uint16: GGUFValueType.UINT16,
    np.int32: GGUFValueType.INT32,
    np.uint64: GGUFValueType.UINT64,
}


@dataclass(frozen=True)
class Tensor:
    """Random values, unless `data` gives the stored bytes. A type without a recipe is zeros."""

    dims: tuple[int, ...]  # in numpy's order: perhaps experts, then rows, then columns
    type: Type = Type.F32
    gain: float = 1.0  # multiplies the random part
    data: bytes | None = None
    centre: float | None = None  # of a vector, if it is neither a norm nor a bias near 0

    @property
    def n_bytes(self) -> int:
        block_size, block_bytes = gguf.GGML_QUANT_SIZES[self.type]
        return math.prod(self.dims) // block_size * block_bytes


@dataclass
class Model:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]
    seed: int


class Stream:
    """Random numbers that are the same on every machine and in every numpy version.

    numpy guarantees only its bit generators' raw streams, and the arithmetic on them here is
    exactly rounded. Each name has its own stream, so changing one tensor leaves the others.
    """

    def __init__(self, seed: int, name: str) -> None:
        self.bits = np.random.PCG64([seed, zlib.crc32(name.encode())])

    def octets(self, count: int) -> NDArray[np.uint8]:
        words = np.asarray(self.bits.random_raw((count + 7) // 8), "<u8")
        return words.view(np.uint8)[:count]

    def uniform(self, count: int, centre: float, reach: float) -> NDArray[np.float32]:
        values = self.octets(2 * count).view("<i2").astype(np.float32)
        values *= np.float32(reach / 32768)
        values += np.float32(centre)
        return values


def e4m3(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The codes of the smallest 8-bit floats that are no less than some positive values."""
    codes = np.arange(126)
    levels = np.where(codes < 8, codes, (8 + codes % 8) << np.maximum(codes // 8 - 1, 0)) / 512
    return np.searchsorted(levels, values).astype(np.uint8)


def random_blocks(stream: Stream, tensor: Tensor, rms: float) -> NDArray[np.uint8]:
    block = BLOCKS[tensor.type]
    raw = stream.octets(tensor.n_bytes).reshape(-1, gguf.GGML_QUANT_SIZES[tensor.type][1])
    if tensor.type == Type.Q8_0:
        raw[raw == 0x80] = 0  # no quantiser writes -128
    if tensor.type == Type.NVFP4:
        scales = stream.uniform(4 * len(raw), 1.0, 0.3) * np.float32(rms / block.unit_rms)
        raw[:, :4] = e4m3(scales).reshape(-1, 4)
        return raw
    scale = stream.uniform(len(raw), 1.0, 0.3) * np.float32(rms / block.unit_rms)
    if tensor.type == Type.MXFP4:
        raw[:, 0] = (scale.view(np.uint32) >> 23) + 1  # a power of two, biased by 128
        return raw
    if block.centring:
        fields = [scale, scale * np.float32(block.centring)]
    else:
        fields = [np.copysign(scale, stream.uniform(len(raw), 0.0, 1.0))]
    packed = np.stack(fields, axis=1).astype("<f2").view(np.uint8)
    if tensor.type == Type.IQ1_M:  # the scale lies in the top nibbles of four 16-bit words
        tops = raw[:, block.scale_offset + 1 :: 2]
        tops &= 0x0F
        tops[:, 0::2] |= packed << 4
        tops[:, 1::2] |= packed & 0xF0
        return raw
    raw[:, block.scale_offset : block.scale_offset + packed.shape[1]] = packed
    return raw


def tensor_data(seed: int, name: str, tensor: Tensor) -> NDArray[Any]:
    """Matrices keep their input's RMS; norms are near 1 and biases near 0."""
    if tensor.data is not None:
        return np.frombuffer(tensor.data, np.uint8)
    stream = Stream(seed, name)
    is_vector = len(tensor.dims) == 1 or name.endswith(".bias")
    rms = tensor.gain * (0.1 if is_vector else 1 / math.sqrt(tensor.dims[-1]))
    if tensor.type in BLOCKS:
        return random_blocks(stream, tensor, rms)
    if tensor.type not in (Type.F32, Type.F16, Type.BF16):
        return np.zeros(tensor.n_bytes, np.uint8)
    centre = 1.0 if is_vector and not name.endswith(".bias") else 0.0
    centre = centre if tensor.centre is None else tensor.centre
    values = stream.uniform(math.prod(tensor.dims), centre, rms * math.sqrt(3))
    if tensor.type == Type.BF16:
        return (values.view(np.uint32) >> 16).astype("<u2")
    return values.astype("<f4" if tensor.type == Type.F32 else "<f2")


def matrix(rows: int, columns: int, wanted: Type) -> Tensor:
    return Tensor((rows, columns), FALLBACKS.get(wanted, wanted) if columns % 256 else wanted)


def gets_more_bits(layer: int, layers: int) -> bool:
    """The layers whose V and down matrices a _K_M mix stores wider."""
    edge = layers // 8
    return layer < edge or layer >= 7 * layers // 8 or (layer - edge) % 3 == 2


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


def vocabulary(size: int, control: Sequence[str] = ()) -> dict[str, Any]:
    """SentencePiece keys: <unk> <s> </s>, the bytes, `control`, printable ASCII, filler words."""
    tokens = [("<unk>", TokenType.UNKNOWN), ("<s>", TokenType.CONTROL), ("</s>", TokenType.CONTROL)]
    tokens += [(f"<0x{byte:02X}>", TokenType.BYTE) for byte in range(256)]
    tokens += [(text, TokenType.CONTROL) for text in control]
    tokens += [(text, TokenType.NORMAL) for text in ["\u2581", *map(chr, range(33, 127))]]
    if size < len(tokens):
        raise ValueError(f"a vocabulary needs at least {len(tokens)} tokens, not {size}")
    tokens += [(f"\u2581w{index}", TokenType.NORMAL) for index in range(len(tokens), size)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [text for text, _ in tokens],
        "tokenizer.ggml.scores": [-float(index) for index in range(size)],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in tokens],
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }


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


def design(shape_name: str, mix_name: str, seed: int = 1, **shape_changes: Any) -> Model:
    shape, mix = replace(SHAPES[shape_name], **shape_changes), MIXES[mix_name]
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
    control = ["<|endoftext|>"] if shape.arch == "phi3" else []  # llama.cpp insists on it
    metadata = {
        "general.architecture": shape.arch,
        "general.name": f"{shape_name} shape, random weights",
        "general.file_type": mix.file_type,
        **{f"{shape.arch}.{key}": value for key, value in settings.items()},
        **vocabulary(shape.vocab, control),
    }
    return Model(metadata, dict(model_tensors(shape, mix)), seed)


def write_file(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()  # it starts with an architecture, which a later part must not have
    for key, value in model.metadata.items():
        writer.add_key_value(key, value, VALUE_TYPES[type(value)])
    for name, tensor in model.tensors.items():
        writer.add_tensor_info(name, tensor.dims, np.dtype("f4"), tensor.n_bytes, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in model.tensors.items():
        writer.write_tensor_data(tensor_data(model.seed, name, tensor))
    writer.close()


def write(model: Model, path: Path, parts: int = 1) -> list[Path]:
    """Returns the files: `path` itself, or its parts `<stem>-00001-of-00003.gguf` and so on."""
    if parts == 1:
        write_file(model, path)
        return [path]
    tensors = list(model.tensors.items())
    paths = [path.with_stem(f"{path.stem}-{i + 1:05}-of-{parts:05}") for i in range(parts)]
    for index, part_path in enumerate(paths):
        metadata = {
            **(model.metadata if index == 0 else {}),
            "split.no": np.uint16(index),
            "split.count": np.uint16(parts),
            "split.tensors.count": np.int32(len(tensors)),
        }
        share = tensors[index * len(tensors) // parts : (index + 1) * len(tensors) // parts]
        write_file(Model(metadata, dict(share), model.seed), part_path)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=MIXES, type=str.lower)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="override the shape's layer count")
    parser.add_argument("--parts", type=int, default=1, help="split the file into this many")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    layers = SHAPES[args.shape].layers if args.layers is None else args.layers
    if layers < 1 or args.parts < 1 or args.seed < 0:
        parser.error("--layers and --parts must be at least 1, and --seed at least 0")
    try:
        write(design(args.shape, args.mix, args.seed, layers=layers), args.output, args.parts)
    except OSError as error:
        parser.exit(1, f"cannot write {args.output}: {error.strerror or error}\n")


if __name__ == "__main__":
    main()
