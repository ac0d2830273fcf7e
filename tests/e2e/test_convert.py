"""`shoal convert`, checked with the gguf, safetensors and tokenizers packages."""

import json
import math
import resource
import signal
import subprocess

import checkpoints
import gguf
import numpy as np
import pytest
from checkpoints import HEAD_SIZE, LAYERS, TEMPLATE, VOCAB, checkpoint
from gguf import GGMLQuantizationType as Type
from programs import SHOAL, shoal
from tokenizers import Tokenizer

NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)


def convert(folder, *flags):
    output = folder.with_name(folder.name + ".gguf")
    assert shoal("convert", folder, "--outfile", output, *flags).stdout.decode() == f"{output}\n"
    return output


def metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def as_stored(weight, dtype):
    if dtype == "BF16":
        return (weight.view("u4") & 0xFFFF0000).view("f4")
    return weight.astype("f2").astype("f4") if dtype == "F16" else weight


def with_adjacent_pairs(weight):
    halves = weight.reshape(-1, 2, HEAD_SIZE // 2, *weight.shape[1:])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def assert_weights(path, model, dtype, matrix_type):
    found = tensors(path)
    for name, weight in model.weights.items():
        tensor = found.pop(NAMES.get_name(name, (".weight", ".bias")))
        weight = as_stored(weight, dtype)
        if model.config["model_type"] != "qwen2" and ("q_proj" in name or "k_proj" in name):
            weight = with_adjacent_pairs(weight)
        wanted = matrix_type if weight.ndim == 2 else Type.F32
        if weight.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
            wanted = Type.F16
        assert (tensor.tensor_type, tuple(tensor.shape)) == (wanted, weight.shape[::-1]), name
        assert tensor.data.tobytes() == gguf.quantize(weight, wanted).tobytes(), name
    assert not found


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
@pytest.mark.parametrize("outtype", ["f32", "f16", "bf16", "q8_0", "auto"])
def test_weights_have_the_bytes_that_the_gguf_package_gives(tmp_path, dtype, outtype):
    model = checkpoint()
    path = convert(model.write(tmp_path / "m", dtype=dtype), "--outtype", outtype)
    automatic = Type.BF16 if dtype == "BF16" else Type.F16
    assert_weights(path, model, dtype, automatic if outtype == "auto" else Type[outtype.upper()])


@pytest.mark.parametrize(
    ("model_type", "architecture"), [("llama", "llama"), ("mistral", "llama"), ("qwen2", "qwen2")]
)
def test_each_family_converts_from_shards_with_biases(tmp_path, model_type, architecture):
    model = checkpoint(model_type, has_biases=True)
    path = convert(model.write(tmp_path / "模型 one", shards=3))
    assert_weights(path, model, "F32", Type.F16)
    keys = metadata(path)
    assert (keys["general.architecture"], keys["general.name"]) == (architecture, "模型 one")
    for key, value in {
        "block_count": 2,
        "context_length": 512,
        "embedding_length": 64,
        "feed_forward_length": 80,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.key_length": 16,
        "attention.layer_norm_rms_epsilon": np.float32(1e-5),
        "rope.freq_base": 50000,
    }.items():
        assert keys[f"{architecture}.{key}"] == value


def original_logits(model, ids):
    """The last position's, from the checkpoint as its publisher defines it: RoPE pairs halves."""

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * model.weights[f"{name}.weight"]

    def linear(name, x):
        return x @ model.weights[f"{name}.weight"].T + model.weights.get(f"{name}.bias", 0)

    def heads(x):
        x = x.reshape(len(ids), -1, HEAD_SIZE).swapaxes(0, 1)
        return x.repeat(checkpoints.HEADS // len(x), axis=0)

    def rotate(x):
        angles = np.outer(range(len(ids)), 50000 ** -(np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE))
        turned = (x[..., : HEAD_SIZE // 2] + 1j * x[..., HEAD_SIZE // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = model.weights["model.embed_tokens.weight"][ids].astype("f8")
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        y = norm(f"{layer}.input_layernorm", x)
        q, k, v = (heads(linear(f"{layer}.self_attn.{part}_proj", y)) for part in "qkv")
        scores = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / math.sqrt(HEAD_SIZE)))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(ids), -1)
        x = x + linear(f"{layer}.self_attn.o_proj", mixed)
        y = norm(f"{layer}.post_attention_layernorm", x)
        gate, up = (linear(f"{layer}.mlp.{part}_proj", y) for part in ("gate", "up"))
        x = x + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return linear("lm_head", norm("model.norm", x))[-1]


@pytest.mark.parametrize("model_type", ["llama", "qwen2"])
def test_the_converted_model_computes_what_the_original_does(tmp_path, model_type):
    model, saved = checkpoint(model_type, has_biases=True), tmp_path / "logits.npy"
    for name, weight in model.weights.items():
        weight += "norm" in name  # or attention is too flat to show a wrong RoPE
    given = [
        "-m",
        convert(model.write(tmp_path / "m"), "--outtype", "f32"),
        "-p",
        "the king's ring",
    ]
    ids = json.loads(shoal("tokenize", *given, "--ids").stdout)
    shoal(*given, "-no-cnv", "-n", 1, "-t", 1, "-ctk", "f32", "--logits-out", saved)
    np.testing.assert_allclose(np.load(saved)[0], original_logits(model, ids), atol=1e-4)


def test_a_second_copy_of_the_weights_is_passed_over(tmp_path):
    model = checkpoint()
    folder = model.write(tmp_path / "m", shards=2)
    (folder / "consolidated.safetensors").write_bytes(model.files()["model.safetensors"])
    assert_weights(convert(folder), model, "F32", Type.F16)


@pytest.mark.parametrize("dropped", ["lm_head.weight", "model.embed_tokens.weight", None])
def test_tied_matrices_are_stored_once(tmp_path, dropped):
    model = checkpoint(tie_word_embeddings=True)
    shared = model.weights["lm_head.weight"] = model.weights["model.embed_tokens.weight"]
    model.weights.pop(dropped, None)
    found = tensors(convert(model.write(tmp_path / "m"), "--outtype", "f32"))
    assert "output.weight" not in found
    assert np.array_equal(found["token_embd.weight"].data, shared)


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_llama3_scaling_becomes_rope_divisors(tmp_path, key):
    scaling = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 128}
    model = checkpoint(**{key: {**scaling, "low_freq_factor": 1, "high_freq_factor": 4}})
    wavelengths = 2 * math.pi * 50000 ** (np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    smooth = np.clip((128 / wavelengths - 1) / 3, 0, 1)
    assert ((smooth > 0) & (smooth < 1)).any()
    divisors = tensors(convert(model.write(tmp_path / "m")))["rope_freqs.weight"].data
    np.testing.assert_allclose(divisors, 1 / ((1 - smooth) / 8 + smooth), rtol=1e-6)


@pytest.mark.parametrize(("kind", "original_context"), [("linear", None), ("yarn", 128)])
def test_context_scaling_is_carried_over(tmp_path, kind, original_context):
    scaling = {"type": kind, "factor": 4.0, "original_max_position_embeddings": original_context}
    keys = metadata(convert(checkpoint(rope_scaling=scaling).write(tmp_path / "m")))
    assert (keys["llama.rope.scaling.type"], keys["llama.rope.scaling.factor"]) == (kind, 4)
    assert keys.get("llama.rope.scaling.original_context_length") == original_context
    assert "llama.rope.scaling.attn_factor" not in keys


def words(digits):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits + r"| ?[^\s\p{L}\p{N}]+"
        r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


@pytest.mark.parametrize(
    ("pre_tokenizer", "tokenizer"),
    [
        ("gpt-2", checkpoints.byte_level_tokenizer()),
        ("llama-bpe", checkpoints.byte_level_tokenizer(words(r"\p{N}{1,3}"))),
        ("qwen2", checkpoints.byte_level_tokenizer(words(r"\p{N}"))),
        ("default", checkpoints.sentencepiece_tokenizer()),
    ],
)
def test_the_converted_vocabulary_gives_the_original_ids(tmp_path, pre_tokenizer, tokenizer):
    model = checkpoint()
    model.tokenizer = tokenizer
    path = convert(model.write(tmp_path / "m"))
    assert metadata(path)["tokenizer.ggml.pre"] == pre_tokenizer
    original = Tokenizer.from_str(json.dumps(tokenizer))
    original = original.compile() if hasattr(original, "compile") else original  # from 1.0 on
    for text in ["the thing in theirs", "1234 123412  the\n\nend</s>", "héllo 你好 🙂"]:
        ids = json.loads(shoal("tokenize", "-m", path, "-p", text, "--ids").stdout)
        assert ids == original.encode(text).ids


def test_special_tokens_padding_and_templates_are_carried_over(tmp_path):
    model = checkpoint(eos_token_id=[2, 290])
    model.tokenizer["added_tokens"] += [
        {"id": 290, "content": "<|end|>", "special": True},
        {"id": 291, "content": "<think>\0", "special": False},
    ]
    folder = model.write(tmp_path / "m")
    keys = metadata(convert(folder))
    tokens, types = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    assert len(tokens) == VOCAB
    assert tokens[290:293] == ["<|end|>", "<think>\0", "[PAD292]"]
    assert [gguf.TokenType(t).name for t in types[290:293]] == ["CONTROL", "USER_DEFINED", "UNUSED"]
    assert [keys[f"tokenizer.ggml.{k}_token_id"] for k in ("bos", "eos", "eot")] == [1, 2, 290]
    assert keys["tokenizer.chat_template"] == TEMPLATE
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    assert metadata(convert(folder))["tokenizer.chat_template"] == "{{ messages }}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_give_the_same_file(tmp_path, encoding):
    model = checkpoint()
    model.settings |= {"model_max_length": 10**30, "limit": math.inf}
    folder = model.write(tmp_path / "m")
    clean = convert(folder).read_bytes()
    for file in folder.glob("*.json"):
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert convert(folder).read_bytes() == clean


def assert_refused(folder, message):
    """An earlier output must survive, and nothing may be left beside it."""
    output = folder.parent / "out.gguf"
    output.write_bytes(b"GGUF from before")
    done = shoal("convert", folder, "--outfile", output, status=1)
    assert message in done.stderr
    assert done.stdout == b""
    assert output.read_bytes() == b"GGUF from before"
    assert set(folder.parent.iterdir()) == {folder, output}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, '"mamba" cannot be converted; these can: llama, mistral, qwen2'),
        ({"quantization_config": {"bits": 4}}, "already quantised"),
        ({"hidden_size": None}, "config.json: hidden_size is missing"),
        ({"hidden_size": "64"}, "hidden_size should be a positive number"),
        ({"num_attention_heads": 0.5}, "num_attention_heads should be a whole number"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"intermediate_size": 96}, "is 80 x 64, but config.json calls for 96 x 64"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight has no place"),
        ({"num_hidden_layers": 10**9}, "model.layers.2.input_layernorm.weight is missing"),
        ({"rope_scaling": {"rope_type": "longrope"}}, '"longrope" is not supported'),
    ],
)
def test_a_config_that_cannot_be_converted_is_explained(tmp_path, config, message):
    assert_refused(checkpoint(**config).write(tmp_path / "m"), message)


