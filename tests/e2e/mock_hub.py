"""A model hub on loopback, with one repository, that can be made to misbehave."""

import hashlib
import json
import mmap
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "Owner/Model"
PAGE_SIZE = 3


class Seen(NamedTuple):
    file: str | None  # None for the API
    first_byte: int
    authorization: str | None


def tree_entry(path, data):
    """A mapped file may be too large to hash, and so cannot be pulled."""
    hashed = path.encode() if isinstance(data, mmap.mmap) else data
    entry = {"type": "file", "path": path, "size": len(data)}
    entry["oid"] = hashlib.sha1(hashed).hexdigest()
    if not path.endswith(".json"):
        entry["lfs"] = {"oid": hashlib.sha256(hashed).hexdigest(), "size": len(data)}
    return entry


def answer(status, body=b"", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda exchange: exchange.reply(status, body, named)


class Exchange(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, stop_after=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:stop_after])

    def send_file(self, data=None, stop_after=None):
        data = self.server.files[self.file] if data is None else data
        part = data[self.first_byte : self.end]
        self.server.sent_bytes += len(part[:stop_after])
        span = f"bytes {self.first_byte}-{self.first_byte + len(part) - 1}/{len(data)}"
        if "Range" in self.headers:
            self.reply(206, part, {"Content-Range": span}, stop_after)
        else:
            self.reply(200, data, None, stop_after)

    def send_tree(self, start):
        entries = [tree_entry(*file) for file in self.server.files.items()]
        end = start + PAGE_SIZE
        link = f'<{self.server.url}{urlsplit(self.path).path}?cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        self.reply(200, json.dumps(entries[start:end]).encode(), headers)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        api, files = f"/api/models/{REPOSITORY}", f"/{REPOSITORY}/resolve/{hub.commit}/"
        self.file = unquote(url.path[len(files) :]) if url.path.startswith(files) else None
        first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
        self.first_byte, self.end = int(first), int(last) + 1 if last else None
        hub.seen.append(Seen(self.file, self.first_byte, self.headers["Authorization"]))
        faults = hub.file_faults if self.file else hub.api_faults
        if faults:
            faults.pop(0)(self)
        elif self.file in hub.files:
            self.send_file()
        elif url.path == f"{api}/revision/main":
            self.reply(200, json.dumps({"sha": hub.commit}).encode())
        elif url.path == f"{api}/tree/main":
            self.send_tree(int(parse_qs(url.query).get("cursor", [0])[0]))
        else:
            self.reply(404, headers={"X-Error-Code": "RepoNotFound"})


class MockHub(ThreadingHTTPServer):
    """`files` maps paths to bytes. Each fault answers one request, given its `Exchange`."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.files, self.commit = {}, "a" * 40
        self.file_faults, self.api_faults, self.seen = [], [], []
        self.sent_bytes = 0  # of files
        self.released = threading.Event()  # what a stalled reply waits for
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.stop()

    def downloads(self):
        return [(seen.file, seen.first_byte) for seen in self.seen if seen.file]
