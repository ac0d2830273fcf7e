"""Runs of `shoal convert`, and what the gguf package reads in their results."""

import gguf
from programs import shoal


def convert(folder, *flags):
    output = folder.with_name(folder.name + ".gguf")
    assert shoal("convert", folder, "--outfile", output, *flags).stdout.decode() == f"{output}\n"
    return output


def metadata(path):
    return {key: field.contents() for key, field in gguf.GGUFReader(path).fields.items()}


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def assert_refused(folder, message):
    """An earlier output must survive, and nothing may be left beside it."""
    output = folder.parent / "out.gguf"
    output.write_bytes(b"GGUF from before")
    done = shoal("convert", folder, "--outfile", output, status=1)
    assert message in done.stderr
    assert done.stdout == b""
    assert output.read_bytes() == b"GGUF from before"
    assert set(folder.parent.iterdir()) == {folder, output}


def notices(folder):
    return shoal("convert", folder, "--outfile", f"{folder}.gguf").stderr
