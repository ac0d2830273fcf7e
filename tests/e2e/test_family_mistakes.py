"""The comparison with transformers would notice one wrong setting or tensor in a family's file.

So each of these keys is obeyed, too.
"""

import numpy as np
import pytest
from families import error_of
from family_cases import CASES
from family_cases.qwen4exp import MULTIPLIERS
from rewriting import change, keys, rewritten

WINDOW, TOP_K = "attention.sliding_window", "attention.indexer.top_k"
MULTIPLIER = "rope.scaling.yarn_log_multiplier"
BIAS = "blk.*.exp_probs_b.bias"

WRONG_KEYS = {
    "gemma4-e2b": {WINDOW: 47, "attention.shared_kv_layers": 3, "final_logit_softcapping": 6.0},
    "gemma4-moe": {"rope.freq_base_swa": 600.0, "expert_used_count": 2},
    "deepseek-v3": {
        MULTIPLIER: 0.0707,
        "rope.scaling.yarn_beta_fast": 4.0,
        "expert_group_used_count": 3,
        "expert_gating_func": 1,
        "expert_weights_scale": 2.4,
        "expert_weights_norm": False,
    },
    "glm-dsa": {TOP_K: 31, "attention.indexer.types": [True, False, False, False, True, False]},
    "glm4moe": {"rope.dimension_count": 32},
    "minimax-m2": {"attention.layer_norm_rms_epsilon": 1e-2},
    "mistral3": {MULTIPLIER: 0.9, "attention.temperature_scale": 0.09},
    "qwen4exp": {
        TOP_K: 28,
        "attention.compress_ratios": [0, 0, 2, 0, 0, 2, 2],
        "ple.eos_token_id": 17,
        "ple.layer_multipliers": list(np.array(MULTIPLIERS, "u8") + np.array([0, 0, 2], "u8")),
    },
    "deepseek4": {
        WINDOW: 47,
        TOP_K: 31,
        "attention.compress_rope_freq_base": 15000.0,
        "swiglu_clamp_exp": 1.6,
        "swiglu_clamp_shexp": 1.6,
        "hyper_connection.sinkhorn_iterations": 2,
        "hyper_connection.epsilon": 1e-2,
    },
    "glm5-next": {
        TOP_K: 28,
        "attention.indexer.types": [True, True, True, False, True],
        "attention.layer_norm_epsilon": 1.0,
        "kda.gate_lower_bound": -4.5,
        "swiglu_clamp_shexp": 0.0,
    },
}

WRONG_TENSORS = [
    ("gemma4-e2b", "per_layer_token_embd.weight", lambda table: np.roll(table, 32, axis=1)),
    ("gemma4-moe", "rope_freqs.weight", np.ones_like),
    ("gemma4-moe", "blk.*.ffn_down_exps.scale", np.ones_like),
    ("glm-dsa", "blk.*.indexer.k_norm.bias", np.zeros_like),
    ("glm4moe", BIAS, np.zeros_like),
    ("minimax-m2", BIAS, np.zeros_like),
    ("qwen4exp", "blk.1.ple_conv1d.weight", np.fliplr),
    ("deepseek4", "blk.*.attn_sinks.weight", np.zeros_like),
    ("deepseek4", "blk.[13].attn_compressor_ape.weight", np.zeros_like),
    ("deepseek4", "blk.[24].attn_compressor_ape.weight", np.zeros_like),
    ("deepseek4", "blk.*.indexer_compressor_ape.weight", np.zeros_like),
    ("deepseek4", "blk.1.ffn_gate_tid2eid.weight", np.flipud),
    ("glm5-next", "blk.*.indexer_compressor_ape.weight", np.zeros_like),
]


def assert_caught(name, edit):
    error = error_of(name, rewritten(name, edit), "-t", 1)
    print(f"{error:.1e} from transformers")
    assert error > 30 * CASES[name].bound


@pytest.mark.parametrize("name", WRONG_KEYS)
def test_rewriting_alone_changes_nothing(name):
    assert error_of(name, rewritten(name), "-t", 1) <= CASES[name].bound


@pytest.mark.parametrize(
    ("name", "key"), [(name, key) for name, wrong in WRONG_KEYS.items() for key in wrong]
)
def test_a_wrong_key_is_caught(name, key):
    assert_caught(name, keys({key: WRONG_KEYS[name][key]}))


@pytest.mark.parametrize(("name", "pattern", "mistake"), WRONG_TENSORS)
def test_a_wrong_tensor_is_caught(name, pattern, mistake):
    assert_caught(name, change(pattern, mistake))
