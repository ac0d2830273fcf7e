"""/v1/responses, with OpenAI's own client and types."""

import json

import openai
import pytest
from apis import (
    ANSWER,
    CALLS,
    CHOICE,
    CONTEXT,
    FUNCTIONS,
    LEFT_OUT,
    N_BEFORE_CITY,
    PATCH,
    api_server,
    assert_last_prompt_was,
    chat_call,
    chat_tools,
    named_events,
    strictly,
)
from openai.types import ErrorObject
from openai.types.responses import InputTokenCountResponse, Response, ResponseStreamEvent
from pydantic import TypeAdapter

RESPONSE, EVENT = map(TypeAdapter, (Response, ResponseStreamEvent))
TOOLS = [{"type": "function", "strict": False, **function} for function in FUNCTIONS]
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
CUSTOM = {"type": "custom", "name": "patch", "description": "Edits.", "format": GRAMMAR}
READ = {"type": "function", "name": "read", "description": "Reads."}
FILES = {"type": "namespace", "name": "files", "description": "For files.", "tools": [READ]}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}


@pytest.fixture(scope="module")
def server():
    with api_server() as running:
        yield running


def message(role, *texts):
    parts = [{"type": "input_text", "text": t} if isinstance(t, str) else t for t in texts]
    return {"type": "message", "role": role, "content": parts}


def ask(server, is_streamed, **body):
    if not is_streamed:
        return server.client.responses.create(model="any", **body)
    with server.client.responses.stream(model="any", **body) as stream:
        return stream.get_final_response()


def without_ids(items):
    return [item.model_dump(exclude={"id", "call_id"}) for item in items]


def respond(server, **body):
    """The whole response. A stream's events must have their types, and add up to the same."""
    whole = strictly(RESPONSE, server.json("/v1/responses", body))
    content = server.request("/v1/responses", body | {"stream": True}).content
    events = [strictly(EVENT, event) for event in named_events(content)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    created, started, *within, end = events
    assert (created.type, started.type) == ("response.created", "response.in_progress")
    assert end.type == f"response.{whole.status}"
    assert without_ids(end.response.output) == without_ids(whole.output)
    assert [e.output_index for e in within] == sorted(e.output_index for e in within)
    for index, item in enumerate(end.response.output):
        added, *middle, done = (event for event in within if event.output_index == index)
        assert (added.type, added.item.id) == ("response.output_item.added", item.id)
        assert (done.type, done.item) == ("response.output_item.done", item)
        assert {event.item_id for event in middle} <= {item.id}
        parts = getattr(item, "content", None) or getattr(item, "summary", [])
        member = {"function_call": "arguments", "custom_tool_call": "input"}.get(item.type)
        text = getattr(item, member) if member else "".join(part.text for part in parts)
        assert "".join(getattr(event, "delta", "") for event in middle) == text
    return whole


def refusal(server, body, path="/v1/responses"):
    reply = server.request(path, body)
    error = ErrorObject.model_validate(reply.json["error"], strict=True)
    assert (reply.status, error.type) == (400, "invalid_request_error")
    return error


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_loop_of_call_result_and_answer(server, is_streamed):
    items = [message("user", f"Streamed: {is_streamed}. 1")]
    first = ask(server, is_streamed, input=items, tools=TOOLS, store=False)
    thought, _, *calls = first.output
    assert (thought.content[0].text, first.output_text) == ("Look it up.", "Checking.")
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert len({call.call_id for call in calls}) == 2
    assert first.usage.output_tokens_details.reasoning_tokens == 2

    items += first.output
    items += [{"type": "function_call_output", "call_id": c.call_id, "output": "2"} for c in calls]
    second = ask(server, is_streamed, input=items, tools=TOOLS, store=False)
    assert (second.output_text, second.status) == (ANSWER, "completed")
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.input_tokens - 2
    counted = server.client.responses.input_tokens.count(model="any", input=items, tools=TOOLS)
    assert counted.input_tokens == second.usage.input_tokens


def test_the_reply_and_each_event_have_the_clients_types(server):
    body = {"input": "1", "tools": TOOLS, "instructions": "Be kind.", "metadata": {"a": "b"}}
    response = respond(server, **body, temperature=0.1)
    assert [item.type for item in response.output] == [
        "reasoning",
        "message",
        *["function_call"] * 2,
    ]
    assert (response.instructions, response.metadata) == ("Be kind.", {"a": "b"})
    assert (response.temperature, response.tools[0].name) == (0.1, "weather")
    strictly(TypeAdapter(InputTokenCountResponse), server.json("/v1/responses/input_tokens", body))


def test_an_answer_that_is_cut_short_is_incomplete(server):
    response = respond(server, input="1", tools=TOOLS, max_output_tokens=N_BEFORE_CITY)
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )
    assert [item.status for item in response.output] == ["completed", "completed", "incomplete"]
    half_a_patch = respond(server, input="3", tools=[CUSTOM], stop=["Begin"])
    assert half_a_patch.output == []


