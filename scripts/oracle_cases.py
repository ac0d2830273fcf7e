"""The tiny models whose logits are compared with llama.cpp's."""

import itertools
import re
from dataclasses import dataclass, field, replace
from typing import Any

import make_model
import numpy as np
from gguf import GGMLQuantizationType as Type
from make_model import Model, Tensor

ARCHITECTURES = ("llama", "qwen2", "qwen3", "ernie4_5")  # each in every one of LONE_MIXES
OTHER_SHAPES = ("mixtral", "qwen3moe", "gpt-oss", "gemma3", "phi3")
HYBRIDS = ("qwen35", "qwen35moe", "qwen3next")

# These types come in turns in a few models, as in files that choose a type for each tensor.
MIXED_TYPES = (*make_model.CODEBOOK_TYPES, Type.NVFP4)
LONE_MIXES = [name for name, mix in make_model.MIXES.items() if mix.usual not in MIXED_TYPES]

# Plain random weights attend evenly and drown the token, which would hide mistakes in positions.
GAINS = {"token_embd.weight": 8.0, "attn_q.weight": 2.0, "_norm.weight": 2.0, ".bias": 5.0}


@dataclass(frozen=True)
class Case:
    arch: str
    mix: str = "f16"
    shape: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict)  # without their prefix; None removes one
    biases: tuple[str, ...] = ()  # the matrices that gain one
    fused_qkv: bool = False
    fused_experts: bool = False
    fused_delta_inputs: bool = False
    rope_factors: bool = False
    long_rope: bool = False
    clear_routes: bool = False
    mixed_types: bool = False
    scales: bool = False
    prompt_length: int = 40  # in characters, each a token; enough for llama.cpp to use BLAS


def fuse_qkv(tensors: dict[str, Tensor], layer: int) -> None:
    parts = [tensors.pop(f"blk.{layer}.attn_{part}.weight") for part in "qkv"]
    for part in "qkv":
        tensors.pop(f"blk.{layer}.attn_{part}.bias", None)
    dims = (sum(part.dims[0] for part in parts), parts[0].dims[1])
    tensors[f"blk.{layer}.attn_qkv.weight"] = Tensor(dims, parts[2].type, gain=1.5)


def fuse_rows(tensors: dict[str, Tensor], first: str, second: str, fused: str) -> None:
    """In every layer that has them, one matrix replaces the two."""
    for name in [name for name in tensors if f".{first}." in name]:
        one, other = tensors.pop(name), tensors.pop(name.replace(first, second))
        dims = (*one.dims[:-2], one.dims[-2] + other.dims[-2], one.dims[-1])
        tensors[name.replace(first, fused)] = replace(one, dims=dims)


def mix_types(tensors: dict[str, Tensor]) -> None:
    kinds = itertools.cycle((*MIXED_TYPES, Type.Q2_K))
    for name, tensor in tensors.items():
        if tensor.type in make_model.BLOCKS:
            tensors[name] = replace(tensor, type=next(kinds))


def add_scales(tensors: dict[str, Tensor]) -> None:
    """As in published NVFP4 files, the layers' matrices are stored too large, and each has a scale
    that undoes that, or one for each expert."""
    for name, tensor in list(tensors.items()):
        if name.startswith("blk.") and tensor.type == Type.NVFP4:
            tensors[name] = replace(tensor, gain=64 * tensor.gain)
            scale = Tensor(tensor.dims[:-2] or (1,), gain=2 / 64, centre=1 / 64)
            tensors[name.replace(".weight", ".scale")] = scale
            tensors[name.replace(".weight", ".input_scale")] = scale


