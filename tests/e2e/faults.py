"""Ways to disturb the workers that a test has started, and the links to them."""

import ctypes
import os
import select
import socket
import stat
import struct
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mocks import tcp_server
from workers import Worker, wait_until


class Cable:
    """A relay on loopback to the worker at `port`.

    It shows `watch` the bytes that go either way, and that may change them in place.
    """

    def __init__(self, port, watch, host="127.0.0.1"):
        self.host, self.port, self.watch = host, port, watch
        self.address = None
        self.n_connections = self.n_bytes = self.n_bytes_back = 0
        self._is_plugged = threading.Event()
        self._is_plugged.set()
        self._resets = []  # an event for each open connection
        self._damage = []

    def pull(self):
        """Nothing passes, and nobody is told."""
        self._is_plugged.clear()

    def plug(self):
        self._is_plugged.set()

    def reset(self, which=slice(None)):
        """Resets those of the open connections, and drops what they were carrying."""
        for reset in self._resets[which]:
            reset.set()

    def damage(self, fraction):
        """Changes a byte that far into the next piece that passes."""
        self._damage.append(fraction)

    def _pass_on(self, source, sink, reset):
        data = bytearray(source.recv(1 << 16))
        self.n_bytes += len(data)
        self.n_bytes_back += len(data) * (source.getpeername()[1] == self.port)
        if data:
            self.watch(data)
            with suppress(IndexError):
                data[int(self._damage.pop() * len(data))] ^= 0x55
        self._is_plugged.wait()
        if not reset.is_set():
            sink.sendall(data)
        return data

    def carry(self, near, *_):
        reset = threading.Event()
        self._resets.append(reset)
        self.n_connections += 1
        with suppress(OSError), near, socket.create_connection((self.host, self.port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                end.settimeout(5)
            while not reset.is_set() and all(
                self._pass_on(source, far if source is near else near, reset)
                for source in select.select([near, far], [], [], 0.02)[0]
            ):
                pass
            for end in (near, far) if reset.is_set() else ():
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._resets.remove(reset)


@contextmanager
def cable_to(worker, watch=lambda data: None):
    cable = Cable(worker.port, watch)
    with tcp_server(cable.carry) as cable.address:
        try:
            yield cable
        finally:
            cable.reset()
            cable.plug()


@contextmanager
def worker_behind_cables(*flags):
    """A worker whose `address` is that of a cable, `to_master`. Its peers dial the same host, and
    so reach it by a second cable, `to_peers`."""
    near, far = "127.0.0.2", "127.0.0.3"
    to_master, to_peers = (Cable(None, lambda data: None, far) for _ in range(2))
    with (
        tcp_server(to_master.carry, near) as to_master.address,
        tcp_server(to_peers.carry, near) as to_peers.address,
    ):
        to_peers.port = int(to_peers.address.split(":")[1])
        try:
            with Worker("-H", far, "--link-port", to_peers.port, *flags) as worker:
                to_master.port, worker.address = worker.port, to_master.address
                worker.to_master, worker.to_peers = to_master, to_peers
                yield worker
        finally:
            for cable in (to_master, to_peers):
                cable.reset()
                cable.plug()


class Link:
    """A worker's end of a direct link. Such a link passes no cable, so this borrows its socket."""

    ATTACH_FILTER, DETACH_FILTER, RETURN = 26, 27, 0x06  # of Linux's socket filters

    def __init__(self, end):
        self.end = end

    def pull(self):
        """Whatever arrives is dropped, acknowledgements too, and nobody is told."""
        drop_all = ctypes.create_string_buffer(struct.pack("HBBI", self.RETURN, 0, 0, 0))
        program = struct.pack("HP", 1, ctypes.addressof(drop_all))
        self.end.setsockopt(socket.SOL_SOCKET, self.ATTACH_FILTER, program)

    def plug(self):
        self.end.setsockopt(socket.SOL_SOCKET, self.DETACH_FILTER, 0)

    def reset(self):
        """Connecting to no address aborts a connection, and both ends see a reset."""
        nowhere = ctypes.create_string_buffer(16)
        ctypes.CDLL(None).connect(self.end.fileno(), nowhere, len(nowhere))


def borrowed_sockets(process):
    """Copies of its descriptors, which keep those sockets open until they are closed too."""
    pidfd_getfd = 438
    with suppress(ProcessLookupError, FileNotFoundError), ExitStack() as stack:
        handle = os.pidfd_open(process.pid)
        stack.callback(os.close, handle)
        for number in os.listdir(f"/proc/{process.pid}/fd"):
            copy = ctypes.CDLL(None).syscall(pidfd_getfd, handle, int(number), 0)
            if copy >= 0 and stat.S_ISSOCK(os.fstat(copy).st_mode):
                yield socket.socket(fileno=copy)
            elif copy >= 0:
                os.close(copy)


@contextmanager
def links_of(worker):
    """Its connections other than those to its own port, which are its masters'."""
    with ExitStack() as stack:
        links = []
        for end in borrowed_sockets(worker.process):
            try:
                is_link = end.family == socket.AF_INET and end.getpeername()
                is_link = is_link and end.getsockname()[1] != worker.port
            except OSError:  # it is not connected
                is_link = False
            if is_link:
                links.append(Link(stack.enter_context(end)))
            else:
                end.close()
        yield links


def ptrace(request, thread):
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.ptrace(request, thread, None, None) != 0:
        raise OSError(ctypes.get_errno(), "ptrace")


def find_thread(process, name):
    """Its id, or None: a thread names itself only once it has been scheduled."""
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    named = (each for each in threads if (each / "comm").read_text() == f"{name}\n")
    return next((int(each.name) for each in named), None)


@contextmanager
def stuck(worker):
    """Halts a worker's compute thread, and leaves the one that answers pings."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    thread = wait_until(lambda: find_thread(worker.process, "compute"), worker.log)
    ptrace(seize, thread)
    ptrace(interrupt, thread)
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        try:
            ptrace(detach, thread)
        except ProcessLookupError:  # it has ended, and its process waits for its tracer
            os.waitpid(thread, any_thread)
