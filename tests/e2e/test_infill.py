"""Filling in the middle: /infill, and `suffix` on /v1/completions and /api/generate."""

import pytest
from scripted import TOKENS, VOCABULARY, chat_model
from serving import Server

QWEN = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>", "<|file_sep|>")
GAP = {"input_prefix": "def a(", "input_suffix": "\n", "n_predict": 4, "seed": 1}
FILES = [{"filename": "b.py", "text": "b = 1\n"}, {"text": "c = 2\n"}]


def code_model(markers, keys=()):
    """A random one, whose last tokens are those."""
    tokens, types = list(TOKENS), list(VOCABULARY["tokenizer.ggml.token_type"])
    first = len(tokens) - len(markers)
    tokens[first:], types[first:] = markers, [3] * len(markers)
    metadata = {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
    metadata |= {f"tokenizer.ggml.{key}_token_id": first + i for i, key in enumerate(keys)}
    return chat_model(metadata=metadata)


@pytest.fixture(scope="module")
def server():
    with Server(code_model(QWEN), "-c", 1024) as running:
        yield running


def test_other_files_come_first_in_the_pattern_of_a_repository(server):
    reply = server.json("/infill", GAP | {"input_extra": FILES, "prompt": "x"})
    prompt = (
        "<s><|repo_name|>myproject\n<|file_sep|>b.py\nb = 1\n<|file_sep|>tmp\nc = 2\n"
        "<|file_sep|>filename\n<|fim_prefix|>def a(x<|fim_suffix|>\n<|fim_middle|>"
    )
    assert reply["prompt"] == prompt
    same = server.json("/completion", GAP | {"prompt": prompt})
    assert (reply["content"], reply["tokens_evaluated"]) == (
        same["content"],
        same["tokens_evaluated"],
    )
    streamed = server.request(
        "/infill", GAP | {"input_extra": FILES, "prompt": "x", "stream": True}
    )
    assert "".join(event["content"] for event in streamed.events) == reply["content"]


@pytest.mark.parametrize(
    "keys", [("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle")]
)
def test_the_files_keys_name_tokens_of_any_spelling(keys):
    with Server(code_model(("<a>", "<b>", "<c>"), keys)) as server:
        prompt = server.json("/infill", GAP | {"input_extra": FILES[:1]})["prompt"]
    assert prompt == "<s>\n\n--- snippet ---\n\nb = 1\n<a>def a(<b>\n<c>"


def test_a_suffix_fills_in_on_the_other_routes(server):
    prompt = "<|fim_prefix|>def a(<|fim_suffix|>):<|fim_middle|>"
    expected = server.json("/completion", {"prompt": prompt, "n_predict": 8, "seed": 1})
    gap = {"prompt": "def a(", "suffix": "):"}
    text = server.json("/v1/completions", gap | {"max_tokens": 8, "seed": 1})
    options = {"num_predict": 8, "seed": 1}
    reply = server.json("/api/generate", gap | {"options": options, "stream": False})
    assert text["choices"][0]["text"] == reply["response"] == expected["content"]
    assert (
        text["usage"]["prompt_tokens"] == reply["prompt_eval_count"] == expected["tokens_evaluated"]
    )
    assert "insert" in server.json("/api/show", {})["capabilities"]


def test_the_samplers_of_llama_cpps_plug_ins_are_taken_without_the_last(server):
    def text(*samplers):
        return server.json("/infill", GAP | {"samplers": samplers})["content"]

    assert text("top_k", "top_p", "infill") == text("top_k", "top_p")


def test_code_that_spells_a_marker_stays_text(server):
    def count(prefix):
        return server.json("/infill", GAP | {"input_prefix": prefix})["tokens_evaluated"]

    assert count("<|fim_middle|>") == count("~~fim_middle~~")


def test_what_cannot_be_filled_in_is_refused(server):
    cases = {
        '"input_suffix" is missing': {"input_suffix": None},
        '"prompt" must be a string': {"prompt": [1]},
        'input_extra[1]: "text" is missing': {"input_extra": [FILES[0], {}]},
        "the prompt has at least": {"input_extra": [{"text": "~" * 600_000}]},
    }
    for start, members in cases.items():
        assert server.refusal("/infill", GAP | members).startswith(start)
    assert "one string" in server.refusal("/v1/completions", {"prompt": ["a"], "suffix": "b"})
    with Server(chat_model()) as plain:
        assert "cannot fill in" in plain.refusal("/infill", GAP, 501)
        assert "cannot fill in" in plain.refusal("/v1/completions", {"suffix": "b"}, 501)


def test_the_suffix_can_come_first():
    with Server(code_model(QWEN[:3]), "--spm-infill") as server:
        prompt = server.json("/infill", GAP)["prompt"]
    assert prompt == "<s><|fim_suffix|>\n<|fim_prefix|>def a(<|fim_middle|>"
