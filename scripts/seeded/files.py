"""Writes a model as GGUF files."""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGUFValueType

from seeded.tensors import Model, tensor_data

ALIGNMENT = gguf.GGUF_DEFAULT_ALIGNMENT

# Python's numbers become u32 and f32. Use a numpy scalar to choose another type.
VALUE_TYPES: dict[type, GGUFValueType] = {
    bool: GGUFValueType.BOOL,
    int: GGUFValueType.UINT32,
    float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING,
    list: GGUFValueType.ARRAY,
    np.uint16: GGUFValueType.UINT16,
    np.int32: GGUFValueType.INT32,
    np.int64: GGUFValueType.INT64,
    np.uint64: GGUFValueType.UINT64,
}


def write_header(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()  # it starts with an architecture, which a later part must not have
    for key, value in model.metadata.items():
        has_item_type = isinstance(value, list) and value and isinstance(value[0], np.integer)
        item_type = VALUE_TYPES[type(value[0])] if has_item_type else None
        writer.add_key_value(key, value, VALUE_TYPES[type(value)], item_type)
    for name, tensor in model.tensors.items():
        writer.add_tensor_info(name, tensor.dims, np.dtype("f4"), tensor.n_bytes, tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


def write_file(model: Model, path: Path, sparse: bool) -> None:
    write_header(model, path)
    with path.open("r+b") as file:
        end = path.stat().st_size
        for name, tensor in model.tensors.items():
            start = end + -end % ALIGNMENT
            if not sparse or tensor.data is not None:
                file.seek(start)
                file.write(tensor_data(model.seed, name, tensor).data)
            end = start + tensor.n_bytes + -tensor.n_bytes % ALIGNMENT
        file.truncate(end)


def write(
    model: Model, path: Path, parts: int = 1, *, sparse: bool = False, bare_first: bool = False
) -> list[Path]:
    """Returns the files: `path` itself, or its parts `<stem>-00001-of-00003.gguf` and so on.

    In a `sparse` model the random weights are holes, which read as zeros and take no room.
    With `bare_first`, the first of several parts has only the metadata.
    """
    if parts == 1:
        write_file(model, path, sparse)
        return [path]
    tensors = list(model.tensors.items())
    n_filled = parts - bare_first
    cuts = [0] * bare_first + [i * len(tensors) // n_filled for i in range(n_filled + 1)]
    paths = [path.with_stem(f"{path.stem}-{i + 1:05}-of-{parts:05}") for i in range(parts)]
    for index, part_path in enumerate(paths):
        metadata = {
            **(model.metadata if index == 0 else {}),
            "split.no": np.uint16(index),
            "split.count": np.uint16(parts),
            "split.tensors.count": np.int32(len(tensors)),
        }
        share = dict(tensors[cuts[index] : cuts[index + 1]])
        write_file(Model(metadata, share, model.seed), part_path, sparse)
    return paths
