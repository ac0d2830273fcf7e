"""Prefix reuse, drafts and recovery change no bit of the answers of scripts/family_cases.

Steps have 32 rows, so a window's ring has 128 positions, and every text here wraps it.
"""

import functools
import random
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from converting import convert
from families import family_file, folder
from family_cases import CASES, CONTEXT, PROMPT
from logits import answer, assert_identical
from masters import running
from serving import Server
from test_drafts import FIXED, NONE, drafts_in
from workers import Worker, rpc_list, workers

# The families whose state is more than pages of keys and values.
FAMILIES = ("gemma4-e2b", "glm-dsa", "qwen4exp", "deepseek4", "glm5-next")
SMALL = ("-t", 1, "-c", CONTEXT, "-ub", 32)
# These cuts cross Gemma's shared caches, a borrowed selection, and the lanes of tables.
SHARES = {"gemma4-e2b": "4,3", "glm-dsa": "3,4", "qwen4exp": "1,6", "deepseek4": "1,5"}
TAIL = 32  # a model with slots has a snapshot this many tokens before a prompt's end
WITH_SLOTS, WITH_RINGS = FAMILIES[2:], ("gemma4-e2b", "deepseek4")


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 1) as started:
        yield started


def split(cluster, name):
    return "--rpc", rpc_list(cluster), "-sm", "layer", "-ts", SHARES.get(name, "1,1")


def complete(server, prompt, **options):
    """The tokens that it reused, and the tokens and odds of its answer."""
    body = {"prompt": prompt, "n_predict": 6, "n_probs": 3, "temperature": 0, "ignore_eos": True}
    reply = server.json("/completion", body | options)
    return reply["timings"]["cache_n"], reply["completion_probabilities"]


def letters(seed, count):
    return "".join(random.Random(seed).choices(string.ascii_lowercase, k=count))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_reused_prefix_gives_the_bits_of_a_fresh_run(cluster, name):
    """The prompts part at position 139, within a page and within blocks of 4 and of 128."""
    stem, prompts, results = list(range(40, 179)), [], []

    def n_reused(prompt):
        prompts.append(prompt)
        results.append(complete(server, prompt))
        return results[-1][0]

    flags = ("-c", 1024, "-ub", 32, "-np", 2, *split(cluster, name))
    with Server(family_file(name, "q8_0"), *flags) as server:
        assert n_reused([*stem, 9, 9, 9]) == 0
        assert n_reused([*stem, 10]) == (142 - TAIL if name in WITH_SLOTS else 139)
        assert n_reused([*stem, *[11] * 9]) in (142 - TAIL, 139)
        said = [token["id"] for token in results[-1][1]]
        assert n_reused([*prompts[-1], *said, *stem]) == 148 + 5
        for prompt, (_, odds) in zip(prompts[1:], results[1:], strict=True):
            assert complete(server, prompt, cache_prompt=False) == (0, odds)


@pytest.mark.parametrize("name", WITH_RINGS)
def test_a_prompt_that_has_left_the_ring_is_reused_as_with_full_windows(name):
    prompt, results = list(range(10, 290)), []
    for flags in ((), ("--swa-full",)):
        with Server(family_file(name, "q8_0"), "-c", 1024, "-ub", 32, "-np", 1, *flags) as server:
            complete(server, prompt[:140], n_predict=120)
            results.append(complete(server, prompt))
    assert results[0][0] >= 140 - TAIL and results[1][0] >= 140 - TAIL
    assert results[0][1] == results[1][1]


@pytest.mark.parametrize("name", WITH_RINGS)
def test_requests_that_branch_and_take_each_others_pages_get_the_same_bits(cluster, name):
    chance, prompts = random.Random(1), [letters(0, 150)]
    for seed in range(1, 12):
        stem = chance.choice(prompts[-4:])[:270]
        kept = len(stem) - chance.choice([0, 1, 7])
        prompts.append(stem[:kept] + letters(seed, chance.choice([1, 10, 45])))
    flags = ("-c", 400, "-ub", 32, "-np", 2, *split(cluster, name))
    with Server(family_file(name, "q8_0"), *flags) as server, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(functools.partial(complete, server), prompts))
        for prompt, (_, odds) in zip(prompts, together, strict=True):
            assert complete(server, prompt, cache_prompt=False) == (0, odds)
    assert any(n_reused > 100 for n_reused, _ in together)


@functools.cache
def terse(name):
    """Its output matrix all but limits it to four tokens, so any drafter is right now and then."""
    if name == "gemma4-e2b":  # it has neither a head nor a matrix of its own
        return family_file(name, "q8_0")
    model = CASES[name].build()
    key = "head.weight" if name == "deepseek4" else "lm_head.weight"
    rows = model.weights[key] = model.weights[key] / 16
    rows[70:74] = 16 * np.concatenate([rows[:2], -rows[:2]])
    return convert(model.write(Path(folder().name) / f"{name}-terse"), "--outtype", "q8_0")


def drafted(name, *flags):
    """It picks one of two tokens by chance, so any drafter is also wrong now and then. The answer
    crosses position 128, where a page, a ring and all blocks end."""
    sampling = ("--temp", 2, "--seed", 1, "--top-k", 2)
    return answer(terse(name), PROMPT[:100], 50, *SMALL, *sampling, FIXED, "--draft-max", 3, *flags)


@functools.cache
def undrafted(name):
    return drafted(name, *NONE)


def assert_hits_and_misses(result, expected):
    assert_identical(result, expected)
    n_right, n_run = drafts_in(result.log)
    assert 0 < n_right < n_run, result.log


@pytest.mark.parametrize("name", FAMILIES)
def test_lookup_and_a_draft_model_change_no_logit(cluster, name):
    lookup = drafted(name, "--spec-type", "ngram-simple")
    assert_hits_and_misses(lookup, undrafted(name))
    flags = ("--spec-type", "draft-simple", "-md", terse(name), *split(cluster, name))
    assert_hits_and_misses(drafted(name, *flags), undrafted(name))


@pytest.mark.parametrize("name", FAMILIES[1:])
def test_nor_does_a_nextn_head_in_either_split(cluster, name):
    nodes, mtp = ("--rpc", rpc_list(cluster)), ("--spec-type", "draft-mtp")
    layers = drafted(name, *mtp, *nodes, "-sm", "layer", "-ts", "20,1")
    assert layers.plan[cluster[1].address] == ["output"]
    assert_hits_and_misses(layers, undrafted(name))
    tensor = (*nodes, "-sm", "tensor", "-ts", "1,1")
    assert_hits_and_misses(drafted(name, *mtp, *tensor), drafted(name, *NONE, *tensor))


@pytest.mark.parametrize("name", SHARES)
def test_the_text_is_unchanged_when_a_worker_is_lost(cluster, name):
    n_units = len(undrafted(name).plan["local"])
    model, prompt = family_file(name, "q8_0"), PROMPT[:100]
    with Worker("-t", 1) as doomed:
        nodes = rpc_list([cluster[0], doomed, cluster[1]])
        flags = ("--rpc", nodes, "-sm", "layer", "-ts", f"{n_units - 4},2,2")
        with running("-m", model, "-p", prompt, *SMALL, *flags, n_tokens=300) as master:
            with master.held_in_mid_answer():
                doomed.kill()
            assert "going on with" in master.finish(0)
    assert master.text == answer(model, prompt, 300, *SMALL, *NONE).text
