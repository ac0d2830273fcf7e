"""What a worker answers, to a master that keeps the protocol and to one that does not."""

import random

import numpy as np
import pytest
from fuzzing import worker_sessions
from wire import (
    PROTOCOL,
    Fixed64,
    Op,
    Reply,
    Request,
    State,
    connect,
    field,
    hello,
    operation,
    pack,
    refusal,
    unpack,
    varint,
    words,
)
from workers import Worker

MIB = 1 << 20
F32, MATRIX = 0, 0
WEIGHTS = np.arange(16 * 32, dtype="<f4").reshape(16, 32) % 7 - 3
INPUT = np.arange(32, dtype="<f4") % 5
# One row, at position 0 of sequence 0, which is in page 0.
STEP = [INPUT.tobytes(), words(0, 0), b"", b"", words(0, 0, 0), b"", b""]
PRODUCT = operation(Op.MATMUL, [0], [1])


@pytest.fixture(scope="module")
def worker():
    with Worker("-d", "CPU", "-t", 1, "-m", "256M") as started:
        yield started


@pytest.fixture
def master(worker):
    with connect(worker) as connected:
        yield connected.take_lease()
        connected.signal(Request.GOODBYE)


def segment(handle, *ops, width=32):
    return (handle, 4, 4, 1, 1, width, False, varint(len(ops)), 0, False, [], list(ops))


def load_product(master):
    assert Reply.DONE in master.ask(Request.ADD_WEIGHT, 1, MATRIX, F32, 16, 32)
    assert Reply.DONE in master.ask(Request.WRITE_WEIGHT, 1, 0, frames=[WEIGHTS.tobytes()])
    assert Reply.DONE in master.ask(Request.ADD_SEGMENT, *segment(1, PRODUCT))


def run(master, kind, handle, frames):
    """Whether the step is suspended, and its values."""
    master.socket.send_multipart([master.header(kind, handle), *frames])
    reply, frames = master.receive()
    assert Reply.RESULT in reply, reply
    return unpack(reply[Reply.RESULT])[1], np.frombuffer(frames[0], "<f4").tolist()


def assert_multiplies(master):
    assert run(master, Request.RUN, 1, STEP) == (False, (WEIGHTS @ INPUT).tolist())


def hold(master, handle, mebibytes):
    return master.ask(Request.ADD_WEIGHT, handle, MATRIX, F32, 256 * mebibytes, 1024)


def test_a_lease_goes_on_over_a_new_connection(worker, master):
    load_product(master)
    with connect(worker) as other:
        other.lease, other.n_sent = master.lease, master.n_sent
        assert unpack(other.signal(Request.PING)[Reply.PONG]) == {1: 0, 2: pack(256 * MIB, 0)}
        assert_multiplies(other)


def test_a_repeated_request_gets_its_reply_again_and_is_not_run_twice(worker, master):
    load_product(master)
    assert_multiplies(master)
    with connect(worker) as other:
        other.lease, other.n_sent = master.lease, 2
        assert Reply.DONE in other.ask(Request.ADD_SEGMENT, *segment(1, PRODUCT))
        blank = [bytes(len(STEP[0])), *STEP[1:]]
        assert run(other, Request.RUN, 1, blank) == (False, (WEIGHTS @ INPUT).tolist())
        for _ in range(5):  # four steps, and a recall
            assert run(other, Request.RUN, 1, blank) == (False, [0] * 16)
        other.n_sent, master.n_sent = 3, other.n_sent
        assert "too long ago" in refusal(other.ask(Request.RUN, 1, frames=STEP))
    assert_multiplies(master)


def load_convolution(master):
    """Its state 1 has two slots, each with the last two inputs. No segment reads state 2."""
    assert Reply.DONE in master.ask(Request.ADD_WEIGHT, 1, 1, F32, 1, 3 * 32)
    assert Reply.DONE in master.ask(Request.WRITE_WEIGHT, 1, 0, frames=[bytes(4 * 3 * 32)])
    for handle in (1, 2):
        shape = (State.RECURRENT, F32, 1, 2, 32, 2, F32)
        assert Reply.DONE in master.ask(Request.ADD_STATE, handle, *shape)
    convolve = operation(Op.CONVOLVE, [0], [1], 1)
    assert Reply.DONE in master.ask(Request.ADD_SEGMENT, *segment(1, convolve), 0, 2)


def export(master, blocks):
    master.socket.send_multipart([master.header(Request.TRANSFER, False), blocks, b""])
    reply, frames = master.receive()
    assert Reply.TRANSFERRED in reply, reply
    return frames


