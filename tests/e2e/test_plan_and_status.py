"""`shoal plan`, `shoal status`, and what a master measures and remembers."""

import json
import re
from contextlib import ExitStack

import pytest
from faults import worker_behind_cables
from logits import answer
from masters import ENDLESS, running
from mocks import vacant_port
from models import tiny_model
from programs import shoal
from scripted import chat_model
from serving import Server
from wire import Request, connect, field, pack, refusal
from workers import Worker, rpc_list, wait_until, workers

SCALAR = {"SHOAL_ISA": "scalar"}


def model():
    return tiny_model(layers=12)


def plan(*flags, env=None):
    return json.loads(shoal("plan", "-m", model(), "-t", 1, "--json", *flags, env=env).stdout)


def layers(planned):
    return {n["name"]: n["share"]["layers"]["count"] for n in planned["nodes"] if n["share"]}


def status(*flags, **options):
    return json.loads(shoal("status", "--json", *flags, **options).stdout)


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 1) as started:
        yield started


def test_a_plan_is_what_a_run_does_but_loads_nothing():
    with workers(2, "-t", 1) as cluster:
        flags = ("--rpc", f"{rpc_list(cluster)},local")
        planned = plan(*flags, "--for", "run")
        assert not any("weights:" in node.log() for node in cluster)
        held = answer(model(), "Hello", 1, "-t", 1, *flags).plan
    assert layers(planned) == {name: len(set(units) - {"output"}) for name, units in held.items()}
    for node in planned["nodes"]:
        assert min(node["read_bytes_per_s"], node["multiplies_per_s"], node["free_bytes"]) > 1e6
        assert (node["round_trip_s"] is None) == (node["name"] == "local")
    assert planned["predicted"].pop("tg128_drafts") is None
    assert all(rate["ts"] > 0 for rate in planned["predicted"].values())


@pytest.mark.parametrize(
    "flags", [(), ("-np", 2), ("--pooling", "mean"), ("-sm", "tensor")], ids=str
)
def test_a_plan_is_the_servers_where_memory_is_short(flags):
    with workers(2, "-t", 1, "-m", "12M") as cluster:
        words = ("--rpc", rpc_list(cluster), "-ub", 80, *flags)
        planned = json.loads(shoal("plan", "-m", chat_model(), "-t", 1, "--json", *words).stdout)
        with Server(chat_model(), *words) as server:
            served = server.json("/cluster")

    def sizes(report):
        keys = ("weight_bytes", "kv_bytes", "work_bytes")
        return {n["name"]: [n["share"][key] for key in keys] for n in report["nodes"] if n["share"]}

    assert planned["n_ctx"] == served["n_ctx"] < 32768
    assert sizes(planned) == sizes(served)


def test_a_plan_for_a_run_has_its_context_where_memory_is_short():
    with workers(2, "-t", 1, "-m", "12M") as cluster:
        words = ("-m", chat_model(), "-t", 1, "--rpc", rpc_list(cluster), "-ub", 8)
        planned = json.loads(shoal("plan", "--for", "run", "--json", *words).stdout)
        log = shoal("run", "-p", "Hi", "-n", 1, *words).stderr
    assert f"the context is {planned['n_ctx']} tokens" in log


def test_the_text_names_each_node_and_the_predictions(cluster):
    text = shoal("plan", "-m", model(), "--rpc", rpc_list(cluster), "-sm", "tensor").stdout.decode()
    assert all(text.count(node.address) >= 2 for node in cluster)
    assert "tensor split" in text
    assert len(re.findall(r"[\d.]+ t/s", text)) == 4


def test_speeds_are_remembered_until_asked_afresh(cluster, tmp_path):
    def speeds(*flags):
        nodes = plan("--rpc", rpc_list(cluster), *flags, env={"XDG_CACHE_HOME": str(tmp_path)})
        return [node["read_bytes_per_s"] for node in nodes["nodes"]]

    assert speeds() == speeds() != speeds("--remeasure")
    for file in tmp_path.glob("shoal/*/*"):
        file.write_bytes(file.read_bytes()[:-1])
    assert all(speed > 1e6 for speed in speeds())


