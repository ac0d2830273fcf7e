"""The man pages and the completion for bash, against each program's own --help."""

import re
import shutil
import subprocess

import pytest
from programs import RPC_SERVER, SHOAL, commands


def output(*command, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def flags_in_help(*command):
    rows = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", output(*command, "--help"), re.MULTILINE)
    return {name for row in rows for name in row.split(", ")}


def rendered(program):
    if not shutil.which("groff"):
        pytest.skip("groff is missing")
    return output("groff", "-man", "-Tutf8", "-P-cbou", "-ww", stdin=output(program, "--man-page"))


def complete(program, *words):
    """What the real script offers for the last word; paths show as bash's option for them."""
    script = f"""{output(program, "--completion-bash")}
        compopt() {{ echo "<$2>"; }}
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _{program.name}
        echo "${{COMPREPLY[@]}}"
    """
    return set(output("bash", "-c", script, "bash", program.name, *words).split())


def test_the_workers_page_has_every_flag_with_its_default():
    page = rendered(RPC_SERVER)
    assert {"-H", "--host", "--no-keep"} < flags_in_help(RPC_SERVER)
    assert flags_in_help(RPC_SERVER) <= set(re.split(r"[\s,]+", page))
    assert re.search(r"-p, --port N\s+the port to listen on.*\(default: 50052\)", page)
    assert "rpc-server -H 0.0.0.0 --key worker.key" in page


def test_the_masters_page_has_every_flag_under_its_command():
    page = rendered(SHOAL)
    for command in commands():
        section = re.search(rf"^shoal {command}\n(.*?)^\S", page, re.MULTILINE | re.DOTALL)[1]
        assert flags_in_help(SHOAL, command) <= set(re.split(r"[\s,]+", section))
    assert '-p "Why is the sky blue?"' in page


def test_every_command_and_flag_is_completed():
    always = {"--help", "--version"}
    assert complete(SHOAL, "") == {"help", *commands()}
    assert complete(SHOAL, "-") == flags_in_help(SHOAL) | flags_in_help(SHOAL, "run") | always
    assert complete(RPC_SERVER, "-") == flags_in_help(RPC_SERVER) | always
    for command in commands():
        assert complete(SHOAL, command, "-") == flags_in_help(SHOAL, command) | always


@pytest.mark.parametrize(
    ("program", "words", "offered"),
    [
        (SHOAL, ["qu"], {"quantize"}),
        (SHOAL, ["help", "ser"], {"serve"}),
        (SHOAL, ["-m", ""], {"<default>"}),
        (SHOAL, ["-m", "x", "--top-"], {"--top-k", "--top-p", "--top-nsigma", "--top-n-sigma"}),
        (SHOAL, ["bench", "-o", "js"], {"json", "jsonl"}),
        (SHOAL, ["bench", "--output", "=", "c"], {"csv"}),
        (SHOAL, ["run", "-n", ""], set()),
        (SHOAL, ["inspect", ""], {"<default>"}),
        (SHOAL, ["keygen", ""], {"<dirnames>"}),
        (RPC_SERVER, ["--key", ""], {"<default>"}),
        (RPC_SERVER, ["--cache-dir", "="], {"<dirnames>"}),
    ],
)
def test_a_value_is_completed_by_its_kind(program, words, offered):
    assert complete(program, *words) == offered
