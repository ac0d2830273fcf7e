"""Help, wrong usage and exit statuses."""

import re
import subprocess

import pytest
from programs import SHOAL, commands, shoal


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


def test_the_version_names_the_protocol_and_the_kernels_in_use():
    text = shoal("--version", env={"SHOAL_ISA": "scalar"}).stdout
    assert re.fullmatch(rb"shoal \d+\.\d+\.\d+\nprotocol 7\nkernels scalar(, cuda)?\n", text)
    best = re.search(rb"kernels (\w+)", shoal("--version").stdout)[1]
    assert best in shoal("--list-devices").stdout
    assert "must be one of" in shoal("--version", env={"SHOAL_ISA": "sse"}, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: shoal COMMAND"),
        (["convret"], "did you mean convert?"),
        (["model.gguf"], "put -m before it"),
        (["convert", "folder", "--outfiel", "x"], "did you mean --outfile?"),
        (["convert", "folder", "--outfile"], "--outfile needs a value"),
        (["quantise"], "did you mean quantize?"),
        (["quantize", "a.gguf", "Q4_K_M"], "give the input, the output and the type"),
        (["quantize", "a", "b", "IQ2_XS"], 'cannot quantise to "IQ2_XS"; use Q8_0, Q6_K'),
        (["quantize", "--output-tensor-type", "Q4_K_M"], "use one of F32, F16, Q4_0"),
        (["run", "-p", "Hi"], "give -m FILE or -hf REPO"),
        (["-m", "x", "-hf", "a/b"], "-m and -hf both name a model"),
        (["-m", "x", "--temperture", "1"], "did you mean --temperature?"),
        (["-m", "x", "--no-flash-attn"], "unknown flag --no-flash-attn\n"),
        (["-m", "x", "--context-shift"], "--context-shift is a llama.cpp flag"),
        (["-m", "x", "-p", "Why", "not"], "a value with spaces needs quotes"),
        (["-m", "x", "-p", "Hi", "-f", "x"], "-p and -f both give the prompt"),
        (["-m", "x", "-no-cnv", "-sys", "x"], "no use for a system message"),
        (["-m", "x", "--temp", "0,8"], "write it like 0.5"),
        (["-m", "x", "--top-p", "95"], "give 0 to 1"),
        (["-m", "x", "--rpc", "a", "b"], "and a list commas"),
        (["-m", "x", "--rpc", "a:b"], "write HOST, HOST:PORT or [IPv6]:PORT"),
        (["status", "--rpc", "http://a"], "only tcp:// may go in front"),
        (["-m", "x", "-ts", "3:1"], "write it like 3,1"),
        (["-m", "x", "-ctk", "q3"], "use f16, f32, q8_0 or q4_0"),
        (["bench"], "give -m FILE or -hf REPO"),
        (["bench", "-m", "x", "-p", "0", "-n", "0"], "nothing to measure"),
        (["bench", "-m", "x", "--no-local"], "name workers with --rpc"),
        (["bench", "-m", "x", "-pg", "512"], "write it like 512,128"),
        (["bench", "-m", "x", "-p", "8-1"], "never reaches 1"),
        (["bench", "-m", "x", "-p", "0-8*2"], "never reaches 8"),
        (["bench", "-m", "x", "-p", "1-8+0"], "in a range like 1-8"),
        (["bench", "-m", "x", "-p", "1-1000"], "at most 256 values"),
        (["bench", "-m", "x", "-o", "xml"], "not one of md|json|jsonl|csv"),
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
