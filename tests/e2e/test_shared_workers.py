"""A server whose workers other masters hold, living or dead, and whose spares come and go."""

import signal
import socket
import time
from contextlib import ExitStack

import pytest
from faults import cable_to
from programs import shoal
from scripted import chat_model
from serving import ENDLESS, Server
from wire import Reply, Request, connect, hello
from workers import DEADLINE_S, Worker, freeze, rpc_list, wait_until, workers

SMALL = ("-d", "CPU", "-t", 1, "-m", "8M")  # two of them hold only a part of the trained context
ASK = {"prompt": "Hello", "n_predict": 4, "temperature": 0}


@pytest.fixture
def cluster():
    with workers(2, *SMALL) as started:
        yield started


def server_on(nodes, *flags):
    return Server(chat_model(), "--rpc", nodes, "-ub", 8, *flags)


def plan_of(server):
    report = server.json("/cluster")
    shares = {node["name"]: node["share"] for node in report["nodes"] if node["share"]}
    return report["state"], report["n_ctx"], shares


def test_a_killed_server_that_starts_again_has_the_same_plan(cluster):
    with server_on(rpc_list(cluster)) as first:
        plan, text = plan_of(first), first.json("/completion", ASK)["content"]
        assert 4096 < plan[1] < 32768
        assert list(plan[2]) == [worker.address for worker in cluster]
        first.kill()
        with server_on(rpc_list(cluster)) as second:
            assert plan_of(second) == plan
            assert second.json("/completion", ASK)["content"] == text
            assert "is shared" not in second.log()
            assert "going on with" not in second.log()


def test_a_live_server_keeps_its_leases_though_it_is_frozen_or_was_reset(cluster):
    with cable_to(cluster[0]) as cable, server_on(f"{cable.address},{cluster[1].address}") as first:
        plan, n_before = plan_of(first), cable.n_connections
        cable.reset()
        wait_until(lambda: cable.n_connections > n_before)
        first.json("/completion", ASK)
        freeze(first.process)
        for _ in range(2):
            log = shoal("plan", "-m", chat_model(), "-t", 1, "--rpc", rpc_list(cluster)).stderr
            assert log.count(f"(pid {first.process.pid}) at 127.0.0.1 holds") == 2
            time.sleep(0.6)  # in all, longer than a dead master's lease would last
        first.process.send_signal(signal.SIGCONT)
        first.json("/completion", ASK)
        assert plan_of(first) == plan
        assert "lost" not in first.log()


def send_and_await(connection, data, word):
    connection.sendall(data)
    received = b""
    while word not in received:
        piece = connection.recv(4096)
        assert piece, received
        received += piece


def test_a_master_whose_machine_lost_power_loses_its_lease_once_that_is_up_again(cluster):
    """A socket in repair mode closes without a word, and its machine forgets the connection."""
    tcp_repair = 19
    greeting = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER"
    with socket.create_connection(("127.0.0.1", cluster[0].port), DEADLINE_S) as connection:
        send_and_await(connection, greeting + bytes([4, len(ready)]) + ready, b"ROUTER")
        send_and_await(connection, bytes([0, len(hello())]) + hello(), b"CPU")
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, tcp_repair, 1)
        except PermissionError:
            pytest.skip("only root can close a connection without a word")
    assert "ended" not in cluster[0].log()
    cluster[0].wait_for_log("the lease of tester at 127.0.0.1 ended: its connection closed")


@pytest.mark.parametrize("mebibytes", [8, 4], ids=["all", "half"])
def test_a_server_takes_the_memory_that_another_master_leaves(cluster, mebibytes):
    with server_on(rpc_list(cluster)) as alone:
        plan, text = plan_of(alone), alone.json("/completion", ASK)["content"]
    with ExitStack() as stack:
        others = [stack.enter_context(connect(worker)).take_lease() for worker in cluster]
        for other in others:
            assert Reply.DONE in other.ask(Request.ADD_WEIGHT, 1, 0, 0, 256 * mebibytes, 1024)
        server = stack.enter_context(server_on(rpc_list(cluster)))
        assert plan_of(server)[1] != plan[1]
        for other in others:
            other.signal(Request.GOODBYE)
        wait_until(lambda: plan_of(server) == plan, lambda: f"{plan_of(server)}\n{server.log()}")
        assert server.json("/completion", ASK)["content"] == text


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_a_spare_worker_is_watched_and_disturbs_nothing(is_busy):
    def wait_for_up(value):
        name = f'shoal_node_up{{node="{spare.address}"}}'
        wait_until(lambda: server.metric(name) == value, server.log)

    with (
        workers(2, "-t", 1) as (used, spare),
        server_on(rpc_list([used, spare]), "-ts", "1,0") as server,
        ExitStack() as stack,
    ):
        server.json("/completion", ASK)
        if is_busy:
            for _ in range(8):
                stack.enter_context(server.send("/completion", ENDLESS))
            server.wait_for_load(8, 0)
        wait_for_up(1)
        spare.process.terminate()
        wait_for_up(0)
        assert f"lost {spare.address}: the connection closed" in server.log()
        spare.process.wait()
        with Worker("-t", 1, port=spare.port):
            wait_for_up(1)
            assert f"{spare.address} is back" in server.log()
            assert (server.json("/cluster")["n_running"] > 0) == is_busy
            assert server.metric("shoal_recoveries_total") == 0
