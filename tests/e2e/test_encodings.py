"""Text files as editors save them, for every command that reads one."""

import json
import subprocess

import numpy as np
import pytest
from checkpoints import checkpoint
from converting import assert_refused, convert, metadata
from models import model_file
from programs import RPC_SERVER, SHOAL, shoal
from record_tokens import LETTERS, vocabulary_model
from scripted import chat_model

TEXT = "Is the café’s “menu”\n\nin €? Yes, it is."
READERS = {
    "prompt": ["run", "-f"],
    "system": ["run", "-p", "Hi", "-sysf"],
    "template": ["run", "-p", "Hi", "--chat-template-file"],
    "embed": ["embed", "-f"],
    "perplexity": ["perplexity", "-c", 16, "-f"],
    "tokenize": ["tokenize", "-f"],
}


def as_read(saved, *flags):
    """The text that the tokenizer gets for these bytes on standard input."""
    keys = {"model": "gpt2", "pre": "gpt-2", "tokens": [*LETTERS.values()], "merges": ["a b"]}
    model = model_file(vocabulary_model(keys))
    done = shoal("tokenize", "-m", model, "--stdin", "--ids", *flags, stdin=saved)
    order = list(LETTERS)
    return bytes(order[token] for token in json.loads(done.stdout)).decode()


def refusal(saved, *flags):
    done = shoal("-m", chat_model(), "-n", 1, *flags, stdin=saved, status=1)
    assert done.stdout == b""
    return done.stderr


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_takes_unicode_as_it_is_and_the_rest_by_name(tmp_path, reader):
    path, logits = tmp_path / "提示 file.txt", tmp_path / "logits.npy"
    command = [*READERS[reader], path, "-m", chat_model()]
    if command[0] == "run":
        command += ["-n", 1, "--logits-out", logits]

    def result(saved, *flags):
        path.write_bytes(saved)
        done = shoal(*command, *flags)
        return np.load(logits).tobytes() if command[0] == "run" else done.stdout

    text = TEXT + "{{ messages[0].content }}"  # a template must write the message
    windows = text.replace("\n", "\r\n")
    expected = result(text.encode())
    assert result(text.replace("é", "e").encode()) != expected
    assert result(windows.encode("utf-8-sig")) == expected
    assert result(windows.encode("utf-16")) == expected
    assert result(windows.encode("cp1252"), "--encoding", "windows-1252") == expected
    message = shoal(*command, status=1).stderr
    assert f"{path}: byte 0xE9 at offset 10 (line 1) is not valid UTF-8" in message
    assert "--encoding NAME" in message


@pytest.mark.parametrize("words", ["run -p", "run -p Hi -sys", "embed -p"])
def test_an_argument_is_utf8_or_in_the_named_encoding(tmp_path, words):
    logits, flag = tmp_path / "logits.npy", words.split()[-1]
    more = ["-m", chat_model(), "-t", 1]
    more += ["-n", 1, "--logits-out", logits] if words.startswith("run") else []

    def result(given, *flags):
        done = shoal(*words.split(), given, *more, *flags)
        return np.load(logits).tobytes() if words.startswith("run") else done.stdout

    text = "你好\r\n乗n"  # in GBK, the last two bytes are a backslash and an n
    expected = result(text)
    assert expected == result(text.replace("\r", r"\r")) != result(text.replace("\r", ""))
    assert result(text.encode("gbk"), "--encoding", "GBK") == expected
    for name in ("GBK", "windows-1252", "UTF-16LE"):
        assert result(text, "--encoding", name) == expected
    assert result("café".encode("cp1252"), "--encoding", "windows-1252") == result("café")
    for flags in ([], ["--encoding", "UTF-16LE"]):
        message = shoal(*words.split(), text.encode("gbk"), *more, *flags, status=1).stderr
        assert f"{flag}: byte 0xC4 at offset 0 (line 1) is not valid UTF-8" in message
        assert "--encoding NAME" in message


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_mark_decides_the_encoding_whatever_the_flag_says(encoding, line_end):
    saved = f"\ufeff{TEXT}🐟\n".replace("\n", line_end).encode(encoding)
    assert as_read(saved, "--encoding", "GBK") == f"{TEXT}🐟\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [("GBK", "为什么天空是蓝色的？"), ("Shift_JIS", "空はなぜ青い？"), ("KOI8-R", "Почему?")],
)
def test_a_legacy_encoding_is_refused_until_it_is_named(name, text):
    saved = f"one\r\ntwo {text}".encode(name)
    with pytest.raises(UnicodeDecodeError) as problem:
        saved.decode()
    at = problem.value.start
    assert f"byte 0x{saved[at]:02X} at offset {at} (line 2) is not valid UTF-8" in refusal(saved)
    assert as_read(saved, "--encoding", name) == f"one\ntwo {text}"


