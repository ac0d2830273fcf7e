"""What `shoal convert` makes of the checkpoints in scripts/family_cases."""

import hashlib
import json
import math
import os
import re
import sys

import gguf
import numpy as np
import pytest
from checkpoints import checkpoint, labelled
from converting import assert_refused, convert, metadata, notices, tensors
from family_cases import CASES, RECORDS_FILE
from family_cases.encoders import ENCODERS
from family_cases.narrow import E4M3, narrowed, widened
from family_cases.parts import as_modules_hold_them, trunk
from gguf import GGMLQuantizationType as Type
from programs import SANITIZER, shoal

RECORDS = json.loads(RECORDS_FILE.read_text())
ALL = CASES | ENCODERS
NGRAMS = "model.language_model.layers.1.ple.ple_embedding"


def in_f32(model, folder, dtype="F32", shards=1):
    return convert(model.write(folder, dtype, shards), "--outtype", "f32", "--model-name", "seeded")


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def values(path):
    return {name: tensor.data for name, tensor in tensors(path).items()}


def changed(name, settings):
    model = ALL[name].build()
    model.config.get("text_config", model.config).update(settings)
    return model


@pytest.mark.parametrize("name", ALL)
def test_the_file_is_the_one_whose_results_were_recorded(tmp_path, name):
    path = in_f32(ALL[name].build(), tmp_path / "m", ALL[name].dtype, shards=3)
    assert digest(path) == RECORDS[name]["sha256"], "see scripts/record_families.py"


@pytest.mark.parametrize("name", CASES)
def test_what_transformers_5_saves_gives_the_file_of_the_published_layout(tmp_path, name):
    model = trunk(widened(CASES[name].build()))
    assert digest(in_f32(model, tmp_path / "published")) == RECORDS[name]["saved_sha256"]
    model.weights = as_modules_hold_them(model.weights, CASES[name].renamings)
    model.config = RECORDS[name]["saved_config"]
    assert digest(in_f32(model, tmp_path / "saved")) == RECORDS[name]["saved_sha256"]


@pytest.mark.parametrize("name", ["deepseek-v3", "mistral3-multimodal", "deepseek4-fp4"])
def test_fp8_and_fp4_weights_have_the_values_that_numpy_computes(tmp_path, name):
    model = CASES[name].build()
    found = tensors(in_f32(model, tmp_path / "narrow", "BF16"))
    for key, expected in values(in_f32(widened(model), tmp_path / "wide")).items():
        tensor = found.pop(key)
        is_fp4 = name == "deepseek4-fp4" and "_exps" in key
        assert (tensor.tensor_type == Type.MXFP4) == is_fp4, key
        actual = gguf.dequantize(tensor.data, Type.MXFP4) if is_fp4 else tensor.data
        assert np.array_equal(actual, expected), key
    assert not found


def test_every_fp8_code_is_read_with_a_scale_for_each_row(tmp_path):
    quantisation = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    model = checkpoint(quantization_config=quantisation)
    codes = np.resize(np.uint8([*range(127), *range(128, 255)]), (300, 64))
    scales = np.arange(1, 301, dtype="f4").reshape(300, 1)
    model.weights |= {"lm_head.weight": labelled(codes, "F8_E4M3"), "lm_head.weight_scale": scales}
    found = values(in_f32(model, tmp_path / "m"))
    assert np.array_equal(found["output.weight"], np.r_[E4M3, -E4M3][codes] * scales)


def test_stacked_fp8_experts_have_tiles_of_their_own(tmp_path):
    model = narrowed(trunk(CASES["glm4moe"].build()), r"\.experts\.\d\.down")
    expected = digest(in_f32(model, tmp_path / "apart"))
    stacking = [(r"(\d\.down_proj)\.weight_scale_inv", r"\1_scale_inv")]
    model.weights = as_modules_hold_them(model.weights, stacking)
    assert model.weights["model.layers.1.mlp.experts.down_proj_scale_inv"].shape == (8, 2, 2)
    assert digest(in_f32(model, tmp_path / "stacked")) == expected


OUTPUT = "model.layers.0.self_attn.o_proj.weight"
EXPERT_TABLE = "layers.0.ffn.gate.tid2eid"


