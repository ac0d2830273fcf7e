"""What the families' checkpoints have in common."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from checkpoints import VOCAB, Checkpoint, Json, Shapes, Weights, linear
from convert_cases import FLOAT_BOUND
from make_model import Stream
from numpy.typing import NDArray

WIDTH, HEADS, KV_HEADS, HEAD_SIZE, LAYERS = 96, 6, 3, 32, 4
FFN, EXPERT_FFN = 192, 96

# A pattern of names, and the centre and the reach of their uniform values. A matrix that matches
# none keeps its input's RMS.
Spreads = Sequence[tuple[str, float, float]]
SPREADS: Spreads = [
    (r"(embed_tokens|^embed)\.weight", 0, 1),
    (r"norm(_\w+)?\.weight", 1, 0.5),
    (r"correction_bias|gate\.bias", 0, 0.2),
    (r"A_log|dt_bias", -2, 1),  # so that a state lasts for tens of tokens
    (r"bias$", 0, 0.5),
]


class Case(NamedTuple):
    build: Callable[[], Checkpoint]
    bound: float = FLOAT_BOUND  # how far Shoal may be from transformers
    llama_cpp: Literal["9222", "newer"] | None = "9222"  # the build that runs the file, if any
    llama_cpp_bound: float | None = FLOAT_BOUND  # None where it departs from transformers
    renamings: Sequence[tuple[str, str]] = ()  # from the published names to transformers' own
    dtype: str = "BF16"


def settings(model_type: str, **changes: Any) -> Json:
    return {
        "model_type": model_type,
        "hidden_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "vocab_size": VOCAB,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        **changes,
    }


def seeded(shapes: Shapes, spreads: Spreads = (), seed: int = 1) -> Weights:
    """All values fit BF16."""

    def weight(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        matches = (row[1:] for row in (*spreads, *SPREADS) if re.search(row[0], name))
        centre, reach = next(matches, (0, math.sqrt(3 / shape[-1])))
        values = Stream(seed, name).uniform(math.prod(shape), centre, reach).reshape(shape)
        values.view("u4")[...] &= 0xFFFF0000
        return values

    return {name: weight(name, shape) for name, shape in shapes}


def within(prefix: str, shapes: Shapes) -> Shapes:
    return ((f"{prefix}.{name}", shape) for name, shape in shapes)


def norms(size: int, *names: str) -> Shapes:
    return ((f"{name}.weight", (size,)) for name in names)


def ffn(module: str, size: int, names: str = "gate_proj up_proj down_proj") -> Shapes:
    gate, up, down = names.split()
    yield from linear(f"{module}.{gate}", size, WIDTH)
    yield from linear(f"{module}.{up}", size, WIDTH)
    yield from linear(f"{module}.{down}", WIDTH, size)


def attention(has_biases: bool = False) -> Shapes:
    for part, n_heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        yield from linear(f"self_attn.{part}_proj", n_heads * HEAD_SIZE, WIDTH, has_biases)
    yield from linear("self_attn.o_proj", WIDTH, HEADS * HEAD_SIZE)


def layer_norms() -> Shapes:
    return norms(WIDTH, "input_layernorm", "post_attention_layernorm")


def mixture(config: Json, layer: int) -> Shapes:
    """DeepSeek's FFN."""
    if layer < config["first_k_dense_replace"]:
        yield from ffn("mlp", config["intermediate_size"])
        return
    n_experts = config["n_routed_experts"]
    yield from linear("mlp.gate", n_experts, WIDTH)
    if config["model_type"] != "deepseek_v2":
        yield "mlp.gate.e_score_correction_bias", (n_experts,)
    for expert in range(n_experts):
        yield from ffn(f"mlp.experts.{expert}", EXPERT_FFN)
    yield from ffn("mlp.shared_experts", config["n_shared_experts"] * EXPERT_FFN)


def decoder(config: Json, layer_shapes: Callable[[Json, int], Shapes]) -> Shapes:
    """With DeepSeek V3's kind of nextn layer, if the config counts one."""
    yield from linear("model.embed_tokens", VOCAB, WIDTH)
    yield from norms(WIDTH, "model.norm")
    if not config["tie_word_embeddings"]:
        yield from linear("lm_head", VOCAB, WIDTH)
    n_layers = config["num_hidden_layers"]
    for layer in range(n_layers + config.get("num_nextn_predict_layers", 0)):
        yield from within(f"model.layers.{layer}", layer_shapes(config, layer))
    if config.get("num_nextn_predict_layers"):
        nextn = f"model.layers.{n_layers}"
        yield from linear(f"{nextn}.eh_proj", WIDTH, 2 * WIDTH)
        yield from within(nextn, norms(WIDTH, "enorm", "hnorm", "shared_head.norm"))


def with_nextn_copies(model: Checkpoint) -> Checkpoint:
    """Its nextn layer repeats the embedding and the output matrix."""
    nextn = f"model.layers.{model.config['num_hidden_layers']}"
    model.weights[f"{nextn}.embed_tokens.weight"] = model.weights["model.embed_tokens.weight"]
    model.weights[f"{nextn}.shared_head.head.weight"] = model.weights["lm_head.weight"]
    return model


def multimodal(model: Checkpoint, model_type: str, vision: Json, image_tensor: str) -> Checkpoint:
    config = {
        "model_type": model_type,
        "text_config": model.config,
        "vision_config": vision,
        "tie_word_embeddings": model.config["tie_word_embeddings"],
    }
    weights = {re.sub(r"^model\.", "model.language_model.", n): w for n, w in model.weights.items()}
    return replace(model, config=config, weights=weights | {image_tensor: np.ones((8, 8), "f4")})


def is_for_images(name: str) -> bool:
    return bool(re.search(r"vision|visual|multi_modal", name))


def trunk(model: Checkpoint) -> Checkpoint:
    """Without the tensors for images and drafts."""
    n_layers = model.config.get("text_config", model.config)["num_hidden_layers"]
    kept = {
        name: weight
        for name, weight in model.weights.items()
        if not is_for_images(name) and not re.search(rf"^mtp\.|layers\.{n_layers}\.", name)
    }
    return replace(model, weights=kept)


def as_modules_hold_them(weights: Weights, renamings: Sequence[tuple[str, str]]) -> Weights:
    """As transformers 5 saves them with `save_original_format=False`.

    Tensors that come to have one name are joined in their order, and a name that becomes empty is
    dropped. Experts are stacked.
    """
    joined = dict[str, list[NDArray[Any]]]()
    for name, weight in weights.items():
        for pattern, replacement in renamings:
            name = re.sub(pattern, replacement, name)
        name = re.sub(
            r"(experts\.\d+)\.(gate_proj|up_proj|w1|w3)\.weight", r"\1.gate_up_proj", name
        )
        name = re.sub(r"(experts\.\d+)\.(down_proj|w2)\.weight", r"\1.down_proj", name)
        if name:
            joined.setdefault(name, []).append(weight)
    result, stacks = Weights(), dict[str, list[NDArray[Any]]]()
    for name, parts in joined.items():
        stack = re.sub(r"experts\.\d+\.", "experts.", name)
        if stack == name:
            result[name] = np.concatenate(parts)
        else:
            stacks.setdefault(stack, []).append(np.concatenate(parts))
    return result | {name: np.stack(matrices) for name, matrices in stacks.items()}
