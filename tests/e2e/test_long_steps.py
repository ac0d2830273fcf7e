"""Nobody waits for a step whose result is no longer wanted."""

import signal
from pathlib import Path

from masters import local_text, running
from models import tiny_model
from workers import Worker, wait_until

SCALAR = ("env", "SHOAL_ISA=scalar")


def one_step_of_minutes():
    model = tiny_model(layers=48, metadata={"llama.context_length": 2048})
    return "-m", model, "-p", "a" * 2000, "-ub", 2048


def cpu_ticks(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11])


def interrupt_once_busy(master, computer):
    assert any(line.startswith(b"loaded in") for line in master.process.stderr)
    at_rest = cpu_ticks(computer)
    wait_until(lambda: cpu_ticks(computer) > at_rest + 10)
    master.process.send_signal(signal.SIGINT)
    master.finish(130)


def test_ctrl_c_ends_a_local_step():
    with running(*one_step_of_minutes(), "-dev", "none", prefix=SCALAR) as master:
        interrupt_once_busy(master, master.process)


def test_a_worker_drops_the_step_of_a_master_that_has_left():
    with Worker("-d", "CPU", "-t", 1, prefix=SCALAR) as worker:
        with running(*one_step_of_minutes(), "--rpc", worker.address) as master:
            interrupt_once_busy(master, worker.process)
        with running("--rpc", worker.address, n_tokens=8) as master:
            master.finish(0)
            assert master.text == local_text()
