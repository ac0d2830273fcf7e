"""The CUDA back end's own sources, on the emulation in tests/gpu/emulation, under ASan."""

import functools
import os
import re
import subprocess

import numpy as np
import pytest
from logits import answer, assert_identical, n_agreeing
from models import tiny_model
from programs import BUILD, RPC_SERVER, shoal
from serving import Server
from workers import Worker

FOLDER = BUILD / "tests" / "gpu" / "emulation"
PROMPT = "The quick brown fox jumps over the lazy dog, twice."  # more than a batch of tokens
TENSOR_GPU, OLD_GPU = "0", "1"
GROUPS = ("products", "rows", "attention", "experts", "recurrent", "logits", "models", "batches")

pytestmark = pytest.mark.skipif(
    not (FOLDER / "sound.so").exists(), reason="the emulation needs a C++ compiler with ASan"
)


@functools.cache
def sanitizer_library():
    libraries = subprocess.check_output(["ldd", FOLDER / "sound.so"], text=True)
    return re.search(r"=> (\S*asan\S*)", libraries)[1]


def emulated(gpus=TENSOR_GPU, module="sound", **more):
    """The environment in which a program finds those emulated GPUs."""
    return {
        "SHOAL_CUDA_MODULE": str(FOLDER / f"{module}.so"),
        "CUDA_VISIBLE_DEVICES": gpus,
        "LD_PRELOAD": f"{sanitizer_library()}:{FOLDER / 'start_asan.so'}",
        "ASAN_OPTIONS": "detect_leaks=0",
        **more,
    }


def run(*command, env):
    return subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, **env}, timeout=300
    )


def check(group, env):
    return run(FOLDER / "check_emulated", "--brief", group, env=env)


def small_model(arch="llama", mix="q4_k_m"):
    return tiny_model(arch, mix, layers=2, ffn=256)


def assert_near_the_cpu(model, *flags, env=None, bound=0.2):
    """Returns the plan. The logits' deviation is about 1, and each side rounds in its own way."""
    expected = answer(model, PROMPT, 4).logits
    found = answer(model, PROMPT, 4, *flags, env=env)
    n_comparable = n_agreeing(found.logits, expected.argmax(axis=1)) + 1
    assert n_comparable > 1
    assert np.abs(found.logits - expected)[:n_comparable].max() < bound
    return found.plan


@pytest.mark.parametrize(
    ("gpu", "group"),
    [(TENSOR_GPU, name) for name in (*GROUPS, "refusals")]
    + [(OLD_GPU, "models"), (OLD_GPU, "experts")],
)
def test_kernels_agree_with_scalar(gpu, group):
    done = check(group, emulated(gpu))
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(rf"{group}: 0 of [1-9]", done.stdout)


@pytest.mark.parametrize(
    ("bug", "report"),
    [
        ("read-past-end", r"AddressSanitizer.*READ of size 4.*normalise"),
        ("no-barrier", "failed its self-test"),
        ("host-pointer", "a kernel was given a pointer to host memory"),
        ("device-pointer", r"SEGV.*WRITE.*tables_fill"),
    ],
)
def test_a_planted_bug_is_caught(bug, report):
    done = check("rows", emulated(module=bug))
    assert done.returncode != 0
    assert re.search(report, done.stdout + done.stderr, re.DOTALL), done.stdout + done.stderr


def test_a_gpu_that_disagrees_is_refused_by_name():
    env = emulated(module="no-barrier")
    done = run(RPC_SERVER, "-p", "0", "-d", "CUDA0", env=env)
    assert done.returncode == 1
    assert "CUDA0: Emulated GPU, sm_90 failed its self-test" in done.stderr
    with Worker(env=env) as worker:
        assert "leaving out a GPU: CUDA0" in worker.log()
        assert "offering CPU" in worker.log()


