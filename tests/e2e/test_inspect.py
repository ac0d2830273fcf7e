"""`shoal inspect`, checked with the gguf package."""

import json
import re

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType
from make_model import Tensor
from models import tiny_model
from programs import shoal


def report(path, *flags):
    return json.loads(shoal("inspect", path, "--json", *flags).stdout)


def assert_agrees_with_gguf_package(path):
    found, reader = report(path), gguf.GGUFReader(path)
    assert found["metadata"] == {
        key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")
    }
    assert found["tensors"] == [
        {"name": t.name, "type": t.tensor_type.name, "shape": list(t.shape), "bytes": t.n_bytes}
        for t in reader.tensors
    ]
    assert found["n_params"] == sum(tensor.n_elements for tensor in reader.tensors)
    assert found["memory"]["weight_bytes"] == sum(tensor.n_bytes for tensor in reader.tensors)
    return found


def write_with_gguf_package(path, fill):
    writer = gguf.GGUFWriter(path, "mamba")
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_model_is_listed_in_full():
    found = assert_agrees_with_gguf_package(tiny_model("qwen2"))
    assert (found["version"], found["n_parts"], found["problem"]) == (3, 1, None)


def test_every_value_type_and_tensor_type_is_read(tmp_path):
    def fill(writer):
        writer.add_custom_alignment(256)
        for kind, number_type in gguf.GGUFReader.gguf_scalar_to_np.items():
            value = number_type(-100 if kind.name.startswith(("INT", "FLOAT")) else 200).item()
            writer.add_key_value(f"one.{kind.name}", value, kind)
            writer.add_key_value(f"many.{kind.name}", [value] * 3, GGUFValueType.ARRAY, kind)
        for kind, (_, block_bytes) in gguf.GGML_QUANT_SIZES.items():
            if kind != Type.Q8_1:  # the package and ggml differ on its size; no file holds it
                writer.add_tensor(kind.name, np.zeros((3, block_bytes), "u1"), raw_dtype=kind)

    found = assert_agrees_with_gguf_package(write_with_gguf_package(tmp_path / "all.gguf", fill))
    assert len(found["tensors"]) > 30


@pytest.mark.parametrize(
    ("flags", "tokens", "value_bytes"),
    [([], 32768, 2), (["-c", 4096], 4096, 2), (["-c", 512, "-ctk", "f32"], 512, 4)],
)
def test_memory_follows_the_context(flags, tokens, value_bytes):
    memory = report(tiny_model("qwen3"), *flags)["memory"]
    layers, kv_heads, head_size = 4, 2, 128
    assert memory["n_ctx"] == tokens
    assert memory["kv_bytes"] == 2 * layers * kv_heads * head_size * tokens * value_bytes
    assert memory["total_bytes"] == memory["weight_bytes"] + memory["kv_bytes"]


def test_the_text_shows_metadata_tensors_and_memory():
    text = shoal("inspect", tiny_model(), "-c", 4096).stdout.decode()
    for line in [
        r"llama.attention.layer_norm_rms_epsilon +f32 +1e-06",
        r'tokenizer.ggml.tokens +string\[1024\] +"<unk>", "<s>", "</s>", "<0x00>", \.\.\.',
        r"blk.3.ffn_down.weight +Q6_K +158 KiB +768 x 256",
        r"architecture +llama: 4 layers of width 256, .*",
        r"KV cache +8.00 MiB +for 4096 tokens in F16",
    ]:
        assert re.search(f"^  {line}$", text, re.MULTILINE), line
    assert "cannot run" not in text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"metadata": {"general.architecture": "mamba"}}, "mamba"),
        ({"tensors": {"blk.0.attn_q.weight": Tensor((256, 256), Type.TQ1_0)}}, "IQ4_XS"),
        ({"tensors": {"blk.2.ffn_up.weight": None}}, "blk.2.ffn_up.weight"),
        ({"metadata": {"tokenizer.ggml.model": "rwkv"}}, "rwkv"),
    ],
)
def test_a_model_that_cannot_run_is_listed_with_the_reason(changes, cause):
    path = tiny_model(**changes)
    assert cause in assert_agrees_with_gguf_package(path)["problem"]
    assert re.search(f"cannot run .*{cause}", shoal("inspect", path).stdout.decode())


def test_odd_values_break_neither_json_nor_the_terminal(tmp_path):
    def fill(writer):
        writer.add_key_value("odd\x1b[2J", b"\x1b]0;x\n\xff\0", GGUFValueType.STRING)
        writer.add_string("long", "a" + "好" * 100)
        writer.add_float32("nan", float("nan"))
        writer.add_uint64("huge", 2**64 - 1)

    path = write_with_gguf_package(tmp_path / "odd.gguf", fill)
    metadata = report(path)["metadata"]
    assert metadata["odd\x1b[2J"] == "\x1b]0;x\n\ufffd\0"
    assert (metadata["long"], metadata["nan"], metadata["huge"]) == (
        "a" + "好" * 100,
        None,
        2.0**64,
    )
    text = shoal("inspect", path).stdout.decode()
    assert text.replace("\n", "").isprintable()
    assert r'"\x1B]0;x\n\xFF\x00"' in text
    assert '好"... (301 bytes)' in text
