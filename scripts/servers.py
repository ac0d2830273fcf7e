"""`shoal serve` or llama-server as a child process, on a free loopback port."""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tooling import ToolError

TIMEOUT_S = 1800


@contextmanager
def request(port: int, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_S)) as connection:
        data = None if body is None else json.dumps(body)
        connection.request(
            "POST" if data else "GET", path, data, {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        if response.status != 200:
            raise ToolError(f"{path} gave {response.status}: {response.read(500).decode()}")
        yield response


def ask(port: int, path: str, body: object = None) -> Any:
    with request(port, path, body) as response:
        return json.load(response)


def is_ready(port: int) -> bool:
    try:
        return bool(ask(port, "/health"))
    except (ToolError, OSError):
        return False


@contextmanager
def started(command: Sequence[str | Path | int]) -> Iterator[int]:
    """Yields its port, once the model has loaded. If all goes well, it stops as on Ctrl-C."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port: int = probe.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT_S
            while not is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise ToolError(f"{words[0]} did not start:\n{log.read()[-1000:]}")
                time.sleep(0.1)
            yield port
            process.terminate()
            process.wait(TIMEOUT_S)
        finally:
            process.kill()
