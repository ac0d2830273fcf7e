"""Weights cross the wire once: a worker keeps them in memory and on disk, or has its own files."""

import fcntl
import hashlib
import os
import select
import shutil
import struct

import pytest
from faults import cable_to
from gguf import GGUFReader
from logits import answer, assert_identical
from masters import running
from models import tiny_model
from namespaces import after_mounting
from wire import Reply, Request, connect, pack, refusal, unpack
from workers import Worker, origins, rpc_list, wait_until

SIZE = 2 * 2**20  # of the model's weights, nearly


def model(seed=0):
    return tiny_model(seed=seed)


def worker(folder, *flags, prefix=()):
    return Worker("-t", 2, "--cache-dir", folder, *flags, prefix=prefix)


def load(node, path=None, address=None):
    """Also checks the answer."""
    path = path or model()
    actual = answer(path, "Hello", 2, "--rpc", address or node.address, "-c", 64, "-ub", 8)
    assert list(actual.plan) == [address or node.address]
    assert_identical(actual, answer(path, "Hello", 2))
    return origins(node)


def only(found):
    """The name of the one origin that gave the weights."""
    (name,) = (name for name, size in found._asdict().items() if size > 0.02 * SIZE)
    return name


def entries(folder):
    return sorted(folder.glob("weights-v1/??/*"))


def disk_bytes(folder):
    return sum(entry.stat().st_size for entry in entries(folder))


def test_a_second_start_sends_no_weights(tmp_path):
    with worker(tmp_path) as node, cable_to(node) as cable:
        assert only(load(node, address=cable.address)) == "sent"
        assert cable.n_bytes > SIZE * 0.9
        cable.n_bytes = 0
        assert only(load(node, address=cable.address)) == "loaded"
        assert origins(node).sent == 0
        assert cable.n_bytes < SIZE / 3  # nearly all of which times the link
    with worker(tmp_path) as node:
        assert only(load(node)) == "cached"
        assert origins(node).sent == 0


def test_the_cache_is_in_the_users_own_by_default(tmp_path):
    with Worker("-c", env={"XDG_CACHE_HOME": str(tmp_path)}) as node:
        load(node)
    assert disk_bytes(tmp_path / "shoal") > SIZE * 0.9
    assert (tmp_path / "shoal").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("flags", "second"), [(["--no-keep"], "cached"), (["--no-cache"], "loaded")]
)
def test_each_store_can_be_turned_off(tmp_path, flags, second):
    with worker(tmp_path, *flags) as node:
        assert [only(load(node)), only(load(node))] == ["sent", second]
    assert bool(entries(tmp_path)) == (second == "cached")


def test_a_worker_that_keeps_nothing_is_sent_plain_rows(tmp_path):
    with worker(tmp_path, "--no-cache", "--no-keep") as node:
        actual = answer(model(), "Hello", 2, "--rpc", node.address)
        assert "weights:" not in node.log()
    assert_identical(actual, answer(model(), "Hello", 2))


def test_idle_weights_give_way_when_their_memory_is_needed(tmp_path):
    with worker(tmp_path, "--no-cache", "-m", "6M") as node:
        assert [only(load(node, model(seed))) for seed in (0, 1, 0)] == ["sent", "sent", "loaded"]
        assert only(load(node, model(2))) == "sent"
        assert only(load(node, model(0))) == "loaded"
        assert load(node, model(1)).sent > SIZE / 3


def test_a_new_share_reuses_strips(tmp_path):
    path = tiny_model(ffn=256 * 64, vocab=256 * 64, layers=1)
    with worker(tmp_path, "--no-keep") as node:
        nodes = ("-sm", "tensor", "--rpc", f"local,{node.address}")
        answer(path, "Hello", 2, *nodes, "-ts", "1,1")
        first = origins(node)
        actual = answer(path, "Hello", 2, *nodes, "-ts", "2,3")
        assert origins(node).sent < first.sent / 4 < origins(node).cached / 3
    with Worker("--no-cache", "--no-keep") as plain:
        nodes = ("-sm", "tensor", "--rpc", f"local,{plain.address}")
        assert_identical(actual, answer(path, "Hello", 2, *nodes, "-ts", "2,3"))


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def test_damaged_entries_are_sent_again(tmp_path):
    with worker(tmp_path, "--no-keep") as node:
        load(node)
        large = [entry for entry in entries(tmp_path) if entry.stat().st_size > 30000]
        flip_last_byte(large[0])
        os.truncate(large[1], 1000)
        large[2].write_bytes(b"")
        twin = next(e for e in large[4:] if e.stat().st_size == large[3].stat().st_size)
        shutil.copy(twin, large[3])
        (tmp_path / "weights-v1" / "size").write_bytes(b"nonsense")
        assert 4 * 30000 < load(node).sent < SIZE / 4
        assert load(node).sent == 0


