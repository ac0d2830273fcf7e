"""scripts/compare-cluster, with real processes and tiny models. Nothing here judges a speed."""

import json
import os
import re
import resource
import subprocess
import sys
import time

import pytest
from cluster_measures import pauses, speeds
from cluster_measures.setting import Cut
from gguf import GGUFReader
from models import tiny_model
from namespaces import private_network
from programs import BUILD, ROOT, shoal
from scripted import chat_model


def test_it_fills_its_table_and_labels_what_it_simulates(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("it needs two cores")
    for cut in (speeds.ANSWERING, speeds.READING, pauses.MODEL):
        (tmp_path / f"{cut.name}.gguf").symlink_to(tiny_model(layers=min(cut.n_layers, 8)))
    words = ["--models", tmp_path, "--trained", chat_model(), chat_model(), "--rounds", "1"]
    words += ["--short", "--rows", "two,prompt,store"]
    with private_network() as inside:
        done = subprocess.run(
            [*inside, sys.executable, "-m", "cluster_measures", *words],
            env={**os.environ, "PYTHONPATH": str(ROOT / "scripts")},
            capture_output=True,
            text=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stderr
    rows = [line[2:-2].split(" | ") for line in done.stdout.split("\n\n")[1].splitlines()[2:]]
    assert [row[1] for row in rows] == ["real", "simulated", "real", "real", "real"]
    assert "; 1 group of 2; one process on both cores gains " in rows[0][3]
    assert rows[1][3].endswith("8 stages")
    assert [len(row[2].split("; ")) for row in rows[2:]] == [1, 2, 2]
    for _, _, result, figures, prediction in rows[:2]:
        ours, alone = map(float, re.match(r"(\S+) over (\S+) t/s", figures).groups())
        assert float(result) == pytest.approx(ours / alone, abs=0.01)
        assert float(prediction.split(";")[0]) > 0


def test_a_cut_model_keeps_its_output_layers_share(tmp_path):
    def output_share(cut):
        tensors = GGUFReader(cut.file(tmp_path, sparse=True)).tensors
        sizes = {tensor.name: int(tensor.n_elements) for tensor in tensors}
        return sizes["output.weight"] / sum(sizes.values())

    half = Cut("tiny-llama", "q4_k_m", 2)
    assert output_share(half) == pytest.approx(output_share(half.whole()), rel=0.01)


def test_a_paced_master_sleeps_and_reports_the_seconds_of_its_slowed_clock():
    factor, n_tokens = 20, 200
    words = ["bench", "-m", tiny_model(), "-t", "1", "-p", "0", "-n", str(n_tokens), "-r", "1"]
    words += ["--no-warmup", "-o", "json"]
    started_at, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    text = subprocess.check_output(
        [BUILD / "scripts" / "paced-master", *words], env={**os.environ, "PACE_FACTOR": str(factor)}
    )
    seconds, after = time.monotonic() - started_at, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert factor * n_tokens / json.loads(text)[0]["avg_ts"] < seconds
    assert after.ru_utime - before.ru_utime < seconds / 4


def test_a_paced_master_gives_the_same_text():
    words = ["run", "-m", tiny_model(), "-p", "Hi", "-no-cnv", "-s", "1", "-t", "1", "-n", "8"]
    paced = [BUILD / "scripts" / "paced-master", *words]
    text = subprocess.check_output(paced, env={**os.environ, "PACE_FACTOR": "3"})
    assert text == shoal(*words).stdout != b""
