"""What a request's answer and its use of the cache may depend on."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from models import model_file, tiny_model
from oracle_cases import Case, build
from programs import shoal
from serving import Server, serving

GREEDY = {"temperature": 0, "ignore_eos": True, "return_tokens": True, "n_probs": 3}
TOKENS = [300 + i * 7 % 200 for i in range(400)]


def complete(server, prompt, n_tokens, key=None, **fields):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    body = GREEDY | {"prompt": prompt, "n_predict": n_tokens} | fields
    reply = server.request("/completion", body, headers=headers)
    assert reply.status == 200, reply.content
    return reply.json


def test_keys_share_no_cache():
    with Server(tiny_model(layers=2), "--api-key", "a,b", "-np", 4) as server:
        reused = [complete(server, TOKENS, 1, key)["timings"]["cache_n"] for key in "abab"]
        assert reused == [0, 0, len(TOKENS) - 1, len(TOKENS) - 1]
        with ThreadPoolExecutor(2) as pool:
            both = pool.map(lambda key: complete(server, TOKENS[::-1], 200, key), "ab")
            assert [reply["timings"]["cache_n"] for reply in both] == [0, 0]


@pytest.mark.parametrize("window", [None, 24])
def test_long_rope_follows_each_sequences_own_length(window):
    """An answer that crosses the original context goes on as a prompt of that length would, while
    a short request with the same start runs beside it."""
    keys = {"rope.scaling.original_context_length": 100, "attention.sliding_window": window}
    path = model_file(build(Case("phi3", "q4_k_m", keys=keys, long_rope=True)))
    with serving(path, "-c", 2048, "-np", 3, "-ub", 32) as server, ThreadPoolExecutor(2) as pool:
        crossing, short = pool.map(lambda n: complete(server, TOKENS[:n], 25), (90, 70))
        for start, reply in ((90, crossing), (70, short)):
            for n in (0, 10, 11, 24, 9):
                prompt = TOKENS[:start] + reply["tokens"][:n]
                for reuses in (True, False):
                    again = complete(server, prompt, 1, cache_prompt=reuses)
                    assert again["completion_probabilities"] == [
                        reply["completion_probabilities"][n]
                    ]


def test_a_short_text_in_a_long_context_takes_the_short_factors():
    def odds(original_context):
        keys = {"rope.scaling.original_context_length": original_context}
        path = model_file(build(Case("phi3", "q4_k_m", keys=keys, long_rope=True)))
        with Server(path, "-c", 1024) as server:
            return complete(server, TOKENS[:70], 2)["completion_probabilities"]

    assert odds(100) == odds(4096) != odds(50)


def test_a_request_stays_within_the_trained_context_in_a_larger_pool():
    path = tiny_model(layers=2, metadata={"llama.context_length": 128})
    with Server(path, "-c", 1024) as server:
        body = {"prompt": TOKENS[:100], "ignore_eos": True, "max_tokens": 300}
        reply = server.json("/v1/completions", body)
        assert reply["choices"][0]["finish_reason"] == "length"
        assert reply["usage"]["completion_tokens"] == 29  # the last of them needs no position
        error = server.request("/v1/completions", {"prompt": TOKENS[:129]}).json["error"]
        assert (error["code"], error["n_ctx"]) == (400, 128)
        assert "exceeds the available context size" in error["message"]
        assert "-c" not in error["message"]
    done = shoal("run", "-m", path, "-c", 1024, "-no-cnv", "-p", "x" * 200, "-n", 1, status=1)
    assert "the model was trained on no more" in done.stderr


@pytest.mark.parametrize(
    ("arch", "scaling", "n_context"),
    [("llama", "yarn", 256), ("llama", "linear", 256), ("gemma3", "linear", 128)],
)
def test_scaling_stretches_the_context_that_a_request_may_have(arch, scaling, n_context):
    """Gemma's context_length is the stretched one."""
    keys = {"rope.scaling.type": scaling, "rope.scaling.factor": 2.0, "context_length": 128}
    path = tiny_model(arch, layers=2, metadata={f"{arch}.{key}": v for key, v in keys.items()})
    with Server(path, "-c", 1024) as server:
        assert len(complete(server, TOKENS[:100], 300)["tokens"]) == n_context - 99
