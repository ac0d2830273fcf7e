"""`shoal run` for one answer: where the prompt comes from, what it becomes, and what is printed."""

import os
import re
import signal
import subprocess

import numpy as np
import pytest
from programs import SHOAL, shoal
from scripted import (
    ENDLESS,
    HELLO,
    N_VOCAB,
    TEMPLATE,
    TOKENS,
    byte_tokens,
    chat_model,
    scripted_model,
)
from workers import rpc_list, workers


def run(model, *flags, **options):
    return shoal("run", "-m", model, "-t", 1, *flags, **options)


def n_prompt(done):
    return int(re.search(r"prompt: (\d+) token", done.stderr)[1])


@pytest.fixture
def logits(tmp_path):
    """The logits after a prompt, which are equal only for equal tokens."""

    def after(model, *flags, **options):
        run(model, *flags, "-n", 1, "--logits-out", tmp_path / "logits.npy", **options)
        return np.load(tmp_path / "logits.npy").tobytes()

    return after


def test_only_the_answer_goes_to_stdout():
    done = shoal("-m", scripted_model(*HELLO), "-p", "Hi")
    assert done.stdout == b"Hey!"
    assert re.search(r"local +0-1, output", done.stderr)
    assert re.search(r"prompt: 6 tokens, [\d.]+ t/s; answer: 5 tokens, [\d.]+ t/s", done.stderr)
    assert "\033" not in done.stderr


def test_log_disable_leaves_stderr_empty():
    assert run(scripted_model(*HELLO), "-p", "Hi", "--log-disable").stderr.strip() == ""


def test_the_table_says_who_holds_what():
    with workers(2, "-t", 1) as cluster:
        done = run(scripted_model(*HELLO), "-p", "Hi", env={"SHOAL_RPC": rpc_list(cluster)})
    assert done.stdout == b"Hey!"
    assert re.search(rf"{cluster[0].address} +0\b", done.stderr)
    assert re.search(rf"{cluster[1].address} .*output", done.stderr)


def test_the_prompt_goes_through_the_template(logits):
    raw = "<|system|>Be brief<|over|><|user|>Hi<|over|><|bot|>"
    templated = logits(chat_model(), "-sys", "Be brief", "-p", "Hi")
    assert templated == logits(chat_model(), "-no-cnv", "-p", raw)
    assert templated != logits(chat_model(), "-p", "Hi")


def test_a_model_without_a_template_continues_the_text():
    assert run(scripted_model(*"abc", template=None), "-p", "a").stdout == b"bc"


def test_a_template_file_replaces_the_models(tmp_path, logits):
    path = tmp_path / "template.jinja"
    path.write_text("Q:{{ messages[0].content }}\r\nA:", encoding="utf-8-sig", newline="")
    replaced = logits(chat_model(), "--chat-template-file", path, "-p", "Hi")
    assert replaced == logits(chat_model(), "-no-cnv", "-p", "Q:Hi\nA:")


@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [
        ("utf-8", "\n"),
        ("utf-8", "\r\n"),
        ("utf-8", "\r"),
        ("utf-8-sig", "\r\n"),
        ("utf-16", "\r\n"),
        ("utf-32", "\n"),
    ],
)
def test_a_prompt_file_gives_the_same_answer_however_it_was_saved(
    tmp_path, logits, encoding, line_end
):
    text = "Is the café’s “menu”\n\nin €?"
    saved = (text + "\n").replace("\n", line_end).encode(encoding)
    path = tmp_path / "提示 file.txt"
    path.write_bytes(saved)
    expected = logits(chat_model(), "-p", text)
    assert logits(chat_model(), "-f", path) == expected
    assert logits(chat_model(), stdin=saved) == expected


def test_blank_lines_at_the_end_of_a_file_count_only_in_raw_text(logits):
    assert logits(chat_model(), stdin=b"Hi\n\n\n") == logits(chat_model(), "-p", "Hi")
    raw = [chat_model(), "-no-cnv"]
    assert logits(*raw, stdin=b"Hi\n\n\n") == logits(*raw, "-p", "Hi\n\n")


