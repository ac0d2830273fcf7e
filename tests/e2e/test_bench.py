"""`shoal bench`: which tests run, and that its figures and formats agree with each other."""

import csv
import io
import json
import re
import shutil
import signal
import statistics
import subprocess
from contextlib import contextmanager

import pytest
from models import tiny_model
from namespaces import within_cgroup
from programs import SHOAL, shoal
from workers import rpc_list, workers

QUICK = ["-p", 8, "-n", 4, "-t", 1, "-r", 2]


def bench(*flags, **options):
    return shoal("bench", "-m", tiny_model(), *flags, **options)


def records(*flags):
    return json.loads(bench(*flags, "-o", "json").stdout)


def markdown_tables(text):
    """Each table as a list of rows, which map titles to cells."""
    tables = []
    for table in text.decode().strip().split("\n\n"):
        head, rule, *rows = ([c.strip() for c in r.split("|")[1:-1]] for r in table.split("\n"))
        assert all(re.fullmatch(r"-+:?", cell) for cell in rule)
        tables.append([dict(zip(head, row, strict=True)) for row in rows])
    return tables


@pytest.fixture(scope="module")
def cluster():
    with workers(2, "-t", 2) as started:
        yield started


def test_the_defaults_are_pp512_and_tg128_five_times():
    found = [(r["n_prompt"], r["n_gen"], len(r["samples_ts"])) for r in records("-t", 1)]
    assert found == [(512, 0, 5), (0, 128, 5)]


def test_speeds_follow_from_the_times():
    for record in records(*QUICK, "-pg", "6,3", "-np", "1,3", "-r", 3):
        n_tokens = (record["n_prompt"] + record["n_gen"]) * record["n_parallel"]
        speeds = [n_tokens * 1e9 / time for time in record["samples_ns"]]
        assert record["samples_ts"] == pytest.approx(speeds, rel=1e-4)
        assert record["avg_ts"] == pytest.approx(statistics.mean(record["samples_ts"]))
        deviation = statistics.stdev(record["samples_ts"])
        assert record["stddev_ts"] == pytest.approx(deviation, abs=1e-6 * record["avg_ts"])
        assert 0 < record["ttft_ms"] * 1e6 <= record["avg_ns"] + 1
        assert (record["backend"], record["ratio"], record["errors"]) == ("LOCAL", None, 0)
        [node] = record["nodes"]
        assert (node["name"], node["layers"], node["n_threads"]) == ("local", 4, 1)
        assert 0 < node["busy_fraction"] <= 1
        assert node["mean_rss_bytes"] > 0 and node["peak_rss_bytes"] > 0


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        (["-p", "1,5", "-p", "3"], [1, 5, 3]),
        (["-p", "2-4"], [2, 3, 4]),
        (["-p", "0-9+4"], [4, 8]),
        (["-p", "1-20*3, 7,"], [1, 3, 9, 7]),
    ],
)
def test_lists_and_ranges_are_expanded(flags, sizes):
    assert [r["n_prompt"] for r in records(*flags, "-n", 0, "-t", 1, "-r", 1)] == sizes


def test_every_combination_runs():
    found = records("-p", 0, "-n", "1,2", "-t", "1,2", "-ub", "4,8", "-ctk", "f16,f32", "-r", 1)
    combinations = {(r["n_gen"], r["n_threads"], r["n_ubatch"], r["type_k"]) for r in found}
    assert len(found) == len(combinations) == 16


def test_a_depth_is_filled_before_the_timed_part():
    found = records(*QUICK, "-d", "64,70", "-np", "1,3", "-r", 3)
    assert [r["test"] for r in found if r["n_parallel"] == 3] == [
        f"{test} @ d{depth}" for depth in (64, 70) for test in ("pp8", "tg4")
    ]
    assert all(len(r["samples_ts"]) == 3 for r in found)


def test_several_models_are_checked_first_and_measured_in_order(tmp_path):
    odd_name = shutil.copy(tiny_model("qwen2", "q8_0"), tmp_path / 'a,"b".gguf')
    found = records("-m", odd_name, "-p", 0, "-n", 1, "-r", 1)
    assert [r["model_type"] for r in found] == ["llama Q4_K", "qwen2 Q8_0"]
    done = shoal("bench", "-m", f"{tiny_model()},absent.gguf", *QUICK, status=1)
    assert "absent.gguf" in done.stderr
    assert done.stdout == b""


def test_jsonl_and_csv_hold_the_fields_of_json(tmp_path):
    odd_name = shutil.copy(tiny_model(), tmp_path / 'a,"b".gguf')
    flags = ["-m", odd_name, *QUICK]
    whole = records(*flags)
    lines = [json.loads(line) for line in bench(*flags, "-o", "jsonl").stdout.splitlines()]
    rows = list(csv.DictReader(io.StringIO(bench(*flags, "-o", "csv").stdout.decode())))
    for expected, line, row in zip(whole, lines, rows, strict=True):
        assert list(expected) == list(line) == list(row)
        assert expected["model_filename"] == line["model_filename"] == row["model_filename"]
        assert expected["n_gen"] == line["n_gen"] == int(row["n_gen"])
        assert json.loads(row["nodes"])[0]["name"] == "local"