def test_a_restarted_worker_is_measured_again_only_if_the_plan_depends_on_it(cluster, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}

    def files_after_a_run(*others):
        with Worker("-t", 1, port=address.rpartition(":")[2]) as worker:
            nodes = rpc_list([worker, *others])
            shoal("run", "-m", model(), "-p", "Hi", "-n", 1, "--rpc", nodes, env=env)
        return {file.name: file.read_bytes() for file in tmp_path.glob("shoal/speeds-v1/*")}

    with vacant_port() as address:
        first = files_after_a_run()
        assert files_after_a_run() == first
        assert not first.items() <= files_after_a_run(cluster[0]).items()


def test_a_master_without_a_cache_folder_still_plans(cluster):
    assert layers(plan("--rpc", rpc_list(cluster), env={"XDG_CACHE_HOME": "", "HOME": ""}))


def test_a_far_slower_node_gets_less_and_auto_leaves_it_out(cluster):
    if "scalar" in plan()["nodes"][0]["device"]:
        pytest.skip("this processor has only the scalar kernels")
    with Worker("-t", 1, env=SCALAR) as slow:
        nodes = ("--rpc", rpc_list([slow, cluster[0]]))
        planned = plan(*nodes)
        assert 0 < layers(planned)[slow.address] < layers(planned)[cluster[0].address]
        alone = answer(model(), "Hello", 1, "--rpc", slow.address)
        assert re.search(r"-sm auto would be about [\d.]+ times as fast, with .* local", alone.log)
        chosen = answer(model(), "Hello", 1, "--rpc", slow.address, "-sm", "auto")
        assert list(chosen.plan) == ["local"]
        assert f"{slow.address} is left out: it would not make the plan faster" in chosen.log


def test_auto_takes_no_shares():
    done = shoal("plan", "-m", model(), "-sm", "auto", "-ts", "1,1", status=2)
    assert "-sm auto chooses the shares itself" in done.stderr


def test_supposed_workers_follow_their_link():
    def predicted(*flags):
        planned = plan("--rpc", "local", "--suppose", 3, "-sm", "tensor", *flags)
        assert list(layers(planned)) == ["local", "supposed-1", "supposed-2", "supposed-3"]
        return planned["predicted"]["tg128"]["ts"]

    assert predicted("--suppose-mbit", 1) < predicted("--suppose-ms", 5) < predicted()


def test_status_shows_memory_cache_and_masters(tmp_path):
    with Worker("-t", 1, "-m", "200M", "--cache-dir", tmp_path) as node:
        (before,) = status("--rpc", f"local,{node.address}")
        with running("--rpc", node.address, n_tokens=ENDLESS) as master:
            master.wait_for_text()
            (during,) = status("--rpc", node.address)
            text = shoal("status", "--rpc", node.address).stdout.decode()
            master.process.terminate()
            master.process.communicate()
        (after,) = status("--rpc", node.address)
    assert before["version"] == shoal("--version").stdout.split()[1].decode()
    assert before["cache"]["bytes"] == 0 < during["cache"]["bytes"]
    idle, busy, left = (report["devices"][0] for report in (before, during, after))
    assert idle["free_bytes"] == idle["limit_bytes"] == left["free_bytes"] == 200 << 20
    (holder,) = busy["masters"]
    assert f"pid {master.process.pid}" in holder["name"] in text
    assert busy["free_bytes"] + holder["bytes"] >= 200 << 20 > busy["free_bytes"]
    assert left["idle_bytes"] > 2 << 20
    assert left["masters"] == []


