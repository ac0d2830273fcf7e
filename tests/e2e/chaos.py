"""Disturb seeded runs at random moments, and check that each still gives the undisturbed answer.

    scripts/chaos                       runs 1 to 100
    scripts/chaos --first 37 --runs 1   one of them again, with its log

A run's number decides its cluster and its faults. Exactly where they land is up to the machine.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from faults import cable_to, links_of, stuck
from mocks import vacant_port
from models import model_file, tiny_model
from namespaces import without_room
from programs import SANITIZER, SHOAL, shoal
from serving import Server
from test_nextn import twin
from workers import SLOWNESS, Worker, wait_until

PHASES = ("loading", "prompt", "answer")
PROMPTS, ROW_BYTES, N_TOKENS = ("Hello, world. " * 20, "Good day to you. " * 12), 1024, 100
TIMEOUT_S, HANG_S = 1 if SANITIZER else 0.5, 90 * SLOWNESS
PASSING = ("restarted", "dozing", "unplugged", "reset", "stuck", "master dozing")
LASTING = ("killed", "stopped", "frozen", "cut off")
OF_LINKS = ("link reset", "link unplugged", "link cut off")
# The model is right for itself as often as it samples its likeliest token, and a stranger never.
DRAFTERS = ("none", "lookup", "itself", "stranger")


@cache
def model(kind):
    """A tensor split's bits change with its shares, so its model rounds as little as can be."""
    if kind == "stranger":
        return tiny_model(layers=1, seed=2)
    if kind == "nextn":  # it has recurrent state too
        return model_file(twin(noise=0.03))
    return tiny_model(mix="f32" if kind == "tensor" else "q4_k_m", layers=6)


def settings(kind):
    """Among only two tokens a nextn head is often right, and a draw is seldom so close that a
    tensor split's rounding decides it."""
    words = ["-s", 7, "-ub", 16, "-c", 1024, "-ctk", "f32" if kind == "tensor" else "f16"]
    return words + ["--top-k", 2] * (kind != "layer")


def arguments(kind, logits):
    words = ["run", "-m", model(kind), "-p", PROMPTS[0], "-no-cnv", "-n", N_TOKENS, "--ignore-eos"]
    words += ["-t", 1, *settings(kind), *(["--logits-out", logits] if logits else [])]
    return list(map(str, words))


@cache
def undisturbed(kind):
    with tempfile.TemporaryDirectory() as folder:
        logits = Path(folder) / "logits.npy"
        return shoal(*arguments(kind, logits), "--spec-type", "none").stdout, np.load(logits)


def streamed(server, prompt):
    """The events of an answer, as they come."""
    body = {"prompt": prompt, "n_predict": N_TOKENS, "ignore_eos": True, "stream": True}
    with closing(server.connect()) as connection:
        connection.request("POST", "/completion", json.dumps(body))
        reply = connection.getresponse()
        assert reply.status == 200, f"a request was refused: {reply.read()}"
        for event in (json.loads(line[6:]) for line in reply if line.startswith(b"data: ")):
            assert "content" in event, f"an answer was lost: {event}"
            yield event


@cache
def undisturbed_answers(kind):
    with Server(model(kind), *settings(kind), "--spec-type", "none") as server:
        return {text: "".join(e["content"] for e in streamed(server, text)) for text in PROMPTS}


class OneAnswer:
    """`shoal run`, which may also write its logits."""

    def __init__(self, stack, run, flags, **options):
        self.run, self.text, self.log_file = run, run.folder / "text", run.folder / "log"
        self.logits = run.checks_logits and run.folder / "logits.npy"
        with self.text.open("wb") as text, self.log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*options["prefix"], SHOAL, *arguments(run.kind, self.logits), *map(str, flags)],
                stdin=subprocess.DEVNULL,
                stdout=text,
                stderr=log,
                env={**os.environ, **options["env"]},
            )
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)

    def log(self):
        return self.log_file.read_text(errors="replace")

    def answered_fraction(self):
        return self.text.stat().st_size / len(undisturbed(self.run.kind)[0])

    def is_done(self, are_faults_over):
        return self.process.poll() is not None

    def check(self):
        text, logits = undisturbed(self.run.kind)
        assert self.process.returncode == 0, f"it ended with status {self.process.returncode}"
        assert self.text.read_bytes() == text, "the text changed"
        if self.logits:
            error = np.abs(np.load(self.logits) - logits).max()
            assert error <= (0 if self.run.mode == "layer" else 1e-3), f"logits moved by {error}"
        right, drafted = (re.findall(r"drafts: (\d+) of (\d+)", self.log()) or [(0, 0)])[0]
        return Counter({"answers": 1, "missed drafts": int(drafted) - int(right)})


