"""The first inputs of tests/fuzz/translation.c: for each API, a request with all that it reads."""

import json

from apis import CALLS, CHOICE, FUNCTIONS, SCRIPTS, WEATHER, chat_tools

FILL_KEYS = {
    f"tokenizer.ggml.fim_{role}_token_id": 390 + index
    for index, role in enumerate(("pre", "suf", "mid", "rep", "sep"))
}


def anthropic():
    text = {"type": "text", "text": "x-anthropic-billing-header: a\n水"}
    tools = [{"name": f["name"], "input_schema": f["parameters"]} for f in FUNCTIONS]
    found = [
        {"type": "image"},
        {"type": "document", "title": "a", "source": {"type": "content", "content": [text]}},
        {"type": "search_result", "source": "a", "content": [text]},
        {"type": "tool_reference", "tool_name": "clock"},
    ]
    said = [{"type": "thinking", "thinking": "a"}, text]
    said.append({"type": "tool_use", "id": "a", "name": "weather", "input": CALLS[0][1]})
    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": found}
    added = {"type": "tool_addition", "tool": {"definition": {"name": "a", "input_schema": {}}}}
    messages = [("user", "a"), ("assistant", said), ("user", [result, text]), ("system", [added])]
    body = {
        "system": [text],
        "messages": [{"role": role, "content": content} for role, content in messages],
        "tools": [tools[0], tools[1] | {"defer_loading": True}, {"type": "web_search_1"}],
        "thinking": {"type": "enabled", "budget_tokens": 9},
        "stop_sequences": ["END"],
    }
    yield body
    yield body | {"tool_choice": {"type": "tool", "name": "clock"}, "thinking": None}
    yield body | {"output_config": {"format": {"type": "json_schema", "schema": CHOICE}}}


def responses():
    read = {"type": "function", "name": "read", "parameters": WEATHER, "strict": True}
    tools = [{"type": "function", **function} for function in FUNCTIONS]
    tools += [{"type": kind} for kind in ("local_shell", "shell", "apply_patch", "web_search")]
    tools += [{"type": "custom", "name": "patch", "format": {"definition": "a"}}]
    tools += [{"type": "tool_search", "execution": "client"}]
    files = {"type": "namespace", "name": "files", "description": "a", "tools": [read]}
    items = [
        {"type": "additional_tools", "tools": tools[:1]},
        {"role": "developer", "content": [{"type": "input_text", "text": "a"}]},
        {"role": "user", "content": "a"},
        {"type": "reasoning", "encrypted_content": "shoal:YWJj", "summary": [{"text": "a"}]},
        {"type": "function_call", "call_id": "a", "name": "b", "namespace": "c", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "a"},
        {"type": "local_shell_call", "call_id": "c", "action": {"type": "exec", "command": []}},
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image"}]},
        {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": "a"}]},
        {"type": "tool_search_output", "call_id": "c", "tools": [files]},
    ]
    body = {"instructions": "a", "input": items, "tools": tools}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": tools[:2]}
    yield body | {"include": ["reasoning.encrypted_content"], "max_output_tokens": 9}
    yield body | {"reasoning": {"summary": "auto"}, "tool_choice": allowed}
    yield {"input": "a", "text": {"format": {"type": "json_schema", "schema": CHOICE}}}


def ollama_chat():
    call = {"function": {"name": "weather", "arguments": CALLS[0][1]}}
    messages = [{"role": "assistant", "thinking": "a", "tool_calls": [call]}]
    messages.append({"role": "tool", "tool_name": "weather", "content": "a", "images": ["a"]})
    yield {"messages": messages, "tools": chat_tools(), "think": True, "options": {"top_k": 2}}


def ollama_generate():
    yield {"prompt": "a", "system": "b", "format": CHOICE, "think": "low", "model": "a"}
    yield {"prompt": "a", "suffix": "b", "raw": True, "format": "json"}


def infill():
    files = [{"filename": "a", "text": "b"}]
    yield {"input_prefix": "a", "input_suffix": "b", "prompt": "c", "input_extra": files}


def seeds():
    answers = [
        b"".join(piece if isinstance(piece, bytes) else piece.encode() for piece in pieces)
        for pieces in SCRIPTS.values()
    ]
    for number, bodies in enumerate((anthropic, responses, ollama_chat, ollama_generate, infill)):
        for index, body in enumerate(bodies()):
            start = json.dumps(body).encode() + b"\0"
            for answer in answers if index == 0 and bodies is responses else answers[:1]:
                yield bytes([number]) + start + answer
                yield bytes([number + 8]) + start + answer[:-20]
