"""Ollama's routes, with its own client."""

import json

import numpy as np
import ollama
import pytest
from apis import (
    ANSWER,
    CALLS,
    CHOICE,
    CONTEXT,
    LEFT_OUT,
    N_BEFORE_CITY,
    NUMBERS,
    api_model,
    api_server,
    assert_last_prompt_was,
    chat_call,
    chat_tools,
)
from routing import Router, fill
from scripted import chat_model
from serving import Server
from workers import DEADLINE_S

NAME = "tiny:latest"


def client_of(server):
    return ollama.Client(server.address, timeout=DEADLINE_S, trust_env=False)


@pytest.fixture(scope="module")
def server():
    with api_server("--alias", "tiny") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)


def user(text, **more):
    return {"role": "user", "content": text, **more}


def chat(client, is_streamed, messages, **more):
    """The message, and the reply that is done."""
    reply = client.chat(NAME, messages, stream=is_streamed, **more)
    parts = list(reply) if is_streamed else [reply]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    assert {part.model for part in parts} == {NAME}
    message = ollama.Message(
        role="assistant",
        content="".join(part.message.content for part in parts),
        thinking="".join(part.message.thinking or "" for part in parts),
        tool_calls=[call for part in parts for call in part.message.tool_calls or []],
    )
    return message, parts[-1]


