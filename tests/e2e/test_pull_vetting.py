"""Which file of a repository is the model, and what is refused before its weights are fetched."""

import make_model
import numpy as np
import pytest
from checkpoints import checkpoint
from gguf import GGMLQuantizationType as Type
from mock_hub import REPOSITORY, answer
from models import model_file, tiny_model
from oracle_cases import rope_factors
from programs import shoal
from pulling import FILE, hub_fixture, model_bytes, pull, refusal  # noqa: F401

MIB = 1 << 20
PADDING = bytes(8 * MIB)  # stands for more weights
DRAFT = {"general.architecture": "eagle3"}
MXFP4 = "gpt-oss-20b-MXFP4.gguf"


def with_keys(metadata):
    return tiny_model(layers=1, metadata=metadata).read_bytes()


def files_under(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]


@pytest.mark.parametrize("model", [MXFP4, "gpt-oss-20b-MXFP4_MOE.gguf", "m-F16.gguf", "m.gguf"])
def test_a_companion_is_never_taken_for_the_model(hub, model):
    starts = ["eagle3-", "mtp-", "dflash-", "dspark-", "mmproj-", "imatrix-", "ggml-vocab-"]
    starts += ["draft-", "MTP/", "m-DFlash-"]
    hub.files = {f"{start}m-Q8_0.gguf": model_bytes(seed=2) for start in starts}
    hub.files[model] = model_bytes()
    assert pull().name == model
    assert hub.downloads() == [(model, 0)]


def test_a_type_that_only_the_draft_has_is_not_the_draft(hub):
    names = ["eagle3-m-Q8_0.gguf", "eagle3-m-BF16.gguf", "m-draft-Q8_0.gguf", MXFP4]
    hub.files = dict.fromkeys(names, model_bytes())
    assert refusal(":Q8_0").endswith(f"these:\n  m-draft-Q8_0.gguf\n  {MXFP4}\n")
    assert pull(":mxfp4").name == pull(":MXFP4_MOE").name == MXFP4
    assert pull(":m-draft-Q8_0.gguf").name == "m-draft-Q8_0.gguf"


def test_a_model_may_have_a_doubtful_name(hub):
    hub.files = dict.fromkeys(["Eagle-Q4_K_M.gguf", "mtp-Eagle-Q4_K_M.gguf"], model_bytes())
    assert pull().name == pull(HF_HUB_OFFLINE="1").name == "Eagle-Q4_K_M.gguf"
    assert pull(":mtp-Eagle-Q4_K_M.gguf").name == "mtp-Eagle-Q4_K_M.gguf"
    hub.files = dict.fromkeys(["m-Q8_0.gguf", "m-Q4_0-imatrix.gguf"], model_bytes())
    assert pull(":Q4_0").name == "m-Q4_0-imatrix.gguf"


@pytest.mark.parametrize(
    "names",
    [
        ["m-Q4_K_M-imatrix.gguf", "m-F16.gguf"],
        ["imatrix/m-Q4_K_M.gguf", "m-F16.gguf"],
        ["m-lora-merged-Q4_K_M.gguf", "m-Q8_0.gguf"],
        ["a-long-name-Q4_K_M.gguf", "lora-Q4_K_M.gguf"],
        ["m.gguf", "m-vision.gguf"],
    ],
)
def test_a_name_that_might_be_either_only_breaks_ties_within_a_type(hub, names):
    hub.files = dict.fromkeys(names, model_bytes())
    assert pull().name == names[0].split("/")[-1]


@pytest.mark.parametrize("model", ["m-F16.gguf", "m.gguf"])
def test_such_a_name_of_a_better_type_is_judged_by_its_header(hub, model):
    adapter = with_keys({"general.type": "adapter"})
    hub.files = {f"m{word}Q8_0.gguf": adapter for word in ["_lora_", "-adapter-", "-vision-"]}
    hub.files[model] = model_bytes()
    assert pull().name == model


@pytest.mark.parametrize("keys", [DRAFT, {"general.type": "adapter"}, None])
def test_a_companion_with_a_models_name_is_known_by_its_header(hub, keys):
    vocabulary = make_model.design("tiny-llama", "f16")
    vocabulary.tensors.clear()
    companion = with_keys(keys) if keys else model_file(vocabulary).read_bytes()
    hub.files = {FILE: companion + PADDING, "model-Q8_0.gguf": model_bytes()}
    assert pull().name == "model-Q8_0.gguf"
    assert hub.sent_bytes < 2 * MIB


