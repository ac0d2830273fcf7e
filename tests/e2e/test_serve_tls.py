"""HTTPS, with keys and certificates that the openssl program makes."""

import http.client
import json
import shutil
import socket
import ssl
import subprocess
from contextlib import closing, suppress

import pytest
from programs import SANITIZER, shoal
from scripted import chat_model
from serving import ENDLESS, Server
from workers import DEADLINE_S

ASK = {"prompt": "Hello", "n_predict": 4, "temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    folder = tmp_path_factory.mktemp("tls")
    for command in (
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key",
        "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out other",
        "req -x509 -key key -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -out cert",
        "pkey -in key -aes128 -passout pass:word -out locked",
        "ec -in key -aes128 -passout pass:word -out old-locked",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    for name in ("key", "cert"):
        lines = (folder / name).read_text().splitlines(keepends=True)
        (folder / f"cut-{name}").write_text("".join(lines[:2] + lines[-1:]))
    (folder / "text").write_text("nothing")
    return folder


class SecureServer(Server):
    def __init__(self, files, *flags):
        self.context = ssl.create_default_context(cafile=files / "cert")
        tls = ("--ssl-key-file", files / "key", "--ssl-cert-file", files / "cert")
        super().__init__(chat_model(), *tls, *flags)

    def connect(self):
        return http.client.HTTPSConnection(
            "127.0.0.1", self.port, timeout=DEADLINE_S, context=self.context
        )


@pytest.fixture(scope="module")
def server(files):
    with SecureServer(files, "--timeout", 1) as started:
        yield started


def test_answers_come_whole_and_streamed(server):
    assert server.address.startswith("https://")
    whole = server.json("/completion", ASK | {"padding": "x" * 300_000})["content"]
    events = server.request("/completion", ASK | {"stream": True}).events
    assert "".join(event["content"] for event in events) == whole != ""


def test_a_client_that_leaves_loses_its_place(server):
    with closing(server.connect()) as connection:
        connection.request("POST", "/completion", json.dumps(ENDLESS))
        server.wait_for_load(1, 0)
        connection.sock.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            connection.sock.unwrap()  # sends the farewell of TLS
    server.wait_for_log("POST /completion 499 ")


def test_a_refusal_reaches_a_client_that_is_still_sending(server):
    assert server.request("/health", headers={"Cookie": "a=" + "b" * 200_000}).status == 431
    server.refusal("/nothing", b"x" * 1_000_000, 404)


def test_plain_text_and_a_stalled_handshake_get_nothing(server):
    for sent in (b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n", b"\x16\x03\x01"):
        with socket.create_connection(("127.0.0.1", server.port), DEADLINE_S) as sock:
            sock.sendall(sent)
            with suppress(ConnectionResetError):
                assert b"HTTP" not in sock.recv(1000)
    assert server.json("/health") == {"status": "ok"}


def test_the_same_host_without_tls_is_another_origin(server):
    for scheme, status in (("https", 200), ("http", 403)):
        origin = {"Origin": f"{scheme}://127.0.0.1:{server.port}"}
        assert server.request("/completion", ASK, headers=origin).status == status


def test_a_bad_key_or_certificate_is_named(files):
    for key, certificate, cause in (
        ("other", "cert", "does not belong to the first certificate"),
        ("locked", "cert", "is encrypted"),
        ("old-locked", "cert", "is encrypted"),
        ("cert", "key", "swap"),
        ("text", "cert", "holds no private key"),
        ("key", "text", "holds no certificate"),
        ("absent", "cert", "--ssl-key-file: "),
        ("cut-key", "cert", "cannot use the key"),
        # GnuTLS 3.7 leaks a certificate that it cannot parse, which a sanitizer would report.
        *([] if SANITIZER else [("key", "cut-cert", "cannot use the key")]),
    ):
        tls = ("--ssl-key-file", files / key, "--ssl-cert-file", files / certificate)
        log = shoal("serve", "-m", chat_model(), "--port", 0, *tls, status=1).stderr
        assert cause in log
        assert "listening" not in log
    assert "needs both" in shoal("serve", "-m", "a", "--ssl-key-file", "a", status=2).stderr
    empty = {"LLAMA_ARG_SSL_KEY_FILE": "", "LLAMA_ARG_SSL_CERT_FILE": ""}
    assert "it is empty" in shoal("serve", "-m", "a", env=empty, status=1).stderr
