"""Real steps correct a trial. The workers are real, but a relay makes up every time they report."""

import hashlib
import json
import struct
from collections import Counter
from contextlib import ExitStack

import pytest
import zmq
from masters import arguments
from mocks import zmq_thread
from models import tiny_model
from programs import shoal
from wire import Fixed64, Reply, field, pack, unpack, zmq_socket
from workers import workers

TRIAL = 1e7  # bytes a second, at which a token takes each of two nodes about a quarter of a second
N_LAYERS = 8


def repack(values):
    return b"".join(field(number, value) for number, value in values.items())


def relay_to(worker, result_s):
    """Yields an address at which its trial gives TRIAL, and each result takes `result_s`."""
    n_results = Counter()

    def forge(route, header):
        reply = unpack(header)
        if Reply.SPEED in reply:
            figures = struct.unpack("<3Q", struct.pack("<3d", TRIAL, 20 * TRIAL, 0))
            reply[Reply.SPEED] = pack(*map(Fixed64, figures))
        elif Reply.RESULT in reply:
            n_results[route] += 1
            busy_ns = round(n_results[route] * result_s * 1e9)
            reply[Reply.RESULT] = repack(unpack(reply[Reply.RESULT]) | {2: busy_ns})
        return repack(reply)

    def carry(router, is_over):
        dealers = {}
        with ExitStack() as stack:
            while not is_over.is_set():
                ready = zmq.select([router, *dealers.values()], [], [], 0.01)[0]
                for route, dealer in dealers.items():
                    if dealer in ready:
                        header, *frames = dealer.recv_multipart()
                        router.send_multipart([route, forge(route, header), *frames])
                if router in ready:
                    route, *frames = router.recv_multipart()
                    if route not in dealers:
                        dealers[route] = stack.enter_context(zmq_socket(zmq.DEALER))
                        dealers[route].connect(f"tcp://{worker.address}")
                    dealers[route].send_multipart(frames)

    return zmq_thread(carry)


def test_the_next_start_plans_by_what_the_steps_took(tmp_path):
    path, env = tiny_model(layers=N_LAYERS), {"XDG_CACHE_HOME": str(tmp_path)}

    def plan(*flags):
        done = shoal("plan", "-m", path, "-t", 1, "--rpc", nodes, "--json", *flags, env=env)
        return [node for node in json.loads(done.stdout)["nodes"] if node["name"] != "local"]

    def figures(planned, key):
        return [node[key] for node in planned]

    with (
        workers(2, "-t", 1) as cluster,
        relay_to(cluster[0], 0.25) as fast,
        relay_to(cluster[1], 1.0) as slow,
    ):
        nodes = f"{fast},{slow}"
        before = plan()
        assert figures(before, "read_bytes_per_s") == [TRIAL, TRIAL]
        assert figures(before, "is_learnt") == [False, False]
        prompt = ("-p", "x" * 16 * 12, "-ub", 16)
        shoal(*arguments("-m", path, "--rpc", nodes, *prompt, n_tokens=12), env=env)
        after, afresh = plan(), plan("--remeasure")

    assert figures(after, "is_learnt") == [True, True]
    for node, held, result_s in zip(after, figures(before, "share"), (0.25, 1.0), strict=True):
        assert node["read_bytes_per_s"] == pytest.approx(held["weight_bytes"] / result_s, rel=0.3)
    # The last node also does less of a prompt, since it drops the rows before its last FFN.
    assert 4 < after[0]["multiplies_per_s"] / after[1]["multiplies_per_s"] < 5.3
    assert [share["layers"]["count"] for share in figures(before, "share")] == [4, 4]
    assert [share["layers"]["count"] for share in figures(after, "share")] == [7, 1]
    assert figures(afresh, "read_bytes_per_s") == [TRIAL, TRIAL]
    assert figures(afresh, "is_learnt") == [False, False]


def test_a_stored_trial_of_the_first_release_is_read(tmp_path):
    flags, env = ("plan", "-m", tiny_model(), "-t", 1, "--json"), {"XDG_CACHE_HOME": str(tmp_path)}
    shoal(*flags, env=env)
    (file,) = tmp_path.glob("shoal/speeds-v1/*")
    stored = struct.pack("<3dQq", 1e9, 2e9, 0, 0, int(file.stat().st_mtime))
    file.write_bytes(hashlib.blake2b(stored, digest_size=32).digest() + stored)
    (node,) = json.loads(shoal(*flags, env=env).stdout)["nodes"]
    assert (node["read_bytes_per_s"], node["multiplies_per_s"]) == (1e9, 2e9)