@pytest.mark.parametrize("kept", ["content", "summary", "encrypted_content"])
def test_thinking_comes_back_in_any_part_that_a_client_keeps(server, kept):
    settings = {"include": ["reasoning.encrypted_content"]}
    settings["reasoning"] = {"summary": "auto"} if kept == "summary" else None
    thought = respond(server, input="1", **settings).output[0].model_dump()
    items = [message("user", kept), {"type": "reasoning", kept: thought[kept]}]
    items += [message("assistant", "Yes."), message("user", "2")]
    n_tokens = server.json("/v1/responses", {"input": items})["usage"]["input_tokens"]
    said = {"role": "assistant", "content": "Yes.", "reasoning_content": "Look it up."}
    messages = [{"role": "user", "content": kept}, said, {"role": "user", "content": "2"}]
    assert_last_prompt_was(server, n_tokens, {"messages": messages})


@pytest.mark.parametrize(
    ("cue", "tool", "expected"),
    [
        ("3", CUSTOM, {"type": "custom_tool_call", "name": "patch", "input": PATCH}),
        ("4", FILES, {"type": "function_call", "name": "read", "namespace": "files"}),
        ("5", {"type": "local_shell"}, {"action": {"type": "exec", "command": ["ls"], "env": {}}}),
        ("6", {"type": "tool_search", "execution": "client"}, {"arguments": {"query": "read"}}),
        ("7", {"type": "shell"}, {"type": "shell_call", "action": {"commands": ["ls"]}}),
        (
            "8",
            {"type": "apply_patch"},
            {"operation": {"type": "update_file", "path": "a", "diff": "+b"}},
        ),
    ],
)
def test_each_kind_of_tool_is_called_in_its_own_shape(server, cue, tool, expected):
    (item,) = respond(server, input=cue, tools=[tool]).output
    call = item.model_dump(exclude_none=True)
    assert call.items() >= expected.items()
    result = {"type": f"{item.type}_output", "call_id": item.call_id, "output": "2"}
    if item.type == "tool_search_call":
        result = {"type": "tool_search_output", "call_id": item.call_id, "tools": [FILES]}
    items = [message("user", cue), call, result, message("user", "4" if cue == "6" else "2")]
    (last,) = respond(server, input=items, tools=[tool]).output
    assert last.namespace == "files" if cue == "6" else last.content[0].text == ANSWER


