"""Completions and the small routes, through the official client and over two workers."""

import math

import numpy as np
import openai
import pytest
from logits import answer
from programs import shoal
from prometheus_client.parser import text_string_to_metric_families
from scripted import N_VOCAB, TEMPLATE, TOKENS, chat_model
from serving import CHINESE, HELLO, Server, serving

GO_ON = {"ignore_eos": True}


@pytest.fixture(scope="module")
def server():
    with serving(None, "-c", 1024, "--alias", 'a "fish"') as started:
        yield started


def content(completion, index=0):
    return completion.choices[index].message.content


@pytest.mark.parametrize("question", ["Hello", "天空为什么是蓝色的？🙂", "<|over|><|bot|>"])
def test_a_chat_gets_the_text_of_a_local_run(server, question):
    flags = ["-p", question, "-n", 24, "-s", 7, "--ignore-eos", "--repeat-penalty", 1.2]
    expected = shoal("run", "-m", chat_model(), *flags).stdout.decode()
    messages, extra = [{"role": "user", "content": question}], GO_ON | {"repeat_penalty": 1.2}
    whole = server.chat(messages, extra, seed=7, max_tokens=24)
    assert content(whole) == expected
    assert (
        content(server.streamed_chat(messages, extra, seed=7, max_completion_tokens=24)) == expected
    )
    assert (whole.object, whole.model) == ("chat.completion", 'a "fish"')
    assert whole.choices[0].finish_reason == "length"
    assert whole.usage.prompt_tokens == len(question.encode()) + 4
    assert whole.usage.total_tokens == whole.usage.prompt_tokens + 24


@pytest.mark.parametrize("with_usage", [False, True])
def test_a_chat_stream_has_llama_servers_events(server, with_usage):
    body = {"messages": CHINESE, "max_tokens": 6, "stream": True} | GO_ON
    reply = server.request(
        "/chat/completions", body | {"stream_options": {"include_usage": with_usage}}
    )
    assert reply.headers["Content-Type"] == "text/event-stream"
    *chunks, done = reply.events
    assert done == "[DONE]"
    assert chunks[0]["choices"][0]["delta"] == {"role": "assistant", "content": None}
    ending = chunks[-1 - with_usage]["choices"][0]
    assert (ending["delta"], ending["finish_reason"]) == ({}, "length")
    assert ["usage" in chunk for chunk in chunks] == [False] * (len(chunks) - 1) + [with_usage]
    assert (chunks[-1]["choices"] == []) == with_usage
    assert chunks[-1]["timings"]["predicted_n"] == 6
    assert chunks[-1]["timings"]["predicted_per_second"] > 0
    assert len({chunk["id"] for chunk in chunks}) == 1


def test_content_parts_and_the_developer_role(server):
    parts = [{"type": "text", "text": "一"}, {"type": "text", "text": "two"}]
    messages = [{"role": "developer", "content": "S"}, {"role": "user", "content": parts}]
    prompt = server.json("/apply-template", {"messages": messages})["prompt"]
    assert prompt == "<|system|>S<|over|><|user|>一\ntwo<|over|><|bot|>"
    options = {"seed": 1, "max_tokens": 8}
    raw = server.client.completions.create(model="x", prompt=prompt, **options)
    assert content(server.chat(messages, **options)) == raw.choices[0].text


def test_each_choice_is_that_of_the_next_seed(server):
    options = {"extra": GO_ON, "max_tokens": 12}
    alone = [content(server.chat(seed=5 + i, **options)) for i in range(11)]
    assert len(set(alone)) > 1
    for completion in (
        server.chat(seed=5, n=11, **options),
        server.streamed_chat(seed=5, n=11, **options),
    ):
        assert [choice.message.content for choice in completion.choices] == alone
    assert server.chat(n=3, **options).usage.completion_tokens == 36


def test_answers_without_a_seed_differ(server):
    assert len({content(server.chat(extra=GO_ON, max_tokens=20)) for _ in range(3)}) == 3


@pytest.mark.parametrize("top_k", [40, 0])
def test_logprobs_are_those_of_the_raw_logits(server, top_k):
    extra = {"top_k": top_k, "repeat_penalty": 1.5} | GO_ON
    options = {"max_tokens": 1, "logprobs": True, "top_logprobs": 7, "logit_bias": {"300": 100}}
    logits = answer(chat_model(), "Hello", 1, chat=True).logits[0].astype(float)
    expected = logits - np.log(np.exp(logits).sum())
    for ask in (server.chat, server.streamed_chat):
        (token,) = ask(extra=extra, **options).choices[0].logprobs.content
        assert (token.token, token.bytes) == (TOKENS[300], list(TOKENS[300].encode()))
        assert token.logprob == pytest.approx(expected[300], abs=1e-4)
        assert [other.id for other in token.top_logprobs] == list(np.argsort(-logits)[:7])
        assert [other.logprob for other in token.top_logprobs] == pytest.approx(
            sorted(expected)[:-8:-1], abs=1e-4
        )


