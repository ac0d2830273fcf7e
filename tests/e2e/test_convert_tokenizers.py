"""The vocabularies that `shoal convert` writes, from tokenizer.json and from tokenizer.model."""

import json

import checkpoints
import gguf
import pytest
from checkpoints import TEMPLATE, VOCAB, checkpoint, sentencepiece_model, words
from convert_cases import gemma3, qwen3_embedding
from converting import assert_refused, convert, metadata, notices
from programs import shoal
from tokenizers import Tokenizer


def taking_whole_words(tokenizer):
    return tokenizer | {"model": tokenizer["model"] | {"ignore_merges": True}}


@pytest.mark.parametrize(
    ("pre_tokenizer", "tokenizer"),
    [
        ("gpt-2", checkpoints.byte_level_tokenizer()),
        ("dbrx", checkpoints.byte_level_tokenizer(words(r"\p{N}{1,3}"))),
        ("llama-bpe", taking_whole_words(checkpoints.byte_level_tokenizer(words(r"\p{N}{1,3}")))),
        ("qwen2", checkpoints.byte_level_tokenizer(words(r"\p{N}"))),
        ("gpt-4o", checkpoints.byte_level_tokenizer(checkpoints.cased_words())),
        ("default", checkpoints.sentencepiece_tokenizer()),
        ("default", gemma3().tokenizer),
    ],
)
def test_the_converted_vocabulary_gives_the_original_ids(tmp_path, pre_tokenizer, tokenizer):
    model = checkpoint()
    model.tokenizer = tokenizer
    path = convert(model.write(tmp_path / "m"))
    assert metadata(path)["tokenizer.ggml.pre"] == pre_tokenizer
    original = Tokenizer.from_str(json.dumps(tokenizer))
    original = original.compile() if hasattr(original, "compile") else original  # from 1.0 on
    for text in ["the thing in theirs", "1234 123412  the\n\nend</s>", "héllo 你好 🙂"]:
        ids = json.loads(shoal("tokenize", "-m", path, "-p", text, "--ids").stdout)
        assert ids == original.encode(text).ids


def test_special_tokens_padding_and_templates_are_carried_over(tmp_path):
    model = checkpoint(eos_token_id=[2, 290])
    model.tokenizer["added_tokens"] += [
        {"id": 290, "content": "<|end|>", "special": True},
        {"id": 291, "content": "<think>\0", "special": False},
    ]
    folder = model.write(tmp_path / "m")
    keys = metadata(convert(folder))
    tokens, types = keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"]
    assert len(tokens) == VOCAB
    assert tokens[290:293] == ["<|end|>", "<think>\0", "[PAD292]"]
    assert [gguf.TokenType(t).name for t in types[290:293]] == ["CONTROL", "USER_DEFINED", "UNUSED"]
    assert [keys[f"tokenizer.ggml.{k}_token_id"] for k in ("bos", "eos", "eot")] == [1, 2, 290]
    assert keys["tokenizer.chat_template"] == TEMPLATE
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    assert metadata(convert(folder))["tokenizer.chat_template"] == "{{ messages }}"


def test_an_unknown_pre_tokenizer_is_refused_with_the_known_ones(tmp_path):
    model = checkpoint()
    model.tokenizer = checkpoints.byte_level_tokenizer(words(r"\p{N}{1,4}"))
    assert_refused(model.write(tmp_path / "m"), "the supported ones are gpt-2, smollm, falcon")


def written(tmp_path, tokenizer, name="m"):
    model = checkpoint()
    model.tokenizer = tokenizer
    return model.write(tmp_path / name)


