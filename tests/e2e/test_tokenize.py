"""`shoal tokenize`, and the tokenizers against llama.cpp's results and Hugging Face's library."""

import json
import re
import unicodedata

import checkpoints
import multilingual
import numpy as np
import pytest
import record_tokens
from converting import convert
from models import model_file, tiny_model
from programs import outside_data, shoal
from real_model import open_at_hub, real_model, real_model_file
from record_tokens import LETTERS, PRETOKENIZERS, pair_vocabulary, vocabulary_model
from tokenizing import PUBLISHED, assert_same_ids, hugging_face, ids_of_each, pair_tokenizer

BYTE_ID = {byte: index for index, byte in enumerate(LETTERS)}
SENTENCEPIECE = {"model": "llama", "tokens": ["<unk>", "<s>", "</s>", "▁", "a"]}
BPE = {"model": "gpt2", "pre": "gpt-2", "tokens": [*LETTERS.values(), "ab"], "merges": ["a b"]}


def vocabulary(base, **changes):
    """None removes a key."""
    keys = {key: value for key, value in {**base, **changes}.items() if value is not None}
    return model_file(vocabulary_model(keys))


def ids_of(model, text, *flags):
    return json.loads(
        shoal("tokenize", "-m", model, "-bf", "-", "--ids", *flags, stdin=text).stdout
    )


def assert_published_ids(model, name):
    stem = outside_data("vocab") / f"ggml-vocab-{name}.gguf"
    texts = stem.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = stem.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert ids_of(model, text, "--no-bos") == list(map(int, line.split())), text


@pytest.mark.parametrize(
    "name",
    [
        "gpt-2",
        "llama-spm",
        "deepseek-llm",
        "deepseek-coder",
        "falcon",
        "mpt",
        "starcoder",
        "refact",
        "bert-bge",
        "gemma-4",
    ],
)
def test_a_published_vocabulary_gives_every_published_id(name):
    path = outside_data("vocab") / f"ggml-vocab-{name}.gguf"
    if not path.exists():
        pytest.skip(f"$SHOAL_TEST_DATA has no vocab/{path.name}")
    assert_published_ids(path, name)


@pytest.mark.parametrize(
    ("name", "repository"), [("gpt-2", "openai-community/gpt2"), ("qwen2", "Qwen/Qwen2.5-0.5B")]
)
def test_a_vocabulary_from_the_hub_gives_every_published_id(name, repository):
    outside_data("vocab")
    with open_at_hub(f"{repository}/resolve/main/tokenizer.json") as reply:
        bpe = json.load(reply)["model"]
    tokens = sorted(bpe["vocab"], key=bpe["vocab"].get)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in bpe["merges"]]
    assert_published_ids(vocabulary(BPE, pre=name, tokens=tokens, merges=merges), name)


def test_the_real_model_matches_hugging_face_on_10000_multilingual_strings():
    source = real_model_file("tokenizer.json").read_text(encoding="utf-8")
    reference = hugging_face(source)
    specials = [token["content"] for token in json.loads(source)["added_tokens"]]
    texts = multilingual.strings(10_000, specials)
    for text, ids in zip(texts, ids_of_each(real_model(), texts), strict=True):
        assert ids == list(reference.encode(text).ids), text


@pytest.mark.parametrize("name", PRETOKENIZERS)
def test_each_pretokenizer_cuts_where_llama_cpp_does(name):
    recorded = json.loads(record_tokens.FIXTURE.read_text())[name].split()
    texts = record_tokens.seeded_texts()
    results = ids_of_each(model_file(pair_vocabulary(name)), texts)
    for text, ids, checksum in zip(texts, results, recorded, strict=True):
        assert record_tokens.checksum(ids) == checksum, text


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_pretokenizer_with_cases_marks_or_symbols_cuts_where_its_publisher_does(name):
    model = pair_vocabulary(name)
    model.metadata["tokenizer.ggml.add_bos_token"] = False
    tokenizer = pair_tokenizer(name, map(checkpoints.split_by, PUBLISHED[name]))
    assert_same_ids(model_file(model), tokenizer, record_tokens.seeded_texts())


def bytes_read(model, text):
    order = list(LETTERS)
    return bytes(order[token] for token in ids_of(model, text, "--no-bos"))


@pytest.mark.parametrize(
    ("name", "result"),
    [("qwen2", "é"), ("qwen35", "é"), ("deepseek-r1-qwen", "é"), ("llama-bpe", "e\u0301")],
)
def test_a_file_that_names_no_normal_form_gets_that_of_its_pretokenizer(name, result):
    assert bytes_read(vocabulary(BPE, pre=name), "e\u0301".encode()) == result.encode()


