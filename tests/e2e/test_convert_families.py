"""Every family converts to a model that computes what transformers and llama.cpp do.

docs/reference/accuracy.md gives the method. `pytest -rP` shows each comparison's errors.
"""

import hashlib
import json

import gguf
import numpy as np
import pytest
from convert_cases import CASES, CONTEXT, FIXTURES, PROMPT, as_modules_hold_them
from converting import assert_refused, convert, metadata, notices, tensors
from gguf import GGMLQuantizationType as Type
from logits import answer
from programs import shoal
from workers import Worker

RECORDS = json.loads((FIXTURES / "cases.json").read_text())
RESULTS = np.load(FIXTURES / "results.npz")
SETTINGS = ["-t", 1, "-c", CONTEXT, "-ctk", "f32", "-ctv", "f32"]


def convert_as_recorded(model, name, folder):
    model.write(folder, CASES[name].dtype, shards=3)
    path = convert(folder, "--outtype", "f32", "--model-name", "seeded")
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    assert digest == RECORDS[name]["sha256"], "not the file that scripts/record_convert.py saw"
    return path


def last_row(model, path):
    if not model.others:
        return answer(path, PROMPT, 1, *SETTINGS).logits[0]
    flags = ["--embd-output-format", "array", "--embd-separator", "<#>", "--embd-normalize", -1]
    return np.float32(
        json.loads(shoal("embed", "-m", path, "-p", PROMPT, *flags, *SETTINGS).stdout)[0]
    )


@pytest.mark.parametrize("name", CASES)
def test_results_agree_with_transformers_and_llama_cpp(tmp_path, name):
    case = CASES[name]
    model = case.build()
    path = convert_as_recorded(model, name, tmp_path / "m")
    ids = json.loads(shoal("tokenize", "-m", path, "-p", PROMPT, "--ids").stdout)
    assert ids == RECORDS[name]["ids"]
    ours, (original, theirs) = last_row(model, path), RESULTS[name]
    errors = [
        np.abs(a - b).max() for a, b in ((ours, original), (theirs, original), (ours, theirs))
    ]
    print("Shoal {:.1e} and llama.cpp {:.1e} from transformers, {:.1e} apart".format(*errors))
    assert errors[0] <= case.bound
    assert case.llama_cpp_bound is None or max(errors[1:]) <= case.llama_cpp_bound
    assert metadata(path)["tokenizer.chat_template"] == model.settings["chat_template"]


@pytest.mark.parametrize("name", [name for name in CASES if "saved_config" in RECORDS[name]])
def test_what_transformers_5_saves_gives_the_same_file(tmp_path, name):
    model = CASES[name].build()
    model.weights, model.config = as_modules_hold_them(model), RECORDS[name]["saved_config"]
    convert_as_recorded(model, name, tmp_path / "m")


@pytest.mark.parametrize("name", ["qwen3_5-unequal-heads", "qwen3-next-unequal-heads"])
def test_a_tensor_split_of_heads_that_llama_cpp_lacks_agrees_with_transformers(tmp_path, name):
    path = convert_as_recorded(CASES[name].build(), name, tmp_path / "m")
    with Worker("-t", 1) as worker:
        split = ("-sm", "tensor", "--rpc", f"local,{worker.address}", "-ts", "1,1")
        ours = answer(path, PROMPT, 1, *SETTINGS, *split)
    assert ours.plan["local"] == ours.plan[worker.address]
    assert np.abs(ours.logits[0] - RESULTS[name][0]).max() <= CASES[name].bound


