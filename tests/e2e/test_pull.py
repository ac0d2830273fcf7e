"""`shoal pull` against a mock hub."""

import os
import shutil
import signal
import subprocess
import time

import gguf
import numpy as np
import pytest
from checkpoints import checkpoint
from convert_cases import CASES
from mock_hub import REPOSITORY, MockHub, answer
from models import tiny_model
from programs import shoal
from pulling import FILE, hub_fixture, model_bytes, pull, refusal, running_pull  # noqa: F401
from real_model import real_model, real_model_file

CUT = 100_000
WEIGHT_SUFFIXES = (".gguf", ".safetensors", ".tmp")


def wait_for_partial_file(folder):
    deadline = time.monotonic() + 30
    while not any(file.stat().st_size == CUT for file in folder.rglob(".*.part")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def break_off(exchange):
    exchange.send_file(stop_after=CUT)


def stall(exchange):
    break_off(exchange)
    exchange.server.released.wait(60)


def redirect(origin):
    return lambda exchange: exchange.reply(302, b"Found", {"Location": origin + exchange.path})


def test_a_model_is_downloaded_once(hub, tmp_path):
    path = pull()
    assert path.read_bytes() == hub.files[FILE]
    assert path.parent.parent == tmp_path / "缓存 folder/shoal/models/owner/model"
    hub.commit, hub.files["README.md"] = "b" * 40, b"Read me again"
    assert pull() == pull(":q4_k_m") == path
    assert hub.downloads() == [(FILE, 0)]


def test_a_changed_model_is_downloaded_beside_the_old_one(hub):
    old = pull()
    hub.commit, hub.files[FILE] = "b" * 40, model_bytes(seed=2)
    assert str(old) in shoal("pull", REPOSITORY).stderr
    assert pull(HF_HUB_OFFLINE="1").read_bytes() == model_bytes(seed=2)
    assert old.read_bytes() == model_bytes(seed=1)


def test_a_cached_file_that_was_cut_short_is_downloaded_again(hub):
    os.truncate(pull(), CUT)
    assert pull().read_bytes() == hub.files[FILE]


def test_the_cache_is_under_home_by_default(hub, tmp_path):
    assert pull(XDG_CACHE_HOME="", HOME=str(tmp_path)).is_relative_to(tmp_path / ".cache/shoal")


def test_a_cache_that_cannot_be_made_is_named(hub, tmp_path):
    (tmp_path / "file").touch()
    message = refusal(XDG_CACHE_HOME=str(tmp_path / "file"))
    assert f"{tmp_path}/file/shoal: Not a directory. Set XDG_CACHE_HOME" in message


@pytest.mark.parametrize(
    ("suffix", "name"),
    [
        ("", "m-Q4_K_M.gguf"),
        (":f16", "m.f16.gguf"),
        (":BF16", "m-BF16.gguf"),
        (":Q4_0", "long name-Q4_0.gguf"),
        (":UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
        (":m-BF16.gguf", "m-BF16.gguf"),
        (":Q6_K", "模型 #1?%.gguf"),
    ],
)
def test_the_type_picks_the_file(hub, suffix, name):
    others = ["mmproj.f16.gguf", "m-Q4_0_4_4.gguf", "m-UD-Q4_K_M.gguf", "m-Q8_0.gguf"]
    wanted = ["m-BF16.gguf", "m.f16.gguf", "long name-Q4_0.gguf", "m-Q4_K_M.gguf"]
    hub.files = dict.fromkeys([*others, *wanted, "Q6_K/模型 #1?%.gguf"], model_bytes())
    assert pull(suffix).name == name
    assert len(hub.downloads()) == 1


def test_a_lone_gguf_needs_no_type_but_a_choice_lists_the_files(hub):
    hub.files = {"first.gguf": model_bytes(), "mmproj-F16.gguf": b""}
    assert pull().name == "first.gguf"
    hub.files["second.gguf"] = model_bytes()
    assert refusal().endswith("one of these:\n  first.gguf\n  second.gguf\n")
    assert "no GGUF file there is of the type Q8_0" in refusal(":Q8_0")


def test_a_split_model_comes_with_all_its_parts(hub):
    parts = sorted(tiny_model(layers=1, parts=3).parent.iterdir())
    hub.files = {f"Q4_K_M/{part.name}": part.read_bytes() for part in reversed(parts)}
    path = pull()
    assert path.name == parts[0].name
    assert all(path.with_name(part.name).read_bytes() == part.read_bytes() for part in parts)
    del hub.files[f"Q4_K_M/{parts[1].name}"]
    assert f"lacks Q4_K_M/{parts[1].name}" in refusal()


@pytest.mark.parametrize(("suffix", "outtype", "shards"), [("", "f16", 1), (":Q8_0", "q8_0", 3)])
def test_safetensors_are_converted(hub, tmp_path, suffix, outtype, shards):
    model, expected = checkpoint(), tmp_path / "expected.gguf"
    needed = model.files(shards=shards)
    hub.files = {**needed, "consolidated.safetensors": b"?", "onnx/config.json": b"?"}
    folder = model.write(tmp_path / "Model")
    shoal("convert", folder, "--outfile", expected, "--outtype", outtype)
    path = pull(suffix)
    assert path.read_bytes() == expected.read_bytes()
    assert not list(path.parent.glob("*.safetensors"))
    assert pull(suffix) == path
    assert sorted(hub.downloads()) == sorted((name, 0) for name in needed)
    path.write_bytes(b"damaged")
    assert pull(suffix).read_bytes() == expected.read_bytes()


def quantised(source, folder, mix):
    shoal("quantize", source, folder / "expected.gguf", mix)
    return (folder / "expected.gguf").read_bytes()


def test_safetensors_are_converted_and_quantised(hub, tmp_path):
    hub.files = checkpoint().files()
    path = pull(":q4_k")
    assert path.name == "model-Q4_K_M.gguf"
    assert [file for file in path.parent.iterdir() if file.suffix in WEIGHT_SUFFIXES] == [path]
    assert pull(":Q4_K_M", HF_HUB_OFFLINE="1") == path
    unquantised, n_downloads = pull(), len(hub.downloads())
    assert path.read_bytes() == quantised(unquantised, tmp_path, "Q4_K_M")
    assert f"can start from {unquantised}" in refusal(":Q5_0", HF_HUB_OFFLINE="1")
    assert pull(":Q5_0").read_bytes() == quantised(unquantised, tmp_path, "Q5_0")
    assert unquantised.exists()
    assert len(hub.downloads()) == n_downloads


def test_a_missing_type_is_made_from_an_unquantised_gguf(hub, tmp_path):
    parts = sorted(tiny_model(mix="f16", layers=1, parts=2).parent.iterdir())
    hub.files |= {f"F16/{part.name}": part.read_bytes() for part in parts}
    assert pull(":Q4_K").read_bytes() == hub.files[FILE]
    assert pull(":Q8_0").read_bytes() == quantised(parts[0], tmp_path, "Q8_0")
    assert pull(":F16").read_bytes() == parts[0].read_bytes()
    assert hub.downloads().count((FILE, 0)) == 1
    assert len(hub.downloads()) == 1 + 2 * len(parts)  # each part's header, and then the part


@pytest.mark.parametrize(
    ("case", "file"),
    [("qwen3-embedding", "1_Pooling/config.json"), ("ernie4_5", "tokenizer.model")],
)
def test_pooling_and_sentencepiece_files_are_fetched_too(hub, tmp_path, case, file):
    model, expected = CASES[case].build(), tmp_path / "expected.gguf"
    hub.files = model.files()
    shoal("convert", model.write(tmp_path / "Model"), "--outfile", expected)
    assert pull().read_bytes() == expected.read_bytes()
    assert (file, 0) in hub.downloads()


def test_what_cannot_be_converted_is_refused_before_the_weights(hub):
    hub.files = checkpoint("mamba").files()
    assert '"mamba" cannot be converted' in refusal()
    assert "cannot be made into IQ2_XS. Ask for Q8_0, Q6_K" in refusal(":IQ2_XS")
    del hub.files["tokenizer.json"]
    assert "without config.json and tokenizer.json" in refusal()
    hub.files = {"pytorch_model.bin": b"?"}
    assert "no GGUF or safetensors files" in refusal()
    assert all(name.endswith(".json") for name, _ in hub.downloads())


def test_a_transfer_that_keeps_breaking_resumes_each_time(hub):
    hub.file_faults = [break_off] * 6
    assert pull().read_bytes() == hub.files[FILE]
    assert hub.downloads() == [(FILE, index * CUT) for index in range(7)]


def test_a_silent_transfer_is_given_up_and_resumed(hub):
    hub.file_faults = [lambda exchange: exchange.server.released.wait(60)]
    assert pull(HF_HUB_DOWNLOAD_TIMEOUT="1").read_bytes() == hub.files[FILE]
    assert len(hub.downloads()) == 2


def test_a_server_without_ranges_restarts_the_file(hub):
    hub.file_faults = [break_off, answer(200, hub.files[FILE])]
    assert pull().read_bytes() == hub.files[FILE]
    assert len(hub.downloads()) == 2


def test_a_busy_server_is_asked_again_but_not_for_ever(hub):
    hub.api_faults = [answer(429)]
    hub.file_faults = [answer(503)] * 5
    assert "try later (HTTP 503" in refusal().splitlines()[-1]
    assert not hub.file_faults


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_pull_is_resumed_by_the_next(hub, tmp_path, ending, status):
    hub.file_faults = [stall]
    with running_pull() as process:
        wait_for_partial_file(tmp_path)
        process.send_signal(ending)
        assert process.wait(30) == status
    assert not list(tmp_path.rglob("*.gguf"))
    assert pull().read_bytes() == hub.files[FILE]
    assert hub.downloads() == [(FILE, 0), (FILE, CUT)]


def test_a_damaged_partial_file_is_replaced(hub, tmp_path):
    hub.file_faults = [break_off, answer(404)]
    refusal()
    next(tmp_path.rglob(".*.part")).write_bytes(bytes(CUT))
    assert pull().read_bytes() == hub.files[FILE]
    assert hub.downloads()[2:] == [(FILE, CUT), (FILE, 0)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "its SHA-256 hash is"),
        (lambda data: data + b"more", "sent more than"),
        (lambda data: b"<html>Sign in</html>", "sent 20 of its"),
    ],
)
def test_wrong_contents_never_become_the_model(hub, tmp_path, damage, message):
    hub.file_faults = [answer(200, damage(hub.files[FILE]))]
    assert message in refusal()
    assert not list(tmp_path.rglob("*.gguf"))
    assert pull().read_bytes() == hub.files[FILE]


