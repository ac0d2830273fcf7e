"""BERT's embeddings, against transformers' recorded ones and however a run is divided."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from family_cases.encoders import DOCUMENTS, ENCODERS
from models import tiny_model
from programs import shoal
from real_model import real_model
from record_retrieval import EMBEDDER, FIXTURE, TEXTS
from retrieval import EXACT, bert_in_numpy, embed, encoder_file, pairs, recorded, recorded_ids
from serving import Server, receive
from workers import freeze, rpc_list, workers

RAW = ("--embd-normalize", -1)
LONGEST = "a " * 510
# They start alike, so a prefix that was shared would show.
MANY = [*DOCUMENTS, LONGEST, *("a " * count for count in (1, 2, 30, 62, 63, 255)), *DOCUMENTS[:2]]


@pytest.fixture(scope="module")
def cluster():
    with workers(3, "-t", 1) as started:
        yield started


def results_of(name, *flags):
    texts = DOCUMENTS if name == "bert" else pairs(DOCUMENTS)
    return embed(encoder_file(name), texts, *EXACT, *RAW, *flags)[:, : recorded(name).shape[2]]


def numpy_error(name, mistake):
    """From transformers, on the two short documents."""
    results = [bert_in_numpy(name, ids, mistake) for ids in recorded_ids(name)[:2]]
    ours = [states.mean(0) if score is None else score for states, score in results]
    return np.abs(ours - recorded(name)[0, :2]).max()


@pytest.mark.parametrize("name", ENCODERS)
def test_results_agree_with_transformers_and_llama_cpp(name):
    case, errors = ENCODERS[name], np.abs(results_of(name) - recorded(name)).max(axis=(1, 2))
    print("{:.1e} from transformers and {:.1e} from llama.cpp".format(*errors))
    assert errors[0] <= case.bound
    if name != "bert-reranker":  # llama.cpp has no token types
        assert errors[1] <= case.bound + case.llama_cpp_bound


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("bert", "causal mask"),
        ("bert", "tanh GELU"),
        ("bert-reranker", "no token types"),
        ("bert-reranker", "no pooler"),
    ],
)
def test_a_planted_mistake_exceeds_the_bound(name, mistake):
    right, wrong = numpy_error(name, None), numpy_error(name, mistake)
    print(f"{wrong:.1e} with the mistake and {right:.1e} without")
    assert right < ENCODERS[name].bound < wrong


def test_each_pooling_takes_its_tokens_of_a_text_as_long_as_the_context():
    path = encoder_file("bert")
    ids = json.loads(shoal("tokenize", "-m", path, "-p", LONGEST, "--ids").stdout)
    states, _ = bert_in_numpy("bert", ids)
    assert len(ids) == 512
    for pooling, expected in {"mean": states.mean(0), "cls": states[0], "last": states[-1]}.items():
        vectors = embed(path, ["No.", LONGEST], *EXACT, *RAW, "--pooling", pooling, "-ub", 16)
        assert np.abs(vectors[1] - expected).max() <= ENCODERS["bert"].bound


@pytest.mark.parametrize("shares", ["1,1,1", "20,1,6"])  # the second leaves a node no heads
@pytest.mark.parametrize("name", ["bert", "bert-reranker"])
def test_a_tensor_split_over_three_workers_agrees_too(cluster, name, shares):
    ours = results_of(name, "-sm", "tensor", "--rpc", rpc_list(cluster), "-ts", shares)
    assert np.abs(ours - recorded(name)[0]).max() <= ENCODERS[name].bound


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_layer_splits_and_batches_give_the_same_bits(cluster, pooling):
    def run(texts, *flags):
        return embed(encoder_file("bert", "q8_0"), texts, "--pooling", pooling, *flags)

    expected = run(MANY)
    np.testing.assert_array_equal(run(MANY[::-1], "-t", 3, "-ub", 2048)[::-1], expected)
    np.testing.assert_array_equal(run(MANY[6:7]), expected[6:7])
    for shares in ("1,1,1", "2,0,1"):
        split = run(MANY, "--rpc", rpc_list(cluster), "-sm", "layer", "-ts", shares, "-ub", 7)
        np.testing.assert_array_equal(split, expected)


def vectors_in(reply):
    return np.float32([item["embedding"] for item in reply["data"]])


def test_a_server_embeds_for_many_clients_and_outlives_a_worker():
    path = encoder_file("bert", "q8_0")
    expected = embed(path, MANY)
    with (
        workers(3, "-t", 1) as own,
        Server(path, "--rpc", rpc_list(own), "-sm", "layer", "-ts", "1,1,1", "-np", 32) as server,
    ):
        with ThreadPoolExecutor(4) as pool:
            for reply in pool.map(server.json, ["/v1/embeddings"] * 4, [{"input": MANY}] * 4):
                np.testing.assert_array_equal(vectors_in(reply), expected)
        freeze(own[1].process)
        waiting = server.send("/v1/embeddings", {"input": MANY})
        server.wait_for_load(len(MANY), 0)
        own[1].kill()
        np.testing.assert_array_equal(vectors_in(receive(waiting).json), expected)


def test_a_server_refuses_what_an_encoder_cannot_do():
    with Server(encoder_file("bert")) as server:
        assert "warning" not in server.log()
        assert "has 513 tokens" in server.refusal("/v1/embeddings", {"input": LONGEST + "a"})
        assert "--reranking" in server.refusal("/v1/rerank", {}, 501)
        body = {"prompt": "a", "messages": [{"role": "user", "content": "a"}]}
        for route in ("/v1/chat/completions", "/v1/completions", "/completion"):
            assert "is an encoder" in server.refusal(route, body, 501)


def test_so_do_the_commands(tmp_path):
    path, text = encoder_file("bert"), tmp_path / "text"
    text.write_text(LONGEST * 3)
    for command in (
        ("run", "-m", path, "-p", "a"),
        ("run", "-m", tiny_model(), "-md", path, "-p", "a"),
        ("plan", "-m", path, "-md", tiny_model()),
        ("perplexity", "-m", path, "-f", text),
    ):
        assert "is an encoder" in shoal(*command, status=1).stderr
    too_long = shoal("embed", "-m", path, "-p", LONGEST + "a", "-c", 4096, status=1).stderr
    assert "has 513 tokens, but the context holds 512" in too_long


def test_bench_and_plan_leave_generation_out():
    path = encoder_file("bert")
    done = shoal("bench", "-m", path, "-t", 1, "-r", 1, "-ub", 64, "-o", "json")
    assert [(row["n_prompt"], row["n_gen"]) for row in json.loads(done.stdout)] == [(512, 0)]
    assert "tg128 is left out" in done.stderr
    predicted = json.loads(shoal("plan", "-m", path, "-t", 1, "--json").stdout)["predicted"]
    assert predicted["pp512"]["ts"] > 0
    assert predicted["tg128"] is None


def test_a_trained_model_agrees_with_sentence_transformers():
    path, expected = real_model(repository=EMBEDDER), np.load(FIXTURE)["vectors"]
    with Server(path) as server:
        served = vectors_in(server.json("/v1/embeddings", {"input": TEXTS}))
        native = [item["embedding"][0] for item in server.json("/embedding", {"content": TEXTS})]
        assert server.json("/v1/embeddings", {"input": TEXTS[-1]})["usage"]["total_tokens"] > 256
    least = min((ours * expected).sum(1).min() for ours in (embed(path, TEXTS), served, native))
    print(f"least cosine {least:.7f}")
    assert least >= 0.999
