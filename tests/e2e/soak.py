"""Have masters connect, load, generate and leave, and check that the worker does not grow.

    scripts/soak [--cycles 500]

There are two keyed workers: one that keeps weights, and one that is sent them every time.
"""

import argparse
import os
import tempfile
from pathlib import Path

from masters import assert_answers
from programs import shoal
from workers import Worker, rpc_list, wait_until

ALLOWED_GROWTH_KB = 2048  # malloc's arenas move by less


def n_descriptors(worker):
    return len(os.listdir(f"/proc/{worker.process.pid}/fd"))


def status_of(worker, label):
    lines = Path(f"/proc/{worker.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(label))


def cycle(folder, n_cycles, every):
    """Yields a cycle's number, and each worker's resident kB, descriptors and threads after it."""
    shoal("keygen", folder)
    flags = ["-d", "CPU", "-t", 2, "--key", folder / "worker.key"]
    with (
        Worker(*flags, "--cache-dir", folder) as keeping,
        Worker(*flags, "--no-keep", "--no-cache") as forgetting,
    ):
        cluster = [keeping, forgetting]
        at_rest = [n_descriptors(worker) for worker in cluster]
        for number in range(1, n_cycles + 1):
            assert_answers(
                *("--rpc", rpc_list(cluster), "--key", folder / "master.key", "-ts", "1,1"),
                env={"XDG_CACHE_HOME": str(folder)},
            )
            if number % every == 0:
                wait_until(lambda: [n_descriptors(worker) for worker in cluster] == at_rest)
                yield (
                    number,
                    [
                        (status_of(each, "VmRSS"), n_descriptors(each), status_of(each, "Threads"))
                        for each in cluster
                    ],
                )


def main():
    parser = argparse.ArgumentParser(
        "scripts/soak", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cycles", type=int, default=500, metavar="N", help="default: 500")
    n_cycles, samples = max(parser.parse_args().cycles, 10), []
    with tempfile.TemporaryDirectory() as folder:
        for number, figures in cycle(Path(folder), n_cycles, n_cycles // 10):
            words = (f"{kb} kB, {files} descriptors, {n} threads" for kb, files, n in figures)
            print(f"after {number:>4}:", "; ".join(words))
            samples.append(figures)
    for first, last in zip(samples[0], samples[-1], strict=True):
        if last[0] - first[0] > ALLOWED_GROWTH_KB or last[1:] != first[1:]:
            raise SystemExit("error: a worker has grown")


if __name__ == "__main__":
    main()
