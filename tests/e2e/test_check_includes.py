"""The lint that keeps dependencies running one way, and folders out of circles."""

import subprocess
import sys

import pytest
from programs import ROOT


def check(root, files, checked):
    """Writes files that include one thing each, and checks one of them."""
    for file, include in files.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text(f"#include <stdio.h>\n#include {include}\n")
    command = [sys.executable, ROOT / "scripts" / "check_includes.py", checked]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("file", "include", "message"),
    [
        ("kernels/a.c", '"engine/base/error.h"', "kernels/ may not depend on engine/base/error.h"),
        ("engine/base/a.h", '"proto/keys.h"', "engine/ may not depend on proto/keys.h"),
        ("engine/a.c", "<zmq.h>", "engine/ may not depend on zmq.h"),
        ("proto/a.c", '"worker/log.h"', "proto/ may not depend on worker/log.h"),
        ("worker/a.c", '"engine/arch/a.h"', "worker/ may not depend on engine/arch/a.h"),
        ("master/a.c", '"worker/log.h"', "master/ may not depend on worker/log.h"),
        ("engine/a.c", '"../master/a.h"', "name ../master/a.h from the top of the tree"),
        ("master/a.c", '"engine/arch/a.h"', None),
        ("tests/a.c", '"worker/log.h"', None),
    ],
)
def test_an_include_against_the_direction_is_named(tmp_path, file, include, message):
    done = check(tmp_path, {file: include}, file)
    assert (done.returncode, done.stderr) == ((1, f"{file}:2: {message}\n") if message else (0, ""))


@pytest.mark.parametrize(
    "files",
    [
        {"engine/a/x.c": "engine/b/y.h", "engine/b/z.c": "engine/a/x.h"},
        {"engine/a/x.c": "engine/a/inner/y.h", "engine/a/inner/y.cu": "engine/a/z.h"},
        {
            "engine/a/x.c": "engine/b/x.h",
            "engine/b/y.h": "engine/c/x.h",
            "engine/c/z.c": "engine/a/x.h",
        },
    ],
    ids=["two folders", "a subfolder", "three folders"],
)
def test_a_circle_of_folders_is_named_include_by_include(tmp_path, files):
    done = check(tmp_path, {file: f'"{name}"' for file, name in files.items()}, "engine/a/x.c")
    heading, *steps = done.stderr.splitlines()
    assert (done.returncode, heading) == (1, "these folders include each other in a circle:")
    assert sorted(steps) == sorted(f"  {file}:2: includes {name}" for file, name in files.items())


def test_two_ways_to_one_folder_are_no_circle(tmp_path):
    files = {
        "engine/a/x.c": '"engine/b/x.h"',
        "engine/a/y.c": '"engine/c/x.h"',
        "engine/b/x.h": '"engine/c/x.h"',
        "engine/c/x.h": '"engine/c/y.h"',
    }
    done = check(tmp_path, files, "engine/a/x.c")
    assert (done.returncode, done.stderr) == (0, "")
