"""Ids from Shoal's tokenizer and from Hugging Face's, to compare."""

import json
import subprocess

import checkpoints
import tokenizers
from converting import convert
from programs import BUILD
from record_tokens import pair_vocabulary

# The publishers' patterns, most of which llama.cpp only comes near.
O200K = checkpoints.cased_words()["pattern"]["Regex"]
SCRIPTS = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
PUBLISHED = {
    "qwen35": [checkpoints.marked_words()["pattern"]["Regex"]],
    "gpt-4o": [O200K],
    "llama4": [O200K],
    "minimax-m2": [O200K],
    "kimi-k2": [
        r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"\n/]", r"\n]")
    ],
    "glm4": [checkpoints.words(r"\p{N}{1,3}")["pattern"]["Regex"]],
    "tekken": [O200K.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", SCRIPTS, r"\p{N}"],
    "deepseek-llm": [
        r"[\r\n]",
        r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",  # its long list of letters has all such in these texts
        "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
        r"\s+$",
        SCRIPTS,
        r"\p{N}",
    ],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ],
}
PUBLISHED["glm5"] = PUBLISHED["glm4"]
PUBLISHED["joyai-llm"] = PUBLISHED["deepseek-v3"]


def hugging_face(source):
    reference = tokenizers.Tokenizer.from_str(source)
    return reference.compile() if hasattr(reference, "compile") else reference  # since version 1


def ids_of_each(model, texts):
    driver = [BUILD / "tests" / "e2e" / "tokenizer_driver", model]
    return json.loads(
        subprocess.check_output(driver, input=json.dumps(texts).encode(), timeout=300)
    )


def assert_same_ids(model, tokenizer, texts):
    """`tokenizer` is the content of a tokenizer.json."""
    reference = hugging_face(json.dumps(tokenizer))
    for text, ids in zip(texts, ids_of_each(model, texts), strict=True):
        assert ids == list(reference.encode(text).ids), ascii(text)


def pair_tokenizer(name, steps):
    """`pair_vocabulary` as a tokenizer.json that cuts by these steps."""
    keys = pair_vocabulary(name).metadata
    tokenizer = checkpoints.byte_level_tokenizer(*steps)
    tokenizer["added_tokens"] = []
    tokenizer["model"] |= {
        "vocab": {text: i for i, text in enumerate(keys["tokenizer.ggml.tokens"])},
        "merges": [merge.split() for merge in keys["tokenizer.ggml.merges"]],
        "ignore_merges": name in ("tekken", "kimi-k2", "glm4", "glm5"),
    }
    return tokenizer


def folder_with(tmp_path, tokenizer, **settings):
    """A narrow model with an embedding for each of the tokenizer's ids."""
    size = len(tokenizer["model"]["vocab"]) + len(tokenizer["added_tokens"])
    model = checkpoints.checkpoint(vocab_size=size, hidden_size=8, tie_word_embeddings=True)
    model.tokenizer, model.settings = tokenizer, settings
    return model.write(tmp_path / "m")


def converted(tmp_path, tokenizer, **settings):
    return convert(folder_with(tmp_path, tokenizer, **settings))
