"""A worker that dies, freezes, is cut off or talks nonsense is named, and the text stays right."""

import re
import signal
import struct
import subprocess
import threading
import time

import pytest
from masters import error_from, local_text, running
from mocks import relay, zmq_server
from namespaces import private_network
from wire import PROTOCOL, Fixed64, Reply, Request, field, pack, unpack
from workers import Worker, rpc_list, workers

CLOSED = "the connection closed"
SILENT = r"silent for 1 s \(--rpc-timeout\)"
FAULTS = {"killed": (signal.SIGKILL, CLOSED), "frozen": (signal.SIGSTOP, SILENT)}
FAULTS["stopped"] = (signal.SIGTERM, CLOSED)


def assert_fails_with_right_text(master, address, cause):
    assert re.search(f"error: .*{address}.*{cause}", master.finish(1))
    text = master.text.removesuffix(b"\n").removesuffix("\ufffd".encode())
    assert local_text(len(text) + 8).startswith(text)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("victim", [0, 1])
def test_a_fault_during_generation(fault, victim):
    number, cause = FAULTS[fault]
    with (
        workers(2, "-d", "CPU", "-t", 1) as cluster,
        running("--rpc", rpc_list(cluster), "--rpc-timeout", 1) as master,
    ):
        master.wait_for_text()
        cluster[victim].process.send_signal(number)
        assert_fails_with_right_text(master, cluster[victim].address, cause)
        cluster[1 - victim].wait_for_log("said goodbye")
        if number == signal.SIGTERM:
            assert cluster[victim].process.wait() == 0


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_a_fault_during_the_upload(fault):
    number, cause = FAULTS[fault]
    sizes = []

    def strike_midway(data):
        sizes.append(len(data))
        if sum(sizes) > 200_000:
            worker.process.send_signal(number)

    with Worker("-d", "CPU", "-t", 1) as worker, relay(worker, strike_midway) as address:
        error = error_from("--rpc", address, "--rpc-timeout", 1)
        worker.kill()
    assert re.search(f"{address}.*{cause}", error)


def test_a_pulled_cable():
    with (
        private_network() as inside,
        Worker("-d", "CPU", "-t", 1, prefix=inside) as worker,
        running("--rpc", worker.address, "--rpc-timeout", 1, prefix=inside) as master,
    ):
        master.wait_for_text()
        subprocess.run([*inside, "ip", "link", "set", "lo", "down"], check=True)
        assert_fails_with_right_text(master, worker.address, SILENT)


def test_a_master_that_was_itself_suspended_does_not_blame_the_worker():
    with (
        Worker("-d", "CPU", "-t", 1) as worker,
        running("--rpc", worker.address, "--rpc-timeout", 1, n_tokens=500) as master,
    ):
        master.wait_for_text()
        master.process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        master.process.send_signal(signal.SIGCONT)
        master.finish(0)
        assert master.text == local_text(500)


def test_a_slow_link_is_not_taken_for_silence():
    has_stalled = threading.Event()

    def stall_the_weights_once(data):
        if len(data) > 4096 and not has_stalled.is_set():
            has_stalled.set()
            time.sleep(2)

    with (
        Worker("-d", "CPU", "-t", 1) as worker,
        relay(worker, stall_the_weights_once) as address,
        running("--rpc", address, "--rpc-timeout", 1, n_tokens=8) as master,
    ):
        master.finish(0)
        assert has_stalled.is_set()
        assert master.text == local_text()


def speed(rate):
    as_double = Fixed64.from_bytes(struct.pack("<d", rate), "little")
    return field(Reply.SPEED, pack(as_double, as_double))


def worker_that_answers_with(reply, kind=Request.RUN):
    def answer(header):
        request = unpack(header)
        if Request.HELLO in request:
            every = 2**64 - 1
            grant = pack(Fixed64(1), Fixed64(2), 1, b"CPU", b"mock", 1, 1 << 32, every, every)
            grant += field(11, kind == Request.OFFER_WEIGHT)
            return [field(Reply.WELCOME, pack(pack(PROTOCOL, b"mock"), grant))]
        if Request.PING in request:
            return [field(Reply.PONG, pack(0))]
        number = pack(request.get(2))
        if kind in request:
            return [number + reply[0], *reply[1:]]
        if Request.MEASURE in request:
            return [number + speed(1e9)]
        return [number + field(Reply.DONE, b"")]

    return zmq_server(answer)


RESULT = field(Reply.RESULT, pack(False, 0, 0, 0))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([b"\xff"], "its reply cannot be read"),
        ([field(Reply.REFUSAL, b"no\x1b[2J")], r"no\?\[2J"),
        ([field(Reply.DONE, b"")], "the wrong kind of reply"),
        ([pack(9999) + RESULT, b"", b""], "a reply that nothing asked for"),
        ([RESULT], "its result cannot be read"),
        ([RESULT, b"odd", b""], "its result cannot be read"),
        ([RESULT, bytes(4), b""], ""),
    ],
    ids=["garbage", "refusal", "wrong kind", "wrong number", "no frames", "ragged", "wrong size"],
)
def test_a_malformed_reply(reply, cause):
    with worker_that_answers_with(reply) as address:
        assert re.search(f"{address}.*{cause}", error_from("--rpc", address))


@pytest.mark.parametrize(
    ("kind", "reply", "cause"),
    [
        (Request.MEASURE, speed(float("nan")), "a speed that cannot be"),
        (Request.MEASURE, speed(-1), "a speed that cannot be"),
        (Request.OFFER_WEIGHT, field(Reply.WANTED, pack(bytes([99]))), "not offered"),
        (Request.OFFER_WEIGHT, field(Reply.WANTED, pack(bytes([0, 0]))), "not offered"),
    ],
    ids=["NaN", "negative", "unknown strip", "a strip twice"],
)
def test_a_malformed_reply_before_the_first_step(kind, reply, cause):
    with worker_that_answers_with([reply], kind) as address:
        assert re.search(f"{address}.*{cause}", error_from("--rpc", address))
