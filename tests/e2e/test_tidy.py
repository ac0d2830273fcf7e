"""The lint's memory of clang-tidy's passes."""

import os
import shutil
import subprocess
import sys

import pytest
from programs import ROOT


@pytest.mark.skipif(not shutil.which("clang-tidy"), reason="clang-tidy is missing")
def test_a_pass_is_remembered_until_a_header_or_a_setting_changes(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text + "\n")

    def tidy():
        command = [sys.executable, ROOT / "scripts" / "tidy.py", "build", "a.c"]
        env = {**os.environ, "XDG_CACHE_HOME": tmp_path / "cache"}
        return subprocess.call(command, cwd=tmp_path, env=env, timeout=60)

    strict = "WarningsAsErrors: '*'\nHeaderFilterRegex: a.h\nChecks: -*,bugprone-macro-parentheses"
    write("meson.build", "project('a', 'c')\nstatic_library('a', 'a.c')")
    write("a.c", '#include "a.h"\nint twice(int x, int unused) { return TWICE(x); }')
    write("a.h", "#define TWICE(x) (2 * (x))")
    write(".clang-tidy", strict)
    subprocess.run("meson setup build && ninja -C build", shell=True, cwd=tmp_path, check=True)
    assert tidy() == 0
    [mark] = (tmp_path / "cache" / "shoal-lint").iterdir()
    os.utime(mark, (0, 0))
    assert (tidy(), mark.stat().st_mtime) == (0, 0)

    write(".clang-tidy", strict + ",misc-unused-parameters")
    assert tidy() == 1
    write(".clang-tidy", strict)
    write("a.h", "#define TWICE(x) 2 * x")
    assert (tidy(), tidy()) == (1, 1)
