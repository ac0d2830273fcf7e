"""A new user's first hour, with the master and the workers on hosts of their own."""

import json
import sys
from contextlib import ExitStack

import pytest
from checkpoints import checkpoint
from lan.network import Lan
from mock_hub import REPOSITORY, MockHub
from programs import SHOAL, shoal
from scripted import HELLO, ask, chat_model, leave, on_terminal, scripted_model
from tooling import ToolError, run_program
from workers import Worker, wait_until

FIRST, SECOND = Lan.address(1), Lan.address(2)
QUESTION = [{"role": "user", "content": "Hello"}]

# A tool, root, or the kernel's bridges, veth pairs or shaping.
LACKS = ("is not installed", "run this as root", "Unknown device type", "qdisc kind is unknown")


class RemoteServer(Worker):
    LEADING_WORDS = ("serve", "--port")


@pytest.fixture
def hosts():
    """The words to put before a command to run it on each host. The master's is the first."""
    with ExitStack() as stack:
        try:
            lan = Lan(stack, 3)
        except ToolError as error:
            if not any(lack in str(error) for lack in LACKS):
                raise
            pytest.skip(str(error))
        yield [host.command() for host in lan.hosts]


def worker_on(hosts, i, *flags):
    no_key = [] if "--key" in flags else ["--no-key"]
    return Worker("-H", Lan.address(i), *flags, *no_key, port=50052, prefix=hosts[i])


def test_a_chat_through_one_worker_and_then_through_two_with_a_key(hosts, tmp_path):
    chat = ("-m", scripted_model(*HELLO), "-c", 64)
    with (
        worker_on(hosts, 1) as worker,
        on_terminal(*chat, "--rpc", f"{FIRST}:50052", prefix=hosts[0]) as child,
    ):
        assert "anyone who can reach the port" in worker.log()
        assert [ask(child, "x" * 15)[0] for _ in range(3)] == [19, 42, 19]
        assert "dropped 2 turns from its start" in child.before
        leave(child)

    shoal("keygen", tmp_path)
    key, once = (
        ("--key", tmp_path / "worker.key"),
        (*chat, "--rpc", f"{FIRST},{SECOND}", "-p", "Hi"),
    )
    with worker_on(hosts, 1, *key) as first, worker_on(hosts, 2, *key) as second:
        assert "requires a key" in shoal(*once, prefix=hosts[0], status=1).stderr
        assert shoal(*once, "--key", tmp_path / "master.key", prefix=hosts[0]).stdout == b"Hey!"
        for worker in (first, second):
            assert "weights: " in worker.log()
            assert "warning" not in worker.log()


@pytest.mark.parametrize(
    ("flags", "field", "values"),
    [
        ("-p 0 -n 128,256,512", "n_gen", [128, 256, 512]),
        ("-p 1024 -b 256,512,1024", "n_batch", [256, 256, 512, 512, 1024, 1024]),
        ("-n 16 -p 0 -t 1,2,4", "n_threads", [1, 2, 4]),
        ("-ngl 10,20,30", "n_gpu_layers", [10, 10, 20, 20, 30, 30]),
        (f"-p 64 -n 512 --rpc {FIRST}:50052", "backend", ["LOCAL", "RPC"] * 2),
    ],
)
def test_llama_benchs_usual_sweeps(hosts, flags, field, values):
    once = ("-m", chat_model(), "-r", 1, "--no-warmup", "-o", "json")
    with worker_on(hosts, 1, "-t", 1):
        records = json.loads(shoal("bench", *once, *flags.split(), prefix=hosts[0]).stdout)
    assert [record[field] for record in records] == values
    assert all(record["avg_ts"] > 0 and record["errors"] == 0 for record in records)


def test_a_chinese_prompt_gets_one_answer_as_a_flag_a_file_or_a_pipe(hosts, tmp_path):
    prompt, file = "写一首关于夏天的短诗。", tmp_path / "提示.txt"
    file.write_text(prompt + "\n", encoding="utf-8")
    flags = "-n 128 -t 4 -c 4096 -ngl 999 --flash-attn --temp 0.3 --top-p 0.9 --repeat-penalty 1.1"

    def answer(*words, stdin=b""):
        common = ("-m", chat_model(), *flags.split(), "--seed", 1, "--rpc", FIRST)
        return shoal(*common, *words, stdin=stdin, prefix=hosts[0]).stdout.decode()

    with worker_on(hosts, 1):
        expected = answer("-p", prompt)
        assert answer("--prompt-file", file) == answer(stdin=file.read_bytes()) == expected
        assert answer("-p", "Another") != expected


CLIENT = """
import json, sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="secret", max_retries=0)
print(client.chat.completions.create(**json.loads(sys.argv[2])).model_dump_json())
"""


def test_a_model_is_pulled_converted_quantised_served_and_called(hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with MockHub() as hub:
        hub.files = checkpoint().files()
        mirror = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "", "XDG_CACHE_HOME": str(tmp_path)}
        converted = shoal("pull", REPOSITORY, env=mirror).stdout.decode().strip()
    model = tmp_path / "small.gguf"
    shoal("quantize", converted, model, "Q4_K_M")

    flags = ("--host", Lan.address(0), "--api-key", "secret", "--rpc", FIRST, "-m", model)
    body = json.dumps({"model": "any", "messages": QUESTION, "max_tokens": 8, "temperature": 0})
    with worker_on(hosts, 1), RemoteServer(*flags, program=SHOAL, prefix=hosts[0]) as server:

        def curl(path, *words):
            command = ["curl", "-s", "-H", "Authorization: Bearer secret", server.address + path]
            return json.loads(run_program([*hosts[2], *command, *words]).stdout)

        wait_until(lambda: curl("/health").get("status") == "ok", server.log)
        by_curl = curl("/v1/chat/completions", "-H", "Content-Type: application/json", "-d", body)
        client = [*hosts[2], sys.executable, "-c", CLIENT, f"{server.address}/v1", body]
        by_client = json.loads(run_program(client).stdout)
    assert by_curl["usage"]["completion_tokens"] == by_client["usage"]["completion_tokens"] == 8
    texts = {reply["choices"][0]["message"]["content"] for reply in (by_curl, by_client)}
    assert len(texts) == 1