def test_a_sentencepiece_model_takes_added_tokens_from_both_lists(tmp_path):
    model = checkpoint()
    model.tokenizer = sentencepiece_model(["▁▁"])
    model.settings = {
        "additional_special_tokens": ["<|user|>"],
        "added_tokens_decoder": {
            "0": {"content": "<unk>", "special": True},
            "292": {"content": "<|end|>", "special": True},
            "293": {"content": "▁b", "special": False},
        },
    }
    model.others["added_tokens.json"] = {"<|user|>": 290, "<a>": 291, "<|end|>": 292}
    keys = metadata(convert(model.write(tmp_path / "m")))
    tokens = keys["tokenizer.ggml.tokens"]
    types = {
        text: gguf.TokenType(t).name
        for text, t in zip(tokens, keys["tokenizer.ggml.token_type"], strict=True)
    }
    assert tokens[290:295] == ["<|user|>", "<a>", "<|end|>", " b", "[PAD294]"]
    for kind, texts in {
        "UNKNOWN": ["<unk>"],
        "CONTROL": ["<s>", "<|user|>", "<|end|>"],
        "BYTE": ["<0x0A>"],
        "NORMAL": ["▁the"],
        "USER_DEFINED": ["  ", "<a>", " b"],
    }.items():
        assert {types[text] for text in texts} == {kind}
    assert keys["tokenizer.ggml.scores"][tokens.index("12")] == -2
    assert [keys[f"tokenizer.ggml.{k}_token_id"] for k in ("unknown", "bos", "eos")] == [0, 1, 2]
    assert "tokenizer.ggml.padding_token_id" not in keys


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (sentencepiece_model(trainer={3: 1}), "its model is Unigram"),
        (sentencepiece_model(trainer={35: False}), "without byte_fallback"),
        (sentencepiece_model(trainer={24: True}), "treat_whitespace_as_suffix"),
        (sentencepiece_model(normalizer={4: True}), "remove_extra_whitespaces"),
        (sentencepiece_model(normalizer={1: "nmt_nfkc", 2: "table"}), 'normalizer "nmt_nfkc"'),
        (sentencepiece_model([f"<{n}>" for n in range(30)]), "the model has 300 embeddings"),
        (sentencepiece_model(["the"]), 'are both "the"'),
        (sentencepiece_model(["é"]).replace("é".encode(), b"\xff\xff"), "damaged"),
        (sentencepiece_model()[:-1], "damaged"),
        (sentencepiece_model()[:11], "damaged"),  # after the first piece
        (b"\x0a" + b"\xff" * 9 + b"\x01", "damaged"),
        (b"IQ== 0\nIg== 1\n", "not a SentencePiece model"),  # Llama 3 has tiktoken's by this name
        (b"", "tokenizer.model: "),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sentencepiece_model_that_gguf_cannot_hold_is_refused(tmp_path, data, message):
    assert_refused(written(tmp_path, data), message)


def test_a_sentencepiece_model_that_normalises_to_nfkc_still_does(tmp_path):
    path = convert(written(tmp_path, sentencepiece_model(normalizer={1: "nfkc", 2: "table"})))
    wide, plain = (shoal("tokenize", "-m", path, "-p", text).stdout for text in ("ｔｈｅ", "the"))
    assert wide == plain


@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "Lowercase"}],
        [{"type": "NFKD"}, {"type": "NFC"}],
        [checkpoints.MARK_SPACES, {"type": "NFKC"}],
    ],
)
def test_another_normalizer_is_refused_by_name(tmp_path, steps):
    normalizer = {"type": "Sequence", "normalizers": [*steps, checkpoints.MARK_SPACES]}
    tokenizer = checkpoints.sentencepiece_tokenizer(normalizer=normalizer)
    assert_refused(written(tmp_path, tokenizer), f'normalizer "{steps[-1]["type"]}"')


def test_an_added_token_without_an_embedding_is_left_out(tmp_path):
    """Gemma 3 1B's tokenizer has the larger models' image token."""
    model = checkpoint()
    model.tokenizer["added_tokens"].append({"id": VOCAB, "content": "<image>", "special": True})
    assert '"<image>", are left out' in notices(model.write(tmp_path / "m"))


def test_the_token_that_is_appended_becomes_eos_and_the_old_one_still_ends_a_turn(tmp_path):
    keys = metadata(convert(qwen3_embedding().write(tmp_path / "m")))
    ends = [
        keys["tokenizer.ggml.tokens"][keys[f"tokenizer.ggml.{k}_token_id"]] for k in ("eos", "eot")
    ]
    assert ends == ["<|endoftext|>", "</s>"]
    assert keys["tokenizer.ggml.add_eos_token"]


def test_two_tokens_before_the_text_are_refused(tmp_path):
    tokenizer = checkpoints.adding(checkpoints.byte_level_tokenizer(), "</s>", "<s>", "A")
    assert_refused(written(tmp_path, tokenizer), 'post_processor "TemplateProcessing"')


def test_a_name_on_which_llama_cpp_would_fail_is_left_out(tmp_path):
    tokenizer = checkpoints.sentencepiece_tokenizer()
    assert "general.name" not in metadata(convert(written(tmp_path, tokenizer, "Phi-3-tiny")))
    tokenizer = checkpoints.with_token(tokenizer, "<|endoftext|>", special=True)
    assert "general.name" in metadata(convert(written(tmp_path, tokenizer, "Phi-3-tiny")))
