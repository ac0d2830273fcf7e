"""The tokenizers of Gemma 4, DeepSeek, GLM, MiniMax, Mistral and Kimi, through `shoal convert`."""

import base64
import json
import random

import checkpoints
import multilingual
import pytest
import record_tokens
from checkpoints import MARK_SPACES, split_by
from converting import assert_refused, convert, metadata
from gguf import TokenType
from models import model_file
from programs import shoal
from tokenizing import PUBLISHED, assert_same_ids, converted, ids_of_each, pair_tokenizer

DIGITS = {"type": "Digits", "individual_digits": True}
# The start of DeepSeek's list, and the letters of the seeded texts.
DEEPSEEK_LETTERS = "\\s?[A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01c4-\u0293\u03f7-\u0481]+"


@pytest.mark.parametrize("name", sorted({*PUBLISHED} - {"llama4", "joyai-llm", "glm5"}))
def test_a_published_pre_tokenizer_is_recognised_and_cuts_as_the_original(tmp_path, name):
    steps = [*map(split_by, PUBLISHED[name])]
    if name in ("deepseek-llm", "deepseek-coder"):
        steps[-1] = DIGITS
    if name == "deepseek-llm":
        steps[1] = split_by(DEEPSEEK_LETTERS)
    tokenizer = pair_tokenizer(name, steps)
    own_token = {"glm4": "[gMASK]", "minimax-m2": "[e~["}.get(name, "<s>")
    entry = checkpoints.byte_level_tokenizer()["added_tokens"][0]
    tokenizer["added_tokens"] = [
        entry | {"id": len(tokenizer["model"]["vocab"]), "content": own_token}
    ]
    path = converted(tmp_path, tokenizer)
    assert metadata(path)["tokenizer.ggml.pre"] == name
    assert_same_ids(path, tokenizer, record_tokens.seeded_texts())


def gemma4_tokenizer():
    """Two merges make "the", so far apart that no score of "the" could stand for both."""
    merges = [("h", "e"), ("t", "h"), ("th", "e"), ("i", "n"), ("he", "in"), ("\n", "\n")]
    merges += [("t", "he"), ("▁", "the"), ("▁", "▁"), ("g", "\n\n")]
    specials = [
        "<pad>",
        "<eos>",
        "<bos>",
        "<unk>",
        "<|turn>",
        "<turn|>",
        "<|channel>",
        "<|tool_call>",
    ]
    tokenizer = checkpoints.tokenizer_json(
        [*checkpoints.BYTES, *checkpoints.LETTERS, "\n"],
        merges,
        specials,
        {"unk_token": "<unk>", "byte_fallback": True},
        normalizer=MARK_SPACES,
    )
    vocab = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = {text: index for index, text in enumerate(vocab)}
    return checkpoints.adding(tokenizer, "<bos>", "A")


def test_gemma_4_merges_in_the_order_of_its_list(tmp_path):
    tokenizer = gemma4_tokenizer()
    path = converted(tmp_path, tokenizer, eos_token="<eos>")
    texts = ["thein", " the  thing\n\n\n<turn|> the▁the", *multilingual.SENTENCES]
    assert_same_ids(path, tokenizer, texts)
    keys = metadata(path)
    assert keys["tokenizer.ggml.model"] == "gemma4"
    types = [TokenType.CONTROL] * 2 + [TokenType.USER_DEFINED] * 2
    assert keys["tokenizer.ggml.token_type"][4:8] == types


def test_gemma_4_gets_bos_whatever_its_file_says_and_prints_spaces():
    keys = {"model": "gemma4", "tokens": ["a", "▁", "<bos>", "▁a"], "merges": ["▁ a"]}
    path = model_file(record_tokens.vocabulary_model(keys | {"add_bos_token": False}))
    lines = shoal("tokenize", "-m", path, "-p", "a a").stdout.decode().splitlines()
    assert [line.strip() for line in lines] == ["2 -> '<bos>'", "0 -> 'a'", "3 -> ' a'"]


def kimi_folder(tmp_path, lines, added="<|im_middle|>"):
    model = checkpoints.checkpoint(vocab_size=400)
    model.settings = {"added_tokens_decoder": {"390": {"content": added, "special": True}}}
    folder = model.write(tmp_path / "m")
    (folder / "tokenizer.json").unlink()
    (folder / "tiktoken.model").write_bytes(b"".join(line + b"\n" for line in lines))
    return folder


def tiktoken_lines(tokens):
    return [base64.b64encode(token) + b" %d" % rank for rank, token in enumerate(tokens)]


def joined_by_rank(word, ranks):
    """As tiktoken defines it: the pair that makes the lowest id goes first, or the leftmost."""
    parts = [word] if word in ranks else [bytes([byte]) for byte in word]
    while pairs := [
        (ranks[parts[i] + parts[i + 1]], i)
        for i in range(len(parts) - 1)
        if parts[i] + parts[i + 1] in ranks
    ]:
        i = min(pairs)[1]
        parts[i : i + 2] = [parts[i] + parts[i + 1]]
    return [ranks[part] for part in parts]


def test_a_tiktoken_model_gives_the_ids_that_its_ranks_define(tmp_path):
    draw = random.Random(1)

    def word(longest):
        return "".join(draw.choices("abé", k=draw.randint(2, longest)))

    merged = dict.fromkeys(text.encode() for text in ["é", *(word(5) for _ in range(130))])
    tokens = [*(bytes([byte]) for byte in range(256)), *merged]
    ranks = {token: rank for rank, token in enumerate(tokens)}
    path = convert(kimi_folder(tmp_path, tiktoken_lines(tokens)))
    texts = [word(30) for _ in range(500)]
    assert ids_of_each(path, texts) == [joined_by_rank(text.encode(), ranks) for text in texts]
    assert json.loads(shoal("tokenize", "-m", path, "-p", "<|im_middle|>", "--ids").stdout) == [390]
    assert metadata(path)["tokenizer.ggml.pre"] == "kimi-k2"


BYTE_LINES = tiktoken_lines(bytes([byte]) for byte in range(256))


@pytest.mark.parametrize(
    ("lines", "added", "message"),
    [
        (BYTE_LINES, "<|other|>", "only Kimi's way is known"),
        (BYTE_LINES[:9], "<|im_middle|>", "it has only 9 tokens"),
        ([*BYTE_LINES, b"YWI= 257"], "<|im_middle|>", "line 257 should be a token in base64"),
        ([b"!!!! 0"], "<|im_middle|>", "line 1 should be a token in base64"),
        ([*BYTE_LINES, b"YQ== 256"], "<|im_middle|>", 'are both "a"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_unknown_tiktoken_model_is_refused(tmp_path, lines, added, message):
    assert_refused(kimi_folder(tmp_path, lines, added), message)
