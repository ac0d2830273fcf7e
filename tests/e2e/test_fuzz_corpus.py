"""The fuzzers' first inputs, and those that once found a bug, run clean under the sanitizers."""

import subprocess

import fuzzing
import pytest
from programs import SANITIZER


@pytest.mark.parametrize("target", fuzzing.SEEDS)
def test_the_corpus_runs_clean(target, tmp_path):
    if not SANITIZER:
        pytest.skip("this runs under `scripts/sanitized address`")
    environment, folder = fuzzing.prepare(target, tmp_path)
    inputs = sorted(folder.iterdir())
    command = [fuzzing.program(target), "-timeout=120", *inputs]
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout + done.stderr[-8000:]
    assert done.stderr.count("Executed ") == len(inputs)