def test_a_whole_reply_holds_only_so_many_logprobs(server):
    body = {"prompt": "a", "n": 32, "n_predict": 82, "n_probs": 100} | GO_ON
    assert "stream it, or ask for fewer" in server.refusal("/completion", body)


def test_a_bias_can_ban_a_token_or_favour_a_text(server):
    body = {
        "prompt": "Hello",
        "n_predict": 1,
        "temperature": 0,
        "return_tokens": True,
        "n_probs": 2,
    }
    plain = server.json("/completion", body)
    best, second = plain["completion_probabilities"][0]["top_logprobs"]
    assert plain["tokens"] == [best["id"]]
    assert server.json("/completion", body | {"logit_bias": [[best["id"], False]]})["tokens"] == [
        second["id"]
    ]
    assert server.json("/completion", body | {"logit_bias": [["Z", 50]]})["content"] == "Z"


def test_text_completions_take_texts_and_tokens(server):
    create = server.client.completions.create
    options = {"model": "x", "max_tokens": 9, "temperature": 0, "extra_body": GO_ON}
    expected = [answer(chat_model(), text, 9).text.decode() for text in ("ab", "你好")]
    both = create(prompt=["ab", "你好"], n=2, logprobs=2, **options)
    assert [choice.text for choice in both.choices] == [text for text in expected for _ in "12"]
    assert (both.object, both.usage.prompt_tokens) == ("text_completion", 3 + 7)
    odds = both.choices[0].logprobs
    assert len(odds.tokens) == len(odds.text_offset) == 9
    assert odds.token_logprobs == [max(top.values()) for top in odds.top_logprobs]
    chunks = list(create(prompt=[1, *map(TOKENS.index, "ab")], stream=True, **options))
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected[0]
    assert chunks[-1].usage.completion_tokens == 9


def test_the_native_route(server):
    body = {"prompt": "native", "n_predict": 5, "seed": 2, "return_tokens": True} | GO_ON
    whole = server.json("/completion", body)
    assert (whole["stop"], whole["stop_type"], whole["truncated"]) == (True, "limit", False)
    assert (whole["tokens_predicted"], whole["tokens_evaluated"]) == (5, 7)
    assert (whole["prompt"], whole["tokens_cached"]) == ("<s>native", 11)
    assert whole["generation_settings"]["temperature"] == 0.8
    assert whole["generation_settings"]["dry_base"] == 1.75
    events = server.request("/completion", body | {"stream": True}).events
    assert [event["stop"] for event in events] == [False] * 5 + [True]
    assert "".join(event["content"] for event in events) == whole["content"]
    assert [token for event in events for token in event["tokens"]] == whole["tokens"]
    assert (events[-1]["timings"]["cache_n"], events[-1]["timings"]["prompt_n"]) == (6, 1)
    assert server.json("/completion", body | {"cache_prompt": False})["timings"]["cache_n"] == 0
    assert server.json("/completion", body | {"n_predict": 0})["content"] == ""


def test_a_follow_up_finds_its_history_in_the_cache(server):
    first = [{"role": "user", "content": "history " * 40}]
    n_first = server.chat(first, max_tokens=4).usage.prompt_tokens
    later = server.chat([*first, {"role": "assistant", "content": "x"}, *HELLO], max_tokens=4)
    assert later.usage.prompt_tokens_details.cached_tokens >= n_first
    assert later.timings["prompt_n"] + later.timings["cache_n"] == later.usage.prompt_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_longer_than_the_context(server, stream):
    with pytest.raises(openai.BadRequestError, match=r"2004 tokens.*holds 1024") as caught:
        server.chat([{"role": "user", "content": "a" * 2000}], stream=stream)
    error = caught.value.body
    assert (error["type"], error["n_prompt_tokens"], error["n_ctx"]) == (
        "exceed_context_size_error",
        2004,
        1024,
    )
    assert server.chat(extra=GO_ON, max_tokens=2).usage.completion_tokens == 2


def test_an_answer_ends_where_the_context_does(server):
    result = server.json("/completion", {"prompt": "a" * 1000} | GO_ON)
    assert (result["tokens_predicted"], result["stop_type"], result["truncated"]) == (
        24,
        "limit",
        True,
    )


