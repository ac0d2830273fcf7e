"""The lint that keeps dependencies running one way."""

import subprocess
import sys

import pytest
from programs import ROOT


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
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include <stdio.h>\n#include {include}\n")
    command = [sys.executable, ROOT / "scripts" / "check_includes.py", file]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == ((1, f"{file}:2: {message}\n") if message else (0, ""))
