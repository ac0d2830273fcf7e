#!/usr/bin/env python3
"""Write a GGUF model with seeded random weights: a published shape, or a tiny one for tests.

Speed and memory depend on shapes and types, not on what the weights mean, so these files
benchmark like the real ones without a download. Their text is noise. Needs `numpy` and `gguf`.

    scripts/make_model.py qwen2.5-7b q5_k_m out.gguf
    scripts/make_model.py qwen3.5-397b-a17b q4_k_m out.gguf --sparse --parts 6

A name that ends as in `-12l` or `-6l-32e` is a published shape with that many layers and experts,
which fits in 8 GB as q4_k_m. The shapes and the values are defined in scripts/seeded/.

As a module, `design` returns a model's metadata and tensor list, to edit and then `write`.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from gguf import GGMLQuantizationType as Type
from gguf import TokenType
from seeded import llama_like
from seeded.families import deepseek2, deepseek4, gemma4, glm5_next, plain_attention, qwen4exp
from seeded.family import Family, Tensors
from seeded.files import write
from seeded.llama_like import Shape
from seeded.mixes import CODEBOOK_TYPES, MIXES, Mix
from seeded.tensors import BLOCKS, Model, Stream, Tensor, tensor_data
from seeded.vocabulary import vocabulary

__all__ = [
    "BLOCKS",
    "CODEBOOK_TYPES",
    "MIXES",
    "SHAPES",
    "Model",
    "Shape",
    "Stream",
    "Tensor",
    "TokenType",
    "Type",
    "design",
    "model_tensors",
    "tensor_data",
    "vocabulary",
    "write",
]

SHAPES: dict[str, Shape | Family] = {
    **llama_like.SHAPES,
    **gemma4.SHAPES,
    **deepseek2.SHAPES,
    **plain_attention.SHAPES,
    **qwen4exp.SHAPES,
    **deepseek4.SHAPES,
    **glm5_next.SHAPES,
}


def model_settings(shape: Shape | Family) -> dict[str, Any]:
    return shape.settings() if isinstance(shape, Family) else llama_like.model_settings(shape)


def model_tensors(shape: Shape | Family, mix: Mix) -> Tensors:
    return shape.tensors(mix) if isinstance(shape, Family) else llama_like.model_tensors(shape, mix)


def design(shape_name: str, mix_name: str, seed: int = 1, **shape_changes: Any) -> Model:
    shape, mix = replace(SHAPES[shape_name], **shape_changes), MIXES[mix_name]
    control = ["<|endoftext|>"] if shape.arch == "phi3" else []  # llama.cpp insists on it
    metadata = {
        "general.architecture": shape.arch,
        "general.name": f"{shape_name} shape, random weights",
        "general.file_type": mix.file_type,
        **{f"{shape.arch}.{key}": value for key, value in model_settings(shape).items()},
        **vocabulary(shape.vocab, control),
    }
    return Model(metadata, dict(model_tensors(shape, mix)), seed)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=MIXES, type=str.lower)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, help="override the shape's layer count")
    parser.add_argument("--parts", type=int, default=1, help="split the file into this many")
    parser.add_argument("--bare-first", action="store_true", help="put no tensor in part 1")
    parser.add_argument("--sparse", action="store_true", help="leave holes for the weights")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    layers = SHAPES[args.shape].layers if args.layers is None else args.layers
    if layers < 1 or args.parts < 1 or args.seed < 0:
        parser.error("--layers and --parts must be at least 1, and --seed at least 0")
    model = design(args.shape, args.mix, args.seed, layers=layers)
    try:
        write(model, args.output, args.parts, sparse=args.sparse, bare_first=args.bare_first)
    except OSError as error:
        parser.exit(1, f"cannot write {args.output}: {error.strerror or error}\n")


if __name__ == "__main__":
    main()
