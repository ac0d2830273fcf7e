"""A switched LAN of network namespaces. It has no route to anything else, and ends with us."""

import ctypes
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from tooling import ToolError, run_program

GIGABIT, USUAL_BURST, SMALL_BURST = 1000, "32kb", "3kb"  # the last makes short messages wait too
DEADLINE_S = 60

Word = str | int | Path


def tool(name: str) -> str:
    path = shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")
    if not path:
        raise ToolError(f"{name} is not installed; run scripts/setup lan")
    return path


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + DEADLINE_S
    while not condition():
        if time.monotonic() > deadline:
            raise ToolError(f"{what} did not happen in {DEADLINE_S} s")
        time.sleep(0.02)


@contextmanager
def background(
    command: Sequence[Word], log: IO[Any] | int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[bytes]]:
    words = list(map(str, command))
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


class Namespace:
    def __init__(self, stack: ExitStack) -> None:
        # The machine's own bus leads to its Avahi, and so out of the namespace.
        os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = "unix:path=/dev/null"
        holder = stack.enter_context(background([tool("unshare"), "--net", tool("cat")]))
        self.pid = holder.pid

        def is_inside() -> bool:
            if holder.poll() is not None:
                raise ToolError("cannot make a network namespace; run this as root")
            with suppress(OSError):
                return os.readlink(f"/proc/{self.pid}/ns/net") != os.readlink("/proc/self/ns/net")
            return False

        wait_until(is_inside, "making a network namespace")
        self.run("ip link set lo up")

    def command(self, *words: Word) -> list[str]:
        return [tool("nsenter"), "--target", str(self.pid), "--net", *map(str, words)]

    def run(self, line: str) -> None:
        name, *words = line.split()
        run_program(self.command(tool(name), *words))

    def enter(self) -> None:
        """Moves this thread there for good, with the threads and programs that it starts later."""
        with open(f"/proc/{self.pid}/ns/net") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0) != 0:
                raise ToolError(f"cannot enter a namespace: {os.strerror(ctypes.get_errno())}")

    def bytes_moved(self) -> tuple[int, int]:
        """Received and sent, with Ethernet's and TCP's own."""
        table = Path(f"/proc/{self.pid}/net/dev").read_text()
        counts = table.partition("eth0:")[2].split()
        return int(counts[0]), int(counts[8])


class Lan:
    """Host i has the address `address(i)`. Each link is shaped in both directions."""

    def __init__(self, stack: ExitStack, n_hosts: int) -> None:
        self.switch = Namespace(stack)
        self.switch.run("ip link add br0 up type bridge")
        self.hosts = [Namespace(stack) for _ in range(n_hosts)]
        for i, host in enumerate(self.hosts):
            self.switch.run(f"ip link add port{i} type veth peer name eth0 netns {host.pid}")
            self.switch.run(f"ip link set port{i} master br0 up")
            host.run(f"ip address add {self.address(i)}/24 dev eth0")
            host.run("ip link set eth0 up")
        self.shape(GIGABIT, USUAL_BURST)

    @staticmethod
    def address(host: int) -> str:
        return f"10.77.0.{host + 1}"

    def shape(self, mbit: float, burst: str) -> None:
        bucket = f"root handle 1: tbf rate {mbit:g}mbit burst {burst} latency 50ms"
        for i, host in enumerate(self.hosts):
            host.run(f"tc qdisc replace dev eth0 {bucket}")
            self.switch.run(f"tc qdisc replace dev port{i} {bucket}")

    @contextmanager
    def delay(self, host: int, milliseconds: int) -> Iterator[None]:
        """Delays both directions of a host's link."""
        ends = [(self.hosts[host], "eth0"), (self.switch, f"port{host}")]
        with ExitStack() as stack:
            try:
                for place, link in ends:
                    place.run(f"tc qdisc add dev {link} parent 1:1 netem delay {milliseconds}ms")
                    stack.callback(place.run, f"tc qdisc del dev {link} parent 1:1")
            except ToolError:
                self._delay_without_netem(stack, host, milliseconds)
            yield

    def _delay_without_netem(self, stack: ExitStack, host: int, milliseconds: int) -> None:
        switch = self.switch
        for link, adding in (("near", "tuntap"), ("far", "tuntap"), ("br1", "link")):
            kind = "mode tap" if adding == "tuntap" else "type bridge"
            switch.run(f"ip {adding} add dev {link} {kind}")
            stack.callback(switch.run, f"ip link del {link}")
            switch.run(f"ip link set {link} up")
        for link, bridge in ((f"port{host}", "br1"), ("near", "br1"), ("far", "br0")):
            switch.run(f"ip link set {link} master {bridge}")
        stack.callback(switch.run, f"ip link set port{host} master br0")
        hub = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "hub"
        joined = switch.command(tool("vde_switch"), "--hub", "--tap", "near", "--sock", hub)
        stack.enter_context(background(joined))
        wait_until((hub / "ctl").exists, "starting vde_switch")
        delayed = switch.command(tool("wirefilter"), "-v", f"{hub}:tap://far", "-d", milliseconds)
        stack.enter_context(background(delayed))
