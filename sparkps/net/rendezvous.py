"""A rendezvous: a small key-value server through which the tasks of a stage find each other and pass values.

It is served as a shard is, so its connections have the same authentication, TLS, limits and deadlines, and its values
are signed pickles. A `get` blocks until its keys have values. It also ends when the server closes, or when the
connection is lost. A peer that others wait for calls `set_if_lost`, so that its own loss ends their wait too.
"""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sparkps.errors import ClosedError, SparkPSError
from sparkps.jit import Array
from sparkps.net.link import Address, SocketLink
from sparkps.net.server import ShardServer
from sparkps.net.wire import check_size
from sparkps.settings import Settings
from sparkps.store.functions import pack, unpack


class RendezvousServer:
    """The holder of the values, which its own process reads and writes directly.

    It binds a port at once. Without a secret, it serves only after `start`. It closes when its process exits, at the
    latest.
    """

    def __init__(self, settings: Settings, secret: bytes | None, interface: str) -> None:
        self._values = _Values(settings)
        self._server: ShardServer | None = ShardServer(self._values, secret, interface)
        self.port = self._server.port
        self._closing = threading.Lock()
        self._pid = os.getpid()
        atexit.register(self.close)

    def start(self, secret: bytes) -> None:
        """Serve the clients that know this secret."""
        assert self._server is not None
        self._server.start(secret)

    def set(self, key: str, value: object) -> None:
        """Give a key its value, and wake those who wait for it."""
        self._values.set(key, pack(value))

    def wait(self, keys: Sequence[str], seconds: float) -> bool:
        """Wait up to so long for all the keys to have values, and say whether they do."""
        return self._values.get(keys, seconds) is not None

    def get(self, keys: Sequence[str]) -> list[Any]:
        """Wait for all the keys to have values, and return those."""
        packed = self._values.get(keys, None)
        assert packed is not None
        return [unpack(value) for value in packed]

    @property
    def visitors(self) -> int | None:
        """How many clients have asked something and are still connected, or None if none ever has."""
        return self._values.visitors

    def close(self) -> None:
        """End all waits and all connections. Further calls change nothing."""
        if self._pid != os.getpid():  # A forked child must leave its parent's server alone.
            return
        with self._closing:
            if self._server is not None:
                self._server.close()
                self._server = None
        atexit.unregister(self.close)


class RendezvousClient:
    """A connection to the rendezvous at an address. `name` must differ from those of its other clients."""

    def __init__(self, address: Address, name: str) -> None:
        self._settings = address.settings
        self._link = SocketLink(address, 0, name)

    @property
    def own_host(self) -> str:
        """The address of the interface by which this machine reaches the server."""
        return self._link.own_host()

    def set(self, key: str, value: object) -> None:
        """Give a key its value, and wake those who wait for it."""
        self._ask("set", key, self._packed(value))

    def set_if_lost(self, keys: Sequence[str], value: object) -> None:
        """Have the server give this value to those of the keys that have none when this connection ends."""
        self._ask("set_if_lost", list(keys), self._packed(value))

    def get(self, keys: Sequence[str]) -> list[Any]:
        """Wait for all the keys to have values, and return those."""
        packed = None
        while packed is None:  # The server answers within `timeout` in any case, so a silent one is noticed.
            packed = self._ask("get", list(keys))
        return [unpack(value) for value in packed]

    def count_in(self, wanted: int, seconds: float) -> int:
        """Wait until so many clients are here at once, or for so long after the first. Return how many were.

        The count is taken once, and all who ask get the same.
        """
        return int(self._ask("count_in", wanted, seconds))

    def await_close(self) -> None:
        """Block until the server closes, or the connection is lost. Only `close` may follow."""
        self._link.await_close()

    def close(self) -> None:
        """End the connection."""
        self._link.close()

    def _packed(self, value: object) -> Array:
        packed = pack(value)
        check_size(packed.nbytes, self._settings.max_message_bytes)  # The server would end the connection.
        return packed

    def _ask(self, *operation: Any) -> Any:
        self._link.send([operation])
        reply = self._link.receive(())
        if isinstance(reply, SparkPSError):
            raise reply
        (answer,) = reply
        return answer


class _Values:
    """The pickles by key, as the `Service` of a server. It passes them on without loading them."""

    index = 0

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._packed: dict[str, Array] = {}
        self._if_lost: dict[str, dict[str, Array]] = {}  # by client
        self._changed = threading.Condition()
        self._closed = False
        self._clients: set[str] | None = None
        self._counted: set[str] = set()  # the clients that wait in `count_in`
        self._count: int | None = None

    @property
    def visitors(self) -> int | None:
        return None if self._clients is None else len(self._clients)

    def set(self, key: str, packed: Array) -> None:
        with self._changed:
            self._packed[key] = packed
            self._changed.notify_all()

    def get(self, keys: Sequence[str], seconds: float | None) -> list[Array] | None:
        """Return the keys' pickles, or None if some key still has none after so long."""
        wanted = set(keys)
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._packed.keys() >= wanted, seconds)
            if self._packed.keys() >= wanted:
                return [self._packed[key] for key in keys]
            if self._closed:
                raise ClosedError("the rendezvous is closed")
            return None

    def handle(self, client_id: str, operations: Sequence[Any]) -> list[Any]:
        handlers: dict[str, Callable[..., Any]] = {
            "set": self.set,
            "set_if_lost": partial(self._set_if_lost, client_id),
            "get": lambda keys: self.get(keys, self.settings.timeout),
            "count_in": partial(self._count_in, client_id),
        }
        with self._changed:
            self._clients = self._clients or set()
            self._clients.add(client_id)
        return [handlers[name](*arguments) for name, *arguments in operations]

    def disconnect(self, client_id: str) -> None:
        with self._changed:
            self._counted.discard(client_id)
            if self._clients:
                self._clients.discard(client_id)
            for key, packed in self._if_lost.pop(client_id, {}).items():
                self._packed.setdefault(key, packed)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _count_in(self, client_id: str, wanted: int, seconds: float) -> int:
        with self._changed:
            self._counted.add(client_id)
            self._changed.wait_for(lambda: self._closed or self._count or len(self._counted) >= wanted, seconds)
            self._count = self._count or min(wanted, len(self._counted))
            self._changed.notify_all()
            return self._count

    def _set_if_lost(self, client_id: str, keys: Sequence[str], packed: Array) -> None:
        with self._changed:
            self._if_lost.setdefault(client_id, {}).update(dict.fromkeys(keys, packed))
