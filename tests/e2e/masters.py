"""Short and endless generations, for tests of what lies between a master and its workers."""

import os
import subprocess
from contextlib import contextmanager
from functools import cache

from models import tiny_model
from programs import SHOAL, shoal
from workers import DEADLINE_S

CONTEXT = 32768


@cache
def model():
    return tiny_model(metadata={"llama.context_length": CONTEXT})


def arguments(*flags, n_tokens=8):
    fixed = ["-p", "Hello", "-no-cnv", "--temp", 0, "--ignore-eos", "-t", 1]
    return [str(word) for word in ("run", "-m", model(), *fixed, "-n", n_tokens, *flags)]


@cache
def local_text(n_tokens=8):
    return shoal(*arguments(n_tokens=n_tokens)).stdout


def assert_answers(*flags, env=None):
    """Checks that the text is that of a local run, and returns the log."""
    done = shoal(*arguments(*flags), env=env)
    assert done.stdout == local_text()
    return done.stderr


def error_from(*flags):
    """Checks that the master fails without any text, and returns its error."""
    done = shoal(*arguments(*flags), status=1, timeout=DEADLINE_S)
    assert done.stdout == b""
    return done.stderr.partition("error: ")[2]


class Running:
    def __init__(self, process):
        self.process = process
        self.text = b""

    def wait_for_text(self):
        self.text += os.read(self.process.stdout.fileno(), 1 << 16)
        assert self.text, self.finish(0)

    def finish(self, status):
        """Checks how it ends, and returns the rest of its log."""
        text, log = self.process.communicate(timeout=DEADLINE_S)
        self.text += text
        assert self.process.returncode == status, log
        return log.decode()


@contextmanager
def running(*flags, n_tokens=CONTEXT - 64, prefix=()):
    """A master in the background, by default with far more to write than a test waits for."""
    command = [*prefix, SHOAL, *arguments(*flags, n_tokens=n_tokens)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        try:
            yield Running(process)
        finally:
            process.kill()
