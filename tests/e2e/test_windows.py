"""Sliding-window layers keep only their window, and nothing else about a run shows it."""

import json
import random
import string
from concurrent.futures import ThreadPoolExecutor

import pytest
from logits import answer, assert_identical
from models import tiny_model
from programs import shoal
from record_oracle import seeded_prompt
from serving import Server, serving

PAGE_BYTES = 64 * 2 * 2 * 64 * 2  # positions, keys and values, heads, head size, F16
RINGS = ("-ub", 16, "-np", 4)  # with this window, each holds 128 positions


def model():
    return tiny_model("gpt-oss", "q8_0", layers=2, window=70)


def cache_bytes(*flags):
    plan = shoal("plan", "-m", model(), "--for", "run", "--json", *flags)
    (node,) = json.loads(plan.stdout)["nodes"]
    return node["share"]["kv_bytes"]


def test_a_windowed_layer_does_not_grow_with_the_context():
    assert cache_bytes("-c", 6400, "-ub", 16) == (100 + 2) * PAGE_BYTES
    assert cache_bytes("-c", 6400, "-ub", 16, "--swa-full") == 200 * PAGE_BYTES
    assert cache_bytes("-c", 64) == 2 * PAGE_BYTES
    memory = json.loads(shoal("inspect", model(), "-c", 6400, "--json").stdout)["memory"]
    assert memory["kv_bytes"] == cache_bytes("-c", 6400) == (100 + 10) * PAGE_BYTES


@pytest.mark.parametrize("n_rows", [1, 59, 60, 200])
def test_a_ring_gives_the_bits_of_a_whole_cache(n_rows):
    prompt = seeded_prompt(0, 700)
    expected = answer(model(), prompt, 80, "--swa-full")
    assert_identical(answer(model(), prompt, 80, "-ub", n_rows), expected)


def complete(server, prompt, **options):
    body = {"prompt": prompt, "n_predict": 3, "n_probs": 2, "temperature": 0, "ignore_eos": True}
    return server.json("/completion", body | options)


def test_a_prefix_is_reused_while_a_ring_still_holds_its_window():
    text = seeded_prompt(0, 400)
    with serving(model(), *RINGS, "--cache-ram", 0) as server:
        for prompt, n_reused in [(text, 0), (text + "more", 402), (text[:370] + "!", 372)]:
            assert complete(server, prompt)["timings"]["cache_n"] == n_reused
        assert complete(server, text[:200] + "!")["timings"]["cache_n"] == 0
        choices = complete(server, seeded_prompt(1, 300), n=3)
        assert [choice["timings"]["cache_n"] > 280 for choice in choices] == [False, True, True]


def test_a_prefix_is_shared_in_a_full_pool_and_with_a_longer_prompt():
    text = seeded_prompt(0, 1000)
    with serving(model(), *RINGS, "-ub", 128, "-c", 2200) as server:
        complete(server, text * 2)
        assert complete(server, (text * 2)[:-80] + "!")["timings"]["cache_n"] == 1922
        _, short = complete(server, [text.upper() + text, text.upper() + "!"])
        assert short["timings"]["cache_n"] > 900


@pytest.mark.parametrize("context", [4096, 700])
def test_requests_that_branch_from_each_other_get_what_they_get_alone(context):
    chance, prompts = random.Random(1), [""]
    for _ in range(60):
        stem = chance.choice(prompts[-6:])
        kept = min(max(len(stem) - chance.choice([0, 1, 30, 58, 64, 120]), 0), 400)
        more = chance.choices(string.ascii_lowercase, k=chance.choice([1, 40, 130]))
        prompts.append(stem[:kept] + "".join(more))
    with Server(model(), "--swa-full", "-np", 1) as server:
        alone = [complete(server, prompt, cache_prompt=False) for prompt in prompts]
    with serving(model(), *RINGS, "-c", context) as server, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda prompt: complete(server, prompt), prompts))
    for result, expected in zip(results, alone, strict=True):
        assert result["completion_probabilities"] == expected["completion_probabilities"]
    assert sum(result["timings"]["cache_n"] > 128 for result in results) > 5
