"""scripts/compare-lan, with real processes and a tiny model. Nothing here judges a speed."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from models import tiny_model
from namespaces import private_network
from programs import ROOT


@pytest.fixture
def compare(tmp_path):
    with private_network() as inside:
        if len(os.sched_getaffinity(0)) < 2:
            pytest.skip("it needs two cores")
        shutil.copy(tiny_model(layers=2), tmp_path / "tiny.gguf")

        def run(*flags, status=0):
            done = subprocess.run(
                [*inside, sys.executable, "-m", "lan", "--models", tmp_path, *flags],
                env={**os.environ, "PYTHONPATH": str(ROOT / "scripts")},
                capture_output=True,
                text=True,
                timeout=300,
            )
            assert done.returncode == status, done.stderr
            return done

        yield run


def test_it_fills_its_table_and_resumes_from_its_log(compare, tmp_path):
    log = tmp_path / "log.jsonl"
    flags = ("--model", "tiny", "--rounds", "1", "--log", log, "--rows", "start,worker,split,t*")
    table = compare(*flags).stdout.split("\n\n")[0]
    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    assert [row[-1] != "- |" for row in rows] == [True] * 16 + [False] * 6

    figures = {r["run"]: r["figures"] for r in map(json.loads, log.read_text().splitlines())}
    assert figures["first load"]["sent"] > 10**6 > figures["still up"]["sent"]
    activation = 256 * 4
    assert 2 * activation < figures["traffic"]["bytes"] < 2 * activation + 4000

    again = compare(*flags)
    assert again.stdout.startswith(table)
    assert again.stderr == ""


def test_a_missing_model_is_named(compare):
    assert "absent.gguf" in compare("--model", "absent", status=1).stderr
