"""`shoal convert`, checked with the gguf and safetensors packages."""

import json
import math
import os
import resource
import signal
import subprocess
import sys

import gguf
import numpy as np
import pytest
from checkpoints import HEAD_SIZE, LAYERS, checkpoint, weight_shapes
from converting import assert_refused, convert, metadata, tensors
from gguf import GGMLQuantizationType as Type
from programs import SANITIZER, SHOAL, shoal

NAMES = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)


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


def test_matrices_larger_than_one_reading_keep_their_order(tmp_path):
    model = checkpoint(num_hidden_layers=1, num_attention_heads=1030, head_dim=HEAD_SIZE)
    assert_weights(convert(model.write(tmp_path / "m")), model, "F32", Type.F16)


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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_give_the_same_file(tmp_path, encoding):
    model = checkpoint()
    model.settings |= {"model_max_length": 10**30, "limit": math.inf}
    folder = model.write(tmp_path / "m")
    clean = convert(folder).read_bytes()
    for file in folder.glob("*.json"):
        file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert convert(folder).read_bytes() == clean


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, '"mamba" cannot be converted; these can: llama, mistral, qwen2'),
        ({"quantization_config": {"bits": 4}}, "already quantised"),
        ({"hidden_size": None}, "config.json: hidden_size is missing"),
        ({"hidden_size": "64"}, "hidden_size should be a positive number"),
        ({"num_attention_heads": 0.5}, "num_attention_heads should be a whole number"),
        ({"rope_theta": math.nan}, "rope_theta should be a positive number"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"intermediate_size": 96}, "is 80 x 64, but config.json calls for 96 x 64"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight has no place"),
        ({"num_hidden_layers": 10**9}, "model.layers.2.input_layernorm.weight is missing"),
        ({"rope_scaling": {"rope_type": "longrope"}}, '"longrope" is not supported'),
    ],
)
def test_a_config_that_cannot_be_converted_is_explained(tmp_path, config, message):
    model = checkpoint()
    model.config |= config
    assert_refused(model.write(tmp_path / "m"), message)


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


def test_a_full_disk_leaves_no_file(tmp_path):
    folder, disk = checkpoint().write(tmp_path / "m"), tmp_path / "disk"
    disk.mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k none "$0" && "$@"', disk]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a small disk in a namespace")
    listing = ["sh", "-c", '"$@"; status=$?; ls -A "$0"; exit $status', disk]
    done = shoal("convert", folder, "-o", disk / "out.gguf", status=1, prefix=mounted + listing)
    assert "out.gguf: No space left on device" in done.stderr
    assert done.stdout == b""


def write_sparse(folder, ffn):
    """A model of zeros that takes no room, and 1,536 bytes for each unit of `ffn`."""
    model = checkpoint()
    model.config["intermediate_size"] = ffn
    header, end = {}, 0
    for name, shape in weight_shapes(model.config, has_biases=False):
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (model.write(folder) / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_conversion_leaves_the_earlier_file(tmp_path, number):
    folder, output = write_sparse(tmp_path / "m", 1 << 21), tmp_path / "out.gguf"
    output.write_bytes(b"GGUF from before")
    with subprocess.Popen([SHOAL, "convert", folder, "-o", output], stderr=subprocess.PIPE) as run:
        assert b"converting" in run.stderr.readline()
        run.send_signal(number)
        assert run.wait(60) != 0
    assert output.read_bytes() == b"GGUF from before"
    assert set(tmp_path.iterdir()) == {folder, output}


@pytest.mark.skipif(SANITIZER is not None, reason="a sanitizer's own memory would be measured")
def test_memory_stays_below_the_size_of_one_tensor(tmp_path):
    folder = write_sparse(tmp_path / "m", 1 << 18)  # six tensors of 64 MiB
    # Through a small parent, since a child's peak starts from its parent's size.
    script = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)"
    prefix = [sys.executable, "-c", script + "[2].ru_maxrss)"]
    done = shoal("convert", folder, "-o", tmp_path / "out.gguf", "--outtype", "q8_0", prefix=prefix)
    path, peak_kib = done.stdout.splitlines()
    os.unlink(path)
    assert int(peak_kib) < 64 << 10


def test_a_replaced_output_keeps_its_link_and_its_mode(tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / "m.gguf").symlink_to(target)
    assert convert(checkpoint().write(tmp_path / "m")).is_symlink()
    assert tensors(target)
    assert target.stat().st_mode & 0o777 == 0o600


def test_yarn_below_one_undoes_the_magnitude_that_a_reader_applies(tmp_path):
    model = checkpoint(rope_scaling={"type": "yarn", "factor": 0.5})
    keys = metadata(convert(model.write(tmp_path / "m")))
    assert keys["llama.rope.scaling.attn_factor"] * (1 + 0.1 * math.log(0.5)) == pytest.approx(1)
