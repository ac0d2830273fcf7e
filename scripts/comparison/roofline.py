"""The speed that the hardware's ceilings, from scripts/roofline.c, would allow in a cell."""

import math
from dataclasses import dataclass, replace

import make_model
from gguf import GGMLQuantizationType as Type

from .cells import Row, Test

CACHE_VALUE_BYTES = 2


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
        tensors = dict(make_model.model_tensors(shape, make_model.MIXES[row.mix]))
        for name, tensor in tensors.items():
            if "_exps." in name:  # a token uses only some experts
                tensors[name] = replace(tensor, dims=(shape.used_experts, *tensor.dims[1:]))
        if not shape.tied:
            del tensors["token_embd.weight"]  # a token reads only one row of it
        # The keys and values that the average token attends to, for one head.
        n_attending = sum(name.endswith(".attn_output.weight") for name in tensors)
        n_values = 2 * n_attending * shape.head_size * (row.depth + (test.n_tokens + 1) / 2)
        if not test.is_prompt:
            cache_bytes = n_values * shape.kv_heads * CACHE_VALUE_BYTES
            return self.bytes_per_s / (sum(t.n_bytes for t in tensors.values()) + cache_bytes)
        # Only a prompt's last token needs what follows the last layer's attention.
        last = f"blk.{shape.layers - 1}"
        once = ("token_embd.", "output.", f"{last}.attn_output.", f"{last}.ffn_")
        seconds = n_values * shape.heads / self.f32_macs_per_s
        for name, tensor in tensors.items():
            rate = self.macs_per_s(tensor.type)
            seconds += (
                math.prod(tensor.dims) / rate / (test.n_tokens if name.startswith(once) else 1)
            )
        return 1 / seconds
