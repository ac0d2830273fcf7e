"""Several models on one port: which there are, which one answers, and when they come and go."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from family_cases.encoders import DOCUMENTS, ENCODERS, QUERY
from mock_hub import REPOSITORY
from models import tiny_model
from programs import SANITIZER, SHOAL, shoal
from pulling import hub_fixture, pull  # noqa: F401
from retrieval import EXACT, encoder_file, recorded
from routing import ASK, Router, fill
from scripted import chat_model, scripted_model
from serving import HELLO, Server, receive
from workers import DEADLINE_S, Worker, origins, wait_until

KEY = {"Authorization": "Bearer secret"}


@cache
def speaker(word):
    """A model that answers `ASK` with that word, whose letters differ."""
    return scripted_model("o", *word)


def speakers(folder, *words):
    return fill(folder, {f"{word}.gguf": speaker(word) for word in words})


def says(router, model):
    return router.json("/completion", {"model": model, "prompt": "Hello", "temperature": 0})[
        "content"
    ]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Models in every place where they may lie, among files that are none."""
    root = fill(tmp_path_factory.mktemp("models"), {"outside.gguf": speaker("x")}) / "in"
    files = {
        "cat.gguf": speaker("cat"),
        "模型 b.GGUF": speaker("bin"),
        "own/weights-Q8_0.gguf": speaker("fun"),
        "own/mmproj-F16.gguf": speaker("x"),
        "own/small-draft.gguf": speaker("x"),
        "maker/both/a.gguf": speaker("ab"),
        "maker/both/b.gguf": speaker("ba"),
        ".hidden.gguf": speaker("x"),
        "projector.gguf": tiny_model(layers=1, metadata={"general.architecture": "clip"}),
        "embedder.gguf": encoder_file("bert"),
        "pooler.gguf": tiny_model(layers=1, metadata={"llama.pooling_type": 3}),
        "reranker.gguf": encoder_file("bert-reranker"),
    }
    parts = sorted(tiny_model(layers=1, parts=2).parent.glob("*.gguf"))
    files |= {f"split/{part.name}": part for part in parts}
    files |= {parts[0].name.replace("model", "half"): parts[0]}
    fill(root, files)
    (root / "cut.gguf").write_bytes(speaker("x").read_bytes()[:-1000])
    (root / "notes.txt").write_text("no model")
    (root / "loop").symlink_to(root)
    os.mkfifo(root / "pipe.gguf")
    return root


@pytest.fixture(scope="module")
def router(folder):
    with (
        Worker("-t", 1) as worker,
        Router(
            "--models-dir", folder, "--models-max", 0, "--rpc", worker.address, *EXACT
        ) as started,
    ):
        yield started


def test_a_folders_models_are_listed_and_its_other_files_are_not(router):
    listing = router.json("/v1/models")
    uses = {model["name"]: model["capabilities"] for model in listing["models"]}
    chats = ["cat", "模型 b", "own", "maker/both/a", "maker/both/b", "split"]
    others = {"embedder": ["embedding"], "pooler": ["embedding"], "reranker": ["rerank"]}
    assert uses == {name: ["completion"] for name in chats} | others
    assert [model.id for model in router.client.models.list()] == list(uses)
    assert router.client.models.retrieve("maker/both/b").id == "maker/both/b"
    passed_over = [line for line in router.log().splitlines() if line.startswith("passing over")]
    assert len(passed_over) == 3
    assert all(name in "".join(passed_over) for name in ("cut.gguf", "projector.gguf", "half-"))


def test_the_named_model_answers(router):
    words = {
        "cat": "cat",
        "模型 b": "bin",
        "own": "fun",
        "maker/both/a": "ab",
        "maker/both/b": "ba",
    }
    words |= {"cat:latest": "cat", "Cat.gguf": "cat"}
    with ThreadPoolExecutor(len(words)) as pool:
        assert list(pool.map(lambda name: says(router, name), words)) == list(words.values())
    assert router.json("/completion", ASK | {"model": "split"})["tokens_predicted"] == 6
    assert router.json("/v1/completions", {"model": "own:latest", "prompt": "a"})["model"] == "own"
    assert router.json("/props?model=maker%2Fboth%2Fa")["model_path"].endswith("/both/a.gguf")
    assert router.log().count("loading cat\n") == 1


def test_a_name_that_is_not_listed_is_refused(router, folder):
    outside = folder.parent / "outside"
    for name in ("dog", "../outside", str(outside), f"{outside}.gguf", ".hidden", "maker/both"):
        assert "was not found" in router.refusal("/completion", ASK | {"model": name}, 404)
    assert "no model that can run" in router.refusal("/completion", ASK | {"model": "cut"}, 404)
    assert "name is missing" in router.refusal("/completion", ASK)
    assert "must be a string" in router.refusal("/completion", ASK | {"model": 1})
    for path in ("/v1/models/dog", "/props?model=dog", "/metrics?model=dog", "/health?model=dog"):
        router.refusal(path, status=404)


