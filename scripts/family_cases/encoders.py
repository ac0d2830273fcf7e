"""Models for retrieval: BERT for embeddings and for reranking, and Qwen3's reranker."""

import string
from collections.abc import Callable
from typing import NamedTuple

from checkpoints import (
    MERGES,
    SPECIALS,
    VOCAB,
    Checkpoint,
    Json,
    Shapes,
    adding,
    byte_level_tokenizer,
    linear,
    tokenizer_json,
    with_token,
    words,
)
from convert_cases import FLOAT_BOUND, TABLE_BOUND

from .parts import (
    FFN,
    HEAD_SIZE,
    LAYERS,
    WIDTH,
    attention,
    decoder,
    ffn,
    layer_norms,
    norms,
    seeded,
    settings,
    within,
)

# An embedding model gets each document, and a reranker gets each with the query.
QUERY = "Who is playing?"
DOCUMENTS = ["Zoe is playing chess, with 2 clocks.", "No.", "The ferry leaves at 6:30! " * 12]


class Encoder(NamedTuple):
    build: Callable[[], Checkpoint]
    bound: float = FLOAT_BOUND  # how far Shoal may be from transformers
    llama_cpp_bound: float = TABLE_BOUND  # with all tokens of the first type, as llama.cpp has them
    dtype: str = "F32"


def word_pieces() -> Json:
    pieces = [*string.ascii_lowercase, *string.digits, "play", "ing", "the"]
    switches = dict.fromkeys(("clean_text", "handle_chinese_chars", "lowercase"), True)
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    tokenizer = tokenizer_json(
        [*pieces, *(f"##{piece}" for piece in pieces), *string.punctuation],
        [],
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]"],
        model | {"max_input_chars_per_word": 100},
        normalizer={"type": "BertNormalizer", "strip_accents": None, **switches},
        pre_tokenizer={"type": "BertPreTokenizer"},
    )
    del tokenizer["model"]["merges"]
    tokenizer = adding(tokenizer, "[CLS]", "A", "[SEP]")
    second = [
        {"Sequence": {"id": "B", "type_id": 1}},
        {"SpecialToken": {"id": "[SEP]", "type_id": 1}},
    ]
    tokenizer["post_processor"]["pair"] = tokenizer["post_processor"]["single"] + second
    return tokenizer


def layer_norm(module: str) -> Shapes:
    return ((f"{module}.LayerNorm.{part}", (WIDTH,)) for part in ("weight", "bias"))


def bert_shapes() -> Shapes:
    for name, n_rows in (("word", VOCAB), ("position", 512), ("token_type", 2)):
        yield from linear(f"embeddings.{name}_embeddings", n_rows, WIDTH)
    yield from layer_norm("embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            yield from linear(f"{layer}.attention.{part}", WIDTH, WIDTH, has_bias=True)
        yield from layer_norm(f"{layer}.attention.output")
        yield from linear(f"{layer}.intermediate.dense", FFN, WIDTH, has_bias=True)
        yield from linear(f"{layer}.output.dense", WIDTH, FFN, has_bias=True)
        yield from layer_norm(f"{layer}.output")
    yield from linear("pooler.dense", WIDTH, WIDTH, has_bias=True)


def bert(class_name: str, shapes: Shapes) -> Checkpoint:
    config = {"model_type": "bert", "architectures": [class_name], "hidden_size": WIDTH}
    config |= {"num_hidden_layers": LAYERS, "num_attention_heads": 3, "intermediate_size": FFN}
    config |= {"vocab_size": VOCAB, "max_position_embeddings": 512, "type_vocab_size": 2}
    config |= {"hidden_act": "gelu", "layer_norm_eps": 1e-12, "pad_token_id": 0}
    spreads = [(r"LayerNorm\.weight", 1, 0.5), ("bias", 0, 0.2)]
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep")}
    return Checkpoint(config, seeded(shapes, spreads), word_pieces(), roles)


def bert_embedding() -> Checkpoint:
    model = bert("BertModel", bert_shapes())
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for k, p in paths.items()]
    pooling = {"pooling_mode_mean_tokens": True}
    model.others = {"modules.json": modules, "1_Pooling/config.json": pooling}
    return model


def bert_reranker() -> Checkpoint:
    shapes = [*within("bert", bert_shapes()), *linear("classifier", 1, WIDTH, has_bias=True)]
    model = bert("BertForSequenceClassification", iter(shapes))
    model.config["id2label"] = {"0": "LABEL_0"}
    return model


def qwen3_layer(_config: Json, _layer: int) -> Shapes:
    yield from layer_norms()
    yield from attention()
    yield from norms(HEAD_SIZE, "self_attn.q_norm", "self_attn.k_norm")
    yield from ffn("mlp", FFN)


def qwen3_reranker() -> Checkpoint:
    tokenizer = byte_level_tokenizer(words(r"\p{N}"))
    alphabet = list(tokenizer["model"]["vocab"])[len(SPECIALS) :][:256]
    merges = [*MERGES, ("y", "e"), ("ye", "s"), ("n", "o")]
    tokenizer = tokenizer_json(alphabet, merges, SPECIALS, pre_tokenizer=tokenizer["pre_tokenizer"])
    for text in ("<|im_start|>", "<|im_end|>", "<think>", "</think>"):
        tokenizer = with_token(tokenizer, text, special="think" not in text)
    config = settings(
        "qwen3",
        _name_or_path="Qwen/Qwen3-Reranker-0.6B",
        head_dim=HEAD_SIZE,
        intermediate_size=FFN,
        max_position_embeddings=1024,
        rope_theta=10000.0,
        tie_word_embeddings=True,
    )
    weights = seeded(decoder(config, qwen3_layer), [("embed_tokens", 0, 0.18)])
    return Checkpoint(config, weights, tokenizer)


ENCODERS = {
    "bert": Encoder(bert_embedding),
    "bert-reranker": Encoder(bert_reranker),
    "qwen3-reranker": Encoder(qwen3_reranker, llama_cpp_bound=FLOAT_BOUND, dtype="BF16"),
}
