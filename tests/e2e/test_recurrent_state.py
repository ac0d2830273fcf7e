"""Recurrent state cannot be cut back, yet every command and route works as it does without it."""

import json
import random
import string
from concurrent.futures import ThreadPoolExecutor

import make_model
import numpy as np
import pytest
from logits import answer, assert_identical
from masters import running
from models import tiny_model
from programs import shoal
from record_oracle import seeded_prompt
from scripted import N_VOCAB, VOCABULARY
from serving import Server, serving
from workers import rpc_list, workers

TAIL = 32  # a snapshot is this many tokens before a prompt's end

# As Qwen's does, it opens the answer's thinking, and leaves that of earlier answers out.
TEMPLATE = (
    "{% for m in messages %}"
    "{{ {'user': '<|user|>', 'assistant': '<|bot|>', 'system': '<|system|>'}[m.role] }}"
    "{{ m.content.split('</think>')[-1] }}<|over|>"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|bot|><think>\n{% endif %}"
)


def model(metadata=VOCABULARY, vocab=N_VOCAB):
    return tiny_model("qwen35moe", "q8_0", vocab=vocab, template=TEMPLATE, metadata=metadata)


def complete(server, prompt, **options):
    body = {"prompt": prompt, "n_predict": 3, "n_probs": 2, "temperature": 0, "ignore_eos": True}
    return server.json("/completion", body | options)


@pytest.mark.parametrize("n_sequences", [1, 4])
def test_a_chat_that_drops_its_thinking_does_not_compute_its_history_again(n_sequences):
    def ask(messages, **extra):
        options = {"max_tokens": 40, "temperature": 0, "logprobs": True, "top_logprobs": 3}
        return server.chat(messages, {"ignore_eos": True, **extra}, **options)

    messages, turns, n_before = [], [], TAIL
    with serving(model(), "-np", n_sequences, "--reasoning-format", "none") as server:
        for turn in range(4):
            messages = [*messages, {"role": "user", "content": seeded_prompt(turn, 70)}]
            reply = ask(messages)
            assert reply.usage.prompt_tokens_details.cached_tokens == n_before - TAIL
            n_before = reply.usage.prompt_tokens
            turns.append((messages, reply.choices[0].logprobs.content))
            said = f"{reply.choices[0].message.content}</think>Yes."
            messages = [*messages, {"role": "assistant", "content": said}]
        for messages, odds in turns[1:]:
            cold = ask(messages, cache_prompt=False)
            assert cold.usage.prompt_tokens_details.cached_tokens == 0
            assert len(odds) == 40
            assert cold.choices[0].logprobs.content == odds


def test_choices_share_their_prompt_but_api_keys_share_nothing():
    def n_cached(key, **options):
        body = {"prompt": seeded_prompt(0, 100), "n_predict": 1, **options}
        reply = server.request("/completion", body, headers={"Authorization": f"Bearer {key}"})
        return [choice["timings"]["cache_n"] for choice in np.atleast_1d(reply.json)]

    with Server(model(), "--api-key", "one,two") as server:
        assert n_cached("one", n=3) == [0, 100, 100]
        assert n_cached("two") == [0]
        assert n_cached("two") == [101 - TAIL]


def test_requests_that_branch_from_each_other_get_what_they_get_alone():
    chance, prompts = random.Random(1), [""]
    for _ in range(30):
        stem = chance.choice(prompts[-6:])
        kept = min(max(len(stem) - chance.choice([0, 1, 30, 64]), 0), 300)
        more = chance.choices(string.ascii_lowercase, k=chance.choice([1, 40, 130]))
        prompts.append(stem[:kept] + "".join(more))
    flags = ("-np", 3, "-ub", 48, "-c", 600)
    with serving(model(), *flags) as server, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda prompt: complete(server, prompt), prompts))
    with serving(model(), *flags) as server:
        in_turn = [complete(server, prompt) for prompt in prompts]
        alone = [complete(server, prompt, cache_prompt=False) for prompt in prompts]
    for result, expected in zip(together + in_turn, 2 * alone, strict=True):
        assert result["completion_probabilities"] == expected["completion_probabilities"]
    assert sum(result["timings"]["cache_n"] > 64 for result in in_turn) > 3
    # How many of these find a snapshot depends on the order in which they arrive.
    assert any(result["timings"]["cache_n"] > 64 for result in together)


