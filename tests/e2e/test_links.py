"""Workers exchange sums and activations directly, and through the master with the same bits."""

import hashlib
import json
import random
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
from faults import stuck, worker_behind_cables
from logits import answer, assert_identical
from masters import running
from models import model_file, tiny_model
from oracle_cases import CASES, build
from programs import shoal
from serving import Server, said
from wire import Reply, Request, connect, double, field, pack, refusal, unpack
from workers import SLOWNESS, Worker, rpc_list, wait_until

PROMPT = "The workers of a cluster pass numbers to each other."
N_TOKENS = 24
PLANS = {  # nodes, and flags
    "stages": (3, ()),
    "a pair": (2, ("-sm", "tensor")),
    "a group": (4, ("-sm", "tensor")),
    "two pairs": (4, ("-sm", "tensor", "--group-size", 2)),
    "three and one": (4, ("-sm", "tensor", "--group-size", 3)),
}


class Tap:
    """Counts the bytes on all links, and acts once when they pass a mark."""

    def __init__(self):
        self.arm(None, None)

    def arm(self, mark, act):
        self.seen, self.mark, self.act = bytearray(), mark, act

    def watch(self, data, cable):
        self.seen += data
        if self.mark is not None and len(self.seen) >= self.mark and len(data) > 100:
            self.mark = None
            self.act(cable, data)


@pytest.fixture(scope="module")
def started():
    tap = Tap()
    with ExitStack() as stack:
        nodes = [stack.enter_context(worker_behind_cables("-t", 1)) for _ in range(4)]
        for node in nodes:
            node.to_peers.watch = lambda data, cable=node.to_peers: tap.watch(data, cable)
        yield nodes, tap


@pytest.fixture
def cluster(started):
    nodes, tap = started
    tap.arm(None, None)
    yield nodes
    for node in nodes:
        node.to_peers.reset()
        node.to_peers.plug()


@pytest.fixture
def tap(started, cluster):
    return started[1]


def over(cluster, plan):
    count, flags = PLANS[plan]
    shares = ",".join(["1"] * count)
    return ("--rpc", rpc_list(cluster[:count]), "-ts", shares, "-ub", 16, *flags)


def ask(cluster, plan, *flags, path=None, n_tokens=N_TOKENS):
    return answer(path or tiny_model(), PROMPT, n_tokens, *over(cluster, plan), *flags)


def bytes_to_master(cluster, run):
    before = sum(node.to_master.n_bytes_back for node in cluster)
    result = run()
    return result, sum(node.to_master.n_bytes_back for node in cluster) - before


@pytest.mark.parametrize("plan", PLANS)
def test_links_spare_the_master_and_change_no_bit(cluster, tap, plan):
    expected, without = bytes_to_master(cluster, lambda: ask(cluster, plan, "--no-links"))
    assert not tap.seen
    actual, with_links = bytes_to_master(cluster, lambda: ask(cluster, plan))
    assert_identical(actual, expected)
    assert "link" not in actual.log
    assert without - with_links > len(tap.seen) / 4 > 10_000


@pytest.mark.parametrize("name", ["llama-f32", "qwen35moe-odd-f32", "qwen3next-odd-q4_k_m"])
def test_sums_of_other_forms_keep_their_bits(cluster, name):
    """These have sums in F32, and members that have no part in some."""
    path = model_file(build(CASES[name]))
    expected = ask(cluster, "a group", "--no-links", path=path, n_tokens=4)
    assert_identical(ask(cluster, "a group", path=path, n_tokens=4), expected)


def test_the_masters_own_device_is_a_member_like_any(cluster, tap):
    flags = ("-sm", "tensor", "-ts", "1,1,1", "--rpc", f"local,{rpc_list(cluster[:2])}")
    expected = answer(tiny_model(), PROMPT, 4, *flags, "--no-links")
    assert_identical(answer(tiny_model(), PROMPT, 4, *flags), expected)
    assert len(tap.seen) > 10_000


def test_what_the_links_carry_looks_random(cluster, tap):
    ask(cluster, "stages")
    for place in range(4):  # of a float's bytes, one would hold few values
        counts = [tap.seen[place::4].count(value) for value in range(1, 256)]
        assert max(counts) < 2 * len(tap.seen) / 4 / 256


