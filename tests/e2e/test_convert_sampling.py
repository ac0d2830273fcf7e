"""A publisher's sampling defaults, from generation_config.json to the sampler."""

import gguf
import pytest
from checkpoints import checkpoint
from converting import convert, metadata, notices
from programs import shoal
from serving import Server

PUBLISHED = {"do_sample": True, "temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.125}
WRITTEN = {"temp": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.125}


def folder_with(tmp_path, generation):
    model = checkpoint()
    model.others["generation_config.json"] = generation
    return model.write(tmp_path / "model")


def sampling(path):
    named = {key.partition("general.sampling.")[2]: value for key, value in metadata(path).items()}
    return {key: value for key, value in named.items() if key}


@pytest.mark.parametrize(
    ("generation", "written"),
    [
        (PUBLISHED, WRITTEN),
        ({"temperature": 1, "top_k": 0, "top_p": None}, {"temp": 1, "top_k": 0}),
        ({"do_sample": False, "temperature": 0.5}, {"temp": 0}),
        ({"repetition_penalty": 1.25}, {"penalty_repeat": 1.25, "penalty_last_n": -1}),
        ({"repetition_penalty": 1.0}, {"penalty_repeat": 1}),
        ({"bos_token_id": 1}, {}),
        (b"\xef\xbb\xbf" + b'{"top_k": 5}\r\n', {"top_k": 5}),
    ],
)
def test_the_defaults_are_written(tmp_path, generation, written):
    assert sampling(convert(folder_with(tmp_path, generation))) == written


def test_suppressed_tokens_are_written(tmp_path):
    written = metadata(convert(folder_with(tmp_path, {"suppress_tokens": [5, 7]})))
    assert list(written["tokenizer.ggml.suppress_tokens"]) == [5, 7]


def test_an_unusable_default_is_named_and_the_model_still_runs(tmp_path):
    bad = {"temperature": "low", "top_k": 2.5, "top_p": 95, "repetition_penalty": 0}
    folder = folder_with(tmp_path, bad | {"min_p": 0.5})
    said = notices(folder)
    assert all(f"{name} in generation_config.json is not a number" in said for name in bad)
    assert sampling(f"{folder}.gguf") == {"min_p": 0.5}
    shoal("-m", f"{folder}.gguf", "-p", "the", "-n", 1, "-t", 1)


def test_they_outlast_quantising_and_reach_the_server(tmp_path):
    small = tmp_path / "small.gguf"
    shoal("quantize", convert(folder_with(tmp_path, PUBLISHED)), small, "Q8_0")
    assert sampling(small) == WRITTEN
    field = gguf.GGUFReader(small).fields[gguf.Keys.General.SAMPLING_TOP_K]
    assert field.types == [gguf.GGUFValueType.INT32]
    with Server(small) as server:
        request = {"prompt": "the", "n_predict": 1, "top_p": 0.25}
        used = server.json("/completion", request)["generation_settings"]
    assert [used[key] for key in ("temperature", "top_k", "top_p")] == [0.5, 20, 0.25]


def test_a_model_that_does_not_sample_runs_greedily_unless_told_to(tmp_path):
    model = convert(folder_with(tmp_path, {"do_sample": False}))

    def text(*flags):
        return shoal("-m", model, "-p", "the", "-n", 20, "--ignore-eos", "-t", 1, *flags).stdout

    assert text("-s", 1) == text("--temp", 0) != text("-s", 1, "--temp", 2)
