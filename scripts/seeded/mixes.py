"""Which type each matrix has, as quantisers choose it."""

from typing import NamedTuple

from gguf import GGMLQuantizationType as Type

from seeded.tensors import Tensor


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


def matrix(rows: int, columns: int, wanted: Type) -> Tensor:
    if wanted == Type.NVFP4 and columns % 64:
        wanted = Type.Q8_0
    return Tensor((rows, columns), FALLBACKS.get(wanted, wanted) if columns % 256 else wanted)


def gets_more_bits(layer: int, layers: int) -> bool:
    """The layers whose V and down matrices a _K_M mix stores wider."""
    edge = layers // 8
    return layer < edge or layer >= 7 * layers // 8 or (layer - edge) % 3 == 2
