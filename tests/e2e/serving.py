"""`shoal serve` on a free loopback port, with the official client and with plain HTTP."""

import http.client
import json
import socket
from contextlib import closing, contextmanager
from functools import cached_property
from typing import NamedTuple

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from programs import SHOAL
from scripted import chat_model
from workers import DEADLINE_S, Worker, rpc_list, wait_until, workers

HELLO = [{"role": "user", "content": "Hello"}]
CHINESE = [
    {"role": "system", "content": "请用中文回答。"},
    {"role": "user", "content": "天空为什么是蓝色的？🙂"},
]
ENDLESS = {"prompt": "Hello", "ignore_eos": True, "seed": 1}  # the context holds 32,768 tokens


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def events(self):
        """Of a stream. The mark at its end stays a string."""
        *parts, rest = self.content.decode().split("\n\n")
        assert rest == ""
        data = [part.removeprefix("data: ") for part in parts if part != ":"]
        return [text if text == "[DONE]" else json.loads(text) for text in data]


class Server(Worker):
    LEADING_WORDS = ("serve", "--port")

    def __init__(self, model, *flags, **options):
        super().__init__("-m", model, "-t", 1, *flags, program=SHOAL, **options)

    def wait_until_ready(self):
        self.wait_for_port()
        wait_until(lambda: self.request("/health").status == 200, self.log)
        return self

    def wait_for_port(self):
        super().wait_until_ready()

    @cached_property
    def client(self):
        """Making one takes longer than starting the server, and many tests need none."""
        return openai.OpenAI(
            base_url=f"{self.address}/v1",
            api_key="any",
            max_retries=0,
            timeout=DEADLINE_S,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_S)

    def request(self, path, body=None, *, method=None, headers=None):
        """A body that is a dict is sent as JSON."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with closing(self.connect()) as connection:
            connection.request(
                method or ("GET" if body is None else "POST"), path, data, headers or {}
            )
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def json(self, path, body=None):
        reply = self.request(path, body)
        assert reply.status == 200, reply.content
        return reply.json

    def refusal(self, path, body=None, status=400, **options):
        """Checks the error's shape, and returns its message."""
        reply = self.request(path, body, **options)
        assert reply.status == reply.json["error"]["code"] == status, reply.content
        assert reply.json["error"]["type"].endswith("_error")
        return reply.json["error"]["message"]

    def chat(self, messages=HELLO, extra=None, **options):
        create = self.client.chat.completions.create
        return create(model="any", messages=messages, extra_body=extra, **options)

    def streamed_chat(self, messages=HELLO, extra=None, **options):
        """The completion, as the client puts it together from the chunks."""
        state = ChatCompletionStreamState()
        for chunk in self.chat(messages, extra, stream=True, **options):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    def send(self, path, body):
        """A socket with a request on it, whose reply is left to the caller."""
        data = json.dumps(body).encode()
        sock = socket.create_connection(("127.0.0.1", self.port), DEADLINE_S)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
        sock.sendall(head.encode() + data)
        return sock

    def wait_for_load(self, n_running, n_queued):
        def load():
            report = self.json("/cluster")
            return report["n_running"], report["n_queued"]

        wait_until(lambda: load() == (n_running, n_queued), lambda: str(load()))

    def metric(self, name):
        lines = self.request("/metrics").content.decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))


def said(server, extra=None, **options):
    """Thinking, content, calls and the finish reason, the same in a stream and a whole answer."""
    results = []
    for ask in (server.chat, server.streamed_chat):
        (choice,) = ask(extra=extra, **{"seed": 1} | options).choices
        calls = choice.message.tool_calls or []
        assert len({call.id for call in calls}) == len(calls)
        thinking = getattr(choice.message, "reasoning_content", "")
        named = [(call.function.name, call.function.arguments) for call in calls]
        results.append((thinking, choice.message.content or "", named, choice.finish_reason))
    assert results[0] == results[1]
    return results[0]


def receive(sock):
    """The reply to what `Server.send` has sent."""
    with sock, http.client.HTTPResponse(sock) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


@contextmanager
def serving(model=None, *flags):
    """A server over two workers, which it has as `workers`. Of two layers, each gets one."""
    with (
        workers(2, "-t", 1) as cluster,
        Server(model or chat_model(), "--rpc", rpc_list(cluster), "-ts", "1,2", *flags) as server,
    ):
        server.workers = cluster
        yield server
