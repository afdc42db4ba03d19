"""A shard behind a TCP port, with a thread for each connection."""

import contextlib
import errno
import functools
import selectors
import socket
import socketserver
import threading
from collections.abc import Sequence
from typing import Any, Protocol

import pyarrow as pa

from sparkps import errors
from sparkps.errors import LimitError, SparkPSError, UnreachableError
from sparkps.net import tls
from sparkps.net.connection_limits import ConnectionLimiter
from sparkps.net.tcp import hold_lease, interrupt
from sparkps.net.wire import BROKEN, Channel
from sparkps.settings import Settings

LOOPBACK = "127.0.0.1"
_IDLE_SECONDS = 1.0  # without a request, after which a large request's memory goes back to the system
_LARGE_REQUEST = 16 << 20  # bytes


class Service(Protocol):
    """What a server passes requests to. A `Shard` is one."""

    @property
    def index(self) -> int:
        """The number in the name of the server's thread."""

    @property
    def settings(self) -> Settings:
        """The settings of the server's ports, limits and TLS."""

    def handle(self, client_id: str, operations: Sequence[Any], /) -> list[Any]:
        """Return the answers to a client's operations. Many threads may call this at once."""

    def disconnect(self, client_id: str, /) -> None:
        """Learn that a client's connection has ended."""

    def close(self) -> None:
        """Release the requests that are waiting, since the server is closing."""


class ShardServer(socketserver.ThreadingTCPServer):
    """A TCP server for a shard, or for another `Service`.

    It binds a port of `spark.sparkps.ports` at once, and serves until `close`. Without a secret, it awaits
    `start`.
    """

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, shard: Service, secret: bytes | None, interface: str = LOOPBACK) -> None:
        self.shard = shard
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._limiter = ConnectionLimiter(shard.settings)
        self._identity = tls.Identity(shard.settings) if tls.wanted(shard.settings) else None
        low, high = shard.settings.ports
        for port in range(low, high + 1):
            try:
                super().__init__((interface, port), socketserver.BaseRequestHandler)
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE or port == high:
                    raise UnreachableError(
                        f"a shard can't listen on {interface}, ports {low} to {high} ({error}); "
                        "check spark.sparkps.ports"
                    ) from error
        self.port: int = self.socket.getsockname()[1]
        self._thread = threading.Thread(target=self.serve_forever, name=f"sparkps-shard-{shard.index}", daemon=True)
        if secret is not None:
            self.start(secret)

    def start(self, secret: bytes) -> None:
        """Begin to serve the clients that prove this secret."""
        self._secret = secret
        self._thread.start()

    def close(self) -> None:
        """Close the shard, end every connection, and wait for their threads."""
        self.shard.close()
        interrupt(self.socket)
        if self._thread.ident:
            self.shutdown()
            self._thread.join()
        self.server_close()
        for connection, thread in list(self._connections.items()):
            interrupt(connection)
            thread.join(self.shard.settings.connect_timeout)

    def get_request(self) -> tuple[socket.socket, Any]:
        """Accept a connection, for `socketserver`."""
        try:
            connection, peer = self.socket.accept()
        except OSError as error:
            # Unauthenticated connections may hold the last of this process's files.
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._limiter.free_one()
            raise
        if self._identity:
            connection = self._identity.wrap(connection)
        return connection, peer

    def service_actions(self) -> None:
        """Drop the connections that haven't authenticated in time.

        `socketserver` calls this between its waits.
        """
        self._limiter.expire()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Start a connection's thread, for `socketserver`."""
        thread = threading.Thread(target=self._serve, args=(request,), name="sparkps-connection", daemon=True)
        self._limiter.enter(request)
        self._connections[request] = thread
        try:
            thread.start()
        except RuntimeError:  # The system has no more threads.
            self._forget(request)
            raise

    def converse(self, channel: Channel, client_id: str) -> None:
        """Answer an authenticated client's requests, in the connection's thread, until the connection ends."""
        while True:
            received = channel.source.bytes
            self._answer(channel, client_id)
            if channel.source.bytes - received > _LARGE_REQUEST:
                _release_when_idle(channel)

    def _serve(self, connection: socket.socket) -> None:
        """Authenticate a connection, and answer its requests until it ends."""
        settings = self.shard.settings
        client_id = None
        certificate = self._identity.certificate if self._identity else b""
        admit = functools.partial(self._limiter.admit, connection)
        try:
            connection.settimeout(settings.connect_timeout)
            hold_lease(connection, settings.lease, sending=False)
            limit = settings.max_message_bytes
            channel = Channel(connection, self._secret, limit, serving=True, certificate=certificate, admit=admit)
            with contextlib.closing(channel):
                client_id = str(channel.receive())
                # A client may idle for as long as it likes; keep-alives find dead ones.
                connection.settimeout(None)
                self.converse(channel, client_id)
        except (*BROKEN, SparkPSError):
            pass  # The peer left or broke the protocol. That ends its connection and nothing else.
        finally:
            connection.close()
            try:
                if client_id is not None:
                    self.shard.disconnect(client_id)
            finally:
                self._forget(connection)

    def _forget(self, connection: socket.socket) -> None:
        self._limiter.leave(connection)
        del self._connections[connection]

    def _answer(self, channel: Channel, client_id: str) -> None:
        """Read one request, and send its answers or its error."""
        try:
            operations = channel.receive()
        except LimitError as error:
            channel.send({"error": errors.describe(error)})
            raise
        try:
            reply: Any = self.shard.handle(client_id, operations)
        except Exception as error:
            reply = {"error": errors.describe(error)}
        try:
            channel.send(reply)
        except LimitError as error:  # Nothing has left yet.
            channel.send({"error": errors.describe(error)})


def _release_when_idle(channel: Channel) -> None:
    """Give freed memory back to the system, unless another request comes soon."""
    with selectors.DefaultSelector() as selector:
        selector.register(channel.socket, selectors.EVENT_READ)
        if not selector.select(_IDLE_SECONDS):
            pa.default_memory_pool().release_unused()