def damage(_, data):
    data[len(data) // 2] ^= 1


FAULTS = {
    "reset": lambda cable, _: cable.reset(),
    "damage": damage,
    "silence": lambda cable, _: cable.pull(),
}


@pytest.mark.parametrize(
    ("plan", "name"),
    [*((plan, "llama-q4_k_m") for plan in PLANS), ("two pairs", "qwen3next-odd-q4_k_m")],
)
def test_a_link_that_breaks_at_any_moment_changes_no_bit(cluster, tap, plan, name):
    path = model_file(build(CASES[name]))
    expected = ask(cluster, plan, path=path)
    n_bytes, chance = len(tap.seen), random.Random(plan)
    for fault, start in [("reset", 0.02), ("damage", 0.3), ("reset", 0.7)]:
        tap.arm(n_bytes * (start + chance.random() / 10), FAULTS[fault])
        actual = ask(cluster, plan, path=path)
        assert_identical(actual, expected)
        has_struck = tap.mark is None  # the bytes of a sum depend on the links' measured speed
        assert has_struck or start > 0.5
        assert ("have lost their direct link" in actual.log) == has_struck, actual.log
        assert "going on with" not in actual.log


@pytest.mark.parametrize("plan", ["stages", "a group"])
def test_a_link_that_goes_silent_is_given_up(cluster, tap, plan):
    expected = ask(cluster, plan)
    tap.arm(len(tap.seen) / 3, FAULTS["silence"])
    actual = ask(cluster, plan, "--rpc-timeout", SLOWNESS + 1)
    assert_identical(actual, expected)
    assert "it went silent" in actual.log
    assert "going on with" not in actual.log


def test_a_server_takes_a_link_back_into_use(cluster, tap):
    with Server(tiny_model(), *over(cluster, "a pair"), "--rpc-timeout", SLOWNESS + 1) as server:
        say = partial(said, server, max_tokens=N_TOKENS)
        expected = say()
        for node in cluster:
            node.to_peers.reset()
        wait_until(lambda: say() == expected and "lost their direct link" in server.log())
        server.wait_for_log("all direct links are up")
        tap.arm(None, None)
        assert say() == expected
        assert len(tap.seen) > 1000


def test_one_end_that_can_be_dialled_is_enough(cluster):
    cluster[0].to_peers.pull()
    assert "link" not in ask(cluster, "a group").log


def test_workers_that_cannot_reach_each_other_say_so_and_go_through_the_master(cluster):
    expected = ask(cluster, "two pairs")
    for node in cluster[:2]:
        node.to_peers.pull()
    actual = ask(cluster, "two pairs", "--rpc-timeout", SLOWNESS + 1)
    assert_identical(actual, expected)
    assert f"{cluster[0].address} and {cluster[1].address} cannot link directly" in actual.log
    assert "--link-port" in actual.log


def test_ctrl_c_while_links_are_made_blames_no_worker(cluster):
    for node in cluster[:2]:
        node.to_peers.pull()
    n_dialled = cluster[0].to_peers.n_connections
    with running(*over(cluster, "a pair")) as master:
        wait_until(lambda: cluster[0].to_peers.n_connections > n_dialled)
        master.process.send_signal(signal.SIGINT)
        assert "lost" not in master.finish(130)


def test_a_stuck_worker_is_found_while_the_master_asks_its_peer_about_links(cluster, tap):
    """The second pair has a prompt's first chunk, and the first loses its link in the next one."""
    flags = (*over(cluster, "two pairs"), "--rpc-timeout", SLOWNESS)
    request = {"n_predict": 1, "temperature": 0, "cache_prompt": False}
    with Server(tiny_model(), *flags, "--cache-ram", 0) as server:
        tap.arm(None, None)
        server.json("/completion", {"prompt": [5] * 32, **request})
        tap.arm(len(tap.seen) * 0.4, lambda *_: [node.to_peers.reset() for node in cluster[:2]])
        time.sleep(0.2)  # halted in mid-reply, it would hold up the pings too
        with stuck(cluster[3]):
            server.json("/completion", {"prompt": [6] * 48, **request})
        assert tap.mark is None
        assert f"{cluster[3].address}: its compute is stuck" in server.log()


def rewrite_cache(folder, change):
    for file in folder.iterdir():
        content = change(file.read_bytes()[32:])
        file.write_bytes(hashlib.blake2b(content, digest_size=32).digest() + content)


def test_auto_chooses_again_if_a_groups_links_cannot_be_had(cluster, tmp_path):
    """The remembered speeds make a pair pay only with its link. They are not measured again while
    another master uses the workers."""
    pair, env = cluster[:2], {"XDG_CACHE_HOME": str(tmp_path)}
    flags = ("--rpc", rpc_list(pair), "-sm", "auto", "-t", 1, "--rpc-timeout", SLOWNESS + 1)

    def plan(*more):
        words = ("plan", "-m", tiny_model(), "--for", "run", "--json", *flags, *more)
        return json.loads(shoal(*words, env=env).stdout)

    def speed(old):
        is_worker = any(old[24:32])
        return struct.pack("<3d", 1e6 if is_worker else 1e3, 1e12, 0) + old[24:]

    plan()
    rewrite_cache(tmp_path / "shoal/speeds-v1", speed)
    rewrite_cache(tmp_path / "shoal/links-v1", lambda old: struct.pack("<2d", 0.1, 1e9) + old[16:])
    with ExitStack() as stack:
        for node in pair:
            other = stack.enter_context(connect(node)).take_lease()
            assert Reply.DONE in other.ask(Request.ADD_WEIGHT, 1, 0, 0, 32, 32)
            node.to_peers.pull()
        assert plan()["split_mode"] == "tensor" != plan("--no-links")["split_mode"]
        log = answer(tiny_model(), PROMPT, 2, *flags, env=env).log
    assert "cannot link directly" in log
    assert "a part of" not in log.split("going on with")[1]


def test_a_link_port_that_is_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("-t", 1, "--link-port", taken.getsockname()[1])
        with Worker(*flags) as first, Worker(*flags) as second:
            log = ask([first, second], "a pair", "--rpc-timeout", SLOWNESS + 1, n_tokens=2).log
    assert "cannot listen on" in log
    assert "Address already in use" in log


def test_masters_that_share_workers_do_not_wait_for_each_other_for_ever(cluster):
    """Each worker may come to the two masters' steps in another order."""
    with Worker("-t", 1) as first, Worker("-t", 1) as second:
        expected = ask([first, second], "a pair", n_tokens=40)
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(ask, [first, second], "a pair", n_tokens=40) for _ in range(3)]
            for run in runs:
                assert_identical(run.result(), expected)
                assert "link" not in run.result().log