def test_a_chat_model_an_embedder_and_a_reranker_share_a_worker(router):
    with Server(encoder_file("bert"), *EXACT) as alone:
        vectors = alone.json("/v1/embeddings", {"input": DOCUMENTS})["data"]
    with router.busy("split"):
        assert (
            router.json("/v1/embeddings", {"model": "embedder", "input": DOCUMENTS})["data"]
            == vectors
        )
        ranks = router.json("/rerank", {"model": "reranker", "query": QUERY, "texts": DOCUMENTS})
        assert router.loaded() >= {"split", "embedder", "reranker"}
    scores = [rank["score"] for rank in sorted(ranks, key=lambda rank: rank["index"])]
    bound = ENCODERS["bert-reranker"].bound
    assert scores == pytest.approx(recorded("bert-reranker")[0, :, 0], abs=bound)
    assert router.json("/v1/embeddings", {"model": "pooler", "input": "a"})["data"]
    router.refusal("/v1/embeddings", {"model": "split", "input": "a"}, 501)


def test_metrics_tell_the_models_apart_and_outlast_an_unload(router):
    name = "llamacpp:tokens_predicted_total"
    router.text("split")
    before = router.metric(f'{name}{{model="split"}}')
    wait_until(lambda: router.request("/models/unload", {"model": "split"}).status == 200)
    assert router.metric('shoal_ready{model="split"}') == 0
    assert "split is unloaded" in router.refusal("/health?model=split", status=503)
    router.text("split")
    assert router.metric(f'{name}{{model="split"}}') == before + 6
    assert f"\n{name} {before + 6:.0f}\n" in router.request("/metrics?model=split").content.decode()


def test_the_idle_model_that_was_used_longest_ago_gives_way(tmp_path):
    fill(speakers(tmp_path, "ab", "cd"), {"long.gguf": chat_model()})
    with Router("--models-dir", tmp_path, "--models-max", 2) as router:
        assert router.loaded() == set()
        for name in ("ab", "cd", "ab", "long"):
            router.text(name)
        assert router.loaded() == {"ab", "long"}
        with router.busy("long"):
            assert [says(router, name) for name in ("ab", "cd", "ab")] == ["ab", "cd", "ab"]
            assert router.loaded() == {"ab", "long"}
            assert "busy with 1 request" in router.refusal("/models/unload", {"model": "long"}, 409)


def test_a_request_waits_for_a_busy_model_and_models_take_turns(tmp_path):
    fill(speakers(tmp_path, "ab", "cd"), {"long.gguf": chat_model()})
    with Router("--models-dir", tmp_path, "--models-max", 1) as router:
        large = {"model": "ab", "prompt": "Hello", "temperature": 0, "padding": "x" * 300_000}
        with router.busy("long"):
            with router.send("/completion", large):
                router.wait_for_log("ab waits for long")
            wait_until(lambda: router.states()["ab"] == "unloaded")
            router.text("long")  # it takes requests again, as nobody waits for its place
            waiting = router.send("/completion", large)
            wait_until(lambda: router.log().count("ab waits for long") == 2)
            router.refusal("/completion", large | {"model": "dog"}, 404)
            assert router.states() == {"ab": "loading", "cd": "unloaded", "long": "loaded"}
        assert receive(waiting).json["content"] == "ab"
        names = ["ab", "cd"] * 8
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(lambda name: says(router, name), names)) == names

        with router.busy("long"):
            waiting = router.send("/completion", large)
            wait_until(lambda: router.log().count("ab waits for long") == 3)
            router.process.send_signal(signal.SIGTERM)
            assert receive(waiting).json["error"]["message"] == "the server is stopping"
            router.wait_for_log("long: stopping once the answers under way are done")
        assert router.process.wait(DEADLINE_S) == 0


def test_models_that_share_a_worker_outlive_it(tmp_path):
    fill(tmp_path, {"a.gguf": chat_model(), "b.gguf": chat_model()})
    with (
        Worker("-t", 1) as worker,
        Router("--models-dir", tmp_path, "--rpc", worker.address) as router,
    ):
        texts = [router.text(name) for name in "ab"]
        worker.process.kill()
        worker.process.wait()
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(router.text, "ab")) == texts
        assert all(f"{name}: going on with local" in router.log() for name in "ab")


