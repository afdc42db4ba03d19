"""Seeded damage to the wire. Every socket here belongs to the test."""

import collections
import contextlib
import itertools
import json
import pickle
import random
import socket
import threading

import numpy as np
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.net import layouts, wire
from sparkps.store import protocol
from tests.support.odd_values import NUMBERS, ODD

LIMIT = 1 << 20
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


def first_batch(header, body=b""):
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + body


def with_array(dtype, shape):
    return first_batch(json.dumps([{"__array__": [dtype, shape]}]).encode(), bytes(64))


def with_layout(layout, fields=b""):
    return first_batch(b"=" + layout + b"=" + fields, bytes(64))


def packed(message, by_layout):
    """Return the first batch of a message, with one kind of header."""
    packer = wire._Packer()
    if by_layout:
        packer._writers.append(layouts.writer_for(layouts.layout_of(message)))
    else:
        packer._write_by_new_layout = lambda message: None
    return packer.pack(message)[0]


def framed(data, length=None):
    return (len(data) if length is None else length).to_bytes(8, "little").join(wire._FRAMING) + data


def damaged(data, rng):
    data = bytearray(data)
    at = rng.randrange(len(data))
    match rng.randrange(4):
        case 0:
            del data[at:]
        case 1:
            data[at] ^= 1 << rng.randrange(8)
        case 2:
            data[at : at + rng.randrange(9)] = rng.randbytes(rng.randrange(9))
        case 3:
            data[at & ~3 : (at & ~3) + 4] = rng.choice([0, 1, 2**31 - 1, 2**31, 2**32 - 1]).to_bytes(4, "little")
    return bytes(data)


def arrays_in(message):
    if isinstance(message, np.ndarray):
        yield message
    elif isinstance(message, list | dict):
        for item in message.values() if isinstance(message, dict) else message:
            yield from arrays_in(item)


@pytest.mark.parametrize("by_layout", [False, True], ids=["JSON", "a layout"])
def test_the_decoder_gives_arrays_that_lie_apart_in_the_message_or_refuses_it(by_layout):
    rng = random.Random(0)
    outcomes = collections.Counter()
    intact = packed([["push", "é:1", np.arange(3), {}, [np.ones((2, 2), "f4"), np.ones(9000)]]], by_layout)
    for _ in range(10_000):
        shape = [rng.choice(rng.choice([[1, 2], NUMBERS, ODD])) for _ in range(rng.randrange(4))]
        described = [rng.choice(["|u1", "<f4", "<i8"]), shape]
        if rng.random() < 0.2:
            described[rng.randrange(2)] = rng.choice(ODD)
        first = bytearray(damaged(intact, rng) if by_layout or rng.random() < 0.5 else with_array(*described))
        unpacker = wire._Unpacker(LIMIT)
        try:
            message = unpacker.unpack(first, ())
        except (ValueError, ps.LimitError) as error:
            outcomes["too large" if isinstance(error, ps.LimitError) else "malformed"] += 1
            continue
        outcomes["read"] += 1
        assert sum(array.nbytes for array in unpacker.large) <= LIMIT
        arrays = list(arrays_in(message))
        assert not any(itertools.starmap(np.may_share_memory, itertools.combinations(arrays, 2)))
        for array in arrays:
            assert array.flags.aligned
            if array.size and not any(array is other for other in unpacker.large):
                start = array.ctypes.data - np.frombuffer(first, np.uint8).ctypes.data
                assert 0 <= start <= len(first) - array.nbytes
    assert len(outcomes) == 3
    assert min(outcomes.values()) > 100


def send_raw(address, data, client_id=None):
    """Prove the secret, send the bytes, and return all that the shard sends before it hangs up."""
    channel = wire.Channel(socket.create_connection(address.shards[0], 10), address.secret, None, serving=False)
    with contextlib.closing(channel):
        if client_id:
            channel.send(client_id)
        try:
            channel.socket.sendall(data)
            channel.socket.shutdown(socket.SHUT_WR)
            return b"".join(iter(lambda: channel.socket.recv(1 << 16), b""))
        except OSError as error:
            assert not isinstance(error, TimeoutError)  # noqa: PT017
            return b""


