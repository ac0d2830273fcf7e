"""rpc-server as a program: its flags, its port, and how it stops."""

import os
import re
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from namespaces import private_network
from programs import RPC_SERVER, shoal
from wire import PROTOCOL, Reply, Request, connect
from workers import DEADLINE_S, Worker


def rpc_server(*flags, status=0, env=None):
    done = subprocess.run(
        [RPC_SERVER, "-p", "0", *map(str, flags)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=DEADLINE_S,
    )
    assert done.returncode == status, done.stderr
    return done


def test_help_and_version_go_to_stdout():
    assert "rpc-server -H 0.0.0.0 --key worker.key" in rpc_server("--help").stdout
    assert f"protocol {PROTOCOL}" in rpc_server("--version").stdout


def test_devices_are_listed_with_the_kernels_that_shoal_isa_allows():
    listing = rpc_server("--list-devices", env={"SHOAL_ISA": "scalar"}).stdout
    assert re.match(r"CPU: .*scalar.* available\)\n", listing, re.IGNORECASE)


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        (["--thread", 2], 2, "--threads"),
        (["-p", 65536], 2, "65535"),
        (["-m", "lots"], 2, "lots"),
        (["-H", "127.0.0.1:7"], 2, "give that with -p"),
        (["-d", "TPU"], 1, "--list-devices"),
        (["-d", "CUDA99"], 1, "CUDA99"),
        (["-d", "CPU,cpu"], 1, "twice"),
        (["--cpus", "7-3"], 1, "7-3"),
        (["--key", "/nonexistent/worker.key"], 1, "/nonexistent/worker.key"),
    ],
)
def test_a_wrong_flag_is_named(flags, status, text):
    assert text in rpc_server(*flags, status=status).stderr


def test_an_unknown_instruction_set_is_named():
    assert "mmx" in rpc_server("-d", "CPU", status=1, env={"SHOAL_ISA": "mmx"}).stderr


def test_threads_and_memory_are_offered_as_asked():
    with Worker("-d", "CPU", "-t", 3, "-m", "64M", "-c") as worker, connect(worker) as master:
        assert master.take_lease().n_threads == 3
        assert master.free_bytes == 64 << 20
        assert master.take_lease(max_threads=2).n_threads == 2


@pytest.mark.parametrize(("limit", "offered"), [(256, 256), (300, 256), (1024, 928)])
def test_a_cpu_keeps_some_of_its_memory_back_for_the_program(limit, offered):
    with Worker("-d", "CPU", "-m", limit) as worker, connect(worker) as master:
        master.take_lease()
        assert master.free_bytes == offered << 20


def test_a_port_in_use_is_an_error():
    with Worker() as worker:
        message = rpc_server("-p", worker.port, status=1).stderr
        assert f"cannot listen on {worker.address}: the port is in use" in message


def test_a_killed_worker_gets_its_port_back_at_once():
    with Worker() as first, connect(first) as master:
        master.take_lease()
        first.kill()
        with Worker(port=first.port) as second, connect(second) as again:
            assert Reply.PONG in again.take_lease().signal(Request.PING)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_leases_and_then_the_worker(number):
    with Worker() as worker, connect(worker) as master:
        assert Reply.DONE in master.take_lease().ask(Request.ADD_WEIGHT, 1, 0, 0, 16, 32)
        worker.process.send_signal(number)
        assert worker.process.wait(DEADLINE_S) == 0
        assert "the lease of tester at 127.0.0.1 ended: the worker is stopping" in worker.log()


def test_a_port_beyond_loopback_needs_a_key_or_the_word_that_there_is_none(tmp_path):
    shoal("keygen", tmp_path)
    with private_network() as inside:
        refused = Worker("-H", "0.0.0.0", prefix=inside)
        with closing(refused):
            refused.wait_for_log("error: cannot listen on 0.0.0.0:0: without a key.*--no-key")
            assert refused.process.wait(DEADLINE_S) == 1
        with Worker("-H", "0.0.0.0", "--no-key", prefix=inside) as worker:
            assert "warning: with --no-key" in worker.log()
        for flags in (["localhost"], ["0.0.0.0", "--key", tmp_path / "worker.key"]):
            with Worker("-H", *flags, prefix=inside) as worker:
                assert "warning" not in worker.log()


def test_an_idle_worker_sleeps():
    def cpu_ticks():
        fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])

    def sleeps_for_a_while():
        before = cpu_ticks()
        time.sleep(0.5)
        return cpu_ticks() == before

    with Worker("-t", 2) as worker, connect(worker) as master:
        assert Reply.DONE in master.take_lease().ask(Request.ADD_WEIGHT, 1, 0, 0, 16, 32)
        assert any(sleeps_for_a_while() for _ in range(6))
