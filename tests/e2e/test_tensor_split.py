"""-sm tensor gives logits within the oracle's bound, however the layers are cut."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
from logits import answer, assert_identical
from models import model_file, tiny_model
from oracle_cases import CASES, build
from programs import shoal
from test_oracle import RECORDS, assert_agrees
from workers import Worker, rpc_list, workers

TENSOR = ("-sm", "tensor")
PROMPT = RECORDS["llama-q4_k_m"]["prompt"]


@pytest.fixture(scope="module")
def cluster():
    with workers(8, "-t", 1) as started:
        yield started


def over(cluster, shares, *, local=False):
    """Shares by hand keep timings out of the result."""
    nodes = ["local"] * local + [node.address for node in cluster[: len(shares) - local]]
    return (*TENSOR, "--rpc", ",".join(nodes), "-ts", ",".join(map(str, shares)))


def plan_of(path, *flags):
    plan = json.loads(shoal("plan", "-m", path, "--json", *flags).stdout)
    return plan["split_mode"], [node["share"] for node in plan["nodes"] if node["share"]]


@pytest.mark.parametrize("name", CASES)
def test_every_model_agrees_with_the_oracle(cluster, name):
    assert_agrees(name, *over(cluster, [2, 3], local=True))


@pytest.mark.parametrize("name", ["llama-q4_k_m", "qwen2-bf16", "qwen3-q4_k_m"])
@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("shares", [[1, 1], [1, 9], [3, 1, 2], [1] * 5, [1] * 8], ids=str)
def test_any_number_of_nodes(cluster, name, shares, local):
    flags = over(cluster, shares, local=local)
    mode, held = plan_of(model_file(build(CASES[name])), *flags)
    assert (mode, len(held)) == ("tensor", len(shares))
    assert_agrees(name, *flags)


@pytest.mark.parametrize("name", ["qwen35moe-odd-f32", "qwen3next-odd-q4_k_m"])
@pytest.mark.parametrize("shares", [[1, 9], [1] * 3, [1] * 5], ids=str)
def test_a_hybrid_over_fewer_or_more_nodes_than_key_heads(cluster, name, shares):
    assert_agrees(name, *over(cluster, shares), "-ub", 7)


def test_measured_shares(cluster):
    assert_agrees("llama-f32", *TENSOR, "--rpc", f"local,{rpc_list(cluster[:2])}")


@pytest.mark.parametrize("shares", [[1, 2], [1, 2, 1]], ids=str)
def test_the_bits_depend_only_on_the_shares(cluster, shares):
    path = tiny_model()
    expected = answer(path, PROMPT, 8, *over(cluster, shares))
    assert_identical(answer(path, PROMPT, 8, *over(cluster, shares, local=True)), expected)
    assert_identical(answer(path, PROMPT, 8, *over(cluster[3:], shares), "-ub", 5), expected)


@pytest.mark.parametrize(
    "sampling",
    [
        "--temp 0",
        "--temp 1 --top-k 500 --top-p 0.9 --min-p 0",
        "--temp 1 --top-k 5 --presence-penalty -2",  # lifts tokens from outside the top k
    ],
)
def test_merged_top_logits_give_the_text_of_all(cluster, tmp_path, sampling):
    run = ("run", "-m", tiny_model(), "-p", PROMPT, "-n", 48, "--ignore-eos", "-s", 7)
    run += (*sampling.split(), *over(cluster, [1, 5, 2]))
    assert shoal(*run).stdout == shoal(*run, "--logits-out", tmp_path / "all.npy").stdout


def assert_near_local(path, *flags):
    """Without rounding to int8, only the order of the sums differs."""
    both = ("-ub", 8, "-ctk", "f32")
    actual, expected = answer(path, PROMPT, 4, *both, *flags), answer(path, PROMPT, 4, *both)
    np.testing.assert_allclose(actual.logits, expected.logits, atol=1e-4 * expected.logits.std())
    return actual


def test_sizes_that_nothing_divides(cluster):
    path = tiny_model("llama", "f32", width=200, ffn=333, vocab=499, heads=6, kv_heads=3)
    assert_near_local(path, *over(cluster, [1, 1]))
    assert_near_local(path, *over(cluster, [5, 1, 3, 1, 2, 1, 1]))


def test_the_master_keeps_layers_in_front_of_the_split(cluster):
    result = assert_near_local(tiny_model("llama", "f32"), *over(cluster, [1, 1]), "-ngl", 3)
    shared = [2, 3, "output"]
    assert result.plan == {"local": [0, 1], **{node.address: shared for node in cluster[:2]}}


@pytest.mark.parametrize(("limits", "n_kept"), [((9, 9, 12), 0), ((4, 20, 6), 0), ((6, 9), 4)])
def test_a_model_larger_than_any_node_keeps_within_their_memory(limits, n_kept):
    path = tiny_model("llama", "f32", layers=8)  # 25 MiB
    with ExitStack() as stack:
        cluster = [stack.enter_context(Worker("-t", 1, "-m", limit)) for limit in limits]
        flags = (*TENSOR, "--rpc", rpc_list(cluster), "-c", 256)
        result = assert_near_local(path, *flags)
        planned = shoal("plan", "-m", path, "--json", "-ub", 8, "-ctk", "f32", *flags).stdout
    for node, limit in zip(json.loads(planned)["nodes"][1:], limits, strict=True):
        assert sum(node["share"][f"{use}_bytes"] for use in ("weight", "kv", "work")) <= limit << 20
    assert len(result.plan.get("local", [])) == n_kept
    assert all(node.address in result.plan for node in cluster)


def test_one_node_needs_no_sums(cluster):
    path = tiny_model()
    actual = answer(path, PROMPT, 4, *TENSOR, "--rpc", cluster[0].address)
    assert_identical(actual, answer(path, PROMPT, 4))


def test_several_sequences(cluster):
    flags = ("-p", 20, "-n", 6, "-np", 5, "-r", 1, "--no-local", "-o", "json")
    records = json.loads(shoal("bench", "-m", tiny_model(), *flags, *over(cluster, [1] * 3)).stdout)
    assert [(row["split_mode"], row["errors"]) for row in records] == [("tensor", 0)] * 2


@pytest.mark.parametrize("name", ["mixtral-f16", "gpt-oss-f16", "qwen3moe-odd-rows"])
def test_nodes_hold_whole_experts(cluster, name):
    model, flags = build(CASES[name]), over(cluster, [1] * 5)
    n_experts, n_rows, _ = model.tensors["blk.0.ffn_up_exps.weight"].dims
    counts = [share["ffn"]["count"] / n_rows for share in plan_of(model_file(model), *flags)[1]]
    assert sum(map(int, counts)) == n_experts
    assert len(counts) == min(n_experts, 5)
    assert_agrees(name, *flags)


@pytest.mark.parametrize("arch", ["qwen35moe", "qwen3next"])
def test_a_node_without_kv_heads_still_gets_recurrent_heads(cluster, arch):
    path, flags = tiny_model(arch, "f32", kv_heads=2, key_heads=4), over(cluster, [1, 1, 1])
    _, held = plan_of(path, *flags)
    assert [share["kv_heads"]["count"] for share in held] == [1, 1, 0]
    assert [tuple(share["recurrent_heads"].values()) for share in held] == [(0, 2), (2, 1), (3, 1)]
    split = answer(path, PROMPT, 4, "-ctk", "f32", *flags)
    assert "KV heads  recurrent heads   FFN  device" in split.log
    alone = answer(path, PROMPT, 4, "-ctk", "f32")
    np.testing.assert_allclose(split.logits, alone.logits, atol=1e-3)