@pytest.mark.parametrize("root", ["mtp.", "model.mtp."])
def test_the_mtp_tensors_become_a_nextn_layer(tmp_path, root):
    model = CASES["qwen3_5-multimodal"].build()
    weights, attending = model.weights, "model.language_model.layers.2."
    for name in [name for name in weights if name.startswith("mtp.")]:
        weight = weights.pop(name)
        twin = weights.get(name.replace("mtp.layers.0.", attending), weight)
        weights[name.replace("mtp.", root)] = twin
    path = convert(model.write(tmp_path / "m"), "--outtype", "f32")
    keys, found = metadata(path), tensors(path)
    assert (keys["qwen35.block_count"], keys["qwen35.nextn_predict_layers"]) == (5, 1)
    expected = {name[6:]: t.data for name, t in found.items() if name.startswith("blk.2.")} | {
        "nextn.eh_proj.weight": weights[f"{root}fc.weight"],
        "nextn.enorm.weight": weights[f"{root}pre_fc_norm_embedding.weight"] + 1,
        "nextn.hnorm.weight": weights[f"{root}pre_fc_norm_hidden.weight"] + 1,
        "nextn.shared_head_norm.weight": weights[f"{root}norm.weight"] + 1,
    }
    actual = {name[6:]: t.data for name, t in found.items() if name.startswith("blk.4.")}
    np.testing.assert_equal(actual, expected)


def test_an_incomplete_mtp_layer_is_left_out(tmp_path):
    model = CASES["qwen3_5-moe-multimodal"].build()
    del model.weights["mtp.norm.weight"]
    assert "left out: the tensor mtp.norm.weight is missing" in notices(model.write(tmp_path / "m"))
    incomplete = convert(tmp_path / "m").read_bytes()
    model.weights = {name: w for name, w in model.weights.items() if "mtp" not in name}
    assert "mtp" not in notices(model.write(tmp_path / "m"))
    assert convert(tmp_path / "m").read_bytes() == incomplete


def test_mxfp4_experts_keep_their_values_in_any_output_type(tmp_path):
    model = CASES["gpt-oss-mxfp4"].build()
    path = convert(model.write(tmp_path / "m"), "--outtype", "q8_0")
    assert metadata(path)["general.file_type"] == 38
    found, magnitudes = tensors(path), np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for part, source, rows in (
        ("gate", "gate_up", slice(0, None, 2)),
        ("up", "gate_up", slice(1, None, 2)),
        ("down", "down", slice(None)),
    ):
        name = f"model.layers.2.mlp.experts.{source}_proj"
        pairs, exponents = (
            model.weights[f"{name}_{kind}"][:, rows] for kind in ("blocks", "scales")
        )
        codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(*exponents.shape, 32)
        values = np.r_[magnitudes, -magnitudes][codes] * 2 ** (exponents[..., None] - 127.0)
        tensor = found[f"blk.2.ffn_{part}_exps.weight"]
        assert tensor.tensor_type == Type.MXFP4
        assert np.array_equal(gguf.dequantize(tensor.data, Type.MXFP4).ravel(), values.ravel())


@pytest.mark.parametrize("name", ["mixtral", "gpt-oss", "qwen3_5-moe-multimodal", "qwen3-next"])
def test_experts_are_quantised_and_their_routers_and_biases_are_not(tmp_path, name):
    folder = CASES[name].build().write(tmp_path / "m")
    exact = {key: t.data.copy() for key, t in tensors(convert(folder, "--outtype", "f32")).items()}
    for key, tensor in tensors(convert(folder, "--outtype", "q8_0")).items():
        stays = exact[key].ndim == 1 or any(part in key for part in ("gate_inp", "bias", "conv1d"))
        wanted = Type.F32 if stays else Type.Q8_0
        assert tensor.tensor_type == wanted, key
        assert tensor.data.tobytes() == gguf.quantize(exact[key], wanted).tobytes(), key


def test_a_tied_gpt_oss_gets_the_output_matrix_that_llama_cpp_needs(tmp_path):
    model = CASES["gpt-oss"].build()
    model.config["tie_word_embeddings"] = True
    del model.weights["lm_head.weight"]
    found = tensors(convert(model.write(tmp_path / "m")))
    assert np.array_equal(found["output.weight"].data, found["token_embd.weight"].data)