def test_two_pulls_at_once_share_one_download(hub, tmp_path):
    def pause_halfway(exchange):
        stall(exchange)
        exchange.wfile.write(hub.files[FILE][CUT:])

    hub.file_faults = [pause_halfway]
    with running_pull() as first:
        wait_for_partial_file(tmp_path)
        with running_pull() as second:
            assert b"waiting for another pull" in second.stderr.readline()
            hub.released.set()
            outputs = {process.communicate(timeout=30)[0] for process in (first, second)}
    assert (first.returncode, second.returncode) == (0, 0)
    assert outputs == {bytes(pull()) + b"\n"}
    assert pull().read_bytes() == hub.files[FILE]
    assert hub.downloads() == [(FILE, 0)]


def test_the_cache_serves_when_the_hub_is_gone(hub):
    path = pull()
    n_requests = len(hub.seen)
    assert pull(HF_HUB_OFFLINE="1") == path
    assert "HF_HUB_OFFLINE" in refusal(":Q8_0", HF_HUB_OFFLINE="1")
    assert len(hub.seen) == n_requests
    hub.stop()
    assert pull() == pull(":Q4_K_M") == path
    assert "using the copy in the cache" in shoal("pull", REPOSITORY).stderr
    assert f"cannot reach {hub.url}" in refusal(":Q8_0")