class BusyServer:
    """`shoal serve`, with a client for each prompt. They ask again and again, until the faults are
    over and the server has taken in the nodes that were added, and then once more."""

    def __init__(self, stack, run, flags, **options):
        self.run, self.expected = run, undisturbed_answers(run.kind)
        self.server = Server(model(run.kind), *settings(run.kind), *flags, **options)
        self.process, self.log = self.server.process, self.server.log
        self.n_events, self.is_last_turn = 0, threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor(len(PROMPTS)))
        stack.callback(self.server.close)
        stack.callback(self.server.kill)  # so that no client waits
        self.clients = [pool.submit(self.keep_asking, prompt) for prompt in PROMPTS]

    def keep_asking(self, prompt):
        self.server.wait_until_ready()
        counts, is_last = Counter(), False
        while not is_last:
            is_last, text = self.is_last_turn.is_set(), ""
            for event in streamed(self.server, prompt):
                text += event["content"]
                self.n_events += 1
            assert text == self.expected[prompt], f"the text changed to {text!r}"
            n_missed = event["timings"].get("draft_n", 0)
            n_missed -= event["timings"].get("draft_n_accepted", 0)
            counts.update({"answers": 1, "missed drafts": n_missed})
        return counts

    def answered_fraction(self):
        return self.n_events / (N_TOKENS * len(PROMPTS))

    def added_states(self):
        states = {node["name"]: node["state"] for node in self.server.json("/cluster")["nodes"]}
        return [states[node.address] for node in self.run.late_nodes]

    def is_done(self, are_faults_over):
        if are_faults_over and self.n_events and not self.is_last_turn.is_set():
            if set(self.added_states()) <= {"serving", "spare"}:
                self.is_last_turn.set()
            time.sleep(0.02)
        done = [client.result() for client in self.clients if client.done()]
        return len(done) == len(self.clients)

    def check(self):
        counts = sum((client.result() for client in self.clients), Counter())
        counts["added nodes given layers"] = self.added_states().count("serving")
        counts["restored tokens"] = int(self.server.metric("shoal_restored_tokens_total"))
        self.process.terminate()
        status = self.process.wait(HANG_S)
        assert status == 0, f"it ended with status {status}"
        return counts


class LateNode:
    """A listed worker that is off until it is added. That is all that happens to it."""

    is_busy = is_gone = False

    def __init__(self, stack, flags):
        self.stack, self.flags = stack, flags
        self.address = stack.enter_context(vacant_port())

    def suffer(self, *_):
        self.stack.enter_context(Worker(*self.flags, port=self.address.split(":")[1]))
        yield 0


class Node:
    """A worker behind a cable. It suffers one fault at a time."""

    def __init__(self, stack, flags):
        self.stack, self.flags = stack, flags
        self.worker = stack.enter_context(Worker(*flags))
        self.cable = stack.enter_context(cable_to(self.worker, lambda _: time.sleep(0.0003)))
        self.is_busy = self.is_gone = False

    def has_links(self):
        with links_of(self.worker) as links:
            return bool(links)

    def suffer_in_links(self, kind, chance, pause):
        with links_of(self.worker) as links:
            chosen = chance.sample(links, chance.randint(bool(links), len(links)))
            for link in chosen:
                link.reset() if kind == "link reset" else link.pull()
            if kind == "link unplugged":
                yield pause
                for link in chosen:
                    link.plug()

    def suffer(self, kind, chance, master):
        """A generator of the seconds to pause for. It may be closed early."""
        pause = chance.uniform(0, 3 * TIMEOUT_S)
        if kind in OF_LINKS:
            yield from self.suffer_in_links(kind, chance, pause)
        elif kind in ("killed", "restarted"):
            self.worker.kill()
        elif kind in ("stopped", "frozen"):
            self.worker.process.send_signal(signal.SIGTERM if kind == "stopped" else signal.SIGSTOP)
        elif kind in ("cut off", "unplugged"):
            self.cable.pull()
        elif kind == "reset":
            self.cable.reset(chance.choice([slice(None), slice(1), slice(-1, None)]))
        elif kind == "damaged":
            self.cable.damage(chance.random())
        elif kind == "stuck":
            with stuck(self.worker):
                yield 2 * pause
        else:
            sleeper = master if kind == "master dozing" else self.worker.process
            sleeper.send_signal(signal.SIGSTOP)
            yield pause
            sleeper.send_signal(signal.SIGCONT)
        if kind == "unplugged":
            yield pause
            self.cable.plug()
        if kind == "restarted":
            yield pause / 3
            self.worker = self.stack.enter_context(Worker(*self.flags))
            self.cable.port = self.worker.port
        self.is_busy, self.is_gone = False, kind in LASTING


