"""What a master does about a lost worker: what moves, when it waits, and who is taken back."""

import re
import signal
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from faults import cable_to
from logits import answer
from masters import LONG_ANSWER, local_text, running
from models import tiny_model
from namespaces import without_room
from programs import shoal
from scripted import ENDLESS, HELLO, ask, leave, on_terminal, scripted_model, type_at_prompt
from wire import Reply, Request, connect
from workers import Worker, origins, rpc_list, wait_until, workers

ONE_THREAD = ("-d", "CPU", "-t", 1)
FORGETFUL = (*ONE_THREAD, "--no-keep", "--no-cache")


@pytest.mark.parametrize("victim", [0, 1, 2])
def test_only_the_lost_workers_weights_move(victim):
    model = tiny_model(mix="q8_0", layers=8, vocab=512)
    flags = ("-m", model, "-ts", "1,1,1", "-c", 2048)
    with (
        workers(3, *ONE_THREAD, "--no-cache") as cluster,
        running("--rpc", rpc_list(cluster), *flags) as master,
    ):
        with master.held_in_mid_answer():
            first_loads = [origins(worker) for worker in cluster]
            cluster[victim].kill()
        master.finish(0)
        moved = sum(
            sum(origins(worker)) for worker in cluster if worker.log().count("weights: ") > 1
        )
    assert moved == pytest.approx(sum(first_loads[victim]), rel=0.02)


def test_a_tensor_split_goes_on_with_fewer_nodes():
    model, flags = tiny_model(mix="f32"), ("-ctk", "f32", "-c", 1088)  # so that little is rounded
    prompt = "Good morning"
    local = answer(model, prompt, 400, "-t", 1, *flags)
    # The shares are measured, and move a logit by about 1e-5: at a tie they would choose the token.
    second, best = np.sort(local.logits)[:, -2:].T
    assert (best - second).min() > 1e-3
    flags += ("-m", model, "-p", prompt, "-sm", "tensor")
    with (
        workers(3, *ONE_THREAD) as cluster,
        running("--rpc", rpc_list(cluster), *flags, n_tokens=400) as master,
    ):
        with master.held_in_mid_answer():
            cluster[1].kill()
        assert f"going on with {cluster[0].address} (a part of layers 0-3" in master.finish(0)
    assert master.text == local.text


def test_auto_turns_to_another_node_and_keeps_the_bits(tmp_path):
    with (
        workers(2, *ONE_THREAD) as cluster,
        running("--rpc", rpc_list(cluster), "-sm", "auto", prefix=without_room(tmp_path)) as master,
    ):
        master.wait_for_log("loaded in")
        with master.held_in_mid_answer():
            used, spare = sorted(cluster, key=lambda worker: "weights: " not in worker.log())
            used.kill()
        log = master.finish(0)
    assert f"going on with {spare.address} (layers 0-3" in log
    assert "tensor split" in log or master.text == local_text(LONG_ANSWER)


def test_a_worker_that_was_left_out_is_called_in(tmp_path):
    with (
        workers(2, *FORGETFUL) as (used, spare),
        running(
            "--rpc", rpc_list([used, spare]), "-ts", "1,0", prefix=without_room(tmp_path)
        ) as master,
    ):
        with master.held_in_mid_answer():
            used.kill()
        assert f"going on with {spare.address} " in master.finish_undisturbed()


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_a_needed_worker_is_waited_for_and_restarts_on_its_port(mode, tmp_path):
    flags = (*ONE_THREAD, "-m", "3500K", "--cache-dir", tmp_path)
    with workers(2, *flags) as cluster:
        words = ("--rpc", rpc_list(cluster), "-sm", mode, "-ts", "1,1", "-c", 1088, "-ub", 8)
        with running(*words) as undisturbed:
            undisturbed.finish(0)
        with running(*words, prefix=without_room(tmp_path)) as master:
            with master.held_in_mid_answer():
                cluster[1].kill()
            master.wait_for_log(f"waiting up to 10 s for {cluster[1].address}")
            with Worker(*flags, port=cluster[1].port) as restarted:
                assert f"{restarted.address} is back" in master.finish(0)
                assert origins(restarted).sent == 0
    assert master.text == undisturbed.text


@contextmanager
def losing_its_only_worker(tmp_path, wait_s):
    """A master without room of its own, and the worker that died in the middle of its answer."""
    with (
        Worker(*FORGETFUL) as worker,
        running(
            "--rpc", worker.address, "--rpc-wait", wait_s, prefix=without_room(tmp_path)
        ) as master,
    ):
        with master.held_in_mid_answer():
            worker.kill()
        yield master, worker


