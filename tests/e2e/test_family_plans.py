"""Plans for scripts/family_cases count what the nodes are charged, and heed what they can run."""

import json
from contextlib import ExitStack

import pytest
from families import family_file
from family_cases.parts import EXPERT_FFN
from logits import answer, assert_identical
from programs import shoal
from serving import Server
from test_device_support import OPERATIONS, lacking
from workers import Worker, rpc_list, workers

KINDS = ("weight_bytes", "kv_bytes", "work_bytes")


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 1) as started:
        yield started


def planned_shares(name, *flags):
    plan = json.loads(shoal("plan", "-m", family_file(name, "q8_0"), "--json", *flags).stdout)
    return [node["share"] for node in plan["nodes"] if node["share"]]


def total(share):
    return sum(share[kind] for kind in KINDS)


@pytest.mark.parametrize("mode", ["layer", "tensor"])
@pytest.mark.parametrize("name", ["gemma4-e2b", "glm-dsa", "deepseek4"])
def test_a_node_is_charged_what_the_plan_says(cluster, name, mode):
    """Gemma's caches are lent across the cut, by the master in the tensor split."""
    flags = ("-t", 1, "-c", 2048, "-ub", 16, "-np", 2, "--rpc", rpc_list(cluster), "-sm", mode)
    flags += ("-ts", "4,3") if mode == "layer" else ("-ts", "2,1", "-ngl", 3)
    shares = planned_shares(name, *flags)[-2:]
    with Server(family_file(name, "q8_0"), *flags[2:]):
        status = json.loads(shoal("status", "--rpc", rpc_list(cluster), "--json").stdout)
    charged = [worker["devices"][0]["masters"][-1]["bytes"] for worker in status]
    assert charged == [total(share) for share in shares]


def test_only_the_stage_with_a_copy_of_gemmas_cache_needs_room_for_it(cluster):
    flags = ("-t", 1, "-c", 32768, "-ub", 16, "-np", 1, "--spec-type", "none", "-ts", "4,3")
    shares = planned_shares("gemma4-e2b", *flags, "--rpc", rpc_list(cluster))
    slack = shares[1]["kv_bytes"] // 8
    with ExitStack() as stack:
        limits = [f"{(total(share) + slack) >> 10}K" for share in shares]
        tight = [stack.enter_context(Worker("-t", 1, "-m", limit)) for limit in limits]
        assert planned_shares("gemma4-e2b", *flags, "--rpc", rpc_list(tight)) == shares


@pytest.mark.parametrize("name", ["glm-dsa", "glm5-next"])
def test_a_tensor_split_deals_out_experts_although_the_first_layer_is_dense(cluster, name):
    shares = planned_shares(
        name, "-t", 1, "--rpc", rpc_list(cluster), "-sm", "tensor", "-ts", "2,1"
    )
    assert [share["ffn"]["count"] for share in shares] == [8 * EXPERT_FFN, 4 * EXPERT_FFN]


def test_a_device_without_the_newer_operations_is_left_out_and_told_why(cluster):
    model, flags = family_file("deepseek4", "q8_0"), ("-t", 1, "-c", 64)
    with lacking(cluster[0], *OPERATIONS[OPERATIONS.index("STORE") :]) as weak:
        result = answer(model, "Hello", 2, *flags, "--rpc", weak)
    assert_identical(result, answer(model, "Hello", 2, *flags))
    assert list(result.plan) == ["local"]
    lack = "it lacks the operations store, pool, index and row attention"
    assert f"{weak} is left out: {lack}" in result.log
