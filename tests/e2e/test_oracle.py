"""Logits agree with llama.cpp's recorded ones. docs/reference/accuracy.md explains the bounds.

`pytest -rP` shows each comparison's error as a fraction of its bound.
"""

import hashlib
import json
from dataclasses import replace

import make_model
import numpy as np
import pytest
from logits import answer, n_agreeing
from models import model_file
from oracle_cases import ARCHITECTURES, CASES, build
from record_oracle import FIXTURES

RECORDS = json.loads((FIXTURES / "tiny.json").read_text())
LOGITS = np.load(FIXTURES / "tiny.npz")


def compare(name, path, *flags):
    """The largest error over the case's bound, and whether every row saw the oracle's tokens."""
    record, expected = RECORDS[name], LOGITS[name]
    logits = answer(path, record["prompt"], len(expected), "-t", 1, *flags).logits
    assert logits.shape == expected.shape
    n_comparable = n_agreeing(logits, expected.argmax(axis=1)) + 1
    ratio = np.abs(logits - expected)[:n_comparable].max() / record["bound"]
    print(f"error / bound: {ratio:.3f}")
    return ratio, n_comparable >= len(expected)


def assert_agrees(name, *flags):
    path = model_file(build(CASES[name]))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert digest == RECORDS[name]["sha256"], "the model has changed: run scripts/record_oracle.py"
    ratio, compared_every_row = compare(name, path, *flags)
    assert ratio <= 1
    assert compared_every_row, "the greedy path left the oracle's, which has no near tie"


def assert_disagrees(name, mutant):
    ratio, _ = compare(name, model_file(mutant))
    assert ratio > 1


@pytest.mark.parametrize("name", CASES)
def test_logits_agree(name):
    assert_agrees(name)


@pytest.mark.parametrize(
    "name", ["llama-f32", "gemma3-long", "qwen2-bf16", "qwen3-q4_k_m", "qwen35moe-odd-f32"]
)
@pytest.mark.parametrize("flags", ["-ub 1", "-ub 37", "-ctk f32 -ctv f32"])
def test_logits_agree_under_other_settings(name, flags):
    assert_agrees(name, *flags.split())


@pytest.mark.parametrize("name", ["llama-q8_0", "qwen3-q4_k_m", "qwen2-long-q4_k_m"])
def test_logits_agree_with_a_quantised_cache(name):
    assert_agrees(name, "-ctk", "q8_0", "-ctv", "q8_0")


def swap_rope_pairing(model, arch):
    """Reorders each head's Q and K rows so that the architecture's pairing acts as the other."""
    head_size = model.metadata[f"{arch}.attention.key_length"]
    pairs_are_adjacent = arch in ("llama", "ernie4_5")
    order = np.arange(head_size).reshape((2, -1) if pairs_are_adjacent else (-1, 2)).T.ravel()
    for name, tensor in model.tensors.items():
        if ".attn_q" in name or ".attn_k" in name:
            data = make_model.tensor_data(model.seed, name, tensor)
            heads = data.reshape(tensor.dims[0] // head_size, head_size, -1)
            model.tensors[name] = replace(tensor, data=heads[:, order].tobytes())


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("mix", ["f16", "q4_k_m"])
def test_a_swapped_rope_pairing_is_caught(arch, mix):
    model = build(CASES[f"{arch}-{mix}"])
    swap_rope_pairing(model, arch)
    assert_disagrees(f"{arch}-{mix}", model)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        *((f"qwen2-{mix}", f"attn_{part}.bias") for mix in ("f16", "q4_k_m") for part in "qkv"),
        *(("llama-all-biases", f"{matrix}.bias") for matrix in CASES["llama-all-biases"].biases),
        ("llama-all-biases", "blk.2.attn_k.bias"),
        ("qwen2-output-bias", "output.bias"),
        ("qwen3-fused", "attn_qkv.bias"),
        *(("gpt-oss-f16", f"ffn_{part}.bias") for part in ("gate_inp", "up_exps", "down_exps")),
        ("llama-rope-factors", "rope_freqs.weight"),
        ("llama-rope-factors-q4_k_m", "rope_freqs.weight"),
    ],
)
def test_a_dropped_tensor_is_caught(name, ending):
    model = build(CASES[name])
    model.tensors = {key: value for key, value in model.tensors.items() if not key.endswith(ending)}
    assert_disagrees(name, model)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("llama-linear", "rope.scaling.factor"),
        ("llama-linear-old-key", "rope.scale_linear"),
        ("llama-scaling-none", "rope.scaling.type"),
        ("llama-attn-factor", "rope.scaling.attn_factor"),
        ("llama-yarn", "rope.scaling.type"),
        ("llama-yarn", "rope.scaling.factor"),
        ("llama-yarn", "rope.scaling.original_context_length"),
        ("qwen3-yarn-attn-factor", "rope.scaling.attn_factor"),
        ("qwen2-f16", "rope.freq_base"),
    ],
)
def test_a_dropped_rope_setting_is_caught(name, key):
    model = build(CASES[name])
    del model.metadata[f"{CASES[name].arch}.{key}"]
    assert_disagrees(name, model)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("mixtral-f16", "llama.expert_used_count", 3),
        ("qwen3moe-f16", "qwen3moe.expert_used_count", 2),
        ("qwen3moe-routed-q4_k_m", "qwen3moe.expert_used_count", 2),
        ("gpt-oss-f16", "gpt-oss.attention.sliding_window", 25),
        ("gpt-oss-mxfp4", "gpt-oss.attention.sliding_window_pattern", 3),
        ("gemma3-f16", "gemma3.attention.sliding_window", 23),
        ("gemma3-window-base", "gemma3.rope.freq_base_swa", 1e4),
        ("gemma3-global-layer", "gemma3.rope.scaling.factor", 1.0),
        ("gemma3-capped", "gemma3.final_logit_softcapping", 0.0),
        ("phi3-long-factors", "phi3.rope.scaling.original_context_length", 256),
    ],
)
def test_a_misread_setting_is_caught(name, key, value):
    model = build(CASES[name])
    model.metadata[key] = value
    assert_disagrees(name, model)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].clear_routes])