@dataclass(order=True)
class Fault:
    phase: int
    fraction: float
    kind: str
    victim: int


class Run:
    def __init__(self, number, folder):
        self.folder = folder
        self.chance = chance = random.Random(number)
        self.mode = chance.choice(["layer", "layer", "tensor", "groups"])
        self.n_workers = chance.randint(*{"layer": (1, 4), "tensor": (2, 4)}.get(self.mode, (3, 5)))
        self.is_keyed, self.checks_logits = chance.random() < 0.5, chance.random() < 0.5
        # Every worker is needed then, so each must return.
        self.is_cramped = self.mode != "groups" and self.n_workers < 4 and chance.random() < 0.3
        self.has_local = not self.is_cramped and chance.random() < 0.3
        self.keeps_weights, self.has_store = chance.random() < 0.7, chance.random() < 0.8
        self.has_links = chance.random() < 0.9
        self.serves = not self.is_cramped and chance.random() < 0.4
        self.n_late = chance.choice([0, 1, 1, 2]) if self.serves else 0
        self.faults = sorted(self.choose_faults())
        self.drafter = chance.choice(DRAFTERS)
        self.kind = "layer" if self.mode == "layer" else "tensor"  # of model
        if self.mode == "layer" and not self.is_cramped and chance.random() < 0.3:
            self.kind = self.drafter = "nextn"
        self.landed = []  # the phase and kind of each fault that found the master still running
        self.log = ""

    def choose_faults(self):
        chance = self.chance

        def fault(kind, victim):
            phase = chance.randrange(kind in OF_LINKS, len(PHASES))  # links follow the load
            return Fault(phase, chance.random(), kind, victim)

        # Without a key, nothing but TCP's checksum stands against damage.
        kinds = PASSING + (() if self.is_cramped else LASTING) + ("damaged",) * self.is_keyed
        for _ in range(chance.randint(1, 2 if self.is_cramped else 3)):
            yield fault(chance.choice(kinds), chance.randrange(self.n_workers))
        for _ in range(chance.randint(0, 2) if self.has_links and self.n_workers > 1 else 0):
            yield fault(chance.choice(OF_LINKS), chance.randrange(self.n_workers))
        for late in range(self.n_late):
            yield fault("added", self.n_workers + late)

    def start_nodes(self, stack):
        flags = ["-d", "CPU", "-t", 1, *([] if self.keeps_weights else ["--no-keep", "--no-cache"])]
        if self.is_keyed:
            shoal("keygen", self.folder)
            flags += ["--key", self.folder / "worker.key"]
        if self.is_cramped and self.n_workers > 1:  # a share, and most of another
            needed = model(self.kind).stat().st_size + (3 << 20) * (1 + (self.mode == "tensor"))
            flags += ["-m", f"{int(needed / (self.n_workers - 0.6)) // 1024 + 400}K"]
        caches = (["--cache-dir", self.folder / f"cache-{index}"] for index in count())
        self.nodes = [Node(stack, flags + next(caches)) for _ in range(self.n_workers)]
        self.late_nodes = [LateNode(stack, flags + next(caches)) for _ in range(self.n_late)]

    def draft_flags(self):
        if self.is_cramped and self.drafter != "none":  # the master has no room for a model
            self.drafter = "lookup"
        fixed = ["--spec-fixed-depth", "--spec-draft-n-max", 3]
        return {
            "none": ["--spec-type", "none"],
            "lookup": [],
            "nextn": [*fixed, "--spec-type", "draft-mtp"],
            "itself": [*fixed, "-md", model(self.kind)],
            "stranger": [*fixed, "-md", model("stranger")],
        }[self.drafter]

    def start_master(self, stack):
        listed = ["local"] * self.has_local + [node.cable.address for node in self.nodes]
        listed += [node.address for node in self.late_nodes]
        flags = ["--rpc", ",".join(listed), "--rpc-timeout", TIMEOUT_S]
        flags += ["--rpc-wait", TIMEOUT_S if self.n_late else 30]  # a server waits it out
        flags += (
            ["-sm", "tensor", "--group-size", 2] if self.mode == "groups" else ["-sm", self.mode]
        )
        flags += ["--key", self.folder / "master.key"] * self.is_keyed
        flags += ["--no-links"] * (not self.has_links) + ["--cache-ram", 0] * (not self.has_store)
        self.master = (BusyServer if self.serves else OneAnswer)(
            stack,
            self,
            [*flags, *self.draft_flags()],
            prefix=without_room(self.folder) if self.is_cramped else [],
            env={"XDG_CACHE_HOME": str(self.folder)},
        )
        stack.callback(self.keep_log)
        # A worker that never answers may be an error. The third connection follows its welcome.
        wait_until(lambda: all(node.cable.n_connections >= 3 for node in self.nodes))
        self.bytes_loaded = None

    def keep_log(self):
        self.log = self.master.log()

    def position(self):
        """The phase, and about how far into it the master is."""
        n_bytes = sum(node.cable.n_bytes for node in self.nodes)
        if fraction := self.master.answered_fraction():
            return 2, 1.2 * fraction
        if self.bytes_loaded is None and "loaded in" not in self.master.log():
            return 0, n_bytes / model(self.kind).stat().st_size
        self.bytes_loaded = self.bytes_loaded or n_bytes
        n_crossings = 1 if self.mode == "layer" else self.n_workers
        if not self.has_links:
            n_crossings = self.n_workers * (1 if self.mode == "layer" else 12)
        return 1, (n_bytes - self.bytes_loaded) / (len(PROMPTS[0]) * ROW_BYTES * n_crossings)

    def disturb(self, stack):
        """A fault waits while its victim is busy. One for a link that is not there is left out."""
        waiting, under_way = list(self.faults), []
        deadline = time.monotonic() + HANG_S
        while not self.master.is_done(not waiting and not under_way):
            assert time.monotonic() < deadline, "it hangs"
            position = self.position()
            for fault in [each for each in waiting if (each.phase, each.fraction) <= position]:
                if (node := (self.nodes + self.late_nodes)[fault.victim]).is_busy:
                    continue
                waiting.remove(fault)
                if not node.is_gone and (fault.kind not in OF_LINKS or node.has_links()):
                    node.is_busy = True
                    self.landed.append((PHASES[position[0]], fault.kind))
                    under_way.append((0, node.suffer(fault.kind, self.chance, self.master.process)))
            for entry in [each for each in under_way if each[0] <= time.monotonic()]:
                under_way.remove(entry)
                if (pause := next(entry[1], None)) is not None:
                    under_way.append((time.monotonic() + pause, entry[1]))
                    stack.callback(entry[1].close)
            time.sleep(0.001)

    def check(self):
        """Returns counts of what happened."""
        with ExitStack() as cluster, ExitStack() as faults:
            self.start_nodes(cluster)
            self.start_master(cluster)
            self.disturb(faults)
            counts = self.master.check()
        return counts + Counter({"new plans": self.log.count("going on with")})

    def describe(self):
        command = "serve" if self.serves else "run"
        cluster = f"{self.mode} split, {self.n_workers} workers and {self.n_late} late"
        return f"{command}, {cluster}, drafts: {self.drafter}, {self.landed}\n{self.log}"


