"""The seeded models on which `shoal quantize` is held to llama-quantize's types and errors."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import make_model
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

FIXTURE = Path(__file__).resolve().parents[1] / "tests/fixtures/oracle/quantize.json"
K_MIXES = ["Q6_K", "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S", "Q3_K_L", "Q3_K_M", "Q3_K_S", "Q2_K"]
MIXES = [*K_MIXES, "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "MXFP4_MOE", "F16", "BF16", "F32"]
SEARCHED_TYPES = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "MXFP4_MOE"]
OVERRIDES = [
    "--pure Q4_K_M",
    "--leave-output-tensor Q4_K_M",
    "--output-tensor-type q5_k Q4_K_M",
    "--output-tensor-type q5_k F16",
    "--output-tensor-type q5_k --pure Q4_K_M",
    "--token-embedding-type q3_k Q4_K_M",
    "--token-embedding-type q3_k --output-tensor-type f16 Q4_K_M",
]


class Case(NamedTuple):
    shape: str
    changes: dict[str, Any]
    requests: Sequence[str]  # each is flags, then a type
    source: str = "f16"


CASES = {
    "32 layers": Case("llama", {"layers": 32}, MIXES),
    "four heads to a KV head": Case("llama", {"layers": 11, "kv_heads": 1}, ["Q2_K", "Q5_K_M"]),
    "70B": Case("llama", {"layers": 80}, ["Q4_K_M", "Q4_K_S", "Q3_K_M", "Q2_K", "Q4_0"]),
    "65B": Case("llama", {"layers": 80, "kv_heads": 4}, ["Q3_K_S"]),
    "qwen2 72B": Case("qwen2", {"layers": 80, "kv_heads": 4}, ["Q3_K_S"]),
    "qwen3 of 80 layers": Case("qwen3", {"layers": 80}, ["Q3_K_S"]),
    "eight experts": Case("mixtral", {"layers": 16, "experts": 8}, [*K_MIXES, "Q4_0", "MXFP4_MOE"]),
    "16 experts": Case("qwen3moe", {"layers": 8, "experts": 16}, ["Q4_K_M", "Q3_K_M", "Q2_K"]),
    "gpt-oss": Case("gpt-oss", {"width": 288, "ffn": 288}, ["Q4_K_M", "MXFP4_MOE"], "mxfp4"),
    "fused QKV": Case("phi3", {"layers": 8}, ["Q5_K_M", "Q4_K_M", "Q4_K_S", "Q3_K_M", "Q2_K"]),
    "qwen35": Case("qwen35", {"layers": 16}, ["Q4_K_M", "Q4_K_S", "Q3_K_M", "Q2_K", "Q8_0"]),
    "qwen35moe with a nextn layer": Case(
        "qwen35moe", {"layers": 15, "nextn": True}, [*K_MIXES, "Q4_0", "MXFP4_MOE", "BF16"]
    ),
    "qwen3next": Case("qwen3next", {"layers": 8, "kv_heads": 1}, ["Q4_K_M", "Q3_K_L", "Q2_K"]),
    "gemma3": Case("gemma3", {}, ["Q4_K_M"]),
    "untied": Case("llama", {"layers": 1}, OVERRIDES),
    "tied": Case("qwen3", {"layers": 1}, OVERRIDES),
    "rows of 576": Case("ernie4_5", {"width": 576}, [*K_MIXES, "Q4_0"]),
    "rows of 80": Case("llama", {"width": 80}, ["--leave-output-tensor Q4_K_M"]),
}


def build(case: Case) -> make_model.Model:
    """Every matrix has two rows, since their number changes no type."""
    model = make_model.design(f"tiny-{case.shape}", case.source, **case.changes)
    for name, tensor in model.tensors.items():
        if len(tensor.dims) > 1:
            model.tensors[name] = replace(tensor, dims=(*tensor.dims[:-2], 2, tensor.dims[-1]))
    return model


def summarise(types: Mapping[str, str]) -> str:
    """The tensors that are not F32, grouped by their types from layer to layer."""
    kinds: dict[str, list[str]] = {}
    for name in sorted(types, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(4), name)):
        kinds.setdefault(re.sub(r"^blk\.\d+\.|\.weight$", "", name), []).append(types[name].upper())
    groups: dict[str, list[str]] = {}
    for kind, layers in sorted(kinds.items()):
        runs = [f"{type_}*{len(list(run))}" for type_, run in itertools.groupby(layers)]
        groups.setdefault(" ".join(runs) if len(runs) > 1 else layers[0], []).append(kind)
    return "; ".join(f"{' '.join(names)}: {key}" for key, names in groups.items() if key != "F32")


def model_of(matrices: Mapping[str, NDArray[Any]]) -> make_model.Model:
    """It has a model's keys, but only these tensors."""
    model = make_model.design("tiny-llama", "f32")
    model.tensors = {
        f"{name}.weight": make_model.Tensor(values.shape, data=values.astype("<f4").tobytes())
        for name, values in matrices.items()
    }
    return model


def distributions() -> dict[str, NDArray[np.float32]]:
    """Each has an odd number of blocks, so that it ends inside a thread's piece of work."""
    stream, size = make_model.Stream(1, "distributions"), 67 * 768
    even, a, b, c, d, spikes = (stream.uniform(size, 0, 1) for _ in range(6))
    bell = (a + b + c + d) / 32
    shapes: dict[str, NDArray[Any]] = {
        "even": even,
        "bell": bell,
        "heavy_tails": bell * even * even,
        "outliers": np.where(spikes > 0.99, bell * 30, bell),
        "sparse": np.where(spikes > 0.5, bell, 0),
        "positive": abs(bell),
        "far_below_zero": bell - 2,
        "uneven_runs": bell * np.repeat(even[::32], 32),
        "small": bell / 1024,
        "large": bell * 2**18,
    }
    return {name: values.reshape(-1, 768) for name, values in shapes.items()}


def decoded(path: Path) -> dict[str, NDArray[np.float32]]:
    return {
        tensor.name.removesuffix(".weight"): gguf.dequantize(tensor.data, Type(tensor.tensor_type))
        for tensor in gguf.GGUFReader(path).tensors
    }


def rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
