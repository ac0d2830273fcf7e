"""The nextn heads of scripts/family_cases guess what a reference does, wherever they lie."""

import gguf
import numpy as np
import pytest
from converting import convert
from families import family_file
from family_cases import CASES
from family_heads import DEPTH, FIXTURE, N_TOKENS, NAMES, prompt
from test_nextn import BOUND, guesses
from workers import rpc_list, workers


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 1) as started:
        yield started


def write(path, fields, tensors):
    """Each field is its contents, and then its types."""
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()
    for key, field in fields.items():
        writer.add_key_value(key, *field)
    for name, data in tensors.items():
        writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def apart(name, folder):
    """The model without its head, and an mtp- file, where deepseek4's has the head's own mixer."""
    reader = gguf.GGUFReader(family_file(name))
    fields = {k: (f.contents(), *f.types) for k, f in reader.fields.items() if "GGUF." not in k}
    arch = fields["general.architecture"][0]
    n_blocks, kind = fields[f"{arch}.block_count"]
    tensors, block = {one.name: one.data for one in reader.tensors}, f"blk.{n_blocks - 1}."
    head = {n: t for n, t in tensors.items() if n.startswith((block, "token_embd", "output"))}
    if name == "deepseek4":
        weights = CASES[name].build().weights
        for part in ("fn", "base", "scale"):
            head[f"output_hc_{part}.weight"] = weights[f"mtp.0.hc_head_{part}"]
    bare_fields = {
        key: (value[:-1] if isinstance(value, list) and len(value) == n_blocks else value, *types)
        for key, (value, *types) in fields.items()
    } | {f"{arch}.block_count": (n_blocks - 1, kind)}
    del bare_fields[f"{arch}.nextn_predict_layers"]
    bare = {n: t for n, t in tensors.items() if not n.startswith(block)}
    return write(folder / "m.gguf", bare_fields, bare), write(folder / "mtp-m.gguf", fields, head)


def assert_guesses(name, files, reference, nodes, share, mode):
    ours = guesses(*files, N_TOKENS, DEPTH, "none", nodes, share, mode, *prompt(name))
    print(f"largest error {np.abs(ours - reference).max():.2g}")
    np.testing.assert_allclose(ours, reference, rtol=0, atol=BOUND)


@pytest.mark.parametrize("name", NAMES)
def test_a_converted_heads_guesses_are_the_references(cluster, name):
    reference = np.load(FIXTURE)[name + " with the model's mixer" * (name == "deepseek4")]
    assert_guesses(name, [family_file(name)] * 2, reference, rpc_list(cluster), 1, "tensor")


@pytest.mark.parametrize("name", NAMES)
def test_so_are_those_from_an_mtp_file(cluster, tmp_path, name):
    """The second node has only the output, or else no attention heads."""
    files = apart(name, tmp_path)
    for mode in ("layer", "tensor"):
        assert_guesses(name, files, np.load(FIXTURE)[name], rpc_list(cluster), 20, mode)


def test_a_head_without_its_indexer_guesses_the_same_while_that_would_pick_all(tmp_path):
    model = CASES["glm-dsa"].build()
    model.weights = {n: w for n, w in model.weights.items() if "6.self_attn.indexer" not in n}
    paths = family_file("glm-dsa"), convert(model.write(tmp_path / "m"), "--outtype", "f32")
    words = (N_TOKENS, DEPTH, "none", "", 1, "layer", *prompt("glm-dsa")[:24])
    whole, without = (guesses(path, path, *words) for path in paths)
    np.testing.assert_allclose(without, whole, rtol=0, atol=BOUND)
