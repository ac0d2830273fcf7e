"""A key that changes a model's arithmetic is obeyed, or refused by name."""

import json
from dataclasses import replace

import make_model
import numpy as np
import pytest
from logits import answer, assert_identical
from models import model_file, tiny_model
from programs import shoal

PROMPT = "The quick brown fox jumps over the lazy dog."


def with_keys(shape, keys, mix="q4_k_m"):
    arch = make_model.SHAPES[f"tiny-{shape}"].arch
    return tiny_model(shape, mix, layers=2, metadata={f"{arch}.{k}": v for k, v in keys.items()})


def logits_of(path):
    return answer(path, PROMPT, 2, "-t", 1, "-c", 256)


@pytest.mark.parametrize(
    ("shape", "key", "value"),
    [
        ("qwen3", "attention.causal", False),
        ("llama", "attention.max_alibi_bias", 8.0),
        ("llama", "attention.clamp_kqv", 8.0),
        ("llama", "attention.temperature_scale", 0.1),
        ("llama", "attention.of_a_later_year", "yes"),
        ("llama", "hidden_activation", "gelu"),
        ("llama", "logit_scale", 0.25),
        ("llama", "residual_scale", 0.22),
        ("llama", "embedding_scale", 12.0),
        ("llama", "use_parallel_residual", True),
        ("qwen2", "rope.scaling.alpha", 1000.0),
        ("qwen2", "rope.scaling.yarn_log_multiplier", 0.1),
        ("qwen2", "rope.scaling.yarn_ext_factor", 0.5),
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("gemma3", "attention.shared_kv_layers", 1),
        ("gemma3", "rope.dimension_count_swa", 32),
        ("qwen3moe", "expert_weights_norm", False),
        ("qwen3moe", "expert_weights_scale", 2.5),
        ("qwen3moe", "expert_gating_func", 2),
        ("qwen35", "ssm.v_head_reordered", False),
        ("mixtral", "expert_group_count", 2),
        ("gpt-oss", "swiglu_clamp_exp", [0.0, 5.0]),
    ],
)
def test_what_is_not_obeyed_is_refused_by_name(shape, key, value):
    done = shoal("run", "-m", with_keys(shape, {key: value}), "-p", "Hi", "-n", 1, status=1)
    assert f".{key} is not supported" in done.stderr


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ssm.inner_size", 515, "is 515, which is not a multiple of the 8 value heads"),
        ("ssm.group_count", 3, "is 3, which does not divide the 8 heads"),
        ("ssm.conv_kernel", 9, "is 9, but it must be from 2 to 8"),
        ("attention.recurrent_layers", [True], "has 1 values for 2 layers"),
        ("nextn_predict_layers", 2, "is 2, but it must be from 0 to 1"),
    ],
)
def test_a_hybrid_with_impossible_sizes_is_refused_by_name(key, value, message):
    done = shoal("run", "-m", with_keys("qwen35", {key: value}), "-p", "Hi", "-n", 1, status=1)
    assert f"qwen35.{key} {message}" in done.stderr


def test_keys_that_change_nothing_are_accepted():
    neutral = {
        "attention.causal": True,
        "attention.max_alibi_bias": 0.0,
        "attention.scale": 0.0,
        "attention.layer_norm_epsilon": 1e-5,
        "attn_logit_softcapping": 0.0,
        "expert_gating_func": 1,
        "expert_group_count": 1,
        "expert_shared_count": 0,
        "expert_weights_norm": True,
        "expert_weights_scale": 1.0,
        "hidden_activation": "silu",
        "logit_scale": 1.0,
        "rope.scaling.finetuned": True,
        "swiglu_clamp_exp": [0.0, 0.0],
        "tensor_data_layout": "reference",
        "vision.attention.head_count": 16,
        "vocab_size": 1024,
        "a_note_" + "x" * 200: "anything",
    }
    assert_identical(
        logits_of(with_keys("qwen3moe", neutral)), logits_of(with_keys("qwen3moe", {}))
    )


