"""What models of many parts, tall stacks of experts and integer tables need of loading."""

import json
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import make_model
import numpy as np
import pytest
from faults import cable_to
from logits import answer, assert_identical
from make_model import Tensor, Type
from masters import ENDLESS, running
from models import tiny_model
from programs import shoal
from workers import DEADLINE_S, Worker, origins, rpc_list, wait_until, workers

SMALL = ("-t", 1, "-c", 64, "-ub", 8)


def bytes_read(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1])


def test_more_parts_than_the_usual_limit_of_open_files(tmp_path):
    """Most of them, and the first, have no tensor."""
    model = make_model.design("tiny-llama", "q4_k_m")
    first, *_ = make_model.write(model, tmp_path / "m.gguf", 100, bare_first=True)
    limited = ("sh", "-c", 'ulimit -Sn 64 && exec "$@"', "sh")
    with Worker("-t", 1, "--no-cache", "--model-dir", tmp_path, prefix=limited) as node:
        flags = ("-p", "Hello", "-n", 4, "--temp", 0, *SMALL)
        text = shoal("run", "-m", first, *flags, "--rpc", node.address, prefix=limited).stdout
        assert origins(node).sent == 0
    assert text == shoal("run", "-m", tiny_model(), *flags).stdout


def test_all_workers_are_sent_to_at_once():
    """Each link stands still at its first weight until the others have got as far."""
    meeting = threading.Barrier(3, timeout=DEADLINE_S)
    arrivals = []

    def watcher():
        has_met = threading.Event()

        def watch(data):
            if b".weight" in data and not has_met.is_set():
                has_met.set()
                with suppress(threading.BrokenBarrierError):
                    arrivals.append(meeting.wait())

        return watch

    with workers(3, "-t", 1, "--no-cache") as cluster, ExitStack() as stack:
        cables = [stack.enter_context(cable_to(node, watcher())) for node in cluster]
        answer(tiny_model(), "Hello", 1, *SMALL, "--rpc", rpc_list(cables), "-ts", "1,1,1")
    assert sorted(arrivals) == [0, 1, 2]


def test_a_tall_tensors_hashes_are_kept_apart_and_serve_any_split(tmp_path):
    path = tiny_model("qwen3moe", "q4_0", layers=1, experts=512)
    env, hashes = {"XDG_CACHE_HOME": str(tmp_path)}, tmp_path / "shoal" / "hashes-v1"
    with workers(2, "-t", 1, "--no-cache") as cluster:
        halves = (*SMALL, "--rpc", rpc_list(cluster), "-sm", "tensor", "-ts", "1,1")
        wait_until(lambda: answer(path, "Hi", 1, *halves, env=env) and hashes.exists())
        assert len(list(hashes.iterdir())) == 1 + 3
        whole = (*SMALL, "--rpc", cluster[0].address)
        assert_identical(answer(path, "Hi", 2, *whole, env=env), answer(path, "Hi", 2, *SMALL))
        prefix = ("env", f"XDG_CACHE_HOME={tmp_path}")
        with running("-m", path, *whole[-2:], n_tokens=ENDLESS, prefix=prefix) as master:
            master.wait_for_text()
            n_read = bytes_read(master.process)
    assert n_read < path.stat().st_size / 4


@pytest.mark.parametrize(
    ("shape", "changes", "name"),
    [
        ("tiny-qwen4exp", {"ngram_rows": 20_000_000}, "per_layer_token_embd"),
        ("tiny-gemma4e", {"vocab": 16384, "layer_input": 2048}, "per_layer_token_embd"),
        ("tiny-deepseek4", {"vocab": 16384, "experts": 32, "used_experts": 32}, "tid2eid"),
    ],
)
def test_a_lookup_table_is_neither_hashed_nor_sent_nor_loaded(tmp_path, shape, changes, name):
    model = make_model.design(shape, "q4_0", **changes)
    [path] = make_model.write(model, tmp_path / "m.gguf", sparse=True)
    tables = sum(tensor.n_bytes for key, tensor in model.tensors.items() if name in key)
    rest = sum(tensor.n_bytes for tensor in model.tensors.values()) - tables
    memory = json.loads(shoal("inspect", path, "--json").stdout)["memory"]
    assert (memory["table_bytes"], memory["total_bytes"]) == (tables, rest + memory["kv_bytes"])
    seen = bytearray()
    with Worker("-t", 1, "--no-cache") as node, cable_to(node, seen.extend) as cable:
        with running("-m", path, "-c", 8192, "--rpc", cable.address, n_tokens=8000) as master:
            master.wait_for_log("loaded in")
            n_read = bytes_read(master.process)
        assert origins(node).sent <= rest
    assert b"ffn_" in seen and name.encode() not in seen
    assert n_read < 2 * rest + tables / 2


def test_integer_tensors_open_and_64_bit_values_are_exact():
    signed, unsigned = [-(2**63), 2**63 - 1, -(2**53) - 1], [2**53 + 1, 2**64 - 1]
    keys = {
        "test.signed": list(map(np.int64, signed)),
        "test.unsigned": list(map(np.uint64, unsigned)),
    }
    tables = {kind.name: Tensor((5, 3), kind) for kind in (Type.I32, Type.I64)}
    path = tiny_model(layers=1, metadata=keys, tensors=tables)
    report = json.loads(shoal("inspect", path, "--json").stdout)
    assert report["metadata"]["test.signed"] == signed
    assert report["metadata"]["test.unsigned"][0] == unsigned[0]
    assert [(one["type"], one["bytes"]) for one in report["tensors"][-2:]] == [
        ("I32", 60),
        ("I64", 120),
    ]
    assert ", ".join(map(str, unsigned)) in shoal("inspect", path).stdout.decode()