def attempt(number):
    """The outcome, a line about it, the run's story, its faults and its counts."""
    with tempfile.TemporaryDirectory() as folder:
        run, started_at = Run(number, Path(folder)), time.monotonic()
        outcome, cause, counts = "passed", "", Counter()
        try:
            counts = run.check()
        except (AssertionError, OSError, HTTPException) as error:
            outcome, cause = "FAILED", f": {error!r}"
        except pytest.skip.Exception as error:
            outcome, cause = "skipped", f": {error}"
        line = f"run {number} {outcome} in {time.monotonic() - started_at:.1f} s{cause}"
        return outcome, line, run.describe(), run.landed, counts


def main():
    parser = argparse.ArgumentParser(
        "scripts/chaos", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--first", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument("--runs", type=int, default=100, metavar="N", help="default: 100")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="runs at once; default: 2")
    args = parser.parse_args()
    model("stranger")  # the jobs inherit the models and the right answers
    for kind in ("layer", "tensor", "nextn"):
        undisturbed(kind), undisturbed_answers(kind)
    outcomes, landed, counts = Counter(), Counter(), Counter()
    with ProcessPoolExecutor(max(args.jobs, 1), multiprocessing.get_context("fork")) as pool:
        numbers = range(args.first, args.first + args.runs)
        for outcome, line, story, faults, more in pool.map(attempt, numbers):
            print(f"{line}\n{story}" if outcome == "FAILED" or args.runs == 1 else line)
            outcomes[outcome] += 1
            landed.update(faults)
            counts += more
    print(f"\n{'faults':<14}", *(f"{phase:>8}" for phase in PHASES))
    for kind in sorted({kind for _, kind in landed}):
        print(f"{kind:<14}", *(f"{landed[phase, kind]:>8}" for phase in PHASES))
    print(f"\n{landed.total()} faults,", ", ".join(f"{n} {what}" for what, n in counts.items()))
    print("Runs:", dict(outcomes))
    raise SystemExit(outcomes["FAILED"] > 0)


if __name__ == "__main__":
    main()