def test_a_row_that_a_grammar_runs_again_gives_the_pick_of_all_logits():
    """The top k holds too few of the 1,500 tokens that a string may have."""
    tokens = make_model.vocabulary(20000)["tokenizer.ggml.tokens"]
    tokens[1500:] = [f"\n{token}" for token in tokens[1500:]]
    schema = {"type": "string", "minLength": 500}
    body = {"prompt": "x" * 50, "json_schema": schema, "n_predict": 30, "seed": 3}
    too_many_to_name = [[token, 1e-30] for token in range(5000)]
    with serving(model({"tokenizer.ggml.tokens": tokens}, len(tokens))) as server:
        text = server.json("/completion", body)["content"]
        from_all = server.json("/completion", body | {"logit_bias": too_many_to_name})["content"]
    assert text == from_all
    assert len(json.loads(text + '"')) > 60


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_embeddings_in_a_batch_are_those_of_each_text_alone(pooling):
    texts = [seeded_prompt(0, 80) + seeded_prompt(seed, 10 * seed) for seed in range(1, 6)]
    flags = ["--pooling", pooling, "--embd-output-format", "array", "-t", 1]
    alone = [json.loads(shoal("embed", "-m", model(), *flags, "-p", t).stdout)[0] for t in texts]
    with serving(model(), "--embeddings", "--pooling", pooling, "-ub", 48) as server:
        data = server.json("/v1/embeddings", {"input": texts})["data"]
    vectors = np.float32([item["embedding"] for item in data])
    np.testing.assert_array_equal(vectors, np.float32(alone))
    assert len(np.unique(vectors, axis=0)) == len(texts)


def test_perplexity_is_that_of_whole_logits():
    text = "".join(random.Random(1).choices(string.ascii_lowercase, k=23))
    keys = VOCABULARY | {"tokenizer.ggml.add_bos_token": False}
    path, losses = model(keys), []
    for chunk in (text[:11], text[11:22]):
        for end in range(6, 11):
            logits = answer(path, chunk[:end], 1, "-t", 1).logits[0].astype(np.float64)
            target = VOCABULARY["tokenizer.ggml.tokens"].index(chunk[end])
            losses.append(np.logaddexp.reduce(logits) - logits[target])
    done = shoal("perplexity", "-m", path, "-f", "-", "-c", 11, "-ub", 4, stdin=text.encode())
    assert float(done.stdout.split()[4]) == pytest.approx(np.exp(np.mean(losses)), rel=1e-5)


def test_bench_finds_each_depth_in_the_cache():
    """It fails if a sequence starts anywhere else."""
    sizes = ["-p", 8, "-n", 2, "-d", "0,5,100", "-r", 2, "-t", 1, "-o", "json"]
    for n_parallel, n_tests in [("1", 6), ("1,3", 12)]:
        records = json.loads(shoal("bench", "-m", model(), *sizes, "-np", n_parallel).stdout)
        assert [len(record["samples_ts"]) for record in records] == [2] * n_tests


@pytest.fixture
def keyed(tmp_path):
    """Three workers with a key, and the flags that share the model between them."""
    shoal("keygen", tmp_path / "keys")
    with workers(3, "-d", "CPU", "-t", 1, "--key", tmp_path / "keys/worker.key") as cluster:
        key = tmp_path / "keys/master.key"
        yield cluster, ("--rpc", rpc_list(cluster), "--key", key, "-ts", "1,1,1", "-c", 1024)


def test_it_answers_through_three_keyed_workers_in_both_splits(keyed):
    cluster, flags = keyed
    prompt = seeded_prompt(0, 90)
    layers = answer(model(), prompt, 8, *flags, "-sm", "layer")
    assert_identical(layers, answer(model(), prompt, 8))
    assert set(layers.plan) == {worker.address for worker in cluster}

    exact, unrounded = tiny_model("qwen35moe", "f32"), ("-ctk", "f32")
    local = answer(exact, prompt, 8, *unrounded)
    tensors = answer(exact, prompt, 8, *unrounded, *flags, "-sm", "tensor")
    assert all(worker.log().count("weights: ") == 2 for worker in cluster)
    np.testing.assert_allclose(tensors.logits, local.logits, atol=1e-3)
    assert tensors.text == local.text


def test_it_finishes_with_the_same_text_when_a_worker_is_killed(keyed):
    cluster, flags = keyed
    with running("-m", model(), "-sm", "layer", *flags, n_tokens=300) as master:
        with master.held_in_mid_answer():
            cluster[1].kill()
        assert "going on with" in master.finish(0)
    assert master.text == answer(model(), "Hello", 300, "-t", 1).text
