"""Which nodes get the layers when they are too many or too small, and what the user is told."""

import json
import re

import pytest
from logits import answer, assert_identical
from masters import running
from models import tiny_model
from programs import shoal
from serving import Server
from workers import Worker, rpc_list, workers

PROMPT = "Hello"
SMALL_STEPS = ("-t", 1, "-ub", 8)  # so that work space is small beside a layer
MIB = {"B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10, "TiB": 2**20}


def model(layers=8, **changes):
    """A layer has 3 MiB of weights and 0.5 KiB of KV cache a token; the output has 1 MiB."""
    return tiny_model("llama", "f32", layers=layers, **changes)


def worker(memory):
    return Worker("-t", 1, "-m", memory)


def run_over(path, cluster, *flags):
    """Also checks that the answer is the local one."""
    actual = answer(path, PROMPT, 4, *SMALL_STEPS, "--rpc", rpc_list(cluster), *flags)
    assert_identical(actual, answer(path, PROMPT, 4, *SMALL_STEPS, "-c", 64))
    return actual


def refusal(path, *flags, status=1):
    done = shoal("run", "-m", path, "-p", PROMPT, "-n", 1, *SMALL_STEPS, *flags, status=status)
    assert done.stdout == b""
    assert "KV cache" not in done.stderr, "it printed a plan, which comes before the weights move"
    return done.stderr


def needs_and_offers(message):
    """In MiB, by node."""
    rows = re.findall(r"(\S+) needs ([\d.]+) (\w+) and offers ([\d.]+) (\w+)", message)
    return {
        name: (float(a) * MIB[a_unit], float(b) * MIB[b_unit])
        for name, a, a_unit, b, b_unit in rows
    }


def context_of(log):
    return int(re.search(r"context of (\d+) tokens", log)[1])


def test_memory_caps_a_share():
    with worker("300M") as large, worker("5M") as small:
        plan = run_over(model(), [small, large], "-c", 64).plan
    assert plan == {small.address: [0], large.address: [*range(1, 8), "output"]}


def test_workers_beyond_the_layers_are_named_and_left_out():
    with workers(5, "-t", 1) as cluster:
        result = run_over(model(layers=2), cluster)
    assert list(result.plan.values()) == [[0], [1], ["output"]]
    left_out = re.findall(r"(\S+) is left out: no layer", result.log)
    assert sorted([*left_out, *result.plan]) == sorted(node.address for node in cluster)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_worker_too_small_for_a_layer_is_named_and_left_out(place):
    with workers(2, "-t", 1) as large, worker("512K") as small:
        result = run_over(model(), [*large[:place], small, *large[place:]])
    assert list(result.plan) == [node.address for node in large]
    assert f"{small.address} is left out: it offers 512 KiB, and one layer needs" in result.log


def test_the_master_runs_it_all_if_no_worker_can_hold_anything():
    with worker("512K") as small:
        result = run_over(model(), [small])
    assert list(result.plan) == ["local"]
    assert f"{small.address} is left out" in result.log


def test_the_master_takes_only_what_the_workers_cannot_hold():
    with worker("8M") as first, worker("9M") as second:
        result = run_over(model(), [first, second], "-c", 64)
    expected = {"local": [0, 1, 2, 3], first.address: [4, 5], second.address: [6, 7, "output"]}
    assert result.plan == expected
    assert "the master takes 4 of its 8 layers" in result.log


def test_the_default_context_is_the_trained_one_if_it_fits():
    with worker("200M") as only:
        assert context_of(run_over(model(), [only]).log) == 32768


@pytest.mark.parametrize("mib", [50, 64, 100])
def test_the_default_context_shrinks_to_what_the_workers_hold(mib):
    with worker(f"{mib}M") as only:
        result = run_over(model(), [only])
    assert list(result.plan) == [only.address]
    tokens_per_mib = 256
    assert (mib - 25 - 3) * tokens_per_mib < context_of(result.log) <= (mib - 25) * tokens_per_mib
    assert "the trained 32768 do not fit" in result.log


def test_a_context_of_0_is_the_trained_one_whatever_it_takes():
    with worker("64M") as only:
        result = run_over(model(), [only], "-c", 0)
    assert context_of(result.log) == 32768
    assert list(result.plan) == ["local", only.address]


@pytest.mark.parametrize("micro_batch", [8, 512])
def test_a_misfit_gives_each_nodes_memory_and_the_largest_context_that_fits(micro_batch):
    with worker("40M") as first, worker("60M") as second:
        flags = ("--rpc", rpc_list([first, second]), "-ts", "4,5", "-ub", micro_batch)
        message = refusal(model(), *flags, "-c", 30000)
        memory = needs_and_offers(message)
        assert {name: offered for name, (_, offered) in memory.items()} == {
            first.address: 40,
            second.address: 60,
        }
        assert all(70 < needed < 85 for needed, _ in memory.values())  # 4 * (3 + 14.7), and work
        fitting = int(re.search(r"-c (\d+) would fit", message)[1])
        assert context_of(answer(model(), PROMPT, 1, *flags, "-c", fitting).log) == fitting
        assert "does not fit" in refusal(model(), *flags, "-c", fitting + 256)


def test_weights_that_do_not_fit_are_not_blamed_on_the_context():
    with worker("4M") as small, worker("100M") as large:
        message = refusal(model(), "--rpc", rpc_list([small, large]), "-ts", "1,1")
    needed, offered = needs_and_offers(message)[small.address]
    assert needed > offered == 4
    assert "no -c would fit: change -ts" in message


@pytest.mark.parametrize("n_workers", [0, 2])
def test_a_context_beyond_every_machine_counts_the_master_too(n_workers):
    path = tiny_model("llama", "q4_0", layers=16, heads=16, kv_heads=16, head_size=128)
    with workers(n_workers, "-t", 1, "-m", "100M") as cluster:
        message = refusal(path, "--rpc", rpc_list(cluster), "-c", 16_000_000, "-ctk", "f32")
    memory = needs_and_offers(message)
    assert set(memory) == ({node.address for node in cluster} or {"local"})
    assert re.search(r"local (needs .* and )?offers", message)
    kv_mib = 16_000_000 * 16 * (2 * 16 * 128 * 4) / 2**20
    assert sum(needed for needed, _ in memory.values()) == pytest.approx(kv_mib, rel=0.02)
    assert re.search(r"-c \d+ would fit", message)


@pytest.mark.parametrize("shares", ["1", "1,1,1,1"])
def test_shares_must_match_the_list(shares):
    with workers(2, "-t", 1) as cluster:
        message = refusal(model(), "--rpc", rpc_list(cluster), "-ts", shares)
    names = [worker.address for worker in cluster] + ["local"] * (shares != "1")
    assert re.search(rf"-ts gives {shares.count('1')} shares? for {len(names)} devices", message)
    assert f"give one for each of {', '.join(names)}" in message


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_a_share_after_the_workers_is_the_masters_as_in_llama_cpp(mode):
    with workers(2, "-t", 1) as cluster:
        flags = ("-sm", mode, "-ts", "1,1,2", "--rpc")
        short = answer(model(), "Hello", 1, *flags, rpc_list(cluster))
        spelt_out = answer(model(), "Hello", 1, *flags, f"{rpc_list(cluster)},local")
    assert list(short.plan) == [cluster[0].address, cluster[1].address, "local"]
    assert short.plan == spelt_out.plan
    assert_identical(short, spelt_out)
    assert f"as with --rpc {rpc_list(cluster)},local" in short.log


def hybrid_plan(memory, *flags):
    """A slot has 0.4 MiB, and a token 1 KiB or less. The server's four sequences want 17 slots."""
    path = tiny_model("qwen35moe", metadata={"qwen35moe.context_length": 1 << 17})
    with worker(memory) as only:
        words = (*SMALL_STEPS, "--rpc", only.address, "-np", 2, "--json", *flags)
        done = shoal("plan", "-m", path, *words)
    plan = json.loads(done.stdout)
    (share,) = (node["share"] for node in plan["nodes"] if node["share"])
    needed = share["weight_bytes"] + share["kv_bytes"] + share["work_bytes"]
    return plan["n_recurrent_slots"], plan["n_ctx"], needed, done.stderr


def test_snapshots_give_way_to_the_context_that_is_asked_for():
    n_slots, _, needed, log = hybrid_plan("200M", "-c", 512)
    assert n_slots == 17
    assert "slots" not in log
    n_slots, n_context, _, log = hybrid_plan(f"{(needed >> 10) - 2048}K", "-c", 512)
    assert 8 < n_slots < 17
    assert n_context == 512
    assert f"there is room for {n_slots} slots of recurrent state, not 17" in log


def test_a_default_context_gives_way_to_snapshots_only_while_it_is_roomy():
    kib = hybrid_plan("200M", "-c", 16384)[2] >> 10
    n_slots, n_context, *_ = hybrid_plan(f"{kib + 2048}K")
    assert n_slots == 17
    assert 16384 < n_context < 32768
    n_slots, n_context, *_ = hybrid_plan(f"{kib - 2048}K")
    assert 8 < n_slots < 17
    assert n_context >= 16384
    n_slots, n_context, *_ = hybrid_plan(f"{kib - 6144}K")
    assert n_slots == 8
    assert 4096 < n_context < 16384


@pytest.mark.parametrize("flags", [("-c", 512), (), ("-c", 512, "-sm", "tensor")], ids=str)
def test_a_server_without_np_computes_as_many_answers_at_once_as_fit(flags):
    def plan(node, *more):
        done = shoal("plan", "-m", path, *flags, "--rpc", node.address, "--json", *more)
        return json.loads(done.stdout), done.stderr

    path = tiny_model("qwen35moe", metadata={"qwen35moe.context_length": 8192})
    flags = (*SMALL_STEPS, *flags)
    with worker("200M") as large:
        roomy, log = plan(large)
        share = plan(large, "-np", 3)[0]["nodes"][-1]["share"]
    assert (roomy["n_parallel"], roomy["n_recurrent_slots"], log) == (8, 53, "")
    needed = share["weight_bytes"] + share["kv_bytes"] + share["work_bytes"]  # with 23 slots
    with worker(f"{needed >> 10}K") as small:
        fitted, log = plan(small)
        assert plan(small, "-np", 8)[0]["n_parallel"] == 8
        with Server(path, *flags, "--rpc", small.address) as server:
            assert server.json("/props")["total_slots"] == fitted["n_parallel"] == 5
            assert len(server.json("/completion", {"prompt": "Hi", "n_predict": 2, "n": 12})) == 12
    assert "computes 5 answers at once (-np), as the recurrent state of 8 does not fit" in log
    assert fitted["n_ctx"] == roomy["n_ctx"]
    assert [node["name"] for node in fitted["nodes"] if node["share"]] == [small.address]


def test_a_refusal_says_when_fewer_answers_at_once_would_fit():
    flags = ("plan", "-m", tiny_model("qwen35moe"), *SMALL_STEPS, "-c", 512, "-np", 32)
    with worker("40M") as small:
        done = shoal(*flags, "--rpc", small.address, "-ts", 1, status=1)
    assert "a smaller -np would fit" in done.stderr


def test_after_a_loss_the_rest_make_do_with_fewer_snapshots():
    path, flags = tiny_model("qwen35moe"), (*SMALL_STEPS, "-c", 512)
    plan = json.loads(shoal("plan", "-m", path, *flags, "--for", "run", "--json").stdout)
    needed = sum(plan["nodes"][0]["share"][f"{part}_bytes"] for part in ("weight", "kv", "work"))
    with worker("100M") as doomed, worker(f"{(needed >> 10) - 2048}K") as small:
        nodes = ("--rpc", rpc_list([doomed, small]))
        with running("-m", path, *flags, *nodes, n_tokens=400) as master:
            with master.held_in_mid_answer():
                doomed.kill()
            log = master.finish(0)
    assert f"going on with {small.address} (layers 0-3 and the output)\n" in log
    assert master.text == answer(path, PROMPT, 400, *flags).text
