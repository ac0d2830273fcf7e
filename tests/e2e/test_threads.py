"""How many threads compute, and on which cores."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest
from masters import assert_answers
from models import tiny_model
from namespaces import within_cgroup
from programs import shoal
from wire import Reply, Request, connect, unpack
from workers import Worker

CORES = sorted(os.sched_getaffinity(0))
ON_ONE_CORE = ["taskset", "-c", str(CORES[0])]
Q8_0 = 8


def default_threads(prefix):
    done = shoal("plan", "-m", tiny_model(), "-dev", "none", "--json", prefix=prefix)
    return json.loads(done.stdout)["nodes"][0]["n_threads"]


def test_the_default_keeps_within_the_affinity_mask():
    assert default_threads(ON_ONE_CORE) == 1


def test_the_default_keeps_within_a_cgroups_quota(tmp_path):
    assert default_threads(within_cgroup(tmp_path, {"cpu.max": "50000 100000"})) == 1
    assert default_threads(within_cgroup(tmp_path, {"cpu.max": "max 100000"})) == default_threads(
        []
    )


@pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores")
def test_cpus_binds_a_thread_to_each():
    with Worker("-d", "CPU", "--cpus", f"{CORES[0]},{CORES[1]}") as worker:
        assert_answers("--rpc", worker.address)
        threads = Path(f"/proc/{worker.process.pid}/task").iterdir()
        masks = [os.sched_getaffinity(int(thread.name)) for thread in threads]
    assert {CORES[0]} in masks and {CORES[1]} in masks


def test_a_trial_reports_that_another_program_has_its_core():
    hog = [*ON_ONE_CORE, "timeout", "60", "sh", "-c", "while :; do :; done"]
    with (
        Worker("-d", "CPU", prefix=ON_ONE_CORE) as worker,
        connect(worker) as master,
        subprocess.Popen(hog) as process,
    ):
        reply = master.take_lease().ask(Request.MEASURE, Q8_0, 1 << 28)
        process.terminate()
    (contention,) = struct.unpack("<d", struct.pack("<Q", unpack(reply[Reply.SPEED])[3]))
    assert 0 < contention < 1