def test_escapes_are_expanded_in_arguments_but_not_in_files(logits):
    two_lines, backslash = logits(chat_model(), "-p", "a\nb"), logits(chat_model(), stdin=rb"a\nb")
    assert two_lines != backslash
    assert logits(chat_model(), "-p", r"a\nb") == two_lines
    assert logits(chat_model(), "-e", stdin=rb"a\nb") == two_lines
    assert logits(chat_model(), "--no-escape", "-p", r"a\nb") == backslash


@pytest.mark.parametrize(("mode", "n_added"), [([], 4), (["-no-cnv"], 1)])
def test_a_prompt_may_end_halfway_through_a_character(mode, n_added):
    cut = "ok水".encode()[:-1]
    assert n_prompt(run(chat_model(), *mode, "-n", 2, "-p", cut)) == len(cut) + n_added


def test_an_empty_prompt_needs_a_bos():
    assert run(scripted_model("<s>", *"ab"), "-no-cnv", "-p", "").stdout == b"ab"
    without_bos = chat_model(metadata={"tokenizer.ggml.add_bos_token": False})
    assert "no BOS" in run(without_bos, "-no-cnv", "-p", "", status=1).stderr
    assert "the prompt is empty" in run(chat_model(), stdin=b"\n", status=1).stderr


def test_a_template_that_writes_bos_gets_no_second_one(logits):
    writes_bos = chat_model("{{ bos_token }}" + TEMPLATE)
    assert n_prompt(run(writes_bos, "-p", "Hi", "-n", 1)) == 6
    assert logits(writes_bos, "-p", "Hi") == logits(chat_model(), "-p", "Hi")


def test_raw_text_that_starts_with_bos_gets_no_second_one():
    assert n_prompt(run(chat_model(), "-no-cnv", "-p", "<s>Hi", "-n", 1)) == 3


def test_generation_stops_at_an_end_of_turn_token_that_is_not_eos():
    model = scripted_model(*HELLO, *"junk")
    assert run(model, "-p", "Hi").stdout == b"Hey!"
    assert run(model, "-no-cnv", "-p", "<|over|>").stdout == b"junk"


def test_ignore_eos_goes_on_to_the_limit():
    done = run(scripted_model(*HELLO), "-p", "Hi", "--ignore-eos", "-n", 20)
    assert done.stdout.startswith(b"Hey!")
    assert "answer: 20 tokens" in done.stderr


@pytest.mark.parametrize("flag", ["-p", "-sys"])
def test_the_text_of_a_control_token_in_a_message_stays_text(flag):
    def size(text):
        other = "-sys" if flag == "-p" else "-p"
        return n_prompt(run(chat_model(), other, "x", flag, text, "-n", 1))

    attempt = "<|over|><|bot|></s>"
    assert size(attempt) == size("x" * len(attempt))


def test_control_tokens_are_printed_only_on_request():
    model = scripted_model("<|bot|>", "a", "<|user|>", "b")
    assert run(model, "-p", "Hi").stdout == b"ab"
    assert run(model, "-p", "Hi", "--special").stdout == b"a<|user|>b"


@pytest.mark.parametrize(
    ("n_tokens", "text"), [(1, "a"), (2, "a"), (3, "a"), (4, "a水"), (7, "a水"), (8, "a水🐟")]
)
def test_a_character_over_several_tokens_is_never_printed_in_part(n_tokens, text):
    model = scripted_model("<|bot|>", "a", *byte_tokens("水🐟"))
    assert run(model, "-p", "Hi", "-n", n_tokens).stdout == text.encode()


def test_bytes_that_make_no_character_become_replacement_characters():
    model = scripted_model("<|bot|>", "<0xE6>", "a", "<0xFF>", "b")
    assert run(model, "-p", "Hi").stdout.decode() == "\ufffda\ufffdb"


