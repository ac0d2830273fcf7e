"""The codebook types and NVFP4, beside the gguf package's decoding of them."""

import json

import gguf
import make_model
import numpy as np
import pytest
from logits import answer, assert_identical
from make_model import Tensor, Type
from models import model_file, tiny_model
from oracle_cases import CASES, MIXED_TYPES, build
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


@pytest.mark.parametrize("kind", MIXED_TYPES, ids=lambda kind: kind.name)
def test_a_model_of_one_type_differs_from_its_floats_only_by_rounded_activations(kind):
    model = make_model.design("tiny-llama", kind.name.lower(), layers=1, vocab=499)
    actual = answer(model_file(model), PROMPT, 1).logits
    expected = answer(model_file(as_floats(model)), PROMPT, 1).logits
    assert rms(actual - expected) < 0.025 * rms(expected)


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
