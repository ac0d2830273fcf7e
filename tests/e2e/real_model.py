"""Small real models, each pulled once into the cache that conftest.py gives the tests.

Each function skips the calling test if the model is not there and the hub refuses it or is absent.
"""

import functools
import os
import re
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from programs import SHOAL

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENVIRONMENT = dict(os.environ)  # as it was before any test changed it
REFUSALS = (401, 403, 404, 429, 451)
BLAMES_THE_HUB = re.compile(r"cannot reach|\(HTTP (" + "|".join(map(str, REFUSALS)) + ") ")


def open_at_hub(path):
    """Skips the calling test if the hub refuses or is absent. Any other error is raised."""
    hub = ENVIRONMENT.get("HF_ENDPOINT") or "https://huggingface.co"
    try:
        return urllib.request.urlopen(f"{hub.rstrip('/')}/{path}", timeout=30)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code not in REFUSALS:
            raise
        pytest.skip(f"the hub refuses {path}: {error}")
    except (urllib.error.URLError, ConnectionError, TimeoutError) as error:
        pytest.skip(f"the hub is absent: {error}")


@functools.cache
def pull(name):
    return subprocess.run(
        [SHOAL, "pull", name], capture_output=True, text=True, env=ENVIRONMENT, timeout=1800
    )


def real_model(quant="f16", repository=REPOSITORY):
    """The path of the GGUF file, converted to "f16", "bf16", "f32" or "q8_0"."""
    done = pull(f"{repository}:{quant}")
    problem = done.stderr.rpartition("error: ")[2].strip()
    if done.returncode == 1 and "HF_HUB_OFFLINE is set" in problem:
        pytest.skip(problem)
    # A wrong request of Shoal's own is refused too, so another client has to fail as well.
    if done.returncode == 1 and BLAMES_THE_HUB.search(problem):
        open_at_hub(f"api/models/{repository}/revision/main").close()
        open_at_hub(f"{repository}/resolve/main/model.safetensors").close()
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.rstrip("\n"))


def real_model_file(name):
    """One of the publisher's own files, such as tokenizer.json or tokenizer_config.json."""
    return real_model().with_name(name)