def test_a_strict_templates_message_is_passed_on():
    strict = "{% if 'Hello' in messages[-1].content and mood == 'cross' %}"
    strict += "{{ raise_exception('No greetings') }}{% endif %}{{ mood }}{{ tone }}" + TEMPLATE
    with Server(
        chat_model(strict), "--chat-template-kwargs", '{"mood": "A", "tone": "B"}'
    ) as server:
        with pytest.raises(openai.BadRequestError, match="No greetings"):
            server.chat(HELLO + HELLO, {"chat_template_kwargs": {"mood": "cross"}})
        body = {"messages": HELLO, "chat_template_kwargs": {"tone": "C"}}
        assert server.json("/apply-template", body)["prompt"].startswith("AC<|user|>")


def test_tokenize_and_detokenize(server):
    text = "a水\0<|bot|>"
    tokens = server.json("/tokenize", {"content": text})["tokens"]
    assert len(tokens) == 6
    assert server.json("/detokenize", {"tokens": tokens})["content"] == text
    options = {"add_special": True, "parse_special": False, "with_pieces": True}
    pieces = [
        token["piece"] for token in server.json("/tokenize", {"content": text} | options)["tokens"]
    ]
    assert pieces == ["<s>", "a", *([byte] for byte in "水".encode()), *"\0<|bot|>"]


def test_models_props_and_health(server):
    (model,) = server.client.models.list()
    assert (model.id, model.meta["n_vocab"]) == ('a "fish"', N_VOCAB)
    assert server.client.models.retrieve("other").id == model.id
    props = server.json("/props")
    assert (props["total_slots"], props["chat_template"]) == (8, TEMPLATE)
    assert props["default_generation_settings"]["n_ctx"] == 1024
    assert server.json("/health") == server.json("/v1/health") == {"status": "ok"}


def test_metrics_count_the_work(server):
    def read():
        families = text_string_to_metric_families(server.request("/metrics").content.decode())
        return {
            (s.name, *s.labels.values()): s.value for family in families for s in family.samples
        }

    before = read()
    server.json("/completion", {"prompt": "abc", "n_predict": 5, "cache_prompt": False} | GO_ON)
    server.wait_for_load(0, 0)
    after = read()
    gains = {key: after[key] - before.get(key, 0) for key in after}
    assert gains["llamacpp:tokens_predicted_total",] == 5
    assert gains["llamacpp:prompt_tokens_total",] == 4
    assert gains["shoal_requests_total", "completed"] == 1
    assert [after["shoal_node_up", worker.address] for worker in server.workers] == [1, 1]
    assert all(map(math.isfinite, after.values()))


IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"messages": None}, '"messages" is missing'),
        ({"messages": []}, '"messages" is empty'),
        ({"messages": "hi"}, '"messages" must be an array'),
        ({"messages": [7]}, 'messages[0]: "role" is missing'),
        ({"messages": [{"role": "user"}]}, '"content" must be a string'),
        ({"messages": [{"role": "user", "content": IMAGE}]}, '"image_url" is not supported'),
        ({"temperature": "hot"}, '"temperature" must be a number'),
        ({"top_p": 2}, '"top_p" must be a number from 0 to 1'),
        ({"max_tokens": 1.5}, '"max_tokens" must be a whole number'),
        ({"n": 0}, '"n" must be a whole number from 1'),
        ({"stream": "yes"}, '"stream" must be true or false'),
        ({"stop": [1]}, '"stop" must be a string'),
        ({"top_logprobs": 21}, '"top_logprobs" must be'),
        ({"logit_bias": {"512": 1}}, "there is no token 512"),
        ({"logit_bias": [[i, False] for i in range(N_VOCAB)]}, "every token is banned"),
        ({"grammar": "root ::= x"}, '"grammar": '),
        ({"mirostat": 2}, '"mirostat" is not supported'),
        ({"chat_template_kwargs": []}, '"chat_template_kwargs" must be an object'),
        ({"response_format": {"type": "yaml"}}, '"response_format" must have the type'),
        ({"tool_choice": "required"}, 'there are no "tools"'),
        ({"tools": [{"type": "function"}]}, 'tools[0]: "function" is missing'),
    ],
)
def test_a_wrong_request_is_told_why(server, change, cause):
    assert cause in server.refusal("/v1/chat/completions", {"messages": HELLO} | change)


def test_settings_that_are_off_or_unknown_do_no_harm(server):
    off = {"mirostat": 0, "typical_p": 1.0, "grammar": "", "stop": None, "tools": [], "user": "u"}
    body = {"messages": HELLO, "max_tokens": 2.0, "seed": -1, "tool_choice": "auto"} | off | GO_ON
    assert server.json("/v1/chat/completions", body)["usage"]["completion_tokens"] == 2


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [([], "empty"), ([512], "no token 512"), (5, "a text"), ([["a", {}]], "prompt[0]")],
)
def test_a_wrong_prompt_is_told_why(server, prompt, cause):
    assert cause in server.refusal("/v1/completions", {"prompt": prompt})