BROKEN = {
    "garbage": random.Random(0).randbytes(5000),
    "a truncated frame": framed(first_batch(b'[["names"]]'))[:-3],
    "an oversized frame": framed(bytes(64), 2**62),
    "a header longer than its batch": framed((2**63).to_bytes(8, "little") + b'[["names'),
    "endless nesting": framed(first_batch(b"[" * 100_000)),
    "objects": framed(with_array("|O", [1])),
    "an array past the end": framed(with_array("<i8", [9])),
    "a negative length": framed(with_array("<i8", [-1])),
    "a length that is text": framed(with_array("<i8", ["x", 2**40])),
    "a truncated array": framed(with_array("<i8", [9000])) + framed(bytes(8000)),
    "a batch longer than its array": framed(with_array("<i8", [9000])) + framed(bytes(80_000)),
    "a layout that is code": framed(with_layout(b"[print(1)]")),
    "a layout that doesn't close": framed(with_layout(b"[[n]")),
    "two layouts": framed(with_layout(b"[n][n]")),
    "a layout that is too deep": framed(with_layout(b"[" * 70 + b"]" * 70)),
    "a layout's array past the end": framed(with_layout(b"[E1]", (9).to_bytes(4, "little"))),
    "more strings than the layout has": framed(with_layout(b"[[s]]", b"names\0names")),
}


@pytest.fixture(scope="module")
def served():
    """A store, and a handle whose socket must outlast whatever other connections do."""
    with ps.ParameterStore(settings={"maxMessageBytes": LIMIT}) as store:
        table = pickle.loads(pickle.dumps(store.array("a", 9000, init=np.arange(9000))))
        table.pull()
        yield store, table


def assert_unharmed(store, table):
    np.testing.assert_array_equal(table.pull(), np.arange(9000))
    for thread in threading.enumerate():
        if thread.name == "sparkps-connection":
            thread.join(0.01)
    assert len(store._shards.hosts._servers[0]._limiter._clients) == 1
    assert store._client._local[0]._staging.bytes == 0


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_frame_ends_its_connection_and_nothing_else(served, case):
    address = served[0]._client.address
    assert len(send_raw(address, framed(first_batch(b'[["names"]]')), "sound")) > 1000  # the opening, and an answer
    assert send_raw(address, BROKEN[case], "broken") == b""
    assert_unharmed(*served)


def test_an_array_above_the_limit_is_refused_before_it_is_allocated(served):
    reply = send_raw(served[0]._client.address, framed(with_array("<f8", [2**20, 2**20])), "greedy")
    assert b"spark.sparkps.maxMessageBytes" in reply
    assert_unharmed(*served)


def test_a_header_above_the_limit_is_a_clear_error_in_both_directions(served, monkeypatch):
    store, table = served
    monkeypatch.setattr(wire, "_MAX_FRAME", 50_000)
    with pytest.raises(ps.LimitError, match="outside its arrays"):
        table.apply(lambda values: values.tolist())
    with pytest.raises(ps.LimitError, match="outside its arrays"):
        table._client.ask_coordinator(protocol.describe("x" * 50_000))
    assert_unharmed(store, table)


def test_damage_anywhere_in_a_stream_harms_only_its_connection(served):
    store, table = served
    rng = random.Random(1)
    answered = 0
    push = protocol.push(table.spec.reference, np.arange(3), False, [np.ones(3, np.float32)], 1.0, False)
    (request,) = protocol.in_transaction([[push]], "fuzz:1")
    opening = wire._SCHEMA.serialize().to_pybytes() + wire._SAMPLE_BATCH
    pieces = [opening[:-1000], opening[-1000:], framed(first_batch(b'"fuzz"')), b""]
    for number in range(1000):
        pieces[3] = framed(packed(request, by_layout=number % 2))
        hit = rng.choice([0, 0, 2, 3])
        stream = b"".join(damaged(piece, rng) if at == hit else piece for at, piece in enumerate(pieces))
        answered += bool(send_raw(store._client.address, stream.replace(b"fuzz", rng.randbytes(2).hex().encode())))
    assert 20 < answered < 900
    store._client._local[0]._staging.clear()  # A damaged name puts a push under a client that never leaves.
    np.testing.assert_array_equal(table.pull(), np.arange(9000))


def test_a_sample_batch_of_another_type_is_refused(served):
    batch = pa.record_batch([pa.array(["x"] * 1000)], ["bytes"])
    stream = batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()
    assert send_raw(served[0]._client.address, stream) == b""
    assert_unharmed(*served)