@pytest.mark.parametrize(
    ("name", "tensor", "content", "message"),
    [
        ("kimi-k2", f"{OUTPUT}_scale_inv", None, "is missing, so its FP8 weights have no scales"),
        ("kimi-k2", f"{OUTPUT}_scale_inv", np.ones((2, 5)), "tiles of 64 x 64 call for 2 x 6"),
        ("kimi-k2", f"{OUTPUT}_scale_inv", np.ones((2, 6), "i4"), "but scales are F32"),
        ("kimi-k2", OUTPUT, labelled(np.full((96, 384), 255, "u1"), "F8_E4M3"), "holds NaN"),
        ("kimi-k2", OUTPUT, labelled(np.zeros((96, 384), "u1"), "F8_E5M2"), "the type F8_E5M2"),
        ("deepseek4", EXPERT_TABLE, np.full((300, 3), 8), "holds 8, but its numbers must be"),
        ("deepseek4", EXPERT_TABLE, np.full((300, 3), -1, "i4"), "holds -1"),
        ("deepseek4", EXPERT_TABLE, np.ones((300, 3)), "only I32 and I64"),
        ("deepseek4-fp4", "layers.1.ffn.experts.7.w2.scale", None, "7.w2.scale is missing"),
        ("qwen4exp", f"{NGRAMS}.ngram_embedding.shard_7.weight", None, "outside the table's 252"),
        ("qwen4exp", f"{NGRAMS}.layer_multipliers", np.ones(3), "only I32 and I64"),
        ("glm-dsa", "model.layers.4.self_attn.indexer.k_norm.bias", None, "bias is missing"),
        ("bert-reranker", "bert.pooler.dense.weight", None, "pooler.dense.weight is missing"),
    ],
)
def test_a_missing_or_damaged_tensor_is_named(tmp_path, name, tensor, content, message):
    model = ALL[name].build()
    del model.weights[tensor]
    if content is not None:
        model.weights[tensor] = content
    assert_refused(model.write(tmp_path / "m"), message)


def yarn(**settings):
    return {"rope_scaling": {"type": "yarn", "factor": 4.0, **settings}}


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gemma4", {"use_bidirectional_attention": "all"}, 'use_bidirectional_attention is "all"'),
        ("gemma4", {"rope_parameters": {"full_attention": {}}}, "that or proportional"),
        ("gemma4", {"num_kv_shared_layers": 3}, "leaves layer 2 no earlier full_attention"),
        ("gemma4", {"per_layer_config": {"4": {"head_dim": 64}}}, "layer 2 differs"),
        ("gemma4", {"per_layer_config": {"0": {"sliding_window": 8}}}, "may hold only"),
        ("gemma4", {"layer_types": ["chunked_attention"] * 5}, "unknown entry for layer 0"),
        ("gemma4", {"num_hidden_layers": 10**9}, "num_hidden_layers should be below"),
        ("deepseek-v2", {"norm_topk_prob": True}, "norm_topk_prob is true"),
        ("deepseek-v2", {"n_group": 5}, "n_group (5) should divide the 12 experts"),
        ("deepseek-v2", {"n_group": 6, "topk_group": 1}, "and leave 3 experts to choose"),
        ("kimi-k2", {"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
        ("kimi-k2", {"rope_interleave": False}, "rope_interleave is false"),
        ("kimi-k2", {"moe_layer_freq": 2}, "moe_layer_freq is 2"),
        ("kimi-k2", yarn(), "needs an mscale_all_dim that equals mscale"),
        ("kimi-k2", yarn(mscale=1, mscale_all_dim=0.5), "needs an mscale_all_dim"),
        ("kimi-k2", {"num_hidden_layers": 3}, "layers.3.input_layernorm.weight has no place"),
        ("kimi-k2", {"quantization_config": {"format": "pack-quantized"}}, "already quantised"),
        ("glm-dsa", {"indexer_types": ["shared"] * 6}, "lets the first layer share"),
        ("glm-dsa", {"mlp_layer_types": ["sparse", "dense"] * 3}, "makes layer 1 dense"),
        ("glm4moe", {"use_qk_norm": False}, "k_norm.weight has no place"),
        ("minimax-m2", {"qk_norm_type": "per_head"}, 'qk_norm_type is "per_head"'),
        ("mistral3", {"sliding_window": 16}, "sliding_window is 16"),
        ("mistral3-multimodal", {"model_type": "mistral4"}, '"mistral4" cannot be converted'),
        ("qwen4exp", {"output_gate_type": None}, "output_gate_type is missing"),
        ("qwen4exp", {"output_gate_type": "silu"}, 'output_gate_type is "silu"'),
        ("qwen4exp", {"ple_layer_ids": [1, 2]}, "should list one linear_attention layer"),
        ("qwen4exp", {"indexer_budget": 30}, "not a multiple of indexer_compress_ratio"),
        ("deepseek4", {"compress_ratios": [0, 8]}, "0, 4 or 128 for layer 1"),
        ("deepseek4", {"scoring_func": "sigmoid"}, 'scoring_func is "sigmoid"'),
        ("deepseek4", yarn(attention_factor=2), "needs an attention_factor of 1"),
        ("deepseek4", {"mlp_layer_types": ["moe"] + ["hash_moe"] * 4}, "hash_moe after moe"),
        ("glm5-next", {"qk_rope_head_dim": 16}, "qk_rope_head_dim is 16"),
        ("glm5-next", {"linear_attn_config": {"num_heads": 3}}, "must equal num_attention_heads"),
        ("bert", {"hidden_act": "relu"}, 'hidden_act is "relu"'),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type is"),
    ],
)
def test_what_gguf_cannot_express_is_refused_by_name(tmp_path, name, settings, message):
    assert_refused(changed(name, settings).write(tmp_path / "m"), message)


