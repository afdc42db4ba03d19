"""A client's link to one shard: a socket, or a direct call when the shard is in the same process."""

import contextlib
import os
import select
import socket
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sparkps import errors
from sparkps.errors import LimitError, SparkPSError, UnreachableError
from sparkps.jit import Array
from sparkps.net import tcp, tls
from sparkps.net.redaction import holds_secret, redact_logs
from sparkps.net.server import LOOPBACK, Service
from sparkps.net.wire import BROKEN, Channel
from sparkps.settings import Settings
from sparkps.store.protocol import Operation

_WATCH_SECONDS = 0.005


@holds_secret
@dataclass(frozen=True)
class Address:
    """All that it takes to reach a store. `table.address` gives it.

    Whoever has an address can read and write every table and run code on the shards, so treat its pickle as a
    password.

    Attributes:
        shards: The host and the port of each shard.
        secret: What a client proves as it connects. It is left out of the `repr`, and redacted in Py4J's
            logs.
        settings: The store's settings.
    """

    shards: tuple[tuple[str, int], ...]
    secret: bytes = field(repr=False)
    settings: Settings

    def __post_init__(self) -> None:
        redact_logs()


class Link:
    """A client's link to one shard. Each `send` is followed by one `receive`."""

    def send(self, operations: Sequence[Operation]) -> None:
        """Send a request."""
        raise NotImplementedError

    def watch(self) -> None:
        """Wait a moment for the answers without sleeping. `receive` must follow."""

    def receive(self, into: Sequence[Array]) -> list[Any] | SparkPSError:
        """Return the answers to the last `send`, or the shard's error. It raises only if the link broke.

        A large array in the answers may be read into an array of `into`.
        """
        raise NotImplementedError

    def interrupt(self) -> None:
        """Break the link from another thread, if a call on it can block."""

    def own_host(self) -> str:
        """Return the address of the interface by which this machine reaches the shard."""
        return LOOPBACK

    def close(self) -> None:
        """End the link. The shard then drops what this client has staged and not committed."""
        raise NotImplementedError

    def traffic(self) -> tuple[int, int]:
        """Return the bytes sent and received."""
        return 0, 0


class DirectLink(Link):
    """A link to a shard in this process, which works on the caller's thread."""

    def __init__(self, shard: Service, client_id: str) -> None:
        self._shard = shard
        self._client_id = client_id
        self._operations: Sequence[Operation] = ()

    def send(self, operations: Sequence[Operation]) -> None:
        """Keep the request for `receive`."""
        self._operations = operations

    def receive(self, into: Sequence[Array]) -> list[Any] | SparkPSError:
        """Have the shard handle the request."""
        operations = self._operations
        self._operations = ()
        try:
            return self._shard.handle(self._client_id, operations)
        except Exception as error:
            return errors.rebuild(errors.describe(error))

    def close(self) -> None:
        """Tell the shard that this client is gone."""
        self._shard.disconnect(self._client_id)


class SocketLink(Link):
    """A link over TCP to shard `index` of a store. It connects and authenticates as it is made."""

    def __init__(self, address: Address, index: int, client_id: str) -> None:
        host, port = address.shards[index]
        settings = address.settings
        self._lease = settings.lease
        self._name = f"shard {index} at {host}:{port}"
        try:
            connection = socket.create_connection((host, port), settings.connect_timeout)
            tcp.hold_lease(connection, settings.lease, sending=True)
            certificate = b""
            if tls.wanted(settings):
                connection, certificate = tls.secure(connection)
            self.channel = Channel(connection, address.secret, None, serving=False, certificate=certificate)
            self._close = weakref.finalize(self, self.channel.close)
            self.channel.send(client_id)
        except LimitError:
            raise LimitError(
                f"{self._name} already has its limit of {settings.max_connections:,} connections; "
                "use fewer workers or handles at once, or raise spark.sparkps.maxConnections"
            ) from None
        except (*BROKEN, UnreachableError) as error:
            raise UnreachableError(
                f"can't connect to {self._name} ({error}). If the store isn't closed, and this handle wasn't "
                "pickled before its shards were replaced, a firewall or the choice of interface is in the way: "
                "check spark.sparkps.host and spark.sparkps.ports"
            ) from None
        # The shard's own deadlines come first, since its errors name the worker that it waited for.
        tcp.limit_waits(connection, max(settings.timeout, settings.meeting_timeout) + settings.connect_timeout)

    def send(self, operations: Sequence[Operation]) -> None:
        """Write the request to the socket."""
        try:
            self.channel.send(operations)
        except BROKEN as error:
            raise self._loss_error(error) from None

    def watch(self) -> None:
        """Poll for the answers for a moment.

        Workers that a shard wakes together are often put on one core, and take turns while another core
        idles. One that only yields keeps its own core, and still lets a shard's thread have it.
        """
        poll = select.poll()
        deadline = time.monotonic() + _WATCH_SECONDS
        poll.register(self.channel.socket, select.POLLIN)
        while not poll.poll(0) and time.monotonic() < deadline:
            os.sched_yield()

    def receive(self, into: Sequence[Array]) -> list[Any] | SparkPSError:
        """Read the reply from the socket."""
        try:
            reply = self.channel.receive(into)
        except BROKEN as error:
            raise self._loss_error(error) from None
        return reply if isinstance(reply, list) else errors.rebuild(reply["error"])

    def own_host(self) -> str:
        """Return the address at this end of the socket."""
        return str(self.channel.socket.getsockname()[0])

    def hand_over(self) -> Channel:
        """Return the channel, for a peer that may leave messages unread for as long as it computes."""
        tcp.hold_lease(self.channel.socket, self._lease, sending=False)
        return self.channel

    def await_close(self) -> None:
        """Block, with no deadline, until the connection ends or `interrupt` is called.

        Only `close` may follow.
        """
        with contextlib.suppress(OSError):
            tcp.limit_waits(self.channel.socket, None)
            while socket.socket.recv(self.channel.socket, 4096):  # beneath any TLS
                pass

    def interrupt(self) -> None:
        """End the connection from any thread, and wake those that are blocked on it.

        `close` must still follow.
        """
        tcp.interrupt(self.channel.socket)

    def close(self) -> None:
        """Close the socket."""
        self._close()

    def traffic(self) -> tuple[int, int]:
        """Return the bytes sent and received."""
        return self.channel.sink.bytes, self.channel.source.bytes

    def _loss_error(self, error: Exception) -> UnreachableError:
        if tcp.lease_ended(error):
            return UnreachableError(
                f"lost the connection to {self._name} ({error}): its machine was silent for spark.sparkps.lease"
            )
        if isinstance(error, TimeoutError | BlockingIOError):
            return UnreachableError(f"{self._name} didn't answer within spark.sparkps.timeout")
        # Under TLS, many Pythons report the kernel's time-out as a plain end of the stream.
        return UnreachableError(
            f"lost the connection to {self._name} ({error}): the store is closed, the shard died, "
            "or the link was down for spark.sparkps.lease"
        )