def test_a_name_in_csv_is_never_a_formula(tmp_path, monkeypatch):
    names = ["=1+1.gguf", "+1.gguf", "-1.gguf", "@A1.gguf", "\t=1.gguf", "a=1.gguf"]
    flags = [f"--model={shutil.copy(tiny_model(), tmp_path / name).name}" for name in names]
    monkeypatch.chdir(tmp_path)
    text = shoal("bench", *flags, "-p", 0, "-n", 1, "-t", 1, "-r", 1, "-o", "csv").stdout.decode()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["model_filename"] for row in rows] == [*(f"'{n}" for n in names[:-1]), names[-1]]
    assert rows[0]["n_gpu_layers"] == "-1"


def test_the_table_has_llama_benchs_columns_and_one_for_what_varies():
    speeds, nodes = markdown_tables(bench(*QUICK, "-ub", "4,8").stdout)
    assert " ".join(speeds[0]) == "model size params backend threads n_ubatch test t/s"
    expected = [("4", "pp8"), ("4", "tg4"), ("8", "pp8"), ("8", "tg4")]
    for table in speeds, nodes:
        assert [(row["n_ubatch"], row["test"]) for row in table] == expected
    assert all(re.fullmatch(r"[\d.]+ ± [\d.]+", row["t/s"]) for row in speeds)


def test_local_and_rpc_runs_alternate(cluster):
    done = bench(*QUICK, "--rpc", rpc_list(cluster), "--progress", "-o", "json")
    order = re.findall(r"^(\w+) (\w+), run (\d)", done.stderr, re.MULTILINE)
    assert order == [(s, t, r) for t in ("pp8", "tg4") for r in "12" for s in ("LOCAL", "RPC")]
    found = json.loads(done.stdout)
    for local, rpc in zip(found[::2], found[1::2], strict=True):
        assert (local["backend"], rpc["backend"]) == ("LOCAL", "RPC")
        assert rpc["ratio"] == pytest.approx(rpc["avg_ts"] / local["avg_ts"])
        assert [node["name"] for node in rpc["nodes"]] == [worker.address for worker in cluster]
        assert sum(node["layers"] for node in rpc["nodes"]) == 4
        assert all(0 < node["busy_fraction"] <= 1 for node in rpc["nodes"])
        assert all(node["peak_rss_bytes"] > node["weight_bytes"] for node in rpc["nodes"])
        assert local["load_s"] > 0 and rpc["load_s"] > 0
        assert local["wire_bytes_per_token"] == 0
        activations = 256 * 4  # into the first worker, and from there into the second
        assert 2 * activations <= rpc["wire_bytes_per_token"] < 3 * activations


def test_the_table_names_hosts_and_threads(cluster):
    speeds, nodes = markdown_tables(bench(*QUICK, "-p", 16, "--rpc", rpc_list(cluster)).stdout)
    assert [(row["hosts"], row["threads"]) for row in speeds[:2]] == [
        ("local", "1"),
        (rpc_list(cluster), "1+1"),
    ]
    assert speeds[0]["ratio"] == "" and float(speeds[1]["ratio"]) >= 0
    assert [row["node"] for row in nodes[:3]] == ["local", *(w.address for w in cluster)]


def test_no_local_drops_its_rows_and_workers_keep_their_threads(cluster):
    [record] = records("-p", 0, "-n", 2, "-r", 1, "--rpc", rpc_list(cluster), "--no-local")
    assert (record["backend"], record["ratio"]) == ("RPC", None)
    assert [node["n_threads"] for node in record["nodes"]] == [2, 2]


def test_a_master_that_cannot_hold_the_model_drops_its_rows(cluster, tmp_path):
    small = within_cgroup(tmp_path, {"memory.max": "100000"})
    done = bench(*QUICK, "-dev", "none", "--rpc", rpc_list(cluster), "-o", "json", prefix=small)
    assert [record["backend"] for record in json.loads(done.stdout)] == ["RPC", "RPC"]
    assert "no LOCAL rows: the model does not fit" in done.stderr


@contextmanager
def long_bench(*flags):
    """A running benchmark that has its first samples."""
    command = [SHOAL, "bench", "-m", tiny_model(), "-t", 1, "-o", "json", "--progress", *flags]
    with subprocess.Popen(
        [*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert any("tg64, run 2" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


def test_ctrl_c_leaves_whole_json_with_the_finished_tests():
    with long_bench("-p", 1, "-n", 64, "-r", 500) as process:
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert [record["test"] for record in json.loads(output)] == ["pp1"]


def test_a_lost_worker_is_an_error_in_its_row():
    with workers(1) as [worker]:
        flags = ["-p", 0, "-n", 64, "-r", 5000, "--rpc", worker.address, "--rpc-wait", 0]
        with long_bench(*flags, "--rpc-timeout", 2) as process:
            worker.kill()
            output, log = process.communicate(timeout=60)
    assert process.returncode == 1
    assert worker.address in log
    assert [(r["backend"], r["errors"]) for r in json.loads(output)] == [("LOCAL", 0), ("RPC", 1)]


def test_all_layers_are_asked_for_as_in_a_run():
    found = records(*QUICK, "-ngl", "all,0-1,-1")
    counts = [record["n_gpu_layers"] for record in found if record["n_prompt"]]
    assert counts == [counts[-1], 0, 1, counts[-1]]


def test_a_sweep_of_layers_with_nowhere_to_go_is_called_idle():
    assert bench(*QUICK, "-ngl", "0,1,2", "-dev", "none").stderr.count("every -ngl measures") == 1
    assert "-ngl" not in bench(*QUICK, "-ngl", 99, "-dev", "none").stderr
