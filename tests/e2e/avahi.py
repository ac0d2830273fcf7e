"""A LAN of network namespaces whose hosts each have a D-Bus and an Avahi daemon of their own.
Nothing in it reaches this machine's bus or network.

with avahi_lan(3) as hosts:
    Worker("-H", "0.0.0.0", "--key", key, prefix=hosts[1].prefix)
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from lan.network import Lan, background
from programs import ROOT
from tooling import ToolError
from workers import DEADLINE_S, wait_until

LACKS = ("is not installed", "run this as root")

BUS_CONFIG = """<busconfig>
  <listen>{address}</listen>
  <policy context="default">
    <allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>
"""
AVAHI_CONFIG = """[server]
host-name={name}
use-ipv6=no
[wide-area]
enable-wide-area=no
"""
# The daemon gets a /run for its pid file and its socket, and sees none of the machine's services.
# It insists on an account, though it is told not to use it.
AVAHI_START = """mount -t tmpfs none /run
if [ -d /etc/avahi ]; then mount -t tmpfs none /etc/avahi; fi
mount --bind "$0/passwd" /etc/passwd && mount --bind "$0/group" /etc/group &&
exec "$1" --file "$0/avahi.conf" --no-drop-root --no-chroot --no-rlimits"""


def find_program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:{ROOT}/.venv/bin")
    return path or pytest.skip(f"{name} is missing; scripts/setup test gets it")


class Host:
    """`prefix` is the words to put before a command to run it there."""

    def __init__(self, stack, namespace, address, name):
        self.namespace, self.address = namespace, address
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bus = f"unix:path={self._folder}/bus"
        self.prefix = namespace.command("env", f"DBUS_SYSTEM_BUS_ADDRESS={bus}")
        self.bus = self.avahi = None
        files = {
            "bus.conf": BUS_CONFIG.format(address=bus),
            "avahi.conf": AVAHI_CONFIG.format(name=name),
            "passwd": "root:x:0:0::/:/bin/sh\navahi:x:0:0::/:/bin/false\n",
            "group": "root:x:0:\navahi:x:0:\n",
        }
        for file, text in files.items():
            (self._folder / file).write_text(text)

    def _start(self, *command):
        with (self._folder / "log").open("ab") as log:
            return self._stack.enter_context(background([*self.prefix, *command], log))

    def log(self):
        return (self._folder / "log").read_text()

    def start(self):
        """Starts the bus if it is not running, and then the daemon."""
        if not self.bus or self.bus.poll() is not None:
            (self._folder / "log").write_text("")
            config = f"--config-file={self._folder}/bus.conf"
            self.bus = self._start(find_program("dbus-daemon"), config, "--print-address")
            wait_until(lambda: "guid=" in self.log(), self.log)
        (self._folder / "log").write_text("")
        script = ("sh", "-c", AVAHI_START, self._folder, find_program("avahi-daemon"))
        self.avahi = self._start("unshare", "--mount", *script)

    def wait_until_ready(self):
        wait_until(lambda: "Server startup complete" in self.log(), self.log)

    def stop(self, with_bus=False):
        for process in (self.avahi, self.bus) if with_bus else (self.avahi,):
            process.terminate()
            process.wait(DEADLINE_S)


@contextmanager
def avahi_lan(n_hosts, names=None, started=True):
    """Yields the hosts. Their daemons need a second to start, which programs wait for."""
    with ExitStack() as stack:
        try:
            lan = Lan(stack, n_hosts)
        except ToolError as error:
            if not any(lack in str(error) for lack in LACKS):
                raise
            pytest.skip(str(error))
        if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
            pytest.skip("this machine allows no mount namespaces")
        names = names or [f"host{i}" for i in range(n_hosts)]
        hosts = [
            Host(stack, namespace, Lan.address(i), names[i])
            for i, namespace in enumerate(lan.hosts)
        ]
        for host in hosts if started else ():
            host.start()
        yield hosts
