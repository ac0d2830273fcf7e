"""The seeded encoders and rerankers of scripts/family_cases, and ways to ask them."""

import functools
import json
import math
from pathlib import Path

import numpy as np
from converting import convert
from families import folder
from family_cases import RECORDS_FILE, RESULTS_FILE
from family_cases.encoders import ENCODERS, QUERY
from programs import shoal

EXACT = ("-ctk", "f32", "-ctv", "f32")


@functools.cache
def checkpoint_of(name):
    return ENCODERS[name].build()


@functools.cache
def encoder_file(name, outtype="f32"):
    path = Path(folder().name) / f"{name}-{outtype}"
    return convert(checkpoint_of(name).write(path, ENCODERS[name].dtype), "--outtype", outtype)


def recorded(name):
    """transformers' results for the documents, and llama.cpp's."""
    return np.load(RESULTS_FILE)[name]


def recorded_ids(name):
    return json.loads(RECORDS_FILE.read_text())[name]["ids"]


def embed(model, texts, *flags):
    flags = ["--embd-output-format", "array", "--embd-separator", "<#>", "-t", 1, *flags]
    done = shoal("embed", "-m", model, *flags, stdin="<#>".join(texts).encode())
    return np.array(json.loads(done.stdout), np.float32)


def pairs(documents, query=QUERY):
    return [f"{query}\t{document}" for document in documents]


def served_scores(server, documents, query=QUERY):
    results = server.json("/v1/rerank", {"query": query, "documents": list(documents)})["results"]
    scores = {result["index"]: result["relevance_score"] for result in results}
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    return np.float32([scores[index] for index in range(len(documents))])


def bert_in_numpy(name, ids, mistake=None):
    """A text's final states, and a reranker's score. transformers' records vouch for it."""
    checkpoint = checkpoint_of(name)
    config = checkpoint.config
    weights = {key.removeprefix("bert."): np.float64(w) for key, w in checkpoint.weights.items()}

    def dense(x, module):
        return x @ weights[f"{module}.weight"].T + weights[f"{module}.bias"]

    def norm(x, module):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * weights[f"{module}.LayerNorm.weight"] + weights[f"{module}.LayerNorm.bias"]

    def gelu(x):
        if mistake == "tanh GELU":
            return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))

    places = np.arange(len(ids))
    types = (places > ids.index(ids[-1])) * int(mistake != "no token types")
    rows = {"word": ids, "position": places, "token_type": types}
    x = sum(weights[f"embeddings.{table}_embeddings.weight"][at] for table, at in rows.items())
    x = norm(x, "embeddings")
    for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        shape = len(ids), config["num_attention_heads"], -1
        q, k, v = (
            dense(x, f"{layer}.attention.self.{part}").reshape(shape).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        odds = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[2]))
        odds = np.tril(odds) if mistake == "causal mask" else odds
        heads = (odds @ v / odds.sum(2, keepdims=True)).swapaxes(0, 1).reshape(x.shape)
        x = norm(x + dense(heads, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        hidden = gelu(dense(x, f"{layer}.intermediate.dense"))
        x = norm(x + dense(hidden, f"{layer}.output.dense"), f"{layer}.output")
    if "classifier.weight" not in weights:
        return x, None
    pooled = x[0] if mistake == "no pooler" else np.tanh(dense(x[0], "pooler.dense"))
    return x, dense(pooled, "classifier")
