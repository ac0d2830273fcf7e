"""shoal keygen, and what a key lets in and keeps out."""

import stat

import pytest
import zmq
from faults import cable_to
from gguf import GGUFReader, dequantize
from masters import assert_answers, error_from, model
from programs import shoal
from wire import Reply, connect, hello, zmq_socket
from workers import DEADLINE_S, Worker
from zmq.utils import z85


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys") / "新 folder" / "ours"
    shoal("keygen", folder)
    return folder


@pytest.fixture(scope="module")
def worker(keys):
    with Worker("-d", "CPU", "-t", 1, "--key", keys / "worker.key") as started:
        yield started


def read_key(path):
    """Its secret and its peer's public key, in hexadecimal."""
    return path.read_text().split()[5::2]


def test_keygen_writes_private_files_and_never_overwrites(keys):
    before = {path.name: path.read_bytes() for path in keys.iterdir()}
    assert sorted(before) == ["master.key", "worker.key"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys.iterdir()} == {0o600}
    assert "never overwritten" in shoal("keygen", keys, status=1).stderr
    assert {path.name: path.read_bytes() for path in keys.iterdir()} == before


def test_the_key_may_come_from_a_flag_or_from_shoal_key(keys, worker):
    assert_answers("--rpc", worker.address, "--key", keys / "master.key")
    assert_answers("--rpc", worker.address, env={"SHOAL_KEY": str(keys / "master.key")})


def test_weights_and_activations_show_on_the_link_only_without_a_key(keys):
    def samples_in_traffic(target, *flags):
        pieces = []
        with cable_to(target, pieces.append) as cable:
            assert_answers("--rpc", cable.address, *flags)
        return [sample in b"".join(pieces) for sample in samples]

    tensors = {tensor.name: tensor for tensor in GGUFReader(model()).tensors}
    embedding = tensors["token_embd.weight"]
    first_activation = dequantize(embedding.data[1], embedding.tensor_type)  # of BOS
    samples = [tensors["blk.1.attn_q.weight"].data.tobytes()[:32], first_activation.tobytes()[:32]]
    with Worker("-t", 1, "--no-cache") as plain:
        assert all(samples_in_traffic(plain))
    with Worker("-t", 1, "--no-cache", "--key", keys / "worker.key") as keyed:
        assert not any(samples_in_traffic(keyed, "--key", keys / "master.key"))


def test_a_master_without_a_key_is_told_to_give_one(worker):
    assert f"{worker.address}: the worker requires a key" in error_from("--rpc", worker.address)


def test_a_master_with_a_key_never_talks_in_plain_text(keys):
    with Worker() as plain:
        error = error_from("--rpc", plain.address, "--key", keys / "master.key")
        assert f"{plain.address}: the worker has no key" in error
        assert "took a lease" not in plain.log()


def test_a_key_of_another_pair_is_refused(worker, tmp_path):
    shoal("keygen", tmp_path)
    error = error_from("--rpc", worker.address, "--key", tmp_path / "master.key")
    assert f"{worker.address}: the worker's key and this master's are from different pairs" in error


def test_an_unlisted_key_is_refused_though_it_knows_the_worker(keys, worker, tmp_path):
    secret, _ = read_key(keys / "master.key")
    unlisted = tmp_path / "master.key"
    unlisted.write_text((keys / "master.key").read_text().replace(secret, "42" * 32))
    error = error_from("--rpc", worker.address, "--key", unlisted)
    assert f"{worker.address}: the worker does not list this master's key" in error
    worker.wait_for_log("turned away a master at 127.0.0.1")


def test_swapped_files_are_named(keys, worker):
    error = error_from("--rpc", worker.address, "--key", keys / "worker.key")
    assert "this is the worker's key, but shoal needs master.key" in error


def curve_options(secret, server):
    secret = z85.encode(bytes.fromhex(secret))
    return {
        "curve_secretkey": secret,
        "curve_publickey": zmq.curve_public(secret),
        "curve_serverkey": z85.encode(bytes.fromhex(server)),
    }


def test_only_the_masters_secret_gets_an_answer(keys, worker):
    master_secret, worker_public = read_key(keys / "master.key")
    worker_secret, _ = read_key(keys / "worker.key")
    with connect(worker, **curve_options(master_secret, worker_public)) as master:
        assert Reply.WELCOME in master.exchange(hello())

    for options in ({}, curve_options(worker_secret, worker_public)):
        with (
            zmq_socket(zmq.DEALER, **options) as socket,
            socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor,
        ):
            socket.connect(f"tcp://{worker.address}")
            socket.send(hello(name="stranger"))
            assert monitor.poll(DEADLINE_S * 1000)
            socket.disable_monitor()
            assert not socket.poll(0)
    assert "stranger" not in worker.log()
