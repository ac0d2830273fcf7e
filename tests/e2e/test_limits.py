"""Past a limit, the refusal names it, and comes within a cap on memory and processor time."""

import struct

import make_model
import pytest
from models import tiny_model
from programs import SANITIZER, shoal
from scripted import chat_model
from test_jinja_limits import RUNAWAYS

# A sanitizer reserves terabytes of addresses, and is many times slower.
CAPPED = () if SANITIZER else ("prlimit", f"--as={2 << 30}", "--cpu=20")
U32, STRING, ARRAY = 4, 8, 9


def refusal(*arguments):
    env = {"OPENBLAS_NUM_THREADS": "1"}  # each of its threads reserves addresses too
    return shoal(*arguments, status=1, prefix=CAPPED, env=env).stderr


def header(n_tensors, n_keys):
    return b"GGUF" + struct.pack("<IQQ", 3, n_tensors, n_keys)


def entry(*fields):
    return header(0, 1) + struct.pack("<Q", 1) + b"k" + b"".join(fields)


FILES = {
    "keys": (header(0, 2**16 + 1), "65536"),
    "tensors": (header(2**20 + 1, 0), "1048576"),
    "a key": (header(0, 1) + struct.pack("<Q", 2**16), "65535"),
    "a string": (entry(struct.pack("<IQ", STRING, 2**62)), "cut short"),
    "numbers": (entry(struct.pack("<IIQ", ARRAY, U32, 2**62)), "cut short"),
    "strings": (entry(struct.pack("<IIQ", ARRAY, STRING, 2**40)), "cut short"),
    "nesting": (entry(struct.pack("<I", ARRAY), struct.pack("<IQ", ARRAY, 1) * 99999), "of arrays"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_claims_too_much(name, tmp_path):
    start, cause = FILES[name]
    with (tmp_path / "model.gguf").open("wb") as file:
        file.write(start)
        file.truncate(1 << 28)
    assert cause in refusal("inspect", tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("key", "value", "limit"),
    [
        ("block_count", 513, 512),
        ("embedding_length", 2**21 + 1, 2**21),
        ("attention.key_length", 528, 512),
    ],
)
def test_a_model_that_is_too_large(key, value, limit):
    model = tiny_model(metadata={f"llama.{key}": value})
    assert str(limit) in refusal("-m", model, "-p", "a")


def test_a_control_token_that_is_too_long():
    model = tiny_model(metadata=make_model.vocabulary(1024, ["x" * 1025]))
    assert "1024" in refusal("tokenize", "-m", model, "-p", "a")


def test_an_endless_file():
    assert "NUL byte" in refusal("-m", tiny_model(), "-f", "/dev/zero")
    assert "larger than 512 MiB" in refusal("tokenize", "-m", tiny_model(), "-bf", "/dev/zero")


@pytest.mark.parametrize("name", ["empty loops", "endless output", "a recursive macro"])
def test_a_runaway_template(name):
    source, cause = RUNAWAYS[name]
    assert cause in refusal("-m", chat_model(source), "-p", "a")
