"""Disturb seeded runs at random moments, and check that each still gives the undisturbed answer.

    scripts/chaos                       runs 1 to 200
    scripts/chaos --first 37 --runs 1   one of them again, with its log

A run's number decides its cluster and its faults. Exactly where they land is up to the machine.
"""

import argparse
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from faults import cable_to, stuck
from models import model_file, tiny_model
from namespaces import without_room
from programs import SANITIZER, SHOAL, shoal
from test_nextn import twin
from workers import SLOWNESS, Worker, wait_until

PHASES = ("loading", "prompt", "answer")
PROMPT, ROW_BYTES = "Hello, world. " * 20, 1024
TIMEOUT_S, HANG_S = 1 if SANITIZER else 0.5, 90 * SLOWNESS
PASSING = ("restarted", "dozing", "unplugged", "reset", "stuck", "master dozing")
LASTING = ("killed", "stopped", "frozen", "cut off")
# The model is right for itself as often as it samples its likeliest token, and a stranger never.
DRAFTERS = ("none", "lookup", "itself", "stranger")


@cache
def model(kind):
    """A tensor split's bits change with its shares, so its model rounds as little as can be."""
    if kind == "nextn":  # it has recurrent state too
        return model_file(twin(noise=0.03))
    return tiny_model(mix="f32" if kind == "tensor" else "q4_k_m", layers=6)


def arguments(kind, logits):
    words = ["run", "-m", model(kind), "-p", PROMPT, "-no-cnv", "-n", 100, "--ignore-eos"]
    words += ["-s", 7, "-t", 1, "-ub", 16, "-c", 1024, "-ctk", "f32" if kind == "tensor" else "f16"]
    words += ["--top-k", 2] * (kind == "nextn")  # so that its head is often right
    return [str(word) for word in words + (["--logits-out", logits] if logits else [])]


@cache
def undisturbed(kind):
    with tempfile.TemporaryDirectory() as folder:
        logits = Path(folder) / "logits.npy"
        return shoal(*arguments(kind, logits), "--spec-type", "none").stdout, np.load(logits)