def test_a_model_gives_way_when_a_worker_is_short_of_memory(tmp_path):
    models = speakers(tmp_path / "models", "ab", "cd")
    fill(models, {"huge.gguf": speaker("x"), "embedder.gguf": encoder_file("bert")})
    presets = tmp_path / "presets.ini"
    presets.write_text("[huge]\nc = 1000000\nts = 1\n")
    with (
        Worker("-d", "CPU", "-t", 1, "-m", "16M") as worker,
        Router(
            "--models-dir", models, "--models-preset", presets, "--rpc", worker.address, "-ub", 8
        ) as router,
    ):

        def plan(name):
            assert says(router, name) == name
            report = router.report(name)
            return report["n_ctx"], [node["name"] for node in report["nodes"] if node["share"]]

        alone = plan("ab")
        assert 4096 < alone[0] < 32768
        assert alone[1] == [worker.address]
        assert plan("cd") == alone
        assert router.loaded() == {"cd"}
        assert plan("ab") == alone
        assert origins(worker).sent == 0

        router.json("/v1/embeddings", {"model": "embedder", "input": "a"})
        assert "does not fit" in router.refusal("/completion", ASK | {"model": "huge"}, 500)
        assert router.loaded() == {"ab", "embedder"}
        assert router.json("/v1/models/huge")["status"] == {"value": "unloaded", "failed": True}
        assert "is shared" not in router.log()


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer writes a shadow of the unused cache")
def test_the_masters_memory_counts_as_taken_before_a_cache_is_filled(tmp_path):
    wide = tiny_model(mix="q8_0", layers=16)
    flags = ("-ctk", "f32", "-ub", 8)
    with Server(wide, "-c", 65536, "-np", 1, *flags) as probe:
        (node,) = probe.json("/cluster")["nodes"]
    n_context = int(0.7 * 65536 * node["offered_bytes"] / node["share"]["kv_bytes"])
    if n_context > 16_000_000:
        pytest.skip("no context is long enough to fill this machine's memory")
    fill(tmp_path, {"a.gguf": wide, "b.gguf": wide})
    with Router("--models-dir", tmp_path, "-c", n_context, *flags) as router:
        assert router.text("a") == router.text("b")
        assert router.loaded() == {"b"}


def test_what_needs_no_weights_loads_nothing(tmp_path):
    with Router("--models-dir", speakers(tmp_path, "ab", "cd"), "--models-max", 1) as router:
        count = {"model": "ab", "messages": HELLO}
        says(router, "ab")
        expected = router.json("/v1/messages/count_tokens", count)
        assert router.json("/v1/messages/count_tokens", count | {"model": "cd"}) == expected
        assert router.json("/api/show", {"name": "cd:latest"})["details"]["family"] == "llama"
        assert [model["name"] for model in router.json("/api/tags")["models"]] == ["ab", "cd"]
        assert [model["name"] for model in router.json("/api/ps")["models"]] == ["ab"]


def test_files_may_come_change_and_go(tmp_path):
    with Router("--models-dir", speakers(tmp_path, "ab")) as router:
        assert says(router, "any") == says(router, None) == "ab"
        speakers(tmp_path, "cd", "ef")
        assert says(router, "cd") == "cd"
        shutil.copy(speaker("new"), tmp_path / "ab.gguf")
        assert says(router, "ab") == "new"
        (tmp_path / "ef.gguf").unlink()
        assert router.states() == {"ab": "loaded", "cd": "loaded"}
        (tmp_path / "ab.gguf").write_bytes(b"damaged")
        assert "cannot load ab" in router.refusal("/completion", ASK | {"model": "ab"}, 500)
        assert says(router, "cd") == "cd"


def test_a_request_finds_a_file_that_has_moved_and_no_other_in_place_of_one_that_has_gone(tmp_path):
    fill(speakers(tmp_path, "ab"), {"own/q4.gguf": speaker("cat")})
    with Router("--models-dir", tmp_path) as router:
        (tmp_path / "own/q4.gguf").rename(tmp_path / "own/q8.gguf")
        assert says(router, "own") == "cat"
        (tmp_path / "ab.gguf").unlink()
        assert "was not found" in router.refusal("/completion", ASK | {"model": "ab"}, 404)
        assert says(router, "any") == "cat"
        (tmp_path / "own/q8.gguf").unlink()
        assert says(router, "own") == "cat"


@pytest.mark.skipif(sys.platform == "darwin", reason="its file names must be UTF-8")
def test_a_file_whose_name_is_not_utf8_answers_to_the_listed_name(tmp_path):
    fill(speakers(tmp_path, "ab"), {os.fsdecode(b"caf\xe9.gguf"): speaker("cat")})
    with Router("--models-dir", tmp_path) as router:
        assert [says(router, name) for name in router.states()] == ["ab", "cat"]


