"""A worker that talks nonsense is named and treated as lost, and the answer comes from the rest."""

import re
import struct

import pytest
from masters import arguments, assert_answers
from mocks import zmq_server
from namespaces import without_room
from programs import shoal
from wire import PROTOCOL, Fixed64, Reply, Request, field, pack, unpack


def speed(rate):
    as_double = Fixed64.from_bytes(struct.pack("<d", rate), "little")
    return field(Reply.SPEED, pack(as_double, as_double, Fixed64(0)))


def worker_that_answers_with(reply, kind=Request.RUN):
    def answer(header):
        request = unpack(header)
        if Request.HELLO in request:
            every = 2**64 - 1
            device = (b"CPU", b"mock", 1, pack(1 << 32, 0), every)
            takes_strips = kind == Request.OFFER_WEIGHT
            grant = pack(Fixed64(1), Fixed64(2), 1, *device, b"", takes_strips, 0, every)
            return [field(Reply.WELCOME, pack(pack(PROTOCOL, b"mock"), None, grant))]
        if Request.GOODBYE in request:
            return [field(Reply.DONE, b"")]
        if Request.PING in request:
            return [field(Reply.PONG, pack(0))]
        number = pack(request.get(2))
        if kind in request:
            return reply and [number + reply[0], *reply[1:]]
        if Request.MEASURE in request:
            return [number + speed(1e9)]
        return [number + field(Reply.DONE, b"")]

    return zmq_server(answer)


RESULT = field(Reply.RESULT, pack(False, 0, 0, 0))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ([b"\xff"], "its reply cannot be read"),
        ([field(Reply.REFUSAL, b"no\x1b[2J")], r"no\?\[2J"),
        ([field(Reply.DONE, b"")], "the wrong kind of reply"),
        ([pack(9999) + RESULT, b"", b""], "a reply that nothing asked for"),
        ([RESULT], "its result cannot be read"),
        ([RESULT, b"odd", b""], "its result cannot be read"),
        ([RESULT, bytes(4), b""], "not of the size"),
    ],
    ids=["garbage", "refusal", "wrong kind", "wrong number", "no frames", "ragged", "wrong size"],
)
def test_a_malformed_reply(reply, cause):
    with worker_that_answers_with(reply) as address:
        assert re.search(f"lost {address}.*{cause}", assert_answers("--rpc", address))


@pytest.mark.parametrize(
    ("kind", "reply", "cause"),
    [
        (Request.MEASURE, speed(float("nan")), "a speed that cannot be"),
        (Request.MEASURE, speed(-1), "a speed that cannot be"),
        (Request.OFFER_WEIGHT, field(Reply.WANTED, pack(bytes([99]))), "not offered"),
        (Request.OFFER_WEIGHT, field(Reply.WANTED, pack(bytes([0, 0]))), "not offered"),
    ],
    ids=["NaN", "negative", "unknown strip", "a strip twice"],
)
def test_a_malformed_reply_before_the_first_step(kind, reply, cause):
    with worker_that_answers_with([reply], kind) as address:
        assert re.search(f"lost {address}.*{cause}", assert_answers("--rpc", address))


def test_a_worker_that_keeps_failing_is_left_out(tmp_path):
    with worker_that_answers_with([b"\xff"]) as address:
        words = arguments("--rpc", address, "--rpc-wait", 2)
        log = shoal(*words, status=1, prefix=without_room(tmp_path)).stderr
    assert log.count(f"lost {address}") == 3
    assert "3 times running, so it is left out for 60 s" in log.partition("error: ")[2]
