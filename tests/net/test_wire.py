"""Messages between the two ends of a channel. Every socket here belongs to the test."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from sparkps.net import wire
from sparkps.net.wire import CHUNK, Channel
from sparkps.store import protocol


@pytest.fixture
def channels():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(lambda: Channel(listener.accept()[0], b"secret", None, serving=True))
        near = Channel(socket.create_connection(listener.getsockname()), b"secret", None, serving=False)
        far = accepted.result()
        yield near, far, pool
        near.close()
        far.close()


@pytest.fixture
def compiled(monkeypatch):
    """Have every layout compiled for its first message."""
    monkeypatch.setattr(wire, "_OFTEN", 0)


@pytest.mark.parametrize("wrap", [lambda items: {"é": items}, list], ids=["JSON", "a layout"])
def test_messages_of_every_size_and_order_in_memory_arrive_whole(channels, compiled, wrap):
    near, far, pool = channels
    rng = np.random.default_rng(0)
    sizes = [0, 1, 1, 9, 1000, 1000, 8100, 8100, 32_768, 32_769, 70_001, CHUNK, 2 * CHUNK + 3]
    sizes.extend(rng.integers(9000, size=99))
    arrays = [rng.integers(256, size=size, dtype=np.uint8) for size in sizes]
    arrays += [rng.random((700_001, 2, 3), np.float32)[:, 0], rng.random((300, 200)).T, np.zeros((0, 4), bool)]
    arrays += [rng.integers(256, size=(CHUNK // 2 + 1, 4), dtype=np.uint8)[:, :3]]  # no whole row fills 8 bytes
    for array in arrays:
        message = wrap([array, np.array(2.5), array[:3], 2**63 - 1, None])
        sending = pool.submit(lambda message=message: [near.send(message), near.send(message)])
        np.testing.assert_equal([far.receive(), far.receive()], [message] * 2)
        sending.result()
    assert near.sink.bytes == far.source.bytes - 72  # the greeting and the proof


def test_the_stream_is_plain_arrow_ipc(channels, monkeypatch):
    monkeypatch.setattr(wire, "_uses", {})
    near, far, _ = channels
    for number in range(3):
        near.send([number])
    near.send(np.full(40_001, 7, np.uint8))
    near.close()
    stream = pa.ipc.open_stream(far.socket.makefile("rb").read())
    _, *numbers, _, large = (batch.column(0).to_numpy().tobytes() for batch in stream)
    assert [data[8:].strip(b"\0") for data in numbers] == [b"[0]", b"[1]", b"[2]"]
    assert large == bytes([7] * 40_001 + [0] * 7)


def test_a_peer_may_frame_its_batches_in_another_way(channels):
    near, far, _ = channels
    options = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V4)
    schema = pa.schema([pa.field("bytes", pa.uint8(), nullable=False)])
    with near.socket.makefile("wb") as file, pa.ipc.new_stream(file, schema, options=options) as writer:
        for data in (bytes(1000), (8).to_bytes(8, "little") + b"[1, 2]  "):
            writer.write_batch(pa.record_batch([np.frombuffer(data, np.uint8)], schema=schema))
    assert far.receive() == [1, 2]
    near.socket.sendall(bytes(1000))
    with pytest.raises(ValueError, match="malformed"):
        far.receive()


def described(item):
    """Return something that is equal only for items of the same types and values."""
    if isinstance(item, list | tuple):
        return [described(each) for each in item]
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tolist()
    return repr(item.item() if isinstance(item, np.generic) else item)


def test_an_item_arrives_as_it_is_whichever_layouts_the_channel_has_seen(channels, compiled):
    near, far, _ = channels
    numbers = [True, 1, 1.0, -(2**63), 2**63, np.int32(7), np.float32(0.1), np.bool_(True), float("inf")]
    texts = ["", "é", "a\0b", "\ud800", "=", "]"]
    arrays = [np.array(1), np.ones(1, "i8"), np.ones((1, 1), "i8"), np.ones(1, "u8"), np.ones((0, 2**32), "f2")]
    items = [*texts, *numbers, *arrays, None, {}, {"a": 1}, [], (), ["x"], [["x"]], [None] * 200]
    for item in items + items[::-1]:
        for message in ([item], ("name", item, [item]), item):
            near.send(message)
            assert described(far.receive()) == described(message)


def test_an_operation_that_comes_often_gets_a_fixed_header(monkeypatch):
    monkeypatch.setattr(wire, "_uses", {})
    packer = wire._Packer()
    requests = [[protocol.pull(f"table {count}", np.arange(count), True)] for count in range(2 * wire._OFTEN)]
    batches = [packer.pack(request)[0] for request in requests]
    assert b"__array__" in batches[0]
    assert all(batch[8:].startswith(b"=[[ssE1b]]=") for batch in batches[wire._OFTEN :])
    assert len(packer._writers) == 1


def test_received_arrays_and_sent_buffers_outlast_later_messages(channels, compiled):
    class Late:
        """A transport that sends nothing until all messages are written, and receives a few bytes at a time."""

        def __init__(self):
            self.kept = []

        def sendall(self, data):
            self.kept.append(data)

        def recv_into(self, target):
            return far.socket.recv_into(target[:37])

    near, far, _ = channels
    transport = Late()
    near.use(transport)
    far.use(transport)
    messages = [[number, np.full(number, number)] for number in range(20)]
    for message in messages:
        near.send(message)
    near.socket.sendall(b"".join(transport.kept))
    np.testing.assert_equal([far.receive() for _ in messages], messages)