def test_normalising_copes_with_bad_bytes_and_endless_marks():
    model = vocabulary(BPE, pre="qwen2")
    assert bytes_read(model, b"e\xff" + "e\u0301".encode()) == "e\ufffdé".encode()
    marks = "\u0301\u0323" * 100_000
    assert sorted(bytes_read(model, marks.encode())) == sorted(marks.encode())


@pytest.mark.parametrize(
    ("step", "form"),
    [
        *((checkpoints.words(r"\p{N}"), form) for form in (None, "NFC", "NFD", "NFKC", "NFKD")),
        (checkpoints.marked_words(), "NFC"),
    ],
)
def test_a_converted_vocabulary_normalises_as_the_original(tmp_path, step, form):
    model = checkpoints.checkpoint()
    model.tokenizer = checkpoints.byte_level_tokenizer(step)
    model.tokenizer["normalizer"] = form and {"type": "Sequence", "normalizers": [{"type": form}]}
    reference = hugging_face(json.dumps(model.tokenizer))
    sentences = [unicodedata.normalize("NFD", text) for text in multilingual.SENTENCES]
    texts = [*multilingual.SENTENCES, *sentences, "</s>\u0338 >\u0338 ＜s＞ \u212b ﷺ a\u0301\u0323"]
    results = ids_of_each(convert(model.write(tmp_path / "m")), texts)
    for text, ids in zip(texts, results, strict=True):
        assert ids == list(reference.encode(text).ids), text


def test_an_unknown_pretokenizer_is_named_with_the_supported_ones():
    model = vocabulary(BPE, pre="klingon")
    message = shoal("tokenize", "-m", model, "-p", "a", status=1).stderr
    assert f'{model}: the pre-tokenizer "klingon" is not supported' in message
    assert set(re.findall(r"[\w-]+", message.rpartition(":")[2])) == {*PRETOKENIZERS, *PUBLISHED}


def test_sentencepiece_disregards_the_pretokenizer():
    assert ids_of(vocabulary(SENTENCEPIECE, pre="klingon"), b"a") == [1, 3, 4]


def test_a_file_without_a_pretokenizer_gets_the_default_one():
    keys = {"tokens": [*LETTERS.values(), "Ġ!"], "merges": ["Ġ !"]}
    assert ids_of(vocabulary(BPE, **keys), b" !") == [256]
    assert ids_of(vocabulary(BPE, **keys, pre=None), b" !") == [BYTE_ID[32], BYTE_ID[33]]


@pytest.mark.parametrize(
    ("name", "is_whole"), [("llama-bpe", True), ("dbrx", False), ("qwen2", False)]
)
def test_a_word_that_no_merge_reaches_is_one_token_only_where_merges_are_ignored(name, is_whole):
    model = vocabulary(BPE, pre=name, tokens=[*BPE["tokens"], "abc"])
    assert ids_of(model, b"abc", "--no-bos") == ([257] if is_whole else [256, BYTE_ID[ord("c")]])


def test_a_byte_that_the_vocabulary_lacks_is_dropped_before_merging():
    model = vocabulary(BPE, tokens=["!", "!!"], merges=["! !"])
    assert ids_of(model, b"!\x04!") == [1]


def test_half_a_character_becomes_byte_tokens_or_replacement_characters():
    half = "🦙".encode()[:2]
    assert ids_of(tiny_model(), half)[-2:] == [3 + byte for byte in half]
    assert ids_of(vocabulary(BPE), half) == [BYTE_ID[byte] for byte in "\ufffd".encode() * 2]


def test_a_binary_file_is_taken_byte_for_byte(tmp_path):
    path, text = tmp_path / "一 b.txt", "\ufeffa\r\n\\n\0\n".encode()
    path.write_bytes(text)
    done = shoal("tokenize", "-m", vocabulary(BPE), "-bf", path, "--ids")
    assert json.loads(done.stdout) == [BYTE_ID[byte] for byte in text]


def test_empty_text_gives_bos_alone_or_nothing():
    assert shoal("tokenize", "-m", vocabulary(SENTENCEPIECE), "-p", "", "--ids").stdout == b"[1]\n"
    assert ids_of(vocabulary(SENTENCEPIECE), b"", "--no-bos") == []
    assert ids_of(vocabulary(BPE), b"") == []


def test_control_tokens_are_parsed_unless_that_is_turned_off():
    model = vocabulary(BPE, tokens=[*BPE["tokens"], "<x>"], token_type=[1] * 257 + [3])
    assert ids_of(model, b"<x>") == [257]
    assert ids_of(model, b"<x>", "--no-parse-special") == [BYTE_ID[byte] for byte in b"<x>"]