def test_a_cap_on_the_logits_is_obeyed_in_any_architecture():
    plain, capped = (
        logits_of(with_keys("llama", keys)).logits
        for keys in ({}, {"final_logit_softcapping": 2.0})
    )
    np.testing.assert_allclose(capped, 2 * np.tanh(plain / 2), atol=1e-5)


def test_a_scale_of_the_scores_acts_as_larger_queries_do():
    model = make_model.design("tiny-llama", "f32", layers=2)
    for name, tensor in model.tensors.items():
        model.tensors[name] = replace(tensor, gain=4.0) if "attn_q" in name else tensor
    scaled = with_keys("llama", {"attention.scale": 4 / 8}, "f32")
    np.testing.assert_allclose(
        logits_of(scaled).logits, logits_of(model_file(model)).logits, atol=1e-3
    )


@pytest.mark.parametrize(("value", "times_usual"), [(1.5, 1.5 / (1 + np.log(4) / 10)), (0.8, 0.8)])
def test_yarns_own_magnitude_is_obeyed(value, times_usual):
    yarn = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}
    given, equal = (
        logits_of(with_keys("qwen3", yarn | {f"rope.scaling.{key}": float(number)}, "f32")).logits
        for key, number in (("yarn_attn_factor", value), ("attn_factor", times_usual))
    )
    np.testing.assert_allclose(given, equal, atol=5e-3)


def test_a_windows_pattern_may_have_a_flag_for_each_layer():
    key = "attention.sliding_window_pattern"
    first, second, period = (
        logits_of(with_keys("gemma3", {key: value})) for value in ([True, False], [False, True], 2)
    )
    assert_identical(first, period)
    assert not np.allclose(second.logits, period.logits, atol=1e-2)
    done = shoal("run", "-m", with_keys("gemma3", {key: [True]}), "-p", "Hi", status=1)
    assert f"{key} has 1 values for 2 layers" in done.stderr


def sparse_file(path, shape, keys, **sizes):
    """A model of any size, whose weights are zeros that take no room."""
    model = make_model.design(f"tiny-{shape}", "q4_0", **sizes)
    model.metadata |= {f"{shape}.{key}": value for key, value in keys.items()}
    return make_model.write(model, path, sparse=True)[0]


@pytest.mark.parametrize(("n_experts", "is_accepted"), [(512, True), (513, False)])
def test_a_stack_of_experts_has_at_most_2_to_the_24_rows(tmp_path, n_experts, is_accepted):
    """Kimi K2's down matrices have 2,752,512 rows in all, which is more than any width."""
    sizes = {"width": 32768, "heads": 32, "head_size": 256, "rotated": 64, "layers": 4}
    sizes |= {"key_heads": 16, "value_heads": 64, "state_size": 128}
    sizes |= {"experts": n_experts, "used_experts": 10, "ffn": 1024, "shared_ffn": 1024}
    path = sparse_file(tmp_path / "m.gguf", "qwen35moe", {}, **sizes)
    problem = json.loads(shoal("inspect", path, "--json").stdout)["problem"]
    assert problem is None if is_accepted else "over 16777216 rows" in problem


PHI3_MINI = {"layers": 32, "width": 3072, "ffn": 8192, "heads": 32, "kv_heads": 32, "head_size": 96}
MISTRAL = {"layers": 32, "width": 4096, "ffn": 14336, "heads": 32, "kv_heads": 8, "head_size": 128}


@pytest.mark.parametrize(
    ("shape", "sizes", "keys", "has_window"),
    [
        ("phi3", PHI3_MINI, {"context_length": 4096}, True),
        ("llama", MISTRAL, {}, True),
        ("llama", MISTRAL, {"rope.freq_base": 1e6}, False),
        ("llama", MISTRAL, {"attention.sliding_window": 0}, False),
    ],
)
def test_a_published_window_applies_where_the_file_lacks_its_key(
    tmp_path, shape, sizes, keys, has_window
):
    path = sparse_file(tmp_path / "m.gguf", shape, keys, **sizes)
    short, long = (
        json.loads(shoal("inspect", path, "--json", "-c", n).stdout)["memory"]["kv_bytes"]
        for n in (16384, 32768)
    )
    assert long == (short if has_window else 2 * short)
