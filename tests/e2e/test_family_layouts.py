"""Other converters lay the families' files out in other ways, which give the same logits."""

import time
from dataclasses import replace

import make_model
import numpy as np
import pytest
from families import EXACT, error_of
from family_cases import CASES, PROMPT
from logits import answer, assert_identical
from make_model import Model, Tensor
from rewriting import Type, change, drop, edited, keys, matching, numbers, rewritten, tensor_of
from workers import Worker, origins

SHORT = PROMPT[:70]  # longer than each window and selection of single positions


def join_latents(model):
    """Each head's rows for keys, transposed back, and then its rows for values."""
    for name in matching(model, "blk.*.attn_k_b.weight"):
        for_keys, for_values = (
            numbers(model.tensors[name.replace("_k_", n)]) for n in ("_k_", "_v_")
        )
        both = np.concatenate([for_keys.transpose(0, 2, 1), for_values], axis=1)
        model.tensors[name.replace("_k_", "_kv_")] = tensor_of(both.reshape(-1, both.shape[-1]))


def merge(first, second, merged, axis=0):
    def edit(model):
        for name in matching(model, f"blk.*.{first}.weight"):
            halves = [numbers(model.tensors.pop(name.replace(first, n))) for n in (first, second)]
            model.tensors[name.replace(first, merged)] = tensor_of(np.concatenate(halves, axis))

    return edit


def split_experts(model):
    for name in matching(model, "blk.*.ffn_gate_up_exps.weight"):
        halves = np.split(numbers(model.tensors.pop(name)), 2, axis=1)
        for part, half in zip(("gate", "up"), halves, strict=True):
            model.tensors[name.replace("gate_up", part)] = tensor_of(half)


def copy(pattern, source, *layers):
    def edit(model):
        for name in matching(model, f"blk.{source}.{pattern}"):
            for layer in layers:
                model.tensors[name.replace(f"blk.{source}.", f"blk.{layer}.")] = model.tensors[name]

    return edit


def rename(old, new):
    def edit(model):
        model.metadata = {key.replace(old, new): value for key, value in model.metadata.items()}
        model.metadata["general.architecture"] = new

    return edit


def flatten(stack):
    return stack.reshape(-1, stack.shape[-1])


OLD_KEYS = keys(
    {"attention.key_length_mla": None, "attention.value_length_mla": None}
    | {"attention.key_length": 48, "attention.value_length": 64, "attention.head_count_kv": 6}
)
OLD_LATENTS = [join_latents, drop("blk.*.attn_[kv]_b.weight"), OLD_KEYS]
OLDER_GLM5_KEYS = keys(
    {"attention.indexer.kpool": None, "attention.indexer.block_size": 4}
    | {"kda.head_dim": None, "ssm.state_size": 32}
    | {"kda.gate_lower_bound": None, "ssm.gate_lower_bound": -5.0}
    | {"swiglu_clamp_exp": None, "swiglu_clamp_shexp": None, "swiglu_limit": 1.5}
    | {"attention.indexer.types": None, "attention.indexer.kpool_select_tail": None}
    | {"attention.head_count_kv": 1, "attention.indexer.index_share_mtp": True}
    | {"expert_shared_feed_forward_length": None, "expert_gating_func": None}
)
MERGED = [
    merge("hc_attn_down", "hc_attn_inject", "hc_attn_down_inject"),
    merge("hc_ffn_down", "hc_ffn_inject", "hc_ffn_down_inject"),
    merge("attn_qkv", "attn_gate", "attn_qkv_gate"),
    merge("ssm_beta", "ssm_alpha", "ssm_beta_alpha"),
    merge("ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps", axis=1),
    change("blk.1.ple_conv1d.weight", kind=Type.F16),
    keys({"ple.image_token_id": 299, "attention.recurrent_layers": [True, True, False] * 2}),
]
FALSE_NEXTN = keys(
    {
        "block_count": 5,
        "attention.compress_ratios": [np.uint16(n) for n in (0, 4, 128, 4, 128, 0, 0)],
    }
    | {"swiglu_clamp_exp": [1.5] * 5, "swiglu_clamp_shexp": None}
)
GIVEN_MAGNITUDE = keys({"rope.scaling.yarn_attn_factor": 1.0})