@pytest.mark.parametrize(
    ("name", "keys"), [("eagle3-m-Q8_0.gguf", {}), ("draft-Q8_0.gguf", {}), ("m-Q8_0.gguf", DRAFT)]
)
def test_a_draft_that_was_pulled_earlier_gives_way(hub, name, keys):
    hub.files = {name: with_keys(keys), MXFP4: model_bytes()}
    model = pull(":MXFP4")
    draft, ref = model.parents[1] / "0123456789ab" / name, model.parents[1] / "refs/default"
    draft.parent.mkdir()
    draft.write_bytes(hub.files[name])
    ref.write_text(f"0123456789ab/{name}\n")
    assert pull(HF_HUB_OFFLINE="1") == model
    shoal("-hf", REPOSITORY, "-p", "Hi", "-n", 1, "-t", 1)
    assert ref.read_text().endswith(f"/{MXFP4}\n")


UNSUPPORTED = {
    '"mamba" is not supported': {"metadata": {"general.architecture": "mamba"}},
    "output.weight has the type TQ2_0": {
        "tensors": {"output.weight": make_model.Tensor((1024, 256), Type.TQ2_0)}
    },
    '"strange"': {
        "metadata": {
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "strange",
            "tokenizer.ggml.merges": ["a b"],
        }
    },
    "output_norm.weight is missing": {"tensors": {"output_norm.weight": None}},
}


@pytest.mark.parametrize("n_parts", [1, 3])
@pytest.mark.parametrize("message", UNSUPPORTED)
def test_what_would_not_run_is_refused_from_the_headers(hub, tmp_path, message, n_parts):
    first = tiny_model(layers=1, parts=n_parts, **UNSUPPORTED[message])
    hub.files = {part.name: part.read_bytes() + PADDING for part in first.parent.iterdir()}
    said = refusal()
    assert message in said
    assert said.endswith(shoal("-m", first, "-p", "Hi", status=1).stderr.rpartition("/")[2])
    assert hub.sent_bytes < 2 * MIB
    assert files_under(tmp_path) == []


def test_a_small_model_that_would_not_run_is_refused_each_time(hub):
    hub.files[FILE] = with_keys({"general.architecture": "mamba"})
    assert '"mamba" is not supported' in refusal()
    assert '"mamba" is not supported' in refusal()


@pytest.mark.parametrize("fault", ["none", "no ranges", "break"])
def test_a_long_header_is_read_to_its_end(hub, fault):
    keys = {"general.description": "long " * (MIB // 2), "llama.rope.scaling.type": "strange"}
    hub.files[FILE] = with_keys(keys) + PADDING
    hub.file_faults = {
        "none": [],
        "no ranges": [answer(200, hub.files[FILE])] * 3,
        "break": [lambda exchange: exchange.send_file(stop_after=1000)],
    }[fault]
    assert 'the rope scaling "strange" is not supported' in refusal()
    assert hub.sent_bytes <= 4 * MIB


def test_rope_factors_need_not_be_in_the_header(hub):
    model = tiny_model(layers=4, tensors={"rope_freqs.weight": rope_factors(64)})
    hub.files[FILE] = model.read_bytes()
    assert len(hub.files[FILE]) > MIB
    path = pull()
    assert path.read_bytes() == hub.files[FILE]
    assert files_under(path.parent) == [FILE]


def test_a_file_that_the_hub_has_cut_short_is_refused_from_its_header(hub):
    hub.files[FILE] = tiny_model().read_bytes()[:-1000]
    assert "the file is cut short" in refusal()
    assert hub.sent_bytes == MIB


def test_a_tokenizer_that_cannot_be_converted_is_refused_before_the_weights(hub):
    model = checkpoint()
    model.tokenizer["model"]["type"] = "Unigram"
    hub.files = model.files()
    assert "Unigram" in refusal()
    assert all(name.endswith(".json") for name, _ in hub.downloads())


@pytest.mark.parametrize("shards", [1, 3])
def test_safetensors_of_another_type_are_refused_from_their_headers(hub, shards):
    files = checkpoint(vocab_size=8192).files(shards=shards)
    hub.files = {name: data.replace(b'"F32"', b'"U32"') for name, data in files.items()}
    assert "has the type U32; only F32, F16 and BF16, or F8_E4M3" in refusal()
    assert hub.sent_bytes < MIB / 2 < 2 * MIB < sum(map(len, files.values()))


@pytest.mark.parametrize("is_tied", [False, True])
def test_sound_safetensors_pass_on_their_headers(hub, tmp_path, is_tied):
    model = checkpoint(vocab_size=8192)
    model.config["tie_word_embeddings"] = is_tied
    model.weights |= {f"old.{index:0200}.rotary_emb.inv_freq": np.ones(1) for index in range(1000)}
    hub.files = model.files(shards=2)
    shoal("convert", model.write(tmp_path / "Model"), "--outfile", tmp_path / "expected.gguf")
    assert pull().read_bytes() == (tmp_path / "expected.gguf").read_bytes()
    assert ("model-00001-of-00002.safetensors", 1 << 16) in hub.downloads()