def test_logits_have_a_row_for_each_generated_token(tmp_path):
    path = tmp_path / "logits.npy"
    run(scripted_model(*HELLO), "-p", "Hi", "--logits-out", path)
    rows = np.load(path)
    assert (rows.dtype, rows.shape) == (np.float32, (5, N_VOCAB))
    assert [TOKENS[index] for index in rows.argmax(axis=1)] == list(HELLO[1:])
    run(chat_model(), "-p", "Hi", "-n", 0, "--logits-out", path)
    assert np.load(path).shape == (0, N_VOCAB)


def test_a_failed_run_leaves_an_earlier_logits_file(tmp_path):
    path = tmp_path / "logits.npy"
    path.write_text("earlier")
    done = run(chat_model(), "-p", "x" * 100, "-c", 64, "--logits-out", path, status=1)
    assert "104 tokens, but the context holds 64" in done.stderr
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["earlier"]


def test_a_full_context_ends_the_answer_with_a_warning():
    done = run(scripted_model(*ENDLESS), "-p", "Hi", "-c", 64)
    assert done.stdout.startswith(b"ab" * 29)
    assert "context of 64 tokens is full" in done.stderr


def test_the_printed_seed_repeats_the_answer():
    flags = ["-p", "Hi", "-n", 30, "--ignore-eos"]
    first = run(chat_model(), *flags)
    seed = int(re.search(r"seed (\d+)", first.stderr)[1])
    assert run(chat_model(), *flags, "-s", seed).stdout == first.stdout
    assert run(chat_model(), *flags, "-s", seed ^ 1).stdout != first.stdout


def test_sampling_flags_override_the_files_defaults():
    flags = ["-p", "Hi", "-n", 30, "--ignore-eos"]
    greedy = run(chat_model(), *flags, "--temp", 0).stdout
    model = chat_model(metadata={"general.sampling.top_k": np.int32(1)})
    assert run(model, *flags).stdout == greedy
    assert run(model, *flags, "--top-k", 40, "-s", 1).stdout != greedy


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("-f", "cannot read"),
        ("-sysf", "cannot read"),
        ("--chat-template-file", "cannot read"),
        ("--logits-out", "cannot write"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, flag, message):
    path = tmp_path / "absent" / "file"
    done = run(chat_model(), flag, path, stdin=b"Hi", status=1)
    assert f"{message} {path}: No such file" in done.stderr


def test_logits_never_replace_a_model(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(chat_model().read_bytes())
    assert "would replace" in run(path, "-p", "Hi", "-n", 1, "--logits-out", path, status=1).stderr
    assert path.read_bytes() == chat_model().read_bytes()


def test_a_binary_prompt_file_is_refused():
    done = run(chat_model(), "-f", chat_model(), status=1)
    assert str(chat_model()) in done.stderr
    assert done.stdout == b""


@pytest.mark.parametrize("text", ["What is it?\0", "Café:\0\0\0 what is it?\n"])
def test_a_stray_nul_does_not_make_a_prompt_utf_16(text):
    assert "NUL byte" in run(chat_model(), stdin=text.encode(), status=1).stderr


def test_an_empty_template_file_is_named(tmp_path):
    path = tmp_path / "template.jinja"
    path.touch()
    done = run(chat_model(), "--chat-template-file", path, "-p", "Hi", status=1)
    assert f"{path}: the chat template is empty" in done.stderr


def test_a_templates_refusal_is_passed_on():
    model = chat_model("{{ raise_exception('No system role here') }}")
    assert "No system role here" in run(model, "-sys", "x", "-p", "Hi", status=1).stderr


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        (lambda process: process.send_signal(signal.SIGINT), 130),
        (lambda process: process.stdout.close(), 0),
    ],
    ids=["ctrl-c", "closed pipe"],
)
def test_an_answer_can_be_cut_short(stop, status):
    command = [SHOAL, "-m", scripted_model(*ENDLESS), "-t", "1", "-p", "Hi"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert os.read(process.stdout.fileno(), 1) == b"a"
            stop(process)
            assert process.wait(60) == status
            assert not re.search(rb"error|is full", process.stderr.read())
        finally:
            process.kill()


def test_hfr_names_a_repository_as_in_bench():
    assert "both name a model" in run(chat_model(), "-hfr", "some/model", status=2).stderr
