"""A family's file that is damaged, or is of another model, gets an error that names the cause."""

import numpy as np
import pytest
from programs import shoal
from rewriting import Type, change, drop, keys, rewritten

TYPES, RATIOS = "attention.indexer.types", "attention.compress_ratios"
PATTERN, TOP_K = "attention.sliding_window_pattern", "attention.indexer.top_k"
EXPERT_TABLE, TABLE = "blk.1.ffn_gate_tid2eid.weight", "per_layer_token_embd.weight"
HUGE = np.uint64(2**63 - 1)


def assert_refused(path, message):
    assert message in shoal("run", "-m", path, "-p", "Hi", "-no-cnv", "-n", 1, status=1).stderr


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gemma4-e2b", {PATTERN: 2}, "pattern must have a flag for each layer"),
        ("gemma4-e2b", {PATTERN: [True, False]}, "pattern has 2 values for 6 layers"),
        ("gemma4-e2b", {"attention.shared_kv_layers": 5}, "layer 1 has no earlier layer like it"),
        ("gemma4-e2b", {"embedding_length_per_layer_input": None}, "has no place in a gemma4"),
        (
            "gemma4-moe",
            {"expert_count": 1024, "expert_feed_forward_length": 2**21},
            "1024 experts of 2097152 by 96 are not supported",
        ),
        ("deepseek-v3", {"attention.kv_lora_rank": None}, "kv_lora_rank is missing"),
        ("deepseek-v3", {"rope.dimension_count": 48}, "is 48, but it must be from 1 to 47"),
        ("deepseek-v3", {"expert_group_count": 5}, "count is 5, which does not divide the 12"),
        ("deepseek-v3", {"expert_group_used_count": None}, "used_count is missing"),
        ("deepseek-v3", {"expert_group_count": 12}, "cannot take 3 experts from 2 of 12 groups"),
        ("deepseek-v3", {"expert_gating_func": 3}, "func is 3, which is not supported"),
        ("deepseek-v3", {"expert_shared_count": 2**31}, "count is 2147483648, but it must be"),
        ("deepseek-v3", {"attention.temperature_scale": 0.1}, "temperature_scale is not supported"),
        ("glm-dsa", {TYPES: [False] + [True] * 5}, "layer 0 reuses a selection, but no earlier"),
        ("glm-dsa", {TYPES: None}, "tensor blk.2.indexer.attn_k.weight is missing"),
        ("glm-dsa", {TOP_K: 2**31}, "top_k is 2147483648, but it must be from 1 to 16384"),
        ("glm-dsa", {"attention.sliding_window": 16}, "layer 0 has both a window and an indexer"),
        ("qwen4exp", {RATIOS: [0, 0, 4]}, "ratios has only 3 values"),
        ("qwen4exp", {RATIOS: [0] * 7}, "indexer.q_proj.weight has no place"),
        ("qwen4exp", {TOP_K: 30}, "top_k is 30, which is not whole blocks of 4"),
        ("qwen4exp", {"hyper_connection.count": 1}, "count is 1, but it must be from 2 to 8"),
        ("qwen4exp", {"ple.layers": [6]}, "layers is 6, but it must be from 0 to 5"),
        ("qwen4exp", {"ple.layers": [1, 3]}, "n-grams in 2 layers are not supported"),
        ("qwen4exp", {"ple.conv_kernel": 1}, "kernel is 1, but it must be from 2 to 8"),
        ("qwen4exp", {"ple.eos_token_id": None}, "eos_token_id is missing"),
        ("qwen4exp", {"ple.head_vocab_sizes": [101, 0, 107, 109]}, "rows of n-gram head 1"),
        (
            "qwen4exp",
            {"ple.head_vocab_sizes": [HUGE] * 4, "ple.head_offsets": [HUGE] * 4},
            "lacks the rows of n-gram head 0",
        ),
        ("deepseek4", {RATIOS: [0, 4, 96, 4, 128]}, "blocks of 96 positions are not supported"),
        ("deepseek4", {"attention.output_group_count": 4}, "which does not divide the 6 heads"),
        ("deepseek4", {"attention.indexer.key_length": 8}, "head size of 8 is not supported"),
        ("deepseek4", {"hash_layer_count": 3}, "blk.2.ffn_gate_tid2eid.weight is missing"),
        ("deepseek4", {"hyper_connection.epsilon": None}, "epsilon is missing"),
        ("deepseek4", {"expert_weights_scale": None}, "expert_weights_scale is missing"),
        ("deepseek4", {"swiglu_clamp_exp": [1.5]}, "exp has 1 values for 6 layers"),
        ("deepseek4", {"attention.kv_source_layers": [0, 2]}, "source_layers is not supported"),
        ("deepseek4", {"engram.layer_ids": [1]}, "engram.layer_ids is not supported"),
        ("glm5-next", {"kda.gate_lower_bound": None}, "gate_lower_bound is missing"),
        ("glm5-next", {"ssm.conv_kernel": 1}, "kernel is 1, but it must be from 2 to 8"),
        ("glm5-next", {"rope.dimension_count": 16}, "dimension_count is 16, but it must be"),
        ("glm5-next", {"attention.indexer.kpool_select_tail": False}, "tail is not supported"),
    ],
)
def test_a_bad_key_is_named(name, changes, message):
    assert_refused(rewritten(name, keys(changes)), message)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("gemma4-e2b", drop("rope_freqs.weight"), "tensor rope_freqs.weight is missing"),
        ("gemma4-e2b", change(TABLE, lambda rows: rows[1:]), f"{TABLE} has the shape [192, 299]"),
        ("glm4moe", drop("blk.1.exp_probs_b.bias"), "blk.1.exp_probs_b.bias is missing"),
        ("qwen4exp", drop(TABLE), f"{TABLE} is missing"),
        ("qwen4exp", change(TABLE, lambda rows: rows[:419]), "lacks the rows of n-gram head 3"),
        (
            "deepseek4",
            change(EXPERT_TABLE, lambda rows: rows[1:]),
            "3 integers of 32 bits for each",
        ),
        ("deepseek4", change(EXPERT_TABLE, np.float32, Type.F16), "3 integers of 32 bits for each"),
        ("deepseek4", change(EXPERT_TABLE, lambda rows: 0 * rows + 8), "names expert 8 of 8"),
        ("deepseek4", change(EXPERT_TABLE, lambda rows: 0 * rows - 1), "names expert -1 of 8"),
    ],
)
def test_a_bad_tensor_is_named(name, edit, message):
    assert_refused(rewritten(name, edit), message)
