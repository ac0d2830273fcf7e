"""The converted files of families.py, with changes.

An edit is a function of a `make_model.Model`:

    rewritten("deepseek4", keys({"attention.sliding_window": 47}), drop("blk.*.attn_sinks.weight"))
"""

import fnmatch
import functools
from pathlib import Path

import gguf
import make_model
import numpy as np
from families import family_file, folder
from make_model import Model, Tensor

Type = gguf.GGMLQuantizationType


def value_of(field):
    is_wide = field.types[1:] == [gguf.GGUFValueType.UINT64]
    return [np.uint64(item) for item in field.contents()] if is_wide else field.contents()


@functools.cache
def read(name):
    reader = gguf.GGUFReader(family_file(name))
    fields = (field for field in reader.fields.values() if not field.name.startswith("GGUF."))
    tensors = {
        tensor.name: Tensor(tensor.data.shape, tensor.tensor_type, data=tensor.data.tobytes())
        for tensor in reader.tensors
    }
    return {field.name: value_of(field) for field in fields}, tensors


def edited(name, *edits):
    model = Model(*map(dict, read(name)), seed=1)
    for edit in edits:
        edit(model)
    return model


def rewritten(name, *edits):
    """The file lasts until the next call."""
    path = Path(folder().name) / "rewritten.gguf"
    path.unlink(missing_ok=True)
    return make_model.write(edited(name, *edits), path)[0]


def numbers(tensor):
    if tensor.type == Type.I32:
        return np.frombuffer(tensor.data, "<i4").reshape(tensor.dims)
    stored = np.frombuffer(tensor.data, np.uint8).reshape(*tensor.dims[:-1], -1)
    return gguf.dequantize(stored, tensor.type).reshape(tensor.dims)


def tensor_of(values, kind=Type.F32):
    values = np.ascontiguousarray(values)
    stored = values.astype("<i4") if kind == Type.I32 else gguf.quantize(values, kind)
    return Tensor(values.shape, kind, data=stored.tobytes())


def matching(model, pattern):
    names = fnmatch.filter(model.tensors, pattern)
    assert names, pattern
    return names


def keys(changes):
    """They follow the architecture's name. None removes one."""

    def edit(model):
        for key, value in changes.items():
            name = f"{model.metadata['general.architecture']}.{key}"
            if value is None:
                del model.metadata[name]
            else:
                model.metadata[name] = value

    return edit


def change(pattern, function=np.asarray, kind=None):
    """Applies a function to the numbers of some tensors, and perhaps gives them another type."""

    def edit(model):
        for name in matching(model, pattern):
            old = model.tensors[name]
            model.tensors[name] = tensor_of(
                function(numbers(old)), old.type if kind is None else kind
            )

    return edit


def drop(pattern):
    def edit(model):
        for name in matching(model, pattern):
            del model.tensors[name]

    return edit