@pytest.mark.parametrize(
    ("layers", "period"), [("ssss", 6), ("sfsf", 2), ("sssf", 4), ("ffff", None)]
)
def test_layer_types_become_a_period(tmp_path, layers, period):
    model = CASES["gemma3"].build()
    model.config["layer_types"] = layer_types(layers)
    keys = metadata(convert(model.write(tmp_path / "m")))
    assert keys.get("gemma3.attention.sliding_window_pattern") == period
    assert keys.get("gemma3.attention.sliding_window") == (16 if period else 0)


@pytest.mark.parametrize(
    ("name", "config", "window", "flags"),
    [
        ("mistral-window", {"layer_types": ["full_attention", "sliding_attention"]}, 16, [0, 1]),
        ("qwen2-window", {"use_sliding_window": False}, 0, None),
        ("qwen3-moe", {"use_sliding_window": True, "max_window_layers": 9}, 4096, [1, 1]),
        ("llama", {"sliding_window": 16}, 0, None),
    ],
)
def test_a_window_is_written_where_transformers_applies_it(tmp_path, name, config, window, flags):
    model = CASES[name].build()
    model.config |= config
    keys = metadata(convert(model.write(tmp_path / "m")))
    key = f"{keys['general.architecture']}.attention.sliding_window"
    assert (keys[key], keys.get(f"{key}_pattern")) == (window, flags)


def layer_types(letters):
    kinds = {"s": "sliding", "f": "full", "l": "linear"}
    return [f"{kinds[letter]}_attention" for letter in letters]


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("qwen2", {"head_dim": 32}, "head_dim must be hidden_size over"),
        ("qwen2", {"rope_scaling": {"rope_type": "llama3"}}, '"llama3" is not supported for qwen2'),
        ("qwen3", {"attention_bias": True}, "attention_bias is true"),
        ("qwen3", {"partial_rotary_factor": 0.5}, "supported only for phi3"),
        ("mistral-window", {"layer_types": ["chunked_attention"] * 2}, "layer_types should be"),
        ("qwen3-moe", {"norm_topk_prob": False}, "norm_topk_prob is false"),
        ("qwen3-moe", {"mlp_only_layers": [0]}, "mlp_only_layers is"),
        ("qwen3-moe", {"num_experts_per_tok": 13}, "is more than num_experts (12)"),
        ("qwen3-moe", {"moe_intermediate_size": 64}, "experts.0.gate_proj.weight is 32 x 64"),
        ("qwen3_5", {"attention_bias": True}, "attention_bias is true"),
        ("qwen3_5", {"linear_num_key_heads": 4}, "(6) is not a multiple of linear_num_key_heads"),
        ("qwen3_5", {"linear_value_head_dim": 1 << 30}, "times linear_value_head_dim is over"),
        ("qwen3_5", {"linear_conv_kernel_dim": 3}, "conv1d.weight is 320 x 4"),
        ("qwen3_5", {"full_attention_interval": 4}, "layers.2.linear_attn.in_proj_qkv.weight is"),
        ("qwen3_5", {"layer_types": layer_types("lfff")}, "equal runs of linear_attention"),
        ("qwen3_5", {"rope_parameters": {"mrope_section": [4, 4]}}, "mrope_section should be"),
        ("qwen3-next", {"norm_topk_prob": False}, "norm_topk_prob is false"),
        ("qwen3-next", {"mlp_only_layers": [0]}, "mlp_only_layers is"),
        ("mixtral", {"quantization_config": {"quant_method": "mxfp4"}}, "already quantised"),
        ("ernie4_5", {"use_bias": True}, "use_bias is true"),
        ("gemma3", {"attn_logit_softcapping": 50}, "attn_logit_softcapping is 50"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
        ("gemma3", {"layer_types": layer_types("sfss")}, "breaks its pattern at layer 3"),
        (
            "gemma3",
            {"rope_parameters": {"sliding_attention": {"rope_type": "linear"}}},
            "cannot scale",
        ),
        ("phi3-short", {"partial_rotary_factor": 0.5}, "should be a list of 4 positive numbers"),
        ("phi3-short", {"partial_rotary_factor": 0.2}, "an even number"),
        ("gpt-oss", {"swiglu_limit": 5}, "swiglu_limit is 5"),
        ("gpt-oss", {"layer_types": layer_types("fff")}, "needs sliding_attention"),
        ("gpt-oss-mxfp4", {"intermediate_size": 128}, "gate_up_proj_scales is 768 x 2"),
    ],
)
def test_what_gguf_cannot_express_is_refused_by_name(tmp_path, name, config, message):
    model = CASES[name].build()
    model.config |= config
    assert_refused(model.write(tmp_path / "m"), message)


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("mixtral", "model.layers.1.block_sparse_moe.experts.3.w2.weight"),
        ("gpt-oss", "model.layers.0.self_attn.o_proj.bias"),
        ("gpt-oss-mxfp4", "model.layers.1.mlp.experts.down_proj_scales"),
        ("qwen3-moe", "lm_head.weight"),
        ("qwen3-next", "model.layers.3.linear_attn.A_log"),
    ],
)
def test_a_missing_tensor_is_named(tmp_path, name, tensor):
    model = CASES[name].build()
    del model.weights[tensor]
    assert_refused(model.write(tmp_path / "m"), f"{tensor} is missing")


