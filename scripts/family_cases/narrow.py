"""Checkpoints whose matrices are FP8 or FP4 codes with scales, and the floats that they mean."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
from checkpoints import Checkpoint, Weights, labelled
from make_model import Stream
from numpy.typing import NDArray

TILE = 64  # it divides few of the sizes, so most matrices end in smaller tiles

CODES = np.arange(128)
E4M3 = np.where(CODES < 8, CODES / 8, 1 + CODES % 8 / 8) * 2.0 ** (np.maximum(CODES // 8, 1) - 7)
E4M3[127] = np.nan
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def codes_near(values: NDArray[Any], magnitudes: NDArray[Any]) -> NDArray[np.uint8]:
    """The sign is the bit above the magnitude's index."""
    finite = magnitudes[np.isfinite(magnitudes)]
    indices = np.searchsorted((finite[:-1] + finite[1:]) / 2, np.abs(values))
    return np.asarray(indices + len(magnitudes) * (values < 0), np.uint8)


def spread(scales: NDArray[Any], shape: tuple[int, ...], tile: tuple[int, int]) -> NDArray[Any]:
    """Each weight's scale."""
    if scales.size == 1:
        return scales.reshape(1, 1)
    return scales.repeat(tile[0], 0).repeat(tile[1], 1)[: shape[0], : shape[1]]


def as_fp8(name: str, weight: NDArray[Any], kind: str) -> Weights:
    """The scales' kind is "tiles", "powers" (of two, for tiles) or "matrix"."""
    module = name.removesuffix(".weight")
    grid = () if kind == "matrix" else tuple(-(-size // TILE) for size in weight.shape)
    steps = Stream(1, f"{name} scales").octets(math.prod(grid)).reshape(grid)
    scales = np.asarray((1 + steps % 64 / 16) / 128, np.float32)
    if kind == "powers":
        scales = np.asarray(2.0 ** (steps % 4 - 7.0), np.float32)
        extras = {f"{module}.scale": labelled(steps % 4 + 120, "F8_E8M0")}
    elif kind == "tiles":
        extras = {f"{name}_scale_inv": labelled(scales, "F32")}
    else:
        extras = {f"{name}_scale_inv": scales, f"{module}.activation_scale": np.ones((), "f4")}
    codes = codes_near(weight / spread(scales, weight.shape, (TILE, TILE)), E4M3)
    return {name: labelled(codes, "F8_E4M3"), **extras}


def as_fp4(name: str, weight: NDArray[Any]) -> Weights:
    grid = weight.shape[0], weight.shape[1] // 32
    exponents = Stream(1, f"{name} scales").octets(math.prod(grid)).reshape(grid) % 2 + 122
    codes = codes_near(weight / spread(2.0 ** (exponents - 127.0), weight.shape, (1, 32)), E2M1)
    return {
        name: (codes[:, ::2] | codes[:, 1::2] << 4).view(np.int8),
        name.replace(".weight", ".scale"): labelled(exponents, "F8_E8M0"),
    }


def narrowed(model: Checkpoint, fp8: str, kind: str = "tiles", fp4: str = "^$") -> Checkpoint:
    """`fp8` and `fp4` are patterns of the matrices' names."""
    weights = Weights()
    for name, weight in model.weights.items():
        if re.search(fp4, name):
            weights |= as_fp4(name, weight)
        else:
            weights |= as_fp8(name, weight, kind) if re.search(fp8, name) else {name: weight}
    tile = None if kind == "matrix" else [TILE, TILE]
    quantisation = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": tile}
    config = model.config | {"quantization_config": quantisation}
    return replace(model, config=config, weights=weights)


def widened(model: Checkpoint) -> Checkpoint:
    """With floats alone. Write it as F32."""
    found = {
        name: weight[weight.dtype.names[0]] if weight.dtype.names else weight
        for name, weight in model.weights.items()
    }
    for name, weight in model.weights.items():
        if weight.dtype != np.int8 and weight.dtype.names != ("F8_E4M3",):
            continue
        module, codes = name.removesuffix(".weight"), found[name].view(np.uint8)
        found.pop(f"{module}.activation_scale", None)
        scales = found.pop(f"{name}_scale_inv", None)
        if scales is None:
            scales = 2.0 ** (found.pop(f"{module}.scale") - 127.0)
        if weight.dtype == np.int8:
            nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)
            values, tile = np.r_[E2M1, -E2M1][nibbles], (1, 32)
        else:
            values, tile = np.r_[E4M3, -E4M3][codes], (TILE, TILE)
        found[name] = (values * spread(scales, values.shape, tile)).astype(np.float32)
    config = {key: value for key, value in model.config.items() if key != "quantization_config"}
    return replace(model, config=config, weights=found)
