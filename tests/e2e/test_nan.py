"""NaN is tried on another node, which shows whether the node or the model is at fault."""

import re

import make_model
import numpy as np
import pytest
from faults import cable_to
from gguf import GGUFReader
from masters import assert_answers, error_from, model
from models import tiny_model
from scripted import (
    TOKENS,
    ask,
    chat_model,
    leave,
    on_terminal,
    random_rows,
    tensor,
    type_at_prompt,
)
from workers import Worker, rpc_list, workers

FORGETFUL = ("-d", "CPU", "-t", 1, "--no-keep", "--no-cache")


def damaged_model(name, value=np.nan):
    """One number of that tensor is damaged: a weight, or the scale of a block."""
    sound = make_model.design("tiny-llama", "q8_0").tensors[name]
    data = make_model.tensor_data(1, name, sound).tobytes()
    damage = np.array(value, "<f4" if len(sound.dims) == 1 else "<f2").tobytes()
    damaged = make_model.Tensor(sound.dims, sound.type, data=damage + data[len(damage) :])
    return tiny_model(mix="q8_0", tensors={name: damaged})


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_a_node_that_gives_nan_is_named_and_replaced(mode):
    tensors = {tensor.name: tensor for tensor in GGUFReader(model()).tensors}
    norm = tensors["blk.1.ffn_norm.weight"].data

    def spoil(data):
        for start in (0, len(norm) - 4):
            data[:] = data.replace(norm[start : start + 4].tobytes(), b"\xff" * 16)

    with workers(2, *FORGETFUL) as (faulty, sound), cable_to(faulty, spoil) as cable:
        log = assert_answers("--rpc", f"{cable.address},{sound.address}", "-sm", mode, "-ts", "1,1")
    assert f"{cable.address}: layer 1 gave NaN; trying another node" in log
    assert f"going on with {sound.address} (layers 0-3 and the output)" in log


@pytest.mark.parametrize("mode", ["layer", "tensor"])
@pytest.mark.parametrize(
    ("name", "value", "place"),
    [
        ("blk.0.attn_norm.weight", np.nan, "layer 0"),
        ("blk.1.attn_v.weight", np.nan, "layer 1"),
        ("blk.1.attn_k.weight", np.nan, "layer 1"),
        ("blk.2.ffn_gate.weight", np.nan, "layer 2"),
        ("blk.3.ffn_down.weight", np.inf, "layer 3"),
        ("output_norm.weight", np.nan, "the output"),
        ("output.weight", np.nan, "the output"),
    ],
)
def test_nan_on_two_nodes_is_the_models_fault(mode, name, value, place):
    with workers(3, *FORGETFUL) as cluster:
        error = error_from(
            "-m", damaged_model(name, value), "--rpc", rpc_list(cluster), "-sm", mode
        )
    named = re.match(rf"(\S+): {place} gave NaN, as on (\S+), so the model is at fault", error)
    assert named, error
    assert named[1] != named[2]


def test_one_machine_names_the_layer():
    error = error_from("-m", damaged_model("blk.2.ffn_up.weight"))
    assert error.startswith("local: layer 2 gave NaN, and no other node has room to try it")


def test_a_chat_goes_on_after_a_message_that_gives_nan():
    rows = random_rows()
    rows[TOKENS.index("#"), 0] = np.nan
    with (
        Worker(*FORGETFUL) as worker,
        on_terminal(
            *("-m", chat_model(tensors={"token_embd.weight": tensor(rows)}), "-n", 1),
            *("--rpc", worker.address),
        ) as child,
    ):
        for _ in range(2):
            type_at_prompt(child, "#\r")
            child.expect(r"layer 0 gave NaN, as on .* the model is at fault")
            assert ask(child, "one")[0] == 7
            type_at_prompt(child, "/clear\r")
        leave(child)