def refusal(server, path, body, status=400, **options):
    reply = server.request(path, body, **options)
    assert (reply.status, list(reply.json)) == (status, ["error"])
    return reply.json["error"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_loop_of_call_result_and_answer(client, is_streamed):
    messages = [user("1")]
    first, end = chat(client, is_streamed, messages, tools=chat_tools(), think=True)
    assert (first.thinking, first.content, end.done_reason) == ("Look it up.", "Checking.", "stop")
    assert [(call.function.name, call.function.arguments) for call in first.tool_calls] == CALLS
    messages += [first, *({"role": "tool", "tool_name": name, "content": "2"} for name, _ in CALLS)]
    second, end = chat(client, is_streamed, messages, tools=chat_tools())
    assert (second.content, second.tool_calls) == (ANSWER, [])
    assert end.total_duration >= end.eval_duration > 0


@pytest.mark.parametrize("is_streamed", [False, True])
def test_options_and_formats(client, is_streamed):
    def ask(cue, **more):
        return chat(client, is_streamed, [user(cue)], **more)

    assert ask("2", options={"stop": ["END"], "num_ctx": 8})[0].content == "It is sunny "
    message, end = ask("1", tools=chat_tools(), options={"num_predict": N_BEFORE_CITY})
    assert (end.done_reason, end.eval_count, message.tool_calls) == ("length", N_BEFORE_CITY, [])
    assert json.loads(ask("2", format=CHOICE)[0].content) == {"a": 7}
    assert ask("2", format="json", options={"num_predict": 40})[0].content.lstrip()[0] == "{"
    assert ask("1", think=False, options={"num_predict": 4})[0].thinking == ""


def test_a_stream_is_the_default_and_has_a_reply_on_each_line(server):
    reply = server.request("/api/generate", {"prompt": "2", "logprobs": True, "top_logprobs": 2})
    assert reply.headers["Content-Type"] == "application/x-ndjson"
    lines = reply.content.splitlines()
    *parts, end = (ollama.GenerateResponse.model_validate_json(line, strict=True) for line in lines)
    assert ("".join(part.response for part in parts), end.response, end.done) == (ANSWER, "", True)
    assert all(odds.token == part.response for part in parts for odds in part.logprobs)
    assert {len(odds.top_logprobs) for part in parts for odds in part.logprobs} == {2}


def test_a_request_gives_the_prompt_of_the_same_chat(server, client):
    call = {"id": "c1", "function": {"name": "weather", "arguments": CALLS[0][1]}}
    result = {"role": "tool", "tool_call_id": "c1", "content": "2"}
    said = {"role": "assistant", "content": "Yes."}
    messages = [user("Look."), said | {"thinking": "Hm.", "tool_calls": [call]}]
    messages.append(result | {"images": ["AA=="]})
    body = {"messages": messages, "tools": chat_tools(), "think": "low", "stream": False}
    n_tokens = server.json("/api/chat", body)["prompt_eval_count"]
    messages[1] = said | {"reasoning_content": "Hm.", "tool_calls": [chat_call(*CALLS[0])]}
    messages[2] = result | {"content": f"2\n{LEFT_OUT.format('image')}"}
    same = {"messages": messages, "tools": chat_tools(), "reasoning_effort": "low"}
    assert_last_prompt_was(server, n_tokens, same)

    reply = client.generate(NAME, "Well? 1", system="Be kind.")
    assert reply.thinking == "Look it up."
    same = {"messages": [{"role": "system", "content": "Be kind."}, user("Well? 1")]}
    assert_last_prompt_was(server, reply.prompt_eval_count, same)


def test_a_raw_prompt_gets_no_template(client):
    for way in ({"raw": True}, {"template": "{{ .Prompt }}"}):
        reply = client.generate(NAME, "<|bot|>2", **way)
        assert (reply.response, reply.prompt_eval_count) == (ANSWER, 3)


def test_an_empty_request_only_loads_the_model(client):
    assert client.generate(NAME).done_reason == client.chat(NAME).done_reason == "load"


def test_the_model_is_listed_and_described(server, client):
    (listed,), (loaded,) = client.list().models, client.ps().models
    meta = server.json("/v1/models")["data"][0]["meta"]
    assert (listed.model, listed.size, listed.details.family) == ("tiny", meta["size"], "llama")
    assert listed.details.parameter_size == f"{meta['n_params'] / 1e6:.2f}M"
    assert (loaded.digest, loaded.context_length) == (listed.digest, CONTEXT)
    shown = client.show(NAME)
    assert (shown.details, shown.modified_at) == (listed.details, listed.modified_at)
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert shown.modelinfo["llama.context_length"] == CONTEXT
    assert shown.modelinfo["llama.embedding_length"] == meta["n_embd"]
    assert shown.modelinfo["tokenizer.ggml.tokens"] is None
    assert all(part.isdigit() for part in server.json("/api/version")["version"].split("."))


def test_with_several_models_each_is_listed_shown_and_loaded_by_its_name(tmp_path):
    files = {"tiny.gguf": api_model(), "other.gguf": chat_model()}
    with Router("--models-dir", fill(tmp_path, files), "-c", 256, "--temp", 0) as router:
        client = client_of(router)
        assert sorted(model.model for model in client.list().models) == ["other", "tiny"]
        assert "thinking" in client.show(NAME).capabilities
        assert "thinking" not in client.show("other").capabilities
        counted = router.json("/v1/messages/count_tokens", {"model": NAME, "messages": [user("2")]})
        assert counted["input_tokens"] > 0
        assert client.ps().models == []
        assert client.chat(NAME, [user("2")]).message.content == ANSWER
        assert [(model.model, model.context_length) for model in client.ps().models] == [
            ("tiny", 256)
        ]
        assert "third" in refusal(router, "/api/show", {"model": "third"}, 404)


def test_managing_models_is_refused_with_what_to_do(server, client):
    for manage in (client.pull, client.push, client.create, lambda name: client.copy(name, "b")):
        with pytest.raises(ollama.ResponseError, match="shoal pull"):
            manage("a")
    with pytest.raises(ollama.ResponseError, match="shoal pull"):
        client.delete("a")
    assert server.request("/api/v0/models").status == 404  # by which clients tell servers apart


def test_embeddings_are_those_of_the_other_routes():
    with Server(chat_model(), "--embeddings", "-c", 128) as server:
        client, long = client_of(server), "~ab" * 100

        def vectors(texts, **more):
            body = {"input": texts, **more}
            return [item["embedding"] for item in server.json("/v1/embeddings", body)["data"]]

        reply = client.embed(NAME, [long, "b"], dimensions=8)
        assert reply.embeddings == vectors([long[:127], "b"], dimensions=8)  # and BOS
        assert reply.prompt_eval_count == 128 + 2
        unscaled = client.embeddings(NAME, "b").embedding
        assert [unscaled] == vectors("b", embd_normalize=-1)
        assert abs(np.linalg.norm(unscaled) - 1) > 0.1
        assert client.embed(NAME, []).embeddings == []
        assert "embedding" in client.show(NAME).capabilities
        with pytest.raises(ollama.ResponseError, match="exceeds the available context size"):
            client.embed(NAME, long, truncate=False)


def test_an_error_names_the_member_as_the_client_wrote_it(server):
    shared = {
        '"options.num_predict" must be': {"options": {"num_predict": "a"}},
        '"options.top_p" must be': {"options": {"top_p": 2}},
        '"options.mirostat" is not supported': {"options": {"mirostat": 2}},
        '"options" must be an object': {"options": 1},
        '"format" must be': {"format": "xml"},
        '"format": ': {"format": {"$ref": "#/nowhere"}},
        '"think" must be': {"think": 1},
        "the prompt has at least": {"prompt": "~" * 600_000, "messages": [user("~" * 600_000)]},
    }
    chats = {
        'messages[0]: "content" must be': {"messages": [user(1)]},
        'messages[0]: "images": ': {"messages": [user("a", images=["AA=="])]},
        'messages[0]: tool_calls[0]: "function"': {"messages": [user("a", tool_calls=[{}])]},
        '"messages" must be an array': {"messages": "a"},
        'tools[0]: "function" is missing': {"tools": [{}]},
    }
    texts = {
        '"prompt" must be a string': {"prompt": [1]},
        '"template" is not supported': {"template": "{{ .System }}"},
        '"context" is not supported': {"context": [1]},
        '"images" is not supported': {"images": ["AA=="]},
        "the prompt has at least ": {"prompt": "~" * 600_000, "raw": True},
    }
    for path, cases in (("/api/chat", chats), ("/api/generate", texts)):
        for start, members in (shared | cases).items():
            body = {"messages": [user("2")], "prompt": "2"} | members
            assert refusal(server, path, body).startswith(start)
    assert "--embeddings" in refusal(server, "/api/embed", {"input": "a"}, 501)
    assert "cannot fill in" in refusal(server, "/api/generate", {"prompt": "", "suffix": "b"}, 501)


def test_a_calls_numbers_keep_their_digits_and_its_line(server):
    reply = server.request("/api/chat", {"messages": [user("9")], "tools": chat_tools()})
    first, last = reply.content.decode().splitlines()
    assert NUMBERS in first
    assert json.loads(last)["done"]
