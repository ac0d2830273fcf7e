"""What the scripts that measure programs share: running one, and printing a table."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / os.environ.get("SHOAL_BUILD", "build")


class ToolError(Exception):
    """A failure whose message is all that the user needs."""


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
