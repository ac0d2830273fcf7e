"""`plan -hf` and `inspect -hf` answer from a repository's headers, and keep nothing."""

import json
import mmap

import make_model
import pytest
from checkpoints import checkpoint
from mock_hub import REPOSITORY, answer
from models import model_file, tiny_model
from programs import shoal
from pulling import FILE, hub_fixture, pull  # noqa: F401
from test_nextn import MTP, apart, twin
from workers import Worker

MIB = 1 << 20
FIXED = ("--json", "-t", 1, "-c", 512)


@pytest.fixture(name="leftovers")
def leftovers_fixture(tmp_path, monkeypatch):
    """Lists what is in the cache of models and among the temporary files."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    return lambda: [*tmp_path.glob("*/shoal/models"), *tmp_path.glob("temporary/*")]


def shares(*flags):
    plan = json.loads(shoal("plan", *FIXED, *flags).stdout)
    assert plan["predicted"]["tg128"]["ts"] > 0
    draft = plan["draft"] and plan["draft"]["share"]
    return [node["share"] for node in plan["nodes"]], plan["nextn_bytes"], draft


def mapped(path):
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def test_a_model_of_240_gb_is_planned_from_its_headers(hub, tmp_path, leftovers):
    model = make_model.design("qwen3.5-397b-a17b", "q4_k_m", vocab=1024)
    parts = make_model.write(model, tmp_path / "m-Q4_K_M.gguf", 7, sparse=True, bare_first=True)
    hub.files = {f"Q4_K_M/{part.name}": mapped(part) for part in parts}
    with Worker("-t", 1, "-m", "8G") as worker:
        alone = ("-hf", f"{REPOSITORY}:Q4_K_M", "--rpc", worker.address, "-ts", 1)
        assert "does not fit" in shoal("plan", *FIXED, *alone, status=1).stderr
        assert hub.sent_bytes < MIB
        many = ("--rpc", worker.address, "--suppose", 63)
        assert shares("-hf", REPOSITORY, *many) == shares("-m", parts[0], *many)
    remote, local = (
        json.loads(shoal("inspect", "--json", *name).stdout)
        for name in (("-hf", REPOSITORY), (parts[3],))
    )
    assert remote == local | {"path": parts[0].name}
    assert remote["memory"]["weight_bytes"] > 230e9
    assert leftovers() == []


@pytest.mark.parametrize("shape", ["gemma4e", "glm-dsa", "qwen4exp", "deepseek4", "glm5-next"])
def test_a_plan_needs_no_tensor_that_lies_beyond_the_header(hub, tmp_path, shape, leftovers):
    model = make_model.design(f"tiny-{shape}", "q4_k_m")
    model.tensors = dict(sorted(model.tensors.items(), key=lambda item: -item[1].n_bytes))
    [path] = make_model.write(model, tmp_path / FILE, sparse=True)
    hub.files[FILE] = mapped(path)
    assert shares("-hf", REPOSITORY) == shares("-m", path)
    assert hub.sent_bytes == MIB < len(hub.files[FILE])
    assert leftovers() == []


def test_a_model_in_the_cache_is_planned_without_the_hub(hub):
    path = pull()
    hub.seen.clear()
    assert shares("-hf", REPOSITORY) == shares("-m", path)
    assert json.loads(shoal("inspect", "-hf", REPOSITORY, "--json").stdout)["path"] == str(path)
    assert hub.seen == []


def test_a_companion_is_passed_over(hub, leftovers):
    hub.files[FILE] = tiny_model(layers=1, metadata={"general.type": "adapter"}).read_bytes()
    hub.files["model-Q8_0.gguf"] = tiny_model(mix="q8_0").read_bytes()
    assert shares("-hf", REPOSITORY) == shares("-m", tiny_model(mix="q8_0"))
    assert leftovers() == []


def test_drafts_are_planned_from_their_headers_too(hub, tmp_path, monkeypatch, leftovers):
    bare, head = apart(twin())
    with_head = shares("-m", bare, "-md", model_file(head), *MTP)
    assert with_head[1] > 0
    hub.files = {"m-Q8_0.gguf": bare.read_bytes()}
    (tmp_path / "mtp-m-Q8_0.gguf").write_bytes(model_file(head).read_bytes())
    monkeypatch.chdir(tmp_path)  # a file here does not lie beside the model
    assert "mtp-" not in shoal("plan", *FIXED, "-hf", REPOSITORY).stderr
    assert shares("-hf", REPOSITORY)[1] == 0
    assert shares("-m", bare, "-hfd", REPOSITORY) == shares("-m", bare, "-md", bare)
    hub.files["mtp-m-Q8_0.gguf"] = model_file(head).read_bytes()
    assert shares("-hf", REPOSITORY, *MTP) == with_head
    by_default = shares("-hf", REPOSITORY)
    assert shares("-m", bare, "-hfd", f"{REPOSITORY}:mtp-m-Q8_0.gguf") == with_head
    assert leftovers() == []
    assert by_default == shares("-m", pull())


def test_a_model_that_would_not_run_is_refused_but_can_be_inspected(hub, leftovers):
    keys = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "strange"}
    hub.files[FILE] = tiny_model(metadata=keys | {"tokenizer.ggml.merges": ["a b"]}).read_bytes()
    assert '"strange"' in shoal("plan", "-hf", REPOSITORY, status=1).stderr
    assert (
        '"strange"' in json.loads(shoal("inspect", "-hf", REPOSITORY, "--json").stdout)["problem"]
    )
    assert leftovers() == []


def test_a_refused_range_leaves_nothing_behind(hub, leftovers):
    hub.files = {part.name: part.read_bytes() for part in tiny_model(parts=3).parent.iterdir()}
    hub.file_faults = [lambda exchange: exchange.send_file(), answer(403)]
    assert "00002-of-00003" in shoal("plan", "-hf", REPOSITORY, status=1).stderr
    assert leftovers() == []


@pytest.mark.parametrize("source", ["the safetensors", "m-F16.gguf"])
def test_a_model_that_must_be_made_is_planned_once_it_is_pulled(hub, source, leftovers):
    unquantised = {source: tiny_model(mix="f16", layers=1).read_bytes()}
    hub.files = unquantised if source.endswith(".gguf") else checkpoint().files()
    name = f"{REPOSITORY}:Q8_0"
    assert f"has to be made from {source}" in shoal("plan", "-hf", name, status=1).stderr
    assert hub.downloads() == leftovers() == []
    path = pull(":Q8_0")
    assert shares("-hf", name) == shares("-m", path)


def test_inspect_takes_one_model():
    assert "FILE is missing" in shoal("inspect", status=2).stderr
    assert "both name a model" in shoal("inspect", "m.gguf", "-hf", "a/b", status=2).stderr