def test_status_and_a_server_show_the_groups_and_follow_their_links():
    def roles():
        return [
            each["devices"][0]["masters"][0]["role"] for each in status("--rpc", rpc_list(nodes))
        ]

    def links_of_first():
        role = roles()[0] or {"links": []}
        return [(link["kind"], link["peer"], link["is_direct"]) for link in role["links"]]

    with ExitStack() as stack:
        nodes = [stack.enter_context(worker_behind_cables("-t", 1)) for _ in range(4)]
        _, second, third, _ = (node.address for node in nodes)
        flags = ("-sm", "tensor", "--group-size", 2, "-ts", "1,1,1,0")
        server = stack.enter_context(Server(model(), "--rpc", rpc_list(nodes), *flags))
        wait_until(lambda: all(roles()))
        places = [(role["stage"], role["n_stages"], role["group_size"]) for role in roles()]
        assert places == [(0, 2, 2), (0, 2, 2), (1, 2, 1), (None, None, None)]
        assert ("sums", second, True) in links_of_first()
        report = server.json("/cluster")
        assert [node["share"]["stage"] for node in report["nodes"][:3]] == [0, 0, 1]
        assert all(link["is_direct"] for link in report["links"])
        text = shoal("status", "--rpc", rpc_list(nodes)).stdout.decode()
        assert re.search(
            f"as stage 1 of 2, in a tensor group of 2\n +sums with {second}: direct", text
        )
        assert re.search(f"output to {third}: direct", text)
        assert text.count(f"  one answer: {report['bottlenecks'][1]['text']}\n") == 1

        for node in nodes:
            node.to_peers.pull()
            node.to_peers.reset()
        server.json("/completion", {"prompt": "a", "n_predict": 2})
        wait_until(lambda: ("sums", second, False) in links_of_first())
        wait_until(lambda: any(link["cause"] for link in server.json("/cluster")["links"]))


def test_a_role_is_bounded_and_cannot_harm_a_terminal():
    def ping_with(role):
        return master.exchange(pack(master.lease) + field(Request.PING, b"") + field(40, role))

    with Worker("-t", 1) as node, connect(node) as master:
        master.take_lease()
        assert "at most 32" in refusal(ping_with(bytes(40_000)))
        ping_with(b"\xff")
        assert status("--rpc", node.address)[0]["devices"][0]["masters"][0]["role"] is None
        ping_with(pack(b"a\x1b[2J"))
        assert re.search(rb" a[^\x1b]*2J: a spare", shoal("status", "--rpc", node.address).stdout)


def test_status_reports_every_worker_and_fails_if_one_is_down(cluster):
    with vacant_port() as absent:
        found = status("--rpc", f"{absent},{cluster[0].address}", status=1)
    assert [(row["name"], row["up"]) for row in found] == [
        (absent, False),
        (cluster[0].address, True),
    ]
    assert "refused" in found[0]["error"]


def test_status_needs_the_key(tmp_path):
    shoal("keygen", tmp_path)
    with Worker("--key", tmp_path / "worker.key") as node:
        assert "requires a key" in status("--rpc", node.address, status=1)[0]["error"]
        assert status("--rpc", node.address, "--key", tmp_path / "master.key")[0]["up"]


def test_status_needs_workers():
    assert "--rpc" in shoal("status", status=2).stderr


@pytest.mark.parametrize("flag", ["-c", "-t"])
def test_the_limit_that_a_flag_names_is_allowed(flag):
    refusal = shoal("plan", "-m", model(), flag, 2**31, status=2).stderr
    limit = re.search(r"give \S+ to (\d+)", refusal)[1]
    # Each run fails for a later reason, before it takes that many threads or that much memory.
    flags = ("--cpus", "none") if flag == "-t" else ("-t", 1, "-ctk", "f32")
    error = shoal("plan", "-m", tiny_model(layers=64), flag, limit, *flags, status=1).stderr
    assert ("not a list of processors" if flag == "-t" else "needs") in error


@pytest.mark.parametrize("nodes", ["local", ","])
def test_status_fails_for_a_list_without_workers(nodes):
    done = shoal("status", "--json", "--rpc", nodes, status=1)
    assert "lists no worker" in done.stderr
    assert done.stdout == b""


def test_shares_need_a_device_each():
    words = ("plan", "-m", model(), "-t", 1, "-dev", "none", "-ts", 1)
    assert "there are none; give --rpc" in shoal(*words, status=1).stderr
    assert "1 share for 2 devices" in shoal(*words, "--suppose", 2, status=1).stderr


def test_supposed_workers_that_are_too_small_are_not_called_gpus():
    flags = ("-m", model(), "-t", 1, "-dev", "none", "-ctk", "f32", "--suppose", 1)
    sample = json.loads(shoal("plan", *flags, "-c", 4096, "--json").stdout)["nodes"]
    token_bytes = sum(node["share"]["kv_bytes"] for node in sample if node["share"]) / 4096
    n_tokens = int(1.3 * sample[-1]["free_bytes"] / token_bytes)
    if n_tokens > 16_000_000:
        pytest.skip("no context overfills this machine's memory")
    assert "the workers cannot hold" in shoal("plan", *flags, "-c", n_tokens).stderr
