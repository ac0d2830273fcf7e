"""The four residual streams and the clamped FFNs that DeepSeek-V4 and GLM-5.3 share."""

from typing import Any

from seeded.family import Family, Tensors
from seeded.tensors import Tensor

STREAMS = 4


def stream_settings(shape: Family) -> dict[str, Any]:
    return {
        "hyper_connection.count": STREAMS,
        "hyper_connection.sinkhorn_iterations": 20,
        "hyper_connection.epsilon": 1e-6,
        "swiglu_clamp_exp": [10.0] * shape.blocks,
        "swiglu_clamp_shexp": [10.0] * shape.blocks,
    }


def stream_mixer(shape: Family, name: str, n_numbers: int, n_scales: int) -> Tensors:
    yield f"{name}_fn.weight", Tensor((n_numbers, STREAMS * shape.width))
    yield f"{name}_base.weight", Tensor((n_numbers,), gain=5, centre=0.0)
    yield f"{name}_scale.weight", Tensor((n_scales,), centre=0.5)


def layer_stream_mixers(shape: Family) -> Tensors:
    for name in ("hc_attn", "hc_ffn"):
        yield from stream_mixer(shape, name, STREAMS * (2 + STREAMS), 3)