@pytest.mark.parametrize(
    ("name", "settings", "key", "value"),
    [
        ("gemma4", {"final_logit_softcapping": None}, "final_logit_softcapping", 0),
        ("deepseek-v2", {"topk_method": "greedy"}, "expert_group_count", 1),
        ("deepseek-v2", {"topk_group": 4}, "expert_group_count", 1),
        ("glm5-next", {"index_kpool_always_select_tail": False}, "kpool_select_tail", False),
        *(
            ("glm-dsa", {"indexer_types": None, **spelling}, "types", [1, 1, 0, 0, 1, 0])
            for spelling in ({"index_topk_pattern": "FFSSFS"}, {"index_topk_freq": 3})
        ),
    ],
)
def test_a_setting_becomes_its_key(tmp_path, name, settings, key, value):
    keys = metadata(convert(changed(name, settings).write(tmp_path / "m")))
    assert [keys[found] for found in keys if found.endswith(f".{key}")] == [value]


def test_mistral_small_becomes_a_llama(tmp_path):
    model = changed("mistral3-multimodal", {"model_type": "mistral", "sliding_window": None})
    assert metadata(convert(model.write(tmp_path / "m")))["general.architecture"] == "llama"


@pytest.mark.parametrize(
    ("name", "layer", "source", "twin"),
    [
        ("glm-dsa", 4, "model.layers.6.", "model.layers.4."),
        ("glm4moe", 3, "model.layers.4.", "model.layers.3."),
        ("glm5-next", 3, "model.language_model.layers.5.", "model.language_model.layers.3."),
        ("qwen4exp", 2, "mtp.layers.0.", "model.language_model.layers.2."),
    ],
)
def test_a_nextn_layer_is_converted_as_the_models_own_are(tmp_path, name, layer, source, twin):
    model = CASES[name].build()
    model.weights = {
        key: model.weights.get(key.replace(source, twin), weight)
        for key, weight in model.weights.items()
    }
    path = in_f32(model, tmp_path / "m")
    keys, found = metadata(path), values(path)
    architecture = keys["general.architecture"]
    assert keys[f"{architecture}.nextn_predict_layers"] == 1
    last = f"blk.{keys[f'{architecture}.block_count'] - 1}."
    expected = {key[6:]: data for key, data in found.items() if key.startswith(f"blk.{layer}.")}
    if name == "glm5-next":
        expected = {key: data for key, data in expected.items() if not key.startswith("hc_")}
    actual = {k[6:]: data for k, data in found.items() if k.startswith(last) and "nextn" not in k}
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "sources", "norms", "offset"),
    [
        ("glm4moe", "model.layers.4.eh_proj", "model.layers.4.{}norm", 0),
        ("deepseek4", "mtp.0.e_proj mtp.0.h_proj", "mtp.0.{}norm", 0),
        ("qwen4exp", "mtp.fc_embedding mtp.fc_hidden", "mtp.pre_fc_norm_{}", 1),
    ],
)
def test_a_nextn_layer_takes_the_embedding_first(tmp_path, name, sources, norms, offset):
    model = CASES[name].build()
    found = {key[6:]: data for key, data in values(in_f32(model, tmp_path / "m")).items()}
    joined = np.hstack([model.weights[f"{source}.weight"] for source in sources.split()])
    assert np.array_equal(found["nextn.eh_proj.weight"], joined)
    for word in ("embedding", "hidden"):
        norm = model.weights[f"{norms.format(word if offset else word[0])}.weight"]
        assert np.array_equal(found[f"nextn.{word[0]}norm.weight"], norm + offset)


def test_an_incomplete_nextn_layer_is_left_out(tmp_path):
    model = CASES["glm4moe"].build()
    del model.weights["model.layers.4.hnorm.weight"]
    assert "left out: the tensor model.layers.4.hnorm" in notices(model.write(tmp_path / "m"))
    assert digest(in_f32(model, tmp_path / "m")) == RECORDS["glm4moe"]["saved_sha256"]


