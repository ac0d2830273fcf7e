"""scripts/compare, on stand-ins for the benchmark programs."""

import json
import platform
import shlex
import subprocess
import sys

import pytest
from comparison import cells
from comparison.engines import Run, find_engines
from comparison.roofline import Roofline
from models import tiny_model
from programs import BUILD, ROOT, SHOAL

SMALL, DEEP = "llama3.2-1b-q8_0", "qwen2.5-1.5b-q4_k_m-d4096"
CEILINGS = Roofline(40e9, 1000e9, 250e9, "Some", "Other")


class Machine:
    """Stand-in programs, and empty files for models."""

    def __init__(self, folder):
        self.folder = folder
        stand_in = [sys.executable, "-S", str(ROOT / "tests/e2e/bench_stand_in.py"), str(folder)]
        for engine in ("shoal", "llama", "ik"):
            self.program(engine, f'exec {shlex.join(stand_in)} {engine} "$@"')
        self.program("llama-sweep-bench", f'exec {shlex.join(stand_in)} sweep "$@"')
        self.program("roofline", f"echo '{json.dumps(vars(CEILINGS))}'")
        for row in cells.ROWS:
            (folder / f"{row.shape}-{row.mix}.gguf").touch()
        self.set_speeds(shoal=[(300, 24)], llama=[(100, 20)], ik=[(200, 19)], rtr=[(190, 10)])

    def program(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def set_speeds(self, rtr=(), **speeds):
        (self.folder / "speeds.json").write_text(json.dumps({**speeds, "ik-rtr": rtr}))

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]

    def compare(self, flags, status=0):
        own = "--shoal shoal --roofline roofline --models ."
        done = subprocess.run(
            [sys.executable, "-m", "comparison", *own.split(), *flags.split()],
            cwd=self.folder,
            env={"PYTHONPATH": str(ROOT / "scripts")},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stderr
        return done


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def table(done):
    lines = [line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]


def test_ratios_are_medians_of_alternating_rounds_against_each_cells_best_peer(machine):
    machine.set_speeds(
        shoal=[(300, 24), (90, 26), (330, 25)],
        llama=[(190, 20), (50, 20), (180, 20)],
        ik=[(200, 19), (100, 19), (300, 19)],
        rtr=[(210, 18), (80, 18), (150, 18)],
    )
    done = machine.compare(f"--llama llama --ik ik --rows {SMALL} --rounds 3")
    assert [list(line.values())[1:-1] for line in table(done)] == [
        ["pp512", "300.0", "180.0", "200.0", "150.0", "1.10", "0.90 to 1.50"],
        ["tg128", "25.0", "20.0", "19.0", "18.0", "1.25", "1.20 to 1.30"],
    ]
    order = "shoal llama ik ik-rtr  llama ik ik-rtr shoal  ik ik-rtr shoal llama"
    assert [call["engine"] for call in machine.calls()] == order.split()
    assert {(call["t"], call["r"]) for call in machine.calls()} == {("2", "1")}
    assert "brackets" not in done.stdout


def test_a_peer_that_is_far_behind_in_a_cell_runs_it_once(machine):
    done = machine.compare(f"--llama llama --ik ik --rows {SMALL} --rounds 2")
    prompt, generation = table(done)
    assert (prompt["llama.cpp"], prompt["ik -rtr 1"]) == ("(100.0)", "190.0")
    assert (generation["llama.cpp"], generation["ik -rtr 1"]) == ("20.0", "(10.0)")
    assert "ran only the first round" in done.stdout
    second_round = {call["engine"]: (call["p"], call["n"]) for call in machine.calls()[4:]}
    both = ("512", "128")
    assert second_round == {
        "shoal": both,
        "llama": ("0", "128"),
        "ik": both,
        "ik-rtr": ("512", "0"),
    }


def test_a_depth_is_not_timed(machine):
    prompt, generation = table(machine.compare(f"--ik ik --rows {DEEP} --rounds 1"))
    assert (prompt["ik"], generation["ik"]) == ("200.0", "19.0")
    ours = machine.calls()[0]
    assert (ours["d"], ours["no_warmup"]) == ("4096", True)


def test_a_model_that_the_peers_lack_is_run_alone(machine):
    prompt, _ = table(machine.compare("--llama llama --ik ik --rows glm-5.3* --rounds 2"))
    assert (prompt["Shoal"], prompt["llama.cpp"], prompt["ratio"]) == ("300.0", "-", "-")
    assert [call["engine"] for call in machine.calls()] == ["shoal", "shoal"]


def test_ik_has_its_warm_up_token_before_a_prompt_too(machine):
    machine.compare(f"--ik ik --rows {SMALL} --rounds 1")
    assert [call["w"] for call in machine.calls()[1:]] == ["1", "1"]


def test_without_peers_every_row_has_its_share_of_the_roofline(machine):
    done = machine.compare("--rounds 1")
    assert len(table(done)) == 2 * len(cells.ROWS)
    assert {line["ratio"] for line in table(done)} == {"-"}
    assert "40.0 GB/s read, 1000 GMAC/s in int8 (Some)" in done.stdout
    shares = {(line["model"], line["test"]): line["of roofline"] for line in table(done)}
    # Llama 3.2 1B has 1.236e9 weights, and a prompt's token meets 0.919e9 of them. Its attention
    # takes 16.8e6 MACs. So F16 reads 2.47 GB a token, and Q8_0 1.31 GB.
    assert shares["llama3.2-1b f16", "tg128"] == "148%"
    assert shares["llama3.2-1b q8_0", "tg128"] == "79%"
    assert shares["llama3.2-1b f16", "pp512"] == "57%"
    assert shares["llama3.2-1b q8_0", "pp512"] == "30%"
    # A layer of DeepSeek-V3 multiplies a token by 187e6 weights for attention and 396e6 for its
    # FFN, and 128 heads by 1,088 values at 4,352 positions, in 16 bits. The last layer drops 514e6.
    assert shares["deepseek-v3-6l-32e q4_k_m at depth 4096", "pp512"] == "308%"


def test_a_broken_off_run_resumes_from_its_log(machine):
    flags = f"--llama llama --rows {SMALL} --tests tg128 --rounds 2 --log log"
    machine.set_speeds(shoal=[(1, 30), None, (1, 40)], llama=[(1, 20)])
    assert "status 1:\nout of luck" in machine.compare(flags, status=1).stderr
    with (machine.folder / "log").open("a") as log:
        log.write('{"round": 2, "thr')
    for _ in range(2):
        assert [line["ratio"] for line in table(machine.compare(flags))] == ["1.75"]
        assert len(machine.calls()) == 5
    assert "is of 2 threads" in machine.compare(flags + " -t 3", status=1).stderr
    machine.program("shoal", "exit")
    assert "another build of Shoal" in machine.compare(flags, status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--rows llama4*", 2, "'llama4*' is none of qwen2.5-7b-q5_k_m, "),
        ("--rounds 0", 2, "a whole number from 1"),
        ("--llama absent", 1, "absent"),
        ("--llama roofline", 1, "roofline did not print llama-bench's JSON"),
        ("--log shoal", 1, "shoal is not a log of results"),
        ("--log speeds.json", 1, "speeds.json is not a log of results"),
    ],
)
def test_bad_input_is_named(machine, flags, status, message):
    done = machine.compare(flags, status)
    assert message in done.stderr
    assert done.stdout == ""