def test_without_a_needed_worker_it_fails_and_keeps_the_text(tmp_path):
    with losing_its_only_worker(tmp_path, 0.5) as (master, worker):
        error = master.finish(1).partition("error: ")[2]
    assert error.startswith(f"{worker.address}: the connection closed")
    assert "No node came back in 0.5 s (--rpc-wait)" in error
    assert re.search(r"local needs .* and offers", error)
    assert local_text(LONG_ANSWER).startswith(master.text)


def test_a_worker_that_returns_unusable_is_explained(tmp_path):
    shoal("keygen", tmp_path)
    cramped = {"prefix": without_room(tmp_path)}
    with Worker(*FORGETFUL) as worker, ExitStack() as stack:
        master = stack.enter_context(running("--rpc", worker.address, "--rpc-wait", 1, **cramped))
        with master.held_in_mid_answer():
            worker.kill()
            stack.enter_context(Worker("--key", tmp_path / "worker.key", port=worker.port))
        assert f"error: {worker.address}: the worker requires a key" in master.finish(1)


def test_memory_that_another_master_frees_is_waited_for(tmp_path):
    flags = (*FORGETFUL, "-m", "64M")
    with Worker(*flags) as first, ExitStack() as stack:
        words = ("--rpc", first.address, "-c", 2048)
        master = stack.enter_context(running(*words, prefix=without_room(tmp_path)))
        with master.held_in_mid_answer():
            first.kill()
            second = stack.enter_context(Worker(*flags, port=first.port))
            other = stack.enter_context(connect(second)).take_lease()
            assert Reply.DONE in other.ask(Request.ADD_WEIGHT, 1, 0, 0, 256 * 62, 1024)
        master.wait_for_log("is back")
        master.wait_for_log("waiting up to 10 s")
        other.signal(Request.GOODBYE)
        master.finish_undisturbed()


def test_ctrl_c_ends_the_wait(tmp_path):
    with losing_its_only_worker(tmp_path, 999) as (master, _):
        master.wait_for_log("waiting up to")
        master.process.send_signal(signal.SIGINT)
        master.finish(130)


def test_a_context_that_was_not_asked_for_shrinks_to_finish_the_answer(tmp_path):
    with (
        workers(2, *FORGETFUL, "-m", "30M") as cluster,
        running("--rpc", rpc_list(cluster), "-ub", 8, prefix=without_room(tmp_path)) as master,
    ):
        with master.held_in_mid_answer():
            cluster[0].kill()
        log = master.finish_undisturbed()
    before, after = map(int, re.findall(r"context of (\d+) tokens", log))
    assert 4096 < after < before


def test_perplexity_goes_on_too(tmp_path):
    (tmp_path / "text").write_text("The quick brown fox. " * 200)
    words = ("perplexity", "-m", tiny_model(), "-f", tmp_path / "text", "-c", 128, "-t", 1)

    def strike_midway(_):
        if cable.n_bytes > 4_000_000:
            worker.process.kill()

    with Worker(*FORGETFUL) as worker, cable_to(worker, strike_midway) as cable:
        done = shoal(*words, "--rpc", cable.address)
    assert f"lost {cable.address}" in done.stderr
    assert done.stdout == shoal(*words).stdout


def test_an_idle_chat_takes_a_worker_back():
    with (
        workers(2, *ONE_THREAD) as (steady, first),
        on_terminal("-m", scripted_model(*HELLO), "--rpc", rpc_list([steady, first])) as child,
    ):
        ask(child, "one")
        first.kill()
        wait_until(lambda: steady.log().count("weights: ") == 2)
        with Worker(*ONE_THREAD, port=first.port) as second:
            second.wait_for_log("weights: ")
            assert ask(child, "two") == (18, 0)
            assert re.search(f"lost {first.address}.* is back.*Hey!", child.before, re.DOTALL)
            assert ask(child, "three")[1] > 0
            leave(child)


def test_a_chat_outlives_the_loss_of_a_needed_worker(tmp_path):
    model, prefix = scripted_model(*ENDLESS), without_room(tmp_path)
    with (
        Worker(*ONE_THREAD) as first,
        on_terminal("-m", model, "--rpc", first.address, "--rpc-wait", 1, prefix=prefix) as child,
    ):
        type_at_prompt(child, "one\r")
        child.expect_exact("abab")
        first.kill()
        child.expect_exact("No node came back")
        type_at_prompt(child, "/regen\r")
        child.expect_exact("No node came back")
        with Worker(*ONE_THREAD, port=first.port) as second:
            second.wait_for_log("weights: ")
            type_at_prompt(child, "/regen\r")
            child.expect_exact("abab")
            child.sendintr()
            leave(child)
