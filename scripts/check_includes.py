"""Check that C files include only what their folder may depend on.

scripts/check_includes.py FILE...     paths count from the top of the tree
"""

import re
import sys
from collections.abc import Iterator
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


def problems(path: Path) -> Iterator[str]:
    folder = path.parts[0]
    if folder not in BARRED:
        return
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        found = INCLUDE.match(line)
        if found and ".." in found[1]:
            yield f"{path}:{number}: name {found[1]} from the top of the tree"
        elif found and found[1].startswith(BARRED[folder]):
            yield f"{path}:{number}: {folder}/ may not depend on {found[1]}"


def main() -> None:
    found = [problem for name in sys.argv[1:] for problem in problems(Path(name))]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
