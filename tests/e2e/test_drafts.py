"""Drafts make no difference to an answer, wherever they come from and however it is run.

A model that drafts for itself is always right when it is greedy, and one with other weights is
nearly always wrong. tests/unit/test_drafts.c has drafters that are right at any given rate.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import make_model
import pytest
import test_gpu
from logits import answer, assert_identical
from models import model_file, tiny_model
from oracle_cases import Case, build
from programs import SANITIZER, shoal
from scripted import chat_model
from serving import HELLO, Server, serving
from workers import Worker, rpc_list, workers

PROMPT = "one two three, one two three, one two three, one"
NONE = ("--spec-type", "none")
FIXED = "--spec-fixed-depth"  # so that what is drafted does not depend on timings


def drafts_in(log):
    """How many were right, and how many were run."""
    found = re.search(r"; drafts: (\d+) of (\d+) right, [\d.]+ tokens a pass", log)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def long_rope_model():
    keys = {"rope.scaling.original_context_length": 80}
    return model_file(build(Case("phi3", "q4_k_m", keys=keys, long_rope=True)))


MODELS = {
    "dense": tiny_model,
    "unquantised": lambda: tiny_model(mix="f16", layers=2),
    "windowed mixture": lambda: tiny_model("gpt-oss", "q8_0", layers=2, window=58),
    "recurrent": lambda: tiny_model("qwen35", "q8_0"),
    "long rope": long_rope_model,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_draft_model_changes_no_logit(kind):
    model, flags = MODELS[kind](), ("-t", 1, "-ub", 7 if "window" in kind else 512, "-c", 1024)
    plain = answer(model, PROMPT, 90, *flags, *NONE)
    assert drafts_in(plain.log) == (0, 0)
    flags += (FIXED, "--spec-type", "draft-simple")
    right = answer(model, PROMPT, 90, *flags, "-md", model, "--draft-max", 63)
    assert_identical(right, plain)
    assert drafts_in(right.log)[0] > 60
    arch = "phi3" if kind == "long rope" else "llama"  # for its vocabulary
    stranger = tiny_model(arch, layers=1, seed=2, vocab=plain.logits.shape[1])
    wrong = answer(model, PROMPT, 90, *flags, "-md", stranger, "--draft-max", 6)
    assert_identical(wrong, plain)
    n_right, n_run = drafts_in(wrong.log)
    assert n_right < 10 and n_run > 200


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_drafts_change_no_logit_in_a_split(mode):
    model = tiny_model(layers=6)
    with workers(2 + (mode == "layer"), "-t", 1) as cluster:
        shares = ",".join("1" * len(cluster))
        flags = ("--rpc", rpc_list(cluster), "-sm", mode, "-ts", shares, "-t", 1)
        drafted = answer(model, PROMPT, 60, *flags, FIXED, "-md", model)
        assert_identical(drafted, answer(model, PROMPT, 60, *flags, *NONE))
    assert drafts_in(drafted.log)[0] > 30


def test_lookup_is_on_by_default():
    """With its layers silenced, a model's next token follows from the last, so it soon repeats."""
    model = make_model.design("tiny-llama", "q8_0", layers=1)
    for name in ("blk.0.attn_output.weight", "blk.0.ffn_down.weight"):
        model.tensors[name] = replace(model.tensors[name], gain=0)
    drafted = answer(model_file(model), PROMPT, 300, "-t", 1)
    assert drafts_in(drafted.log)[0] > 0
    for flags in (NONE, ("--spec-draft-n-max", 0)):
        plain = answer(model_file(model), PROMPT, 300, "-t", 1, *flags)
        assert drafts_in(plain.log) == (0, 0)
        assert_identical(drafted, plain)


@pytest.mark.parametrize("arch", ["gpt-oss", "qwen35"])
def test_an_unquantised_model_with_rings_or_slots_drafts_only_when_asked(arch):
    words = ["run", "-m", tiny_model(arch, "f16"), "-p", "a", "-no-cnv", "-n", 3]
    words += ["-c", 64, "--presence-penalty", -100, "--ignore-eos", FIXED]
    assert drafts_in(shoal(*words).stderr)[1] == 0
    assert drafts_in(shoal(*words, "--spec-type", "ngram-simple").stderr)[1] > 0


def plans_with_and_without(*flags):
    """What a plan gives its user, by default and without drafts."""
    plans = [
        json.loads(shoal("plan", "-t", 1, "--json", *flags, *more).stdout) for more in ((), NONE)
    ]
    return [
        (
            plan["n_ctx"],
            plan["n_parallel"],
            [node["share"] and node["share"]["weight_bytes"] for node in plan["nodes"]],
        )
        for plan in plans
    ]


