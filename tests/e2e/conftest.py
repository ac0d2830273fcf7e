import os
import tempfile

from programs import SANITIZER

# The tests are of the CPU unless they say otherwise, and many expect the same bits everywhere.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

# Masters' notes and workers' weight caches stay out of the user's own cache.
CACHE = tempfile.TemporaryDirectory(prefix="shoal-cache-")
os.environ["XDG_CACHE_HOME"] = CACHE.name

# These build, emulate, compare or drive other programs, so a sanitizer would see nothing new.
if SANITIZER:
    collect_ignore = [
        "test_compare.py",
        "test_compare_lan.py",
        "test_gpu.py",
        "test_install.py",
        "test_page.py",
        "test_processors.py",
    ]