@pytest.mark.parametrize(
    ("arch", "mix", "bound"),
    [("qwen2", "q4_k_m", 0.2), ("gemma3", "f16", 0.02), ("gpt-oss", "f16", 0.02)],
)
def test_a_worker_runs_a_model_on_its_gpu(arch, mix, bound):
    with Worker("-d", "CUDA0", env=emulated()) as worker:
        plan = assert_near_the_cpu(small_model(arch, mix), "--rpc", worker.address, bound=bound)
    assert plan == {worker.address: [0, 1, "output"]}


@pytest.mark.parametrize("arch", ["qwen35moe", "qwen3next"])
def test_a_hybrid_model_runs_on_a_gpu(arch):
    model = tiny_model(arch, "f16", experts=2)
    plan = assert_near_the_cpu(model, env=emulated(), bound=0.02)
    assert plan == {"local/CUDA0": [0, 1, 2, 3, "output"]}


def test_a_gpu_gives_the_same_bits_in_steps_of_any_few_rows():
    alone, together = (
        answer(small_model(), "a prompt", 2, "-ub", rows, env=emulated()) for rows in (1, 32)
    )
    assert list(alone.plan) == ["local/CUDA0"]
    assert_identical(alone, together)


def test_a_gpu_takes_part_in_a_tensor_split():
    with Worker("-d", "CUDA0", env=emulated()) as worker:
        flags = ("-sm", "tensor", "--rpc", f"local,{worker.address}", "-ts", "2,3")
        plan = assert_near_the_cpu(tiny_model(layers=2, ffn=1024), *flags)
    assert plan == {name: [0, 1, "output"] for name in ("local", worker.address)}


def test_one_worker_offers_several_gpus_beside_the_masters_cpu():
    with Worker(env=emulated("0,1")) as worker:
        plan = assert_near_the_cpu(small_model(), "--rpc", worker.address, "-ngl", 2)
    names = [f"{worker.address}/CUDA{i}" for i in (0, 1)]
    assert plan == {"local": [0], names[0]: [1], names[1]: ["output"]}


@pytest.mark.parametrize(
    ("flags", "plan"),
    [
        ("-ts 2,1", {"local/CUDA0": [0, 1], "local/CUDA1": ["output"]}),
        ("-dev CUDA1 -ngl 2", {"local": [0], "local/CUDA1": [1, "output"]}),
        ("-dev cuda0,CPU -ts 1,2", {"local/CUDA0": [0], "local": [1, "output"]}),
        ("-dev none", {"local": [0, 1, "output"]}),
        ("-ngl 0", {"local": [0, 1, "output"]}),
    ],
)
def test_the_master_uses_its_own_gpus(flags, plan):
    assert assert_near_the_cpu(small_model(), *flags.split(), env=emulated("0,1")) == plan


def test_beside_workers_the_masters_gpu_works_only_if_it_is_listed():
    with Worker("-t", 1) as worker:
        alone = assert_near_the_cpu(small_model(), "--rpc", worker.address, env=emulated())
        flags = ["--rpc", f"{worker.address},local", "-ts", "1,2"]
        both = assert_near_the_cpu(small_model(), *flags, env=emulated())
    assert list(alone) == [worker.address]
    assert both == {worker.address: [0], "local/CUDA0": [1, "output"]}


def test_both_programs_list_the_visible_gpus():
    of_master = shoal("--list-devices", env=emulated("1,0")).stdout.decode()
    of_worker = run(RPC_SERVER, "--list-devices", env=emulated("1,0")).stdout
    for listing in (of_master, of_worker):
        assert re.findall(r"(CUDA\d): Emulated GPU, (sm_\d+)", listing) == [
            ("CUDA0", "sm_61"),
            ("CUDA1", "sm_90"),
        ]


def test_without_a_gpu_the_worker_says_why_and_naming_one_is_an_error():
    with Worker(env=emulated("-1")) as worker:
        assert "no GPU: no device is visible" in worker.log()
        assert "offering CPU" in worker.log()
    done = shoal("-m", small_model(), "-p", "a", "-dev", "CUDA0", status=1, env=emulated("-1"))
    assert "cannot use CUDA0: no device is visible" in done.stderr


