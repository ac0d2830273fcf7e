"""Other processors, under qemu: each gets the kernels that it can run, and gives the same bits."""

import functools
import platform
import shutil
import subprocess

import pytest
from logits import answer, assert_identical
from models import tiny_model
from programs import BUILD, ROOT, RPC_SERVER
from record_oracle import seeded_prompt
from workers import Worker

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the host is not x86-64")

SKIPPED = 77
ARM_FOLDER = BUILD.resolve() / "aarch64"
ARM_SERVER = ARM_FOLDER / "build" / "worker" / "rpc-server"
ARM_CHECKS = ARM_FOLDER / "build" / "tests" / "kernels" / "check_kernels"


def qemu(family, cpu, *flags):
    if not shutil.which(f"qemu-{family}"):
        pytest.skip(f"qemu-{family} is not installed")
    return [f"qemu-{family}", "-cpu", cpu, *flags]


@functools.cache
def build_for_arm():
    return run(ROOT / "tests" / "cross" / "build", ARM_FOLDER)


def arm(cpu):
    """What goes before an Arm program to run it. The programs are built on the first call."""
    prefix = qemu("aarch64", cpu, "-L", ARM_FOLDER / "sysroot")
    built = build_for_arm()
    if built.returncode == SKIPPED:
        pytest.skip(built.stderr.splitlines()[-1])
    assert built.returncode == 0, built.stdout + built.stderr
    return prefix


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


def tiny_answer(*flags, cache="f16", prefix=()):
    """Its prompt is long enough for the many-token kernels, and then come one-token steps."""
    model = tiny_model("qwen2", "q4_k_m", layers=2)
    return answer(model, seeded_prompt(0, 20), 4, "-t", 1, "-ctk", cache, *flags, prefix=prefix)


def assert_worker_agrees(prefix, program, tier, cache="f16"):
    listing = run(*prefix, program, "--list-devices")
    assert f", {tier} (" in listing.stdout, listing.stdout + listing.stderr
    with Worker("-t", 2, prefix=prefix, program=program) as worker:
        remote = tiny_answer("--rpc", worker.address, cache=cache)
    assert remote.plan == {worker.address: [0, 1, "output"]}
    assert_identical(remote, tiny_answer(cache=cache))


def test_neon_kernels_give_the_scalar_bits():
    done = run(*arm("neoverse-n1"), ARM_CHECKS, "neon")
    assert (done.returncode, done.stdout) == (0, "neon: 0 failures\n"), done.stderr


def test_asking_for_the_checks_of_an_absent_tier_fails():
    done = run(*arm("cortex-a53"), ARM_CHECKS, "neon")
    assert done.returncode == 1
    assert "neon: skipped" in done.stdout


@pytest.mark.parametrize("cache", ["f16", "q8_0", "q4_0"])
@pytest.mark.parametrize(("cpu", "tier"), [("neoverse-n1", "neon"), ("cortex-a53", "scalar")])
def test_an_arm_worker_under_an_x86_master(cpu, tier, cache):
    assert_worker_agrees(arm(cpu), ARM_SERVER, tier, cache)


@pytest.mark.parametrize(("cpu", "tier"), [("Nehalem", "scalar"), ("Haswell", "avx2")])
def test_both_programs_on_an_older_x86(cpu, tier):
    prefix = qemu("x86_64", cpu)
    assert_worker_agrees(prefix, RPC_SERVER, tier)
    assert_identical(tiny_answer(prefix=prefix), tiny_answer())
