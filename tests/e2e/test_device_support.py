"""A device gets only layers whose operations and tensor types it supports."""

import json
import re
from contextlib import contextmanager

import pytest
from faults import cable_to
from gguf import GGMLQuantizationType
from logits import answer, assert_identical
from make_model import Tensor
from masters import running
from models import tiny_model
from programs import ROOT, shoal
from wire import Reply, connect, field, hello, unpack, varint
from workers import Worker, workers

WORKER_ID, FORMATS, FEATURES = 2, 8, 12  # fields of a grant
OPERATIONS = re.findall(r"^    OP_(\w+),", (ROOT / "engine/graph/op.h").read_text(), re.MULTILINE)
NEW_OPERATIONS = ("SLICE", "MODULATE", "CONVOLVE", "DELTA_NET")
SMALL = ("-t", 1, "-c", 512)


def hybrid():
    """Layers 0 to 2 are delta nets, and layer 3 is attention."""
    return tiny_model("qwen35moe")


@contextmanager
def without(worker, number, bits):
    """The address of a relay that clears those bits in a field of the worker's grants."""
    with connect(worker) as master:
        grant = unpack(unpack(master.exchange(hello())[Reply.WELCOME])[3])
    whole, rest = field(number, grant[number]), grant[number] & ~sum(1 << bit for bit in bits)
    # A spare top bit, dropped again, keeps the number as long as it was.
    n_bits = 7 * len(varint(grant[number]))
    padded = field(number, rest | 1 << n_bits)[:-1]
    reduced = padded[:-1] + bytes([padded[-1] & 0x7F])

    def watch(data):
        if field(WORKER_ID, grant[WORKER_ID]) in data:
            data[:] = data.replace(whole, reduced)

    with cable_to(worker, watch) as cable:
        yield cable.address


def lacking(worker, *operations):
    return without(worker, FEATURES, map(OPERATIONS.index, operations))


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 1) as started:
        yield started


@pytest.fixture(scope="module")
def local():
    return answer(hybrid(), "Hello", 4, *SMALL)


@pytest.mark.parametrize("flags", ["", "-ts 1,3", "-ngl 2", "-sm tensor", "-sm tensor -ts 1,3"])
def test_a_node_that_can_run_no_layer_is_named_and_left_out(cluster, local, flags):
    with lacking(cluster[1], *NEW_OPERATIONS) as weak:
        nodes = f"{cluster[0].address},{weak}"
        result = answer(hybrid(), "Hello", 4, *SMALL, "--rpc", nodes, *flags.split())
    assert_identical(result, local)
    assert list(result.plan) == ["local"] * ("-ngl" in flags) + [cluster[0].address]
    lack = "it lacks the operations slice, modulate, convolve and delta net"
    assert f"{weak} is left out: {lack}" in result.log


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_the_master_keeps_the_layers_that_no_node_can_run(cluster, local, mode):
    with lacking(cluster[0], "DELTA_NET") as weak:
        result = answer(hybrid(), "Hello", 4, *SMALL, "--rpc", weak, "-sm", mode)
    assert_identical(result, local)
    assert result.plan == {"local": [0, 1, 2], weak: [3, "output"]}
    assert "the workers cannot run the whole model, so the master takes 3 of its 4" in result.log
    assert f"{weak} can run only a part of the model: it lacks the operation delta" in result.log


def test_auto_gives_a_node_no_layer_that_it_cannot_run(cluster, local):
    with lacking(cluster[0], *NEW_OPERATIONS) as weak:
        result = answer(hybrid(), "Hello", 4, *SMALL, "--rpc", weak, "-sm", "auto")
    assert_identical(result, local)
    assert result.plan["local"][:4] == [0, 1, 2, 3]


def test_a_node_without_a_tensor_type_is_named_and_left_out(cluster):
    with without(cluster[0], FORMATS, [GGMLQuantizationType.Q4_K]) as weak:
        result = answer(tiny_model(), "Hello", 1, *SMALL, "--rpc", weak)
    assert list(result.plan) == ["local"]
    assert f"{weak} is left out: it lacks the type Q4_K" in result.log


def test_the_master_keeps_only_the_layers_with_a_type_that_a_node_lacks(cluster):
    kind = GGMLQuantizationType.IQ3_XXS
    path = tiny_model(tensors={"blk.1.ffn_up.weight": Tensor((768, 256), kind)})
    with without(cluster[0], FORMATS, [kind]) as weak:
        result = answer(path, "Hello", 2, *SMALL, "--rpc", weak)
    assert_identical(result, answer(path, "Hello", 2, *SMALL))
    assert result.plan == {"local": [0, 1], weak: [2, 3, "output"]}
    assert f"{weak} can run only a part of the model: it lacks the type IQ3_XXS" in result.log


def test_a_node_without_the_main_type_is_timed_on_another(cluster):
    kind = GGMLQuantizationType.IQ3_XXS
    with without(cluster[0], FORMATS, [kind]) as weak:
        flags = ("-m", tiny_model(mix="iq3_xxs"), *SMALL, "--rpc", weak, "--json")
        nodes = json.loads(shoal("plan", *flags).stdout)["nodes"]
    [node] = (node for node in nodes if node["name"] == weak)
    assert node["read_bytes_per_s"] and node["multiplies_per_s"]


def test_a_misfit_names_what_an_idle_node_lacks(cluster):
    with lacking(cluster[0], *NEW_OPERATIONS) as weak, Worker("-t", 1, "-m", "1M") as small:
        flags = ("--rpc", f"{small.address},{weak}", "-ts", "1,1")
        message = shoal("plan", "-m", hybrid(), *SMALL, *flags, status=1).stderr
    assert f"{weak} is left out: it lacks the operations" in message.partition("does not fit")[2]


def test_a_lost_nodes_layers_go_to_one_that_can_run_them(cluster):
    expected = answer(hybrid(), "Hello", 400, *SMALL).text
    with Worker("-t", 1) as doomed, lacking(cluster[0], "DELTA_NET") as weak:
        flags = ("-m", hybrid(), *SMALL, "--rpc", f"{doomed.address},{weak}")
        with running(*flags, n_tokens=400) as master:
            with master.held_in_mid_answer():
                doomed.kill()
            log = master.finish(0)
    assert f"going on with local (layers 0-2), {weak} (layer 3 and the output)" in log
    assert master.text == expected
