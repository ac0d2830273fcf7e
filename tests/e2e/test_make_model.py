"""The published shapes of scripts/make_model.py, and its sparse files."""

import math
import re

import make_model
import numpy as np
import pytest
from gguf import GGUFReader

Q4_K_M = make_model.MIXES["q4_k_m"]


def tensors_of(name):
    return dict(make_model.model_tensors(make_model.SHAPES[name], Q4_K_M))


@pytest.mark.parametrize(
    ("name", "billions"),
    {
        "gemma4-31b": 31,
        "deepseek-v3": 671,
        "kimi-k2": 1026,
        "glm-5": 754,
        "minimax-m2": 229,
        "deepseek-v4-flash": 284,
    }.items(),
)
def test_a_shape_has_its_published_number_of_weights(name, billions):
    count = sum(math.prod(tensor.dims) for tensor in tensors_of(name).values())
    assert round(count / 1e9) == billions


@pytest.mark.parametrize(
    ("name", "count"), {"qwen3.8-flash-next": 1224, "glm-5.3-flash": 1412}.items()
)
def test_a_shape_has_its_published_number_of_tensors(name, count):
    assert len(tensors_of(name)) == count


def test_the_cut_shapes_fit_in_8_gb():
    cuts = [name for name in make_model.SHAPES if re.search(r"-\d+l(-\d+e)?$", name)]
    assert len(cuts) >= 5
    for name in cuts:
        assert sum(tensor.n_bytes for tensor in tensors_of(name).values()) < 8e9, name


def test_the_table_of_experts_gives_a_token_different_ones_and_uses_all_alike():
    table = tensors_of("deepseek-v4-flash-8l-40e")["blk.0.ffn_gate_tid2eid.weight"]
    ids = np.frombuffer(table.data, "<i4").reshape(table.dims)
    assert np.all(np.diff(np.sort(ids)) > 0)
    assert np.allclose(np.bincount(ids.ravel()), ids.size / 40, rtol=0.05)


def test_a_sparse_file_has_the_same_header_and_the_values_that_were_given(tmp_path):
    model = make_model.design("tiny-gemma4", "q4_k_m")
    [whole] = make_model.write(model, tmp_path / "whole.gguf")
    [sparse] = make_model.write(model, tmp_path / "sparse.gguf", sparse=True)
    reader = GGUFReader(sparse)
    assert sparse.stat().st_size == whole.stat().st_size
    assert sparse.read_bytes()[: reader.data_offset] == whole.read_bytes()[: reader.data_offset]
    filled = {one.name: one.data.tobytes() for one in reader.tensors if one.data.any()}
    assert filled == {"rope_freqs.weight": model.tensors["rope_freqs.weight"].data}
