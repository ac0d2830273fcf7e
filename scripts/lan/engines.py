"""Running Shoal and llama.cpp on the LAN. Host 0 is the master, and the others are workers."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tooling import ToolError, run_program

from .network import Lan, Namespace, Word, background, tool, wait_until

PORT = 50052
LOCAL = 0
Figures = dict[str, float]


@dataclass(frozen=True)
class Test:
    n_prompt: int
    n_generated: int
    n_sequences: int = 1

    @property
    def flags(self) -> list[Word]:
        if self.n_prompt and self.n_generated:
            return ["-p", 0, "-n", 0, "-pg", f"{self.n_prompt},{self.n_generated}"]
        many: list[Word] = ["-np", self.n_sequences] if self.n_sequences > 1 else []
        return ["-p", self.n_prompt, "-n", self.n_generated, *many]


@dataclass(frozen=True)
class Split:
    """Who runs the model. No hosts: the master alone."""

    hosts: tuple[int, ...] = ()
    mode: str = "layer"
    shares: str = ""
    n_threads: int = 1  # of each node; one thread is bound to a core of its own

    @property
    def is_master_bound(self) -> bool:
        return self.n_threads == 1 and (not self.hosts or LOCAL in self.hosts)


def on_core(host: int) -> list[Word]:
    """The master and the second worker share a core, so no split has both."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise ToolError("this needs two cores")
    return [tool("taskset"), "-c", cores[host % 2]]


@contextmanager
def listening(place: Namespace, words: Sequence[Word]) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a worker there, and yields once it listens."""
    with tempfile.TemporaryFile() as log, background(place.command(*words), log) as process:

        def listens() -> bool:
            if process.poll() is not None:
                log.seek(0)
                raise ToolError(f"a worker ended: {log.read()[-500:].decode(errors='replace')}")
            return f":{PORT:04X} 00000000:0000 0A" in Path(f"/proc/{place.pid}/net/tcp").read_text()

        wait_until(listens, "starting a worker")
        yield process


@dataclass(frozen=True)
class Engine:
    name: str
    master: Path
    worker: Path
    lan: Lan
    folder: Path  # for its caches

    def environment(self, host: int) -> list[Word]:
        cache = self.folder / f"{self.name}-{host}"
        return [tool("env"), f"XDG_CACHE_HOME={cache}", f"LLAMA_CACHE={cache}"]

    def forget(self, host: int) -> None:
        shutil.rmtree(self.folder / f"{self.name}-{host}", ignore_errors=True)

    def worker_flags(self) -> list[Word]:
        return ["-c"]

    def master_words(self, split: Split, command: str) -> list[Word]:
        if not split.hosts:
            return [self.master, "-t", split.n_threads, "-ngl", 0]
        listed = ",".join(f"{Lan.address(host)}:{PORT}" for host in split.hosts)
        return [self.master, "-t", split.n_threads, "--rpc", listed, "-ngl", 999]

    def command(self, model: Path, split: Split, command: str, *flags: Word) -> list[str]:
        bound = on_core(LOCAL) if split.is_master_bound else []
        words = [*self.master_words(split, command), "-m", model, *flags]
        return self.lan.hosts[0].command(*bound, *self.environment(0), *words)

    @contextmanager
    def workers(self, hosts: Sequence[int], n_threads: int) -> Iterator[None]:
        with ExitStack() as stack:
            for host in hosts:
                self._start_worker(stack, host, n_threads)
            yield

    def _start_worker(self, stack: ExitStack, host: int, n_threads: int) -> None:
        place, bound = self.lan.hosts[host], on_core(host) if n_threads == 1 else []
        flags: list[Word] = ["-H", Lan.address(host), "-p", PORT, "-t", n_threads, "-d", "CPU"]
        words = [*bound, *self.environment(host), self.worker, *flags, *self.worker_flags()]
        stack.enter_context(listening(place, words))

    def bench(self, model: Path, split: Split, test: Test) -> Figures:
        warm_up = ["--no-warmup"] if test.n_prompt > 64 else []
        command = self.command(model, split, "bench", *test.flags, "-r", 1, "-o", "json", *warm_up)
        text = run_program(command).stdout
        (record,), _ = json.JSONDecoder().raw_decode(text, text.index("["))
        if "nodes" in record and split.hosts and split.mode != "auto" and LOCAL not in split.hosts:
            names = [node["name"] for node in record["nodes"]]
            if "local" in names:
                raise ToolError(f"the master took layers of {model.name}; free some memory")
        return {"ts": record["avg_ts"]}

    def predict(self, model: Path, split: Split, test: Test) -> Figures:
        return {}

    def first_token_command(self, model: Path, split: Split) -> list[str]:
        flags: list[Word] = ["-p", 0, "-n", 1, "-r", 1, "--no-warmup", "-o", "jsonl"]
        return self.command(model, split, "bench", *flags)

    def start(self, model: Path, split: Split) -> Figures:
        """From a master's start to its first output."""
        # A child of ours would start with our own peak memory as its figure.
        command = [tool("time"), "-f", "\n%M", *self.first_token_command(model, split)]
        sent_before, started_at = self.lan.hosts[0].bytes_moved()[1], time.monotonic()
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            ) as process:
                assert process.stdout
                process.stdout.read(1)
                seconds = time.monotonic() - started_at
                process.stdout.read()
            log.seek(0)
            said, _, peak_kib = log.read().decode(errors="replace").rstrip().rpartition("\n")
        if process.returncode != 0:
            raise ToolError(f"{self.master} failed: {said[-500:]}")
        sent = self.lan.hosts[0].bytes_moved()[1] - sent_before
        return {"seconds": seconds, "sent": sent, "peak_rss": int(peak_kib) * 1024}


class Shoal(Engine):
    def make_keys(self) -> None:
        run_program([self.master, "keygen", self.folder / "keys"])

    def worker_flags(self) -> list[Word]:
        return ["--key", self.folder / "keys" / "worker.key"]

    def master_words(self, split: Split, command: str) -> list[Word]:
        listed = ",".join("local" if host == LOCAL else Lan.address(host) for host in split.hosts)
        words: list[Word] = [self.master, command, "-t", split.n_threads, "-dev", "none"]
        words += ["--rpc", listed, "--key", self.folder / "keys" / "master.key", "-sm", split.mode]
        words += ["-ts", split.shares] if split.shares else []
        return words + (["--no-local"] if command == "bench" and split.hosts else [])

    def plan(self, model: Path, split: Split, *flags: Word) -> dict[str, dict[str, float]]:
        command = self.command(model, split, "plan", "--json", "-c", 2048, *flags)
        rates: dict[str, dict[str, float]] = json.loads(run_program(command).stdout)["predicted"]
        return rates

    def predict(self, model: Path, split: Split, test: Test) -> Figures:
        if test.n_prompt not in (0, 512):
            return {}
        rates = self.plan(model, split)
        answer = rates["tg128x16" if test.n_sequences > 1 else "tg128"]["ts"]
        seconds = test.n_prompt / rates["pp512"]["ts"] + test.n_generated / answer
        return {"predicted": (test.n_prompt + test.n_generated) / seconds}

    def first_token_command(self, model: Path, split: Split) -> list[str]:
        return self.command(model, split, "run", "-p", "Hi", "-no-cnv", "-n", 1, "--ignore-eos")
