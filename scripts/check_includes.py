"""Check that C files include only what their folder may depend on, and that no folders do so in a
circle. A subfolder counts as a folder of its own.

scripts/check_includes.py FILE...     paths count from the top of the tree
"""

import re
import sys
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

OURS = ("kernels/", "engine/", "proto/", "worker/", "master/", "scripts/", "tests/")
NETWORK = ("zmq.h", "sys/socket.h", "netdb.h", "netinet/", "curl/", "microhttpd.h")
MODELS = tuple(
    f"engine/{part}/" for part in ("arch", "convert", "grammar", "quantise", "sampling", "text")
)

# What each folder may not include, by how the path begins.
BARRED = {
    "kernels": (*OURS[1:], *NETWORK),
    "engine": (*OURS[2:], *NETWORK),
    "proto": (*OURS[3:], *MODELS),
    "worker": (*OURS[4:], *MODELS),
    "master": ("worker/", "scripts/", "tests/"),
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
C_SUFFIXES = (".c", ".h", ".cpp", ".cu", ".cuh")


def includes(path: Path) -> Iterator[tuple[str, str]]:
    """The place of each include, and what it names."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if found := INCLUDE.match(line):
            yield f"{path}:{number}", found[1]


def wrong_directions(path: Path) -> Iterator[str]:
    folder = path.parts[0]
    if folder not in BARRED:
        return
    for place, name in includes(path):
        if ".." in name:
            yield f"{place}: name {name} from the top of the tree"
        elif name.startswith(BARRED[folder]):
            yield f"{place}: {folder}/ may not depend on {name}"


def dependencies(folder: Path) -> dict[Path, str]:
    """The other folders that its files include from, each with one such include."""
    return {
        Path(name).parent: f"{place}: includes {name}"
        for path in sorted(folder.glob("*"))
        if path.suffix in C_SUFFIXES
        for place, name in includes(path)
        if name.startswith(OURS) and Path(name).parent != folder
    }


def circles(folders: Iterable[Path]) -> Iterator[str]:
    """The first circle that those folders are in or lead to, with an include for each step."""
    graph: dict[Path, dict[Path, str]] = {}
    unread = sorted(folders)
    while unread:
        if (folder := unread.pop()) not in graph:
            graph[folder] = dependencies(folder)
            unread += graph[folder]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield "these folders include each other in a circle:"
        for user, used in pairwise(reversed(error.args[1])):
            yield f"  {graph[user][used]}"


def main() -> None:
    paths = [Path(name) for name in sys.argv[1:]]
    found = [problem for path in paths for problem in wrong_directions(path)]
    found += circles({path.parent for path in paths})
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
