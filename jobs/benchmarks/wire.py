"""A part of the suite: a table whose shard is in another process, beside a bare socket and Arrow Flight."""

import multiprocessing
import socket
import struct
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import race
from pyarrow import flight
from results import Comparison, Entry

import sparkps as ps

ROWS = 1_000_000
COLUMNS = 50
CHUNK = 4 << 20
HEADER = struct.Struct("<qq")  # the bytes that follow, and the bytes wanted back
BURST = 300  # small calls in one timing


def serve_socket(report: Any) -> None:
    memory = memoryview(np.ones(ROWS * COLUMNS * 4, np.uint8))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        report.send(listener.getsockname()[1])
        connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while header := connection.recv(HEADER.size, socket.MSG_WAITALL):
        given, wanted = HEADER.unpack(header)
        fill(connection, memory[:given])
        drain(connection, memory[:wanted])


def fill(connection: socket.socket, target: memoryview) -> None:
    while len(target):
        target = target[connection.recv_into(target) :]


def drain(connection: socket.socket, source: memoryview) -> None:
    for start in range(0, len(source), CHUNK):
        connection.sendall(source[start : start + CHUNK])


class Echo(flight.FlightServerBase):
    def do_action(self, context: Any, action: Any) -> list[bytes]:
        return [b""]

    def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        for count, chunk in enumerate(reader):
            if count == 0:
                writer.begin(chunk.data.schema)
            writer.write_batch(chunk.data)


def serve_flight(report: Any) -> None:
    server = Echo("grpc://127.0.0.1:0")
    report.send(server.port)
    server.serve()


@contextmanager
def port_of(serve: Callable[[Any], None]) -> Iterator[int]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


@contextmanager
def bare_socket() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that sends some bytes and gets some back, between buffers that are already in memory."""
    memory = memoryview(np.ones(ROWS * COLUMNS * 4, np.uint8))
    with port_of(serve_socket) as port, socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def move(given: int, wanted: int) -> None:
            if given < 4096:
                connection.sendall(HEADER.pack(given, wanted) + memory[:given])
            else:
                connection.sendall(HEADER.pack(given, wanted))
                drain(connection, memory[:given])
            fill(connection, memory[:wanted])

        yield move


def beside_a_socket(spark: object, args: Namespace) -> Iterator[Comparison]:
    rounds = 4 * args.repeats - 1
    yield from whole_matrix(rounds)
    yield small_exchange(rounds)


def whole_matrix(rounds: int) -> Iterator[Comparison]:
    values = np.random.default_rng(0).integers(1, 100, (ROWS, COLUMNS)).astype(np.float32)
    out = np.ones_like(values)
    with ps.ParameterStore(processes=True) as store, bare_socket() as move:
        table = store.matrix("m", ROWS, COLUMNS)
        calls = {
            "sending": lambda: move(values.nbytes, 1),
            "push": lambda: table.push(values),
            "receiving": lambda: move(0, values.nbytes),
            "pull": lambda: table.pull(out=out),
        }
        seconds, _ = race.take_turns(calls, rounds)
    assert np.array_equal(out, values * rounds)
    seconds["a bare socket"] = min(seconds["sending"], seconds["receiving"])
    for call in ("push", "pull"):
        limit = race.limit("a bare socket", seconds)
        yield Comparison(f"A {call} of {values.nbytes / 1e6:.0f} MB", Entry("sparkps", seconds[call]), [limit])


def small_exchange(rounds: int) -> Comparison:
    values = np.ones(16, np.float32)
    empty = pa.record_batch([pa.array([], pa.uint8())], ["x"])
    with ps.ParameterStore(processes=True) as store, bare_socket() as move, port_of(serve_flight) as port:
        table = store.array("a", 16)
        client = flight.connect(f"grpc://127.0.0.1:{port}")
        descriptor = flight.FlightDescriptor.for_command(b"")
        writer, reader = client.do_exchange(descriptor)
        writer.begin(empty.schema)

        def new_exchange() -> None:
            writer, reader = client.do_exchange(descriptor)
            with writer:
                writer.begin(empty.schema)
                writer.write_batch(empty)
                reader.read_chunk()

        calls = {
            "sparkps": lambda: table.push_pull(values),
            "Arrow Flight, an empty do_exchange": new_exchange,
            "Arrow Flight, an empty do_action": lambda: list(client.do_action(("echo", b""))),
            "Arrow Flight, an echo on an open stream": lambda: (writer.write_batch(empty), reader.read_chunk()),
            "a bare socket": lambda: move(values.nbytes, values.nbytes),
        }
        bursts = {name: lambda call=call: [call() for _ in range(BURST)] for name, call in calls.items()}
        seconds = {name: each / BURST for name, each in race.take_turns(bursts, rounds)[0].items()}
        writer.close()
        assert (table.pull() == BURST * rounds).all()
    ours, *peers, _ = (Entry(name, value) for name, value in seconds.items())
    return Comparison("push_pull of 16 values", ours, [*peers, race.limit("a bare socket", seconds, 1 / 3)])
