"""Gemma 3 in the layout of Ollama's converter gives what the usual file gives."""

import json
import shutil
from dataclasses import replace

import make_model
import pytest
from gguf import GGMLQuantizationType, TokenType
from logits import answer, assert_identical
from make_model import Tensor
from models import model_file
from programs import shoal
from serving import Server
from workers import Worker, origins

N_VOCAB = 448
LISTS = [f"tokenizer.ggml.{name}" for name in ("tokens", "scores", "token_type")]
PROMPT = "A prompt that is longer than the window."
SHAPE = {"width": 64, "ffn": 64, "heads": 2, "kv_heads": 1, "head_size": 32, "window_period": 0}
VISION_KEYS = {
    "gemma3.mm.tokens_per_image": 256,
    "gemma3.vision.block_count": 1,
    "gemma3.vision.attention.head_count": 16,
    "gemma3.vision.attention.layer_norm_epsilon": 1e-6,
}
VISION_TENSORS = {
    "v.patch_embedding.weight": Tensor((64, 3, 14, 14), GGMLQuantizationType.F16),
    "v.blk.0.attn_q.weight": Tensor((1152, 1152), GGMLQuantizationType.F16),
    "v.blk.0.attn_q.bias": Tensor((1152,)),
    "mm.mm_input_projection.weight": Tensor((1152, 64), GGMLQuantizationType.F16),
}


def usual(layers, **keys):
    """With the publisher's settings for a model of so many layers."""
    model = make_model.design("tiny-gemma3", "q8_0", layers=layers, vocab=N_VOCAB, **SHAPE)
    model.metadata |= make_model.vocabulary(N_VOCAB, ["<start_of_turn>", "<end_of_turn>"])
    model.metadata["tokenizer.ggml.add_space_prefix"] = False
    if layers > 26:
        keys = {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0} | keys
    model.metadata |= {f"gemma3.{key}": value for key, value in keys.items()}
    return model


def stripped(model):
    gone = ("gemma3.rope.", "general.name", "tokenizer.ggml.add_space_prefix")
    return {key: value for key, value in model.metadata.items() if not key.startswith(gone)}


def with_vision(model, n_listed=N_VOCAB):
    """An image's token follows the first `n_listed`."""
    keys = stripped(model) | VISION_KEYS
    del keys["gemma3.attention.layer_norm_rms_epsilon"]
    image = ("<image_soft_token>", -1000.0, int(TokenType.USER_DEFINED))
    for key, item in zip(LISTS, image, strict=True):
        keys[key] = [*keys[key][:n_listed], item]
    return replace(model, metadata=keys, tensors=VISION_TENSORS | model.tensors)


def text_only(model, keys):
    own = {f"gemma3.{key}": value for key, value in keys.items()}
    return replace(model, metadata=stripped(model) | own)


@pytest.fixture
def blob(tmp_path):
    return lambda model: shutil.copy(model_file(model), tmp_path / f"sha256-{'ab' * 32}")


def run(path, *flags):
    return answer(path, PROMPT, 4, "-t", 1, "-c", 256, *flags)


@pytest.mark.parametrize("layers", [34, 48, 62])
def test_a_model_with_vision_has_the_usual_logits(blob, layers):
    model = usual(layers)
    assert_identical(run(blob(with_vision(model))), run(model_file(model)))


def test_an_embedding_may_have_more_rows_than_there_are_tokens(blob):
    model = usual(34)
    path = blob(with_vision(model, N_VOCAB - 64))
    assert (run(path).logits == run(model_file(model)).logits).all()
    with Server(path, "-c", 256) as server:
        body = {"prompt": "a", "n_predict": 8, "json_schema": {"enum": [7]}}
        reply = server.json("/completion", body | {"logit_bias": [[N_VOCAB - 1, 100]]})
    assert reply["content"].strip() == "7"


@pytest.mark.parametrize(
    ("own_keys", "usual_keys"),
    [
        ({"rope.global.freq_base": 1e6, "final_logit_softcapping": 30.0}, {}),
        (
            {"rope.global.freq_base": 5e4, "rope.local.freq_base": 300.0},
            {"rope.freq_base": 5e4, "rope.freq_base_swa": 300.0},
        ),
        ({"rope.freq_base": 5e4, "final_logit_softcapping": 30.0},) * 2,
    ],
)
def test_a_model_without_vision_has_the_usual_logits(blob, own_keys, usual_keys):
    model = usual(26, **usual_keys)
    path = blob(text_only(model, {"rope.local.freq_base": 1e4} | own_keys))
    assert_identical(run(path), run(model_file(model)))


def test_a_scaling_that_the_file_names_counts(blob):
    model = usual(34, **{"rope.scaling.factor": 2.0})
    stored = with_vision(model)
    stored.metadata["gemma3.rope.scaling.factor"] = 2.0
    assert_identical(run(blob(stored)), run(model_file(model)))


def test_a_chat_has_gemmas_turns(blob):
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Yes? "), ("user", "Bye")]
    messages = [{"role": role, "content": text} for role, text in turns]
    with Server(blob(with_vision(usual(6))), "-c", 256) as server:
        assert server.json("/apply-template", {"messages": messages})["prompt"] == (
            "<start_of_turn>user\nBe brief.\n\nHi<end_of_turn>\n"
            "<start_of_turn>model\nYes?<end_of_turn>\n"
            "<start_of_turn>user\nBye<end_of_turn>\n<start_of_turn>model\n"
        )


def test_vision_tensors_take_no_memory_and_are_not_sent(blob):
    model, found = usual(34), []
    for path in (blob(with_vision(model)), model_file(model)):
        memory = json.loads(shoal("inspect", path, "--json").stdout)["memory"]
        with Worker("-t", 1, "--no-cache") as worker:
            logits = run(path, "--rpc", worker.address).logits
            found.append((memory, origins(worker), logits.tobytes()))
    assert found[0] == found[1]
    assert sum(found[0][1]) > 0


def test_a_quantised_copy_keeps_the_layout(blob, tmp_path):
    model, logits = usual(34), []
    for index, path in enumerate((blob(with_vision(model)), model_file(model))):
        copy = tmp_path / f"{index}.gguf"
        shoal("quantize", path, copy, "q4_0")
        logits.append(run(copy))
    assert_identical(*logits)
