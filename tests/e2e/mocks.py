"""Things that a master may find on a port, all on loopback. Each yields its "host:port"."""

import socket
import socketserver
import threading
from contextlib import contextmanager

import zmq
from wire import zmq_socket


@contextmanager
def vacant_port():
    """A port that refuses connections, and that only a program that names it can take."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@contextmanager
def tcp_server(handler, host="127.0.0.1"):
    """Calls `handler(connection, address, server)` on a thread for each connection."""
    with socketserver.ThreadingTCPServer((host, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{host}:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def zmq_thread(serve, kind=zmq.ROUTER):
    """Runs `serve(socket, is_over)`, which must return soon after that event is set."""
    is_over = threading.Event()
    with zmq_socket(kind) as bound:
        port = bound.bind_to_random_port("tcp://127.0.0.1")
        thread = threading.Thread(target=serve, args=(bound, is_over))
        thread.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            is_over.set()
            thread.join()


def zmq_server(answer, kind=zmq.ROUTER):
    """Replies to each message with the frames `answer(header)`, unless that is None."""

    def serve(router, is_over):
        while not is_over.is_set():
            if router.poll(10):
                route, header, *_ = router.recv_multipart()
                if (frames := answer(header)) is not None:
                    router.send_multipart([route, *frames])

    return zmq_thread(serve, kind)
