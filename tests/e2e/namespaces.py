"""Private namespaces: a network whose links a test may cut, and cgroup limits that it chooses."""

import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def private_network():
    """Yields the words to put before a command to run it there. It has only a loopback link."""
    if not all(shutil.which(tool) for tool in ("unshare", "nsenter", "ip")):
        pytest.skip("unshare, nsenter or ip is missing")
    command = ["unshare", "-rn", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no network namespaces")
        yield ["nsenter", "-t", str(holder.pid), "-U", "-n", "--preserve-credentials"]


def after_mounting(*arguments):
    """The words to put before a command so that it alone sees what `mount` makes of these."""
    script = f'mount {shlex.join(map(str, arguments))} && exec "$@"'
    words = ["unshare", "-rm", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*words, "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespaces")
    return words


def within_cgroup(folder, limits):
    """Likewise, so that it finds these files as its cgroup's."""
    for name, text in limits.items():
        (folder / name).write_text(text + "\n")
    return after_mounting("--bind", folder, "/sys/fs/cgroup")


def without_room(folder):
    """Likewise, for a master that has too little memory to take any layer."""
    return within_cgroup(folder, {"memory.max": str(100 << 20), "memory.current": "0"})
