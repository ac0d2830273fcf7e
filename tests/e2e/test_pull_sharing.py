"""Living beside the hub's other clients: their token, their caches, and its rate limits."""

import os
import shutil
import signal
import time
from email.utils import formatdate

import pytest
from checkpoints import checkpoint
from mock_hub import REPOSITORY, MockHub, answer, tree_entry
from models import tiny_model
from programs import shoal
from pulling import FILE, hub_fixture, model_bytes, pull, refusal, running_pull  # noqa: F401

OFFLINE = {"HF_HUB_OFFLINE": "1"}


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def tokens(hub):
    return {seen.authorization for seen in hub.seen}


@pytest.fixture
def home(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME")
    return tmp_path


@pytest.mark.parametrize(
    ("variable", "value", "place"),
    [
        ("HF_TOKEN", "", ".cache/huggingface/token"),
        ("XDG_CACHE_HOME", "{}/x", "x/huggingface/token"),
        ("HF_HOME", "{}/x", "x/token"),
        ("HF_HOME", "~/x", "x/token"),
        ("HF_TOKEN_PATH", "{}/x", "x"),
    ],
)
def test_the_saved_token_is_found_where_the_hubs_tools_put_it(hub, home, variable, value, place):
    write(home / ".cache/huggingface/token", b"hf_other")
    write(home / place, b"hf_saved")
    pull(**{variable: value.format(home)})
    assert tokens(hub) == {"Bearer hf_saved"}


@pytest.mark.parametrize(
    ("saved", "env", "sent"),
    [
        ("hf_saved\r\n".encode("utf-16"), {}, "Bearer hf_saved"),
        (b"hf_saved", {"HF_TOKEN": "hf_given"}, "Bearer hf_given"),
        (b"hf_saved", {"HUGGING_FACE_HUB_TOKEN": "hf_given"}, "Bearer hf_given"),
        (b"hf_saved", {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
        (b"hf_saved\nHost: x", {}, None),
        (b"", {}, None),
    ],
)
def test_which_token_is_sent(hub, home, saved, env, sent):
    write(home / ".cache/huggingface/token", saved)
    said = shoal("pull", REPOSITORY, env=env).stderr
    assert tokens(hub) == {sent}
    assert "hf_saved" not in said
    assert ("going on without the token in" in said) == (b"Host" in saved)


def test_the_saved_token_does_not_follow_a_redirect(hub, home):
    write(home / ".cache/huggingface/token", b"hf_saved")
    with MockHub() as store:
        hub.files[FILE] = store.files[FILE] = tiny_model().read_bytes()
        hub.file_faults = [
            answer(302, Location=f"{store.url}/{REPOSITORY}/resolve/{store.commit}/{FILE}")
        ] * 2
        assert pull().read_bytes() == hub.files[FILE]
    assert (tokens(hub), tokens(store)) == ({"Bearer hf_saved"}, {None})


def test_an_expired_saved_token_does_not_bar_a_public_model(hub, home):
    write(home / ".cache/huggingface/token", b"hf_expired")
    hub.api_faults = [answer(401)]
    assert "does not accept the token that `hf auth" in shoal("pull", REPOSITORY).stderr
    assert [seen.authorization for seen in hub.seen[:2]] == ["Bearer hf_expired", None]


def as_hub_cache(root, files, commit="a" * 40, has_links=True):
    folder = root / "models--owner--MODEL"
    write(folder / "refs/main", commit.encode())
    for path, data in files.items():
        entry, place = tree_entry(path, data), folder / "snapshots" / commit / path
        write(place, data)
        if has_links:
            blob = folder / "blobs" / entry.get("lfs", entry)["oid"]
            blob.parent.mkdir(exist_ok=True)
            place.rename(blob)
            place.symlink_to(os.path.relpath(blob, place.parent))


def as_hub_cache_without_links(root, files):
    as_hub_cache(root, files, has_links=False)


def as_flat_cache(root, files):
    for path, data in files.items():
        write(root / f"{REPOSITORY}/{path}".replace("/", "_"), data)


def state(root):
    return {path: (path.lstat().st_ctime_ns, path.lstat().st_size) for path in root.rglob("*")}


@pytest.mark.parametrize("offline", [{}, OFFLINE])
@pytest.mark.parametrize(
    ("fill", "variable", "place"),
    [
        (as_hub_cache, "", ".cache/huggingface/hub"),
        (as_hub_cache, "HF_HOME", "x/hub"),
        (as_hub_cache, "LLAMA_CACHE", "x"),
        (as_hub_cache_without_links, "HF_HUB_CACHE", "x"),
        (as_flat_cache, "", ".cache/llama.cpp"),
        (as_flat_cache, "XDG_CACHE_HOME", "x/llama.cpp"),
    ],
)
def test_a_model_in_another_cache_is_not_fetched_again(hub, home, fill, variable, place, offline):
    parts = sorted(tiny_model(layers=1, parts=2).parent.iterdir())
    hub.files = {f"all/{part.name}": part.read_bytes() for part in parts}
    hub.files["eagle3-model-Q8_0.gguf"] = model_bytes(seed=2)
    fill(home / place, hub.files)
    before, env = state(home / place), offline | ({variable: str(home / "x")} if variable else {})
    path = pull(**env)
    assert path.read_bytes() == parts[0].read_bytes()
    shoal("-hf", REPOSITORY, "-p", "Hi", "-n", 1, "-t", 1, env=env)
    assert hub.downloads() == []
    assert state(home / place) == before


@pytest.mark.parametrize("offline", [{}, OFFLINE])
def test_safetensors_in_another_cache_are_converted_and_stay(hub, home, offline):
    hub.files = dict(sorted(checkpoint().files(shards=2).items()))
    root = home / ".cache/huggingface/hub"
    as_hub_cache(root, hub.files)
    before = state(root)
    shoal("convert", checkpoint().write(home / "Model"), "--outfile", home / "expected.gguf")
    assert pull(**offline).read_bytes() == (home / "expected.gguf").read_bytes()
    assert pull(**offline) == pull()
    assert hub.downloads() == []
    assert state(root) == before


def test_a_later_commit_and_another_type_are_told_apart(hub, home):
    hub.files["model-Q8_0.gguf"] = model_bytes(seed=2)
    as_hub_cache(home / ".cache/huggingface/hub", {"model-Q8_0.gguf": model_bytes(2)}, "b" * 40)
    assert "HF_HUB_OFFLINE" in refusal(":Q4_K_M", **OFFLINE)
    assert pull(**OFFLINE) == pull(":Q8_0")
    shoal("-hf", REPOSITORY, "-p", "Hi", "-n", 1, "-t", 1)
    assert hub.downloads() == [(FILE, 0)]


@pytest.mark.parametrize("fill", [as_hub_cache, as_flat_cache])
def test_a_copy_with_other_contents_is_left_alone(hub, home, fill):
    fill(home / "x", {FILE: model_bytes()})
    next((home / "x").rglob("*.gguf")).write_bytes(model_bytes(seed=2))
    before = state(home / "x")
    if fill is as_hub_cache:
        assert "damaged" in refusal(LLAMA_CACHE=str(home / "x"), **OFFLINE)
    assert pull(LLAMA_CACHE=str(home / "x")).read_bytes() == model_bytes()
    assert state(home / "x") == before


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_copy_that_is_lost_later_is_downloaded(hub, home, is_deleted):
    root = home / ".cache/llama.cpp"
    as_flat_cache(root, {FILE: model_bytes()})
    os.truncate(pull(), 1000)
    assert hub.downloads() == []
    if is_deleted:
        shutil.rmtree(root)
    before = state(root)
    assert pull().read_bytes() == model_bytes()
    assert state(root) == before


def test_a_repository_with_a_longer_name_is_another_one(hub, home):
    write(home / f".cache/llama.cpp/Owner_Model_old_{FILE}", model_bytes())
    write(home / ".cache/llama.cpp/manifest=Owner=Model_old=latest.json", b"{}")
    assert "HF_HUB_OFFLINE" in refusal(**OFFLINE)


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry_After": 2}),
        (429, {"RateLimit": '"pages";r=9;t=600, "api"; r=0; t=2'}),
        (503, {"Retry_After": 2, "RateLimit": '"api";r=5;t=600'}),
    ],
)
def test_a_busy_hub_is_left_alone_for_as_long_as_it_asks(hub, status, headers):
    times = []

    def refuse(exchange):
        times.append(time.monotonic())
        answer(status, **headers)(exchange)

    def serve(exchange):
        times.append(time.monotonic())
        exchange.send_file()

    hub.file_faults = [refuse, serve]
    assert "trying again in 2 s" in shoal("pull", REPOSITORY).stderr
    assert times[1] - times[0] >= 2


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_wait_is_announced_and_can_be_interrupted(hub, as_date):
    later = formatdate(time.time() + 299, usegmt=True) if as_date else 299
    hub.api_faults = [answer(429, Retry_After=later)]
    with running_pull() as process:
        seconds = int(process.stderr.readline().split(b"trying again in ")[1].split()[0])
        assert 240 < seconds <= 299
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert len(hub.seen) == 1


@pytest.mark.parametrize("seconds", [86400, "9" * 30])
def test_a_wait_of_hours_is_not_begun(hub, seconds):
    hub.api_faults = [answer(429, Retry_After=seconds)]
    assert "); try again in " in refusal()
    assert len(hub.seen) == 1
