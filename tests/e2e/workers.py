"""Real rpc-server processes on free loopback ports.

with workers(2, "-t", 1) as cluster:
    shoal("run", "-m", model, "--rpc", rpc_list(cluster), "-p", "Hello")
"""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import namedtuple
from contextlib import ExitStack, contextmanager
from pathlib import Path

from programs import RPC_SERVER, SANITIZER

SLOWNESS = 3 if SANITIZER else 1  # for times that a healthy program must stay within
DEADLINE_S = 30 * SLOWNESS


def wait_until(condition, describe=lambda: "", timeout=DEADLINE_S):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s: {describe()}"
        time.sleep(0.01)
    return value


def freeze(process):
    """Returns once it has stopped, which can be well after the signal."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


class Worker:
    """One rpc-server. As a context manager it is ready on entry, and has ended on exit."""

    LEADING_WORDS = ("-p",)

    def __init__(self, *flags, port=0, env=None, prefix=(), program=RPC_SERVER):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*prefix, program, *self.LEADING_WORDS, str(port), *map(str, flags)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        self.address = None  # "host:port"
        self.port = None

    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def search():
            has_ended = self.process.poll() is not None
            found = re.search(pattern, self.log())
            assert found or not has_ended, self.log()
            return found

        return wait_until(search, self.log)

    def wait_until_ready(self):
        found = self.wait_for_log(r"listening on (\S+:(\d+))\n")
        self.address, self.port = found[1], int(found[2])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait(DEADLINE_S)

    def close(self):
        """Ends it, and checks that it neither crashed nor failed on the way out."""
        try:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            status = self.process.wait(DEADLINE_S)
            assert self.address is None or status in (0, -signal.SIGKILL), (status, self.log())
        finally:
            self.kill()
            self._folder.cleanup()

    def __enter__(self):
        try:
            return self.wait_until_ready()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()


@contextmanager
def workers(count, *flags, env=None):
    """A list of `count` ready workers, all started with `flags`."""
    with ExitStack() as stack:
        started = []
        for _ in range(count):
            started.append(Worker(*flags, env=env))
            stack.callback(started[-1].close)
        yield [worker.wait_until_ready() for worker in started]


def rpc_list(cluster):
    """The value for --rpc."""
    return ",".join(worker.address for worker in cluster)


Origins = namedtuple("Origins", "sent loaded cached own")
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20}


def origins(node):
    """Where the weights of its latest load came from, in bytes."""
    line = re.findall(r"weights: .*", node.log())[-1]
    return Origins(*(float(n) * UNITS[unit] for n, unit in re.findall(r"([\d.]+) (\w*B)", line)))
