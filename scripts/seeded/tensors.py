"""A model's tensors, and their seeded random values in every type."""

import math
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray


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