@pytest.mark.parametrize("needs_converting", [False, True])
def test_hf_runs_the_model_and_then_keeps_to_the_cache(hub, tmp_path, needs_converting):
    def logits(*model):
        shoal(*model, "-p", "the thing", "-n", 1, "-t", 1, "--logits-out", tmp_path / "out.npy")
        return np.load(tmp_path / "out.npy")

    if needs_converting:
        hub.files = checkpoint().files()
    first = logits("-hf", REPOSITORY)
    n_requests = len(hub.seen)
    assert first.any()
    assert np.array_equal(logits("-hf", REPOSITORY), first)
    assert len(hub.seen) == n_requests
    assert np.array_equal(logits("-m", pull()), first)


def test_the_token_goes_to_the_hub_and_not_to_its_file_store(hub):
    with MockHub() as store:
        store.files, store.file_faults = hub.files, [break_off]
        hub.file_faults = [redirect(""), redirect(store.url), redirect(store.url)]
        assert pull(HF_TOKEN=" hf_secret\r\n").read_bytes() == hub.files[FILE]
    assert {seen.authorization for seen in hub.seen} == {"Bearer hf_secret"}
    assert store.seen == [(FILE, 0, None), (FILE, CUT, None)]


def test_the_token_does_not_follow_a_redirect_to_another_host_name(hub):
    hub.file_faults = [redirect(f"http://localhost:{hub.server_port}")]
    pull(HF_TOKEN="hf_secret")
    assert [seen.authorization for seen in hub.seen if seen.file] == ["Bearer hf_secret", None]


