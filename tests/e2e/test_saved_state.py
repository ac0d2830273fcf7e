"""State that outlives a plan: it is restored after a loss or a restart, and changes no bit."""

import math
import os
import shutil
import stat

import pytest
from families import family_file
from faults import cable_to
from models import model_file, tiny_model
from programs import shoal
from routing import Router
from serving import Server
from test_drafts import long_rope_model
from test_family_serving import FAMILIES, TAIL, complete, split
from test_nan import damaged_model
from test_nextn import MTP, twin
from workers import Worker, rpc_list, wait_until, workers

ALWAYS = "--restore-always"
SMALL = ("-c", 1024, "-ub", 128, "-np", 1, ALWAYS)
STEM = [40 + i * 7 % 139 for i in range(203)]
PAGE_BYTES = 64 * 1024  # of llama()
ALICE, BOB = ({"Authorization": f"Bearer {key}"} for key in ("alice", "bob"))


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 1) as started:
        yield started


def llama():
    return tiny_model("llama", "q8_0", layers=2)


def records(folder):
    return sorted((folder / "state-v1").iterdir())


def go_on(prompt, odds):
    """The next prompt of a conversation, and how much of it has state."""
    said = [token["id"] for token in odds]
    return [*prompt, *said, 11, 12, 13], len(prompt) + len(said) - 1


def likeliest(odds):
    return [token["top_logprobs"][0]["logprob"] for token in odds]


def model_named(name, outtype="q8_0"):
    return family_file(name, outtype) if name in FAMILIES else tiny_model(name, outtype)


@pytest.mark.parametrize("name", [*FAMILIES, "qwen35"])
def test_each_kind_of_state_moves_from_plan_to_plan(cluster, tmp_path, name):
    """Each server has another cut, and goes on with the conversation of the one before.

    Nothing is rounded, and steps are too short for the prompt kernels, so even a tensor split is
    very near.
    """
    flags = (model_named(name, "f32"), *SMALL, "-ub", 31, "-ctk", "f32", "-ctv", "f32")
    tensor = ("--rpc", rpc_list(cluster), "-sm", "tensor", "-ts", "1,2")
    prompt, n_saved, turns = STEM, 0, []
    for plan in ((), split(cluster, name), tensor):
        with Server(*flags, "--slot-save-path", tmp_path, *plan) as server:
            n_reused, odds = complete(server, prompt)
            assert n_reused == n_saved == server.metric("shoal_restored_tokens_total")
        turns.append((prompt, odds))
        prompt, n_saved = go_on(prompt, odds)
    with Server(*flags, "--cache-ram", 0) as server:
        fresh = [complete(server, prompt, cache_prompt=False)[1] for prompt, _ in turns[1:]]
    assert turns[1][1] == fresh[0]
    assert likeliest(turns[2][1]) == pytest.approx(likeliest(fresh[1]), abs=1e-4)


@pytest.mark.parametrize("name", ["deepseek4", "qwen35"])
def test_a_tensor_split_restores_its_own_bits(cluster, tmp_path, name):
    """Its state is not taken by a layer split, whose text would then be another."""
    flags = (model_named(name), *SMALL, "--slot-save-path", tmp_path)
    tensor = ("--rpc", rpc_list(cluster), "-sm", "tensor", "-ts", "1,1")
    with Server(*flags, *tensor) as server:
        _, odds = complete(server, STEM)
    with Server(*flags, *tensor) as server:
        assert complete(server, STEM) == (len(STEM) - TAIL, odds)
    with Server(*flags) as server:
        assert complete(server, STEM)[0] == 0


def test_a_lost_workers_state_is_restored_and_the_text_is_unchanged():
    """A token takes 2 KB of the cable, so the worker goes in the middle of the answer."""
    left = [math.inf]

    def watch(data):
        left[0] -= len(data)
        if left[0] < 0:
            doomed.kill()

    with Worker("-t", 1) as doomed, cable_to(doomed, watch) as cable:
        nodes = ("--rpc", f"{cable.address},local", "-ts", "1,2", "-sm", "layer")
        with Server(llama(), *SMALL, *nodes) as server:
            left[0] = 750_000
            n_reused, odds = complete(server, STEM, n_predict=200)
            assert (n_reused, server.metric("shoal_recoveries_total")) == (0, 1)
            assert server.metric("shoal_restored_tokens_total") >= 192
            assert complete(server, STEM, n_predict=200, cache_prompt=False) == (0, odds)


