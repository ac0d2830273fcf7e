"""The families of scripts/family_cases compute what transformers does, however a run is divided.

docs/reference/accuracy.md gives the method. `pytest -rP` shows each comparison's errors.
"""

import functools

import numpy as np
import pytest
from convert_cases import FLOAT_BOUND
from families import EXACT, FAMILIES, error_of, family_file, logits_at, references
from family_cases import CASES, CONTEXT, PROMPT, ROWS
from logits import answer, assert_identical
from programs import shoal
from workers import rpc_list, workers

N_TOKENS = 6
NOT_IN_FLOATS = ("deepseek4-fp4",)
START = PROMPT[:253]  # the answer crosses position 256, where a page, a span and a block end


@pytest.fixture(scope="module")
def cluster():
    with workers(3, "-t", 1) as started:
        yield started


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_IN_FLOATS])
def test_logits_agree_with_transformers_and_llama_cpp(name):
    case, rows = CASES[name], [*ROWS[:4], ROWS[-1]]
    ours = np.stack([logits_at(family_file(name), "-t", 1, row=row) for row in rows])
    original, theirs = np.stack([references(name, row) for row in rows], axis=1)
    errors = np.abs(ours - original).max(), np.abs(ours - theirs).max()
    print("{:.1e} from transformers and {:.1e} from llama.cpp".format(*errors))
    assert errors[0] <= case.bound
    if case.llama_cpp and case.llama_cpp_bound:
        assert errors[1] <= case.bound + case.llama_cpp_bound


def test_so_do_they_with_fp4_experts(tmp_path):
    """Their inputs are rounded to 8 bits, which can turn a router's close choice. So one row may
    differ, but none may once the same weights are floats."""
    name, floats = "deepseek4-fp4", tmp_path / "floats.gguf"
    shoal("quantize", family_file(name), floats, "F32")
    rounded, exact = (
        sorted(np.abs(logits_at(path, row=row) - references(name, row)[0]).max() for row in ROWS)
        for path in (family_file(name), floats)
    )
    assert rounded[-2] <= CASES[name].bound
    assert exact[-1] <= FLOAT_BOUND


@pytest.mark.parametrize("name", FAMILIES)
def test_so_do_they_a_token_at_a_time(name):
    assert error_of(name, family_file(name), "-t", 2, "-ub", 1) <= CASES[name].bound


@pytest.mark.parametrize("shares", ["1,1,1", "20,1,6"])  # the second leaves a node no heads
@pytest.mark.parametrize("name", FAMILIES)
def test_so_do_they_in_a_tensor_split_over_three_workers(cluster, name, shares):
    split = ("-sm", "tensor", "--rpc", rpc_list(cluster), "-ts", shares)
    ours = answer(family_file(name), PROMPT, 1, *EXACT, *split)
    assert list(ours.plan) == [worker.address for worker in cluster]
    assert "tensor split" in ours.log
    assert np.abs(ours.logits[0] - references(name)[0]).max() <= CASES[name].bound


@pytest.mark.parametrize("name", ["gemma4-e2b", "glm-dsa", "qwen4exp", "deepseek4"])
def test_a_tensor_group_takes_what_the_masters_layers_hand_on(cluster, name):
    split = ("-sm", "tensor", "--rpc", rpc_list(cluster), "-ts", "1,1,1")
    for n_offloaded in (2, 4):
        assert error_of(name, family_file(name), *split, "-ngl", n_offloaded) <= CASES[name].bound


def quantised(name, *flags):
    return answer(family_file(name, "q8_0"), START, N_TOKENS, "-c", CONTEXT, *flags)


@functools.cache
def alone(name, *flags):
    return quantised(name, "-t", 1, *flags)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_cut_between_layers_gives_the_same_bits(cluster, name):
    n_units = len(alone(name).plan["local"])
    cuts = set()
    for first in range(1, n_units - 1):
        shares = f"{first},1,{n_units - first - 1}"
        split = quantised(name, "--rpc", rpc_list(cluster), "-sm", "layer", "-ts", shares)
        assert_identical(split, alone(name))
        assert list(split.plan) == [worker.address for worker in cluster]
        cuts |= {held[0] for held in split.plan.values()}
    assert len(cuts) == n_units


@pytest.mark.parametrize("name", FAMILIES)
def test_batches_and_threads_give_the_same_bits(name):
    assert_identical(quantised(name, "-t", 3, "-ub", 1), alone(name))
    assert_identical(quantised(name, "-t", 2, "-ub", 37), alone(name))


@pytest.mark.parametrize("name", ["deepseek4", "glm5-next", "qwen4exp"])
def test_the_scalar_kernels_give_the_same_bits(name):
    path, env = family_file(name, "q8_0"), {"SHOAL_ISA": "scalar"}
    scalar = answer(path, START, N_TOKENS, "-c", CONTEXT, "-t", 2, env=env)
    assert "scalar" in scalar.log
    assert_identical(scalar, alone(name))


@pytest.mark.parametrize("cache", ["q8_0", "q4_0"])
@pytest.mark.parametrize("name", ["gemma4-e2b", "glm-dsa", "qwen4exp", "deepseek4"])
def test_a_quantised_cache_gives_the_same_bits_in_a_layer_split(cluster, name, cache):
    types = ("-ctk", cache, "-ctv", cache)
    split = ("--rpc", rpc_list(cluster), "-sm", "layer", "-ts", "1,1,1", "-ub", 50)
    assert_identical(quantised(name, *types, *split), alone(name, *types))
    assert not np.array_equal(alone(name, *types).logits, alone(name).logits)
