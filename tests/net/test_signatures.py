"""Only pickles that the other end of a connection signed are loaded. Every socket here belongs to the test."""

import contextlib

import numpy as np
import pytest

import sparkps as ps
from sparkps.net import wire
from sparkps.net.link import SocketLink
from sparkps.store import protocol
from sparkps.store.functions import pack

LOADED = []


class RecordsLoading:
    """A pickle of this notes that it was loaded, and gives a function for the shards."""

    def __init__(self, size):
        self.padding = "a" * size

    def __reduce__(self):
        return record_loading, (self.padding,)


def record_loading(padding):
    LOADED.append(padding[0])
    return lambda index, partitions: index


@pytest.fixture
def connect():
    """Give a function that returns a new link to a shard."""
    LOADED.clear()
    with ps.ParameterStore() as store, contextlib.ExitStack() as links:
        yield lambda: links.enter_context(contextlib.closing(SocketLink(store._client.address, 0, "test")))


def bytes_of(link, operations):
    """Return what the link would have sent for these operations."""
    pieces = []
    link.channel.sink.sendall = lambda data: pieces.append(bytes(data))
    link.send(operations)
    return b"".join(pieces)


def answer_to(link, data):
    link.channel.socket.sendall(data)
    return link.receive(())


@pytest.mark.parametrize("size", [100, 100_000], ids=["in the first batch", "in its own"])
def test_a_pickle_that_is_altered_or_replayed_is_not_loaded(connect, size):
    visit = [protocol.visit(pack(RecordsLoading(size)))]
    link = connect()
    sound = bytes_of(link, visit)
    assert answer_to(link, sound) == [0]
    altered = connect()
    changed = bytes_of(altered, visit).replace(b"a" * 50, b"b" * 50)
    for target, data in ((link, sound), (connect(), sound), (altered, changed)):
        with pytest.raises(ps.UnreachableError):
            answer_to(target, data)
    assert LOADED == ["a"]


def test_only_bytes_with_a_signature_are_loaded_however_often_their_form_of_message_comes(connect):
    link = connect()
    for _ in range(2 * wire._OFTEN):
        link.send([protocol.visit(np.array(pack(RecordsLoading(1))))])
        assert "without a signature" in str(link.receive(()))
        link.send([protocol.visit(pack(RecordsLoading(1)))])
        assert link.receive(()) == [0]
    assert len(LOADED) == 2 * wire._OFTEN