class Node:
    """A worker behind a cable. It suffers one fault at a time."""

    def __init__(self, stack, flags):
        self.stack, self.flags = stack, flags
        self.worker = stack.enter_context(Worker(*flags))
        self.cable = stack.enter_context(cable_to(self.worker, lambda _: time.sleep(0.0003)))
        self.is_busy = False

    def suffer(self, kind, chance, master):
        """A generator of the seconds to pause for. It may be closed early."""
        process, pause = self.worker.process, chance.uniform(0, 3 * TIMEOUT_S)
        if kind in ("killed", "restarted"):
            self.worker.kill()
        elif kind in ("stopped", "frozen"):
            process.send_signal(signal.SIGTERM if kind == "stopped" else signal.SIGSTOP)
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
            sleeper = master if kind == "master dozing" else process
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
        self.is_busy = kind in LASTING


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
        self.mode = chance.choice(["layer", "layer", "tensor"])
        self.n_workers = chance.randint(1 + (self.mode == "tensor"), 3)
        self.is_keyed, self.checks_logits = chance.random() < 0.5, chance.random() < 0.5
        self.is_cramped = chance.random() < 0.25  # every worker is needed, so each must return
        self.has_local = not self.is_cramped and chance.random() < 0.3
        self.keeps_weights = chance.random() < 0.7
        # Without a key, nothing but TCP's checksum stands against damage.
        kinds = PASSING + (() if self.is_cramped else LASTING) + ("damaged",) * self.is_keyed
        self.faults = sorted(
            Fault(
                chance.randrange(len(PHASES)),
                chance.random(),
                chance.choice(kinds),
                chance.randrange(self.n_workers),
            )
            for _ in range(chance.randint(1, 2 if self.is_cramped else 3))
        )
        self.drafter = chance.choice(DRAFTERS)
        self.kind = self.mode  # of model
        if self.mode == "layer" and not self.is_cramped and chance.random() < 0.3:
            self.kind = self.drafter = "nextn"
        self.landed = []  # the phase and kind of each fault that found the master still running
        self.text, self.log = folder / "text", folder / "log"

    def start_nodes(self, stack):
        flags = ["-d", "CPU", "-t", 1, *([] if self.keeps_weights else ["--no-keep", "--no-cache"])]
        if self.is_keyed:
            shoal("keygen", self.folder)
            flags += ["--key", self.folder / "worker.key"]
        if self.is_cramped and self.n_workers > 1:  # a share, and most of another
            needed = model(self.kind).stat().st_size + (3 << 20) * (1 + (self.mode == "tensor"))
            flags += ["-m", f"{int(needed / (self.n_workers - 0.6)) // 1024 + 400}K"]
        caches = [self.folder / f"cache-{index}" for index in range(self.n_workers)]
        self.nodes = [Node(stack, [*flags, "--cache-dir", cache]) for cache in caches]

    def draft_flags(self):
        if self.is_cramped and self.drafter != "none":  # the master has no room for a model
            self.drafter = "lookup"
        fixed = ["--spec-fixed-depth", "--spec-draft-n-max", 3]
        return {
            "none": ["--spec-type", "none"],
            "lookup": [],
            "nextn": [*fixed, "--spec-type", "draft-mtp"],
            "itself": [*fixed, "-md", model(self.kind)],
            "stranger": [*fixed, "-md", tiny_model(layers=1, seed=2)],
        }[self.drafter]

    def start_master(self, stack):
        listed = ["local"] * self.has_local + [node.cable.address for node in self.nodes]
        flags = ["--rpc", ",".join(listed), "-sm", self.mode, "--rpc-timeout", TIMEOUT_S]
        flags += ["--rpc-wait", 30, *(["--key", self.folder / "master.key"] * self.is_keyed)]
        words = arguments(self.kind, self.checks_logits and self.folder / "logits.npy")
        flags += self.draft_flags()
        prefix = without_room(self.folder) if self.is_cramped else []
        with self.text.open("wb") as text, self.log.open("wb") as log:
            self.master = subprocess.Popen(
                [*prefix, SHOAL, *words, *map(str, flags)],
                stdin=subprocess.DEVNULL,
                stdout=text,
                stderr=log,
                env={**os.environ, "XDG_CACHE_HOME": str(self.folder)},
            )
        stack.callback(self.master.wait)
        stack.callback(self.master.kill)
        # A worker that never answers is an error. The third connection follows its welcome.
        wait_until(lambda: all(node.cable.n_connections >= 3 for node in self.nodes))
        self.bytes_loaded = None

    def position(self):
        """The phase, and about how far into it the master is."""
        n_bytes = sum(node.cable.n_bytes for node in self.nodes)
        if n_written := self.text.stat().st_size:
            return 2, 1.2 * n_written / len(undisturbed(self.kind)[0])
        if self.bytes_loaded is None and b"loaded in" not in self.log.read_bytes():
            return 0, n_bytes / model(self.kind).stat().st_size
        self.bytes_loaded = self.bytes_loaded or n_bytes
        n_crossings = self.n_workers * (2 if self.mode == "layer" else 24)
        return 1, (n_bytes - self.bytes_loaded) / (len(PROMPT) * ROW_BYTES * n_crossings / 2)

    def disturb(self, stack):
        waiting, under_way = list(self.faults), []
        deadline = time.monotonic() + HANG_S
        while self.master.poll() is None:
            assert time.monotonic() < deadline, "it hangs"
            position = self.position()
            for fault in [each for each in waiting if (each.phase, each.fraction) <= position]:
                if not (node := self.nodes[fault.victim]).is_busy:
                    node.is_busy = True
                    waiting.remove(fault)
                    self.landed.append((PHASES[position[0]], fault.kind))
                    under_way.append((0, node.suffer(fault.kind, self.chance, self.master)))
            for entry in [each for each in under_way if each[0] <= time.monotonic()]:
                under_way.remove(entry)
                if (pause := next(entry[1], None)) is not None:
                    under_way.append((time.monotonic() + pause, entry[1]))
                    stack.callback(entry[1].close)
            time.sleep(0.001)

    def check(self):
        with ExitStack() as cluster, ExitStack() as faults:
            self.start_nodes(cluster)
            self.start_master(cluster)
            self.disturb(faults)
        text, logits = undisturbed(self.kind)
        assert self.master.returncode == 0, f"it ended with status {self.master.returncode}"
        assert self.text.read_bytes() == text, "the text changed"
        if self.checks_logits:
            error = np.abs(np.load(self.folder / "logits.npy") - logits).max()
            assert error <= (0 if self.mode == "layer" else 1e-3), f"logits moved by {error}"

    def describe(self):
        log = self.log.read_text(errors="replace") if self.log.exists() else ""
        return f"{self.mode} split, {self.n_workers} workers, {self.drafter}, {self.landed}\n{log}"


def main():
    parser = argparse.ArgumentParser(
        "scripts/chaos", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--first", type=int, default=1, metavar="N", help="default: 1")
    parser.add_argument("--runs", type=int, default=200, metavar="N", help="default: 200")
    args = parser.parse_args()
    outcomes, landed, n_plans = Counter(), Counter(), 0
    for number in range(args.first, args.first + args.runs):
        with tempfile.TemporaryDirectory() as folder:
            run, started_at = Run(number, Path(folder)), time.monotonic()
            try:
                run.check()
                outcome, cause = "passed", ""
            except AssertionError as error:
                outcome, cause = "FAILED", f": {error}"
            except pytest.skip.Exception as error:
                outcome, cause = "skipped", f": {error}"
            print(f"run {number} {outcome} in {time.monotonic() - started_at:.1f} s{cause}")
            if outcome == "FAILED" or args.runs == 1:
                print(run.describe())
            outcomes[outcome] += 1
            landed.update(run.landed)
            n_plans += run.describe().count("going on with")
    print(f"\n{'faults':<14}", *(f"{phase:>8}" for phase in PHASES))
    for kind in sorted({kind for _, kind in landed}):
        print(f"{kind:<14}", *(f"{landed[phase, kind]:>8}" for phase in PHASES))
    print(f"\n{landed.total()} faults led to {n_plans} new plans. Runs:", dict(outcomes))
    raise SystemExit(outcomes["FAILED"] > 0)


if __name__ == "__main__":
    main()
