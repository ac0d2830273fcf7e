"""Workers that a model nearly fills stay within their --mem, as the system counts it."""

import json
from pathlib import Path

import make_model
import pytest
from programs import SANITIZER, shoal
from workers import rpc_list, workers

LIMIT_MIB = 440


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer takes memory of its own")
def test_a_model_larger_than_either_worker_runs_in_both_modes(tmp_path):
    model = tmp_path / "model.gguf"
    make_model.write(make_model.design("qwen3-0.6b", "q8_0"), model)
    assert model.stat().st_size > LIMIT_MIB << 20
    once = ("-m", model, "-p", 0, "-n", 2, "-r", 1, "--no-warmup", "--no-local", "-o", "json")
    for mode in ("layer", "tensor"):
        with workers(2, "-t", 1, "-m", f"{LIMIT_MIB}M", "--no-cache") as cluster:
            done = shoal("bench", *once, "-sm", mode, "--rpc", rpc_list(cluster))
            [record] = json.loads(done.stdout)
            assert (record["split_mode"], record["errors"]) == (mode, 0)
            assert [node["name"] for node in record["nodes"]] == [w.address for w in cluster]
            for worker in cluster:
                status = Path(f"/proc/{worker.process.pid}/status").read_text()
                assert int(status.partition("VmHWM:")[2].split()[0]) <= LIMIT_MIB << 10
    model.unlink()
