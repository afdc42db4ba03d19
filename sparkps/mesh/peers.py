"""A worker's connections to its partners.

Partners send to each other at once, and two blocking writes could wait for each other. So no write blocks: what a
socket doesn't take waits in a queue, and leaves while the worker reads.
"""

import os
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from sparkps.client.timings import Timings
from sparkps.errors import UnreachableError
from sparkps.net import tcp
from sparkps.net.wire import BROKEN, Channel

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_AWAKE_SECONDS = 0.005


class Peers:
    """The channels of one worker, by its partners' positions. One thread uses them, and any may `interrupt`.

    A worker that `stays_awake` polls for a moment before it sleeps. Otherwise two workers that wake each other are
    often put on one core.

    Attributes:
        messages: How many have been sent and received.
        is_waiting: Whether the worker is blocked on a partner.
    """

    def __init__(self, channels: Mapping[int, Channel], timings: Timings, stays_awake: bool) -> None:
        self.messages = 0
        self.is_waiting = False
        self._channels = dict(channels)
        self._timings = timings
        self._stays_awake = stays_awake
        self._backlog: set[_Transport] = set()  # those that have bytes to send
        for channel in self._channels.values():
            channel.use(_Transport(channel.socket, self._backlog, self._wait))

    def exchange(self, outgoing: Mapping[int, Any], sources: list[int]) -> list[Any]:
        """Send messages by position, and return one from each of the sources. All have left when this returns."""
        try:
            for position, message in outgoing.items():
                self._channels[position].send(message)
            incoming = [self._channels[position].receive() for position in sources]
            while self._backlog:
                self._wait(None)
        except BROKEN as error:
            raise UnreachableError(f"lost its connection to another worker ({error})") from None
        self.messages += len(outgoing) + len(sources)
        return incoming

    def traffic(self) -> tuple[int, int]:
        """Return the bytes sent and received."""
        channels = self._channels.values()
        return sum(channel.sink.bytes for channel in channels), sum(channel.source.bytes for channel in channels)

    def interrupt(self) -> None:
        """End the connections, and wake the thread that is blocked on them."""
        for channel in self._channels.values():
            tcp.interrupt(channel.socket)

    def _wait(self, readable: socket.socket | None) -> None:
        """Block until this socket has bytes or another takes some, and send those."""
        events = dict.fromkeys((transport.socket for transport in self._backlog), select.POLLOUT)
        if readable:
            events[readable] = events.get(readable, 0) | select.POLLIN
        poll = select.poll()
        for connection, mask in events.items():
            poll.register(connection, mask)
        self.is_waiting = True
        with self._timings.phase("wait"):
            awake_until = time.monotonic() + self._stays_awake * _AWAKE_SECONDS
            while not poll.poll(0 if time.monotonic() < awake_until else None):
                os.sched_yield()
        self.is_waiting = False
        for transport in list(self._backlog):
            transport.flush()


class _Transport:
    """A socket that never blocks, as a channel's `Transport`. It is in `backlog` while it has bytes to send."""

    def __init__(
        self, connection: socket.socket, backlog: set["_Transport"], wait: Callable[[socket.socket], None]
    ) -> None:
        connection.setblocking(False)
        self.socket = connection
        self._backlog = backlog
        self._wait = wait
        self._unsent: deque[bytes | memoryview] = deque()

    def sendall(self, data: bytes | memoryview) -> None:
        self._unsent.append(data)
        if len(self._unsent) == 1:
            self.flush()

    def recv_into(self, target: memoryview) -> int:
        for transport in list(self._backlog):
            transport.flush()
        while True:
            try:
                return self.socket.recv_into(target)
            except _WOULD_BLOCK:
                self._wait(self.socket)

    def flush(self) -> None:
        """Send as much as the socket takes."""
        unsent = self._unsent
        try:
            while unsent:
                count = self.socket.send(unsent[0])
                if count < len(unsent[0]):
                    unsent[0] = memoryview(unsent[0])[count:]
                else:
                    unsent.popleft()
        except _WOULD_BLOCK:
            self._backlog.add(self)
        else:
            self._backlog.discard(self)
