"""Keys, limits, the check of the host, pauses and failures, in each API's own shape."""

import http.client
import json
from contextlib import ExitStack

from anthropic.types import ErrorResponse
from apis import api_server, named_events, strictly
from openai.types import ErrorObject
from openai.types.responses import ResponseFailedEvent, ResponseInProgressEvent
from pydantic import TypeAdapter
from serving import HELLO, serving
from workers import DEADLINE_S, freeze

BODY = {"messages": HELLO, "input": "a", "input_prefix": "a", "input_suffix": "b"}
POSTS = ["/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/v1/responses/input_tokens"]
POSTS += [f"/api/{name}" for name in ("chat", "generate", "embed", "embeddings", "show", "pull")]
POSTS += ["/infill"]
ROUTES = dict.fromkeys(POSTS, BODY) | dict.fromkeys(["/api/tags", "/api/ps", "/api/version"])


def message_of(path, reply, status):
    assert reply.status == status, (path, reply.content)
    if path.startswith("/v1/messages"):
        error = strictly(TypeAdapter(ErrorResponse), reply.json).error
        kinds = {401: "authentication_error", 403: "permission_error"}
        assert error.type == kinds.get(status, "invalid_request_error")
        return error.message
    if path.startswith("/v1/responses"):
        return strictly(TypeAdapter(ErrorObject), reply.json["error"]).message
    return reply.json["error"] if path.startswith("/api/") else reply.json["error"]["message"]


def test_every_route_needs_the_key_and_keys_share_no_cache():
    with api_server("--api-key", "alpha,beta") as server:
        for path, body in ROUTES.items():
            wrong = server.request(path, body, headers={"X-Api-Key": "gamma"})
            assert message_of(path, wrong, 401) == "the API key is missing or wrong"
            for header in ({"X-Api-Key": "alpha"}, {"Authorization": "Bearer alpha"}):
                assert server.request(path, body, headers=header).status in (200, 501), path

        def n_cached(key):
            reply = server.request("/v1/messages", BODY, headers={"X-Api-Key": key})
            return reply.json["usage"]["cache_read_input_tokens"]

        assert n_cached("alpha") > n_cached("beta") == 0


def test_every_route_checks_the_host_the_origin_and_the_size():
    with api_server("--max-body", "1K") as server:
        for path, body in ROUTES.items():
            rebound = server.request(path, body, headers={"Host": "other.example"})
            assert "--allow-host" in message_of(path, rebound, 403)
        for path in POSTS:
            foreign = server.request(path, BODY, headers={"Origin": "http://other.example"})
            assert "--cors-origins" in message_of(path, foreign, 403)
            assert "--max-body" in message_of(path, server.request(path, {"a": "a" * 1024}), 413)


def test_a_stream_shows_life_while_it_waits_and_ends_with_its_own_error():
    paths = ("/v1/messages", "/v1/responses", "/api/chat")
    with serving(None, "--rpc-timeout", 600, "--stop-timeout", 600) as server, ExitStack() as stack:
        freeze(server.workers[0].process)
        streams = []
        for path in paths:
            sock = stack.enter_context(server.send(path, BODY | {"stream": True}))
            streams.append(stack.enter_context(http.client.HTTPResponse(sock)))
            streams[-1].begin()
        # The events that open each, and its first sign of life.
        starts = [
            b"".join(stream.readline() for _ in range(n_lines))
            for stream, n_lines in zip(streams, (6, 9, 1), strict=True)
        ]
        server.process.terminate()
        server.wait_for_log("stopping once")
        server.workers[0].kill()
        messages, responses, lines = (a + b.read() for a, b in zip(starts, streams, strict=True))
        assert server.process.wait(DEADLINE_S) == 0

    _, ping, *_, failure = named_events(messages)
    error = strictly(TypeAdapter(ErrorResponse), failure).error
    assert (ping, error.type) == ({"type": "ping"}, "overloaded_error")
    _, _, sign, *_, failure = named_events(responses)
    assert strictly(TypeAdapter(ResponseInProgressEvent), sign).sequence_number == 2
    assert (
        strictly(TypeAdapter(ResponseFailedEvent), failure).response.error.message == error.message
    )
    sign, *_, failure = map(json.loads, lines.splitlines())
    assert (sign["message"]["content"], sign["done"]) == ("", False)
    assert failure == {"error": error.message}