SHARD = "model-00002-of-00002.safetensors"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", None, "there is no config.json"),
        ("config.json", lambda data: data[:40], "config.json: line 3 is not valid JSON"),
        ("tokenizer.json", None, "there is no tokenizer.json"),
        ("tokenizer.json", lambda _: b"<!DOCTYPE html>", "tokenizer.json: this is an HTML page"),
        ("tokenizer.json", lambda data: data.replace(b'"BPE"', b'"Unigram"'), "only BPE"),
        (SHARD, None, f"{SHARD}: No such file"),
        (SHARD, lambda data: data[:-1], f"{SHARD}: the file is cut short"),
        (SHARD, lambda data: data[:100], "cut short, inside its header"),
        (SHARD, lambda data: data.replace(b"F32", b"F16"), "do not agree"),
        (SHARD, lambda data: data.replace(b"F32", b"I32"), "only F32, F16 and BF16"),
        (SHARD, lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (
            "model.safetensors.index.json",
            lambda data: data.replace(b"model-0", b"../m/model-0"),
            "not in the model's folder",
        ),
    ],
)
def test_a_missing_or_damaged_file_is_named(tmp_path, name, damage, message):
    file = checkpoint().write(tmp_path / "m", shards=2) / name
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        file.unlink()
    assert_refused(file.parent, message)


