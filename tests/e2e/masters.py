"""Short and endless generations, for tests of what lies between a master and its workers."""

import os
import signal
import subprocess
from contextlib import contextmanager
from functools import cache

from models import tiny_model
from programs import SANITIZER, SHOAL, shoal
from workers import DEADLINE_S, freeze

CONTEXT = 32768
LONG_ANSWER = 300 if SANITIZER else 1000  # tokens that take long enough to disturb
ENDLESS = CONTEXT - 64  # far more tokens than a test waits for


@cache
def model():
    return tiny_model(metadata={"llama.context_length": CONTEXT})


def arguments(*flags, n_tokens=8):
    """The flags may name another model or prompt."""
    defaults = {"-m": model(), "-p": "Hello", "-t": 1, "-n": n_tokens}
    left = [word for pair in defaults.items() if pair[0] not in flags for word in pair]
    return [str(word) for word in ("run", *left, "-no-cnv", "--temp", 0, "--ignore-eos", *flags)]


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
        self.text, self.log = b"", ""

    def wait_for_text(self):
        self.text += os.read(self.process.stdout.fileno(), 1 << 16)
        assert self.text, self.finish(0)

    @contextmanager
    def held_in_mid_answer(self):
        """So that it cannot finish while a test prepares a fault."""
        self.wait_for_text()
        freeze(self.process)
        yield
        self.process.send_signal(signal.SIGCONT)

    def wait_for_log(self, text):
        while text not in self.log:
            line = self.process.stderr.readline()
            assert line, self.log
            self.log += line.decode()

    def finish_undisturbed(self):
        """Checks that a long answer is that of a local run, and returns the log."""
        log = self.finish(0)
        assert self.text == local_text(LONG_ANSWER)
        return log

    def finish(self, status):
        """Checks how it ends, and returns its log."""
        text, log = self.process.communicate(timeout=DEADLINE_S)
        self.text += text
        assert self.process.returncode == status, log
        return self.log + log.decode()


@contextmanager
def running(*flags, n_tokens=LONG_ANSWER, prefix=()):
    """A master in the background."""
    command = [*prefix, SHOAL, *arguments(*flags, n_tokens=n_tokens)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        try:
            yield Running(process)
        finally:
            process.kill()
