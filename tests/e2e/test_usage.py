"""Help, wrong usage and exit statuses."""

import re
import subprocess

import pytest
from programs import SHOAL, shoal


def commands():
    listed = shoal("--help").stdout.decode().split("Commands:\n")[1].split("\n\n")[0]
    names = re.findall(r"^  (\w+) ", listed, re.MULTILINE)
    assert "convert" in names
    return names


def test_every_command_has_help_with_an_example():
    for command in commands():
        done = shoal(command, "--help")
        text = done.stdout.decode()
        assert text.startswith(f"Usage: shoal {command} ")
        assert re.search(rf"Examples?:\n  .*shoal {command} ", text)
        assert done.stderr == ""
        assert shoal("help", command).stdout == done.stdout


def test_every_command_refuses_an_unknown_flag():
    for command in commands():
        done = shoal(command, "--frobnicate", status=2)
        assert "unknown flag --frobnicate" in done.stderr
        assert f"shoal {command} --help" in done.stderr
        assert done.stdout == b""


def test_version_is_printed():
    assert re.fullmatch(rb"shoal \d+\.\d+\.\d+\n", shoal("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: shoal COMMAND"),
        (["convret"], "did you mean convert?"),
        (["model.gguf"], "put -m before it"),
        (["convert", "folder", "--outfiel", "x"], "did you mean --outfile?"),
        (["convert", "folder", "--outfile"], "--outfile needs a value"),
    ],
)
def test_wrong_usage_says_what_would_work(arguments, message):
    done = shoal(*arguments, status=2)
    assert message in done.stderr
    assert done.stdout == b""


def test_a_full_disk_under_stdout_is_a_failure():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([SHOAL, "--help"], stdout=full, stderr=subprocess.PIPE, timeout=30)
    assert done.returncode == 1
    assert b"cannot write to standard output" in done.stderr