@pytest.mark.parametrize("order", ["le", "be"])
@pytest.mark.parametrize("text", ["Why?", "Почему небо голубое?", "Почему", "天空为什么是蓝色的？"])
def test_utf_16_without_a_mark_is_refused_until_its_order_is_named(text, order):
    saved = text.encode(f"utf-16-{order}")
    assert "--encoding NAME" in refusal(saved)
    assert "must give the order" in refusal(saved, "--encoding", "UTF-16")
    assert as_read(saved, "--encoding", f"utf-16-{order}") == text


@pytest.mark.parametrize(
    ("saved", "flags", "message"),
    [
        (b"What\nis it?\0", [], "byte 0x00 at offset 11 (line 2) is a NUL byte"),
        ("a\0".encode("utf-16"), [], "line 1 has a NUL"),
        (b"caf\xe9", [], "byte 0xE9 at offset 3 (line 1) is not valid UTF-8, or the text is cut"),
        (b"\xff\xfea\0\x3d\xd8a\0", [], "byte 0x3D at offset 4 (line 1) is not valid UTF-16LE"),
        (b"ab\x81 ", ["--encoding", "GBK"], "byte 0x81 at offset 2 (line 1) is not valid GBK"),
    ],
)
def test_damage_is_named_with_its_place(saved, flags, message):
    assert message in refusal(saved, *flags)


@pytest.mark.parametrize("text", ["+/v8 is no mark", "\x1b[1mbold\x01\x0c", "a\ufeffb", "\x01"])
def test_odd_utf_8_stays_as_it_is(text):
    assert as_read(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("padding", ["", "a", "aa", "aaa", "aaaaa"])
def test_a_long_file_loses_nothing_where_its_pieces_meet(encoding, padding):
    text = padding + "🐟\n" * 50_000
    assert as_read(text.replace("\n", "\r\n").encode(encoding)) == text


def test_a_bad_byte_far_into_a_file_has_its_place():
    saved = "é\n".encode() * 100_000 + b"\xff"
    message = shoal("tokenize", "-m", chat_model(), "--stdin", stdin=saved, status=1).stderr
    assert "byte 0xFF at offset 300000 (line 100001)" in message


def test_a_template_in_utf_8_stays_so_beside_a_prompt_in_another_encoding(tmp_path):
    path = tmp_path / "template.jinja"
    path.write_text("{{ raise_exception('é' ~ messages[0].content) }}")
    flags = ["--chat-template-file", path, "--encoding", "latin-1"]
    assert "éñ!" in refusal("ñ!".encode("latin-1"), *flags)


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "chat_template.jinja"])
def test_convert_takes_one_edited_file_by_name_and_leaves_the_rest_utf_8(tmp_path, name):
    folder = checkpoint().write(tmp_path / "m")
    for file, text in (("tokenizer.json", "Ġ"), ("config.json", "é"), (name, "é")):
        path = folder / file
        source = json.loads(path.read_text()) | {"note": text} if path.exists() else text
        path.write_text(json.dumps(source, ensure_ascii=False))
    expected = metadata(convert(folder))
    folder.with_suffix(".gguf").unlink()
    (folder / name).write_bytes((folder / name).read_text().encode("cp1252"))
    assert_refused(folder, f"{name}: byte 0xE9 at offset")
    assert metadata(convert(folder, "--encoding", "cp1252")) == expected


@pytest.mark.parametrize("name", ["klingon", ""])
def test_an_unknown_encoding_is_wrong_usage(name):
    done = shoal("-m", chat_model(), "-p", "Hi", "--encoding", name, status=2)
    assert f'there is no encoding named "{name}"' in done.stderr


def test_only_the_master_links_icu():
    assert b"libicu" in subprocess.check_output(["ldd", SHOAL])
    assert b"libicu" not in subprocess.check_output(["ldd", RPC_SERVER])
