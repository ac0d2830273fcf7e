"""What a build needs of the system."""

import json
import os
import re
import shutil
import subprocess

import pytest
from programs import BUILD, ROOT, RPC_SERVER, SHOAL, shoal

# The libraries whose packages record which release brought each function.
UBUNTU_22_04 = {
    "libcurl4": "7.81.0",
    "libedit2": "3.1-20210910-1",
    "libmicrohttpd12": "0.9.75",
    "libpcre2-8-0": "10.39",
    "libprotobuf-c1": "1.3.3",
    "libsodium23": "1.0.18",
    "libxxhash0": "0.8.1",
    "libzmq5": "4.3.4",
}

# Jansson's package dates every function to 2.14. These are the ones that 2.13 does not export.
JANSSON_2_14 = {
    "json_object_deln",
    "json_object_getn",
    "json_object_iter_key_len",
    "json_object_setn_new",
    "json_object_setn_new_nocheck",
}


def test_the_master_calls_no_function_that_jansson_2_13_lacks():
    listed = subprocess.check_output(["nm", "-Du", SHOAL], text=True, timeout=60)
    called = set(re.findall(r"\bjson_\w+", listed))
    assert "json_object_get" in called
    assert called & JANSSON_2_14 == set()


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="this is not a Debian system")
def test_the_programs_call_no_function_that_ubuntu_22_04_lacks(tmp_path):
    (tmp_path / "debian").mkdir()
    (tmp_path / "debian/control").touch()
    command = ["dpkg-shlibdeps", "-O", "--ignore-missing-info", SHOAL, RPC_SERVER]
    listed = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
    needed = dict(re.findall(r"(lib\S+?)(?:t64)? \(>= (\S+)\)", listed))
    for package, version in UBUNTU_22_04.items():
        comparison = ["dpkg", "--compare-versions", needed[package], "le", version]
        assert subprocess.call(comparison) == 0, f"{package} {needed[package]} is needed"


@pytest.mark.parametrize(
    ("banner", "reason"),
    [("Cuda compilation tools, release 11.5, V11.5.119", "is of CUDA 11.5"), ("", "does not tell")],
)
def test_an_old_nvcc_is_passed_over_unless_cuda_was_asked_for(tmp_path, banner, reason):
    nvcc, build = tmp_path / "nvcc", tmp_path / "build"
    nvcc.write_text(f"#!/bin/sh\necho '{banner}'\n")
    nvcc.chmod(0o755)

    def configure(*options):
        command = ["meson", "setup", build, ROOT, "-Dprograms=false", *options]
        env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    insisting = configure("-Dcuda=enabled")
    assert insisting.returncode == 1
    assert f"ERROR: Problem encountered: {nvcc} {reason}" in insisting.stdout
    shutil.rmtree(build)
    assert f"Building without CUDA: {nvcc} {reason}" in configure().stdout
    targets = json.loads((build / "meson-info/intro-targets.json").read_text())
    assert {"kernels", "shoal-cuda"} & {target["name"] for target in targets} == {"kernels"}


def test_a_build_without_cuda_needs_none_of_the_toolkits_headers():
    """The sanitizers' builds are the ones without CUDA where it is installed."""
    if b"cuda" in shoal("--version").stdout:
        pytest.skip("this build has CUDA")
    read = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True, timeout=60)
    system_headers = set(re.findall(r"^ +(/usr/\S+)$", read, re.MULTILINE))
    assert "/usr/include/stdio.h" in system_headers
    assert [path for path in system_headers if re.search("cuda|cublas", path)] == []
