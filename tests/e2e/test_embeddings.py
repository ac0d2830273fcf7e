"""Embeddings from the server and from `shoal embed`, against llama.cpp's recorded ones."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models import model_file, tiny_model
from programs import shoal
from real_model import real_model
from record_embeddings import FIXTURE, POOLINGS, TEXTS, TINY_MIXES, tiny_embedder
from serving import Server, serving

RECORDED = np.load(FIXTURE)


def vectors_from(server, texts=TEXTS, **options):
    data = server.client.embeddings.create(model="any", input=list(texts), **options).data
    assert [item.index for item in data] == list(range(len(texts)))
    return np.array([item.embedding for item in data], np.float32)


def embed(model, *flags, texts=TEXTS):
    flags = ["--embd-output-format", "array", "--embd-separator", "<#>", "-t", 1, *flags]
    done = shoal("embed", "-m", model, *flags, stdin="<#>".join(texts).encode())
    return np.array(json.loads(done.stdout), np.float32)


def assert_agree(vectors, name):
    recorded = RECORDED[name].astype(np.float32)
    cosines = (vectors * recorded).sum(axis=1) / np.linalg.norm(recorded, axis=1)
    print(f"{name}: least cosine {cosines.min():.6f}")
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert cosines.min() >= 0.999


@pytest.fixture(scope="module")
def server():
    with serving(model_file(tiny_embedder("q8_0")), "--embeddings", "-c", 1024) as started:
        yield started


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("mix", TINY_MIXES)
def test_vectors_agree_with_llama_cpps(mix, pooling):
    model = model_file(tiny_embedder(mix))
    with serving(model, "--embeddings", "--pooling", pooling) as server:
        assert_agree(vectors_from(server), f"{mix}-{pooling}")
    assert_agree(embed(model, "--pooling", pooling), f"{mix}-{pooling}")


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_real_models_vectors_agree(pooling):
    assert_agree(embed(real_model(), "--pooling", pooling), f"real-{pooling}")


def test_a_tensor_split_gives_them_too():
    with serving(model_file(tiny_embedder("f16")), "--pooling", "mean", "-sm", "tensor") as server:
        assert_agree(vectors_from(server), "f16-mean")


def test_floats_base64_batches_and_the_command_give_the_same_bits(server):
    expected = embed(model_file(tiny_embedder("q8_0")), "--pooling", "last")
    np.testing.assert_array_equal(vectors_from(server), expected)  # the client asks for base64
    np.testing.assert_array_equal(vectors_from(server, encoding_format="float"), expected)
    np.testing.assert_array_equal(vectors_from(server, TEXTS * 9), np.tile(expected, (9, 1)))
    (native,) = server.json("/embedding", {"content": TEXTS[1]})
    np.testing.assert_array_equal(np.float32(native["embedding"]), expected[1:2])


def test_tokens_usage_and_dimensions(server):
    tokens = server.json("/tokenize", {"content": TEXTS[0], "add_special": True})["tokens"]
    (whole,) = vectors_from(server, TEXTS[:1])
    (short,) = vectors_from(server, [tokens], dimensions=32)
    assert short == pytest.approx(whole[:32] / np.linalg.norm(whole[:32]), abs=1e-6)
    assert server.client.embeddings.create(model="x", input=TEXTS[0]).usage.total_tokens == len(
        tokens
    )


def test_embeddings_and_answers_share_a_server(server):
    def work(number):
        if number % 2:
            return vectors_from(server, TEXTS[number % 3 :]).tobytes()
        return server.json(
            "/completion", {"prompt": TEXTS[number % 3], "seed": number, "n_predict": 30}
        )["content"]

    alone = [work(number) for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == alone


def test_a_batch_leaves_a_chats_cache_alone(server):
    body = {"prompt": "kept " * 20, "n_predict": 1}
    server.json("/completion", body)
    vectors_from(server, [str(number) for number in range(100)])
    assert server.json("/completion", body)["timings"]["prompt_n"] == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({}, '"input" is missing'),
        ({"input": []}, "empty"),
        ({"input": ["a", "b" * 2000]}, "the context holds 1024"),
        ({"input": "a", "encoding_format": "hex"}, '"encoding_format" must be'),
        ({"input": "a", "dimensions": 999}, "from 1 to 256"),
    ],
)
def test_a_wrong_request_is_told_why(server, body, cause):
    assert cause in server.refusal("/v1/embeddings", body)


def test_the_commands_formats_and_norms(tmp_path):
    model, path = model_file(tiny_embedder("q8_0")), tmp_path / "lines.txt"
    path.write_bytes("one\r\n二\r\n".encode("utf-16"))
    expected = embed(model, texts=["one", "二"])

    def output(*flags):
        return shoal("embed", "-m", model, *flags).stdout.decode()

    lines = output("-f", path).splitlines()
    assert [line.partition(": ")[0] for line in lines] == ["embedding 0", "embedding 1"]
    np.testing.assert_array_equal(np.float32([line.split()[2:] for line in lines]), expected)
    data = json.loads(output("-p", r"one\n二", "--embd-output-format", "json"))["data"]
    np.testing.assert_array_equal(np.float32([item["embedding"] for item in data]), expected)
    raw = np.float32(
        output("-p", "one", "--embd-output-format", "raw", "--embd-normalize", -1).split()
    )
    assert raw / np.linalg.norm(raw) == pytest.approx(expected[0], abs=1e-6)
    assert np.abs(embed(model, "--embd-normalize", 1)).sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_a_model_without_pooling_or_with_an_unknown_one():
    with Server(tiny_model(), "--embeddings") as server:
        assert "names no pooling" in server.log()
    unknown = tiny_model(metadata={"llama.pooling_type": 5})
    assert "llama.pooling_type is 5" in shoal("embed", "-m", unknown, "-p", "a", status=1).stderr
    assert (
        "the context holds 64"
        in shoal("embed", "-m", tiny_model(), "-p", "a" * 99, "-c", 64, status=1).stderr
    )
