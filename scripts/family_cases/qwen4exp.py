"""Qwen3.8-Flash-Next, with its table of n-grams in shards."""

import numpy as np
from checkpoints import VOCAB, Checkpoint, Json, Shapes, Weights, delta_net_shapes, linear

from .parts import (
    EXPERT_FFN,
    HEAD_SIZE,
    HEADS,
    KV_HEADS,
    WIDTH,
    Case,
    ffn,
    multimodal,
    norms,
    seeded,
    settings,
    within,
)

STREAMS_WIDTH, RANK, N_EXPERTS = 4 * WIDTH, 32, 8
FULL_STOP = 16  # the token of ".", which ends the n-grams here, since the prompt has several
TABLE = "model.layers.1.ple.ple_embedding"
HEAD_ROWS = [101, 103, 107, 109]  # the primes from ngram_vocab_size_base on
SHARDS, SHARD_ROWS, ROW_SIZE = 12, 36, 32
MULTIPLIERS = [19628418287263361, 16651983946012207, 6668487705218529]

SPREADS = [
    (r"linear_attn\.norm", 1, 0.5),
    (r"norm(_\w+)?\.weight", 0, 0.5),  # stored less 1
    (r"ngram_embedding", 0, 1),
    (r"lm_head", 0, 0.36),
    (r"weight_down|inject", 0, 0.3),  # their results are divided by the number of streams
]
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
VISION |= {"out_hidden_size": WIDTH, "num_position_embeddings": 4}


def mixer(name: str, injects: bool = True) -> Shapes:
    yield from norms(STREAMS_WIDTH, f"{name}.hc_norm")
    yield from linear(f"{name}.input_mix_weight_down", RANK, STREAMS_WIDTH)
    yield from linear(f"{name}.input_mix_weight_up", STREAMS_WIDTH, RANK)
    if injects:
        yield from linear(f"{name}.block_inject_weight", 4, STREAMS_WIDTH)


def attention(config: Json) -> Shapes:
    for part, n_heads in (("q", 2 * HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
        yield from linear(f"{part}_proj", n_heads * HEAD_SIZE, WIDTH)
    yield from linear("o_proj", WIDTH, HEADS * HEAD_SIZE)
    yield from norms(HEAD_SIZE, "q_norm", "k_norm")
    size = config["indexer_head_dim"]
    yield from linear("indexer.index_qk_proj", (config["indexer_n_heads"] + 1) * size, WIDTH)
    yield from norms(size, "indexer.q_layernorm", "indexer.k_layernorm")


def ngrams(config: Json) -> Shapes:
    yield from linear("key_proj", STREAMS_WIDTH, config["ple_embed_dim"])
    yield from linear("value_proj", WIDTH, config["ple_embed_dim"])
    yield from norms(STREAMS_WIDTH, "norm_key", "norm_query", "norm_conv")
    yield "conv1d.weight", (STREAMS_WIDTH, 1, 4)
    for shard in range(SHARDS):
        yield from linear(f"ple_embedding.ngram_embedding.shard_{shard}", SHARD_ROWS, ROW_SIZE)


def layer_shapes(config: Json, attends: bool) -> Shapes:
    yield from mixer("attn_hyper_connection")
    yield from mixer("mlp_hyper_connection")
    if attends:
        yield from within("self_attn", attention(config))
    else:
        yield from within("linear_attn", delta_net_shapes(config))
    yield from linear("mlp.gate", N_EXPERTS, WIDTH)
    yield "mlp.experts.gate_up_proj", (N_EXPERTS, 2 * EXPERT_FFN, WIDTH)
    yield "mlp.experts.down_proj", (N_EXPERTS, WIDTH, EXPERT_FFN)
    yield from linear("mlp.shared_expert_gate", 1, WIDTH)
    yield from ffn("mlp.shared_expert", config["shared_expert_intermediate_size"])


def shapes(config: Json) -> Shapes:
    yield from linear("model.embed_tokens", VOCAB, WIDTH)
    yield from linear("lm_head", VOCAB, WIDTH)
    yield from mixer("model.hyper_connection_mixer", injects=False)
    for layer, kind in enumerate(config["layer_types"]):
        yield from within(f"model.layers.{layer}", layer_shapes(config, kind == "full_attention"))
    yield from within("model.layers.1.ple", ngrams(config))
    yield from within("mtp.layers.0", layer_shapes(config, attends=True))
    yield from mixer("mtp.hyper_connection_mixer", injects=False)
    yield from linear("mtp.fc_embedding", WIDTH, WIDTH)
    yield from linear("mtp.fc_hidden", WIDTH, WIDTH)
    yield from norms(WIDTH, "mtp.pre_fc_norm_embedding")
    yield from norms(STREAMS_WIDTH, "mtp.pre_fc_norm_hidden")


def hashes() -> Weights:
    return {
        f"{TABLE}.layer_multipliers": np.array(MULTIPLIERS, np.int64),
        f"{TABLE}.ngram_heads_vocab_sizes": np.array(HEAD_ROWS, np.int64),
        f"{TABLE}.ngram_heads_offsets": np.cumsum([0, *HEAD_ROWS[:-1]], dtype=np.int64),
    }


def qwen4exp() -> Checkpoint:
    rope = {"rope_type": "default", "rope_theta": 10000.0, "partial_rotary_factor": 0.5}
    config = settings(
        "qwen4_exp_text",
        num_hidden_layers=6,
        layer_types=["linear_attention", "linear_attention", "full_attention"] * 2,
        head_dim=HEAD_SIZE,
        rope_parameters=rope | {"mrope_interleaved": True, "mrope_section": [3, 3, 2]},
        linear_num_key_heads=3,
        linear_num_value_heads=6,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
        linear_conv_kernel_dim=4,
        output_gate_type="sigmoid",
        num_experts=N_EXPERTS,
        num_experts_per_tok=3,
        moe_intermediate_size=EXPERT_FFN,
        shared_expert_intermediate_size=2 * EXPERT_FFN,
        hc_count=4,
        hc_lowrank=RANK,
        indexer_n_heads=8,
        indexer_kv_heads=1,
        indexer_head_dim=32,
        indexer_budget=32,
        indexer_compress_ratio=4,
        ple_layer_ids=[2],
        ple_embed_dim=len(HEAD_ROWS) * ROW_SIZE,
        ple_conv_kernel_size=4,
        ngram_size=3,
        heads_per_ngram=2,
        ngram_vocab_size_base=100,
        make_ngram_vocab_size_divisible_by=SHARD_ROWS,
        split_ngram_parts=SHARDS,
        eos_token_id=FULL_STOP,
        mtp_num_hidden_layers=1,
    )
    model = Checkpoint(config, seeded(shapes(config), SPREADS, seed=2) | hashes())
    model.others = {"generation_config.json": {"eos_token_id": 2}}
    return multimodal(model, "qwen4_exp", VISION, "model.visual.table")


CASES = {"qwen4exp": Case(qwen4exp, llama_cpp=None, renamings=[(r"shard_\d+\.", "")])}
