"""A long prompt's progress: in a stream, and on a terminal."""

import signal

import pytest
from models import tiny_model
from scripted import N_VOCAB, TEMPLATE, VOCABULARY, chat_model, on_terminal
from serving import Server

TEXT = "ab" * 300


@pytest.fixture(scope="module")
def server():
    with Server(chat_model(), "-c", 4096, "-ub", 128) as running:
        yield running


def stream(server, path, body):
    body = {"stream": True, "max_tokens": 3, "seed": 1, "ignore_eos": True} | body
    return [event for event in server.request(path, body).events if event != "[DONE]"]


@pytest.mark.parametrize("path", ["/completion", "/v1/completions", "/v1/chat/completions"])
def test_a_stream_reports_each_chunk_before_its_answer(server, path):
    def body(text):
        return {"prompt": text, "messages": [{"role": "user", "content": text}]}

    first = stream(server, path, body(path + TEXT))
    assert not any("prompt_progress" in event for event in first)
    events = stream(server, path, body(path + TEXT + TEXT) | {"return_progress": True})
    places = [i for i, event in enumerate(events) if "prompt_progress" in event]
    assert places == list(range(places[0], places[-1] + 1)) and places[0] <= 1
    reports = [events[i]["prompt_progress"] for i in places]
    timings = events[-1]["timings"]
    assert {(r["cache"], r["total"]) for r in reports} == {
        (timings["cache_n"], timings["cache_n"] + timings["prompt_n"])
    }
    done = [r["processed"] for r in reports]
    assert done == sorted(set(done)) and len(done) >= 5
    assert len(TEXT) < timings["cache_n"] <= done[0] and done[-1] == reports[0]["total"]


def test_a_terminal_shows_a_bar_while_a_long_prompt_is_read(tmp_path):
    metadata = VOCABULARY | {"llama.context_length": 1 << 17}
    model = tiny_model(mix="q8_0", vocab=N_VOCAB, template=TEMPLATE, metadata=metadata)
    (tmp_path / "prompt").write_text("ab" * 60000)
    with on_terminal("-m", model, "-f", tmp_path / "prompt", "-t", 1, status=130) as child:
        child.expect(r"reading \[[= ]+\] +\d+%  [1-9]\d* of 120004 tokens")
        child.kill(signal.SIGINT)