def test_an_export_that_a_reset_has_lost_is_made_again(cluster):
    """The worker keeps no export for a repeat. Only an export is that large."""
    resets_left = [0]

    def watch(data):
        if len(data) > 40_000 and resets_left[0]:
            resets_left[0] -= 1
            cable.reset()

    with (
        cable_to(cluster[0], watch) as cable,
        Server(llama(), *SMALL, "-ub", 16, "--rpc", cable.address) as server,
    ):
        resets_left[0] = 1
        _, odds = complete(server, STEM)
        wait_until(lambda: server.metric("shoal_store_bytes") == 4 * PAGE_BYTES)
        assert (resets_left, server.metric("shoal_recoveries_total")) == ([0], 0)
        complete(server, STEM[::-1] * 5)
        assert complete(server, STEM) == (192, odds)


def test_a_model_that_was_unloaded_finds_its_state_again(tmp_path):
    for name, seed in (("a", 1), ("b", 2)):
        shutil.copy(tiny_model("llama", "q8_0", layers=2, seed=seed), tmp_path / f"{name}.gguf")
    with Router("--models-dir", tmp_path, "--models-max", 1, *SMALL) as server:
        _, odds = complete(server, STEM, model="a")
        wait_until(lambda: server.metric('shoal_store_bytes{model="a"}') == 4 * PAGE_BYTES)
        assert complete(server, STEM, model="b")[0] == 0
        assert complete(server, STEM, model="a") == (192, odds)


def test_a_nextn_head_guesses_as_well_from_restored_pages(tmp_path):
    """The twin's head is right unless its cache is wrong."""
    flags = (model_file(twin()), *SMALL, "--slot-save-path", tmp_path)
    body = {"prompt": STEM, "n_predict": 40, "temperature": 0, "ignore_eos": True}
    timings = []
    for _ in range(2):
        with Server(*flags, *MTP, "--spec-fixed-depth", "--draft-max", 1) as server:
            reply = server.json("/completion", body)
            timings.append(reply["timings"])
    assert [one["cache_n"] for one in timings] == [0, len(STEM) - TAIL]
    assert timings[1]["draft_n_accepted"] == timings[0]["draft_n_accepted"] > 15
    with Server(*flags, "--spec-type", "none") as server:
        without = server.json("/completion", body)
    assert (without["content"], without["timings"]["cache_n"]) == (reply["content"], 171)


def test_a_folder_serves_only_the_same_key_model_and_cache(tmp_path):
    def n_reused(server, key):
        body = {"prompt": STEM, "n_predict": 1}
        return server.request("/completion", body, headers=key).json["timings"]["cache_n"]

    folder = (*SMALL, "--slot-save-path", tmp_path / "new")
    with Server(llama(), *folder, "--api-key", "alice,bob") as server:
        assert n_reused(server, ALICE) == 0
    modes = {stat.S_IMODE(path.stat().st_mode) for path in records(tmp_path / "new")}
    assert (modes, stat.S_IMODE((tmp_path / "new").stat().st_mode)) == ({0o600}, 0o700)
    with Server(llama(), *folder, "--api-key", "bob,alice") as server:
        assert (n_reused(server, BOB), n_reused(server, ALICE)) == (0, 192)
    other = shutil.copy(tiny_model("llama", "q8_0", layers=2, seed=9), tmp_path)
    os.utime(other, ns=(0, llama().stat().st_mtime_ns))
    for model, flags in ((llama(), ("-ctk", "q8_0")), (other, ())):
        with Server(model, *folder, *flags, "--api-key", "alice") as server:
            assert n_reused(server, ALICE) == 0


def test_damaged_state_is_computed_again(tmp_path):
    flags = (llama(), *SMALL, "--slot-save-path", tmp_path, "--cache-ram", 0)
    with Server(*flags) as server:
        _, odds = complete(server, STEM)
        wait_until(lambda: len(records(tmp_path)) == 4)
        server.kill()
    for path in records(tmp_path):
        content = bytearray(path.read_bytes())
        content[-1] ^= 1
        path.write_bytes(content)
    with Server(*flags) as server:
        assert complete(server, STEM) == (0, odds)
        assert "checksum is wrong; state that cannot be read is computed again" in server.log()


def test_state_is_not_kept_once_it_has_given_nan(tmp_path):
    """The last layer's keys and values are saved before any result shows what is in them."""
    flags = (*SMALL, "--slot-save-path", tmp_path)
    with Server(damaged_model("blk.3.attn_v.weight"), *flags) as server:
        assert "NaN" in server.refusal("/completion", {"prompt": STEM}, 503)
    assert records(tmp_path) == []


