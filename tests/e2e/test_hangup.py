"""SIGHUP, as when a terminal closes: a clean exit that gives the workers back."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pexpect
import pytest
from programs import SHOAL
from scripted import ENDLESS, HELLO, ask, chat_model, scripted_model, type_at_prompt
from serving import Server
from workers import DEADLINE_S, Worker, wait_until


@pytest.fixture
def worker():
    with Worker("-d", "CPU", "-t", 1) as worker:
        yield worker


def assert_released(worker):
    assert worker.wait_for_log(r"the lease of .* ended: (.*)\n")[1] == "it said goodbye"


@contextmanager
def started(*arguments, prefix=()):
    command = list(map(str, [*prefix, SHOAL, *arguments]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("is_answering", [False, True])
def test_closing_a_chats_terminal(worker, is_answering):
    model = scripted_model(*(ENDLESS if is_answering else HELLO))
    words = ["-m", str(model), "-t", "1", "--rpc", worker.address]
    child = pexpect.spawn(str(SHOAL), words, encoding="utf-8", timeout=DEADLINE_S)
    try:
        if is_answering:
            type_at_prompt(child, "go\r")
            child.expect_exact("abab")
        else:
            ask(child, "one")
            child.expect_exact("> ")
        child.ptyproc.fileobj.close()
        wait_until(lambda: not child.isalive())
    finally:
        child.close(force=True)
    # It may notice that the terminal is gone just before the signal comes.
    assert child.exitstatus in (130, 1 if is_answering else 0)
    assert_released(worker)


@pytest.mark.parametrize("command", ["run", "bench", "perplexity", "embed"])
def test_a_command_that_is_hung_up_on(worker, tmp_path, command):
    (tmp_path / "text").write_text("Some words.\n" * 50_000)
    flags = {"run": ["-p", "Hi", "--ignore-eos"], "bench": ["--no-local", "-r", 9999]}
    words = [command, "-m", chat_model(), "-t", 1, "--rpc", worker.address]
    with started(*words, *flags.get(command, ["-f", tmp_path / "text"])) as process:
        worker.wait_for_log("weights: ")
        process.send_signal(signal.SIGHUP)
        process.communicate(timeout=DEADLINE_S)
        assert process.returncode == 130
    assert_released(worker)


def test_a_server_that_is_hung_up_on(worker):
    with Server(chat_model(), "--rpc", worker.address) as server:
        server.process.send_signal(signal.SIGHUP)
        assert server.process.wait(DEADLINE_S) == 0
    assert_released(worker)


def test_under_nohup_it_goes_on():
    words = ["-m", scripted_model(*ENDLESS), "-t", 1, "-p", "Hi", "-n", 1000]
    with started(*words, prefix=["nohup"]) as process:
        first = os.read(process.stdout.fileno(), 1)
        process.send_signal(signal.SIGHUP)
        assert first + process.stdout.read() == b"ab" * 500
        assert process.wait(DEADLINE_S) == 0