def test_the_plan_heeds_memory_that_another_program_has_taken(tmp_path):
    rival = tmp_path / "rival"
    with Worker(env=emulated(EMULATED_GPU_RIVAL=str(rival))) as worker:
        rival.write_text("1024")
        found = answer(small_model(), "a", 1, "--rpc", worker.address)
    assert list(found.plan) == ["local"]
    assert f"{worker.address} is left out: it offers 0" in found.log


def test_running_out_of_gpu_memory_is_an_error_that_the_worker_survives(tmp_path):
    rival = tmp_path / "rival"
    env = emulated(EMULATED_GPU_RIVAL=str(rival), EMULATED_GPU_HIDES_RIVAL="1")
    with Worker(env=env) as worker:
        rival.write_text("1024")
        done = shoal("-m", small_model(), "-p", "a", "-n", 1, "--rpc", worker.address)
        assert re.search(rf"lost {worker.address}: .*out of GPU memory", done.stderr)
        rival.unlink()
        assert list(assert_near_the_cpu(small_model(), "--rpc", worker.address)) == [worker.address]


def test_the_master_does_without_its_own_gpu_if_that_runs_out(tmp_path):
    (tmp_path / "rival").write_text("850")
    env = emulated(EMULATED_GPU_RIVAL=str(tmp_path / "rival"), EMULATED_GPU_HIDES_RIVAL="1")
    found = answer(small_model(), PROMPT, 4, "-c", 200_000, env=env)
    assert re.search("lost local/CUDA0: .*out of GPU memory", found.log)
    assert_identical(found, answer(small_model(), PROMPT, 4))


def test_a_gpu_is_charged_for_padded_rows():
    def offer(model):
        flags = ("-m", model, "-c", 10_000_000, "-ts", 1)
        log = shoal("plan", *flags, status=1, env=emulated()).stderr
        return float(re.search(r"CUDA0 .*offers ([\d.]+) MiB", log)[1])

    padded = tiny_model("llama", "q8_0", layers=2, width=288, ffn=288, head_size=144)
    assert 0.55 < offer(padded) / offer(small_model()) < 0.7  # 288 columns of 512


def test_a_server_shares_pages_enforces_a_format_and_embeds_on_a_gpu():
    def results(env):
        body = {
            "prompt": [PROMPT + "a", PROMPT + "b"],
            "n_predict": 1,
            "n_probs": 1,
            "temperature": 0,
        }
        with Server(small_model(), "--pooling", "mean", "-c", 256, "-np", 2, env=env) as server:
            assert ("CUDA0" in server.log()) == bool(env)
            second = server.json("/completion", body | {"json_schema": {"const": 7}})[1]
            assert second["timings"]["cache_n"] >= len(PROMPT)
            (vector,) = server.json("/v1/embeddings", {"input": PROMPT})["data"]
        return second["completion_probabilities"][0]["top_logprobs"][0], vector["embedding"]

    (expected, expected_vector), (found, vector) = results({}), results(emulated())
    assert found["logprob"] == pytest.approx(expected["logprob"], abs=0.2)
    assert np.dot(vector, expected_vector) > 0.999


@pytest.mark.parametrize("flags", ["", "-ngl 1", "-ts 1", "-sm tensor"])
def test_a_model_with_an_operation_that_a_gpu_lacks_runs_on_the_cpu(flags):
    model = tiny_model("qwen35moe")
    found = answer(model, PROMPT, 4, *flags.split(), env=emulated(module="no-modulate"))
    assert_identical(found, answer(model, PROMPT, 4))
    assert list(found.plan) == ["local"]
    assert re.search(r"local/CUDA0 is left out: it lacks the operation modulate", found.log)


def test_a_worker_whose_gpu_is_left_out_is_told_of_its_cpu():
    with Worker(env=emulated(module="no-modulate")) as worker:
        log = answer(tiny_model("qwen35moe"), PROMPT, 1, "--rpc", worker.address).log
    assert "modulate; rpc-server -d CPU would offer that machine's CPU" in log