def test_each_token_is_shown_on_one_line_of_valid_text():
    model = vocabulary(BPE, tokens=["Ċ", "ě", "Ã", "©", "Ã©", "¨", "\\"], merges=["Ã ©"])
    done = shoal("tokenize", "-m", model, "-p", "\n\x1béè\\", "--show-count")
    assert done.stdout.decode().splitlines() == [
        r"     0 -> '\n'",
        r"     1 -> '\x1B'",
        r"     4 -> 'é'",
        r"     2 -> '\xC3'",
        r"     5 -> '\xA8'",
        r"     6 -> '\\'",
        "Total number of tokens: 6",
    ]


@pytest.mark.parametrize("flags", [[], ["-p", "a", "--stdin"], ["-p", "a", "-f", "a.txt"]])
def test_the_text_must_come_from_one_place(flags):
    assert "exactly one of" in shoal("tokenize", "-m", "model.gguf", *flags, status=2).stderr


@pytest.mark.parametrize(
    "name", ["default", "smollm", "llama-bpe", "gpt-4o", "kimi-k2", "deepseek-llm", "deepseek-v3"]
)
def test_long_runs_of_one_class_lose_nothing(name):
    """A quadratic step would take hours here, and one that uses the stack would overflow it."""
    text = b"".join(unit * 200_000 + b"." for unit in (b" ", b"\n", b"A", b"ab", b"1", b"!"))
    pieces = [*(bytes([byte]) for byte in LETTERS), b"ab"]
    ids = ids_of(vocabulary(BPE, pre=name), text, "--no-bos")
    assert ids.count(256) == 200_000
    assert b"".join(pieces[token] for token in ids) == text


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        (BPE, {"model": None}, "it has no tokenizer"),
        (BPE, {"model": "t5"}, '"t5" is not supported; these are: llama, gpt2, gemma4, bert'),
        (BPE, {"model": "bert"}, "seperator_token_id is missing, and no token is [SEP]"),
        (BPE, {"model": "gemma4", "merges": None}, "tokenizer.ggml.merges is missing"),
        (BPE, {"tokens": None}, "tokenizer.ggml.tokens is missing"),
        (BPE, {"tokens": [1, 2]}, "tokenizer.ggml.tokens is not an array of strings"),
        (BPE, {"merges": None}, "tokenizer.ggml.merges is missing"),
        (BPE, {"pre": 7}, "tokenizer.ggml.pre"),
        (BPE, {"token_type": [1, 1]}, "token_type has 2 entries for 257 tokens"),
        (BPE, {"eos_token_id": 257}, "eos_token_id is 257, but there are only 257 tokens"),
        (BPE, {"bos_token_id": np.int32(-2)}, "bos_token_id is -2"),
        (BPE, {"tokens": ["x" * 2000], "token_type": [3]}, "special token 0 has 2000 bytes"),
        (BPE, {"eos_token_ids": [1, 257]}, "eos_token_ids is 257, but there are only 257"),
        (BPE, {"normalizer.form": "NFX"}, 'normalizer.form is "NFX", but must be none, NFC'),
        (BPE, {"normalizer.lowercase": True}, "normalizer.lowercase is not supported"),
        (SENTENCEPIECE, {"remove_extra_whitespaces": True}, "whitespaces is not supported"),
        (SENTENCEPIECE, {"precompiled_charsmap": [1]}, "charsmap is not supported"),
        (SENTENCEPIECE, {"token_type": [1, 1, 1, 1, 9]}, "token 4 has the type 9"),
        (SENTENCEPIECE, {"token_type": [1, 1, 1, 1, 6]}, "token 4 is a byte"),
        (SENTENCEPIECE, {"token_type": ["1"] * 5}, "tokenizer.ggml.token_type"),
        (SENTENCEPIECE, {"scores": [0.0]}, "scores has 1 entries for 5 tokens"),
        (SENTENCEPIECE, {"scores": [float("nan")] * 5}, "the score of token 0 is not a number"),
        (SENTENCEPIECE, {}, 'cannot spell "b": it has no token for byte 0x62'),
    ],
)
def test_a_malformed_vocabulary_is_refused_with_the_cause(base, changes, message):
    assert (
        message in shoal("tokenize", "-m", vocabulary(base, **changes), "-p", "b", status=1).stderr
    )


def test_odd_entries_that_do_no_harm_are_accepted():
    """An empty special token, a repeated token, and merges that are no pairs or make no token."""
    model = vocabulary(
        BPE, tokens=["a", "b", "", "a"], token_type=[1, 1, 3, 1], merges=["", " ", "ab", "a b"]
    )
    assert ids_of(model, b"ab") == [0, 1]
