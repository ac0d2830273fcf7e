"""Measure `shoal serve` beside llama-server, as their clients see them.

    scripts/compare-serve model.gguf --llama PATH/llama-server

Build llama.cpp for this machine's own processor, and run nothing else meanwhile.
"""

import argparse
import json
import os
import random
import statistics
import string
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from servers import ask, request, started
from tooling import BUILD, ToolError, markdown_table, positive

N_CLIENTS, PROMPT_TOKENS, ANSWER_TOKENS = 8, 16, 128
CHAT_TOKENS, QUESTION_TOKENS, INTRUDER_TOKENS = 2000, 32, 512
CHAT = "/v1/chat/completions"
# Random weights would write stray bytes, at which llama-server gives an answer up.
GOOD_TEXT = {"ignore_eos": True, "logit_bias": [[3 + byte, False] for byte in range(128, 256)]}


def text_of(port: int, n_tokens: int, seed: int) -> str:
    """Random letters, about that many tokens of them."""
    letters = "".join(random.Random(seed).choices(string.ascii_lowercase, k=8 * n_tokens))
    n_all = len(ask(port, "/tokenize", {"content": letters})["tokens"])
    return letters[: len(letters) * n_tokens // n_all]


def total_rate(port: int, n_clients: int) -> float:
    """Generated tokens a second, from the first request to the last reply."""
    prompts = [text_of(port, PROMPT_TOKENS, n_clients + seed) for seed in range(n_clients)]

    def complete(prompt: str) -> int:
        body = {"prompt": prompt, "max_tokens": ANSWER_TOKENS, "stream": True} | GOOD_TEXT
        with request(port, "/v1/completions", body) as response:
            last = [line for line in response if line.startswith(b"data: {")][-1]
        if b'"usage"' not in last:
            raise ToolError(f"a stream ended with {last.decode()}")
        return int(json.loads(last.removeprefix(b"data: "))["usage"]["completion_tokens"])

    start = time.monotonic()
    with ThreadPoolExecutor(n_clients) as pool:
        return sum(pool.map(complete, prompts)) / (time.monotonic() - start)


def first_token_seconds(port: int, messages: list[dict[str, str]]) -> float:
    start = time.monotonic()
    ask(port, CHAT, {"messages": messages, "max_tokens": 1} | GOOD_TEXT)
    return time.monotonic() - start


def two_turns(port: int) -> tuple[float, float]:
    """The second turn has an answer that the model never wrote, so it computes that too."""
    messages = [{"role": "user", "content": text_of(port, CHAT_TOKENS, 100)}]
    first = first_token_seconds(port, messages)
    for seed, role in enumerate(("assistant", "user"), 101):
        messages.append({"role": role, "content": text_of(port, QUESTION_TOKENS, seed)})
    return first, first_token_seconds(port, messages)


def longest_pause(port: int) -> float:
    """In one stream, while another client's prompt is read."""
    intruder = {"prompt": text_of(port, INTRUDER_TOKENS, 200), "n_predict": 1} | GOOD_TEXT
    body = {"prompt": "a", "n_predict": 1000, "stream": True} | GOOD_TEXT
    with request(port, "/completion", body) as response, ThreadPoolExecutor(1) as pool:
        response.readline()
        times, other = [time.monotonic()], pool.submit(ask, port, "/completion", intruder)
        while not other.done() and (line := response.readline()):
            times += [time.monotonic()] * line.startswith(b"data: ")
        other.result()
    return max(later - earlier for earlier, later in pairwise([*times, time.monotonic()]))


def measure(command: list[str | Path | int]) -> dict[str, float]:
    with started(command) as port:
        ask(port, "/completion", {"prompt": "a", "n_predict": 4} | GOOD_TEXT)
        one, many = total_rate(port, 1), total_rate(port, N_CLIENTS)
        pause = longest_pause(port)
        first, second = two_turns(port)
    return {
        "1 client, t/s": one,
        f"{N_CLIENTS} clients, total t/s": many,
        f"longest pause beside a prompt of {INTRUDER_TOKENS}, s": pause,
        f"first turn of {CHAT_TOKENS:,} tokens, s": first,
        "follow-up turn, s": second,
        "follow-up over first": second / first,
    }


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def compare(args: argparse.Namespace) -> str:
    programs: dict[str, list[str | Path]] = {"Shoal": [args.shoal.resolve(), "serve"]}
    if args.llama:
        programs["llama-server"] = [args.llama.resolve(), "--kv-unified", *args.llama_flags.split()]
    flags = ["-m", args.model, "-t", args.threads, "-np", N_CLIENTS, "-c", 8192]
    results: dict[str, list[dict[str, float]]] = {name: [] for name in programs}
    for number in range(args.rounds):
        for name in list(programs)[:: -1 if number % 2 else 1]:
            results[name].append(measure([*programs[name], *flags]))
            print(f"round {number + 1}, {name}: {results[name][-1]}", file=sys.stderr)
    lines = []
    for what in results["Shoal"][0]:
        columns = [[figures[what] for figures in rounds] for rounds in results.values()]
        if args.llama:
            columns.append([ours / theirs for ours, theirs in zip(*columns, strict=True)])
        lines.append([what, *map(summary, columns)])
    return markdown_table(["measure", *programs, *["ratio"] * bool(args.llama)], lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        "scripts/compare-serve",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("model", type=Path)
    add("--llama", type=Path, metavar="PATH", help="llama-server")
    add(
        "--llama-flags",
        default="",
        metavar="FLAGS",
        help="more of them, as in --llama-flags='-fa off'",
    )
    add("--shoal", type=Path, metavar="PATH", default=BUILD / "master" / "shoal")
    add("--threads", type=positive, default=os.cpu_count(), metavar="N", help="default: all")
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    try:
        print(compare(parser.parse_args()))
    except (ToolError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
