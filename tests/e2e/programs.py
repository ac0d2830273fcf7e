"""Where the built programs and the optional test data are, and how tests run them."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("SHOAL_BUILD", "build")
SHOAL = BUILD / "master" / "shoal"
RPC_SERVER = BUILD / "worker" / "rpc-server"
SANITIZER = os.environ.get("SHOAL_SANITIZER")  # see scripts/sanitized


def shoal(*arguments, status=0, stdin=b"", env=None, timeout=120, prefix=()):
    """Runs `shoal` and checks its exit status. Its stdout stays bytes; stderr becomes text."""
    done = subprocess.run(
        [*prefix, SHOAL, *(a if isinstance(a, bytes) else str(a) for a in arguments)],
        input=stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    done.stderr = done.stderr.decode(errors="replace")
    assert done.returncode == status, done.stderr
    return done


def commands():
    listed = shoal("--help").stdout.decode().split("Commands:\n")[1].split("\n\n")[0]
    names = re.findall(r"^  (\w+) ", listed, re.MULTILINE)
    assert "convert" in names
    return names


def outside_data(name):
    """A folder of third-party test files under $SHOAL_TEST_DATA. Skips the test without it."""
    folder = Path(os.environ.get("SHOAL_TEST_DATA", "/nonexistent")) / name
    if not folder.is_dir():
        pytest.skip(f"$SHOAL_TEST_DATA has no {name} folder")
    return folder
