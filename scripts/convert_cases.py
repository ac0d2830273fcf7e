"""The checkpoints on which conversion is compared with transformers and llama.cpp.

Each has the layout and the config keys of its family's published models.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from checkpoints import (
    MARK_SPACES,
    Checkpoint,
    Json,
    Weights,
    adding,
    byte_level_tokenizer,
    cased_words,
    checkpoint,
    ffn_names,
    marked_words,
    sentencepiece_model,
    sentencepiece_tokenizer,
    with_token,
    words,
)
from make_model import Stream

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "convert"
PROMPT = "The king's 1234 rings,  in their\n<think>thing: héllo 你好. Is it the end of it all?"
CONTEXT = 256

# How far a logit may be from the reference. The logits' standard deviation is about 1.
FLOAT_BOUND = 1e-4  # all three compute in F32
TABLE_BOUND = 1e-2  # llama.cpp looks GELU up in an F16 table
MXFP4_BOUND = 1e-1  # Shoal and llama.cpp round the experts' inputs to 8 bits


class Case(NamedTuple):
    build: Callable[[], Checkpoint]
    dtype: str
    bound: float = FLOAT_BOUND  # from transformers
    llama_cpp_bound: float | None = FLOAT_BOUND  # None where it departs from transformers
    loads_in_llama_cpp: bool = True


def llama() -> Checkpoint:
    scaling = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 128}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    model = checkpoint("llama", rope_scaling=scaling, attention_bias=True, mlp_bias=True)
    tokenizer = byte_level_tokenizer(words(r"\p{N}{1,3}"))
    tokenizer["model"]["ignore_merges"] = True
    return replace(model, tokenizer=adding(tokenizer, "<s>", "A"))


def mistral() -> Checkpoint:
    model = checkpoint("mistral", head_dim=32, sliding_window=None)
    return replace(model, tokenizer=sentencepiece_model())


def mistral_window() -> Checkpoint:
    return replace(checkpoint("mistral", sliding_window=16), tokenizer=sentencepiece_model())


def mixtral() -> Checkpoint:
    model = checkpoint("mixtral", intermediate_size=96, num_local_experts=4, num_experts_per_tok=2)
    return replace(model, tokenizer=sentencepiece_tokenizer())


def qwen(model_type: str, **changes: Any) -> Checkpoint:
    tokenizer = with_token(byte_level_tokenizer(words(r"\p{N}")), "<|endoftext|>", special=True)
    model = checkpoint(model_type, **changes)
    return replace(model, tokenizer=with_token(tokenizer, "<think>", special=False))


def qwen2() -> Checkpoint:
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    return qwen("qwen2", has_biases=True, rope_scaling=scaling)


def qwen2_window() -> Checkpoint:
    window = {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}
    return qwen("qwen2", has_biases=True, num_hidden_layers=3, **window)


def qwen3_yarn() -> Checkpoint:
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    scaling |= {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False}
    return qwen("qwen3", head_dim=32, rope_scaling=scaling)


def qwen3() -> Checkpoint:
    return qwen("qwen3", head_dim=32, tie_word_embeddings=True)


def qwen3_moe() -> Checkpoint:
    experts = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
    return qwen("qwen3_moe", head_dim=32, norm_topk_prob=True, mlp_only_layers=[], **experts)


def qwen3_embedding() -> Checkpoint:
    """It has no head, tied or not, and appends a token that is not its EOS."""
    model = qwen("qwen3", head_dim=32)
    assert isinstance(model.tokenizer, dict)
    model.tokenizer = adding(model.tokenizer, "A", "<|endoftext|>")
    del model.weights["lm_head.weight"]
    model.weights = {name.removeprefix("model."): w for name, w in model.weights.items()}
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modes = {"pooling_mode_mean_tokens": False, "pooling_mode_lasttoken": True}
    model.others = {
        "modules.json": [
            {
                "idx": index,
                "name": str(index),
                "path": path,
                "type": f"sentence_transformers.models.{kind}",
            }
            for index, (kind, path) in enumerate(paths.items())
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 64, **modes},
    }
    return model


MIXTURE = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
MIXTURE |= {"shared_expert_intermediate_size": 96}


def hybrid(model_type: str, **changes: Any) -> Checkpoint:
    """Two key heads have three value heads each, and the third layer of four attends."""
    layers = {"num_hidden_layers": 4, "full_attention_interval": 3, "head_dim": 32}
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4}
    heads |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
    return qwen(model_type, **layers | heads | changes)


def qwen3_5(model_type: str = "qwen3_5_text", **changes: Any) -> Checkpoint:
    model = hybrid(model_type, **changes)
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [3, 3, 2]}
    rope |= {"rope_theta": model.config.pop("rope_theta"), "partial_rotary_factor": 0.5}
    model.config["rope_parameters"] = rope
    assert isinstance(model.tokenizer, dict)
    model.tokenizer["pre_tokenizer"] = byte_level_tokenizer(marked_words())["pre_tokenizer"]
    model.tokenizer["normalizer"] = {"type": "NFC"}
    return model


def qwen3_5_multimodal(model_type: str, **changes: Any) -> Checkpoint:
    """It has a nextn layer, the only one whose experts are not fused."""
    model = qwen3_5(f"{model_type}_text", mtp_num_hidden_layers=1, **changes)
    kinds = ["linear_attention", "linear_attention", "full_attention", "linear_attention"]
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 1}
    vision |= {"patch_size": 2, "out_hidden_size": 64, "num_position_embeddings": 4}
    model.weights = {
        re.sub(r"^model\.", "model.language_model.", name): weight
        for name, weight in as_modules_hold_them(model).items()
    } | {"model.visual.patch_embed.proj.weight": np.ones((16, 3, 2, 2, 2), "f4")}
    model.config = {
        "model_type": model_type,
        "text_config": {**model.config, "layer_types": kinds},
        "vision_config": vision,
        "tie_word_embeddings": model.config["tie_word_embeddings"],
    }
    return model


def qwen3_next(**changes: Any) -> Checkpoint:
    """Its config.json does not mention its nextn layer."""
    model = hybrid("qwen3_next", mtp_num_hidden_layers=1, **MIXTURE, **changes)
    del model.config["mtp_num_hidden_layers"]
    return model


def unequal_heads(build: Callable[..., Checkpoint]) -> Case:
    sized = partial(build, linear_key_head_dim=16, linear_value_head_dim=48)
    return Case(sized, "F32", llama_cpp_bound=None, loads_in_llama_cpp=False)


def ernie4_5() -> Checkpoint:
    model = checkpoint(
        "ernie4_5", head_dim=32, tie_word_embeddings=True, use_bias=False, pad_token_id=0
    )
    model.settings["add_bos_token"] = False
    return replace(model, tokenizer=sentencepiece_model(["<think>"], normalizer={3: False}))


def gemma(**changes: Any) -> Checkpoint:
    split = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
    tokenizer = sentencepiece_tokenizer(
        normalizer=MARK_SPACES, pre_tokenizer={**split, "invert": False}
    )
    ids: Json = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    model = checkpoint("gemma3_text", tie_word_embeddings=True, sliding_window=16, **ids, **changes)
    return replace(model, tokenizer=tokenizer)


def gemma3() -> Checkpoint:
    """Nothing is as GGUF's readers assume."""
    layers = {"num_hidden_layers": 4, "sliding_window_pattern": 3, "rope_local_base_freq": 500.0}
    return gemma(head_dim=32, query_pre_attn_scalar=20, final_logit_softcapping=5.0, **layers)


