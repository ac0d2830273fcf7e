"""Workers give each other the strips that they have, and the master sends whatever that misses."""

import socket
import time
from contextlib import ExitStack

import pytest
from logits import answer, assert_identical
from mocks import vacant_port
from models import tiny_model
from programs import shoal
from routing import ASK
from serving import Server
from workers import UNITS, Worker, origins, rpc_list, workers

MIB = 2**20
SHAPE = {"ffn": 256 * 32, "layers": 8}


@pytest.fixture(scope="module")
def model():
    """About 30 MiB. A master remembers a file's hashes only once it is 3 s old."""
    path = tiny_model(**SHAPE)
    time.sleep(max(0, int(path.stat().st_ctime) + 3.01 - time.time()))
    return path


@pytest.fixture
def cluster(model, tmp_path):
    """Makes keyed workers with caches of their own. The first has had the whole model."""
    shoal("keygen", tmp_path)
    key = ("--key", tmp_path / "master.key")
    with ExitStack() as stack:

        def start(count, *flags):
            own = ("-t", 1, "--key", tmp_path / "worker.key", *flags, "--cache-dir")
            nodes = [stack.enter_context(Worker(*own, tmp_path / f"{i}")) for i in range(count)]
            alone = answer(model, "Hello", 2, *key, "--rpc", nodes[0].address)

            def run(*more):
                return answer(model, "Hello", 2, *key, "--rpc", rpc_list(nodes), *more)

            return nodes, alone, run

        yield start


def copied(node):
    """The bytes that it took, and those that it gave."""
    found = node.wait_for_log(r"strips: (\S+) (\w+) taken from peers, (\S+) (\w+) given")
    return float(found[1]) * UNITS[found[2]], float(found[3]) * UNITS[found[4]]


def test_new_workers_get_strips_from_a_peer_and_the_rest_from_the_master(cluster):
    (old, *new), alone, run = cluster(3)
    assert_identical(run("-ts", "2,3,3"), alone)
    taken, given = copied(old)
    assert taken == 0 and given > MIB
    assert sum(origins(node).cached for node in new) == pytest.approx(given, rel=0.02)


def test_a_tensor_split_takes_the_strips_that_it_has_in_common(cluster):
    (_, new), _, run = cluster(2)
    split = ("-sm", "tensor", "-ts", "1,3")
    actual = run(*split)
    assert origins(new).cached == copied(new)[0] > 0  # gate and up, which are cut by rows
    with workers(2, "-t", 1, "--no-cache", "--no-keep") as plain:
        path = tiny_model(**SHAPE)
        assert_identical(actual, answer(path, "Hello", 2, "--rpc", rpc_list(plain), *split))


def test_the_master_sends_what_a_peer_has_damaged(cluster, tmp_path):
    (_, new), alone, run = cluster(2)
    damaged = sorted(tmp_path.glob("0/weights-v1/??/*"))[::2]
    for entry in damaged:
        entry.write_bytes(entry.read_bytes()[:-4] + b"oops")
    assert_identical(run("-ts", "1,3"), alone)
    assert origins(new).cached == copied(new)[0] > 0
    assert not all(entry.exists() for entry in damaged)  # it came upon some


def test_the_master_sends_all_where_workers_have_no_link(cluster):
    with socket.create_server(("127.0.0.1", 0)) as occupier:
        (_, new), alone, run = cluster(2, "--link-port", occupier.getsockname()[1])
        assert_identical(run("-ts", "1,3", "--rpc-timeout", 1), alone)
    assert copied(new) == (0, 0)
    assert origins(new).sent > 20 * MIB


def test_no_links_leaves_it_all_to_the_master(cluster):
    nodes, alone, run = cluster(2)
    assert_identical(run("-ts", "1,3", "--no-links"), alone)
    assert origins(nodes[1]).sent > 20 * MIB
    assert not any("strips:" in node.log() for node in nodes)


def test_a_worker_that_joins_a_server_gets_strips_from_a_peer(model, tmp_path):
    flags = ("-t", 1, "--cache-dir")
    with vacant_port() as address, Worker(*flags, tmp_path / "old") as old:
        nodes = ("--rpc", f"{old.address},{address}", "-ts", "1,3", "--rpc-wait", 0)
        with Server(model, *nodes, env={"XDG_CACHE_HOME": str(tmp_path)}) as server:
            text = server.json("/completion", ASK)["content"]
            with Worker(*flags, tmp_path / "new", port=address.rpartition(":")[2]) as new:
                server.wait_for_log(f"going on with .*{address}")
                assert copied(new)[0] == copied(old)[1] > 0
                assert server.json("/completion", ASK)["content"] == text
