"""shoal perplexity, and the script that compares it with llama-perplexity."""

import re
import subprocess
import sys

import numpy as np
import pytest
from logits import answer
from make_model import Tensor
from models import model_file, tiny_model
from oracle_cases import CASES, build
from programs import ROOT, SHOAL, shoal
from record_oracle import seeded_prompt
from workers import rpc_list, workers

# 308 tokens, if the control token and the escape stay text and the last line end is dropped.
TEXT = seeded_prompt(0, 300) + "</s>\\n\n"


def perplexity(model, *flags, text=TEXT, status=0):
    source = [] if "-f" in flags else ["-f", "-"]
    return shoal("perplexity", "-m", model, *source, *flags, stdin=text.encode(), status=status)


def estimate(done):
    found = re.fullmatch(rb"Final estimate: PPL = (\S+) \+/- (\S+)\n", done.stdout)
    return float(found[1]), float(found[2])


@pytest.mark.parametrize(
    ("chunk", "n_chunks", "expected"),
    [
        (33, 9, (947.6228, 77.12683)),
        (64, 4, (974.7044, 75.34424)),
        (77, 4, (986.3556, 67.26128)),
        (103, 2, (978.9040, 100.21417)),
    ],
)
def test_figures_are_those_of_llama_perplexity(chunk, n_chunks, expected):
    """They are build 9222's, from `llama-perplexity -c CHUNK -fa off -ctk f32 -ctv f32`."""
    done = perplexity(model_file(build(CASES["llama-f32"])), "-c", chunk, "-ctk", "f32", "-t", 1)
    assert f"chunk {n_chunks} of {n_chunks}: " in done.stderr
    assert estimate(done) == pytest.approx(expected, rel=1e-4)


def test_without_a_bos_the_scores_are_those_of_whole_logits():
    keys = {"tokenizer.ggml.add_bos_token": False, "tokenizer.ggml.add_space_prefix": False}
    model, text = tiny_model("qwen2", metadata=keys), "abcdefghijklmnopqr"
    tokens = shoal("tokenize", "-m", model, "-p", text, "--ids").stdout[1:-2].split(b",")
    assert len(tokens) == len(text)
    losses = []
    for start, target in [(0, 5), (0, 6), (0, 7), (8, 13), (8, 14), (8, 15)]:
        logits = answer(model, text[start:target], 1, "-t", 1).logits[0].astype(float)
        losses.append(np.logaddexp.reduce(logits) - logits[int(tokens[target])])
    expected = np.exp(np.mean(losses)) * np.array([1, np.std(losses, ddof=1) / np.sqrt(6)])
    assert estimate(perplexity(model, "-c", 8, text=text)) == pytest.approx(expected, rel=1e-5)


def test_workers_threads_and_batches_do_not_change_the_figure():
    model, text = tiny_model(), seeded_prompt(1, 1100)
    alone = perplexity(model, "-t", 1, text=text)
    assert "chunk 2 of 2: " in alone.stderr
    assert perplexity(model, "-t", 2, "-ub", 37, text=text).stdout == alone.stdout
    with workers(2, "-t", 1) as cluster:
        for flags in ([], ["-ub", 50]):
            remote = perplexity(model, "--rpc", rpc_list(cluster), *flags, text=text)
            assert remote.stdout == alone.stdout
            assert all(worker.address in remote.stderr for worker in cluster)


def test_chunks_stops_early_and_a_context_of_0_is_the_trained_one():
    model = tiny_model(metadata={"llama.context_length": 64})
    first_two = perplexity(model, "-c", 0, "--chunks", 2, "--log-disable")
    assert first_two.stderr == ""
    assert f"chunk 2 of 4: {estimate(first_two)[0]:.4f}," in perplexity(model, "-c", 64).stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 1, "a chunk takes 512 tokens, but the text has 308"),
        (["-c", 4], 1, "raise -c to 5"),
        (["--chunks", 0], 2, "scores nothing"),
        (["-f", "absent.txt"], 1, "cannot read absent.txt"),
    ],
)
def test_what_cannot_be_scored_is_refused(flags, status, message):
    done = perplexity(tiny_model(), *flags, status=status)
    assert message in done.stderr
    assert done.stdout == b""


def test_logits_that_are_not_numbers_give_no_figure():
    norm = Tensor((256,), data=np.full(256, np.nan, "<f4").tobytes())
    model = tiny_model(mix="f32", tensors={"output_norm.weight": norm})
    assert "may be damaged" in perplexity(model, "-c", 16, status=1).stderr


@pytest.mark.parametrize(
    ("factor", "difference", "status"), [(1.004, "-0.40", 0), (0.99, "+1.01", 1)]
)
def test_the_script_compares_and_saves_the_peers_figure(tmp_path, factor, difference, status):
    model, text, peer = tiny_model(), tmp_path / "text", tmp_path / "peer"
    ours, _ = estimate(perplexity(model, "-c", 64))
    text.write_text(TEXT)
    peer.write_text(f"#!/bin/sh\necho I Final estimate: PPL = {ours * factor:.4f} +/- 1.0 >&2\n")
    peer.chmod(0o755)

    def script(*flags):
        command = [sys.executable, ROOT / "scripts/compare_perplexity.py", model, "-f", text]
        command += ["-c", "64", "--shoal", SHOAL, "--saved", tmp_path / "saved.json", *flags]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    for done in (script("--llama-perplexity", peer), script()):
        assert done.returncode == status, done.stderr
        assert f"| model.gguf | {ours * factor:.4f} | {ours:.4f} | {difference}% |" in done.stdout
    text.write_text("another " + TEXT)
    assert "give --llama-perplexity" in script().stderr
