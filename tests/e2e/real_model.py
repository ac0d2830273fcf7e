"""A small real model, pulled into the user's own cache, where it stays between runs.

Each function skips the calling test if the model is not there and the hub does not serve it.
"""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest
from programs import SHOAL

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENVIRONMENT = dict(os.environ)  # as it was before any test changed it
HUB_IS_ABSENT = re.compile(r"cannot reach|broke off|\(HTTP \d|HF_HUB_OFFLINE|not a model hub's")


@functools.cache
def pull(name):
    return subprocess.run(
        [SHOAL, "pull", name], capture_output=True, text=True, env=ENVIRONMENT, timeout=1800
    )


def real_model(quant="f16"):
    """The path of the GGUF file, converted to "f16", "bf16", "f32" or "q8_0"."""
    done = pull(f"{REPOSITORY}:{quant}")
    problem = done.stderr.rpartition("error: ")[2].strip()
    if done.returncode == 1 and HUB_IS_ABSENT.search(problem):
        pytest.skip(f"the hub does not serve the real model: {problem}")
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.rstrip("\n"))


def real_model_file(name):
    """One of the publisher's own files, such as tokenizer.json or tokenizer_config.json."""
    return real_model().with_name(name)
