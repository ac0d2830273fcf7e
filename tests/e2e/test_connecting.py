"""How a master finds its workers, and what it says when something else is there."""

import http.server
import re
import signal
import subprocess

import pytest
import zmq
from masters import ENDLESS, arguments, assert_answers, error_from, local_text, running
from mocks import tcp_server, vacant_port, zmq_server
from models import tiny_model
from namespaces import private_network
from programs import shoal
from wire import PROTOCOL, Reply, Request, connect, field, pack
from workers import Worker, workers


@pytest.fixture(scope="module")
def pair():
    with workers(2, "-d", "CPU", "-t", 1) as cluster:
        yield cluster


@pytest.mark.parametrize("form", ["{}, {},", "{} {}", "tcp://{},tcp://{}"])
def test_a_list_works_however_it_is_written(pair, form):
    before = [worker.log().count("said goodbye") for worker in pair]
    assert_answers("--rpc", form.format(*(worker.address for worker in pair)))
    assert [worker.log().count("said goodbye") - 1 for worker in pair] == before


def test_tensors_of_many_chunks_and_more_than_the_credit_arrive_whole(pair, tmp_path):
    large = tiny_model("llama", "q8_0", layers=1, ffn=32768 + 32)
    assert large.stat().st_size > 24 << 20
    for name, flags in (("local", []), ("remote", ["--rpc", pair[0].address])):
        shoal(*arguments("-m", large, "--logits-out", tmp_path / f"{name}.npy", *flags))
    assert (tmp_path / "remote.npy").read_bytes() == (tmp_path / "local.npy").read_bytes()


def test_shoal_rpc_stands_in_for_the_flag(pair):
    assert pair[0].address in assert_answers(env={"SHOAL_RPC": pair[0].address})


@pytest.mark.parametrize(("host", "item"), [("127.0.0.1", "localhost"), ("::1", "[::1]")])
def test_an_address_needs_no_port(host, item):
    with (
        private_network() as inside,
        Worker("-d", "CPU", "-H", host, port=50052, prefix=inside),
        running("--rpc", item, n_tokens=8, prefix=inside) as master,
    ):
        assert f"{item}:50052" in master.finish(0)
        assert master.text == local_text()


def test_a_name_that_does_not_resolve_is_named():
    flags = ("--rpc", "nowhere.invalid:7", "--rpc-wait", 0)
    with private_network() as inside, running(*flags, prefix=inside) as master:
        assert re.search("nowhere.invalid:7: .*cannot resolve the name", master.finish(1))


def test_a_worker_listed_under_two_names_is_an_error(pair):
    first, second = pair[0].address, f"localhost:{pair[0].port}"
    assert f"{first} and {second} are the same worker" in error_from("--rpc", f"{first},{second}")


def wait_until_waiting(master, address):
    assert any(f"waiting for {address}".encode() in line for line in master.process.stderr)


def test_a_late_worker_is_waited_for_by_name():
    with vacant_port() as address, running("--rpc", address, n_tokens=8) as master:
        wait_until_waiting(master, address)
        with Worker("-d", "CPU", port=address.partition(":")[2]):
            master.finish(0)
        assert master.text == local_text()


def test_ctrl_c_ends_the_wait():
    with vacant_port() as address, running("--rpc", address, "--rpc-wait", 600) as master:
        wait_until_waiting(master, address)
        master.process.send_signal(signal.SIGINT)
        assert "error" not in master.finish(130)


def test_every_absent_worker_is_named_and_no_other(pair):
    with vacant_port() as first, vacant_port() as second:
        error = error_from("--rpc", f"{first},{pair[0].address},{second}", "--rpc-wait", 0.3)
    for address in (first, second):
        assert f"{address}: no worker after 0.3 s (--rpc-wait): connection refused" in error
    assert pair[0].address not in error


