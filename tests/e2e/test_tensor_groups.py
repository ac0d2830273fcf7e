"""A pipeline of tensor groups computes what one node does, wherever it is cut."""

import json

import numpy as np
import pytest
from families import EXACT, error_of, family_file, references
from family_cases import CASES
from family_cases import PROMPT as FAMILY_PROMPT
from logits import answer, assert_identical
from masters import running
from models import model_file, tiny_model
from programs import shoal
from serving import Server
from test_assistants import pair
from test_drafts import FIXED, NONE, drafts_in
from test_family_serving import complete
from test_nextn import MTP, TEXT, twin
from test_oracle import assert_agrees
from test_saved_state import SMALL, STEM
from test_tensor_split import PROMPT, assert_near_local, over, plan_of
from workers import rpc_list, workers


@pytest.fixture(scope="module")
def cluster():
    with workers(8, "-t", 1) as started:
        yield started


def grouped(cluster, size, shares, **options):
    return (*over(cluster, shares, **options), "--group-size", size)


@pytest.mark.parametrize("name", ["llama-q4_k_m", "qwen35moe-odd-f32"])
def test_three_pairs_agree_with_the_oracle(cluster, name):
    assert_agrees(name, *grouped(cluster, 2, [2, 3, 1, 1, 2, 2]))


@pytest.mark.parametrize("name", ["gemma4-e2b", "glm-dsa"])
def test_lanes_leave_a_group_at_every_cut(cluster, name):
    """The first member of each group has no heads, or else all of them."""
    path, cuts = family_file(name), set()
    n_units = plan_of(path, "-t", 1)[1][0]["layers"]["count"] + 1
    for n_first in range(1, n_units):
        weak = (1, 39) if n_first % 2 else (39, 1)
        shares = [n * share for n in (n_first, n_units - n_first) for share in weak]
        ours = answer(path, FAMILY_PROMPT, 1, *EXACT, *grouped(cluster, 2, shares))
        cuts.add(ours.plan[cluster[2].address][0])
        assert np.abs(ours.logits[0] - references(name)[0]).max() <= CASES[name].bound
    assert len(cuts) == n_units - 1


@pytest.mark.parametrize("name", ["gemma4-moe", "minimax-m2", "qwen4exp", "deepseek4"])
def test_a_family_runs_in_a_wide_group_and_a_narrow_one(cluster, name):
    flags = grouped(cluster, 6, [1] * 6 + [2, 2])
    assert error_of(name, family_file(name), *flags) <= CASES[name].bound


@pytest.mark.parametrize("arch", ["gpt-oss", "qwen35", "phi3"])
def test_members_repeat_a_kv_head_and_divide_its_queries(cluster, arch):
    path, flags = tiny_model(arch, "f32", heads=6, kv_heads=2), over(cluster, [1] * 4)
    _, held = plan_of(path, *flags)
    assert [tuple(share["kv_heads"].values()) for share in held] == [(0, 1)] * 2 + [(1, 1)] * 2
    assert [tuple(share["queries"].values()) for share in held] == [(0, 2), (2, 1)] * 2
    split = answer(path, PROMPT, 4, *EXACT, *flags)
    np.testing.assert_allclose(split.logits, answer(path, PROMPT, 4, *EXACT).logits, atol=1e-3)


def test_whole_nodes_may_come_before_and_after_groups(cluster):
    flags = (*grouped(cluster, 2, [1, 1, 1, 1, 2]), "-ngl", 4)
    plan = assert_near_local(tiny_model("llama", "f32"), *flags).plan
    assert list(plan.values()) == [[0], [1], [1], [2, 3], [2, 3], ["output"]]


def test_groups_of_one_are_a_layer_split(cluster):
    path = tiny_model()
    actual = answer(path, PROMPT, 4, *grouped(cluster, 1, [1, 1, 1]))
    assert_identical(actual, answer(path, PROMPT, 4))
    assert len(actual.plan) == 3


@pytest.mark.parametrize("mode", ["layer", "auto"])
def test_only_a_tensor_split_takes_a_group_size(mode):
    done = shoal("plan", "-m", tiny_model(), "-sm", mode, "--group-size", 2, status=2)
    assert "give -sm tensor with it" in done.stderr


def test_a_nextn_head_drafts_on_the_last_group(cluster):
    model, flags = model_file(twin("qwen35moe")), (*grouped(cluster, 4, [1] * 8), "-c", 512)
    drafted = answer(model, TEXT, 40, *flags, FIXED, *MTP)
    assert_identical(drafted, answer(model, TEXT, 40, *flags, *NONE))
    n_right, n_run = drafts_in(drafted.log)
    assert n_right > 25 and n_right > 0.8 * n_run


def test_an_assistant_reads_the_caches_that_a_group_repeats(cluster):
    model, head = pair("gemma4-e2b", "f32")
    flags, split = ("-t", 1, "-c", 256, *EXACT, FIXED, "-md", head), over(cluster, [1] * 6)
    assert all(share["queries"] for share in plan_of(model, *split)[1])
    n_right, n_run = drafts_in(answer(model, TEXT, 30, *flags, *split).log)
    assert n_right > 0
    assert (n_right, n_run) == drafts_in(answer(model, TEXT, 30, *flags).log)


def test_saved_state_returns_to_every_member_that_repeats_a_head(cluster, tmp_path):
    flags = (tiny_model(heads=8, kv_heads=2), *SMALL, "--slot-save-path", tmp_path)
    flags += grouped(cluster, 4, [1] * 8)
    with Server(*flags) as server:
        _, odds = complete(server, STEM)
    with Server(*flags) as server:
        assert complete(server, STEM) == (len(STEM) // 64 * 64, odds)


def test_after_a_loss_the_other_group_keeps_its_layers():
    flags = ("-sm", "tensor", "--group-size", 2, "-ts", "1,1,1,1")
    with (
        workers(4, "-t", 1) as cluster,
        running("--rpc", rpc_list(cluster), *flags, n_tokens=300) as master,
    ):
        with master.held_in_mid_answer():
            cluster[0].kill()
        log = master.finish(0)
    last = [f"{worker.address} (a part of layer 3 and the output)" for worker in cluster[2:]]
    assert f"going on with {cluster[1].address} (layers 0-2), {', '.join(last)}" in log


def test_a_plan_shows_its_groups_its_drafts_and_its_bottleneck():
    path = tiny_model()
    flags = ("plan", "-m", path, "-t", 1, "-md", path, "--suppose", 5, "--suppose-ms", 20)
    flags += ("-sm", "tensor", "--group-size", 2, "-ts", "1,1,1,1,1")
    planned = json.loads(shoal(*flags, "--json").stdout)
    assert planned["groups"] == [2, 2, 1]
    assert [node["share"]["stage"] for node in planned["nodes"][1:]] == [0, 0, 1, 1, 2]
    plain, drafted = planned["predicted"]["tg128"], planned["predicted"]["tg128_drafts"]
    assert drafted["ts"] > 2 * plain["ts"]
    assert plain["bottleneck"]["kind"] == "hand_off"
    text = shoal(*flags, "--suppose-hits", 0.5).stdout.decode()
    assert "tensor split in 3 stages" in text
    assert "if 50% of drafts are right" in text
    assert f"limited by {plain['bottleneck']['text']}" in text
    relayed = json.loads(shoal(*flags, "--json", "--no-links").stdout)["predicted"]["tg128"]
    assert relayed["ts"] < 0.8 * plain["ts"]
