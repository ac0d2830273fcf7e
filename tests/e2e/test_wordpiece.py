"""BERT's tokenizer, converted from tokenizer.json and as other converters store it."""

import json
import string

import checkpoints
import multilingual
import pytest
from converting import assert_refused, metadata
from models import model_file
from programs import shoal
from real_model import open_at_hub
from record_tokens import vocabulary_model
from tokenizing import assert_same_ids, converted, folder_with, ids_of_each

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
LETTERS = [*string.ascii_letters, *"éÉσςΣİ天空▁\u0301\u0307\u200b\ufffd"]
TEXTS = [
    *multilingual.SENTENCES,
    *("", " \n", "playing plays Play", "pla9 play", "##ing", "a▁play ▁play play▁", "ΣΣ İ é É"),
    *("a" * 100, "a" * 101, "é" * 100, "a天空b", "a\u200bb\0c\ufffdd\x85e", "a[SEP]b [sep] $a^b"),
]


def bert_tokenizer(**normalizer):
    pieces = [*LETTERS, "play", "ing"]
    tokens = [*pieces, *(f"##{piece}" for piece in pieces), *string.punctuation]
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    switches = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    tokenizer = checkpoints.tokenizer_json(
        tokens,
        [],
        SPECIALS,
        model,
        normalizer={"type": "BertNormalizer", "strip_accents": None, **switches, **normalizer},
        pre_tokenizer={"type": "BertPreTokenizer"},
    )
    del tokenizer["model"]["merges"]
    return checkpoints.adding(tokenizer, "[CLS]", "A", "[SEP]")


@pytest.mark.parametrize(
    "normalizer",
    [
        {},
        {"lowercase": False},
        {"strip_accents": False},
        {"lowercase": False, "strip_accents": True},
        {"clean_text": False},
        {"handle_chinese_chars": False},
    ],
    ids=str,
)
def test_each_setting_of_the_normalizer_gives_the_original_ids(tmp_path, normalizer):
    tokenizer = bert_tokenizer(**normalizer)
    assert_same_ids(converted(tmp_path, tokenizer), tokenizer, TEXTS)


@pytest.mark.parametrize(
    "repository", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-cased"]
)
def test_a_published_tokenizer_gives_the_original_ids_in_many_scripts(tmp_path, repository):
    with open_at_hub(f"{repository}/resolve/main/tokenizer.json") as reply:
        tokenizer = json.load(reply) | {"truncation": None, "padding": None}
    texts = [*TEXTS, *multilingual.strings(2000, SPECIALS)]
    assert_same_ids(converted(tmp_path, tokenizer), tokenizer, texts)


def test_the_file_has_the_spellings_and_keys_that_other_readers_expect(tmp_path):
    tokenizer = bert_tokenizer()
    tokenizer["post_processor"] = {
        "type": "BertProcessing",
        "cls": ["[CLS]", 2],
        "sep": ["[SEP]", 3],
    }
    keys = metadata(converted(tmp_path, tokenizer, do_lower_case=False))
    tokens, vocab = keys["tokenizer.ggml.tokens"], tokenizer["model"]["vocab"]
    assert [tokens[vocab[text]] for text in ("play", "##ing", "[CLS]")] == ["▁play", "ing", "[CLS]"]
    assert [keys[f"tokenizer.ggml.{k}_token_id"] for k in ("unknown", "bos", "seperator")] == [
        1,
        2,
        3,
    ]
    assert keys["tokenizer.ggml.model"] == "bert"
    assert not keys["tokenizer.ggml.normalizer.lowercase"]


def bare_file(*words):
    """As older converters write it, with no word on the case or on what to add."""
    types = [3] * len(SPECIALS) + [1] * len(words)
    keys = {"model": "bert", "tokens": [*SPECIALS, *words], "token_type": types}
    return model_file(vocabulary_model(keys))


def test_a_file_that_does_not_say_is_cased_if_it_has_capitals():
    assert ids_of_each(bare_file("▁a"), ["A á"]) == [[2, 4, 4, 3]]
    assert ids_of_each(bare_file("▁a", "▁A"), ["A á"]) == [[2, 5, 1, 3]]


def test_a_separator_in_plain_text_stays_text_and_bad_bytes_are_dropped():
    flags = ["-bf", "-", "--ids", "--no-parse-special"]
    done = shoal("tokenize", "-m", bare_file("▁[", "▁sep", "▁]"), *flags, stdin=b"[SEP] se\xffp")
    assert json.loads(done.stdout) == [2, 4, 5, 6, 5, 3]


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("model", {"continuing_subword_prefix": "@@"}, "continuing_subword_prefix ##"),
        ("model", {"max_input_chars_per_word": 20}, "max_input_chars_per_word 100"),
        ("model", {"unk_token": "<?>"}, 'unk_token "<?>" is not in'),
        ("pre_tokenizer", {"type": "Whitespace"}, 'pre_tokenizer "Whitespace"'),
        ("post_processor", {"type": "ByteLevel"}, "a token on each side"),
    ],
)
def test_another_kind_of_wordpiece_is_refused(tmp_path, part, changes, message):
    tokenizer = bert_tokenizer()
    tokenizer[part] |= changes
    assert_refused(folder_with(tmp_path, tokenizer), message)
