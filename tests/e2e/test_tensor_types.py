"""The codebook types and NVFP4, beside the gguf package's decoding of them."""

import functools
import json
import re

import gguf
import make_model
import numpy as np
import pytest
from logits import answer, assert_identical
from make_model import Tensor, Type
from models import model_file, tiny_model
from oracle_cases import CASES, MIXED_TYPES, Case, build
from programs import shoal
from quantize_cases import decoded, model_of, rms
from workers import Worker, origins

PROMPT = "The quick brown fox jumps over the lazy dog."


def as_floats(model):
    """The same model in F32, decoded by the gguf package."""
    exact = decoded(model_file(model))
    tensors = {
        name: Tensor(tensor.dims, data=exact[name.removesuffix(".weight")].tobytes())
        for name, tensor in model.tensors.items()
    }
    return make_model.Model(model.metadata, tensors, model.seed)


def test_every_entry_and_scale_decodes_as_in_the_gguf_package(tmp_path):
    """An entry of the largest codebook is drawn 16 times on average."""
    model = model_of({})
    model.tensors = {f"{kind.name}.weight": Tensor((256, 1024), kind) for kind in MIXED_TYPES}
    any_bytes = make_model.Stream(1, "any").octets(model.tensors["NVFP4.weight"].n_bytes)
    model.tensors["NVFP4.weight"] = Tensor((256, 1024), Type.NVFP4, data=any_bytes.tobytes())
    shoal("quantize", model_file(model), tmp_path / "floats.gguf", "F32")
    assert {tensor.tensor_type for tensor in gguf.GGUFReader(tmp_path / "floats.gguf").tensors} == {
        Type.F32
    }
    ours, theirs = decoded(tmp_path / "floats.gguf"), decoded(model_file(model))
    for kind in MIXED_TYPES:
        np.testing.assert_array_equal(ours[kind.name], theirs[kind.name], kind.name)


@functools.cache
def error_beside_floats(mix):
    model = make_model.design("tiny-llama", mix, layers=1, vocab=499)
    actual = answer(model_file(model), PROMPT, 1).logits
    expected = answer(model_file(as_floats(model)), PROMPT, 1).logits
    return rms(actual - expected) / rms(expected)


@pytest.mark.parametrize("mix", [kind.name.lower() for kind in MIXED_TYPES])
def test_a_model_of_one_type_differs_from_its_floats_only_by_rounded_activations(mix):
    """Q6_K shows what that rounding costs."""
    print(f"{error_beside_floats(mix):.4f}, and {error_beside_floats('q6_k'):.4f} for Q6_K")
    assert error_beside_floats(mix) < 2 * error_beside_floats("q6_k")


def scaled_and_folded(case):
    """A model with a power of two as each matrix's or expert's scale, and one that has those in its
    weights instead."""
    scaled, folded = build(case), build(case)
    for index, (name, tensor) in enumerate(folded.tensors.items()):
        if len(tensor.dims) < 2 or re.search("bias|token_embd|gate_inp|conv1d", name):
            continue
        n_scales = tensor.dims[0] if len(tensor.dims) == 3 else 1
        scales = np.float32([0.5, 2, 0.25]).take(index + np.arange(n_scales), mode="wrap")
        weights = make_model.tensor_data(folded.seed, name, tensor).reshape(n_scales, -1)
        scaled.tensors[name] = Tensor(tensor.dims, data=(weights / scales[:, None]).tobytes())
        scaled.tensors[name.replace(".weight", ".scale")] = Tensor(
            (n_scales,), data=scales.tobytes()
        )
    return model_file(scaled), model_file(folded)


@pytest.mark.parametrize(
    "case",
    [
        Case("gpt-oss", "f32", {"layers": 1}),
        Case("phi3", "f32", {"layers": 1}),
        Case("qwen35moe", "f32", {"layers": 2, "interval": 2}, fused_experts=True),
    ],
    ids=lambda case: case.arch,
)
def test_a_scale_multiplies_its_matrix_or_expert_and_not_the_bias(case):
    scaled, folded = scaled_and_folded(case)
    with Worker("-t", 1) as worker:
        for flags in ([], ["-sm", "tensor", "--rpc", f"local,{worker.address}", "-ts", "1,2"]):
            assert_identical(answer(scaled, PROMPT, 2, *flags), answer(folded, PROMPT, 2, *flags))


@pytest.mark.parametrize(("name", "length"), [("token_embd.scale", 1), ("blk.0.ffn_up.scale", 768)])
def test_a_scale_that_cannot_be_obeyed_is_refused_by_name(name, length):
    path = tiny_model("qwen3", "nvfp4", layers=1, tensors={name: Tensor((length,))})
    assert name in shoal("run", "-m", path, "-p", "Hello", status=1).stderr


def test_inspect_finds_no_problem_with_a_mixed_file():
    path = model_file(build(CASES["llama-mixed"]))
    assert json.loads(shoal("inspect", path, "--json").stdout).get("problem") is None
    assert all(kind.name in shoal("inspect", path).stdout.decode() for kind in MIXED_TYPES)


def test_a_mixed_file_comes_back_from_a_workers_cache(tmp_path):
    path = model_file(build(CASES["llama-mixed"]))
    expected = answer(path, PROMPT, 2)
    for origin in ("sent", "cached"):
        with Worker("-t", 1, "--cache-dir", tmp_path) as worker:
            assert_identical(answer(path, PROMPT, 2, "--rpc", worker.address), expected)
            sizes = origins(worker)._asdict()
        assert max(sizes, key=sizes.get) == origin


@pytest.mark.parametrize("flags", [["IQ3_XXS"], ["Q4_0", "--output-tensor-type", "nvfp4"]])
def test_quantize_names_a_type_that_it_cannot_make(tmp_path, flags):
    message = shoal("quantize", tiny_model(), tmp_path / "out.gguf", *flags, status=2).stderr
    assert flags[-1] in message
    assert "Q4_0" in message.upper()