def test_entries_that_others_could_write_are_used_only_if_they_have_their_hash(tmp_path):
    with worker(tmp_path, "--no-keep") as node:
        load(node)
        forged = max(entries(tmp_path), key=lambda entry: entry.stat().st_size)
        twins = (e for e in entries(tmp_path) if e.stat().st_size == forged.stat().st_size)
        checksum_at = 48
        twin = next(entry for entry in twins if entry != forged)
        forged.write_bytes(forged.read_bytes()[:checksum_at] + twin.read_bytes()[checksum_at:])
        for entry in entries(tmp_path):
            entry.chmod(0o666)
        assert 0 < load(node).sent < SIZE / 4


def test_a_worker_that_dies_in_a_write_leaves_no_entry_and_no_lock(tmp_path):
    with worker(tmp_path, prefix=["prlimit", "--fsize=20000", "--core=0"]) as node:
        load(node)  # a write that the limit cuts short is not kept
        assert max(entry.stat().st_size for entry in entries(tmp_path)) < 20000
    with worker(tmp_path) as node:
        incoming = tmp_path / "weights-v1" / "incoming"
        os.mkfifo(incoming)  # a write of more than a page blocks there, with the lock held
        with open(os.open(incoming, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as pipe:
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
            with running("--rpc", node.address, "-m", model(), n_tokens=1) as master:
                wait_until(lambda: select.select([pipe], [], [], 0)[0])
                node.kill()
                master.finish(0)
            torn = pipe.read(4096)
    incoming.unlink()
    incoming.write_bytes(torn)
    with worker(tmp_path, "--no-keep") as node:
        load(node)
        assert only(load(node)) == "cached"
    assert not incoming.exists()


def test_a_full_disk_is_only_a_warning(tmp_path):
    small_disk = after_mounting("-t", "tmpfs", "-o", "size=1M", "none", tmp_path)
    with worker(tmp_path, "--no-keep", prefix=small_disk) as node:
        load(node)
        assert "it is full, or its disk is" in node.log()
        assert 2**19 < load(node).cached < 2**20


def test_a_read_only_folder_is_read_and_not_written(tmp_path):
    with worker(tmp_path) as node:
        load(node)
    before = entries(tmp_path)
    read_only = after_mounting("--bind", "-o", "ro", tmp_path, tmp_path)
    with worker(tmp_path, prefix=read_only) as node:
        assert only(load(node)) == "cached"
        assert only(load(node, model(1))) == "sent"
        assert "Read-only file system" in node.log()
    assert entries(tmp_path) == before


def test_entries_of_another_format_are_not_read(tmp_path):
    with worker(tmp_path, "--no-keep") as node:
        load(node)
        shutil.copytree(tmp_path / "weights-v1", tmp_path / "weights-v2")
        for entry in entries(tmp_path):
            entry.write_bytes(entry.read_bytes().replace(b"SHOALW1", b"SHOALW2", 1))
        assert only(load(node)) == "sent"
    assert len(list(tmp_path.glob("weights-v2/??/*"))) == len(entries(tmp_path))


def test_the_folder_may_vanish(tmp_path):
    with worker(tmp_path / "cache", "--no-keep") as node:
        load(node)
        shutil.rmtree(tmp_path / "cache")
        assert [only(load(node)), only(load(node))] == ["sent", "cached"]


def test_a_folder_that_cannot_be_made_is_only_a_warning(tmp_path):
    (tmp_path / "file").touch()
    with worker(tmp_path / "file" / "cache") as node:
        assert "warning: there is no weight cache" in node.log()
        assert only(load(node)) == "sent"


def test_the_stalest_model_leaves_a_full_cache(tmp_path):
    with worker(tmp_path, "--no-keep", "--cache-size", "5700K") as node:
        for seed in (0, 1, 0, 2):
            load(node, model(seed))
            assert disk_bytes(tmp_path) <= 5700 * 1024
        assert load(node, model(0)).sent == load(node, model(2)).sent == 0
        assert load(node, model(1)).sent > SIZE / 4
    with worker(tmp_path, "--cache-size", "1M"):
        assert 0 < disk_bytes(tmp_path) <= 2**20


def test_a_model_larger_than_the_cache_keeps_its_first_part_there(tmp_path):
    with worker(tmp_path, "--no-keep", "--cache-size", "1M") as node:
        load(node)
        assert "the rest of this model is not cached" in node.log()
        assert load(node).cached > 0.7 * 2**20
    assert disk_bytes(tmp_path) <= 2**20


def test_two_workers_share_a_folder_within_its_size(tmp_path):
    flags = ("--no-keep", "--cache-size", "1500K")
    with worker(tmp_path, *flags) as first, worker(tmp_path, *flags) as second:
        actual = answer(model(), "Hello", 2, "--rpc", rpc_list([first, second]))
        assert_identical(actual, answer(model(), "Hello", 2))
        assert 2**20 < disk_bytes(tmp_path) <= 1500 * 1024
        assert load(first).cached > 0  # which strips are there depends on who wrote first
        assert disk_bytes(tmp_path) <= 1500 * 1024


@pytest.mark.parametrize("parts", [1, 3])
def test_weights_come_from_the_workers_own_files(tmp_path, parts):
    models = tmp_path / "my models"
    shutil.copytree(model(1).parent, models / "another")
    (models / "broken.gguf").write_text("not a model")
    (models / "loop").symlink_to(models)
    with worker(tmp_path, "--no-keep", "--model-dir", models) as node:
        shutil.copytree(tiny_model(seed=0, parts=parts).parent, models / "new" / "copy")
        assert only(load(node)) == "own"
        answer(model(), "Hello", 2, "-sm", "tensor", "--rpc", f"local,{node.address}")
        assert origins(node).sent == 0
    assert not entries(tmp_path)


def test_a_file_that_differs_is_used_only_where_it_matches(tmp_path):
    flip_last_byte(shutil.copy(model(), tmp_path / "copy.gguf"))
    with Worker("--no-cache", "--model-dir", tmp_path) as node:
        assert 0 < load(node).sent < SIZE / 10


def test_a_missing_model_folder_is_an_error(tmp_path):
    node = Worker("--model-dir", tmp_path / "absent")
    assert node.process.wait(30) == 1
    assert "absent: No such file" in node.log()
    node.close()


def test_a_file_changed_in_place_is_hashed_anew(tmp_path):
    """Its size and modification time stay as they were."""
    path, hashes = tmp_path / "model.gguf", tmp_path / "shoal" / "hashes-v1"
    shutil.copy(model(), path)

    def run():
        flags = ("--rpc", node.address)
        return answer(path, "Hello", 2, *flags, env={"XDG_CACHE_HOME": str(tmp_path)})

    with worker(tmp_path) as node:
        wait_until(lambda: run() and hashes.exists())
        assert_identical(run(), answer(model(), "Hello", 2))
        flip_last_byte(*hashes.iterdir())
        assert_identical(run(), answer(model(), "Hello", 2))
        before = path.stat()
        with path.open("r+b") as file:
            file.write(model(1).read_bytes())
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert_identical(run(), answer(model(1), "Hello", 2))


ROWS = bytes(range(256)) * 4  # 16 rows of 16 floats


def strip(data, length=16):
    return struct.pack("<I", length) + hashlib.blake2b(data, digest_size=32).digest()


def offer(master, handle, strips, n_rows=16):
    return master.ask(
        Request.OFFER_WEIGHT, pack(handle, 0, 0, n_rows, 16), 0, b"", 0, 0, frames=[strips]
    )


def wanted(reply):
    return list(unpack(reply[Reply.WANTED]).get(1, b""))


@pytest.mark.parametrize("change", ["overwritten", "emptied"])
def test_an_own_file_that_changes_during_a_load_is_no_longer_used(tmp_path, change):
    def offer_first_rows(handle):
        shape = pack(handle, 0, 0, 16, tensor.data.shape[1])
        strips = strip(tensor.data[:16].tobytes())
        name = tensor.name.encode()
        return master.ask(Request.OFFER_WEIGHT, shape, 0, name, 0, 0, frames=[strips])

    original, other = (tiny_model(mix="f32", layers=1, seed=seed) for seed in (0, 1))
    tensor = next(t for t in GGUFReader(original).tensors if t.name == "blk.0.attn_v.weight")
    path = shutil.copy(original, tmp_path / "model.gguf")
    with (
        Worker("--no-cache", "--no-keep", "--model-dir", tmp_path) as node,
        connect(node) as master,
    ):
        master.take_lease()
        assert wanted(offer_first_rows(1)) == []
        path.write_bytes(other.read_bytes() if change == "overwritten" else b"")
        assert wanted(offer_first_rows(2)) == [0]


@pytest.mark.parametrize(("has_room", "flags"), [(True, ()), (False, ()), (True, ("--no-keep",))])
def test_a_weight_that_is_sent_ahead_holds_no_memory_and_needs_none(tmp_path, has_room, flags):
    with (
        worker(tmp_path, "-m", "1M", *flags) as node,
        connect(node) as first,
        connect(node) as ahead,
    ):
        first.take_lease()
        if not has_room:
            assert Reply.DONE in first.ask(Request.ADD_WEIGHT, 9, 0, 0, 1 << 14, 16)
        assert wanted(offer(ahead.take_lease(prefetches=1), 1, strip(ROWS))) == [0]
        assert "open already" in refusal(offer(ahead, 1, strip(ROWS)))
        assert "out of range" in refusal(offer(ahead, 1 << 30, strip(ROWS)))
        assert Reply.DONE in ahead.ask(Request.WRITE_STRIP, 1, 0, frames=[ROWS])
        assert Reply.DONE in first.ask(Request.RELEASE)
        assert first.take_lease().free_bytes == 1 << 20
        assert wanted(offer(first, 1, strip(ROWS))) == []
        first.ask(Request.RELEASE)
        found = origins(node)
        stays = has_room and not flags
        assert (found.loaded > 0, found.cached > 0) == (stays, not stays)


def test_one_master_cannot_poison_anothers_weights(tmp_path):
    other = bytes(len(ROWS))
    with worker(tmp_path) as node, connect(node) as master:
        master.take_lease()
        assert wanted(offer(master, 1, strip(ROWS))) == [0]
        assert "not what was offered" in refusal(
            master.ask(Request.WRITE_STRIP, 1, 0, frames=[other])
        )
        assert Reply.DONE in master.ask(Request.WRITE_WEIGHT, 1, 0, frames=[other])
        assert "written already" in refusal(master.ask(Request.WRITE_STRIP, 1, 0, frames=[ROWS]))
        assert not entries(tmp_path)

        assert wanted(offer(master.take_lease(), 1, strip(ROWS))) == [0]
        assert Reply.DONE in master.ask(Request.WRITE_STRIP, 1, 0, frames=[ROWS])
        assert wanted(offer(master.take_lease(), 1, strip(ROWS))) == []
        assert "written already" in refusal(master.ask(Request.WRITE_WEIGHT, 1, 0, frames=[other]))


@pytest.mark.parametrize(
    ("strips", "cause"),
    [
        (b"", "do not cover"),
        (strip(ROWS), "do not cover"),
        (strip(ROWS, 8) * 4, "cannot take"),
        (strip(ROWS, 16) * 3, "cannot take"),
        (strip(ROWS, 2**32 - 16) + strip(ROWS, 48), "at most 256"),
        (strip(ROWS, 32) + b"x", "not a multiple"),
    ],
    ids=range(6),
)
def test_strips_that_do_not_make_the_weight_are_refused(tmp_path, strips, cause):
    with worker(tmp_path) as node, connect(node) as master:
        assert cause in refusal(offer(master.take_lease(), 1, strips, n_rows=32))
        assert "not wanted" in refusal(master.ask(Request.WRITE_STRIP, 1, 0, frames=[ROWS]))
