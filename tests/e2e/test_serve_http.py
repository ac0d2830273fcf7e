"""Bodies, headers, limits and other matters of HTTP."""

import json
import signal
import socket
from contextlib import ExitStack, closing

import pytest
from programs import shoal
from scripted import chat_model
from serving import ENDLESS, Server, receive, serving
from workers import DEADLINE_S, freeze, wait_until

SHORT = {"prompt": "a", "n_predict": 1}


@pytest.fixture(scope="module")
def server():
    with Server(chat_model(), "--max-body", "64K") as started:
        yield started


def test_it_listens_on_loopback_unless_told(server):
    assert server.address == f"http://127.0.0.1:{server.port}"
    assert "anyone" not in server.log()


def test_a_port_that_is_taken(server):
    log = shoal("serve", "-m", chat_model(), "--port", server.port, status=1).stderr
    assert f"cannot listen on 127.0.0.1:{server.port}" in log
    assert "choose another --port" in log


def test_a_missing_model_ends_it(tmp_path):
    assert (
        "absent.gguf"
        in shoal("serve", "-m", tmp_path / "absent.gguf", "--port", 0, status=1).stderr
    )


def test_wrong_paths_and_methods(server):
    assert "nothing at /v2/x" in server.refusal("/v2/x", status=404)
    assert server.refusal("/%ff/../style.css", status=404)
    assert "only POST" in server.refusal("/completion", status=405)
    assert "only GET" in server.refusal("/health", SHORT, 405)
    assert server.request("/health", method="HEAD")[::2] == (200, b"")
    assert "--embeddings" in server.refusal("/v1/embeddings", {"input": "a"}, 501)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"prompt": "a",\n}', "line 2, column 1"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b"[" * 60000, "depth"),
        (b'"a"', "must be a JSON object"),
    ],
    ids=["empty", "comma", "encoding", "deep", "string"],
)
def test_a_malformed_body(server, body, cause):
    assert cause in server.refusal("/completion", body)


def test_a_body_as_an_editor_saved_it(server):
    text = json.dumps(SHORT | {"prompt": "水"}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        assert server.json("/completion", text.encode(encoding))["tokens_evaluated"] == 4


def test_a_number_beyond_64_bits(server):
    digits = f'\\" {2**64}'
    body = SHORT | {"prompt": digits, "json_schema": {"type": "integer", "maximum": 2**64 - 1}}
    assert server.json("/completion", body)["tokens_evaluated"] == len(digits) + 1


@pytest.mark.parametrize(
    ("escaped", "text"),
    [
        (r"hi \ud83d", "hi \ufffd"),
        (r"\uDE00\uD83D\uD83D\uDE00\ud83d\u0041\ud83d\n", "\ufffd\ufffd😀\ufffdA\ufffd\n"),
        (r"\\ud83d \"\ude00", '\\ud83d "\ufffd'),
    ],
)
def test_half_of_a_surrogate_pair_is_replaced(server, escaped, text):
    body = f'{{"content": "{escaped}", "\\udead": [{2**64}]}}'.encode()
    assert server.json("/tokenize", body) == server.json("/tokenize", {"content": text})


@pytest.mark.parametrize(
    "cookies", ["a=" + "x" * 16384, "a=b; " * 3300, "a=" + "x" * 50000], ids=["one", "many", "huge"]
)
def test_other_apps_cookies_do_not_get_in_the_way(server, cookies):
    assert server.request("/", headers={"Cookie": cookies}).status == 200
    assert server.request("/completion", SHORT, headers={"Cookie": cookies}).json["stop"]


def test_headers_far_above_that_get_a_whole_refusal(server):
    for size in (1 << 16, 100_000):
        headers = {"Cookie": "a=" + "x" * size}
        assert "cookies" in server.refusal("/completion", SHORT, 431, headers=headers)
    for size in (1 << 17, 200_000, 10_000_000):
        reply = server.request("/", headers={"Cookie": "a=" + "x" * size})
        assert reply.status == 431
        assert b"HTTP/1.1" not in reply.content


def test_a_body_that_is_too_large(server):
    body = json.dumps(SHORT | {"padding": "a" * 3_000_000}).encode()
    assert "64.0 KiB (--max-body)" in server.refusal("/completion", body, 413)
    assert server.refusal("/completion", iter([body[:50000], body[50000:]]), 413)
    promise = {"Content-Length": str(1 << 40)}
    assert server.refusal("/completion", b"", 413, headers=promise)


def test_bodies_that_arrive_at_once_are_bounded(server):
    head = b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 65536\r\n\r\n"
    body = {"content": "a" * 1000}
    with ExitStack() as stack:
        for _ in range(16):
            sock = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            sock.sendall(head + b" " * 65535)
        wait_until(lambda: server.request("/tokenize", body).status == 503)
    wait_until(lambda: server.request("/tokenize", body).status == 200)


def test_connections_are_bounded():
    with Server(chat_model(), "-np", 1, "--max-queue", 1) as server, ExitStack() as stack:
        for _ in range(270):
            sock = socket.create_connection(("127.0.0.1", server.port), DEADLINE_S)
            stack.enter_context(sock)
        assert sock.recv(1) == b""


def test_a_connection_is_used_again_after_streams_and_errors(server):
    with closing(server.connect()) as connection:
        sockets = set()
        for body, status in [(SHORT | {"stream": True}, 200), ({}, 400), (SHORT, 200)]:
            connection.request("POST", "/completion", json.dumps(body))
            sockets.add(connection.sock)
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (status, True)
        assert len(sockets) == 1


def test_an_idle_connection_is_closed_but_not_one_that_waits_for_the_model():
    with serving(None, "--timeout", 3, "--rpc-timeout", 600) as server:
        freeze(server.workers[0].process)
        waiting = [
            server.send("/completion", ENDLESS | {"n_predict": 3, "stream": s})
            for s in (False, True)
        ]
        for start in (
            b"",
            b"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{",
        ):
            with socket.create_connection(("127.0.0.1", server.port), DEADLINE_S) as idle:
                idle.sendall(start)
                assert idle.recv(1) == b""
        server.workers[0].process.send_signal(signal.SIGCONT)
        assert receive(waiting[0]).json["stop"]
        assert receive(waiting[1]).events[-1]["stop"]
