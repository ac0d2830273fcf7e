"""Gemma 4's assistants guess what transformers' do, wherever they lie, and change no answer."""

import functools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np
import pytest
from assistant_cases import DEPTH, FIXTURE, MISTAKES, N_TOKENS, NAMES, PROMPT, assistant, target
from converting import convert
from families import folder
from logits import answer, assert_identical
from mock_hub import REPOSITORY
from programs import shoal
from pulling import hub_fixture, pull  # noqa: F401
from serving import serving
from test_drafts import FIXED, NONE, drafts_in
from test_family_heads import write
from test_nextn import BOUND, MTP, TEXT, guesses, plan, shares, short_run
from workers import rpc_list, workers


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 1) as started:
        yield started


@functools.cache
def pair(name, outtype="q8_0"):
    """A model and its assistant, which is not named so that it would be found."""
    head = assistant(name)
    head.weights["masked_embedding.centroids.weight"] = np.ones((4, 64), "f4")
    return [
        convert(one.write(Path(folder().name) / f"{name}-{role}-{outtype}"), "--outtype", outtype)
        for role, one in (("target", target(name)), ("assistant", head))
    ]


@pytest.mark.parametrize(
    ("name", "mode", "share"),
    [*((name, "", 1) for name in NAMES), ("gemma4", "tensor", 1), ("gemma4-e2b", "tensor", 20)],
)
def test_its_guesses_are_the_references(cluster, name, mode, share):
    """With the larger share, the second node has no attention heads."""
    nodes, recorded = rpc_list(cluster) if mode else "", np.load(FIXTURE)
    ours = guesses(*pair(name, "f32"), N_TOKENS, DEPTH, "none", nodes, share, mode, *PROMPT)
    print(f"largest error {np.abs(ours - recorded[name]).max():.2g}")
    np.testing.assert_allclose(ours, recorded[name], rtol=0, atol=BOUND)
    for mistake, logits in zip(MISTAKES, recorded[f"{name} mistaken"], strict=True):
        assert np.abs(ours[:, 1] - logits).max() > 100 * BOUND, mistake


@pytest.mark.parametrize("name", NAMES)
def test_the_first_draft_is_so_in_a_layer_split_too(cluster, name):
    """The later ones depend on timing. The last stage of E2B has only copies of the caches."""
    words = (N_TOKENS, DEPTH, "none", rpc_list(cluster), 1.2, "layer", *PROMPT)
    ours, reference = guesses(*pair(name, "f32"), *words), np.load(FIXTURE)[name]
    np.testing.assert_allclose(ours[:DEPTH], reference[:DEPTH], rtol=0, atol=BOUND)


@pytest.mark.parametrize(
    ("name", "mode"), [("gemma4", ""), ("gemma4-e2b", "layer"), ("gemma4-moe", "tensor")]
)
def test_it_drafts_by_default_and_changes_no_logit(cluster, tmp_path, name, mode):
    model = shutil.copy(pair(name)[0], tmp_path / "m-Q8_0.gguf")
    shutil.copy(pair(name)[1], tmp_path / "mtp-m.gguf")
    flags = ("-t", 1, "-ub", 16, "-c", 256, FIXED)
    flags += ("--rpc", rpc_list(cluster), "-sm", mode, "-ts", "1,1") if mode else ()
    drafted = answer(model, TEXT, 30, *flags)
    assert "the nextn head lies with the output" in drafted.log
    assert_identical(drafted, answer(model, TEXT, 30, *flags, *NONE))
    n_right, n_run = drafts_in(drafted.log)
    assert 0 < n_right < n_run


def test_users_at_once_and_reused_prompts_get_the_same_answers():
    def texts(*flags):
        def complete(prompt):
            request = {"prompt": prompt, "n_predict": 20, "temperature": 0, "ignore_eos": True}
            return server.json("/completion", request)

        with serving(model, "-t", 1, "-np", 3, "-ub", 16, "-c", 1024, *flags) as server:
            prompts = [PROMPT[:n] for n in (30, 64, 120, 100, 120, 1)]
            with ThreadPoolExecutor(3) as users:
                return list(users.map(complete, prompts))

    model, head = pair("gemma4-e2b")
    drafted, plain = texts("-md", head, *MTP, FIXED), texts(*NONE)
    assert [one["content"] for one in drafted] == [one["content"] for one in plain]
    assert all(one["timings"]["draft_n"] > 0 for one in drafted)


def test_it_takes_no_cache_and_needs_the_last_layers_beside_it(cluster):
    model, head = pair("gemma4")
    with_head, without = plan(model, "-md", head), plan(model)
    assert with_head["nextn_bytes"] > 0 == without["nextn_bytes"]
    assert shares(with_head)[0]["kv_bytes"] == shares(without)[0]["kv_bytes"]
    flags = ("--rpc", rpc_list(cluster), "-sm", "layer", "-ts", "5,1", "-md", head)
    assert "the nextn head is left out" in short_run(model, *flags, status=1).stderr


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("embedding_length_out", 128, "with 128 values in an embedding, and this one has 96"),
        ("attention.sliding_window", 64, "with 64 tokens in a window, and this one has 48"),
        ("attention.head_count_kv", 3, "with 3 KV heads, and this one has 6"),
        ("attention.key_length_swa", 64, "with 64 values in an attention head"),
    ],
)
def test_one_for_another_model_is_refused_by_name(tmp_path, key, value, cause):
    model, reader = (
        shutil.copy(pair("gemma4")[0], tmp_path),
        gguf.GGUFReader(pair("gemma4", "f32")[1]),
    )
    fields = {k: (f.contents(), *f.types) for k, f in reader.fields.items() if "GGUF." not in k}
    fields[f"gemma4-assistant.{key}"] = (value, gguf.GGUFValueType.UINT32)
    path = write(tmp_path / "mtp-m.gguf", fields, {one.name: one.data for one in reader.tensors})
    for flags, status in (((), 0), (("-md", path), 1)):
        log = short_run(model, *flags, status=status).stderr
        assert f"{path}: it was made for a model {cause}" in log


def test_neither_of_a_pair_can_stand_for_the_other():
    model, head = pair("gemma4")
    assert "it holds only a nextn head" in short_run(head, status=1).stderr
    assert "has gemma4-assistant" in short_run(model, *MTP, "-md", model, status=1).stderr


def test_a_pull_brings_it_along(hub):
    names = ("gemma-4-it-Q8_0.gguf", "mtp-gemma-4-it.gguf")
    hub.files = {name: path.read_bytes() for name, path in zip(names, pair("gemma4"), strict=True)}
    assert json.loads(shoal("plan", "--json", "-hf", REPOSITORY).stdout)["nextn_bytes"] > 0
    model = pull(":Q8_0")
    assert model.with_name(names[1]).read_bytes() == hub.files[names[1]]
    assert plan(model)["nextn_bytes"] > 0