def test_an_unknown_pre_tokenizer_is_refused_with_the_known_ones(tmp_path):
    model = checkpoint()
    model.tokenizer = checkpoints.byte_level_tokenizer(words(r"\p{N}{1,4}"))
    assert_refused(model.write(tmp_path / "m"), "the supported ones are gpt-2, smollm, llama-bpe")


@pytest.mark.parametrize(("value", "message"), [(1e5, "too large for F16"), (np.nan, "NaN")])
def test_a_weight_that_would_not_survive_stops_the_conversion(tmp_path, value, message):
    model = checkpoint()
    model.weights["lm_head.weight"][-1, -1] = value
    assert_refused(model.write(tmp_path / "m"), message)


def test_an_input_is_never_overwritten(tmp_path):
    weights = checkpoint().write(tmp_path / "m") / "model.safetensors"
    before = weights.read_bytes()
    done = shoal("convert", weights.parent, "--outfile", weights, status=1)
    assert "will not be overwritten" in done.stderr
    assert weights.read_bytes() == before


def test_a_failed_write_leaves_no_file(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    folder = checkpoint().write(tmp_path / "m")
    command = [SHOAL, "convert", folder, "--outfile", tmp_path / "out.gguf"]
    done = subprocess.run(command, capture_output=True, preexec_fn=limit_file_size, timeout=60)
    assert done.returncode == 1
    assert b"out.gguf: File too large" in done.stderr
    assert list(tmp_path.iterdir()) == [folder]
