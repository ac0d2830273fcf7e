"""Servers and their keyed workers on a LAN, real or paced.

Host 0 has the calling script and every master. A paced program has a `factor` above 1, and stands
for a machine with one core of its own; scripts/pace.c explains how.
"""

import json
import math
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from servers import started
from tooling import run_program

from .engines import PORT, listening, on_core
from .network import GIGABIT, USUAL_BURST, Lan, Word, tool

MAX_WORKERS = 8
SPARE_TIME = 1.3  # so that a paced thread seldom finds every core taken
NO_DRAFTS: list[Word] = ["--spec-type", "none"]


def pace_factor(n_workers: int) -> int:
    """With which these and their master fit on this machine's cores."""
    return max(3, math.ceil(SPARE_TIME * (n_workers + 1) / len(os.sched_getaffinity(0))))


class Rig:
    def __init__(self, stack: ExitStack, build: Path) -> None:
        self.build = build
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        run_program([build / "master" / "shoal", "keygen", self.folder])
        self.lan = Lan(stack, 1 + MAX_WORKERS)
        self.lan.hosts[0].enter()

    def _program(self, role: str, name: str, factor: int) -> list[Word]:
        """Each factor has a cache of its own, so that no measured speed passes to another."""
        words: list[Word] = [tool("env"), f"XDG_CACHE_HOME={self.folder / f'cache-{factor}'}"]
        if factor == 1:
            return [*words, self.build / role / name]
        return [*words, f"PACE_FACTOR={factor}", self.build / "scripts" / f"paced-{role}"]

    def _master(self, command: str, model: Path, factor: int) -> list[Word]:
        return [*self._program("master", "shoal", factor), command, "-m", model, "-dev", "none"]

    def serve(self, model: Path, *flags: Word, factor: int = 1) -> AbstractContextManager[int]:
        return started([*self._master("serve", model, factor), *flags])

    def plan(self, model: Path, *flags: Word, factor: int = 1) -> Any:
        words = [*self._master("plan", model, factor), "--json", *flags]
        return json.loads(run_program(list(map(str, words))).stdout)

    def worker(
        self, host: int, model: Path, factor: int = 1
    ) -> AbstractContextManager[subprocess.Popen[bytes]]:
        """It has one thread, and reads its weights from the model's file, which spares the wait
        for a slow link. A real one is bound to a core."""
        shelf = self.folder / f"shelf-{model.stem}"
        if not shelf.exists():
            shelf.mkdir()
            (shelf / model.name).symlink_to(model.resolve())
        words = [*(on_core(host) if factor == 1 else [])]
        words += self._program("worker", "rpc-server", factor)
        words += ["-H", Lan.address(host), "-p", PORT, "--key", self.folder / "worker.key"]
        words += ["-t", 1, "-d", "CPU", "--no-cache", "--model-dir", shelf]
        return listening(self.lan.hosts[host], words)

    def master_flags(self, n_workers: int) -> list[Word]:
        listed = ",".join(Lan.address(host) for host in range(1, n_workers + 1))
        return ["-t", 1, "--rpc", listed, "--key", self.folder / "master.key"]

    @contextmanager
    def workers(
        self, count: int, model: Path, factor: int = 1, burst: str = USUAL_BURST
    ) -> Iterator[list[Word]]:
        """On links that seem to them to be of 1 Gbit. Yields the flags for their master."""
        self.lan.shape(GIGABIT / factor, burst)
        with ExitStack() as stack:
            for host in range(1, count + 1):
                stack.enter_context(self.worker(host, model, factor))
            yield self.master_flags(count)
