"""A prompt that cannot fit is refused once that is known, and one that can is not."""

import contextlib
import re
import subprocess

import pytest
from programs import SHOAL, shoal
from scripted import TEMPLATE, TOKENS, VOCABULARY, chat_model
from serving import Server

EXCEEDS = "exceeds the available context size"
MEGABYTE = "Some words. " * 87_000
HUGE = MEGABYTE * 4
WIDE = "<" + "x" * 998 + ">"  # one token of `wide_model`


def wide_model(template=TEMPLATE):
    types = [*VOCABULARY["tokenizer.ggml.token_type"][:-1], 4]
    keys = {"tokenizer.ggml.tokens": [*TOKENS[:-1], WIDE], "tokenizer.ggml.token_type": types}
    return chat_model(template, keys)


@pytest.mark.parametrize(
    "words",
    [
        ["run"],
        ["run", "-no-cnv", "-c", "64"],
        ["run", "-e", "-c", "9999999"],
        ["run", "-p", "Hi", "-sysf", "-"],
        ["embed"],
        ["embed", "--embd-separator", "\\n\\n"],
    ],
    ids=" ".join,
)
def test_the_rest_of_a_huge_input_is_never_read(words):
    command = [SHOAL, *words, "-m", chat_model()]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        n_megabytes = 0
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(b"A short line.\n")
            while n_megabytes < 50:
                process.stdin.write(MEGABYTE.encode())
                n_megabytes += 1
        assert EXCEEDS in process.communicate(timeout=60)[1].decode()
    assert (process.returncode, n_megabytes < 3) == (1, True)


def test_embed_stops_reading_at_a_line_that_is_too_long():
    text = b"x" * 100 + b"\n" + b"a\n" * 500_000 + b"\xff"
    message = shoal("embed", "-m", chat_model(), "-c", 64, stdin=text, status=1).stderr
    assert "101 tokens, but the context holds 64" in message


def test_a_large_prompt_of_few_tokens_fits():
    done = shoal("-m", wide_model(), "-c", 1024, "-n", 1, stdin=WIDE.encode() * 1020)
    assert "prompt: 1024 tokens" in done.stderr


@pytest.mark.parametrize("separator", ["\n", "\n\n", "--"])
def test_embed_finds_the_same_texts_in_an_input_of_many_pieces(separator):
    texts = [WIDE * 37 + "a", "b", WIDE * 300] * 3
    flags = ["-m", wide_model(), "-c", 512, "--embd-separator", separator]
    saved = (separator.join(texts) + "\n\n\n").encode()
    rows = shoal("embed", *flags, "--embd-output-format", "raw", stdin=saved).stdout.splitlines()
    alone = shoal("embed", *flags, "--embd-output-format", "raw", "-p", texts[0]).stdout
    assert rows == rows[:3] * 3
    assert len(set(rows)) == 3
    assert rows[0] == alone.strip()


@pytest.fixture(scope="module")
def server():
    forgetful = TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]")
    with Server(wide_model(forgetful), "-c", 1024, "--embeddings") as server:
        yield server


def user(content):
    return {"role": "user", "content": content}


BODIES = {
    "a message": ("/v1/chat/completions", {"messages": [user(HUGE)], "stream": True}),
    "parts": ("/v1/chat/completions", {"messages": [user([{"type": "text", "text": HUGE}])]}),
    "many messages": ("/v1/chat/completions", {"messages": [user(MEGABYTE[:4000])] * 1000}),
    "a prompt": ("/v1/completions", {"prompt": HUGE}),
    "a mixed prompt": ("/completion", {"prompt": [5, HUGE]}),
    "inputs": ("/v1/embeddings", {"input": ["a", HUGE]}),
    "content": ("/embedding", {"content": HUGE}),
}


@pytest.mark.parametrize("name", BODIES)
def test_the_server_counts_only_the_start_of_a_huge_prompt(server, name):
    reply = server.request(*BODIES[name])
    error = reply.json["error"]
    assert (reply.status, error["type"], error["n_ctx"]) == (400, "exceed_context_size_error", 1024)
    assert re.search(f"at least {error['n_prompt_tokens']} tokens.*{EXCEEDS}", error["message"])
    assert 1024 < error["n_prompt_tokens"] < len(MEGABYTE)


def test_the_server_takes_large_requests_whose_prompts_fit(server):
    thought = {"role": "assistant", "content": f"<think>{MEGABYTE}</think>Yes."}
    chat = {"messages": [user("a"), thought, user(WIDE * 600)], "max_tokens": 1}
    assert server.json("/v1/chat/completions", chat)["usage"]["prompt_tokens"] < 700
    vectors = server.json("/v1/embeddings", {"input": [WIDE * 600] * 4})
    assert len(vectors["data"]) == 4
