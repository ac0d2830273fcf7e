"""The protocol, without the programs' code, for tests that stand in for one of its ends."""

import struct
from contextlib import contextmanager
from enum import IntEnum

import zmq
from workers import DEADLINE_S

PROTOCOL = 7
PART_BYTES = 128 << 10


class Request(IntEnum):
    HELLO = 3
    PING = 4
    GOODBYE = 5
    ADD_WEIGHT = 6
    WRITE_WEIGHT = 7
    ADD_STATE = 8
    ADD_SEGMENT = 9
    RUN = 10
    RESUME = 11
    OFFER_WEIGHT = 12
    WRITE_STRIP = 13
    MEASURE = 14
    ECHO = 15
    STATUS = 16
    RELEASE = 17
    CANCEL = 18
    TRANSFER = 19
    OPEN_LINKS = 20
    CONNECT_LINKS = 21
    QUERY_LINKS = 22
    RECALL = 23
    TAKE_STOCK = 24
    COPY_STRIPS = 25
    QUERY_COPY = 26


class Reply(IntEnum):
    WELCOME = 2
    REFUSAL = 3
    PONG = 4
    DONE = 5
    RESULT = 6
    WANTED = 7
    SPEED = 8
    STATUS = 9
    TRANSFERRED = 10
    LINKS = 11


Op = IntEnum(
    "Op",
    "NORM MATMUL GATE ROPE ATTENTION ADD PICK REDUCE PAD EXPERTS CAP ROUTE SLICE MODULATE CONVOLVE "
    "DELTA_NET GROUPED_MATMUL BIASED_ROUTE GROUP_NORM SCALE TEMPERATURE ACTIVATE DOT JOIN "
    "PART_ROPE SHARED_ATTENTION STREAM_WEIGHTS COLLAPSE EXPAND STORE POOL INDEX ROW_ATTENTION "
    "LENT_ATTENTION",
    start=0,
)
State = IntEnum("State", "PAGED RING RECURRENT", start=0)
Port = IntEnum("Port", "RESIDUAL HIDDEN LOGITS TAP", start=0)


class Fixed64(int):
    pass


def double(number):
    return Fixed64.from_bytes(struct.pack("<d", number), "little")


def varint(number):
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + varint(rest) if rest else bytes([number])


def field(number, value):
    if isinstance(value, list):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, Fixed64):
        return varint(number << 3 | 1) + struct.pack("<Q", value)
    return b"" if value is None else varint(number << 3) + varint(value)


def pack(*values):
    """A protobuf message whose fields 1, 2, ... have these values."""
    return b"".join(field(number, value) for number, value in enumerate(values, 1))


def unpack(data):
    """A protobuf message's values, by field number."""
    stream = iter(data)

    def read_varint():
        byte = next(stream, 0)
        return byte & 0x7F | read_varint() << 7 if byte & 0x80 else byte

    def read(size):
        return bytes(next(stream) for _ in range(size))

    readers = {
        0: read_varint,
        1: lambda: Fixed64.from_bytes(read(8), "little"),
        2: lambda: read(read_varint()),
    }
    return {tag >> 3: readers[tag & 7]() for tag in iter(read_varint, 0)}


def words(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def operation(kind, inputs=(), weights=(), state=0, parameters=()):
    """Its parameters are whole numbers or floats."""
    lists = (b"".join(map(varint, numbers)) for numbers in (inputs, weights))
    packed = (struct.pack("<f" if isinstance(each, float) else "<I", each) for each in parameters)
    return pack(kind, *lists, state, b"".join(packed))


def hello(
    protocol=PROTOCOL, device=0, max_threads=0, name="tester", can_wait=None, prefetches=None
):
    version = pack(protocol, b"test")
    return field(
        Request.HELLO, pack(version, device, max_threads, name.encode(), None, can_wait, prefetches)
    )


def parts(frame):
    """A frame as it travels."""
    return [frame[start : start + PART_BYTES] for start in range(0, len(frame) + 1, PART_BYTES)]


class Master:
    """One connection to a worker, and perhaps a lease."""

    def __init__(self, socket):
        self.socket = socket
        self.lease = None
        self.n_sent = 0

    def receive(self):
        """A reply's header, and its other frames."""
        header, *frames = self.socket.recv_multipart()
        return unpack(header), frames

    def exchange(self, *frames):
        self.socket.send_multipart([part for frame in frames for part in parts(frame)])
        return self.receive()[0]

    def take_lease(self, **details):
        grant = unpack(unpack(self.exchange(hello(**details))[Reply.WELCOME])[3])
        self.lease, self.n_threads, self.free_bytes = grant[1], grant[6], unpack(grant[7])[1]
        self.holders = grant[9].decode()
        self.n_sent = 0
        return self

    def signal(self, kind):
        return self.exchange(pack(self.lease) + field(kind, b""))

    def header(self, kind, *values):
        """The header of the next numbered request."""
        self.n_sent += 1
        return pack(self.lease, self.n_sent) + field(kind, pack(*values))

    def ask(self, kind, *values, frames=()):
        reply = self.exchange(self.header(kind, *values), *frames)
        assert reply[1] == self.n_sent
        return reply


def refusal(reply):
    return reply[Reply.REFUSAL].decode()


@contextmanager
def zmq_socket(kind, **options):
    with zmq.Context() as context, context.socket(kind) as socket:
        for name, value in {"linger": 0, "rcvtimeo": DEADLINE_S * 1000, **options}.items():
            setattr(socket, name, value)
        yield socket


@contextmanager
def connect(worker, **options):
    with zmq_socket(zmq.DEALER, **options) as socket:
        socket.connect(f"tcp://{worker.address}")
        yield Master(socket)
