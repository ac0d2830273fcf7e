"""A model that cannot run is refused with its cause, and an unusual but valid one runs."""

import numpy as np
import pytest
from logits import answer, assert_identical
from make_model import MIXES, Tensor, Type
from models import tiny_model
from oracle_cases import ARCHITECTURES
from programs import shoal

TYPES = {mix.usual.name for mix in MIXES.values()}


def assert_refused(path, *words):
    done = shoal("run", "-m", path, "-p", "Hello", "-n", 1, status=1, timeout=30)
    assert done.stdout == b""
    assert done.stderr.count(str(path)) == 1, done.stderr
    for word in words:
        assert str(word) in done.stderr.replace(str(path), "")


def llama(tensors=None, keys=None, **changes):
    metadata = {f"llama.{key}": value for key, value in (keys or {}).items()}
    return tiny_model("llama", layers=2, tensors=tensors, metadata=metadata, **changes)


def test_an_unknown_architecture_is_named_with_the_supported_ones():
    assert_refused(tiny_model(metadata={"general.architecture": "mamba"}), "mamba", *ARCHITECTURES)


@pytest.mark.parametrize("value", [None, 7])
def test_a_file_without_an_architecture(value):
    assert_refused(tiny_model(metadata={"general.architecture": value}), "general.architecture")


@pytest.mark.parametrize("kind", [Type.TQ1_0, Type.TQ2_0, Type.I8], ids=lambda kind: kind.name)
@pytest.mark.parametrize(
    ("name", "dims"), [("blk.1.ffn_up.weight", (768, 256)), ("token_embd.weight", (1024, 256))]
)
def test_an_unsupported_type_is_named_with_the_supported_ones(name, dims, kind):
    assert_refused(llama({name: Tensor(dims, kind)}), name, kind.name, *TYPES)


@pytest.mark.parametrize(
    ("arch", "name"),
    [
        ("llama", "token_embd.weight"),
        ("llama", "output_norm.weight"),
        ("llama", "blk.0.attn_norm.weight"),
        ("qwen2", "blk.3.ffn_down.weight"),
        ("qwen3", "blk.1.attn_k_norm.weight"),
        ("ernie4_5", "blk.2.attn_v.weight"),
    ],
)
def test_a_missing_tensor_is_named(arch, name):
    assert_refused(tiny_model(arch, tensors={name: None}), name)


@pytest.mark.parametrize(
    ("name", "dims", "numbers"),
    [
        ("blk.1.attn_k.weight", (192, 256), (192, 128)),
        ("blk.1.ffn_down.weight", (768, 256), (768, 256)),  # transposed
        ("blk.0.attn_q.weight", (2, 256, 256), (2, 256)),
        ("blk.0.attn_q.bias", (255,), (255, 256)),
        ("blk.0.ffn_norm.weight", (3, 256), (3, 256)),
        ("output_norm.weight", (64,), (64, 256)),
        ("output.weight", (1000, 256), (1000, 1024)),
        ("token_embd.weight", (1000, 256), (1000, 1024)),
        ("rope_freqs.weight", (31,), (31, 32)),
    ],
)
def test_a_misshapen_tensor_is_named_with_both_shapes(name, dims, numbers):
    assert_refused(llama({name: Tensor(dims)}), name, *numbers)


@pytest.mark.parametrize(
    ("name", "dims"),
    [
        ("blk.0.attn_q_norm.weight", (64,)),  # another architecture's
        ("blk.2.attn_norm.weight", (256,)),  # past the last layer
        ("blk.0.attn_qkv.bias", (512,)),  # without its matrix
        ("blk.1.ssm_conv1d.weight", (4, 256)),
    ],
)
def test_a_tensor_that_would_go_unused_is_named(name, dims):
    assert_refused(llama({name: Tensor(dims)}), name)


HUGE = 2**32 - 1
SIZES = ("block_count", "embedding_length", "feed_forward_length", "attention.head_count")
NAN, INFINITY = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, value) for key in SIZES for value in (None, 0, HUGE)),
        ("block_count", np.int32(-1)),
        ("block_count", np.uint64(2**32 + 2)),  # 2 if cut to 32 bits
        ("block_count", "two"),
        ("context_length", 0),
        *(("attention.head_count_kv", value) for value in (0, 3, 8, HUGE, [2, 2, 2])),
        *(("attention.key_length", value) for value in (0, HUGE)),
        *(("attention.layer_norm_rms_epsilon", value) for value in (None, -1.0, NAN, INFINITY)),
        *(("rope.dimension_count", value) for value in (33, 128, HUGE)),
        *(("rope.freq_base", value) for value in (0.0, -1e4, NAN, INFINITY, "large")),
        *(("rope.scaling.factor", value) for value in (-2.0, NAN)),
        ("rope.scaling.attn_factor", NAN),
    ],
    ids=str,
)
def test_an_absurd_setting_is_named(key, value):
    assert_refused(llama(keys={key: value}), key)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("attention.key_length", 63, ["head size of 63", "multiple of 16"]),
        ("attention.value_length", 32, ["keys of length 64", "values of length 32"]),
        ("attention.head_count_kv", [2, 1], ["blk.1.attn_k.weight", "[256, 64]"]),
        ("rope.scaling.type", "spiral", ["spiral", "none", "linear", "yarn"]),
        ("expert_count", 8, ["llama.expert_used_count is missing"]),
    ],
)
def test_a_setting_that_cannot_be_run_is_explained(key, value, words):
    assert_refused(llama(keys={key: value}), *words)


@pytest.mark.parametrize(
    ("shape", "key", "value", "words"),
    [
        ("qwen2", "expert_count", 8, ["8 experts", "qwen2 model has none"]),
        ("qwen3moe", "expert_count", None, ["expert_count is missing"]),
        ("qwen3moe", "expert_count", 9, ["ffn_gate_inp", "[256, 9]"]),
        ("qwen3moe", "expert_used_count", 9, ["expert_used_count is 9", "from 1 to 8"]),
        ("qwen3moe", "expert_feed_forward_length", 512, ["[256, 256, 8]", "[256, 512, 8]"]),
        ("qwen3moe", "expert_feed_forward_length", 250, ["250", "multiples of 16"]),
        ("gemma3", "attention.sliding_window", np.int32(-1), ["sliding_window is -1"]),
    ],
)
def test_wrong_experts_or_windows_are_explained(shape, key, value, words):
    assert_refused(tiny_model(shape, layers=1, metadata={f"{shape}.{key}": value}), *words)


@pytest.mark.parametrize("factor", [0, -1, NAN])
def test_absurd_rope_factors_are_named(factor):
    factors = Tensor((32,), data=np.full(32, factor, "<f4").tobytes())
    assert_refused(llama({"rope_freqs.weight": factors}), "rope_freqs.weight")


def hello(path):
    return answer(path, "Hello", 4, "-t", 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"block_count": np.uint64(2), "embedding_length": np.int32(256)},
        {"attention.head_count": [4, 4], "attention.head_count_kv": [2, 2]},
        {"feed_forward_length": [768, 768]},
        {"expert_count": 0, "expert_used_count": 0},
        {"context_length": 2**30},
        {"some.future_key": "anything"},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_other_spellings_of_the_settings_give_the_same_logits(keys):
    assert_identical(hello(llama(keys=keys)), hello(llama()))


def test_a_split_file_gives_the_same_logits():
    assert_identical(hello(llama(parts=3)), hello(llama()))