LAYOUTS = {
    "only attn_kv_b": ("deepseek-v3", *OLD_LATENTS),
    "attn_kv_b beside its halves": ("deepseek-v3", join_latents),
    "attn_kv_b beside flat halves": (
        *("deepseek-v3", join_latents, OLD_KEYS),
        change("blk.*.attn_[kv]_b.weight", flatten),
    ),
    "an indexer in every layer": ("glm-dsa", copy("indexer.*", 1, 2, 3, 5)),
    "merged tensors": ("qwen4exp", *MERGED),
    "a row of norms for each stream": (
        "qwen4exp",
        change("*hc_*norm.weight", lambda norms: norms.reshape(4, -1)),
    ),
    "glm5next": ("glm5-next", OLDER_GLM5_KEYS, rename("glm5-next", "glm5next")),
    "a false nextn key": ("deepseek4", drop("blk.5.*"), FALSE_NEXTN),
    "stacked output groups": (
        "deepseek4",
        change("blk.*.attn_output_a.weight", lambda matrix: matrix.reshape(3, 32, -1)),
    ),
    "a magnitude for deepseek4's YaRN": ("deepseek4", GIVEN_MAGNITUDE),
    "a magnitude for mistral3's YaRN": ("mistral3", GIVEN_MAGNITUDE),
    "keys and values that nothing reads": (
        *("gemma4-e2b", copy("attn_[kv]*", 0, 4)),
        copy("attn_[kv]*", 1, 5),
    ),
    "split experts": ("gemma4-moe", split_experts),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_another_layout_agrees_with_transformers(layout):
    name = LAYOUTS[layout][0]
    assert error_of(name, rewritten(*LAYOUTS[layout]), "-t", 1) <= CASES[name].bound


@pytest.mark.parametrize("layout", ["merged tensors", "stacked output groups"])
def test_so_does_it_in_a_tensor_split(layout):
    name = LAYOUTS[layout][0]
    with Worker("-t", 1, "--no-cache") as node:
        split = ("-t", 1, "-sm", "tensor", "--rpc", f"local,{node.address}", "-ts", "1,2")
        assert error_of(name, rewritten(*LAYOUTS[layout]), *split) <= CASES[name].bound


def logits_of(*edits):
    return answer(rewritten(*edits), SHORT, 1, *EXACT, "-t", 1)


def test_quantised_position_tables_are_read_as_their_numbers():
    rounded = change("*_ape.weight", kind=Type.Q8_0)
    widened = change("*_ape.weight", kind=Type.F32)
    mixers = change("*hc*_fn.weight", kind=Type.Q8_0)
    assert_identical(
        logits_of("deepseek4", mixers, rounded), logits_of("deepseek4", mixers, rounded, widened)
    )


def test_quantised_stream_mixers_change_little():
    mixers = change("*hc*_fn.weight", kind=Type.Q8_0)
    exact, rounded = (answer(rewritten("deepseek4", *e), "Q", 1).logits for e in ([], [mixers]))
    assert 0 < np.abs(rounded - exact).max() < 0.05 * exact.std()


@pytest.mark.parametrize(
    ("key", "listed"),
    [(None, [True, True, True, False, False, False]), (True, [True] * 6)],
    ids=["absent", "one flag"],
)
def test_glm_5_2_needs_no_list_of_the_layers_that_index(key, listed):
    alike = ("glm-dsa", copy("indexer.*", 1, 2, 3, 5), keys({"context_length": 2**20}))
    actual, expected = (
        logits_of(*alike, keys({"attention.indexer.types": types})) for types in (key, listed)
    )
    assert_identical(actual, expected)


def halve_latents(model):
    """As Shoal must: the rows for keys are transposed, so they cannot stay in blocks."""
    for name in matching(model, "blk.*.attn_kv_b.weight"):
        both = model.tensors.pop(name)
        for_keys = numbers(both).reshape(6, 96, 96)[:, :32].transpose(0, 2, 1)
        for_values = np.frombuffer(both.data, np.uint8).reshape(6, 96, -1)[:, 32:].tobytes()
        model.tensors[name.replace("_kv_", "_k_")] = tensor_of(for_keys, Type.F16)
        model.tensors[name.replace("_kv_", "_v_")] = Tensor((6, 64, 96), both.type, data=for_values)


@pytest.fixture(scope="module", autouse=True)
def old_files(tmp_path_factory):
    """They are written first, since a master keeps no hashes of a file under 3 s old."""
    files = {}
    for kind in (Type.F32, Type.Q8_0):
        edits = [*OLD_LATENTS, change("blk.*.attn_kv_b.weight", kind=kind)]
        path = tmp_path_factory.mktemp("old") / "model.gguf"
        files[kind] = make_model.write(edited("deepseek-v3", *edits), path)[0], edits
    return files


@pytest.mark.parametrize("kind", [Type.F32, Type.Q8_0], ids=["f32", "q8_0"])
def test_workers_get_the_halves_of_attn_kv_b_from_every_store(old_files, kind, tmp_path):
    path, edits = old_files[kind]
    halved = [*edits, halve_latents] if kind == Type.Q8_0 else []
    time.sleep(max(0, int(path.stat().st_ctime) + 3.1 - time.time()))

    def run(file, node):
        split = ("-sm", "tensor", "--rpc", f"local,{node.address}", "-ts", "1,2")
        return answer(file, SHORT, 2, *EXACT, "-t", 1, *split, env={"XDG_CACHE_HOME": tmp_path})

    with Worker("-t", 1, "--no-cache", "--no-keep") as node:
        expected = run(rewritten("deepseek-v3", *halved), node)
        assert_identical(run(path, node), expected)
    with Worker("-t", 1, "--no-keep", "--cache-dir", tmp_path) as node:
        assert_identical(run(path, node), expected)
        assert list(tmp_path.glob("shoal/hashes-v1/*"))
        assert_identical(run(path, node), expected)
        assert origins(node).sent == 0
    with Worker("-t", 1, "--no-cache", "--model-dir", path.parent) as node:
        assert_identical(run(path, node), expected)
        assert origins(node).own > 5 * origins(node).sent


def repeated(tensor, count):
    data = make_model.tensor_data(1, "part", tensor).tobytes() * count
    return Tensor((count, *tensor.dims), tensor.type, data=data)


def test_the_first_files_of_v3_are_known_by_their_sizes(tmp_path):
    """They do not say that the experts are in groups. All but three sizes are small here."""
    width, n_experts, n_vocab = 7168, 256, 129280
    sizes = {"block_count": 1, "nextn_predict_layers": None, "leading_dense_block_count": 0}
    sizes |= {"embedding_length": width, "vocab_size": n_vocab, "expert_shared_count": 0}
    sizes |= {"expert_count": n_experts, "expert_used_count": 8, "expert_feed_forward_length": 16}
    sizes |= {"expert_group_count": 8, "expert_group_used_count": 4}
    small = edited("deepseek-v3", keys(sizes))
    shapes = {
        "attn_norm.weight": Tensor((width,)),
        "ffn_norm.weight": Tensor((width,)),
        "attn_q_a.weight": Tensor((64, width), Type.IQ1_S),
        "attn_kv_a_mqa.weight": Tensor((112, width), Type.IQ1_S),
        "attn_output.weight": Tensor((width, 384), Type.Q4_0),
        "ffn_gate_inp.weight": Tensor((n_experts, width)),
        "exp_probs_b.bias": Tensor((n_experts,)),
        "ffn_gate_exps.weight": Tensor((n_experts, 16, width), Type.IQ1_S),
        "ffn_up_exps.weight": Tensor((n_experts, 16, width), Type.IQ1_S),
        "ffn_down_exps.weight": repeated(Tensor((width, 16), Type.F16), n_experts),
    }
    tensors = {name: small.tensors[name] for name in matching(small, "blk.0.attn_*")}
    tensors |= {f"blk.0.{name}": tensor for name, tensor in shapes.items()}
    tensors["output_norm.weight"] = Tensor((width,))
    tensors["token_embd.weight"] = replace(
        repeated(Tensor((505, width), Type.IQ1_S), 256), dims=(n_vocab, width)
    )
    tokens = small.metadata.pop("tokenizer.ggml.tokens")
    small.metadata["tokenizer.ggml.tokens"] = [*tokens, *map(hex, range(len(tokens), n_vocab))]
    del small.metadata["tokenizer.ggml.token_type"]
    path = make_model.write(Model(small.metadata, tensors, 1), tmp_path / "v3.gguf")[0]

    def logits_after_replacing(*pairs):
        with path.open("r+b") as file:
            header = file.read(4096)
            for old, new in pairs:
                assert old in header
                header = header.replace(old, new)
            file.seek(0)
            file.write(header)
        return answer(path, "Hello", 1, "-c", 64)

    expected = logits_after_replacing()
    used = b"expert_group_used_count\4\0\0\0"
    assert (logits_after_replacing((used + b"\4", used + b"\10")).logits != expected.logits).any()
    unread = (b"2.expert_group", b"2.unread_group"), (b"2.expert_gating", b"2.unread_gating")
    assert_identical(logits_after_replacing(*unread), expected)
    path.unlink()
