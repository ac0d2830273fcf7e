"""-ctk and -ctv: any pair of types takes its own bytes, and no division of a run changes a bit."""

import functools
import itertools
import json

import numpy as np
import pytest
from logits import answer, assert_identical
from masters import running
from models import model_file, tiny_model
from programs import shoal
from record_oracle import seeded_prompt
from serving import Server
from test_device_support import FEATURES, OPERATIONS, without
from test_drafts import FIXED, NONE
from test_nextn import TEXT, hit_rate, twin
from test_windows import RINGS, complete
from workers import Worker, rpc_list, workers

BITS = {"f32": 32, "f16": 16, "q8_0": 8.5, "q4_0": 4.5}
PAIRS = list(itertools.product(BITS, repeat=2))
SMALL_PAIRS = [("q4_0", "q4_0"), ("q8_0", "q4_0")]
PROMPT = seeded_prompt(0, 251)  # the answer crosses the end of a page and of a span
Q4_0_CACHE, MIXED_CACHE = (OPERATIONS.index("KIND_COUNT") + number for number in (2, 3))


def model(mix="q8_0"):
    """Layer 0 has a window, and layer 1 has none."""
    return tiny_model("gpt-oss", mix, layers=2, window=70, experts=2)


def types(pair):
    return ("-ctk", pair[0], "-ctv", pair[1])


@functools.cache
def alone(pair, mix="q8_0"):
    return answer(model(mix), PROMPT, 8, "-t", 1, "--swa-full", *types(pair))


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 2) as started:
        yield started


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_rings_on_workers_in_small_steps_give_the_bits_of_one_thread(cluster, pair):
    flags = ("--rpc", rpc_list(cluster), "-ts", "1,2", "-ub", 23, *types(pair))
    result = answer(model(), PROMPT, 8, *flags)
    assert list(result.plan) == [worker.address for worker in cluster]
    assert_identical(result, alone(pair))


def test_each_side_is_rounded_as_its_own_flag_says():
    """Each step down in bits makes the error many times as large."""
    exact = alone(("f32", "f32"), "f32").logits[0]
    for side in (slice(None), slice(None, None, -1)):
        errors = [
            np.std(alone((name, "f32")[side], "f32").logits[0] - exact)
            for name in ("f16", "q8_0", "q4_0")
        ]
        assert 0 < 25 * errors[0] < 5 * errors[1] < errors[2] < 0.1 * np.std(exact)


@pytest.mark.parametrize("flag", ["-ctk", "-ctv"])
def test_one_flag_sets_both_types(flag):
    assert_identical(answer(model(), PROMPT, 8, flag, "q4_0"), alone(("q4_0", "q4_0")))


@pytest.mark.parametrize("pair", [*SMALL_PAIRS, ("q4_0", "f32")], ids="-".join)
def test_plan_and_inspect_count_the_true_bytes(pair):
    flags = ("-c", 256, *types(pair))
    layers, kv_heads, head_size = 2, 2, 64
    expected = layers * kv_heads * head_size * 256 * (BITS[pair[0]] + BITS[pair[1]]) / 8
    plan = json.loads(shoal("plan", "-m", model(), "--for", "run", "--json", *flags).stdout)
    assert [node["share"]["kv_bytes"] for node in plan["nodes"]] == [expected]
    memory = json.loads(shoal("inspect", model(), "--json", *flags).stdout)["memory"]
    assert memory["kv_bytes"] == expected
    assert memory["kv_type"] == "/".join(dict.fromkeys(pair)).upper()


@pytest.mark.parametrize("pair", SMALL_PAIRS, ids="-".join)
def test_a_tensor_split_rounds_each_head_as_one_machine_does(cluster, pair):
    """With one layer no sum comes before the cache, so its rounding is the same."""
    path, flags = tiny_model(mix="f32", layers=1), ("-ub", 8, *types(pair))
    nodes = ("-sm", "tensor", "--rpc", rpc_list(cluster), "-ts", "1,1")
    split = answer(path, PROMPT, 2, *flags, *nodes)
    assert "KV heads" in split.log
    np.testing.assert_allclose(split.logits, answer(path, PROMPT, 2, *flags).logits, atol=1e-4)


@pytest.mark.parametrize("pair", SMALL_PAIRS, ids="-".join)
def test_a_reused_prefix_changes_nothing(pair):
    with Server(model(), *RINGS, *types(pair)) as server:
        fresh = complete(server, PROMPT[:230] + "!", cache_prompt=False)
        complete(server, PROMPT, cache_prompt=False)
        choices = complete(server, PROMPT[:230] + "!", n=2)
    for choice in choices:
        assert choice["timings"]["cache_n"] > 200
        assert choice["completion_probabilities"] == fresh["completion_probabilities"]


def test_a_nextn_head_drafts_from_such_a_cache():
    path, flags = model_file(twin()), ("-t", 1, "-c", 512, *types(("q8_0", "q4_0")))
    drafted = answer(path, TEXT, 80, *flags, FIXED, "--spec-type", "draft-mtp", "--draft-max", 2)
    assert_identical(drafted, answer(path, TEXT, 80, *flags, *NONE))
    assert hit_rate(drafted.log) > 0.5


def test_the_cache_is_rebuilt_when_a_worker_is_lost(cluster):
    flags = ("-t", 1, "-c", 512, *types(("q8_0", "q4_0")))
    with Worker("-t", 1) as doomed:
        nodes = ("--rpc", rpc_list([doomed, cluster[0]]), "-ts", "1,1")
        with running("-m", tiny_model(), *flags, *nodes, n_tokens=400) as master:
            with master.held_in_mid_answer():
                doomed.kill()
            assert "going on with" in master.finish(0)
    assert master.text == answer(tiny_model(), "Hello", 400, *flags).text


def test_bench_runs_every_pair():
    flags = ("-p", 0, "-n", 1, "-r", 1, "-t", 1, "-o", "json", "-ctk", "q8_0,q4_0")
    for more, pairs in [
        ((), [("q8_0", "q8_0"), ("q4_0", "q4_0")]),
        (("-ctv", "f16,q4_0"), list(itertools.product(["q8_0", "q4_0"], ["f16", "q4_0"]))),
    ]:
        found = json.loads(shoal("bench", "-m", model(), *flags, *more).stdout)
        assert [(record["type_k"], record["type_v"]) for record in found] == pairs


@pytest.mark.parametrize(
    ("pair", "lack"),
    [
        (("q4_0", "q4_0"), "a q4_0 cache"),
        (("f16", "q8_0"), "keys and values of different types"),
    ],
)
def test_a_node_without_such_caches_is_named_and_left_out(cluster, pair, lack):
    with without(cluster[0], FEATURES, [Q4_0_CACHE, MIXED_CACHE]) as weak:
        result = answer(model(), PROMPT, 8, "--rpc", weak, *types(pair))
    assert_identical(result, alone(pair))
    assert f"{weak} is left out: it lacks the operation attention with {lack}" in result.log
