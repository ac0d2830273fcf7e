"""Send a server over two workers mixed requests from many clients, and kill a worker midway.

    scripts/storm [--requests 2000] [--clients 64]

Every answer must be the one that a server on one machine gave to that request alone.
"""

import argparse
import json
import random
import socket
import struct
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from scripted import chat_model
from serving import ENDLESS, Server, serving
from soak import n_descriptors, status_of
from workers import wait_until

N_QUESTIONS = 96
ALLOWED_GROWTH_KB = 4096  # malloc's arenas move by less
SCHEMA = {
    "properties": {"a": {"enum": ["是", "no"]}, "b": {"type": "string", "maxLength": 6}},
    "required": ["a", "b"],
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
MALFORMED = [
    b"",
    b"{",
    b"[]",
    b'{"messages": "\xff"}',
    b'{"messages": [{"role": 1}]}',
    b"[" * 5000,
    b'{"messages": [{"role": "user", "content": "a"}], "json_schema": {"type": "fish"}}',
    json.dumps({"messages": [{"role": "user", "content": "a" * 3000}]}).encode(),
]
UNSTEADY = {"id", "created", "timings", "tokens_cached", "prompt_tokens_details"}


def question(number):
    chance = random.Random(number)
    text = "共同的开头。" * chance.choice([0, 4, 12]) + f"{number} " * chance.randint(1, 30)
    sampling = {
        "seed": number,
        "max_tokens": chance.randint(1, 48),
        "stream": chance.random() < 0.5,
    }
    chat = sampling | {"messages": [{"role": "user", "content": text}]}
    kinds = [
        ("/v1/chat/completions", chat | {"n": 2, "stop": ["w4", "e"]}),
        ("/v1/chat/completions", chat | {"logprobs": True, "top_logprobs": 2}),
        ("/v1/chat/completions", chat | {"json_schema": SCHEMA}),
        ("/v1/chat/completions", chat | {"tools": [TOOL], "tool_choice": "required"}),
        ("/v1/completions", sampling | {"prompt": text, "repeat_penalty": 1.3}),
        ("/completion", sampling | {"prompt": text, "top_k": 0}),
        ("/v1/embeddings", {"input": [text, "two"], "encoding_format": "base64"}),
        ("/tokenize", {"content": text}),
    ]
    return kinds[number % len(kinds)]


def steady(value):
    """Without what depends on the time or the cache."""
    if isinstance(value, dict):
        return {key: steady(item) for key, item in value.items() if key not in UNSTEADY}
    return [steady(item) for item in value] if isinstance(value, list) else value


def ask(server, number):
    path, body = question(number)
    reply = server.request(path, body)
    assert reply.status == 200, reply.content
    if not body.get("stream"):
        return steady(reply.json)
    *events, last = steady(reply.events)
    if path == "/v1/chat/completions":  # choices take turns as they come
        events.sort(key=lambda event: event["choices"][0]["index"])
    return events, last


def leave(server, chance):
    with server.send("/completion", ENDLESS | {"stream": True}) as sock:
        for _ in range(chance.choice([0, 1, 4])):
            sock.recv(200)
        if chance.random() < 0.5:  # a reset in place of an orderly end
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def send_one(server, expected, index):
    chance = random.Random(index)
    kind = chance.choices(["right", "left", "broken off", "refused"], [75, 10, 5, 10])[0]
    if kind == "right":
        number = chance.randrange(len(expected))
        assert ask(server, number) == expected[number], f"question {number} got another answer"
    elif kind == "left":
        leave(server, chance)
    elif kind == "refused":
        server.refusal("/v1/chat/completions", chance.choice(MALFORMED))
    else:
        with socket.create_connection(("127.0.0.1", server.port)) as sock:
            head = b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n"
            sock.sendall(head + b"{")
    return kind


def run(n_requests, n_clients):
    """Counts the outcomes, and samples the server's resident kB after each tenth of them."""
    flags = ["-c", 2048, "--pooling", "mean"]
    with Server(chat_model(), *flags, "-np", 1) as server:
        expected = [ask(server, number) for number in range(min(N_QUESTIONS, n_requests // 5))]
    outcomes, resident, lock = Counter(), [], threading.Lock()
    with serving(None, *flags) as server, ThreadPoolExecutor(n_clients) as pool:
        at_rest = n_descriptors(server)

        def send_and_count(index):
            kind = send_one(server, expected, index)
            with lock:
                outcomes[kind] += 1
                if outcomes.total() == n_requests // 2:
                    server.workers[0].kill()
                if outcomes.total() % (n_requests // 10) == 0:
                    resident.append(status_of(server, "VmRSS"))

        list(pool.map(send_and_count, range(n_requests)))
        server.wait_for_load(0, 0)
        assert server.metric("shoal_recoveries_total") >= 1
        assert server.metric('shoal_requests_total{outcome="failed"}') == 0
        wait_until(lambda: n_descriptors(server) <= at_rest)
    return outcomes, resident


def main():
    parser = argparse.ArgumentParser(
        "scripts/storm", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--requests", type=int, default=2000, metavar="N", help="default: 2000")
    parser.add_argument("--clients", type=int, default=64, metavar="N", help="default: 64")
    args = parser.parse_args()
    outcomes, resident = run(max(args.requests, 100), min(max(args.clients, 1), 128))
    print(", ".join(f"{count} {kind}" for kind, count in outcomes.most_common()))
    print("resident kB after each tenth:", *resident)
    if resident[-1] - resident[1] > ALLOWED_GROWTH_KB:
        raise SystemExit("error: the server has grown")


if __name__ == "__main__":
    main()