def test_missed_drafts_change_no_text_in_a_pipeline_of_groups(cluster, tap):
    run = ("run", "-m", tiny_model(), "-p", PROMPT, "-n", 40, "--temp", 0, "--ignore-eos")
    run += ("-no-cnv", *over(cluster, "two pairs"))
    drafts = ("-md", tiny_model(layers=2), "--spec-fixed-depth", "--draft-max", 4)
    drafted = shoal(*run, *drafts)
    assert drafted.stdout == shoal(*run).stdout
    assert "link" not in drafted.stderr
    tap.arm(len(tap.seen) / 3, damage)
    disturbed = shoal(*run, *drafts)
    assert disturbed.stdout == drafted.stdout
    assert "have lost their direct link" in disturbed.stderr


def invite(master, address):
    assert unpack(master.ask(Request.OPEN_LINKS, True)[Reply.LINKS])[1] > 0
    invitation = pack(1, bytes(32), True, False, address.encode())
    assert Reply.DONE in master.ask(Request.CONNECT_LINKS, [invitation], double(0.2))
    return unpack(unpack(master.ask(Request.QUERY_LINKS)[Reply.LINKS])[3])[3].decode()


def test_a_worker_without_a_key_dials_only_addresses_on_loopback():
    """Both others would lead to this test's own socket."""
    with socket.create_server(("127.0.0.1", 0)) as target, Worker("-t", 1) as worker:
        port = target.getsockname()[1]
        target.settimeout(0)
        with connect(worker) as master:
            master.take_lease()
            for address in (f"0.0.0.0:{port}", f"localhost:{port}"):
                assert invite(master, address) == ""
                with pytest.raises(BlockingIOError):
                    target.accept()
            assert "no answer" in invite(master, f"127.0.0.1:{port}")
            with target.accept()[0] as dialled:
                assert len(dialled.recv(1000, socket.MSG_WAITALL)) == 40  # its hello


def test_wrong_requests_about_links_are_refused():
    with Worker("-t", 1) as worker, connect(worker) as master:
        master.take_lease()
        assert "no port" in refusal(master.ask(Request.CONNECT_LINKS, [], double(1)))
        master.ask(Request.OPEN_LINKS, True)
        for invitation, seconds, cause in [
            (pack(1, bytes(31), True, False), 1, "31 bytes"),
            (pack(5000, bytes(32), True, False), 1, "peer 5000"),
            (pack(1, bytes(32), True, False), float("nan"), "silence"),
        ]:
            assert cause in refusal(
                master.ask(Request.CONNECT_LINKS, [invitation], double(seconds))
            )
        master.n_sent += 1
        recall = pack(master.lease, master.n_sent) + field(Request.RECALL, 7)
        assert "no output 7" in refusal(master.exchange(recall))
