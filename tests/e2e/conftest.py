import os
import tempfile
from collections import Counter

from programs import SANITIZER

# The tests are of the CPU unless they say otherwise, and many expect the same bits everywhere.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

# A developer's settings for llama.cpp would reach the programs as flags.
for name in [name for name in os.environ if name.startswith("LLAMA_")]:
    del os.environ[name]

# Masters' notes and workers' weight caches stay out of the user's own cache.
CACHE = tempfile.TemporaryDirectory(prefix="shoal-cache-")
os.environ["XDG_CACHE_HOME"] = CACHE.name

# These build, emulate, compare or drive other programs, so a sanitizer would see nothing new.
if SANITIZER:
    collect_ignore = [
        "test_check_includes.py",
        "test_compare.py",
        "test_compare_lan.py",
        "test_docs.py",
        "test_gpu.py",
        "test_install.py",
        "test_page.py",
        "test_processors.py",
    ]

# These run the same few paths on hundreds of models, shares and batch sizes.
SWEEPS = (
    "test_convert_families.py",
    "test_embeddings.py",
    "test_oracle.py",
    "test_oracle_real.py",
    "test_same_answer.py",
    "test_tensor_split.py",
)


def pytest_collection_modifyitems(items):
    """A sanitized program is slow to start. So under a sanitizer, a sweep runs its first case and
    every fifth after it, and any other test its first three and then every third."""
    counts = Counter()

    def is_kept(item):
        counts[item.path, item.originalname] += 1
        number = counts[item.path, item.originalname]
        return number % 5 == 1 if item.path.name in SWEEPS else number <= 3 or number % 3 == 0

    if SANITIZER:
        items[:] = filter(is_kept, items)
