"""Tiny seeded models for tests, each written once a run. Copy one before changing its file."""

import hashlib
import pickle
import tempfile
from pathlib import Path

import make_model

FOLDER = tempfile.TemporaryDirectory(prefix="shoal-models-")


def model_file(model, parts=1):
    """The path of a `make_model.Model`, or of its first part."""
    folder = Path(FOLDER.name) / hashlib.sha256(pickle.dumps((model, parts))).hexdigest()[:16]
    if not folder.exists():
        folder.mkdir()
        make_model.write(model, folder / "model.gguf", parts)
    return min(folder.glob("*.gguf"))


def tiny_model(
    arch="llama", mix="q4_k_m", *, template=None, metadata=None, tensors=None, parts=1, **changes
):
    """The path of a four-layer model with 1,024 tokens.

    `metadata` and `tensors` add or replace entries by their full names, and None removes one;
    `make_model.vocabulary` makes the keys of another vocabulary. `changes` are `seed` and the
    fields of `make_model.Shape`:

        tiny_model("qwen2", "f16", layers=2, metadata={"qwen2.context_length": 128})
    """
    model = make_model.design(f"tiny-{arch}", mix, **changes)
    if template is not None:
        model.metadata["tokenizer.chat_template"] = template
    for entries, edits in ((model.metadata, metadata), (model.tensors, tensors)):
        for name, value in (edits or {}).items():
            if value is None:
                del entries[name]
            else:
                entries[name] = value
    return model_file(model, parts)