def test_an_mxfp4_exponent_that_means_nan_stops_the_conversion(tmp_path):
    model = CASES["gpt-oss-mxfp4"].build()
    model.weights["model.layers.2.mlp.experts.down_proj_scales"][-1, -1, -1] = 255
    assert_refused(model.write(tmp_path / "m"), "down_proj_scales holds NaN")


@pytest.mark.parametrize(
    ("name", "config", "notice"),
    [
        ("phi3-short", {"sliding_window": 100}, "window of 100 tokens, but llama.cpp ignores it"),
        ("gemma3", {"sliding_window_pattern": 6}, "every layer has a sliding window"),
        ("gemma3-multimodal", {}, "only the text model"),
        ("qwen3_5-multimodal", {}, "only the text model"),
        ("qwen3_5-unequal-heads", {}, "Shoal runs such a model, but llama.cpp does not"),
        ("qwen3-next", {}, "left out: llama.cpp may not load a qwen3next model with one"),
        ("qwen3-embedding", {}, "no useful text"),
    ],
)
def test_a_limit_of_the_result_is_announced(tmp_path, name, config, notice):
    model = CASES[name].build()
    model.config |= config
    model.others = {}
    assert notice in notices(model.write(tmp_path / "m"))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pooling_mode_mean_tokens": True}, 1),
        ({"pooling_mode": "cls"}, 2),
        ({"pooling_mode": ["lasttoken"]}, 3),
        ({"pooling_mode_max_tokens": True}, "GGUF has no max pooling"),
        ({"pooling_mode": ["mean", "cls"]}, "choose one pooling_mode"),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, "choose one"),
        (None, "1_Pooling: there is no config.json"),
    ],
)
def test_pooling_is_carried_over_or_refused(tmp_path, settings, expected):
    model = CASES["qwen3-embedding"].build()
    model.others["1_Pooling/config.json"] = settings
    model.others = {name: value for name, value in model.others.items() if value}
    folder = model.write(tmp_path / "m")
    if isinstance(expected, str):
        assert_refused(folder, expected)
    else:
        assert metadata(convert(folder))["qwen3.pooling_type"] == expected


def test_a_module_with_weights_of_its_own_is_refused(tmp_path):
    model = CASES["qwen3-embedding"].build()
    model.others["modules.json"].append({"type": "sentence_transformers.models.Dense"})
    assert_refused(model.write(tmp_path / "m"), '"Dense" module cannot be converted')
