"""An agent's turn computes only what is new, whatever kind of state the model has."""

import random
import string
from itertools import takewhile

import pytest
from models import tiny_model
from scripted import N_VOCAB, TOKENS, VOCABULARY
from serving import Server

PAGE = 64

# As Qwen's does, it keeps the thinking only of the answers since the user's last message.
TEMPLATE = """
{%- set last = namespace(index=0) %}
{%- for m in messages if m.role != 'system' %}
{%- if m.role == 'user' %}{% set last.index = loop.index0 %}{% endif %}
{%- endfor %}
{%- if messages[0].role == 'system' %}<|system|>{{ messages[0].content }}<|over|>{% endif %}
{%- if tools %}<|system|>{{ tools | tojson }}<|over|>{% endif %}
{%- for m in messages if m.role != 'system' %}
{%- if m.role == 'assistant' %}<|bot|>
{%- if loop.index0 > last.index %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content or '' }}
{%- for call in m.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", "arguments": {{
    call.function.arguments | tojson }}}</tool_call>{% endfor %}
{%- else %}<|user|>{{ m.content }}
{%- endif %}<|over|>
{%- endfor %}
{%- if add_generation_prompt %}<|bot|><think>{% endif %}"""
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
LETTERS = {TOKENS.index(letter): 100 for letter in string.ascii_lowercase}
SMALL = {"heads": 2, "kv_heads": 1, "head_size": 64, "ffn": 256}
MODELS = {
    "dense": {"arch": "llama", "layers": 1},
    "windowed": {"arch": "gpt-oss", "layers": 2, "window": 128},
    "recurrent": {"arch": "qwen35", "layers": 2, "interval": 2},
}


def n_common(a, b):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False))))


@pytest.mark.parametrize("kind", MODELS)
def test_twenty_turns_compute_their_new_tokens_and_two_pages(kind):
    """New tokens are those after the longest start that the prompt shares with an earlier text.
    The user speaks in every seventh turn, and a side request comes between every two."""
    draw = random.Random(1)

    def text(size):
        return "".join(draw.choices(string.ascii_lowercase, k=size))

    def think(body, size):
        options = {"max_tokens": size, "logit_bias": LETTERS, "seed": 1}
        return server.json("/v1/chat/completions", body | options)

    def tokens(prompt):
        body = {"content": prompt, "add_special": True, "parse_special": True}
        return server.json("/tokenize", body)["tokens"]

    model = tiny_model(
        mix="q8_0", vocab=N_VOCAB, template=TEMPLATE, metadata=VOCABULARY, **SMALL | MODELS[kind]
    )
    messages = [{"role": "system", "content": text(2000)}]
    body, earlier, extras = {"messages": messages, "tools": TOOLS}, [[]], []
    with Server(model, "-np", 1, "-c", 20480, "-ub", 128, "--spec-type", "none") as server:
        for turn in range(20):
            if turn % 7 == 0:
                messages.append({"role": "user", "content": text(300)})
            prompt = server.json("/apply-template", body)["prompt"]
            reply = think(body, 300 if turn % 2 else 40)
            ids, n_prompt = tokens(prompt), reply["usage"]["prompt_tokens"]
            assert n_prompt == len(ids)
            n_old = max(n_common(ids, old) for old in earlier)
            extras.append(n_old - reply["usage"]["prompt_tokens_details"]["cached_tokens"])
            thinking = reply["choices"][0]["message"]["reasoning_content"]
            earlier.append(tokens(prompt + thinking))
            call = {"id": f"c{turn}", "function": {"name": "read", "arguments": "{}"}}
            if turn % 5 == 3:  # the client loses it, and the next prompt parts where it began
                thinking = ""
            messages += [
                {"role": "assistant", "reasoning_content": thinking, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": text(620)},
            ]
            if turn % 2:
                think({"messages": [{"role": "user", "content": text(400)}]}, 10)
    print(f"{kind}: {n_prompt} tokens; computed besides the new ones: {extras}")
    assert n_prompt >= 16000 and max(extras) <= 2 * PAGE, (n_prompt, extras)