def wordy_model(arch, mix, context):
    """Its logits take much of a small worker's memory."""
    return tiny_model(arch, mix, vocab=65536, metadata={f"{arch}.context_length": context})


def test_drafts_take_no_context_that_is_short():
    with Worker("-t", 1, "-m", "60M") as worker:
        drafting, plain = plans_with_and_without(
            "-m", wordy_model("llama", "q8_0", 65536), "--rpc", worker.address
        )
    assert drafting == plain
    assert plain[0] < 16384


def test_drafts_do_not_move_the_cuts_of_a_tensor_split():
    model, flags = (
        wordy_model("llama", "q8_0", 65536),
        ("--for", "run", "-sm", "tensor", "-c", 4096),
    )
    with Worker("-t", 1, "-m", "24M") as small, Worker("-t", 1, "-m", "200M") as large:
        drafting, plain = plans_with_and_without(
            "-m", model, "--rpc", rpc_list([small, large]), *flags
        )
    assert drafting == plain


def test_drafts_do_not_lower_the_answers_at_once():
    model = wordy_model("qwen35moe", "q4_k_m", 8192)
    with Worker("-t", 1, "-m", "45M") as worker:
        drafting, plain = plans_with_and_without(
            "-m", model, "--rpc", worker.address, "-ub", 64, "-c", 512
        )
    assert drafting[1] == plain[1] == 8


@test_gpu.pytestmark
@pytest.mark.skipif(bool(SANITIZER), reason="the emulation brings a sanitizer of its own")
def test_a_gpu_drafts_only_when_it_is_asked_to():
    """The penalty makes it repeat its prompt's tokens, so lookup always has a guess."""
    words = ["run", "-m", tiny_model(mix="q8_0", layers=1), "-p", "a", "-no-cnv", "-n", 3]
    words += ["-c", 64, "--presence-penalty", -100, "--ignore-eos", FIXED]
    for flags, has_drafts in (
        ((), False),
        (("--spec-type", "ngram-simple"), True),
        (("-dev", "none"), True),
    ):
        log = shoal(*words, *flags, env=test_gpu.emulated()).stderr
        assert (drafts_in(log)[1] > 0) == has_drafts, log


def requests():
    """Greedy and sampled, with penalties, odds, grammars that allow few or many, and stops."""
    words = {"type": "array", "items": {"enum": ["red", "green"]}, "minItems": 9, "maxItems": 9}
    text = {"type": "string", "minLength": 90, "maxLength": 90}
    common = {"messages": HELLO, "max_tokens": 48, "logprobs": True, "top_logprobs": 2, "seed": 3}
    extras = [
        {},
        {"repeat_penalty": 1.2, "frequency_penalty": 0.1},
        {"stop": ["w7", "w33"]},
        {"n": 2, "top_k": 0},
        *({"json_schema": schema} for schema in (words, text)),
    ]
    return [common | extra | {"temperature": heat} for extra in extras for heat in (0, 0.3)]


def test_a_server_gives_the_same_answers_and_counts_its_drafts():
    def ask(server, body):
        return server.json("/v1/chat/completions", body)

    with Server(chat_model(), *NONE) as server:
        plain = [ask(server, body) for body in requests()]
        assert not any("draft_n" in reply["timings"] for reply in plain)
        assert server.metric("shoal_tokens_per_pass") == 1
    with serving(chat_model(), FIXED, "-md", chat_model()) as server, ThreadPoolExecutor(3) as pool:
        drafted = [ask(server, body) for body in requests()]
        drafted += pool.map(lambda body: ask(server, body), requests())
        assert [reply["choices"] for reply in drafted] == [reply["choices"] for reply in plain] * 2
        n_run, n_right, n_tokens = (
            sum(reply["timings"].get(name, 0) for reply in drafted)
            for name in ("draft_n", "draft_n_accepted", "predicted_n")
        )
        assert 0 < n_right < n_run
        server.wait_for_load(0, 0)
        assert server.metric("llamacpp:spec_decode_num_draft_tokens_total") == n_run
        assert server.metric("llamacpp:spec_decode_num_accepted_tokens_total") == n_right
        gain = n_tokens / (n_tokens - n_right)
        assert server.metric("shoal_tokens_per_pass") == pytest.approx(gain)