def test_a_missing_model_is_made_and_the_real_shoal_measures_it(tmp_path):
    row = cells.Row("tiny-qwen2", "q4_k_m", depth=64)
    model = row.model_file(tmp_path / "models")
    assert list(model.parent.iterdir()) == [model]
    (shoal,) = find_engines(SHOAL, None, None)
    speeds = shoal.measure(Run(model, row, cells.TESTS, 1))
    assert tuple(speeds) == cells.TESTS
    assert min(speeds.values()) > 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the roofline is for x86-64")
def test_the_real_roofline_gives_every_ceiling():
    done = subprocess.run([BUILD / "scripts/roofline", "1"], capture_output=True, timeout=120)
    if not (fields := json.loads(done.stdout)):
        pytest.skip("this processor has no AVX2")
    roofline = Roofline(**fields)
    assert all(roofline.speed(cells.ROWS[0], test) > 0 for test in cells.TESTS)
    assert roofline.int8_instructions.startswith("AVX")


def test_the_server_benchmark_prints_every_measure():
    script = [sys.executable, ROOT / "scripts/compare_serving.py", tiny_model(layers=1)]
    done = subprocess.run(
        [*script, "--rounds", "1", "--threads", "1"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    cells = [line.split(" | ")[1].split()[0] for line in done.stdout.splitlines()[2:]]
    assert len(cells) == 6
    assert all(float(cell) > 0 for cell in cells)
