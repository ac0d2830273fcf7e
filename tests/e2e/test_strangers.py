"""Those without the key can make a worker hold only a little, and cannot keep its master out."""

import re
import select
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from masters import assert_answers, running
from programs import SANITIZER, shoal
from wire import PART_BYTES, hello
from workers import DEADLINE_S, Worker, wait_until

MAX_STRANGERS = 128
GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x01CURVE").ljust(64, b"\0")
MORE, LONG, COMMAND = 1, 2, 4


@pytest.fixture
def worker(tmp_path):
    shoal("keygen", tmp_path)
    with Worker("-d", "CPU", "-t", 1, "--key", tmp_path / "worker.key") as started:
        started.flags = ("--rpc", started.address, "--key", tmp_path / "master.key")
        yield started


def dial(worker, data, source="127.0.0.1"):
    connection = socket.create_connection(("127.0.0.1", worker.port), DEADLINE_S, (source, 0))
    with suppress(ConnectionError):
        connection.sendall(data)
    return connection


def frame_head(flags, size):
    return struct.pack(">BQ", flags | LONG, size)


def is_closed(connection):
    poller = select.poll()
    poller.register(connection, select.POLLRDHUP)
    return bool(poller.poll(0))


def peak_bytes(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


@pytest.mark.parametrize(
    "data",
    [
        frame_head(COMMAND, 1 << 30),
        frame_head(0, 2 * PART_BYTES),
        (frame_head(MORE, 1000) + bytes(1000)) * 2,
    ],
    ids=["huge", "over a part", "many parts"],
)
def test_a_connection_that_announces_more_than_a_part_is_closed(worker, data):
    with dial(worker, GREETING + data) as connection:
        wait_until(lambda: is_closed(connection), timeout=10)


def test_a_flood_is_bounded_and_a_master_works_through_it(worker):
    unfinished = GREETING + frame_head(COMMAND, PART_BYTES) + bytes(PART_BYTES - 1)
    with ExitStack() as stack, running(*worker.flags) as master:
        with master.held_in_mid_answer():
            before = peak_bytes(worker)
            flood = [stack.enter_context(dial(worker, unfinished)) for _ in range(600)]
            wait_until(lambda: sum(map(is_closed, flood)) >= 600 - MAX_STRANGERS, timeout=10)
            assert SANITIZER or peak_bytes(worker) - before < 40 << 20
        assert "lost" not in master.finish_undisturbed()
        assert "lost" not in assert_answers(*worker.flags)


def test_a_flood_pushes_out_only_its_own_hosts_connections(worker):
    with ExitStack() as stack, dial(worker, GREETING) as slow:
        flood = [stack.enter_context(dial(worker, GREETING, "127.0.0.2")) for _ in range(200)]
        wait_until(lambda: sum(map(is_closed, flood)) == 201 - MAX_STRANGERS, timeout=10)
        assert not is_closed(slow)


def test_a_web_pages_request_cannot_pass_for_a_master_without_a_key():
    """ZeroMQ's first wire format would read the P as the length of the sender's name."""
    head = b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n".ljust(1 + ord("P"))
    body = bytes([1 + len(hello()), 0]) + hello()
    with Worker() as plain, dial(plain, head + body) as connection:
        wait_until(lambda: is_closed(connection), plain.log, timeout=10)
        assert "took a lease" not in plain.log()