def test_a_waiting_master_does_not_connect_to_itself():
    narrow = "echo 50052 50053 > /proc/sys/net/ipv4/ip_local_port_range"
    with private_network() as inside:
        if subprocess.run([*inside, "sh", "-c", narrow]).returncode != 0:
            pytest.skip("the range of local ports cannot be set")
        with running("--rpc", "127.0.0.1", "--rpc-wait", 0.3, prefix=inside) as master:
            assert "connection refused" in master.finish(1)
        with Worker(port=50052, prefix=inside) as worker:
            assert worker.port == 50052


def test_a_frozen_worker_is_not_quietly_left_out(pair):
    with Worker() as frozen:
        frozen.process.send_signal(signal.SIGSTOP)
        error = error_from("--rpc", f"{pair[0].address},{frozen.address}", "--rpc-timeout", 1)
    assert f"{frozen.address}: it accepts a connection but was silent for 1 s" in error


def llama_cpp_rpc_server(connection, *_):
    """It reads a command byte, and hangs up unless that is its own hello."""
    connection.recv(1)


def ssh_server(connection, *_):
    connection.sendall(b"SSH-2.0-OpenSSH_9.2\r\n")
    connection.recv(64)


@pytest.mark.parametrize(
    ("handler", "text"),
    [
        (llama_cpp_rpc_server, "llama.cpp's rpc-server"),
        (http.server.BaseHTTPRequestHandler, "this is a web server"),
        (ssh_server, "this is some other service"),
    ],
)
def test_another_server_on_the_port_is_recognised_without_waiting(handler, text):
    with tcp_server(handler) as address:
        error = error_from("--rpc", address, "--rpc-wait", 600, "--rpc-timeout", 600)
    assert error.startswith(f"{address}: ")
    assert text in error


@pytest.mark.parametrize(
    ("kind", "frames", "text"),
    [
        (zmq.PULL, None, "some other ZeroMQ service"),
        (zmq.ROUTER, None, "no answer to a hello in 1 s"),
        (zmq.ROUTER, [b"World"], "it is not a Shoal worker"),
        (
            zmq.ROUTER,
            [field(Reply.WELCOME, pack(pack(PROTOCOL, b"0.1.0")))],
            "its welcome is malformed",
        ),
        (
            zmq.ROUTER,
            [field(Reply.WELCOME, pack(pack(9, b"9.8.7")))],
            rf"Shoal 9\.8\.7 with protocol 9, but this master is Shoal \S+ with .* {PROTOCOL}",
        ),
    ],
    ids=["other socket", "silent", "other service", "no grant", "other version"],
)
def test_a_hello_that_goes_wrong_is_explained(kind, frames, text):
    with zmq_server(lambda _: frames, kind) as address:
        assert re.match(f"{address}: .*{text}", error_from("--rpc", address, "--rpc-timeout", 1))


def test_status_takes_a_worker_of_another_protocol_for_down():
    with zmq_server(lambda _: [field(Reply.STATUS, pack(pack(4, b"0.1.0")))]) as address:
        text = shoal("status", "--rpc", address, status=1).stdout.decode()
    assert "down: the worker is Shoal 0.1.0 with protocol 4, but this master is" in text


def test_a_second_master_is_served_beside_the_first(pair):
    with running("--rpc", pair[0].address, n_tokens=ENDLESS) as first:
        first.wait_for_text()
        log = assert_answers("--rpc", pair[0].address)
        assert re.search(rf"is shared: .*\(pid {first.process.pid}\) at 127.0.0.1 holds", log)
        first.process.send_signal(signal.SIGINT)
        first.finish(130)
    pair[0].wait_for_log(rf"\(pid {first.process.pid}\) at 127.0.0.1 ended: it said goodbye")


def test_a_second_master_without_room_is_told_who_holds_it():
    with Worker("-d", "CPU", "-m", "64M") as worker, connect(worker) as first:
        first.take_lease(name="alpha").ask(Request.ADD_WEIGHT, 1, 0, 0, 1 << 14, 1 << 10)
        log = assert_answers("--rpc", worker.address)
        assert f"{worker.address} is shared: alpha at 127.0.0.1 holds 64" in log
