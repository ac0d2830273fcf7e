"""Run clang-tidy on those sources that it has not passed before. scripts/lint calls this.

    scripts/tidy.py BUILD FILE...

A pass is remembered in the user's cache folder, by a hash of all that decides it: clang-tidy's
version and settings, the source's compile commands, and every file that Ninja saw those read. So
clones share their passes, and a source that the build has not compiled is always checked.
"""

import hashlib
import json
import os
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

# The analyser gives up on a function after a third of its usual steps, which halves its time.
COMPILER_FLAGS = ["-Wno-unknown-warning-option", "-fno-caret-diagnostics"]
COMPILER_FLAGS += ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=75000"]
COMMAND = ["clang-tidy", "--quiet", *(f"--extra-arg={flag}" for flag in COMPILER_FLAGS)]


@cache
def content_hash(folder: Path, name: str) -> str:
    path = folder / name
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else "absent"


def files_read(build: Path) -> dict[str, list[str]]:
    """For each object."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    records = (record.splitlines() for record in listing.split("\n\n") if record.strip())
    return {head.partition(": #deps")[0]: list(map(str.strip, rest)) for head, *rest in records}


class Checker:
    def __init__(self, build: Path) -> None:
        self.build, self.read = build, files_read(build)
        self.passes = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self.passes /= "shoal-lint"
        self.passes.mkdir(parents=True, exist_ok=True)
        self.version = subprocess.check_output([COMMAND[0], "--version"], text=True)
        self.entries: dict[Path, list[dict[str, str]]] = defaultdict(list)
        for entry in json.loads((build / "compile_commands.json").read_text()):
            self.entries[(build / entry["file"]).resolve()].append(entry)

    def mark_of(self, source: Path) -> Path | None:
        entries = self.entries.get(source)
        if not entries or not all(self.read.get(entry["output"]) for entry in entries):
            return None
        settings = [content_hash(folder, ".clang-tidy") for folder in source.parents]
        inputs = [self.version, *COMMAND, *(each for each in settings if each != "absent")]
        for entry in entries:
            inputs.append(entry["command"].replace(str(Path.cwd()), ""))
            inputs += sorted(content_hash(self.build, name) for name in self.read[entry["output"]])
        return self.passes / hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def check(self, name: str) -> bool:
        mark = self.mark_of(Path(name).resolve())
        if mark and mark.exists():
            return True
        has_passed = subprocess.call([*COMMAND, "-p", self.build, name]) == 0
        if mark and has_passed:
            mark.touch()
        return has_passed


def main() -> None:
    build, *sources = sys.argv[1:]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(Checker(Path(build)).check, sources))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
