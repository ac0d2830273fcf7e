"""A model's nextn head guesses what a reference does, wherever it lies, and changes no answer."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import make_model
import numpy as np
import pytest
import test_gpu
from converting import convert
from logits import answer, assert_identical
from masters import running
from mock_hub import REPOSITORY
from models import model_file, tiny_model
from nextn_cases import CASES, DEPTH, FIXTURE, MISTAKES, N_TOKENS, PROMPT
from programs import BUILD, SANITIZER, shoal
from pulling import hub_fixture, pull  # noqa: F401
from scripted import N_VOCAB, TEMPLATE, VOCABULARY, WIDTH, tensor
from serving import Server, serving
from test_drafts import FIXED, NONE, drafts_in, requests
from workers import Worker, rpc_list, workers

MTP = ("--spec-type", "draft-mtp")
TEXT = "The quick brown fox jumps over the lazy dog, and runs away."
BOUND, MISTAKE_BOUND = 1e-4, 0.1
HEAD = "blk.4."


def guesses(*words, env=None):
    """The words are those of nextn_driver.c."""
    command = [BUILD / "tests/e2e/nextn_driver", *map(str, words)]
    done = subprocess.run(command, capture_output=True, env=env, timeout=120)
    assert done.returncode == 0, done.stderr
    return np.loadtxt(done.stdout.splitlines())


def guesses_and_references(name, folder, devices="", nodes="", mode="layer", env=None):
    path = convert(CASES[name]().write(folder / "m"), "--outtype", "f32")
    ours = guesses(path, path, N_TOKENS, DEPTH, devices, nodes, 1, mode, *PROMPT, env=env)
    recorded = np.load(FIXTURE)
    return ours, recorded[name], dict(zip(MISTAKES, recorded[f"{name} mistaken"], strict=True))


def assert_near(ours, reference, mistaken):
    print(f"largest error {np.abs(ours - reference).max():.2g}")
    np.testing.assert_allclose(ours, reference, rtol=0, atol=BOUND)
    for mistake, logits in mistaken.items():
        assert np.abs(ours[:, 1] - logits).max() > MISTAKE_BOUND, mistake


@pytest.mark.parametrize("name", CASES)
def test_first_and_chained_guesses_are_the_references(tmp_path, name):
    assert_near(*guesses_and_references(name, tmp_path, "none"))


def test_they_are_in_a_tensor_split_too(tmp_path):
    with workers(2, "-t", 1) as cluster:
        results = guesses_and_references(
            "qwen3_5-moe", tmp_path, nodes=rpc_list(cluster), mode="tensor"
        )
    assert_near(*results)


def twin(arch="qwen35", noise=0.0):
    """A model whose head repeats its last layer, on the token's embedding alone.

    Without `noise` the other layers add nothing, so the head is right unless its cache is wrong.
    Attention is sharp, and outweighs the embedding.
    """
    model = make_model.design(f"tiny-{arch}", "q8_0", vocab=N_VOCAB, nextn=True)
    model.metadata |= VOCABULARY | {"tokenizer.chat_template": TEMPLATE}
    tensors = model.tensors
    for name, one in tensors.items():
        if not name.startswith(("blk.3.", HEAD)) and ("ssm_out" in name or "ffn_down" in name):
            tensors[name] = replace(one, gain=noise)
    tensors["blk.3.attn_q_norm.weight"] = replace(tensors["blk.3.attn_q_norm.weight"], centre=2.0)
    copies = {f"{HEAD}{name[6:]}": name for name in tensors if name.startswith("blk.3.")}
    copies[f"{HEAD}nextn.shared_head_norm.weight"] = "output_norm.weight"
    for name, source in copies.items():
        data = make_model.tensor_data(model.seed, source, tensors[source]).tobytes()
        tensors[name] = replace(tensors[source], data=data)
    signs = np.sign(make_model.Stream(1, "signs").uniform(N_VOCAB * WIDTH, 1e-6, 1))
    tensors["token_embd.weight"] = tensor(signs.reshape(N_VOCAB, WIDTH) / 4)
    tensors[f"{HEAD}nextn.enorm.weight"] = tensor(np.full(WIDTH, 1 / 4))
    tensors[f"{HEAD}nextn.eh_proj.weight"] = tensor(np.eye(WIDTH, 2 * WIDTH))
    return model


def apart(model):
    """The model without its head, and the head's file, as llama.cpp's converter writes them."""
    arch = model.metadata["general.architecture"]
    keys = model.metadata | {f"{arch}.block_count": 4}
    del keys[f"{arch}.nextn_predict_layers"]
    own = {name: one for name, one in model.tensors.items() if not name.startswith(HEAD)}
    head = {
        name: one for name, one in model.tensors.items() if name[:6] == HEAD or "blk" not in name
    }
    return model_file(replace(model, metadata=keys, tensors=own)), replace(model, tensors=head)


def hit_rate(log):
    n_right, n_run = drafts_in(log)
    return n_right / max(n_run, 1)


@pytest.mark.parametrize("arch", ["qwen35", "qwen35moe", "qwen3next"])
def test_it_drafts_by_default_and_changes_no_logit(arch):
    model, flags = model_file(twin(arch, noise=0.03)), ("-t", 1, "-ub", 24, "-c", 512)
    plain = answer(model, TEXT, 150, *flags, *NONE)
    assert "nextn" not in plain.log
    learnt = answer(model, TEXT, 150, *flags)
    assert "the nextn head lies with the output" in learnt.log
    assert_identical(learnt, plain)
    fixed = answer(model, TEXT, 150, *flags, FIXED, *MTP, "--draft-max", 2)
    assert_identical(fixed, plain)
    assert 0.3 < hit_rate(fixed.log) < 0.95


def test_a_head_that_is_always_wrong_is_soon_left_alone():
    model = tiny_model("qwen35", "q8_0", nextn=True)
    drafted = answer(model, TEXT, 300, "-t", 1, *MTP)
    assert_identical(drafted, answer(model, TEXT, 300, "-t", 1, *NONE))
    assert drafts_in(drafted.log)[1] < 100


@pytest.mark.parametrize(
    ("mode", "shares", "noise"),
    [("layer", "2,2,1", 0), ("tensor", "1,1", 0), ("tensor", "1,2,1", 0)],
)
def test_it_drafts_in_a_split(mode, shares, noise):
    model = model_file(twin("qwen35moe", noise))
    with workers(shares.count(",") + 1, "-t", 1) as cluster:
        flags = ("--rpc", rpc_list(cluster), "-sm", mode, "-ts", shares, "-t", 1, "-c", 512)
        drafted = answer(model, TEXT, 100, *flags, FIXED, *MTP)
        assert_identical(drafted, answer(model, TEXT, 100, *flags, *NONE))
    n_right, n_run = drafts_in(drafted.log)
    assert n_right > (20 if noise else 60) and (noise or n_right > 0.9 * n_run)


def test_its_drafts_follow_one_another_through_the_stages():
    """A step holds only one draft, so all further ones are in flight behind it."""
    model = model_file(twin(noise=0.03))
    with workers(3, "-t", 1) as cluster:
        flags = ("--rpc", rpc_list(cluster), "-ts", "2,2,1", "-ub", 2, "-c", 512)
        drafted = answer(model, TEXT, 150, *flags, FIXED, *MTP)
    assert_identical(drafted, answer(model, TEXT, 150, "-t", 1, *NONE))
    assert drafts_in(drafted.log)[0] > 20


def test_a_server_gives_the_same_answers_and_vectors():
    def ask(server, body):
        return server.json("/v1/chat/completions", body)["choices"]

    def embed(server):
        return server.json("/v1/embeddings", {"input": [TEXT, "a"]})["data"]

    model = model_file(twin(noise=0.03))
    flags = ("--embeddings", "--pooling", "mean")
    with Server(model, *flags, *NONE) as server:
        plain, vectors = [ask(server, body) for body in requests()], embed(server)
    with serving(model, *flags, FIXED, *MTP) as server, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda body: ask(server, body), requests())) == plain
        assert embed(server) == vectors
        assert server.metric("llamacpp:spec_decode_num_accepted_tokens_total") > 50


def test_its_cache_is_shared_with_the_models():
    """The later prompts start from the first one's pages: whole ones, and a copied one."""

    def timings(prompt):
        body = {"prompt": prompt, "max_tokens": 40, "temperature": 0, "ignore_eos": True}
        return server.json("/v1/completions", body)["timings"]

    with (
        Server(model_file(twin()), FIXED, *MTP, "-np", 3) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        first = timings(3 * TEXT)
        later = list(pool.map(timings, [3 * TEXT + "?", 3 * TEXT + "!"]))
    assert all(one["cache_n"] > 128 and one["cache_n"] % 64 for one in later)
    assert all(one["draft_n_accepted"] > 0.9 * one["draft_n"] > 15 for one in (first, *later))


def test_it_moves_with_the_output_when_a_worker_is_lost(tmp_path):
    model, head = apart(twin())
    make_model.write(head, tmp_path / "head.gguf")
    flags = ("-m", model, "-c", 1024, "-md", tmp_path / "head.gguf", FIXED, *MTP)
    with (
        workers(2, "-t", 1) as cluster,
        running(*flags, "--rpc", rpc_list(cluster), "-ts", "1,1", n_tokens=600) as master,
    ):
        with master.held_in_mid_answer():
            cluster[1].kill()
        log = master.finish(0)
    assert f"going on with {cluster[0].address} (layers 0-3" in log
    assert drafts_in(log)[0] > 350
    assert master.text == answer(model, "Hello", 600, "-t", 1, *NONE).text


@test_gpu.pytestmark
@pytest.mark.skipif(bool(SANITIZER), reason="the emulation brings a sanitizer of its own")
def test_a_gpu_runs_it_only_when_asked(tmp_path):
    results = guesses_and_references("qwen3_5", tmp_path, env=test_gpu.emulated())
    assert_near(*results)
    words = ["run", "-m", tiny_model("qwen35", "q8_0", layers=1, interval=1, nextn=True)]
    words += ["-p", "a", "-no-cnv", "-n", 1, "-c", 64]
    for flags, line in (((), "could change the text here"), (MTP, "lies with the output")):
        assert f"the nextn head {line}" in shoal(*words, *flags, env=test_gpu.emulated()).stderr


def plan(model, *flags):
    return json.loads(shoal("plan", "-m", model, "-t", 1, "--json", *flags).stdout)


def shares(plan):
    return [node["share"] for node in plan["nodes"]]


def test_it_takes_memory_only_where_it_drafts():
    whole, (bare, _) = model_file(twin()), apart(twin())
    with_head, without = plan(whole, "-c", 4096), plan(bare, "-c", 4096)
    taken = sum(
        shares(with_head)[0][key] - shares(without)[0][key] for key in ("weight_bytes", "kv_bytes")
    )
    assert without["nextn_bytes"] == 0 and 3 << 20 < taken < with_head["nextn_bytes"]
    for flags in (NONE, ("--spec-type", "ngram-simple"), ("-md", bare)):
        assert shares(plan(whole, "-c", 4096, *flags)) == shares(plan(bare, "-c", 4096, *flags))
    unquantised = tiny_model("qwen35", "f16", nextn=True)
    assert plan(unquantised)["nextn_bytes"] == 0 < plan(unquantised, *MTP)["nextn_bytes"]


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_a_plan_does_without_it_rather_than_give_less(mode):
    def gives(plan):
        cuts = [
            {**share, "weight_bytes": 0, "kv_bytes": 0, "work_bytes": 0}
            for share in shares(plan)
            if share
        ]
        return plan["n_ctx"], plan["n_parallel"], plan["n_recurrent_slots"], cuts

    model, has_head = tiny_model("qwen35", "q8_0", nextn=True), []
    for memory in ("12M" if mode == "layer" else "7M", "400M"):
        with workers(1 + (mode == "tensor"), "-t", 1, "-m", memory) as cluster:
            flags = ("--rpc", rpc_list(cluster), "-sm", mode, "-ub", 64, "--for", "run")
            flags += ("-ts", ",".join("1" * len(cluster)))
            drafting = plan(model, *flags)
            assert gives(drafting) == gives(plan(model, *flags, *NONE))
        has_head.append(drafting["nextn_bytes"] > 0)
    assert has_head == [False, True]


def short_run(model, *flags, status=0):
    words = ("-p", TEXT, "-no-cnv", "-n", 20, "--temp", 0, "--ignore-eos", "-t", 1, "-c", 256)
    return shoal("run", "-m", model, *words, FIXED, *flags, status=status)


def test_an_mtp_file_is_found_beside_the_model_or_named(tmp_path):
    bare, head = apart(twin())
    model = shutil.copy(bare, tmp_path / "m-Q8_0.gguf")
    plain = short_run(model, *NONE).stdout
    assert "no mtp- file lies beside it" in short_run(model, *MTP, status=1).stderr
    make_model.write(apart(twin("qwen35moe"))[1], tmp_path / "mtp-m-Q8_0-other.gguf")
    make_model.write(head, tmp_path / "mtp-F16.gguf")
    with Worker("-t", 1) as worker:
        for done in (
            short_run(model),
            short_run(model, *MTP, "--rpc", worker.address),
            short_run(bare, "-md", tmp_path / "mtp-F16.gguf"),
            short_run(bare, *MTP, "-md", model_file(twin())),
        ):
            assert done.stdout == plain and drafts_in(done.stderr)[0] >= 12
    assert "it holds only a nextn head" in short_run(tmp_path / "mtp-F16.gguf", status=1).stderr


def test_a_model_whose_head_was_cut_out_takes_the_one_beside_it(tmp_path):
    whole = twin()
    rest = {name: one for name, one in whole.tensors.items() if not name.startswith(HEAD)}
    make_model.write(replace(whole, tensors=rest), tmp_path / "m.gguf")
    assert "nextn" not in short_run(tmp_path / "m.gguf").stderr
    make_model.write(apart(whole)[1], tmp_path / "mtp-m.gguf")
    assert drafts_in(short_run(tmp_path / "m.gguf").stderr)[0] >= 12


def unfit_heads():
    def changed(tensors):
        head = apart(twin())[1]
        kept = {name: one for name, one in (head.tensors | tensors).items() if one}
        return replace(head, tensors=kept)

    def with_keys(keys):
        head = apart(twin())[1]
        return replace(head, metadata=head.metadata | keys)

    return {
        'its architecture is "qwen35moe"': lambda: apart(twin("qwen35moe"))[1],
        "with 8 layers, and this one has 4": lambda: with_keys({"qwen35.block_count": 9}),
        "with 1024 tokens, and this one has 512": lambda: with_keys(make_model.vocabulary(1024)),
        "blk.4.attn_k.weight is missing": lambda: changed({f"{HEAD}attn_k.weight": None}),
        "blk.4.odd.weight has no place": lambda: changed({f"{HEAD}odd.weight": tensor(np.ones(4))}),
    }


@pytest.mark.parametrize("cause", unfit_heads())
def test_a_head_that_does_not_fit_is_an_error_only_if_asked_for(tmp_path, cause):
    model, path = shutil.copy(apart(twin())[0], tmp_path / "m.gguf"), tmp_path / "mtp-m.gguf"
    make_model.write(unfit_heads()[cause](), path)
    for flags, status in (((), 0), (MTP, 1), (("-md", path), 1)):
        log = short_run(model, *flags, status=status).stderr
        assert f"{path}: " in log and cause in log


def test_a_head_of_other_weights_or_with_damage_does_not_stop_the_model(tmp_path):
    bare, head = apart(twin())
    model, path = shutil.copy(bare, tmp_path / "m.gguf"), tmp_path / "mtp-m.gguf"
    plain = short_run(model, *NONE).stdout

    def log():
        done = short_run(model)
        assert done.stdout == plain
        return done.stderr

    path.write_bytes(b"GGUF")
    assert f"passing over a nextn head: {path}" in log()
    make_model.write(replace(head, seed=2), path)
    assert "it was made from another model" in log()
    head.tensors[f"{HEAD}nextn.hnorm.weight"] = tensor(np.full(WIDTH, np.nan))
    make_model.write(head, path)
    assert log().count("going on without the nextn head: it gave NaN") == 1


def test_draft_mtp_says_what_it_lacks():
    assert "a llama model cannot draft" in short_run(tiny_model(), *MTP, status=1).stderr
    assert "is left out" in short_run(model_file(twin()), "-ub", 1).stderr
    assert "do not ask" in short_run(model_file(twin()), "-ub", 1, *MTP, status=1).stderr
    both = ("--spec-type", "draft-simple,draft-mtp", "-md", "a.gguf")
    assert "cannot both draft" in short_run("m.gguf", *both, status=2).stderr


def test_a_pull_brings_the_mtp_file_along(hub):
    bare, head = apart(twin())
    hub.files = {"m-Q8_0.gguf": bare.read_bytes(), "m-Q4_0.gguf": model_file(twin()).read_bytes()}
    before = pull(":Q8_0")
    hub.files |= dict.fromkeys(["mtp-m-F16.gguf", "mtp-m-Q8_0.gguf"], model_file(head).read_bytes())
    assert pull(":Q8_0") == before
    assert [path.name for path in before.parent.glob("mtp-*")] == ["mtp-m-Q8_0.gguf"]
    retrained = hub.files["mtp-m-Q8_0.gguf"][:-64] + bytes(64)
    hub.files["mtp-m-Q8_0.gguf"] = retrained
    assert pull(":Q8_0").with_name("mtp-m-Q8_0.gguf").read_bytes() == retrained
    assert not list(pull(":Q4_0").parent.glob("mtp-*"))  # it has a head of its own
    for flags in (
        ("-hf", f"{REPOSITORY}:Q8_0"),
        ("-m", bare, "-hfd", f"{REPOSITORY}:F16", *MTP),
        ("-m", bare, "-hfd", f"{REPOSITORY}:mtp-m-F16.gguf"),
    ):
        assert json.loads(shoal("plan", "--json", *flags).stdout)["nextn_bytes"] > 0
