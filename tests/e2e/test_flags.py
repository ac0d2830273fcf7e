"""Flags that are given twice, and llama.cpp's flags and variables."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from programs import RPC_SERVER, SANITIZER, SHOAL, shoal
from scripted import chat_model
from serving import Server
from workers import DEADLINE_S, Worker, workers


def worker_error(*flags):
    done = subprocess.run([RPC_SERVER, *flags], capture_output=True, text=True, timeout=DEADLINE_S)
    assert done.returncode == 2
    return done.stderr


@pytest.mark.parametrize(
    "words",
    [
        "run -m A --model B",
        "serve -hf A -hf B",
        "run -p A --prompt=B",
        "run -sysf A -sysf B",
        "embed -f A -f B",
        "convert folder -o A --outfile B",
    ],
)
def test_two_inputs_for_one_flag_are_an_error(words):
    assert re.search(r'"A" and \S+ "B" are both given', shoal(*words.split(), status=2).stderr)


def test_a_repeated_list_adds_up():
    with workers(2, "-t", 1, "-d", "CPU") as cluster:
        flags = [word for worker in cluster for word in ("--rpc", worker.address)]
        listed = json.loads(shoal("status", "--json", *flags).stdout)
        assert [node["name"] for node in listed] == [worker.address for worker in cluster]
        assert "both empty and with a list" in shoal("run", *flags, "--rpc", "", status=2).stderr


def test_a_repeated_setting_says_which_value_counts():
    done = shoal("inspect", chat_model(), "-c", 64, "--ctx-size", 128)
    assert done.stdout == shoal("inspect", chat_model(), "-c", 128).stdout
    assert '--ctx-size "128" overrides -c "64"' in done.stderr


def test_the_workers_flags_repeat_in_the_same_way():
    assert "are both given" in worker_error(
        "--model-dir", "a", "--model-dir", "b", "--list-devices"
    )
    with Worker("--host", "localhost", "--host", "127.0.0.1") as worker:  # as its service may
        assert '--host "127.0.0.1" overrides --host "localhost"' in worker.log()


@pytest.mark.parametrize(
    ("command", "flag", "advice"),
    [
        ("serve", "-ot", "-ngl and -ts"),
        ("serve", "--gpu-layers-draft", "a draft model runs on this machine's CPU"),
        ("serve", "--spec_ngram_mod_n_max=3", "tunes itself"),
        ("serve", "--api-prefix", "reverse proxy"),
        ("serve", "--chat-template", "--chat-template-file"),
        ("serve", "-sp", "`shoal run` takes it"),
        ("run", "--rope-freq-base", "metadata"),
        ("run", "--port", "`shoal serve` takes it"),
        ("bench", "-nkvo", "-ngl and -ts"),
        ("quantize", "--imatrix", "llama-quantize"),
    ],
)
def test_a_llama_cpp_flag_that_is_lacking_is_named_as_such(command, flag, advice):
    log = shoal(command, flag, status=2).stderr
    assert f"{flag.split('=')[0]} is a llama.cpp flag that shoal {command} lacks" in log
    assert advice in log
    assert "did you mean" not in log


@pytest.mark.skipif(bool(SANITIZER), reason="it starts the program for each flag")
def test_each_of_llama_servers_flags_is_taken_or_named_as_lacking():
    def is_unknown(flag):
        words = [SHOAL, "serve", flag, "1", "--no-such-flag"]
        log = subprocess.run(words, capture_output=True, text=True, timeout=DEADLINE_S).stderr
        return bool(re.search(rf"unknown \w+ \W?{re.escape(flag)}(?![\w-])", log))

    listing = Path(__file__).parents[1] / "fixtures/llama-server-flags.txt"
    flags = listing.read_text().partition("\n")[2].split()
    assert len(flags) > 300
    assert list(filter(is_unknown, ["--made-up", *flags])) == ["--made-up"]


def test_the_worker_names_them_too():
    assert "--model is a llama.cpp flag that rpc-server lacks" in worker_error("--model", "a")


def test_variables_work_as_their_flags_and_a_flag_wins():
    variables = {
        "LLAMA_ARG_HF_REPO": "loses/to-m",
        "LLAMA_ARG_PORT": "no number, but --port wins",
        "LLAMA_ARG_ALIAS": "inherited",
        "LLAMA_ARG_CTX_SIZE": "256",
        "LLAMA_ARG_N_PARALLEL": "3",
        "LLAMA_ARG_TOP_K": "7",
        "LLAMA_ARG_N_PREDICT": "",
        "LLAMA_ARG_EMBEDDINGS": "true",
        "LLAMA_ARG_WEBUI": "1",
        "LLAMA_ARG_NO_WEBUI": "",
        "LLAMA_ARG_FLASH_ATTN": "on",
        "LLAMA_ARG_NO_MMAP": "1",
        "LLAMA_ARG_ENDPOINT_METRICS": "1",
        "LLAMA_ARG_ENDPOINT_SLOTS": "0",
        "LLAMA_ARG_RERANKING": "off",
        "LLAMA_ARG_THINK_BUDGET": "-1",
        "LLAMA_ARG_N_CPU_MOE": "4",
        "LLAMA_ARG_FROM_THE_FUTURE": "1",
    }
    with Server(chat_model(), "--top-k", 9, env=variables) as server:
        props = server.json("/props")
        settings = props["default_generation_settings"]
        assert (props["model_alias"], props["total_slots"]) == ("inherited", 3)
        assert (settings["n_ctx"], settings["params"]["top_k"]) == (256, 9)
        assert server.json("/v1/embeddings", {"input": "a"})["data"]
        assert server.refusal("/", status=404)
        unheeded = re.findall(r"LLAMA_ARG_(\w+) has no effect", server.log())
        assert sorted(unheeded) == ["FROM_THE_FUTURE", "N_CPU_MOE"]


AUTOMATIC = {
    "-np": ("N_PARALLEL", "-1"),
    "-t": ("THREADS", "-1"),
    "-c": ("CTX_SIZE", "0"),
    "-n": ("N_PREDICT", "-1"),
    "-ngl": ("N_GPU_LAYERS", "auto"),
    "-fa": ("FLASH_ATTN", "-1"),
    "--top-k": ("TOP_K", "0"),
    "--threads-http": ("THREADS_HTTP", "-1"),
    "--cache-reuse": ("CACHE_REUSE", "0"),
    "--reasoning-format": ("THINK", "auto"),
}


def test_llama_servers_automatic_values_are_taken():
    variables = {f"LLAMA_ARG_{name}": value for name, value in AUTOMATIC.values()}
    flags = [word for flag, (_, value) in AUTOMATIC.items() for word in (flag, value)]
    flags += ["-s", -1, "-tb", -1, "--repeat-last-n", -1, "-ngl", -2]
    for given, env in [(flags, {}), ([], variables)]:
        with Server(chat_model(), *given, env=env) as server:
            assert server.json("/props")["total_slots"] == 8
    assert "out of range" in shoal("serve", "-np", 0, status=2).stderr


def test_a_switch_can_be_off_in_its_variable_or_by_its_flag():
    variables = {"LLAMA_ARG_EMBEDDINGS": "0", "LLAMA_ARG_UI": "off", "LLAMA_ARG_CACHE_PROMPT": "0"}
    with Server(chat_model(), "--webui", "--cache-prompt", env=variables) as server:
        assert server.refusal("/v1/embeddings", {"input": "a"}, 501)
        assert server.request("/").status == 200


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("API_PREFIX", "/llm", "reverse proxy"),
        ("LORA", "adapter.gguf", "merge the adapter"),
        ("CHAT_TEMPLATE", "chatml", "--chat-template-file"),
        ("ROPE_SCALING_TYPE", "yarn", "metadata"),
        ("REASONING_PRESERVE", "0", "--chat-template-kwargs"),
        ("CACHE_PROMPT", "0", "--no-cache-prompt"),
        ("NO_PREFILL_ASSISTANT", "1", "always continued"),
        ("CTX_SIZE", "big", "not a whole number"),
        ("EMBEDDINGS", "perhaps", "neither on nor off"),
    ],
)
def test_a_variable_that_cannot_be_obeyed_stops_the_server(name, value, cause):
    variables = {f"LLAMA_ARG_{name}": value}
    log = shoal("serve", "-m", "absent.gguf", "--port", 0, env=variables, status=2).stderr
    assert f"LLAMA_ARG_{name}" in log
    assert cause in log


def test_other_commands_heed_the_variables_that_concern_them():
    variables = {
        "LLAMA_ARG_MODEL": str(chat_model()),
        "LLAMA_ARG_CTX_SIZE": "192",
        "LLAMA_ARG_N_PREDICT": "3",
        "LLAMA_ARG_SSL_KEY_FILE": "key.pem",
    }
    flags = ["-p", "Hi", "-s", 1, "-t", 1, "--ignore-eos"]
    expected = shoal("run", "-m", chat_model(), "-n", 3, *flags).stdout
    assert shoal("run", *flags, env=variables).stdout == expected
    assert json.loads(shoal("plan", "--json", "-t", 1, env=variables).stdout)["n_ctx"] == 192
    for command in ("run", "embed", "perplexity", "plan"):
        log = shoal(command, env={"LLAMA_ARG_ROPE_SCALE": "2"}, status=2).stderr
        assert "LLAMA_ARG_ROPE_SCALE" in log


def test_help_and_the_man_page_show_the_variables():
    names = ["LLAMA_API_KEY", "LLAMA_ARG_API_KEY_FILE", "LLAMA_ARG_N_PARALLEL", "LLAMA_ARG_BATCH"]
    for text in (shoal("serve", "--help").stdout, shoal("--man-page").stdout):
        assert all(f"${name})".encode() in text for name in names)
    assert b"LLAMA_" not in shoal("bench", "--help").stdout
