"""Workers' announcements and the master's search, through real Avahi daemons in namespaces."""

import signal
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from avahi import avahi_lan
from programs import BUILD, shoal
from workers import DEADLINE_S, Worker, freeze, wait_until

DRIVER = BUILD / "tests" / "e2e" / "discovery_driver"


@pytest.fixture
def keys(tmp_path):
    shoal("keygen", tmp_path / "ours")
    return tmp_path / "ours"


@contextmanager
def searching(keys, prefix=(), program=DRIVER):
    """Yields the first list, and a function that gives the current one."""
    command = [*prefix, program, keys / "master.key"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as driver:

        def ask():
            driver.stdin.write("\n")
            return driver.stdout.readline().strip()

        try:
            yield driver.stdout.readline().strip(), ask
            driver.stdin.close()
            assert driver.wait(DEADLINE_S) == 0
        finally:
            driver.kill()


def worker_on(host, address, keys, *flags, port=50052):
    key = ("--key", keys / "worker.key") if keys else ("--no-key",)
    return Worker("-t", 1, "-H", address, *key, *flags, port=port, prefix=host.prefix)


def test_a_master_finds_the_workers_that_have_its_key_and_are_meant_to_be_found(keys, tmp_path):
    shoal("keygen", tmp_path / "theirs")
    shoal("keygen", tmp_path / "unused")
    with avahi_lan(3, names=["master", "twin", "twin"]) as hosts, ExitStack() as stack:
        master, first, second = hosts
        second.namespace.run("ip address add 10.77.0.30/24 dev eth0")
        second.namespace.run("ip address add 10.77.0.31/24 dev eth0")
        quiet = [
            stack.enter_context(worker)
            for worker in (
                worker_on(first, "127.0.0.1", keys, port=1001),
                worker_on(first, "0.0.0.0", None, port=1002),
                worker_on(first, "0.0.0.0", keys, "--no-announce", port=1003),
            )
        ]
        announced = [
            stack.enter_context(worker)
            for worker in (
                worker_on(first, "0.0.0.0", keys),
                worker_on(master, "0.0.0.0", keys),  # also seen on loopback
                worker_on(second, "10.77.0.30", keys),
                worker_on(second, "10.77.0.31", keys),  # wants the same name
                worker_on(first, "0.0.0.0", tmp_path / "theirs", port=1004),
            )
        ]
        names = [worker.wait_for_log('announced to the LAN as "(.*)"')[1] for worker in announced]
        assert len(set(names)) == len(names)
        found = [f"10.77.0.{n}:50052" for n in (1, 2, 30, 31)]
        with searching(keys, master.prefix) as (at_first, ask):
            assert at_first.split() == found
            announced[0].kill()
            with searching(tmp_path / "unused", master.prefix) as (_, ask_other):
                wait_until(lambda: "4 announced workers have another key" in ask_other(), ask_other)
            wait_until(lambda: ask().split() == [found[0], *found[2:]], ask)
        assert not any("announced" in worker.log() for worker in quiet)


def test_both_ends_wait_for_daemons_that_start_late_restart_or_freeze(keys):
    with (
        avahi_lan(2, started=False) as (master, host),
        worker_on(host, "0.0.0.0", keys) as worker,
        searching(keys, master.prefix) as (at_first, ask),
    ):
        assert "daemon is not running" in at_first
        assert "announce" not in worker.log()
        master.start()
        host.start()
        wait_until(lambda: ask() == "10.77.0.2:50052", ask)

        master.stop(with_bus=True)
        host.stop()
        wait_until(lambda: "daemon is not running" in ask(), ask)
        master.start()
        host.start()
        wait_until(lambda: ask() == "10.77.0.2:50052", ask)

        freeze(host.avahi)
        worker.process.send_signal(signal.SIGTERM)
        assert worker.process.wait(DEADLINE_S) == 0


def test_a_build_without_avahi_says_so(keys):
    with searching(keys, program=f"{DRIVER}_without_avahi") as (at_first, _):
        assert "this build of Shoal has no Avahi" in at_first
