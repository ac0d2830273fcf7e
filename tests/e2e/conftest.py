import os

# The tests are of the CPU unless they say otherwise, and many expect the same bits everywhere.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
