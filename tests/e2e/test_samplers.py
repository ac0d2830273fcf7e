"""DRY, XTC and the other samplers, against the tokens that llama-server drew for a seed."""

import hashlib
import json

import numpy as np
import pytest
from models import model_file
from programs import shoal
from record_sampling import ALL, CASES, FIXTURE, FLAGS, request_for, tiny_sampled
from scripted import chat_model
from serving import Server, serving

RECORDED = json.loads(FIXTURE.read_text())
MODEL = tiny_sampled()
TOKENS = MODEL.metadata["tokenizer.ggml.tokens"]
FEW = [word for piece in "abc:" for word in ("-l", f"{TOKENS.index(piece)}+30")]
FLAG_NAMES = {"dynatemp_exponent": "--dynatemp-exp"}


@pytest.fixture(scope="module")
def server():
    with Server(model_file(MODEL), *FLAGS, "--spec-type", "none") as server:
        yield server


def flags_for(case):
    for name, value in case.items():
        if name == "logit_bias":
            yield from FEW
        elif name == "dry_sequence_breakers":
            yield from (f"--dry-sequence-breaker={text}" for text in value)
        elif name == "samplers":
            yield from ("--samplers", ";".join(value))
        else:
            yield from (FLAG_NAMES.get(name, f"--{name}"), value)


def run(model, *flags, **options):
    common = ["-no-cnv", "-p", "ab:cabc", "-n", 48, "-s", 5, "--ignore-eos", "-t", 1]
    return shoal("run", "-m", model, *common, *FLAGS, *flags, **options)


def test_each_recorded_case_is_of_this_model_and_shows_its_settings():
    assert hashlib.sha256(model_file(MODEL).read_bytes()).hexdigest() == RECORDED["sha256"]
    assert len({tuple(RECORDED[name]) for name in CASES}) == len(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_seed_draws_what_it_does_in_llama_server(server, name):
    assert server.json("/completion", request_for(CASES[name]))["tokens"] == RECORDED[name]


@pytest.mark.parametrize(
    "name",
    [
        "dry, steep",
        "dry, short window",
        "dry, breakers of several tokens",
        "top-n-sigma",
        "dynatemp, exponent",
        "all",
        "some",
    ],
)
def test_the_flags_mean_what_the_members_do(server, name):
    text = server.json("/detokenize", {"tokens": RECORDED[name]})["content"]
    assert run(model_file(MODEL), *flags_for(CASES[name])).stdout.decode() == text


def test_drafts_and_workers_change_no_token():
    model, dry = chat_model(), ("--dry-multiplier", 0.8, "--dry-allowed-length", 1)
    case = {name: ALL[name] for name in ALL if name != "dry_multiplier"}
    schema = {"json_schema": {"type": "string", "pattern": "^[a-c]{40}$"}}
    bodies = [request_for(case), request_for(case | schema)]
    with Server(model, *dry, "--spec-type", "none") as alone:
        plain = [alone.json("/completion", body)["tokens"] for body in bodies]
        assert alone.json("/completion", bodies[0] | {"dry_multiplier": 0})["tokens"] != plain[0]
    with serving(model, *dry, "--spec-fixed-depth") as split:
        replies = [split.json("/completion", body) for body in bodies]
    assert [reply["tokens"] for reply in replies] == plain
    assert all(reply["timings"]["draft_n"] for reply in replies)


def test_samplers_that_are_off_may_stand_anywhere(server):
    off = {"mirostat": 0, "mirostat_tau": 5, "min_keep": 0, "adaptive_target": -1, "dry_base": 0}
    for order in ("xkpmtd", ["top_k", "xtc", "top-p", "min_p", "temperature", "penalties"]):
        reply = server.json("/completion", request_for(off | {"samplers": order}))
        assert reply["tokens"] == RECORDED["defaults"]


def test_a_breaker_may_be_cut_inside_a_character():
    body = {"dry_multiplier": 1, "dry_sequence_breakers": ["水"], "prompt": "水水水水"}
    with Server(chat_model()) as with_bytes:
        assert len(with_bytes.json("/completion", request_for(body))["tokens"]) == 48


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"samplers": ["temperature", "top_k"]}, '"samplers": another order'),
        ({"samplers": ["top_k", "top_k"]}, '"samplers": another order'),
        ({"samplers": ["adaptive_p"]}, '"samplers": the sampler "adaptive_p" is not supported'),
        ({"samplers": ["xtc"] * 40}, '"samplers": it lists more than'),
        ({"samplers": [1]}, '"samplers": it must be a list of names'),
        ({"min_keep": 5}, '"min_keep" is not supported'),
        ({"adaptive_target": 0}, '"adaptive_target" is not supported'),
        ({"xtc_probability": 50}, '"xtc_probability" must be a number from 0 to 1'),
        ({"dry_multiplier": 1, "dry_base": 0.5}, '"dry_base" must be a number from 1'),
        ({"dry_sequence_breakers": "\n"}, '"dry_sequence_breakers": it must be a list'),
        ({"dry_sequence_breakers": ["a" * 41]}, "up to 40 bytes"),
        ({"dry_sequence_breakers": ["a"] * 65}, "up to 64 sequence breakers"),
    ],
)
def test_a_member_that_cannot_be_obeyed_is_refused(server, body, cause):
    assert cause in server.refusal("/completion", request_for(body))


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--mirostat", 2], 1, "Mirostat is not supported"),
        (["--sampler-seq", "tk"], 1, "another order of samplers"),
        (["--samplers", "top_k;infill"], 2, '"infill" is not supported'),
        (["--adaptive-target", 0.5], 2, "adaptive-p is not supported"),
        (["-l", "5"], 2, "a bias with its sign"),
        (["-l", "512-inf"], 1, "there is no token 512"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused(flags, status, cause):
    assert cause in run(model_file(MODEL), *flags, status=status).stderr


def test_a_files_samplers_are_used_or_named_as_lacking():
    model = tiny_sampled()
    keys = {
        "xtc_probability": CASES["xtc"]["xtc_probability"],
        "xtc_threshold": CASES["xtc"]["xtc_threshold"],
        "mirostat": np.int32(2),
        "sequence": "top_k;infill",
    }
    model.metadata |= {f"general.sampling.{name}": value for name, value in keys.items()}
    result = run(model_file(model))
    assert "sampling without it" in result.stderr and "in the usual order" in result.stderr
    assert result.stdout == run(model_file(MODEL), *flags_for(CASES["xtc"])).stdout
