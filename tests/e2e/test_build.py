"""What a build has read. The sanitizers' builds are the ones without CUDA where it is installed."""

import re
import subprocess

import pytest
from programs import BUILD, shoal


def test_a_build_without_cuda_needs_none_of_the_toolkits_headers():
    if b"cuda" in shoal("--version").stdout:
        pytest.skip("this build has CUDA")
    read = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True, timeout=60)
    system_headers = set(re.findall(r"^ +(/usr/\S+)$", read, re.MULTILINE))
    assert "/usr/include/stdio.h" in system_headers
    assert [path for path in system_headers if re.search("cuda|cublas", path)] == []
