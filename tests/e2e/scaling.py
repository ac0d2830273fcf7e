"""Time the GGUF reader, the tokenizers and templates on a usual input, and on ten times as much.

scripts/scaling
"""

import itertools
import json
import os
import random
import resource
import string
import subprocess
import tempfile
from pathlib import Path

import make_model
from models import model_file
from programs import BUILD, SHOAL
from tooling import markdown_table

N_RUNS = 3
TEMPLATE = (
    "{% set ns = namespace(last=0) %}{% for m in messages[::-1] %}{% if m.role == 'user' %}"
    "{% set ns.last = loop.index %}{% endif %}{% endfor %}{% for m in messages %}"
    "<s>{{ m.role }}\n{{ m.content.split('</think>')[-1]|trim }}"
    "{{ m.tool_calls|tojson if messages[loop.index0 - 1].role != m.role }}</s>{% endfor %}"
)


def vocabulary(kind, n_tokens):
    """Every string of letters, the shortest first; so merges go on for as long as they can."""
    lengths = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(2))
    words = list(map("".join, itertools.islice(itertools.chain.from_iterable(lengths), n_tokens)))
    keys = make_model.vocabulary(400)
    keys["tokenizer.ggml.tokens"] += words
    keys["tokenizer.ggml.token_type"] += [1] * n_tokens
    keys["tokenizer.ggml.scores"] += [-float(index) for index in range(n_tokens)]
    if kind == "BPE":
        keys |= {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2"}
        keys["tokenizer.ggml.merges"] = [f"{word[:-1]} {word[-1]}" for word in words]
    return model_file(make_model.Model({"general.architecture": "llama"} | keys, {}, 1))


def letters(size, alphabet=string.ascii_lowercase + "    \n,7"):
    return "".join(random.Random(1).choices(alphabet, k=size))


def reading(n_keys, n_tensors):
    keys = {"general.architecture": "none"} | {f"key.{index}": index for index in range(n_keys)}
    tensors = {f"blk.{index}.weight": make_model.Tensor((8,)) for index in range(n_tensors)}
    return [SHOAL, "inspect", model_file(make_model.Model(keys, tensors, 1)), "--json"], ""


def tokenizing(kind, n_tokens, text):
    return [SHOAL, "tokenize", "-m", vocabulary(kind, n_tokens), "--stdin", "--ids"], text


def rendering(source, n_messages):
    roles = itertools.islice(itertools.cycle(["user", "assistant"]), n_messages)
    messages = [{"role": role, "content": letters(500), "tool_calls": [{"a": 1}]} for role in roles]
    job = {"source": source.encode().hex(), "messages": messages}
    return [BUILD / "tests/e2e/template_driver", vocabulary("BPE", 1000)], json.dumps(job)


CASES = {"GGUF, 5,000 keys and 5,000 tensors": lambda n: reading(5000 * n, 5000 * n)}
for name in ("BPE", "SentencePiece"):
    CASES |= {
        f"{name}, a vocabulary of 150,000": lambda n, k=name: tokenizing(k, 150_000 * n, "a"),
        f"{name}, 500 kB of words": lambda n, k=name: tokenizing(k, 1000, letters(500_000 * n)),
        f"{name}, 500 kB of one word": lambda n, k=name: tokenizing(
            k, 1000, letters(500_000 * n, "ab")
        ),
        f"{name}, 500 kB of blanks": lambda n, k=name: tokenizing(k, 1000, " " * 500_000 * n),
    }
CASES["a template, 1,000 messages"] = lambda n: rendering(TEMPLATE, 1000 * n)
CASES["a template of 30 kB"] = lambda n: rendering(TEMPLATE * (30_000 * n // len(TEMPLATE)), 2)


def cost(command, text):
    """The least processor time and peak memory of a few runs."""
    with tempfile.TemporaryDirectory() as folder:
        report, runs = Path(folder) / "report", []
        for _ in range(N_RUNS):
            timed = ["time", "-f", "%M", "-o", report, *command]
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
            done = subprocess.run(timed, input=text.encode(), capture_output=True, env=env)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            assert done.returncode == 0 and not done.stdout.startswith(b'{"error"'), done
            runs.append((sum(after[:2]) - sum(before[:2]), int(report.read_text()) / 1024))
    return [min(figures) for figures in zip(*runs, strict=True)]


def main():
    lines = []
    for name, make in CASES.items():
        costs = [cost(*make(factor)) for factor in (1, 10)]
        lines.append([name, *(f"{seconds:.2f} s, {size:.0f} MiB" for seconds, size in costs)])
    print(markdown_table(["input", "that", "ten times that"], lines))


if __name__ == "__main__":
    main()