def rope_factors(head_size: int, most: float = 8) -> Tensor:
    """Like Llama 3's: 1 for the fast pairs, `most` for the slow ones, and a ramp between."""
    factors = np.clip(np.arange(head_size // 2) / 2 - 2, 1, most).astype("<f4")
    return Tensor(factors.shape, data=factors.tobytes())


def clear_routes(model: Model, n_layers: int, n_used: int) -> None:
    """Leaves the routers no near ties. The first values of each embedding hold a score for every
    layer's every expert: well above 0 for those to be used, and well below for the rest. No layer
    writes to those values, and each router reads only its own."""
    tensors = model.tensors
    n_experts, width = tensors["blk.0.ffn_gate_inp.weight"].dims
    n_tokens, n_scores = tensors["token_embd.weight"].dims[0], n_layers * n_experts
    stream = make_model.Stream(model.seed, "routes")
    shape = n_tokens, n_layers, n_experts
    ranks = stream.octets(n_tokens * n_scores).reshape(shape).argsort(kind="stable")
    sizes = stream.uniform(n_tokens * n_scores, 1.5, 0.5).reshape(shape)
    embedding = stream.uniform(n_tokens * width, 0, 1).reshape(n_tokens, width)
    embedding[:, :n_scores] = np.where(ranks < n_used, sizes, -sizes).reshape(n_tokens, -1)
    tensors["token_embd.weight"] = Tensor(embedding.shape, data=embedding.tobytes())
    for name, tensor in tensors.items():
        if name.endswith("ffn_gate_inp.weight"):
            router = 3 * np.eye(n_experts, width, int(name.split(".")[1]) * n_experts, "<f4")
            tensors[name] = replace(tensor, data=router.tobytes())
        elif re.search(r"(attn_output|ssm_out|ffn_down).*\.(weight|bias)", name):
            stored = make_model.tensor_data(model.seed, name, tensor).copy()
            stored.reshape(n_experts if "exps" in name else 1, width, -1)[:, :n_scores] = 0
            tensors[name] = replace(tensor, data=stored.tobytes())


def gain(name: str, tensor: Tensor, is_tied: bool) -> float:
    if is_tied and name == "token_embd.weight":
        return 1.0  # a larger one would have the model repeat its input
    return next((value for end, value in GAINS.items() if name.endswith(end)), tensor.gain)


def build(case: Case) -> Model:
    shape = {"layers": 3, "ffn": 512, "vocab": 512, **case.shape}
    model = make_model.design(f"tiny-{case.arch}", case.mix, **shape)
    tensors, arch = model.tensors, model.metadata["general.architecture"]
    if case.mixed_types:
        mix_types(tensors)
    if case.fused_qkv:
        for layer in range(shape["layers"]):
            fuse_qkv(tensors, layer)
    if case.fused_experts:
        fuse_rows(tensors, "ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps")
    if case.fused_delta_inputs:
        fuse_rows(tensors, "attn_qkv", "attn_gate", "ssm_in")
    for name, tensor in list(tensors.items()):
        if name.split(".")[-2] in case.biases:
            tensors[name.replace(".weight", ".bias")] = Tensor(tensor.dims[:1])
    n_rotated = (
        case.keys.get("rope.dimension_count") or model.metadata[f"{arch}.attention.key_length"]
    )
    if case.rope_factors:
        tensors["rope_freqs.weight"] = rope_factors(n_rotated)
    if case.long_rope:
        tensors["rope_factors_short.weight"] = rope_factors(n_rotated, 2)
        tensors["rope_factors_long.weight"] = rope_factors(n_rotated)
    for name, tensor in tensors.items():
        tensors[name] = replace(tensor, gain=gain(name, tensor, "output.weight" not in tensors))
    if case.scales:
        add_scales(tensors)
    if case.clear_routes:
        clear_routes(model, shape["layers"], model.metadata[f"{arch}.expert_used_count"])
    model.metadata |= {f"{arch}.{key}": value for key, value in case.keys.items()}
    model.metadata = {key: value for key, value in model.metadata.items() if value is not None}
    return model


def scaled(arch: str, **scaling: Any) -> Case:
    keys = {f"rope.scaling.{key}": value for key, value in scaling.items()}
    return Case(arch, keys={"context_length": 512, **keys}, prompt_length=100)


def long_rope(original_context: int, **keys: Any) -> Case:
    """llama.cpp chooses factors by its context, here 256, and Shoal by the text's 100 tokens."""
    keys |= {"context_length": 256, "rope.scaling.original_context_length": original_context}
    return Case(
        "phi3", keys=keys | {"rope.scaling.attn_factor": 1.2}, long_rope=True, prompt_length=100
    )


def hybrid(arch: str, mix: str = "f16", shape: dict[str, Any] | None = None, **rest: Any) -> Case:
    """Delta nets lie before and after the one attention layer."""
    return Case(arch, mix, {"interval": 2, **(shape or {})}, **rest)


QKV = ("attn_q", "attn_k", "attn_v")
DEFAULTED_KEYS = (
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "rope.dimension_count",
    "rope.freq_base",
)
# With 8-bit activations, llama.cpp's settings choose different experts at near ties, and no bound
# would be left. So a quantised mixture has either this or `clear_routes`.
EVERY_EXPERT = {"experts": 3, "used_experts": 3}
GEMMA_SCALING = {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
ODD_ROWS = {"width": 320, "heads": 5, "kv_heads": 1}
ODD_HEADS = {"key_heads": 3, "value_heads": 9, "state_size": 32, "heads": 6, "rotated": 16}
ODD_HYBRID = {**ODD_HEADS, "width": 208, "ffn": 48, "vocab": 499, "state_size": 48, "taps": 3}
ODD_MIXTURE = {**ODD_HYBRID, "experts": 11, "used_experts": 3, "shared_ffn": 77}

CASES = {
    **{f"{arch}-{mix}": Case(arch, mix) for arch in ARCHITECTURES for mix in LONE_MIXES},
    **{f"{arch}-f16": Case(arch) for arch in OTHER_SHAPES},
    **{f"{arch}-q4_k_m": Case(arch, "q4_k_m") for arch in ("gemma3", "phi3")},
    "llama-mixed": Case("llama", "q4_k", mixed_types=True),
    "qwen3moe-mixed": Case("qwen3moe", "q4_k", mixed_types=True, clear_routes=True),
    "llama-scaled-nvfp4": Case("llama", "nvfp4", ODD_ROWS, biases=QKV, scales=True),
    "qwen35moe-scaled-nvfp4": hybrid("qwen35moe", "nvfp4", scales=True, clear_routes=True),
    # Experts
    **{f"{arch}-q4_k_m": Case(arch, "q4_k_m", EVERY_EXPERT) for arch in ("mixtral", "qwen3moe")},
    "gpt-oss-mxfp4": Case("gpt-oss", "mxfp4", {"width": 288, "ffn": 288, **EVERY_EXPERT}),
    **{
        f"{arch}-routed-q4_k_m": Case(arch, "q4_k_m", clear_routes=True)
        for arch in ("mixtral", "qwen3moe")
    },
    "gpt-oss-routed-mxfp4": Case("gpt-oss", "mxfp4", {"width": 288, "ffn": 288}, clear_routes=True),
    "gpt-oss-yarn": scaled(
        "gpt-oss", type="yarn", factor=32.0, original_context_length=64, yarn_truncate=True
    ),
    "qwen3moe-odd-rows": Case("qwen3moe", shape={"width": 208, "ffn": 48, "experts": 37}),
    "qwen3moe-one-expert-used": Case("qwen3moe", "f32", {"used_experts": 1}),
    "qwen3moe-default-width": Case(
        "qwen3moe", keys={"expert_feed_forward_length": None, "feed_forward_length": 3 * 512}
    ),
    # Delta nets
    **{f"{arch}-f16": hybrid(arch) for arch in HYBRIDS},
    "qwen35-q4_k_m": hybrid("qwen35", "q4_k_m"),
    "qwen35-odd-f32": hybrid("qwen35", "f32", {**ODD_HYBRID, "tied": True}),
    "qwen35moe-odd-f32": hybrid("qwen35moe", "f32", ODD_MIXTURE),
    "qwen3next-odd-f32": hybrid("qwen3next", "f32", ODD_MIXTURE),
    **{
        f"{arch}-odd-q4_k_m": hybrid(arch, "q4_k_m", ODD_HEADS | EVERY_EXPERT)
        for arch in ("qwen35moe", "qwen3next")
    },
    **{
        f"{arch}-routed-q4_k_m": hybrid(arch, "q4_k_m", clear_routes=True)
        for arch in ("qwen35moe", "qwen3next")
    },
    "qwen35moe-one-value-head": hybrid("qwen35moe", shape={"value_heads": 4}),
    "qwen35moe-fused": hybrid("qwen35moe", fused_experts=True),
    "qwen35moe-fused-q4_k_m": hybrid("qwen35moe", "q4_k_m", fused_experts=True, clear_routes=True),
    "qwen3next-ssm-in": hybrid("qwen3next", shape=ODD_HEADS, fused_delta_inputs=True),
    "qwen35-nextn": hybrid("qwen35", shape={"nextn": True}),
    "qwen35moe-nextn": hybrid("qwen35moe", shape={"nextn": True}),
    "qwen35-published-heads": Case(
        "qwen35",
        "q8_0",
        {"layers": 4, "head_size": 256, "rotated": 64, "state_size": 128},
        {"full_attention_interval": None},
    ),
    "qwen35-long": hybrid("qwen35", prompt_length=765),
    "qwen3next-long-q4_k_m": hybrid("qwen3next", "q4_k_m", clear_routes=True, prompt_length=509),
    # Windows
    "gemma3-global-layer": Case(
        "gemma3", shape={"layers": 7, "window_period": 0}, keys=GEMMA_SCALING, prompt_length=100
    ),
    "gemma3-window-base": Case("gemma3", keys={"rope.freq_base_swa": 300.0}),
    "gemma3-no-window": Case("gemma3", keys={"attention.sliding_window": None}),
    "gemma3-capped": Case("gemma3", keys={"final_logit_softcapping": 2.5}),
    "gemma3-62-layers": Case(
        "gemma3", shape={"layers": 62, "width": 32, "ffn": 32, "head_size": 32}
    ),
    "gemma3-long": Case("gemma3", shape={"window": 300}, prompt_length=765),
    "phi3-odd-rows": Case("phi3", shape={"width": 384, "ffn": 333, "head_size": 96}),
    # RoPE
    "phi3-short-factors": long_rope(256),
    "phi3-long-factors": long_rope(64),
    "phi3-partial": long_rope(64, **{"rope.dimension_count": 48}),
    "llama-rope-factors": Case("llama", rope_factors=True, prompt_length=100),
    "llama-rope-factors-q4_k_m": Case("llama", "q4_k_m", rope_factors=True, prompt_length=100),
    "llama-linear": scaled("llama", type="linear", factor=4.0),
    "llama-linear-by-default": scaled("llama", factor=2.5),
    "llama-linear-old-key": Case("llama", keys={"rope.scale_linear": 4.0}),
    "llama-factor-zero": scaled("llama", type="linear", factor=0.0),
    "llama-scaling-none": scaled("llama", type="none", factor=4.0),
    "llama-attn-factor": scaled("llama", attn_factor=1.2),
    "llama-yarn": scaled("llama", type="yarn", factor=4.0, original_context_length=128),
    "llama-yarn-rope-factors": replace(scaled("llama", type="yarn", factor=2.0), rope_factors=True),
    "qwen2-yarn-whole-context": scaled("qwen2", type="yarn", factor=4.0),
    "qwen3-yarn-attn-factor": scaled(
        "qwen3", type="yarn", factor=8.0, original_context_length=64, attn_factor=0.8
    ),
    "ernie4_5-linear": scaled("ernie4_5", type="linear", factor=4.0),
    # Biases and fused matrices
    **{f"{arch}-qkv-biases": Case(arch, biases=QKV) for arch in ("llama", "qwen3", "ernie4_5")},
    "llama-all-biases": Case(
        "llama", biases=(*QKV, "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    ),
    "llama-all-biases-q8_0": Case(
        "llama", "q8_0", biases=(*QKV, "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    ),
    "qwen2-output-bias": Case("qwen2", biases=("output",)),
    **{f"{arch}-fused": Case(arch, fused_qkv=True, biases=("attn_qkv",)) for arch in ARCHITECTURES},
    "llama-fused-q4_k_m": Case("llama", "q4_k_m", fused_qkv=True),
    # Shapes. The tiny qwen3 and ernie4_5 are tied, and their heads are twice width / heads.
    "llama-tied": Case("llama", "q4_k_m", {"tied": True}),
    "qwen2-tied": Case("qwen2", shape={"tied": True}),
    "qwen3-untied": Case("qwen3", shape={"tied": False}),
    "ernie4_5-untied": Case("ernie4_5", shape={"tied": False}),
    "llama-head-96": Case("llama", shape={"head_size": 96}),
    "qwen3-head-80": Case("qwen3", shape={"head_size": 80}),
    "llama-odd-rows-q4_k_m": Case("llama", "q4_k_m", ODD_ROWS),
    "qwen2-odd-rows-q5_k_m": Case("qwen2", "q5_k_m", ODD_ROWS),
    "llama-odd-rows-f16": Case("llama", shape={"width": 200, "ffn": 333, "vocab": 499}),
    "llama-odd-vocabulary-q4_k_m": Case("llama", "q4_k_m", {"vocab": 503}),
    "qwen3-odd-vocabulary-q8_0": Case("qwen3", "q8_0", {"vocab": 497}),
    "llama-one-kv-head": Case("llama", shape={"heads": 8, "kv_heads": 1, "head_size": 32}),
    "qwen2-groups-of-7": Case("qwen2", shape={"width": 448, "heads": 14, "head_size": 32}),
    "qwen3-groups-of-3": Case("qwen3", shape={"heads": 9, "kv_heads": 3, "head_size": 64}),
    # Keys
    "llama-default-keys": Case("llama", shape={"kv_heads": 4}, keys=dict.fromkeys(DEFAULTED_KEYS)),
    "qwen3-large-epsilon": Case("qwen3", keys={"attention.layer_norm_rms_epsilon": 0.05}),
    "qwen2-unused-window": Case("qwen2", keys={"attention.sliding_window": 8}),
    # With BOS and the leading space, these cross position 512 or 768 in their one-token steps.
    "llama-long": Case("llama", prompt_length=765),
    "qwen2-long-q4_k_m": Case("qwen2", "q4_k_m", prompt_length=509),
    "qwen3-long-f32": Case("qwen3", "f32", prompt_length=509),
}
