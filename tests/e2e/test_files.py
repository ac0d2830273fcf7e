"""Model files as users have them: damaged, mistaken for another kind, split, or oddly placed."""

import gzip
import shutil
from collections import Counter
from pathlib import Path

import gguf
import pytest
from checkpoints import checkpoint
from gguf import GGMLQuantizationType as Type
from make_model import Tensor
from models import tiny_model
from programs import shoal

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:5af5\nsize 269060552\n"
RUN = ["-p", "Hello", "-no-cnv", "-n", 8, "--temp", 0, "--ignore-eos", "-c", 128, "-t", 1]


def answer(path):
    text = shoal("-m", path, *RUN).stdout
    assert text.strip()
    return text


def refusal(path):
    done = shoal("-m", path, *RUN, status=1)
    assert done.stdout == b""
    return done.stderr


@pytest.fixture(scope="module")
def expected():
    return answer(tiny_model())


@pytest.fixture
def parts(tmp_path):
    folder = shutil.copytree(tiny_model(parts=3).parent, tmp_path / "parts")
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    ("make", "kind", "remedy"),
    [
        (lambda model: model[:-100], "cut short: it has", "download it again"),
        (lambda model: model[:1000], "cut short: it ends after 1000 bytes", "download it again"),
        (lambda _: b"", "empty", "download it again"),
        (lambda _: bytes(4096), "unfinished download", "download it again"),
        (lambda _: b"\n<!doctype html><title>404</title>", "an HTML page", "direct link"),
        (lambda _: b'{"error": "Entry not found"}', "JSON", "download it again"),
        (lambda _: LFS_POINTER, "a Git LFS pointer", "git lfs pull"),
        (lambda _: checkpoint().files()["model.safetensors"], "safetensors", "shoal convert"),
        (lambda model: gzip.compress(model[:1000]), "a compressed archive", "unpack"),
        (lambda model: b"tjgg" + model[4:], "the old GGML format", "a GGUF version"),
        (lambda _: b"Entry not found", "not a GGUF file", "shoal pull"),
    ],
)
def test_a_file_that_is_no_model_is_called_what_it_is(tmp_path, make, kind, remedy):
    path = tmp_path / "model.gguf"
    path.write_bytes(make(tiny_model().read_bytes()))
    cause = refusal(path).partition(f"{path}: ")[2]
    assert kind in cause
    assert remedy in cause


def test_a_folder_is_called_a_folder(tmp_path, parts):
    assert f"this is a folder; name a model in it, such as {parts[0].name}" in refusal(
        parts[0].parent
    )
    assert "convert it with `shoal convert" in refusal(checkpoint().write(tmp_path / "weights"))
    assert "this is a folder, and it holds no model" in refusal(tmp_path)


def test_a_missing_file_and_a_broken_link_differ(tmp_path):
    path = tmp_path / "model.gguf"
    assert f"{path}: No such file" in refusal(path)
    path.symlink_to("gone.gguf")
    assert "a symbolic link to a file that does not exist" in refusal(path)


def test_version_2_gives_the_same_answer(tmp_path, expected):
    data = tiny_model().read_bytes()
    (tmp_path / "v2.gguf").write_bytes(data[:4] + b"\2" + data[5:])
    assert answer(tmp_path / "v2.gguf") == expected


def test_any_part_of_a_split_model_may_be_named(parts, expected):
    assert [answer(part) for part in parts] == [expected] * 3


@pytest.mark.parametrize("missing", [0, 2])
def test_a_missing_part_is_named(parts, missing):
    parts[missing].unlink()
    assert f"{parts[missing]} is missing" in refusal(parts[1])


def test_a_part_that_is_cut_short_is_named(parts):
    parts[2].write_bytes(parts[2].read_bytes()[:-100])
    assert f"{parts[2]}: the file is cut short" in refusal(parts[0])


@pytest.mark.parametrize("name", ["joined.gguf", "model-00001-of-00003.gguf"])
def test_parts_joined_with_cat_are_recognised(tmp_path, parts, name):
    (tmp_path / name).write_bytes(b"".join(part.read_bytes() for part in parts))
    assert "parts were joined into one file" in refusal(tmp_path / name)


def test_renamed_and_mixed_up_parts_are_explained(parts):
    assert "it was renamed" in refusal(shutil.copy(parts[0], parts[0].with_name("model.gguf")))
    shutil.copy(tiny_model(layers=2, parts=3).with_name(parts[2].name), parts[2])
    assert "they are from different models" in refusal(parts[0])
    shutil.copy(parts[2], parts[1])
    assert "should be part 2 of 3, but it holds part 3 of 3" in refusal(parts[0])


def test_a_link_to_a_split_model_in_a_download_cache_works(tmp_path, parts, expected):
    for index, part in enumerate(parts):
        part.rename(tmp_path / f"blob{index}")
        part.symlink_to(f"../blob{index}")
    (tmp_path / "model.gguf").symlink_to(parts[0])
    assert answer(tmp_path / "model.gguf") == expected


def test_spaces_chinese_links_and_read_only_folders_work(tmp_path, expected):
    folder = tmp_path / "我的 模型"
    folder.mkdir()
    path = Path(shutil.copy(tiny_model(), folder / "小 model.gguf"))
    (tmp_path / "link").symlink_to(path)
    path.chmod(0o444)
    folder.chmod(0o555)
    changed_at = folder.stat().st_mtime_ns  # root can write there all the same
    assert answer(path) == answer(tmp_path / "link") == expected
    assert folder.stat().st_mtime_ns == changed_at


@pytest.mark.parametrize(
    ("changes", "unknown", "supported"),
    [
        ({"metadata": {"general.architecture": "mamba"}}, "mamba", ["llama", "qwen3", "ernie4_5"]),
        (
            {"tensors": {"blk.1.attn_q.weight": Tensor((256, 256), Type.TQ1_0)}},
            "TQ1_0",
            ["BF16", "Q4_0", "Q6_K"],
        ),
        (
            {
                "metadata": {
                    "tokenizer.ggml.model": "gpt2",
                    "tokenizer.ggml.pre": "klingon",
                    "tokenizer.ggml.merges": ["a b"],
                }
            },
            "klingon",
            ["llama-bpe", "qwen2", "smollm"],
        ),
    ],
)
def test_what_is_unknown_is_named_beside_what_is_supported(changes, unknown, supported):
    message = refusal(tiny_model(**changes))
    assert unknown in message
    assert all(name in message for name in supported)


def test_q4_k_m_with_rows_that_are_no_multiple_of_256_runs():
    path = tiny_model(width=192, heads=3, kv_heads=1)
    types = Counter(tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors)
    assert types[Type.Q5_0] > types[Type.Q8_0] > types[Type.Q4_K] > 0
    answer(path)
