"""A long step is no fault, and nobody waits for one whose result is no longer wanted."""

import signal
from pathlib import Path

from masters import local_text, running
from models import tiny_model
from programs import shoal
from workers import Worker, rpc_list, wait_until

SCALAR = ("env", "SHOAL_ISA=scalar")


def one_step_of_minutes():
    model = tiny_model(layers=48, metadata={"llama.context_length": 2048})
    return "-m", model, "-p", "a" * 2000, "-ub", 2048


def cpu_ticks(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11])


def wait_until_busy(master, computer, n_ticks=10):
    master.wait_for_log("loaded in")
    at_rest = cpu_ticks(computer)
    wait_until(lambda: cpu_ticks(computer) > at_rest + n_ticks)


def interrupt_once_busy(master, computer):
    wait_until_busy(master, computer)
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


def test_a_slow_worker_is_kept_answers_status_and_stops_when_told():
    with (
        Worker("-d", "CPU", "-t", 1, prefix=SCALAR) as worker,
        running(*one_step_of_minutes(), "--rpc", worker.address, "--rpc-timeout", 1) as master,
    ):
        wait_until_busy(master, worker.process, n_ticks=300)  # three times the timeout
        assert (
            f"pid {master.process.pid}" in shoal("status", "--rpc", worker.address).stdout.decode()
        )
        assert "ended" not in worker.log()
        worker.process.terminate()
        assert worker.process.wait(10) == 0
        master.wait_for_log(f"lost {worker.address}")


def test_a_loss_is_noticed_while_another_node_is_in_a_long_step():
    with (
        Worker("-d", "CPU", "-t", 1, prefix=SCALAR) as slow,
        Worker("-d", "CPU", "-t", 1) as waiting,
        running(
            *one_step_of_minutes(), "--rpc", rpc_list([slow, waiting]), "-ts", "20,1"
        ) as master,
    ):
        wait_until_busy(master, slow.process)
        waiting.kill()
        master.wait_for_log(f"lost {waiting.address}")
        master.process.send_signal(signal.SIGINT)
        master.finish(130)
