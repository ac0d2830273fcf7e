import gc
import os
import tempfile
from collections import Counter

import pytest
from programs import SANITIZER

# The tests are of the CPU unless they say otherwise, and many expect the same bits everywhere.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

# OpenBLAS starts threads that Shoal never uses, and they would spin for longer than most tests run.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# A developer's settings for llama.cpp would reach the programs as flags.
for name in [name for name in os.environ if name.startswith("LLAMA_")]:
    del os.environ[name]

# No program reaches this machine's Avahi, which would speak on its real network.
os.environ["DBUS_SYSTEM_BUS_ADDRESS"] = "unix:path=/dev/null"

# Masters' cache files and workers' weight caches stay out of the user's own cache.
CACHE = tempfile.TemporaryDirectory(prefix="shoal-cache-")
os.environ["XDG_CACHE_HOME"] = CACHE.name

# These build, emulate, compare or drive other programs, so a sanitizer would see nothing new.
if SANITIZER:
    collect_ignore = [
        "test_check_includes.py",
        "test_compare.py",
        "test_compare_cluster.py",
        "test_compare_drafts.py",
        "test_compare_lan.py",
        "test_docs.py",
        "test_gpu.py",
        "test_install.py",
        "test_page.py",
        "test_processors.py",
        "test_tidy.py",
    ]
    # These are slow, and the oracle's, the splits' and the unit tests run the same code.
    collect_ignore += [
        "test_agent_turns.py",
        "test_oracle_real.py",
        "test_planner.py",
        "test_same_answer.py",
    ]

# Under a sanitizer the first four take too long, and the others run none of our code.
NEVER_SANITIZED = (
    "test_the_real_hub_gives_a_whole_model",
    "test_a_real_models_vectors_agree",
    "test_a_trained_model_agrees_with_sentence_transformers",
    "test_a_trained_model_scores_as_in_sentence_transformers",
    "test_an_old_nvcc_is_passed_over_unless_cuda_was_asked_for",
    "test_the_master_calls_no_function_that_jansson_2_13_lacks",
    "test_the_programs_call_no_function_that_ubuntu_22_04_lacks",
)
ONLY_SANITIZED = ("test_the_corpus_runs_clean",)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported now stays to the end, so the garbage collector need not walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """A sanitized program is slow, above all to start. So under a sanitizer, a test runs its first
    case and every fifth after it, and none runs a trained model. A test that the plain pass
    skips keeps all of its cases."""
    counts = Counter()

    def is_kept(item):
        if item.originalname in ONLY_SANITIZED:
            return True
        counts[item.path, item.originalname] += 1
        is_its_turn = counts[item.path, item.originalname] % 5 == 1
        return is_its_turn and item.originalname not in NEVER_SANITIZED

    if SANITIZER:
        items[:] = filter(is_kept, items)