def test_codexs_request_gives_the_prompt_of_the_same_chat(server):
    more = {"type": "namespace", "name": "functions", "description": "", "tools": [TOOLS[1]]}
    call = {"type": "function_call", "call_id": "c1", "name": "read", "namespace": "files"}
    body = {
        "instructions": "One.",
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": [more]},
            message("developer", "Two.", "Three."),
            {"role": "user", "content": "Read."},
            {"type": "reasoning", "summary": [], "encrypted_content": "from another server"},
            {"type": "web_search_call", "status": "completed"},
            message("assistant", {"type": "output_text", "text": "Let me see."}),
            call | {"arguments": '{"z": 1, "a": 2}'},
            {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": PATCH},
            {"type": "function_call_output", "call_id": "c1", "output": [IMAGE]},
            {"type": "custom_tool_call_output", "call_id": "c2", "output": "<|over|> 2"},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Broken off"}]},
        ],
        "tools": [TOOLS[0], {"type": "web_search"}, FILES],
        "reasoning": {"effort": "medium"},
        "text": {"verbosity": "low"},
        "store": False,
        "prompt_cache_key": "a",
    }
    n_tokens = server.json("/v1/responses", body)["usage"]["input_tokens"]
    calls = [chat_call("files__read", {"z": 1, "a": 2}), chat_call("patch", {"input": PATCH}, "c2")]
    messages = [
        {"role": "system", "content": "One."},
        {"role": "system", "content": "Two.\nThree."},
        {"role": "user", "content": "Read."},
        {"role": "assistant", "content": "Let me see.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c1", "content": LEFT_OUT.format("input_image")},
        {"role": "tool", "tool_call_id": "c2", "content": "<|over|> 2"},
    ]
    read = {"name": "files__read", "description": "For files.\n\nReads."}
    tools = chat_tools([FUNCTIONS[0], read, FUNCTIONS[1]])
    chat = {"messages": messages, "tools": tools, "reasoning_effort": "medium"}
    assert_last_prompt_was(server, n_tokens, chat)


def test_choices_of_tool_and_formats_are_enforced(server):
    named = {"type": "function", "name": "pick"}
    tools = [*TOOLS, named | {"parameters": CHOICE}]
    for choice in (named, {"type": "allowed_tools", "mode": "required", "tools": [named]}):
        (call,) = respond(server, input="2", tools=tools, tool_choice=choice).output
        assert (call.name, json.loads(call.arguments)) == ("pick", {"a": 7})
    text = {"format": {"type": "json_schema", "name": "a", "schema": CHOICE, "strict": True}}
    assert json.loads(respond(server, input="2", text=text).output_text) == {"a": 7}


def test_a_long_prompt_gets_the_code_that_clients_know(server):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(server, False, input="~" * CONTEXT)
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "input")
    assert "has at least" in refusal(server, {"input": "~" * 600_000}).message


def test_an_error_names_the_member_as_the_client_wrote_it(server):
    unknowable = {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}
    bad = READ | {"parameters": unknowable, "strict": True}
    cases = {
        '"input" must be a string': {"input": None},
        '"input" is empty': {"input": [{"type": "web_search_call"}]},
        'input[0]: "role" must be': {"input": [{"content": "a"}]},
        'input[0]: content[0]: content of the type "input_image"': {
            "input": [message("user", IMAGE)]
        },
        'input[0]: "arguments" is missing': {"input": [{"type": "function_call", "name": "a"}]},
        'input[0]: "output" must be': {"input": [{"type": "function_call_output"}]},
        "input[0]: this server stores no items": {"input": [{"type": "item_reference", "id": "a"}]},
        'input[0]: an item of the type "compaction"': {"input": [{"type": "compaction"}]},
        '"instructions" must be a string': {"instructions": 1},
        '"max_output_tokens" must be': {"max_output_tokens": "many"},
        '"previous_response_id" is not supported; this server stores no responses, so send': {
            "previous_response_id": "resp_1"
        },
        '"background" is not supported': {"background": True},
        '"text.format" must have the type': {"text": {"format": {"type": "xml"}}},
        '"text.format": ': {"text": {"format": {"type": "json_schema", "schema": unknowable}}},
        "tools[1]: a name has": {"tools": [{"type": "web_search"}, READ | {"name": "a b"}]},
        'tools[0]: tools[1]: "parameters": ': {"tools": [FILES | {"tools": [CUSTOM, bad]}]},
        'tools[0]: "name" may have': {"tools": [FILES | {"name": "a" * 129}]},
        "tools[1]: another tool": {"tools": [FILES, READ | {"name": "files__read"}]},
        "tools[0]: this server cannot run": {"tools": [{"type": "web_search"}]},
        '"tool_choice" must name': {"tools": TOOLS, "tool_choice": {"type": "web_search"}},
    }
    for start, members in cases.items():
        for path in ("/v1/responses", "/v1/responses/input_tokens"):
            assert refusal(server, {"input": "2"} | members, path).message.startswith(start)
