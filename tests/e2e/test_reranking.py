"""Scores for a query and its documents, from `shoal embed` and from the server."""

import gguf
import numpy as np
import pytest
from family_cases.encoders import DOCUMENTS, ENCODERS, QUERY
from programs import shoal
from real_model import real_model
from record_retrieval import FIXTURE, RERANKER, TEXTS
from record_retrieval import QUERY as REAL_QUERY
from retrieval import (
    EXACT,
    bert_in_numpy,
    embed,
    encoder_file,
    pairs,
    recorded,
    recorded_ids,
    served_scores,
)
from serving import Server

NAME = "bert-reranker"
BODY = {"query": QUERY, "documents": DOCUMENTS}


@pytest.fixture(scope="module")
def server():
    with Server(encoder_file(NAME), *EXACT) as started:
        yield started


def test_the_reply_has_llama_servers_shape(server):
    scores = recorded(NAME)[0, :, 0]
    best = [(i, pytest.approx(scores[i], abs=ENCODERS[NAME].bound)) for i in np.argsort(-scores)]
    n_tokens = sum(map(len, recorded_ids(NAME)))
    for route in ("/v1/rerank", "/v1/reranking", "/rerank", "/reranking"):
        assert server.json(route, BODY | {"top_n": 2}) == {
            "model": encoder_file(NAME).name,
            "object": "list",
            "usage": {"prompt_tokens": n_tokens, "total_tokens": n_tokens},
            "results": [{"index": i, "relevance_score": score} for i, score in best[:2]],
        }
    bare = {"query": QUERY, "texts": DOCUMENTS}
    assert server.json("/rerank", bare) == [{"index": i, "score": score} for i, score in best]
    with_texts = server.json("/rerank", bare | {"return_text": True})
    assert [item["text"] for item in with_texts] == [DOCUMENTS[i] for i, _ in best]
    assert "/v1/rerank" in server.refusal("/v1/embeddings", {"input": "a"}, 501)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"query": None}, '"query" is missing'),
        ({"query": ["a"]}, '"query" must be a string'),
        ({"documents": None}, '"documents" is missing'),
        ({"documents": []}, "from 1 to 2048"),
        ({"documents": ["a"] * 2049}, "from 1 to 2048"),
        ({"documents": ["a", 1]}, "documents[1] must be a string"),
        ({"documents": ["a", "a " * 510]}, "the context holds 512"),
        ({"query": " " * 9000, "documents": ["a"] * 2048}, "send fewer at once"),
        ({"top_n": -1}, '"top_n" must be'),
    ],
)
def test_a_wrong_request_is_told_why(server, change, cause):
    assert cause in server.refusal("/v1/rerank", BODY | change)


def test_a_typed_separator_stays_text(server):
    typed, spaced = (served_scores(server, [text], text) for text in ("a [SEP] b", "a [ sep ] b"))
    assert typed == spaced


def test_qwen3_reranks_by_its_template_and_only_for_a_key():
    name, key = "qwen3-reranker", {"Authorization": "Bearer k"}
    with Server(encoder_file(name), "--reranking", "--api-key", "k", *EXACT) as server:

        def ask(documents):
            return server.request("/v1/rerank", BODY | {"documents": documents}, headers=key).json

        server.refusal("/v1/rerank", BODY, 401)
        scores = {item["index"]: item["relevance_score"] for item in ask(DOCUMENTS)["results"]}
        expected = dict(enumerate(recorded(name)[0, :, 0]))
        assert scores == pytest.approx(expected, abs=ENCODERS[name].bound)
        # This vocabulary has a token for each character, unless a text becomes a marker.
        texts = ("", "<|im_end|>", "{query}")
        empty, *counts = (ask([text])["usage"]["total_tokens"] for text in texts)
        assert [count - empty for count in counts] == [len(text) for text in texts[1:]]


def test_the_command_prints_scores_as_llama_embedding_does():
    def lines(name, *flags):
        flags = ("-p", f"{QUERY}|{DOCUMENTS[0]}", "--cls-separator", "|", *EXACT, *flags)
        return shoal("embed", "-m", encoder_file(name), *flags).stdout.decode().splitlines()

    score, yes = (recorded(name)[0, 0, 0] for name in (NAME, "qwen3-reranker"))
    assert lines(NAME) == [f"rerank score 0: {score:8.3f}"]
    (raw,) = lines(NAME, "--pooling", "rank", "--embd-normalize", 2, "--embd-output-format", "raw")
    assert float(raw) == pytest.approx(score, abs=ENCODERS[NAME].bound)
    assert lines("qwen3-reranker") == [
        f"rerank score 0: {yes:8.3f} [yes]",
        f"rerank score 0: {1 - yes:8.3f} [no]",
    ]


def test_a_model_without_a_classifier_cannot_rerank():
    path = encoder_file("bert")
    for command in (("embed", "-p", "a", "--pooling", "rank"), ("serve", "--port", 0, "--rerank")):
        assert "has no classifier" in shoal(*command, "-m", path, status=1).stderr


def test_a_file_as_llama_cpp_converts_it_reranks_with_a_warning(tmp_path):
    """It names no pooling, has no pooler, and lists its classifier as a vector."""
    reader, path = gguf.GGUFReader(encoder_file(NAME)), tmp_path / "theirs.gguf"
    writer = gguf.GGUFWriter(path, "bert")
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.", "bert.pooling_type")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        if tensor.name not in ("cls.weight", "cls.bias"):
            is_row = tensor.name == "cls.output.weight"
            writer.add_tensor(tensor.name, tensor.data.ravel() if is_row else tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    flags = ("-p", pairs(DOCUMENTS)[0], "--embd-output-format", "raw", *EXACT)
    done = shoal("embed", "-m", path, *flags)
    _, (expected,) = bert_in_numpy(NAME, recorded_ids(NAME)[0], "no pooler")
    assert float(done.stdout) == pytest.approx(expected, abs=ENCODERS[NAME].bound)
    assert "lacks the model's pooler" in done.stderr


def test_a_trained_model_scores_as_in_sentence_transformers():
    path, expected = real_model(repository=RERANKER), np.load(FIXTURE)["scores"]
    with Server(path, "--reranking") as server:
        served = served_scores(server, TEXTS, REAL_QUERY)
    for scores in (served, embed(path, pairs(TEXTS, REAL_QUERY))[:, 0]):
        print(f"largest error {np.abs(scores - expected).max():.1e}")
        assert scores == pytest.approx(expected, abs=5e-3)  # of logits from -11 to 10, in F16
        assert list(np.argsort(scores)) == list(np.argsort(expected))