@pytest.mark.skipif(not shutil.which("openssl"), reason="making a certificate takes openssl")
def test_an_https_hub_must_be_trusted_and_may_not_redirect_to_http(hub, tmp_path):
    pem = tmp_path / "hub.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=hub"
    command = [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with MockHub(pem) as secure:
        secure.files, secure.file_faults = hub.files, [redirect(hub.url)]
        assert "certificate" in refusal(HF_ENDPOINT=secure.url)
        trusting = {"HF_ENDPOINT": secure.url, "CURL_CA_BUNDLE": str(pem)}
        assert f"{hub.url}, which is not encrypted" in refusal(**trusting)
        assert pull(**trusting).read_bytes() == hub.files[FILE]
    assert not hub.seen


def test_a_redirect_cannot_loop_or_leave_http(hub, tmp_path):
    (tmp_path / "local").write_bytes(hub.files[FILE])
    hub.file_faults = [answer(302, Location=(tmp_path / "local").as_uri())]
    assert "is not an http:// or https:// address" in refusal()
    hub.file_faults = [answer(302, Location=FILE)] * 20
    assert "redirects in a circle" in refusal()


def test_file_names_cannot_leave_the_cache(hub, tmp_path):
    names = ["../" * 5 + FILE, f"{tmp_path}/{FILE}", f"a/../../{FILE}", f"..\\{FILE}", f"\n{FILE}"]
    hub.files = dict.fromkeys(names, model_bytes())
    assert "no GGUF or safetensors files" in refusal()
    hub.commit = "../" * 13 + "a"
    assert "not a model hub's" in refusal()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("fault", "token", "message"),
    [
        (answer(404), "", "does not have it, or it is private. Check the name"),
        (answer(401), "", "does not have it, or it is private. Check the name"),
        (answer(401), "hf_secret", "does not accept HF_TOKEN"),
        (answer(401, X_Error_Code="GatedRepo"), "", "gated. Accept its terms"),
        (answer(403, X_Error_Code="GatedRepo"), "hf_secret", "account has no access"),
        (answer(451, X_Error_Message="Taken \x1b[2Jdown"), "", r"Taken \x1B[2Jdown"),
        (answer(200, b"<html>Hotel Wi-Fi</html>"), "", "not a model hub's"),
        (None, "hf_secret\r\nHost: x", "HF_TOKEN holds a blank"),
    ],
)
def test_a_refusal_says_why_and_what_to_do(hub, fault, token, message):
    hub.api_faults = [fault]
    text = refusal(HF_TOKEN=token)
    assert text.startswith(f"error: pulling {REPOSITORY}: ")
    assert message in text
    assert "hf_secret" not in text


def test_a_commit_during_the_listing_is_not_mixed_with_the_one_before(hub):
    hub.api_faults = [answer(200, b'{"sha": "%s"}' % (b"0" * 40))]
    assert "changed while its files were being listed; try again" in refusal()
    assert not hub.downloads()
    assert pull().read_bytes() == hub.files[FILE]


@pytest.mark.parametrize("name", ["model", "a/b/c", "../b", "a/..", "a/b:", "a/b:../c", "a b/c"])
def test_a_malformed_name_is_wrong_usage(hub, name):
    assert "write OWNER/NAME" in shoal("pull", name, status=2).stderr
    assert not hub.seen


@pytest.mark.parametrize("site", ["hf.co/", "https://huggingface.co/"])
def test_a_pasted_address_is_a_name(hub, site):
    assert shoal("pull", f"{site}{REPOSITORY}/").stdout == bytes(pull()) + b"\n"


def test_the_real_hub_gives_a_whole_model():
    reader = gguf.GGUFReader(real_model())
    assert sum(int(tensor.n_elements) for tensor in reader.tensors) == 134_515_008
    assert reader.fields["tokenizer.ggml.pre"].contents() == "smollm"
    assert real_model_file("tokenizer.json").is_file()


def test_the_flag_offline_asks_the_hub_nothing(hub):
    words = ("-hf", REPOSITORY, "--offline", "-p", "a", "-n", 1, "-s", 1)
    assert "--offline" in shoal(*words, status=1).stderr
    assert hub.seen == []
    pull()
    hub.seen.clear()
    assert shoal(*words).stdout
    assert hub.seen == []
