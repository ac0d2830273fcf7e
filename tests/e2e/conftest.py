import os
import tempfile

# The tests are of the CPU unless they say otherwise, and many expect the same bits everywhere.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")

# Masters' notes and workers' weight caches stay out of the user's own cache.
CACHE = tempfile.TemporaryDirectory(prefix="shoal-cache-")
os.environ["XDG_CACHE_HOME"] = CACHE.name
