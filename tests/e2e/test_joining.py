"""A server whose machines come and go: some are missing at its start, found, or new under load."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from avahi import avahi_lan
from faults import cable_to
from masters import error_from, local_text, model, running
from mocks import vacant_port
from namespaces import without_room
from programs import shoal
from routing import ASK, Router, fill
from serving import ENDLESS, Server
from workers import DEADLINE_S, Worker, freeze, origins, wait_until, workers

ONE_THREAD = ("-d", "CPU", "-t", 1)
NO_WAIT = ("--rpc-wait", 0)
GREEDY = ENDLESS | {"temperature": 0}


@pytest.fixture
def keys(tmp_path):
    shoal("keygen", tmp_path / "ours")
    shoal("keygen", tmp_path / "theirs")
    return tmp_path


def port_of(address):
    return address.rpartition(":")[2]


def states(server, path="/cluster"):
    return {node["name"]: node["state"] for node in server.json(path)["nodes"]}


def wait_for_states(server, expected, path="/cluster"):
    wait_until(lambda: states(server, path) == expected, server.log)


def start_error(*flags, prefix=()):
    words = ("serve", "--port", 0, "-m", model(), "-t", 1, *flags)
    return shoal(*words, status=1, timeout=DEADLINE_S, prefix=prefix).stderr.partition("error: ")[2]


class Answer(threading.Thread):
    """An endless stream, which is read until the block ends."""

    def __init__(self, server):
        super().__init__()
        self.server, self.tokens, self.is_over = server, [], False
        self.connection = server.connect()
        body = json.dumps(GREEDY | {"stream": True, "return_tokens": True})
        self.connection.request("POST", "/completion", body)

    def run(self):
        for line in self.connection.getresponse():
            if self.is_over:
                return
            if line.startswith(b"data: "):
                self.tokens += json.loads(line[6:])["tokens"]

    def wait_for_more(self):
        goal = len(self.tokens) + 20
        wait_until(lambda: len(self.tokens) >= goal, self.server.log)

    def __enter__(self):
        self.start()
        self.wait_for_more()
        return self

    def __exit__(self, *exception):
        self.is_over = True
        self.join(DEADLINE_S)
        self.connection.close()


def assert_undisturbed(tokens):
    with Server(model()) as alone:
        ask = GREEDY | {"n_predict": len(tokens), "return_tokens": True}
        assert tokens == alone.json("/completion", ask)["tokens"]


def test_a_missing_worker_is_named_and_takes_its_place_when_it_appears():
    with (
        vacant_port() as late,
        Worker(*ONE_THREAD) as early,
        Server(model(), "--rpc", f"{late},{early.address}", "-ts", "3,2", *NO_WAIT) as server,
    ):
        assert re.search(f"warning: starting without {late}: .*connection refused", server.log())
        assert states(server) == {late: "missing", early.address: "serving"}
        assert re.search(
            rf'shoal_node_up{{.*"{late}"}} 0', server.request("/metrics").content.decode()
        )
        text = server.json("/completion", ASK)["content"]
        with Worker(*ONE_THREAD, port=port_of(late)):
            server.wait_for_log(f"{late} has joined")
            server.wait_for_log(rf"going on with {late} \(layers 0-2\), {early.address} ")
            assert server.json("/completion", ASK)["content"] == text


def test_a_server_needs_one_node_and_room_and_other_commands_need_all(tmp_path):
    with vacant_port() as vacant, Worker(*ONE_THREAD, "-m", "1M") as small:
        missing = f"{vacant}: no worker after 0 s (--rpc-wait): connection refused"
        assert start_error("--rpc", vacant, *NO_WAIT).startswith(missing)
        flags = ("--rpc", f"{small.address},{vacant}", *NO_WAIT)
        assert error_from(*flags).startswith(missing)
        error = start_error(*flags, prefix=without_room(tmp_path))
        assert error.startswith(missing)
        assert "does not fit in memory" in error


def test_a_wrong_key_is_an_error_at_the_start_and_is_told_later(keys):
    ours, theirs = (("--key", keys / name / "worker.key") for name in ("ours", "theirs"))
    with vacant_port() as late, Worker(*ONE_THREAD, *ours) as early:
        flags = ("--rpc", f"{early.address},{late}", "--key", keys / "ours/master.key", *NO_WAIT)
        with Server(model(), *flags) as server:
            with Worker(*ONE_THREAD, *theirs, port=port_of(late)):
                server.wait_for_log(f"error: cannot take in {late}: .*from different pairs")
                assert re.match(f"{late}: .*from different pairs", start_error(*flags))
            with Worker(*ONE_THREAD, *ours, port=port_of(late)):
                server.wait_for_log(f"{late} has joined")
            assert server.log().count("different pairs") == 1


def test_a_missing_worker_that_is_another_under_a_second_name_counts_once_and_ends_ts():
    with Worker(*ONE_THREAD) as early, vacant_port() as late:
        twin = f"localhost:{port_of(late)}"
        with (
            Server(
                model(), "--rpc", f"{early.address},{late},{twin}", "-ts", "1,1,1", *NO_WAIT
            ) as server,
            Worker(*ONE_THREAD, port=port_of(late)),
        ):
            server.wait_for_log("are the same worker, so it counts once")
            wait_until(lambda: list(states(server).values()) == ["serving"] * 2, server.log)
            assert "warning: -ts is set aside" in server.log()


def test_a_lost_worker_whose_address_comes_to_lead_to_another_ends_ts_and_no_answer():
    with (
        workers(2, *ONE_THREAD) as (kept, lost),
        cable_to(lost) as cable,
        Server(model(), "--rpc", f"{kept.address},{cable.address}", "-ts", "1,1") as server,
    ):
        text = server.json("/completion", ASK)["content"]
        cable.port = kept.port
        cable.reset()
        assert server.json("/completion", ASK)["content"] == text
        server.wait_for_log("-ts is set aside.* 2 for 1 device\n")
        assert "are the same worker, so it counts once" in server.log()


def test_a_router_loads_models_while_a_listed_worker_is_off(tmp_path):
    fill(tmp_path, {"a.gguf": model()})
    with vacant_port() as late, Router("--models-dir", tmp_path, "--rpc", late, *NO_WAIT) as router:
        text = router.text("a")
        assert f"a: warning: starting without {late}" in router.log()
        with Worker(*ONE_THREAD, port=port_of(late)):
            wait_for_states(router, {late: "serving"}, "/cluster?model=a")
            assert router.text("a") == text


def test_a_busy_server_sends_a_newcomer_its_weights_while_it_answers():
    def hold_the_weights(data):
        if len(data) > 4096 and "to send weights ahead" in late.log():
            is_held.set()
            may_pass.wait(DEADLINE_S)

    is_held, may_pass = threading.Event(), threading.Event()
    with (
        Worker(*ONE_THREAD) as early,
        Worker(*ONE_THREAD, "--no-cache") as late,
        cable_to(late, hold_the_weights) as cable,
    ):
        cable.pull()
        flags = ("--rpc", f"{early.address},{cable.address}", "-ts", "1,1", "--rpc-timeout", 1)
        with Server(model(), *flags, "--restore-always") as server, Answer(server) as answer:
            assert re.search(f"starting without {cable.address}: .* was silent", server.log())
            cable.plug()
            wait_until(is_held.is_set, server.log)
            answer.wait_for_more()
            assert "going on with" not in server.log()
            may_pass.set()
            wait_for_states(server, {early.address: "serving", cable.address: "serving"})
            answer.wait_for_more()
            assert "lost" not in server.log()
            assert server.metric("shoal_restored_tokens_total") > 0
        assert origins(late).sent == 0 < sum(origins(late))
    assert_undisturbed(answer.tokens)


def test_a_busy_server_makes_a_group_of_a_lone_node_if_a_tensor_split_was_asked_for():
    with vacant_port() as late, Worker(*ONE_THREAD) as early:
        flags = ("--rpc", f"{early.address},{late}", "-sm", "tensor", "-ts", "1,1", *NO_WAIT)
        with (
            Server(model(), *flags) as server,
            Answer(server) as answer,
            Worker(*ONE_THREAD, port=port_of(late)),
        ):
            server.wait_for_log(rf"going on with {early.address} \(a part of ")
            answer.wait_for_more()


def test_a_newcomer_that_dies_while_it_gets_weights_disturbs_nothing():
    def kill_it(data):
        if len(data) > 4096 and "to send weights ahead" in late.log():
            late.process.kill()

    with workers(2, *ONE_THREAD, "--no-cache") as (early, late), cable_to(late, kill_it) as cable:
        cable.pull()
        flags = ("--rpc", f"{early.address},{cable.address}", "--rpc-timeout", 1)
        with Server(model(), *flags) as server, Answer(server) as answer:
            cable.plug()
            wait_for_states(server, {early.address: "serving", cable.address: "lost"})
            wait_until(lambda: not server.json("/cluster")["move"], server.log)
            answer.wait_for_more()
            assert "going on with" not in server.log()


def test_auto_needs_a_key_and_avahi_and_takes_no_shares(keys):
    def usage_error(*flags):
        return shoal("serve", "-m", model(), "--rpc", "auto", *flags, status=2).stderr

    key = ("--key", keys / "ours/master.key")
    assert "give master.key with --key" in usage_error()
    assert "leave out -ts" in usage_error(*key, "-ts", "1,1")
    for nodes in ("auto", "auto,local"):
        assert re.match("--rpc auto .*Avahi", start_error("--rpc", nodes, *key, *NO_WAIT))
    assert "Avahi" in shoal("status", "--rpc", "auto", *key, status=1).stderr


def test_a_server_finds_its_workers_and_one_more_under_load(keys):
    def worker_on(host, pair="ours"):
        flags = ("-t", 1, "-H", "0.0.0.0", "--key", keys / pair / "worker.key")
        worker = Worker(*flags, port=50052, prefix=host.prefix)
        stack.callback(worker.close)
        return worker

    def serve():
        master.namespace.enter()  # for this thread, and those that it starts
        flags = ("--rpc", "auto", *key, "--rpc-wait", 1)
        with Server(model(), *flags, prefix=master.prefix) as server:
            assert list(states(server).items()) == [(name, "serving") for name in names[:3]]
            with Answer(server) as answer:
                fourth = worker_on(hosts[3])
                wait_for_states(server, dict.fromkeys(names, "serving"))
                answer.wait_for_more()
            fourth.process.terminate()
            server.wait_for_log(f"{names[3]} has left")
            wait_for_states(server, dict.fromkeys(names[:3], "serving"))
            assert other.address not in server.log()
        assert_undisturbed(answer.tokens)

    key = ("--key", keys / "ours/master.key")
    with avahi_lan(6) as (master, other, *hosts), ExitStack() as stack:
        names = [f"{host.address}:50052" for host in hosts]
        started = [worker_on(host) for host in hosts[:3]]
        stranger = worker_on(other, "theirs")
        for worker in (*started, stranger):
            worker.wait_for_log("announced to the LAN")

        with ThreadPoolExecutor(1) as pool:
            pool.submit(serve).result()

        hosts[0].namespace.run("ip address add 10.77.0.99/24 dev eth0")
        freeze(started[2].process)
        flags = (*key, "--rpc-timeout", 1)
        with running("--rpc", "10.77.0.99,auto", *flags, n_tokens=8, prefix=master.prefix) as run:
            words = ("status", "--rpc", f"{names[1]},auto", *flags, "--json")
            status = json.loads(shoal(*words, prefix=master.prefix, status=1).stdout)
            log = run.finish(0)
        assert run.text == local_text()
        assert "found 1 worker\n" in log
        assert names[0] not in log
        assert log.count(f"cannot use the announced worker {names[2]}: ") == 1
        found = sorted((each["name"], each["up"]) for each in status)
        assert found[1:] == [(names[1], True), (names[2], False)]
        assert "master" not in stranger.log()
