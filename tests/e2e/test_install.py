"""The ways in for a newcomer: `meson install`, the Debian packages, and scripts/demo."""

import fcntl
import os
import re
import shutil
import socket
import subprocess

import pytest
from programs import BUILD, ROOT, shoal
from scripted import HELLO, scripted_model
from workers import Worker


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_installed(prefix):
    """Both programs work from there, and each has its own page and completion."""
    assert sorted(path.name for path in (prefix / "bin").iterdir()) == ["rpc-server", "shoal"]
    with Worker("-t", 1, program=prefix / "bin" / "rpc-server") as worker:
        flags = ("-m", scripted_model(*HELLO), "--rpc", worker.address, "-p", "Hi")
        assert run(prefix / "bin" / "shoal", *flags, cwd=prefix) == "Hey!"
    for name in ("shoal", "rpc-server"):
        script = (prefix / "share/bash-completion/completions" / name).read_text()
        assert script == run(prefix / "bin" / name, "--completion-bash")
        assert list(prefix.glob(f"share/man/man1/{name}.1*"))
    assert (prefix / "share/doc/shoal/docs/changelog.md").is_file()


@pytest.fixture
def kept_install_log():
    """Each install rewrites the log, from which `uninstall` learns of the user's real one."""
    log = BUILD / "meson-logs" / "install-log.txt"
    with (BUILD / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        saved = log.rename(log.with_suffix(".saved")) if log.exists() else None
        yield
        log.unlink(missing_ok=True)
        if saved:
            saved.rename(log)


@pytest.mark.usefixtures("kept_install_log")
def test_both_programs_run_from_where_they_are_installed(tmp_path):
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path)
    [folder] = tmp_path.glob("**/bin")
    assert_installed(folder.parent)


@pytest.mark.usefixtures("kept_install_log")
def test_the_debian_packages_hold_a_working_master_and_a_lean_worker(tmp_path):
    if not shutil.which("dh"):
        pytest.skip("debhelper is missing")
    folder, root = tmp_path / "my packages", tmp_path / "root"
    script = ROOT / "scripts" / "package"
    listed = run(script, folder.name, cwd=tmp_path, env={**os.environ, "SHOAL_BUILD": BUILD})
    assert sorted(listed.splitlines()) == sorted(map(str, folder.iterdir()))
    for package in folder.iterdir():
        run("dpkg-deb", "--extract", package, root)
    assert_installed(root / "usr")

    [worker] = folder.glob("shoal-worker_*.deb")
    needs = run("dpkg-deb", "--field", worker, "Depends")
    assert "libzmq" in needs
    assert not re.search("curl|microhttpd|jansson|pcre|libicu|libedit|python|shoal", needs)
    assert run("dpkg-deb", "--info", worker, "conffiles") == "/etc/default/shoal-worker\n"
    assert list(root.glob("**/systemd/system/shoal-worker.service"))


def test_the_services_command_and_its_sample_flags_start_a_keyed_worker(tmp_path):
    unit = (ROOT / "worker" / "shoal-worker.service").read_text()
    sample = re.search(r'FLAGS="(.*)"', (ROOT / "worker" / "shoal-worker.default").read_text())[1]
    line = re.search(r"^ExecStart=rpc-server (.*)", unit, re.MULTILINE)[1]
    line = line.replace("$SHOAL_WORKER_FLAGS", f"{sample} --host 127.0.0.1")
    shoal("keygen", tmp_path)
    flags = [word.replace("${CREDENTIALS_DIRECTORY}", str(tmp_path)) for word in line.split()]
    with Worker(*flags) as worker:
        shoal("status", "--rpc", worker.address, "--key", tmp_path / "master.key")
        refused = shoal("status", "--rpc", worker.address, status=1)
        assert b"requires a key" in refused.stdout


@pytest.fixture
def demo(tmp_path):
    """Runs the demo, and checks that it leaves neither files nor workers."""

    def run_demo(*arguments, status=0, cwd=None, **environment):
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

    return run_demo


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