def test_the_flags_bound_the_store(tmp_path):
    bounds = ("--cache-ram", "200K", "--slot-save-path", tmp_path, "--slot-save-size", "300K")
    with Server(llama(), *SMALL, *bounds) as server:
        complete(server, STEM * 4)
        wait_until(lambda: server.metric("shoal_store_folder_bytes") == 4 * PAGE_BYTES)
        assert server.metric("shoal_store_bytes") == 3 * PAGE_BYTES
    assert len(records(tmp_path)) == 4
    (tmp_path / "file").touch()
    done = shoal(
        "serve", "-m", llama(), "--port", 0, "--slot-save-path", tmp_path / "file", status=1
    )
    assert "--slot-save-path: cannot make the folder" in done.stderr


def test_erasing_a_long_text_takes_what_was_saved_while_it_was_short(tmp_path):
    """LongRoPE names a text's records anew once it is long."""
    with Server(long_rope_model(), *SMALL, "--slot-save-path", tmp_path) as server:
        server.json("/completion", {"prompt": STEM[:64], "n_predict": 1})
        wait_until(lambda: len(records(tmp_path)) == 1)
        server.json("/completion", {"prompt": STEM, "n_predict": 1})
        assert server.json("/slots/0?action=erase", {})["n_erased"] == len(STEM)
    assert records(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "types"), [("llama", "f16,q4_0"), ("llama", "q8_0,f32"), ("deepseek2", "f16,f16")]
)
def test_a_saved_page_holds_nothing_of_the_text_that_had_it_before(tmp_path, name, types):
    def saved_after(*earlier):
        folder = tmp_path / str(len(earlier))
        keys, values = types.split(",")
        flags = ("-c", 128, "-np", 1, "-ctk", keys, "-ctv", values, "--slot-save-path", folder)
        with Server(llama() if name == "llama" else model_named(name), *flags, ALWAYS) as server:
            for prompt in (*earlier, [9] * 5):
                server.json("/completion", {"prompt": prompt, "n_predict": 1, "temperature": 0})
            server.json("/slots/0?action=save", {"filename": "slot"})
        return (folder / "slot").read_bytes()

    assert saved_after(*([token] * 120 for token in range(10, 16))) == saved_after()


def test_a_slot_is_saved_erased_and_restored(tmp_path):
    def act(action, key=ALICE, slot=1, **body):
        return server.request(f"/slots/{slot}?action={action}", body, headers=key)

    def refusal(*words, **options):
        reply = act(*words, **options)
        assert reply.status == 400
        return reply.json["error"]["message"]

    def ask(prompt):
        body = {"prompt": prompt, "n_predict": 6, "n_probs": 1, "temperature": 0, "id_slot": 1}
        reply = server.request("/completion", body | {"ignore_eos": True}, headers=ALICE).json
        return reply["timings"]["cache_n"], reply["completion_probabilities"]

    flags = ("-c", 1024, "-np", 2, ALWAYS, "--api-key", "alice,bob", "--slot-save-path", tmp_path)
    with Server(model_named("qwen35"), *flags) as server:
        prompt, n_saved = go_on(STEM, ask(STEM)[1])
        saved = act("save", filename="chat.bin").json
        path = tmp_path / "chat.bin"
        assert (saved["n_saved"], saved["n_written"]) == (n_saved, path.stat().st_size)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert "no state" in refusal("save", BOB, filename="other.bin")
        assert "no state" in refusal("save", slot=0, filename="other.bin")
        assert act("erase", BOB).json == {"id_slot": 1, "n_erased": 0}
        assert act("erase").json == {"id_slot": 1, "n_erased": n_saved}
        assert records(tmp_path) == []
        n_reused, odds = ask(prompt)
        assert n_reused == 0
        act("erase")

        assert "another API key" in refusal("restore", BOB, filename="chat.bin")
        restored = act("restore", filename="chat.bin").json
        assert (restored["n_restored"], restored["n_read"]) == (n_saved, saved["n_written"])
        assert ask(prompt) == (n_saved, odds)

        (tmp_path / "notes").write_text("mine")
        assert "choose another name" in refusal("save", filename="notes")
        assert "not of Shoal's" in refusal("restore", filename="notes")
        assert "No such file" in refusal("restore", filename="none")
        path.write_bytes(path.read_bytes()[:-1])
        assert "cut short" in refusal("restore", filename="chat.bin")
        for name in ("../out", "", ".hidden", "state-v1", "a" * 256):
            assert "plain name" in refusal("save", filename=name)
        assert "filename" in refusal("save")
        assert "from 0 to 1" in refusal("erase", slot=2)
        assert "save, restore or erase" in refusal("keep")