def test_only_those_who_may_can_load_and_unload(tmp_path):
    with Router("--models-dir", speakers(tmp_path, "ab", "cd"), "--api-key", "secret") as router:
        assert router.request("/models/load", {"model": "ab"}, headers=KEY).json == {
            "success": True
        }
        router.refusal("/models/unload", {"model": "ab"}, 401)
        for path in ("/models/load", "/completion", "/tokenize"):
            router.refusal(path, ASK | {"model": "cd"}, 401)
        for path in ("/props", "/slots", "/cluster", "/metrics"):
            router.refusal(f"{path}?model=cd&autoload=true", status=401)
        for path in ("/health?model=cd&autoload=1", "/v1/models/cd?autoload=1", "/models?model=cd"):
            assert str(tmp_path) not in router.request(path).content.decode()
        image = KEY | {"Sec-Fetch-Site": "cross-site"}
        assert "not loaded" in router.refusal("/props?model=cd&autoload=1", headers=image)
        assert "not loaded" in router.refusal("/props?model=cd&autoload=false", headers=KEY)
        assert router.loaded() == {"ab"}
        assert router.request("/models/unload", {"model": "ab"}, headers=KEY).status == 200
        assert router.loaded() == set()


def test_presets_give_each_model_its_flags(tmp_path):
    models = speakers(tmp_path / "models", "ab", "cd", "ef")
    presets = tmp_path / "presets.ini"
    presets.write_text(
        "version = 1\n; for all\n[*]\nc = 256\nembeddings = true\njinja = true\n\n"
        "[ab]\r\nLLAMA_ARG_CTX_SIZE = 512  ; more\nnp = 2\ntemp = 0.25\nembedding = false\n"
        "context-shift = false\nkv-unified = false\nload-on-startup = true\nalias = first,best\n"
        f"[own]\nmodel = {speaker('xyz')}\n[mistyped]\nc = 64\n"
    )
    flags = ("--models-dir", models, "--models-preset", presets, "--temp", 0.5)
    with Router(*flags, "--no-models-autoload") as router:

        def settings(name):
            props = router.json(f"/props?model={name}")
            defaults = props["default_generation_settings"]
            embeds = router.request("/v1/embeddings", {"model": name, "input": "a"}).status == 200
            return (
                defaults["n_ctx"],
                props["total_slots"],
                defaults["params"]["temperature"],
                embeds,
            )

        wait_until(lambda: router.loaded() == {"ab"}, router.log)
        assert settings("best") == (512, 2, 0.5, False)
        assert "/models/load" in router.refusal("/completion", ASK | {"model": "cd"})
        router.json("/models/load", {"model": "cd"})
        assert settings("cd") == (256, 8, 0.5, True)
        body = {"model": "own", "prompt": "Hello", "temperature": 0}
        assert router.json("/completion?autoload=true", body)["content"] == "xyz"
        assert "there is no model named mistyped" in router.log()

    for text, cause in {
        "[ab]\napi-key = a": "line 2: --api-key is for the whole server",
        "[ab]\nlora = a.gguf": "merge the adapter",
        "[ab]\ncache-prompt = false": "set cache_prompt to false in each request",
        "[ab]\nc = many": "[ab]: -c: ",
        "[ab]\nswa-full = perhaps": "neither true nor false",
        "[*]\nmodel = a.gguf": "own section",
        "\n[ab": "line 2 is neither",
    }.items():
        presets.write_text(text)
        assert cause in shoal("serve", "--port", 0, *flags, status=1).stderr


def test_without_a_model_the_pulled_ones_are_served(hub):
    assert "--models-dir" in shoal("serve", "--port", 0, status=2).stderr
    hub.files["model-Q8_0.gguf"] = speaker("ab").read_bytes()
    for suffix in ("", ":Q4_K_M", ":Q8_0"):
        pull(suffix)
    with Router() as router:
        assert list(router.states()) == [f"{REPOSITORY.lower()}:{q}" for q in ("Q4_K_M", "Q8_0")]
        assert says(router, f"{REPOSITORY}:Q8_0") == "ab"


def test_a_signal_breaks_off_the_download_of_a_draft(hub):
    has_begun = threading.Event()

    def stall(_exchange):
        has_begun.set()
        hub.released.wait(2 * DEADLINE_S)

    hub.file_faults = [stall]
    command = [SHOAL, "serve", "--port", "0", "-m", speaker("ab"), "-hfd", REPOSITORY]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            assert has_begun.wait(DEADLINE_S)
            process.terminate()
            assert process.wait(DEADLINE_S) == 130
        finally:
            process.kill()


def test_flags_that_leave_nothing_to_serve_or_contradict_are_refused(tmp_path):
    for flags, status, cause in (
        (("--models-dir", tmp_path / "absent"), 1, "cannot read the folder"),
        (("--models-dir", tmp_path), 1, "there is no model that can run"),
        (("--models-dir", tmp_path, "-m", "a.gguf"), 2, "give one of them"),
        (("--models-dir", tmp_path, "--alias", "a"), 2, "--alias names one model"),
    ):
        assert cause in shoal("serve", "--port", 0, *flags, status=status).stderr