def test_two_swapped_experts_of_a_quantised_mixture_are_caught(name):
    model = build(CASES[name])
    for key, tensor in model.tensors.items():
        if key.endswith("ffn_gate_inp.weight"):
            rows = np.frombuffer(tensor.data, "<f4").reshape(tensor.dims)
            model.tensors[key] = replace(tensor, data=rows[[1, 0, *range(2, len(rows))]].tobytes())
    assert_disagrees(name, model)


def rows_of(model, name):
    tensor = model.tensors[name]
    return make_model.tensor_data(model.seed, name, tensor).reshape(tensor.dims[0], -1)


def change_rows(model, kind, change):
    """`change` takes the stored rows of each layer's tensor of that kind."""
    for name, tensor in model.tensors.items():
        if kind in name.split("."):
            model.tensors[name] = replace(tensor, data=change(rows_of(model, name)).tobytes())


def swap_halves(n_groups):
    return lambda rows: rows.reshape(n_groups, 2, -1)[:, ::-1]


def setting(model, key):
    return model.metadata[f"{model.metadata['general.architecture']}.{key}"]


def relabel(model, arch):
    old = model.metadata["general.architecture"]
    model.metadata = {key.replace(f"{old}.", f"{arch}."): v for key, v in model.metadata.items()}
    model.metadata["general.architecture"] = arch


def use_the_other_order_of_value_heads(model):
    """Qwen3.5's mixture and Qwen3-Next differ in nothing else, but where betas and alphas lie."""
    tensors, n_key_heads = model.tensors, setting(model, "ssm.group_count")
    for prefix in [name.removesuffix("_a") for name in tensors if name.endswith(".ssm_a")]:
        fused, parts = f"{prefix}_ba.weight", [f"{prefix}_beta.weight", f"{prefix}_alpha.weight"]
        if fused in tensors:
            rows, both = rows_of(model, fused).reshape(n_key_heads, 2, -1), tensors.pop(fused)
            for index, name in enumerate(parts):
                dims = (both.dims[0] // 2, both.dims[1])
                tensors[name] = replace(both, dims=dims, data=rows[:, index].tobytes())
        else:
            rows = np.stack([rows_of(model, name).reshape(n_key_heads, -1) for name in parts], 1)
            one, _ = map(tensors.pop, parts)
            tensors[fused] = replace(one, dims=(2 * one.dims[0], one.dims[1]), data=rows.tobytes())
    relabel(model, "qwen3next" if fused in tensors else "qwen35moe")


def swap_beta_and_alpha(model):
    change_rows(model, "ssm_ba", swap_halves(setting(model, "ssm.group_count")))
    for beta in [name for name in model.tensors if "ssm_beta" in name]:
        pair = [beta, beta.replace("beta", "alpha")]
        for name, rows in zip(pair, [rows_of(model, other) for other in pair[::-1]], strict=True):
            model.tensors[name] = replace(model.tensors[name], data=rows.tobytes())


def reverse_the_taps(model):
    change_rows(model, "ssm_conv1d", lambda rows: rows[:, ::-1])


def swap_query_and_gate(model):
    change_rows(model, "attn_q", swap_halves(setting(model, "attention.head_count")))


def drop_the_gate_of_the_shared_expert(model):
    """The sigmoid of 0 is a half, which a doubled matrix undoes."""
    change_rows(model, "ffn_gate_inp_shexp", np.zeros_like)
    for name, tensor in model.tensors.items():
        if "ffn_down_shexp" in name:
            model.tensors[name] = replace(tensor, gain=2 * tensor.gain)


def leave_out_the_decay(model):
    change_rows(model, "ssm_a", np.zeros_like)


@pytest.mark.parametrize(
    "mistake",
    [
        use_the_other_order_of_value_heads,
        swap_beta_and_alpha,
        reverse_the_taps,
        swap_query_and_gate,
        drop_the_gate_of_the_shared_expert,
        leave_out_the_decay,
    ],
)
@pytest.mark.parametrize("mix", ["f32", "q4_k_m"])
@pytest.mark.parametrize("arch", ["qwen35moe", "qwen3next"])
def test_a_mistake_in_a_hybrid_is_caught(arch, mix, mistake):
    name = f"{arch}-odd-{mix}"
    model = build(CASES[name])
    mistake(model)
    assert_disagrees(name, model)


def test_the_orders_of_value_heads_are_one_if_each_has_its_own_key_head():
    model = build(CASES["qwen35moe-one-value-head"])
    use_the_other_order_of_value_heads(model)
    assert compare("qwen35moe-one-value-head", model_file(model))[0] <= 1


def test_a_list_of_recurrent_layers_overrides_the_interval():
    model = build(CASES["qwen35-f16"])
    model.metadata["qwen35.full_attention_interval"] = 4
    model.metadata["qwen35.attention.recurrent_layers"] = [True, False, True]
    assert compare("qwen35-f16", model_file(model))[0] <= 1


def test_ernie_adds_its_biases_as_llama_does():
    """llama.cpp loads ERNIE's attn_output.bias and leaves it out. Transformers adds it."""
    model = build(CASES["llama-all-biases"])
    relabel(model, "ernie4_5")
    assert compare("llama-all-biases", model_file(model))[0] <= 1