def test_the_table_of_ngrams_joins_its_shards_by_number_and_keeps_its_hashes_exact(tmp_path):
    model = CASES["qwen4exp"].build()
    codes = np.arange(12 * 36 * 32).reshape(12, 36, 32).astype("u1") % 127
    codes[:, 0, 0] = range(12)
    for shard, part in enumerate(codes):
        model.weights[f"{NGRAMS}.ngram_embedding.shard_{shard}.weight"] = labelled(part, "F8_E4M3")
    model.weights[f"{NGRAMS}.ngram_embedding.weight_scale"] = np.float32([0.75])
    path = in_f32(model, tmp_path / "m")
    assert np.array_equal(
        values(path)["per_layer_token_embd.weight"], E4M3[np.vstack(codes)] * 0.75
    )
    multipliers = model.weights[f"{NGRAMS}.layer_multipliers"].tolist()
    assert min(multipliers) > 2**52
    assert metadata(path)["qwen4exp.ple.layer_multipliers"] == multipliers


@pytest.mark.skipif(SANITIZER is not None, reason="a sanitizer's own memory would be measured")
def test_memory_stays_below_the_size_of_a_table_and_of_its_scales(tmp_path):
    model, n_rows = changed("qwen4exp", {"ple_embed_dim": 4}), 1 << 23
    model.weights = {
        name: weight[:, :4] if re.search(r"ple\.(key|value)_proj", name) else weight
        for name, weight in model.weights.items()
        if "shard" not in name
    }
    folder = model.write(tmp_path / "m")
    (folder / "model.safetensors").rename(folder / "rest.safetensors")
    header, end = {}, 0
    for suffix, dtype, item_bytes in (("", "F8_E4M3", 1), ("_scale", "F32", 4)):
        start, end = end, end + item_bytes * n_rows
        entry = {"dtype": dtype, "shape": [n_rows, 1], "data_offsets": [start, end]}
        header[f"{NGRAMS}.ngram_embedding.weight{suffix}"] = entry
    text = json.dumps(header).encode()
    with (folder / "table.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    # Through a small parent, since a child's peak starts from its parent's size.
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)"
    prefix = [sys.executable, "-c", script + "[2].ru_maxrss)"]
    path, peak_kib = shoal("convert", folder, "-o", tmp_path / "o", prefix=prefix).stdout.split()
    assert math.prod(tensors(os.fsdecode(path))["per_layer_token_embd.weight"].shape) == n_rows
    assert int(peak_kib) < end >> 10


EXACT = r"gate_inp|tid2eid|conv1d|_ape|indexer\.proj|_fn\.|inject|position_embd|types|cls\.out"


@pytest.mark.parametrize(
    "name", ["gemma4-moe", "glm-dsa", "qwen4exp", "deepseek4", "glm5-next", "bert-reranker"]
)
def test_convert_and_quantize_round_all_but_what_must_stay_exact(tmp_path, name):
    source = in_f32(ALL[name].build(), tmp_path / "m").rename(tmp_path / "f32.gguf")
    converted = tensors(convert(tmp_path / "m", "--outtype", "q8_0"))
    shoal("quantize", source, tmp_path / "q8_0.gguf", "Q8_0", "-t", 1)
    quantised = tensors(tmp_path / "q8_0.gguf")
    for key, exact in values(source).items():
        stays = exact.ndim == 1 or re.search(EXACT, key)
        expected = (exact if stays else gguf.quantize(exact, Type.Q8_0)).tobytes()
        if re.search(r"indexer\.[qk]_proj", key):
            assert converted[key].tensor_type == Type.F16
            assert quantised[key].tensor_type == Type.F32
        else:
            assert converted[key].data.tobytes() == expected, key
            assert quantised[key].data.tobytes() == expected, key


@pytest.mark.parametrize(
    ("name", "flags", "tensor", "expected"),
    [
        ("kimi-k2", ["Q4_K_M"], "blk.0.attn_k_b", Type.Q5_0),
        ("kimi-k2", ["MXFP4_MOE"], "blk.0.attn_v_b", Type.Q8_0),
        ("gemma4-moe", ["MXFP4_MOE"], "blk.0.ffn_gate_up_exps", Type.MXFP4),
        ("gemma4-e2b", ["Q3_K_M"], "per_layer_token_embd", Type.Q8_0),
        ("qwen4exp", ["Q3_K_M"], "per_layer_token_embd", Type.Q4_0),
        ("qwen4exp", ["--token-embedding-type", "q5_1", "Q2_K"], "per_layer_token_embd", Type.Q5_1),
    ],
)
def test_quantize_gives_stacks_and_tables_their_types(tmp_path, name, flags, tensor, expected):
    source = in_f32(CASES[name].build(), tmp_path / "m")
    table = shoal("quantize", "--dry-run", source, *flags).stdout.decode()
    assert re.search(rf" {tensor}\.weight +F32 -> (\w+)", table)[1] == expected.name
