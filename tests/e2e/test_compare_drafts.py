"""scripts/compare-drafts, with real processes and a tiny model. Nothing here judges a speed."""

import json
import os
import subprocess
import sys

import pytest
from namespaces import private_network
from programs import ROOT, SHOAL
from scripted import chat_model


def test_it_fills_its_table(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    prompts, peer = tmp_path / "prompts.json", tmp_path / "llama-server"
    prompts.write_text(json.dumps({"chat": ["Hello", "Good day"]}))
    peer.write_text(f'#!/bin/sh\nexec "{SHOAL}" serve "$@"\n')  # it takes the same flags
    peer.chmod(0o755)
    words = [chat_model(), chat_model(), "--prompts", prompts, "--llama", peer, "--tokens", "30"]
    words += ["--rows", "node,llama,paced-2,clients", "--temperatures", "0.8"]
    with private_network() as inside:
        done = subprocess.run(
            [*inside, sys.executable, "-m", "compare_drafts", *words],
            env={**os.environ, "PYTHONPATH": str(ROOT / "scripts")},
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stderr
    head, _, *rows = (line.strip("| ").split(" | ") for line in done.stdout.splitlines())
    assert head == ["set-up", "chat at 0.8", "changed texts"]
    assert ["simulated" in name for name, _, _ in rows] == [False] * 4 + [True, False]
    assert all(float(ratio) > 0 and n_changed == "0" for _, ratio, n_changed in rows)
