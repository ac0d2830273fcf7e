"""Runs of `shoal pull` against a mock hub, with empty caches and no token."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from mock_hub import REPOSITORY, MockHub
from models import tiny_model
from programs import SHOAL, shoal

FILE = "model-Q4_K_M.gguf"


def model_bytes(seed=1):
    return tiny_model(layers=1, seed=seed).read_bytes()


@pytest.fixture(name="hub")
def hub_fixture(tmp_path, monkeypatch):
    server = MockHub()
    server.files = {"README.md": b"Read me", FILE: model_bytes()}
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "LLAMA_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "缓存 folder"))
    yield server
    server.stop()


def pull(suffix="", **env):
    return Path(shoal("pull", REPOSITORY + suffix, env=env).stdout.decode().removesuffix("\n"))


def refusal(suffix="", **env):
    done = shoal("pull", REPOSITORY + suffix, status=1, env=env)
    assert done.stdout == b""
    return done.stderr


@contextmanager
def running_pull():
    command = [SHOAL, "pull", REPOSITORY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()
