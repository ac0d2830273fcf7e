"""What a server shows of its work: the log, the counts of replies, and /slots."""

import json
import re
import socket
import stat
from contextlib import closing, contextmanager

import pytest
from programs import shoal
from scripted import chat_model
from serving import ENDLESS, HELLO, Server
from workers import DEADLINE_S, wait_until

ALICE, BOB = {"Authorization": "Bearer key-of-alice"}, {"X-Api-Key": "key-of-bob"}
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4}"
ASK = {"prompt": "a confidential text " * 4, "n_predict": 5, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "server.log"
    flags = ("--api-key", "key-of-alice,key-of-bob", "-np", 2, "--embeddings", "-a", "my model")
    with Server(chat_model(), *flags, "--log-file", path) as started:
        started.log_path = path
        yield started


@contextmanager
def logged(server, route):
    """A dict that gets the status and the fields of the route's next line."""
    pattern = rf"^{TIME} 127\.0\.0\.1 \w+ {re.escape(route)} (\d+) \d+\.\d+s(.*)\n"
    start, fields = len(server.log()), {}
    yield fields
    line = wait_until(lambda: re.search(pattern, server.log()[start:], re.MULTILINE), server.log)
    fields |= {"status": line[1]} | dict(field.split("=") for field in line[2].split())


@contextmanager
def running(server, key, body=ENDLESS):
    def n_busy():
        return sum(slot["is_processing"] for slot in server.request("/slots", headers=key).json)

    n_before = n_busy()
    with closing(server.connect()) as connection:
        connection.request("POST", "/completion", json.dumps(body), key)
        wait_until(lambda: n_busy() == n_before + 1)
        yield
    wait_until(lambda: n_busy() == n_before)


def metric(server, name):
    text = server.request("/metrics", headers=ALICE).content.decode()
    return sum(float(line.split()[-1]) for line in text.splitlines() if line.startswith(f"{name} "))


def test_a_line_has_the_counts_and_speeds_of_its_reply_and_no_secret(server):
    for _ in range(2):
        with logged(server, "/completion") as line:
            timings = server.request("/completion?key=in-the-query", ASK, headers=ALICE).json[
                "timings"
            ]
        assert (line["status"], line["model"]) == ("200", "my%20model")
        counts = timings["prompt_n"] + timings["cache_n"], timings["cache_n"], 5
        assert tuple(int(line[name]) for name in ("prompt", "cached", "answer")) == counts
        assert float(line["prompt_t/s"]) == pytest.approx(timings["prompt_per_second"], abs=0.1)
        assert float(line["answer_t/s"]) == pytest.approx(timings["predicted_per_second"], abs=0.1)
    assert timings["cache_n"] > 0

    chat = {"messages": HELLO, "stream": True, "n": 2, "max_tokens": 3, "ignore_eos": True}
    with logged(server, "/v1/chat/completions") as line:
        server.request("/v1/chat/completions", chat, headers=BOB)
    assert line["answer"] == "6"
    with logged(server, "/v1/embeddings") as line:
        usage = server.request("/v1/embeddings", {"input": ["ab", "cde"]}, headers=BOB).json[
            "usage"
        ]
    assert (int(line["prompt"]), line["answer"]) == (usage["prompt_tokens"], "0")
    assert not re.search("confidential|key-of|in-the-query", server.log())


def test_refusals_and_clients_that_leave_are_logged_and_counted(server):
    def count(route, status):
        return metric(server, f'shoal_http_replies_total{{route="{route}",status="{status}"}}')

    for route, key, status in (
        ("/completion", {}, 401),
        ("/completion", BOB, 400),
        ("/x", {}, 404),
    ):
        label = "unknown" if status == 404 else route
        before = count(label, status)
        with logged(server, route) as line:
            server.refusal(route, {"prompt": 1.5}, status, headers=key)
        assert (line["status"], count(label, status)) == (str(status), before + 1)
    for streams, status in ((False, "499"), (True, "200")):
        with (
            logged(server, "/completion") as line,
            running(server, BOB, ENDLESS | {"stream": streams}),
        ):
            pass
        assert (line["status"], line["outcome"]) == (status, "abandoned")
    assert count("/completion", 499) == 1


def test_the_metrics_show_the_use_of_the_pool(server):
    def use():
        return [metric(server, f"shoal_kv_{name}_tokens") for name in ("running", "held", "pool")]

    wait_until(lambda: use()[0] == 0)
    _, held, pool = use()
    assert pool >= 32768
    server.request("/completion", {"prompt": [40] * 630, "n_predict": 1}, headers=ALICE)
    wait_until(lambda: use()[0] == 0)
    assert held < 640 <= use()[1] <= held + 640  # an older conversation may have given way
    with running(server, ALICE, ENDLESS | {"prompt": [41] * 630}):
        wait_until(lambda: use()[0] >= 640)
        assert 640 <= round(pool * metric(server, "llamacpp:kv_cache_usage_ratio")) < pool


def test_a_path_cannot_forge_a_line_or_steer_a_terminal(server):
    with socket.create_connection(("127.0.0.1", server.port), DEADLINE_S) as sock:
        sock.sendall(b"G\x1bT /a%0Aerror:%20%1B[2J%C2%9B%25 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        server.wait_for_log(re.escape(" G%1BT /a%0Aerror:%20%1B[2J%C2%9B%25 404 "))
    assert "\x1b" not in server.log()


def test_the_file_is_private_and_has_every_line_but_those_of_polls(server):
    for path in ("/", "/app.js", "/health", "/metrics", "/cluster", "/slots", "/models"):
        server.request(path, headers=ALICE)
    with logged(server, "/props"):
        server.request("/props", headers=ALICE)
    assert not re.search(r"GET /(|app.js|health|metrics|cluster|slots|models) ", server.log())
    assert stat.S_IMODE(server.log_path.stat().st_mode) == 0o600
    wait_until(lambda: " /props " in server.log_path.read_text())
    lines = server.log_path.read_text().splitlines()
    assert all(re.match(TIME, line) for line in lines)
    untimed = [re.sub(f"^{TIME} ", "", line) for line in server.log().splitlines()]
    assert [line.partition(" ")[2] for line in lines] == untimed


def test_flags_make_the_log_longer_or_shorter(tmp_path):
    path = tmp_path / "log"
    path.write_text("earlier\n")
    with Server(chat_model(), "-v", "--log-file", path, "--no-slots") as verbose:
        verbose.wait_for_log("GET /health 200")
        assert "--no-slots" in verbose.refusal("/slots", status=501)
    shoal("serve", "-m", tmp_path / "absent.gguf", "--port", 0, "--log-file", path, status=1)
    assert re.fullmatch(
        r"earlier\n.*GET /health 200.* error: [^\n]*absent.gguf[^\n]*\n",
        path.read_text(),
        re.DOTALL,
    )
    assert (
        "--log-file: cannot write"
        in shoal("serve", "-m", "a", "--log-file", tmp_path, status=1).stderr
    )
    with Server(chat_model(), "--log-disable") as quiet:
        quiet.json("/completion", ASK)
        assert "stays loaded" in quiet.refusal("/models/unload", {"model": "any"})
        quiet.process.terminate()
        quiet.process.wait(DEADLINE_S)
        assert quiet.log() == f"listening on {quiet.address}\n"


def test_slots_show_a_key_only_its_own_requests(server):
    def slots(key):
        return server.request("/slots", headers=key).json

    free = [{"id": i, "n_ctx": 32768, "is_processing": False} for i in range(2)]
    assert slots(ALICE) == free
    with running(server, ALICE, ENDLESS | {"n_predict": 30000, "temperature": 0.5}):
        wait_until(lambda: slots(ALICE)[0]["next_token"]["n_decoded"] > 0)
        own, other = slots(ALICE)
        assert (own["params"]["temperature"], own["params"]["stream"], other) == (
            0.5,
            False,
            free[1],
        )
        assert own["next_token"]["n_decoded"] + own["next_token"]["n_remain"] == 30000
        assert "Hello" not in json.dumps(own)
        assert slots(BOB) == [free[0] | {"is_processing": True}, free[1]]
        assert server.request("/slots?fail_on_no_slot=1", headers=BOB).status == 200
        with running(server, BOB):
            server.refusal("/slots?fail_on_no_slot=1", status=503, headers=BOB)
    server.refusal("/slots", status=401)
    for action, body in (("save", {"filename": "a"}), ("erase", b"")):
        assert "--slot-save-path" in server.refusal(
            f"/slots/0?action={action}", body, 501, headers=BOB
        )
