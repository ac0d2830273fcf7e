"""A model's file is written to while it is served: the answer is the old one, or an error."""

import os
import shutil

import pytest
from models import tiny_model
from serving import Server, serving
from workers import wait_until

ASK = {"prompt": "Hello", "temperature": 0, "n_predict": 8, "cache_prompt": False}


def copy_over(path):
    shutil.copyfile(tiny_model(seed=2), path)


def copy_over_keeping_the_time(path):
    before = path.stat()
    copy_over(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_short(path):
    os.truncate(path, 0)


def rename_onto(path):
    shutil.copy(tiny_model(seed=2), path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


@pytest.fixture
def path(tmp_path):
    shutil.copy(tiny_model(), tmp_path / "m.gguf")
    return tmp_path / "m.gguf"


@pytest.mark.parametrize("change", [copy_over, copy_over_keeping_the_time, cut_short])
def test_a_file_that_is_written_to_gives_an_error(path, change):
    with Server(path) as server:
        tokens = server.json("/tokenize", {"content": "Hello"})
        server.json("/completion", ASK)
        change(path)
        for _ in range(2):
            assert "m.gguf: the model's file changed" in server.refusal("/completion", ASK, 503)
        assert server.json("/tokenize", {"content": "Hello"}) == tokens
        wait_until(lambda: server.request("/health").status == 503)


@pytest.mark.parametrize("change", [rename_onto, os.unlink, lambda path: path.chmod(0o400)])
def test_a_file_that_keeps_its_contents_is_still_served(path, change):
    with Server(path) as server:
        before = server.json("/completion", ASK)["content"]
        change(path)
        assert server.json("/completion", ASK)["content"] == before


def test_a_recovery_takes_no_weights_from_a_changed_file(path):
    with serving(path) as server:
        server.json("/completion", ASK)
        copy_over(path)
        server.workers[0].process.kill()
        assert "the model's file changed" in server.refusal("/completion", ASK, 503)
