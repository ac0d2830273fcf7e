"""The two ways in for a newcomer: `meson install`, and scripts/demo."""

import os
import re
import socket
import subprocess

import programs
import pytest
import workers
from programs import BUILD, ROOT
from scripted import HELLO, scripted_model


def test_both_programs_run_from_where_they_are_installed(tmp_path, monkeypatch):
    install = ["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path]
    subprocess.run(install, check=True, capture_output=True, timeout=120)
    [folder] = tmp_path.glob("**/bin")
    assert sorted(path.name for path in folder.iterdir()) == ["rpc-server", "shoal"]
    monkeypatch.setattr(programs, "SHOAL", folder / "shoal")
    monkeypatch.setattr(workers, "RPC_SERVER", folder / "rpc-server")
    monkeypatch.chdir(tmp_path)
    with workers.Worker("-t", 1) as worker:
        done = programs.shoal("-m", scripted_model(*HELLO), "--rpc", worker.address, "-p", "Hi")
    assert done.stdout == b"Hey!"


@pytest.fixture
def demo(tmp_path):
    """Runs the demo, and checks that it leaves neither files nor workers."""

    def run(*arguments, status=0, cwd=None, **environment):
        scratch = tmp_path / "scratch"
        scratch.mkdir()
        done = subprocess.run(
            [ROOT / "scripts" / "demo", *arguments],
            env={**os.environ, "TMPDIR": scratch, "SHOAL_BUILD": BUILD.resolve(), **environment},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stderr
        assert not list(scratch.glob("shoal*"))
        ports = re.findall(r"listening on 127.0.0.1:(\d+)", done.stderr)
        assert len(ports) == 2
        for port in ports:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port), timeout=10)
        return done

    return run


def backends(done):
    return re.findall(r"\| (LOCAL|RPC) .* ± ", done.stdout)


def test_the_demo_answers_and_measures_with_a_given_model(demo):
    model = scripted_model(*HELLO)
    done = demo(model.name, cwd=model.parent)
    assert done.stdout.startswith("Hey!\n")
    assert backends(done) == ["LOCAL", "RPC"] * 2


def test_the_demo_falls_back_on_noise_without_the_hub(demo, tmp_path):
    done = demo(HF_HUB_OFFLINE="1", XDG_CACHE_HOME=tmp_path / "cache")
    assert "whose text is noise" in done.stderr
    assert backends(done) == ["LOCAL", "RPC"] * 2


def test_the_demo_cleans_up_after_a_failure(demo, tmp_path):
    page = tmp_path / "model.gguf"
    page.write_text("<!DOCTYPE html><html></html>")
    assert f"error: {page}" in demo(page, status=1).stderr
