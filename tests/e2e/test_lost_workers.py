"""A worker that dies, freezes, sticks or is cut off is named, and the answer goes on without it."""

import re
import signal
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest
from faults import cable_to, stuck
from masters import assert_answers, error_from, running
from namespaces import private_network
from wire import Reply, Request, connect, unpack
from workers import Worker, rpc_list, wait_until, workers

CLOSED = "the connection closed"
SILENT = r"silent for 1 s \(--rpc-timeout\)"
FAULTS = {"killed": (signal.SIGKILL, CLOSED), "frozen": (signal.SIGSTOP, SILENT)}
FAULTS["stopped"] = (signal.SIGTERM, CLOSED)
ONE_THREAD = ("-d", "CPU", "-t", 1)


def assert_goes_on(master, address, cause):
    log = master.finish_undisturbed()
    assert re.search(f"lost {address}: .*{cause}.*\ngoing on with ", log), log
    return log


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("victim", [0, 1])
def test_a_fault_during_generation(fault, victim):
    number, cause = FAULTS[fault]
    with (
        workers(2, *ONE_THREAD) as cluster,
        running("--rpc", rpc_list(cluster), "--rpc-timeout", 1) as master,
    ):
        with master.held_in_mid_answer():
            cluster[victim].process.send_signal(number)
        log = assert_goes_on(master, cluster[victim].address, cause)
        assert f"going on with {cluster[1 - victim].address} (layers 0-3 and the output)" in log
        cluster[1 - victim].wait_for_log("said goodbye")
        if number == signal.SIGTERM:
            assert cluster[victim].process.wait() == 0


@pytest.mark.parametrize("fault", ["killed", "frozen"])
@pytest.mark.parametrize("n_bytes", [10_000, 1_500_000], ids=["measuring", "loading"])
def test_a_fault_before_the_first_step(fault, n_bytes):
    number, cause = FAULTS[fault]

    def strike_midway(_):
        if cable.n_bytes > n_bytes:
            worker.process.send_signal(number)

    with Worker(*ONE_THREAD, "--no-cache") as worker, cable_to(worker, strike_midway) as cable:
        log = assert_answers("--rpc", cable.address, "--rpc-timeout", 1)
        worker.kill()
    assert re.search(f"lost {cable.address}.*{cause}", log)


def test_a_pulled_cable():
    with (
        private_network() as inside,
        Worker(*ONE_THREAD, prefix=inside) as worker,
        running("--rpc", worker.address, "--rpc-timeout", 1, prefix=inside) as master,
    ):
        with master.held_in_mid_answer():
            subprocess.run([*inside, "ip", "link", "set", "lo", "down"], check=True)
        assert_goes_on(master, worker.address, SILENT)


def test_a_worker_whose_compute_is_stuck():
    with (
        Worker(*ONE_THREAD) as worker,
        running("--rpc", worker.address, "--rpc-timeout", 1) as master,
        ExitStack() as fault,
    ):
        with master.held_in_mid_answer():
            time.sleep(0.2)  # halted in mid-reply, it would hold up the pings too
            fault.enter_context(stuck(worker))
        log = assert_goes_on(master, worker.address, "its compute is stuck")
    assert log.count("lost") == 1


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_connections_that_are_reset_cost_no_node(mode):
    def reset_now_and_then(_):
        # What is sent again can bring on the next reset, and a ninth in a row loses the worker.
        if cable.n_bytes > next_reset[-1] and len(next_reset) <= 8:
            next_reset.append(cable.n_bytes + 700_000)
            cable.reset(slice(None) if len(next_reset) % 3 == 0 else slice(-1, None))

    next_reset = [300_000]
    with Worker(*ONE_THREAD, "--no-cache") as worker, cable_to(worker, reset_now_and_then) as cable:
        answers = []
        for address in (cable.address, worker.address):
            flags = ["--rpc", f"local,{address}", "-sm", mode, "-ts", "1,1"]
            with running(*flags, n_tokens=1000) as master:
                assert "lost" not in master.finish(0)
                answers.append(master.text)
    assert len(next_reset) > 4
    assert answers[0] == answers[1]


def test_a_connection_that_goes_quiet_while_pings_pass_is_replaced():
    def swallow_once(data):
        if len(data) > 4096 and not has_swallowed.is_set():
            has_swallowed.set()
            is_over.wait(60)

    has_swallowed, is_over = threading.Event(), threading.Event()
    with Worker(*ONE_THREAD) as worker, cable_to(worker, swallow_once) as cable:
        log = assert_answers("--rpc", cable.address, "--rpc-timeout", 0.5)
        is_over.set()
    assert cable.n_connections > 3
    assert "lost" not in log


def test_a_stuck_worker_is_refused_at_the_start_and_still_ends_when_told():
    with Worker(*ONE_THREAD) as worker, connect(worker) as other, stuck(worker):
        other.socket.send_multipart([other.take_lease().header(Request.ECHO), b""])
        wait_until(lambda: unpack(other.signal(Request.PING)[Reply.PONG])[1] > 500)
        assert "its compute is stuck" in error_from("--rpc", worker.address, "--rpc-timeout", 0.5)
        worker.wait_for_log("said goodbye")
        worker.address = None  # so that its status is not checked
        worker.process.terminate()
        worker.wait_for_log("a device is stuck")


def test_a_master_that_was_itself_suspended_does_not_blame_the_worker():
    with (
        Worker(*ONE_THREAD) as worker,
        running("--rpc", worker.address, "--rpc-timeout", 1) as master,
    ):
        with master.held_in_mid_answer():
            time.sleep(1.5)
        assert "lost" not in master.finish_undisturbed()


def test_a_slow_link_is_not_taken_for_silence():
    has_stalled = threading.Event()

    def stall_the_weights_once(data):
        if len(data) > 4096 and not has_stalled.is_set():
            has_stalled.set()
            time.sleep(2)

    with Worker(*ONE_THREAD) as worker, cable_to(worker, stall_the_weights_once) as cable:
        assert "lost" not in assert_answers("--rpc", cable.address, "--rpc-timeout", 1)
    assert has_stalled.is_set()
