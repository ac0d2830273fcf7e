"""The speed that the hardware's ceilings, from scripts/roofline.c, would allow in a cell."""

import math
from dataclasses import dataclass, replace

import make_model
from gguf import GGMLQuantizationType as Type
from seeded.family import Family
from seeded.llama_like import Shape
from seeded.tensors import Tensor

from .attention import layer_work
from .cells import Row, Test

CACHE_VALUE_BYTES = 2


def used_tensors(shape: Shape | Family, mix: str) -> dict[str, Tensor]:
    """A token uses only some experts, one row of a table, and no nextn layer."""
    unused = ["per_layer_token_embd.", "_tid2eid.", f"blk.{shape.layers}."]
    unused += [] if shape.tied else ["token_embd."]
    return {
        name: replace(tensor, dims=(shape.used_experts, *tensor.dims[1:]))
        if "_exps." in name
        else tensor
        for name, tensor in make_model.model_tensors(shape, make_model.MIXES[mix])
        if not any(part in name for part in unused)
    }


@dataclass(frozen=True)
class Roofline:
    bytes_per_s: float
    int8_macs_per_s: float
    f32_macs_per_s: float
    int8_instructions: str
    f32_instructions: str

    def describe(self) -> str:
        return (
            f"{self.bytes_per_s / 1e9:.1f} GB/s read, "
            f"{self.int8_macs_per_s / 1e9:.0f} GMAC/s in int8 ({self.int8_instructions}) and "
            f"{self.f32_macs_per_s / 1e9:.0f} GMAC/s in F32 ({self.f32_instructions})"
        )

    def macs_per_s(self, kind: Type) -> float:
        """An instruction multiplies half as many 16-bit numbers as bytes."""
        if kind in make_model.BLOCKS:
            return self.int8_macs_per_s
        return self.f32_macs_per_s if kind == Type.F32 else self.int8_macs_per_s / 2

    def speed(self, row: Row, test: Test) -> float:
        """Tokens a second, if a prompt only multiplied and generation only read. Recurrent state
        is left out."""
        shape = make_model.SHAPES[row.shape]
        tensors = used_tensors(shape, row.mix)
        length = row.depth + (test.n_tokens + 1) / 2  # for the average token
        attention = [w for layer in range(shape.layers) for w in layer_work(shape, layer, length)]
        if not test.is_prompt:
            cache_bytes = sum(work.values for work in attention) * CACHE_VALUE_BYTES
            return self.bytes_per_s / (sum(t.n_bytes for t in tensors.values()) + cache_bytes)
        # Only a prompt's last token needs what follows the last layer's attention.
        last = f"blk.{shape.layers - 1}"
        once = ("token_embd.", "output", f"{last}.attn_output", f"{last}.ffn_", f"{last}.hc_ffn")
        seconds = sum(
            work.macs / self.macs_per_s(Type.F16 if work.is_of_rows else Type.F32)
            for work in attention
        )
        for name, tensor in tensors.items():
            rate = self.macs_per_s(tensor.type)
            seconds += (
                math.prod(tensor.dims) / rate / (test.n_tokens if name.startswith(once) else 1)
            )
        return 1 / seconds
