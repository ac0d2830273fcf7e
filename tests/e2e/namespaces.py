"""A private network, where tests may use fixed ports, listen on all addresses and cut links."""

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
