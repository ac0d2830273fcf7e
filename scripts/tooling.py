"""What the scripts that measure programs share: their flags, running one, and printing a table."""

import argparse
import os
import shlex
import subprocess
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / os.environ.get("SHOAL_BUILD", "build")


class ToolError(Exception):
    """A failure whose message is all that the user needs."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number from 1, not {text!r}")
    return int(text)


def choose(patterns: str, names: list[str]) -> set[str]:
    chosen = set()
    for pattern in patterns.split(","):
        matches = {name for name in names if fnmatchcase(name, pattern)}
        if not matches:
            raise argparse.ArgumentTypeError(f"{pattern!r} is none of {', '.join(names)}")
        chosen |= matches
    return chosen


def run_program(command: Sequence[str | Path]) -> subprocess.CompletedProcess[str]:
    """Its first word is a path, never a name to look up."""
    words = [os.path.abspath(command[0]), *map(str, command[1:])]
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise ToolError(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode != 0:
        last_lines = "\n".join(done.stderr.splitlines()[-10:])
        raise ToolError(f"{shlex.join(words)} ended with status {done.returncode}:\n{last_lines}")
    return done


def markdown_table(head: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *lines])
