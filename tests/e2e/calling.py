"""A template for each kind of call format, and a driver that reads answers as the server does."""

import json
import subprocess
from contextlib import contextmanager

from programs import BUILD
from scripted import chat_model

QUESTION = {"role": "user", "content": "What now?"}
END = "<|over|>"


def template(call, before="", between="", after="", opening="", lists_tools=True):
    """`call` is Jinja for one call, whose function is `f`. The others are plain text."""
    return (
        ("{% if tools %}{{ tools | tojson }}{% endif %}" if lists_tools else "")
        + "{% for m in messages %}"
        + "{{ '<|bot|>' if m.role == 'assistant' else '<|user|>' + m.role + ':' }}{{ m.content }}"
        + f"{{% if m.tool_calls %}}{{{{ {before!r} }}}}{{% for c in m.tool_calls %}}"
        + f"{{% set f = c.function %}}{call}{{{{ {between!r} if not loop.last }}}}"
        + f"{{% endfor %}}{{{{ {after!r} }}}}{{% endif %}}{END}{{% endfor %}}"
        + f"{{% if add_generation_prompt %}}<|bot|>{opening}{{% endif %}}"
    )


def pairs(pair, order=" | items"):
    return f"{{% for k, v in f.arguments{order} %}}{pair}{{% endfor %}}"


ARGUMENTS = "{{ f.arguments | tojson }}"
VALUE = "{{ v if v is string else v | tojson }}"
COMMA = "{{ ',' if not loop.last }}"
QUOTING = (
    "{% macro show(v) %}{% if v is string %}<q>{{ v }}<q>{% elif v is mapping %}{{ '{' }}"
    "{% for k, x in v | dictsort %}{{ k }}:{{ show(x) }}" + COMMA + "{% endfor %}}"
    "{% elif v is sequence %}[{% for x in v %}{{ show(x) }}" + COMMA + "{% endfor %}]"
    "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
)
TEMPLATES = {
    "object": template('<do>{"name": "{{ f.name }}", "arguments": ' + ARGUMENTS + "}</do>"),
    "bare object": template('{"name": "{{ f.name }}", "parameters": ' + ARGUMENTS + "}"),
    "list with ids": template(
        "{{ raise_exception('nine') if c.id | length != 9 }}"
        '{"name": "{{ f.name }}", "arguments": ' + ARGUMENTS + ', "id": "{{ c.id }}"}',
        before="[DO][",
        between=", ",
        after="]",
    ),
    "name first": template("[DO]{{ f.name }}[WITH]" + ARGUMENTS),
    "named ids": template(
        "<|one|>{{ c.id }}<|with|>" + ARGUMENTS + "<|done|>", before="<|all|>", after="<|none|>"
    ),
    "no list of tools": template(
        "<｜do｜>{{ f.name }}\n```json\n" + ARGUMENTS + "\n```", between="\n", lists_tools=False
    ),
    "tags on lines": template(
        "<do>\n<call={{ f.name }}>\n"
        + pairs(
            "<arg={{ k }}>\n{{ v | tojson if v is iterable and v is not string else v }}\n</arg>\n"
        )
        + "</call>\n</do>",
        between="\n",
    ),
    "keys in tags": template(
        "<do>{{ f.name }}" + pairs("<k>{{ k }}</k><v>" + VALUE + "</v>") + "</do>"
    ),
    "typed tags": template(
        '<call name="{{ f.name }}">\n'
        + pairs('<arg name="{{ k }}" text="{{ v is string }}">' + VALUE + "</arg>\n")
        + "</call>\n",
        before="<all>\n",
        after="</all>",
    ),
    "wrapped strings": template(
        '<call name="{{ f.name }}">'
        + pairs(
            '<arg name="{{ k }}">'
            "{% if v is string and '\\n' in v %}<![CDATA[{{ v }}]]>"
            "{% else %}{{ v }}{% endif %}</arg>"
        )
        + "</call>"
    ),
    "own quotes": QUOTING + template("<do>call:{{ f.name }}{{ show(f.arguments) }}</do>"),
    "python": template(
        "{{ f.name }}(" + pairs("{{ k }}={{ v | tojson }}{{ ', ' if not loop.last }}") + ")",
        before="<do>[",
        between=", ",
        after="]</do>",
    ),
}


def tool(name, required=(), **properties):
    described = {key: schema | {"description": key} for key, schema in properties.items()}
    parameters = {"type": "object", "properties": described, "required": list(required)}
    return {
        "type": "function",
        "function": {"name": name, "description": "Does it.", "parameters": parameters},
    }


def strict(tools):
    return [t | {"function": t["function"] | {"strict": True}} for t in tools]


def answer_with(calls, content="", **members):
    """The assistant's message and the results, for a list of (name, arguments)."""
    listed = [
        {
            "id": f"call_{n}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(values)},
        }
        for n, (name, values) in enumerate(calls)
    ]
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": f"Result {c['id'][5:]}."}
        for c in listed
    ]
    return [{"role": "assistant", "content": content, "tool_calls": listed, **members}, *results]


class Driver:
    def __init__(self, process):
        self.process, self.source = process, None

    def attempt(self, source, messages=(QUESTION,), answers=(), job=None, **members):
        job = {"body": {"messages": messages, **members}, "answers": answers, **(job or {})}
        if source != self.source:
            job["source"] = self.source = source
        self.process.stdin.write(json.dumps(job) + "\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def ask(self, *arguments, **members):
        result = self.attempt(*arguments, **members)
        assert "error" not in result, result["error"]
        return result

    def prompt(self, source, messages, **members):
        return self.ask(source, messages, **members)["prompt"]

    def read(self, source, text, **members):
        return self.ask(source, answers=[text], **members)["answers"][0]


@contextmanager
def driving():
    command = [BUILD / "tests" / "e2e" / "calls_driver", chat_model()]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        yield Driver(process)
    assert process.returncode == 0


def calls_of(answer):
    return [(name, json.loads(arguments)) for name, arguments in answer["calls"]]
