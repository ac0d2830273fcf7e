"""/v1/messages, with Anthropic's own client and types."""

import json

import anthropic
import pytest
from anthropic.types import ErrorResponse, Message, MessageTokensCount, RawMessageStreamEvent
from apis import (
    ANSWER,
    CALLS,
    CHOICE,
    CONTEXT,
    FUNCTIONS,
    LEFT_OUT,
    N_BEFORE_CITY,
    NUMBERS,
    api_server,
    assert_last_prompt_was,
    chat_call,
    chat_tools,
    named_events,
    strictly,
)
from pydantic import TypeAdapter
from scripted import TEMPLATE, chat_model
from serving import Server
from workers import DEADLINE_S

MESSAGE, EVENT, ERROR = map(TypeAdapter, (Message, RawMessageStreamEvent, ErrorResponse))
TOOLS = [
    {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
    for f in FUNCTIONS
]
THINKS = {"thinking": {"type": "adaptive"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.fixture(scope="module")
def server():
    with api_server() as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return anthropic.Anthropic(
        base_url=server.address,
        api_key="any",
        max_retries=0,
        timeout=DEADLINE_S,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )


def user(*blocks):
    return {"role": "user", "content": [text(b) if isinstance(b, str) else b for b in blocks]}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def asking(cue, **more):
    return {"model": "any", "max_tokens": 128_000, "messages": [user(cue)]} | more


def n_prompt(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def ask(client, is_streamed, body):
    if not is_streamed:
        return client.messages.create(**body)
    with client.messages.stream(**body) as stream:
        return stream.get_final_message()


def refusal(server, body, path="/v1/messages"):
    reply = server.request(path, body)
    error = strictly(ERROR, reply.json).error
    assert (reply.status, error.type) == (400, "invalid_request_error")
    return error.message


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_loop_of_call_result_and_answer(client, is_streamed):
    body = asking(f"Streamed: {is_streamed}. 1", tools=TOOLS, **THINKS)
    first = ask(client, is_streamed, body)
    thought, words, *calls = first.content
    assert (thought.thinking, words.text) == ("Look it up.", "Checking.")
    assert thought.signature
    assert first.model == body["model"]
    assert [(call.name, call.input) for call in calls] == CALLS
    assert (first.stop_reason, len({call.id for call in calls})) == ("tool_use", 2)

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "2"} for call in calls]
    body["messages"] += [{"role": "assistant", "content": first.content}, user(*results)]
    second = ask(client, is_streamed, body)
    assert ([block.text for block in second.content], second.stop_reason) == ([ANSWER], "end_turn")
    assert second.usage.cache_read_input_tokens >= n_prompt(first.usage) - 2  # but for the cue
    del body["max_tokens"]
    assert client.messages.count_tokens(**body).input_tokens == n_prompt(second.usage)


def test_the_reply_and_each_event_have_the_clients_types(server):
    body = asking("1", tools=TOOLS, **THINKS)
    whole = strictly(MESSAGE, server.json("/v1/messages", body))
    strictly(TypeAdapter(MessageTokensCount), server.json("/v1/messages/count_tokens", body))
    reply = server.request("/v1/messages?beta=true", body | {"stream": True})
    assert reply.headers["Content-Type"] == "text/event-stream"
    start, *events, end, stop = (strictly(EVENT, event) for event in named_events(reply.content))
    assert (start.message.content, start.message.stop_reason) == ([], None)
    assert (end.delta.stop_reason, stop.type) == ("tool_use", "message_stop")
    assert n_prompt(start.message.usage) == n_prompt(end.usage) == n_prompt(whole.usage)
    assert end.usage.output_tokens == whole.usage.output_tokens
    edges = [(e.type, e.index) for e in events if e.type != "content_block_delta"]
    assert edges == [(f"content_block_{e}", i) for i in range(4) for e in ("start", "stop")]
    assert [event.index for event in events] == sorted(event.index for event in events)
    assert sum(event.index == 2 for event in events) > 4  # the arguments come as they are written


@pytest.mark.parametrize("is_streamed", [False, True])
def test_stop_reasons(client, is_streamed):
    stopped = ask(client, is_streamed, asking("2", stop_sequences=["x", "END"]))
    assert stopped.content[0].text == "It is sunny "
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "END")
    cut = ask(client, is_streamed, asking("1", tools=TOOLS, max_tokens=N_BEFORE_CITY, **THINKS))
    assert (cut.stop_reason, cut.usage.output_tokens) == ("max_tokens", N_BEFORE_CITY)
    assert (cut.content[-1].name, cut.content[-1].input) == ("weather", {})
    n_spare = CONTEXT - client.messages.count_tokens(model="a", messages=[user("2")]).input_tokens
    full = ask(client, is_streamed, asking("~" * (n_spare - 1) + "2"))
    assert full.stop_reason == "model_context_window_exceeded"


def test_claude_codes_request_gives_the_prompt_of_the_same_chat(server):
    cached = {"cache_control": {"type": "ephemeral"}}
    use = {"type": "tool_use", "id": "c1", "name": "weather", "input": CALLS[0][1]}
    failure = {"type": "tool_result", "tool_use_id": "c1", "is_error": True}
    failure["content"] = [text("No <|over|> sky."), IMAGE]
    document = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Wet."}}
    body = {
        "system": [
            text("x-anthropic-billing-header: cch=1;"),
            text("One.", **cached),
            text("Two."),
        ],
        "messages": [
            user("Reminder.", document),
            {"role": "system", "content": [text("Soon gone.")], "clear_at": "next_user_message"},
            {"role": "system", "content": "Environment."},
            {"role": "system", "output_config": {"effort": "high"}},
            {
                "role": "assistant",
                "content": [
                    {"type": "redacted_thinking", "data": "abc"},
                    {"type": "thinking", "thinking": "Hm.", "signature": "from another server"},
                    text("Let me "),
                    text("see."),
                    use,
                ],
            },
            user("Go on: 2", failure),
        ],
        "tools": [TOOLS[0] | cached, SEARCH, TOOLS[1]],
        "thinking": {"type": "adaptive", "display": "omitted"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": []},
        "metadata": {"user_id": "a"},
        "n": 3,
    }
    reply = strictly(MESSAGE, server.json("/v1/messages", asking("", **body)))
    said = {"role": "assistant", "content": "Let me see.", "reasoning_content": "Hm."}
    result = f"Error:\nNo <|over|> sky.\n{LEFT_OUT.format('image')}"
    messages = [
        {"role": "system", "content": "One.\nTwo."},
        {"role": "user", "content": "Reminder.\nNotes\nWet."},
        {"role": "system", "content": "Environment."},
        said | {"tool_calls": [chat_call(*CALLS[0])]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
        {"role": "user", "content": "Go on: 2"},
    ]
    chat = {"messages": messages, "tools": chat_tools(), "reasoning_effort": "high"}
    assert_last_prompt_was(server, n_prompt(reply.usage), chat)


def test_a_late_system_message_stays_in_place_if_the_template_would_move_it():
    gathering = "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"
    gathering += TEMPLATE.replace("in messages", "in messages if m.role != 'system'")
    with Server(chat_model(gathering)) as server:
        messages = [user("One."), {"role": "assistant", "content": "Two."}]
        body = {"system": "Zero.", "thinking": {"type": "adaptive"}, "max_tokens": 1}
        late = {"role": "system", "content": "Three."}
        reply = server.json("/v1/messages", body | {"messages": [*messages, late]})
        chat = {"system": "Zero.", "messages": [*messages, user("Three.")]}
        assert_last_prompt_was(server, reply["usage"]["input_tokens"], chat)


def test_a_control_token_in_a_result_stays_text(server):
    def count(content):
        result = {"type": "tool_result", "tool_use_id": "a", "content": content}
        body = asking("", messages=[user(result)])
        return server.json("/v1/messages/count_tokens", body)["input_tokens"]

    assert count("<|over|>2") == count("~~over~~2")


def test_a_deferred_tool_is_offered_once_it_is_named(server):
    def check(block, functions):
        note = {"role": "system", "content": [block] if block else []}
        body = asking("", messages=[user(f"{block}"), note, user("2")], **THINKS)
        body["tools"] = [TOOLS[0], TOOLS[1] | {"defer_loading": True}]
        usage = strictly(MESSAGE, server.json("/v1/messages", body)).usage
        chat = {"messages": [user(f"{block}"), user("2")], "tools": chat_tools(functions)}
        assert_last_prompt_was(server, n_prompt(usage), chat)

    def change(kind, name):
        return {"type": kind, "tool": {"type": "tool_reference", "name": name}}

    check(None, FUNCTIONS[:1])
    check(change("tool_addition", "clock"), FUNCTIONS)
    check(change("tool_removal", "weather"), [])
    defined = {"type": "tool_definition", "definition": TOOLS[1] | {"name": "sun"}}
    sun = FUNCTIONS[1] | {"name": "sun"}
    check({"type": "tool_addition", "tool": defined}, [FUNCTIONS[0], sun])


def test_the_model_thinks_only_when_asked(server):
    for thinking in (None, {"type": "disabled"}):
        body = asking(f"{thinking} 1", thinking=thinking, max_tokens=4)
        reply = strictly(MESSAGE, server.json("/v1/messages", body))
        assert "thinking" not in [block.type for block in reply.content]
        chat = {"messages": body["messages"], "reasoning_effort": "none"}
        assert_last_prompt_was(server, n_prompt(reply.usage), chat)


def test_a_budget_ends_the_thinking(client):
    reply = client.messages.create(**asking("1", thinking={"type": "enabled", "budget_tokens": 1}))
    assert (reply.content[0].thinking, reply.stop_reason) == ("Look", "end_turn")


def test_adaptive_thinking_stays_off_if_the_server_has_it_off():
    with api_server("--chat-template-kwargs", '{"reasoning_effort": "none"}') as server:
        for kind, thinks in (("adaptive", False), ("enabled", True)):
            body = asking("1", thinking={"type": kind}, output_config={"effort": "high"})
            blocks = server.json("/v1/messages", body | {"max_tokens": 4})["content"]
            assert ("thinking" in [block["type"] for block in blocks]) == thinks


def test_choices_of_tool_and_formats_are_enforced(client):
    def blocks(cue, **more):
        return client.messages.create(**asking(cue, **more)).content

    pick = {"name": "pick", "input_schema": CHOICE}
    (call,) = blocks("2", tools=[*TOOLS, pick], tool_choice={"type": "tool", "name": "pick"})
    assert (call.name, call.input) == ("pick", {"a": 7})
    (call,) = blocks("2", tools=[pick], tool_choice={"type": "any"})
    assert call.name == "pick"
    single = {"type": "auto", "disable_parallel_tool_use": True}
    kinds = [block.type for block in blocks("1", tools=TOOLS, tool_choice=single, **THINKS)]
    assert kinds.count("tool_use") == 1
    barred = blocks("1", tools=TOOLS, tool_choice={"type": "none"}, **THINKS)
    assert "tool_use" not in [block.type for block in barred]
    (answer,) = blocks("2", output_config={"format": {"type": "json_schema", "schema": CHOICE}})
    assert json.loads(answer.text) == {"a": 7}


def test_a_long_prompt_gets_the_words_on_which_claude_code_compacts(server):
    body = asking("~" * CONTEXT, stream=True)
    n_tokens = server.json("/v1/messages/count_tokens", body)["input_tokens"]
    words = refusal(server, body)
    assert words.startswith(f"prompt is too long: {n_tokens} tokens > {CONTEXT} maximum")
    huge = {"type": "tool_result", "tool_use_id": "a", "content": [text("~" * 600_000)]}
    assert "has at least" in refusal(server, asking(huge))


def test_an_error_names_the_member_as_the_client_wrote_it(server):
    unknowable = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}
    cases = {
        '"messages" is missing': {"messages": None},
        '"messages" is empty': {"messages": [], "system": "a"},
        'messages[0]: "role" must be': {"messages": [{"role": "tool", "content": "a"}]},
        'messages[0]: content[1]: "text" must be a string': {"messages": [user("a", text(1))]},
        'messages[0]: content[0]: content of the type "image"': {"messages": [user(IMAGE)]},
        'messages[0]: content[0]: "tool_use_id"': {"messages": [user({"type": "tool_result"})]},
        'messages[0]: content[0]: a "tool_use" block': {"messages": [user({"type": "tool_use"})]},
        '"system" must be a string': {"system": 1},
        '"stop_sequences" must be': {"stop_sequences": [1]},
        '"max_tokens" must be': {"max_tokens": -1},
        '"thinking": "budget_tokens"': {"thinking": {"type": "enabled", "budget_tokens": "a"}},
        '"output_config.effort" must be': {"output_config": {"effort": 1}, **THINKS},
        '"output_config.format" must': {"output_config": {"format": {"type": "json"}}},
        '"output_format": ': {"output_format": {"type": "json_schema", "schema": unknowable}},
        'tools[0]: "input_schema" is missing': {"tools": [{"name": "a"}]},
        "tools[1]: a name has": {"tools": [SEARCH, {"name": "a b", "input_schema": {}}]},
        'tools[1]: "input_schema": ': {
            "tools": [SEARCH, {"name": "a", "input_schema": unknowable, "strict": True}]
        },
        "tools[0]: this server cannot run": {"tools": [SEARCH]},
        "tools[0]: only Anthropic's models": {"tools": [{"type": "bash_20250124", "name": "bash"}]},
        '"tool_choice": "type" must be': {"tool_choice": "auto"},
        '"tool_choice" names "b"': {"tools": TOOLS, "tool_choice": {"type": "tool", "name": "b"}},
        '"mcp_servers" is not supported': {"mcp_servers": [{}]},
    }
    for start, members in cases.items():
        for path in ("/v1/messages", "/v1/messages/count_tokens"):
            assert refusal(server, asking("2") | members, path).startswith(start)
    assert "not JSON" in refusal(server, b"{")


def test_a_calls_numbers_keep_their_digits(server):
    reply = server.request(
        "/v1/messages", {"messages": [{"role": "user", "content": "9"}], "tools": TOOLS}
    )
    assert reply.json["stop_reason"] == "tool_use"
    assert NUMBERS in reply.content.decode()