def test_state_travels_in_strips_and_a_repeated_export_comes_without_it(worker, master):
    def in_strips(*rows):
        return np.stack(rows).reshape(2, 2, 16).transpose(1, 0, 2).tobytes()

    load_convolution(master)
    imported = [words(1, 0), in_strips(*WEIGHTS[:2])]
    assert Reply.TRANSFERRED in master.ask(Request.TRANSFER, True, frames=imported)
    run(master, Request.RUN, 1, [*STEP[:6], words(1, 0, 1)])
    assert export(master, words(1, 1, 1, 0)) == [in_strips(WEIGHTS[1], INPUT) + imported[1]]
    with connect(worker) as other:
        other.lease, other.n_sent = master.lease, master.n_sent - 1
        assert export(other, words(1, 1, 1, 0)) == []


@pytest.mark.parametrize(
    ("is_import", "frames", "text"),
    [
        (True, [words(1, 0, 1, 2), b"x" * 512], "state 1 has no block 2"),
        (True, [words(1, 0), b"x" * 255], "comes with 255 bytes, but needs 256"),
        (False, [words(1, 0), b"x"], "but needs 0"),
        (False, [words(2, 0)], "no segment has a state 2"),
        (False, [words(2**32 - 1, 0)], "no segment has a state"),
        (False, [words(1, 0) * (2**18 + 1)], "more than 64 MiB"),
        (False, [words(1)], "not a multiple of 8"),
        (False, [], "frame 1 is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_transfer_is_refused_and_changes_nothing(master, is_import, frames, text):
    load_convolution(master)
    assert text in refusal(master.ask(Request.TRANSFER, is_import, frames=frames))
    assert export(master, words(1, 0)) == [bytes(256)]


def test_a_cancelled_step_gives_an_empty_result_and_spares_the_next(master):
    def cancel(number):
        master.socket.send(pack(master.lease) + field(Request.CANCEL, number))

    load_product(master)
    assert Reply.DONE in master.ask(Request.ADD_WEIGHT, 2, MATRIX, F32, 2048, 2048)
    assert Reply.DONE in master.ask(Request.WRITE_WEIGHT, 2, 0, frames=[bytes(16 * MIB)])
    many_seconds = [operation(Op.MATMUL, [i], [2]) for i in range(4000)]
    assert Reply.DONE in master.ask(Request.ADD_SEGMENT, *segment(2, *many_seconds, width=2048))
    master.socket.send_multipart([master.header(Request.RUN, 2), bytes(4 * 2048), *STEP[1:]])
    master.socket.send_multipart([master.header(Request.RUN, 1), *STEP])
    cancel(master.n_sent - 1)
    assert [len(master.receive()[1][0]) for _ in range(2)] == [0, 4 * 16]
    for number in (0, 1, master.n_sent, master.n_sent + 1):
        cancel(number)
    for _ in range(70):  # once round the requests that a lease keeps apart
        assert_multiplies(master)


def test_a_release_frees_all_but_the_weights_that_it_keeps(master):
    load_product(master)
    assert Reply.DONE in hold(master, 2, 200)
    assert "rising order" in refusal(master.ask(Request.RELEASE, bytes([2, 1])))
    assert Reply.DONE in master.ask(Request.RELEASE, bytes([1]))
    assert "no segment 1" in refusal(master.ask(Request.RUN, 1, frames=STEP))
    assert Reply.DONE in hold(master, 2, 200)
    assert Reply.DONE in master.ask(Request.ADD_SEGMENT, *segment(1, PRODUCT))
    assert_multiplies(master)


def test_a_step_suspends_at_a_reduce_and_resumes_with_the_sum(master):
    load_product(master)
    reduce = operation(Op.REDUCE, [1])
    assert Reply.DONE in master.ask(Request.ADD_SEGMENT, *segment(2, PRODUCT, reduce))
    assert run(master, Request.RUN, 2, STEP) == (True, (WEIGHTS @ INPUT).tolist())
    assert run(master, Request.RESUME, 2, [INPUT[:16].tobytes()]) == (False, INPUT[:16].tolist())


def test_the_fuzzers_seeds_run_every_operation_and_are_not_refused(master):
    def send(kind, *values, frames=()):
        whole = [frame[0] * frame[1] if isinstance(frame, tuple) else frame for frame in frames]
        reply = master.ask(kind, *values, frames=whole)
        assert Reply.REFUSAL not in reply, refusal(reply)
        if kind == Request.ADD_SEGMENT:
            kinds.update(unpack(op)[1] for op in values[11])

    kinds = set()
    for _ in worker_sessions(send):
        master.signal(Request.GOODBYE)
        master.take_lease()
    assert kinds == set(Op)


def test_a_whole_credit_of_requests_is_answered_in_order(master):
    for handle in range(1, 65):
        master.socket.send(master.header(Request.ADD_WEIGHT, handle, MATRIX, F32, 16, 32))
    replies = [master.receive()[0] for _ in range(64)]
    assert replies == [{1: number, Reply.DONE: b""} for number in range(1, 65)]


@pytest.mark.parametrize(
    ("frames", "text"),
    [
        ([b""], "does not know this kind of request"),
        ([field(99, b"")], "does not know this kind of request"),
        ([b"GET / HTTP/1.1\r\n\r\n"], "malformed"),
        ([hello()[:-1]], "malformed"),
        ([field(Request.HELLO, b"")], "malformed"),
        ([hello(device=1)], "there is no device 1"),
        ([hello()] + [b"x"] * 1000, "too many frames"),
        ([field(99, bytes(MIB))], "the header is larger than"),
        ([field(15, 1) * (MIB // 2)], "unpacks to more than"),
        ([field(Request.PING, b"")], "no such lease"),
        ([pack(Fixed64(7), 1) + field(Request.RUN, pack(1)), *STEP], "no such lease"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_message_is_refused_and_harms_no_lease(master, frames, text):
    load_product(master)
    assert text in refusal(master.exchange(*frames))
    assert_multiplies(master)


WRONG_REQUESTS = {
    "a handle in use": (Request.ADD_WEIGHT, (1, MATRIX, F32, 16, 32), []),
    "a huge handle": (Request.ADD_WEIGHT, (2**32 - 1, MATRIX, F32, 16, 32), []),
    "an unknown format": (Request.ADD_WEIGHT, (2, MATRIX, 999, 16, 32), []),
    "a huge weight": (Request.ADD_WEIGHT, (2, MATRIX, F32, 2**32 - 1, 2**32 - 1), []),
    "rows past the end": (Request.WRITE_WEIGHT, (1, 16), [WEIGHTS.tobytes()]),
    "rows of no weight": (Request.WRITE_WEIGHT, (2, 0), []),
    "a huge cache": (Request.ADD_STATE, (1, State.PAGED, F32, 2**20, 512, 512, 2**18, F32), []),
    "huge slots": (Request.ADD_STATE, (1, State.RECURRENT, F32, 2**12, 512, 512, 2**13, F32), []),
    "an unknown operation": (Request.ADD_SEGMENT, segment(2, operation(99)), []),
    "too many inputs": (Request.ADD_SEGMENT, segment(2, operation(Op.MATMUL, [0] * 9)), []),
    "an unknown segment": (Request.RUN, (2,), STEP),
    "missing frames": (Request.RUN, (1,), STEP[:2]),
    "a short input": (Request.RUN, (1,), [STEP[0][:-4], *STEP[1:]]),
    "a ragged input": (Request.RUN, (1,), [STEP[0][:-1], *STEP[1:]]),
    "an unknown sequence": (Request.RUN, (1,), [STEP[0], words(5, 0), *STEP[2:]]),
    "a page outside the pool": (Request.RUN, (1,), [*STEP[:4], words(0, 0, 9), b"", b""]),
    "a run without slots": (Request.RUN, (1,), [*STEP[:6], words(1, 0, 1)]),
    "an unknown output": (Request.RUN, (1, None, None, 4), STEP),
    "nothing to resume": (Request.RESUME, (1,), STEP[:1]),
}


@pytest.mark.parametrize("case", WRONG_REQUESTS)
def test_a_wrong_request_is_refused_and_the_next_one_works(master, case):
    kind, values, frames = WRONG_REQUESTS[case]
    load_product(master)
    assert refusal(master.ask(kind, *values, frames=frames))
    assert_multiplies(master)


def test_every_damaged_request_gets_an_answer(worker, master):
    load_product(master)
    generator = random.Random(1)
    requests = [(Request.RUN, (1,), STEP), (Request.ADD_SEGMENT, segment(2, PRODUCT), [])]
    with connect(worker) as sender:
        for _ in range(200):
            load_product(sender.take_lease())
            kind, values, frames = generator.choice(requests)
            message = [bytearray(frame) for frame in (sender.header(kind, *values), *frames)]
            frame = generator.choice([frame for frame in message if frame])
            frame[generator.randrange(len(frame))] = generator.randrange(256)
            assert sender.exchange(*message).keys() & set(Reply)
            sender.signal(Request.GOODBYE)
    assert_multiplies(master)


def test_a_busy_worker_answers_pings_and_holds_a_master_to_its_credit():
    side, n_products = 1024, 4000
    products = [operation(Op.MATMUL, [value], [1]) for value in range(n_products)]
    with Worker("-d", "CPU", "-t", 1) as busy, connect(busy) as master:
        master.take_lease().ask(Request.ADD_WEIGHT, 1, MATRIX, F32, side, side)
        master.ask(Request.WRITE_WEIGHT, 1, 0, frames=[bytes(4 * side * side)])
        assert Reply.DONE in master.ask(Request.ADD_SEGMENT, *segment(1, *products, width=side))
        for _ in range(64):
            master.socket.send_multipart(
                [master.header(Request.RUN, 1), bytes(4 * side), *STEP[1:]]
            )
        assert list(unpack(master.signal(Request.PING)[Reply.PONG])) == [1]
        assert "over the lease's credit" in refusal(hold(master, 2, 1))


def test_a_gap_in_the_numbers_stops_the_lease(master):
    lost = master.header(Request.ADD_WEIGHT, 1, MATRIX, F32, 16, 32)
    assert "request 2 came when 1 was due" in refusal(hold(master, 2, 1))
    assert "takes no more" in refusal(master.exchange(lost))


def test_a_master_with_another_protocol_learns_the_version_and_gets_no_lease(worker, master):
    welcome = unpack(master.exchange(hello(protocol=1))[Reply.WELCOME])
    assert list(welcome) == [1]
    assert unpack(welcome[1])[1] == PROTOCOL
    worker.wait_for_log(f"it speaks protocol 1, and this worker protocol {PROTOCOL}; install")


@pytest.mark.parametrize("query", [b"", pack(pack(PROTOCOL + 1, b"9.9"))], ids=["older", "newer"])
def test_a_status_query_of_another_protocol_is_told_so(master, query):
    text = refusal(master.exchange(field(Request.STATUS, query)))
    assert f"with protocol {PROTOCOL}, but this master has another protocol; install" in text


@pytest.mark.parametrize("n_rows", [112, 128, 144, 256])
def test_a_frame_arrives_whole_wherever_its_parts_end(master, n_rows):
    weights = np.random.default_rng(1).integers(-9, 9, (n_rows, 256)).astype("<f4")
    row = np.arange(256, dtype="<f4") % 5
    assert Reply.DONE in master.ask(Request.ADD_WEIGHT, 1, MATRIX, F32, n_rows, 256)
    assert Reply.DONE in master.ask(Request.WRITE_WEIGHT, 1, 0, frames=[weights.tobytes()])
    assert Reply.DONE in master.ask(Request.ADD_SEGMENT, *segment(1, PRODUCT, width=256))
    assert run(master, Request.RUN, 1, [row.tobytes(), *STEP[1:]])[1] == (weights @ row).tolist()


def test_masters_share_the_memory_and_learn_who_holds_it(worker):
    with connect(worker) as first, connect(worker) as second:
        assert Reply.DONE in hold(first.take_lease(name="alpha"), 1, 160)
        assert second.take_lease().free_bytes == 96 * MIB
        assert second.holders.startswith("alpha at 127.0.0.1 holds 160")
        assert Reply.DONE in hold(second, 1, 64)
        assert second.holders in refusal(hold(second, 2, 64))
        assert Reply.DONE in first.signal(Request.GOODBYE)
        assert Reply.DONE in hold(second, 2, 64)
        assert Reply.DONE in second.signal(Request.GOODBYE)


def test_one_master_cannot_name_the_handles_of_another(worker, master):
    load_product(master)
    with connect(worker) as other:
        assert refusal(other.take_lease().ask(Request.RUN, 1, frames=STEP))
        assert refusal(other.ask(Request.ADD_SEGMENT, *segment(1, PRODUCT)))


def test_a_vanished_masters_memory_is_free_when_its_lease_ends(worker, master):
    with connect(worker) as vanishing:
        assert Reply.DONE in hold(vanishing.take_lease(name="beta"), 1, 200)
    worker.wait_for_log("the lease of beta at 127.0.0.1 ended: its connection closed")
    assert Reply.DONE in hold(master, 1, 200)
    assert "no such lease" in refusal(master.exchange(vanishing.header(Request.RUN, 1)))