def test_an_answer_outlives_its_draft_models_context_and_a_draft_model_that_fails():
    plain = answer(tiny_model(), PROMPT, 40, "-t", 1, *NONE)
    assert_identical(
        answer(tiny_model(), PROMPT, 40, "-t", 1, FIXED, "-md", tiny_model(), "-cd", 64), plain
    )
    broken = make_model.Tensor((256,), data=b"\xff" * 1024)
    draft = tiny_model(layers=1, tensors={"output_norm.weight": broken}, mix="f32")
    drafted = answer(tiny_model(), PROMPT, 40, "-t", 1, FIXED, "-md", draft)
    assert_identical(drafted, plain)
    assert drafted.log.count("going on without the draft model: ") == 1


def test_a_draft_model_may_differ_only_in_padding():
    def error(draft):
        return shoal("run", "-m", tiny_model(), "-md", draft, "-p", "Hi", status=1).stderr

    renamed = tiny_model(layers=1, metadata=make_model.vocabulary(1024, ["<new>"]))
    assert f'{renamed}: its token 259 is "<new>"' in error(renamed)
    assert "it has 4096 tokens, and the model has 1024" in error(tiny_model(layers=1, vocab=4096))
    plain = answer(tiny_model(), PROMPT, 30, "-t", 1, *NONE)
    for n_tokens in (512, 2048):
        draft = tiny_model(layers=1, vocab=n_tokens)
        assert_identical(answer(tiny_model(), PROMPT, 30, "-t", 1, FIXED, "-md", draft), plain)


def test_the_plan_keeps_the_draft_models_memory_free():
    """The context is whatever fits, so it gives way by as many bytes as the draft model takes."""
    model = tiny_model(layers=64, metadata={"llama.context_length": 1 << 30})
    without, with_draft = (
        json.loads(shoal("plan", "-m", model, "--for", "run", "--json", *flags).stdout)
        for flags in ((), ("-md", tiny_model(), "-cd", 1 << 19))
    )
    assert without["draft"] is None
    draft = with_draft["draft"]
    assert (draft["node"], draft["n_ctx"], draft["share"]["kv_bytes"]) == (
        "local",
        1 << 19,
        1 << 30,
    )

    def unused_bytes(plan):
        (node,) = plan["nodes"]
        return node["free_bytes"] - node["share"]["kv_bytes"]

    taken = sum(draft["share"][f"{part}_bytes"] for part in ("weight", "kv", "work"))
    assert unused_bytes(with_draft) - unused_bytes(without) == pytest.approx(taken, rel=0.02)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("run", "--spec-type", "ngram-mod,draft-eagle3"), 'no drafter "draft-eagle3"'),
        (("serve", "--spec-type", "draft-simple"), "needs a draft model"),
        (("plan", "-md", "a.gguf", "-hfd", "a/b"), "both name a draft model"),
        (("embed", "-md", "a.gguf"), "`shoal run` and `shoal serve` take it"),
        (("bench", "-md", "a.gguf"), "made-up tokens are never drafted"),
        (("bench", "--prompts", "a.json", "-t", "1,2"), "one model in one way"),
    ],
)
def test_flags_that_cannot_work_are_explained(words, message):
    assert message in shoal(*words, "-m", "model.gguf", status=2).stderr


def test_bench_compares_real_prompts_with_and_without_drafts(tmp_path):
    path = tmp_path / "prompts.json"
    path.write_text(json.dumps({"short": ["Hello", "Good day"], "long": [PROMPT]}))
    flags = (
        "bench",
        "-m",
        chat_model(),
        FIXED,
        "-md",
        chat_model(),
        "--prompts",
        path,
        "-t",
        1,
        "-n",
        12,
    )
    short, long = json.loads(shoal(*flags, "-r", 2, "-np", 2, "-o", "json").stdout)
    assert (short["prompts"], long["prompts"]) == ("short", "long")
    assert 0 < short["draft_n_accepted"] <= short["draft_n"]
    for record in (short, long):
        assert record["is_same_text"] and record["predicted_n"] == 2 * 2 * 12
        assert record["ratio"] == pytest.approx(record["drafted_ts"] / record["plain_ts"])
        samples = record["plain_samples_ts"]
        assert len(samples) == 2 and min(samples) <= record["plain_ts"] <= max(samples)
    table = shoal(*flags, "-r", 1, "--temp", 0.8).stdout.decode().splitlines()
    assert [row.split()[1] for row in table[2:]] == ["short", "long"]
    path.write_text('{"short": "Hello"}')
    assert f"{path}: it must be a JSON object of lists" in shoal(*flags, status=1).stderr