def gemma3_62_layers() -> Checkpoint:
    """As in the 27B model, the scores' scale follows from the width and not the head size."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "head_dim": 16}
    return gemma(num_hidden_layers=62, query_pre_attn_scalar=8, **sizes)


def gemma3_multimodal() -> Checkpoint:
    """Its text_config leaves out all that the 4B model's does, but for the vocabulary's size."""
    sizes = {"num_hidden_layers": 7, "num_attention_heads": 8, "num_key_value_heads": 4}
    model = gemma(head_dim=256, hidden_size=32, **sizes)
    kept = ("model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size")
    text = {
        key: model.config[key] for key in (*kept, "sliding_window", "pad_token_id", "eos_token_id")
    }
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    model.config = {
        "model_type": "gemma3",
        "text_config": {**text, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        "vision_config": {"model_type": "siglip_vision_model", "vision_use_head": False, **vision},
        "mm_tokens_per_image": 4,
    }
    model.weights = {f"language_model.{name}": w for name, w in model.weights.items()} | {
        "vision_tower.vision_model.embeddings.patch_embedding.weight": np.ones((8, 3, 4, 4), "f4"),
        "multi_modal_projector.mm_input_projection_weight": np.ones((8, 32), "f4"),
    }
    return replace(model, tokenizer=sentencepiece_model(["<think>", "▁▁"], normalizer={3: False}))


def phi3(original_context: int, n_pairs: int, **changes: Any) -> Checkpoint:
    scaling = {
        "type": "longrope",
        "short_factor": [1 + pair / 8 for pair in range(n_pairs)],
        "long_factor": [1.5 + pair for pair in range(n_pairs)],
    }
    return checkpoint(
        "phi3",
        original_max_position_embeddings=original_context,
        rope_scaling=scaling,
        pad_token_id=0,
        eos_token_id=2,
        **changes,
    )


def phi3_short() -> Checkpoint:
    return replace(phi3(CONTEXT, 8), tokenizer=sentencepiece_tokenizer())


def phi3_short_text() -> Checkpoint:
    """The context is longer than the original one, but the prompt is not."""
    return replace(phi3(CONTEXT // 2, 8), tokenizer=sentencepiece_tokenizer())


def phi3_window() -> Checkpoint:
    return replace(phi3(32, 8, sliding_window=16), tokenizer=sentencepiece_tokenizer())


def phi3_long_partial() -> Checkpoint:
    model = phi3(32, 6, partial_rotary_factor=0.75, tie_word_embeddings=True)
    return replace(model, tokenizer=byte_level_tokenizer(cased_words()))


def gpt_oss() -> Checkpoint:
    scaling = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
    model = checkpoint(
        "gpt_oss",
        head_dim=32,
        intermediate_size=96,
        num_local_experts=4,
        num_experts_per_tok=2,
        num_hidden_layers=3,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        sliding_window=16,
        max_position_embeddings=131072,
        rope_theta=150000.0,
        rope_scaling={**scaling, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False},
        swiglu_limit=7.0,
    )
    return replace(model, tokenizer=byte_level_tokenizer(cased_words()))


def gpt_oss_mxfp4() -> Checkpoint:
    model = gpt_oss()
    kept = [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ]
    model.config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": kept}
    for name in [name for name, weight in model.weights.items() if weight.ndim == 3]:
        n_experts, n_columns, n_rows = model.weights.pop(name).shape
        shape = n_experts, n_rows, n_columns // 32
        stream, n_blocks = Stream(1, name), int(np.prod(shape))
        exponents = stream.octets(n_blocks) % 3 + (123 if "gate_up" in name else 117)
        model.weights[f"{name}_scales"] = exponents.reshape(shape)
        model.weights[f"{name}_blocks"] = stream.octets(16 * n_blocks).reshape(*shape, 16)
    return model


CASES = {
    "llama": Case(llama, "F32"),
    "mistral": Case(mistral, "F16"),
    "mixtral": Case(mixtral, "BF16"),
    "qwen2": Case(qwen2, "BF16"),
    "qwen3": Case(qwen3, "BF16"),
    "qwen3-embedding": Case(qwen3_embedding, "BF16"),
    "qwen3-moe": Case(qwen3_moe, "F16"),
    "ernie4_5": Case(ernie4_5, "BF16"),
    "gemma3": Case(gemma3, "BF16", llama_cpp_bound=TABLE_BOUND),
    "gemma3-62-layers": Case(gemma3_62_layers, "F32", llama_cpp_bound=TABLE_BOUND),
    "gemma3-multimodal": Case(gemma3_multimodal, "BF16", llama_cpp_bound=TABLE_BOUND),
    "phi3-short": Case(phi3_short, "BF16"),
    "phi3-long-partial": Case(phi3_long_partial, "F16"),
    "gpt-oss": Case(gpt_oss, "BF16", llama_cpp_bound=None),
    "gpt-oss-mxfp4": Case(gpt_oss_mxfp4, "BF16", MXFP4_BOUND, MXFP4_BOUND),
    "mistral-window": Case(mistral_window, "F16", llama_cpp_bound=None),
    "qwen2-window": Case(qwen2_window, "BF16", llama_cpp_bound=None),
    "qwen3-yarn": Case(qwen3_yarn, "BF16", llama_cpp_bound=None),
    "phi3-short-text": Case(phi3_short_text, "BF16", llama_cpp_bound=None),
    "phi3-window": Case(phi3_window, "BF16", llama_cpp_bound=None),
    "qwen3_5": Case(qwen3_5, "BF16"),
    "qwen3_5-moe": Case(partial(qwen3_5, "qwen3_5_moe_text", **MIXTURE), "F16"),
    "qwen3_5-multimodal": Case(
        partial(qwen3_5_multimodal, "qwen3_5", tie_word_embeddings=True), "BF16"
    ),
    "qwen3_5-moe-multimodal": Case(partial(qwen3_5_multimodal, "qwen3_5_moe", **MIXTURE), "BF16"),
    "qwen3-next": Case(qwen3_next, "BF16"),
    "qwen3_5-unequal-heads": unequal_heads(qwen3_5),
    "qwen3-next-unequal-heads": unequal_heads(qwen3_next),
}


def as_modules_hold_them(model: Checkpoint) -> Weights:
    """The weights as transformers 5 saves them with `save_original_format=False`."""
    block, gate, up, down = ffn_names(model.config["model_type"])
    weights, stacks = {}, dict[str, list[Any]]()
    for name, weight in model.weights.items():
        renamed = name.replace(block, "mlp").replace(
            "language_model.model.", "model.language_model."
        )
        expert = re.fullmatch(r"(model\..*\.experts)\.\d+\.(\w+)\.weight", renamed)
        if not expert:
            weights[renamed] = weight
        elif expert[2] == down:
            stacks.setdefault(f"{expert[1]}.down_proj", []).append(weight)
        elif expert[2] == gate:
            both = np.concatenate([weight, model.weights[name.replace(gate, up)]])
            stacks.setdefault(f"{expert[1]}.gate_up_proj", []).append(both)
    return weights | {name: np.stack(stack) for name, stack in stacks.items()}
