"""How workers find each other: each binds a port, announces it through the store, and connects to its partners."""

import contextlib
import hmac
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from sparkps.client.client import Client
from sparkps.errors import LostError, RouteError, SparkPSError
from sparkps.mesh.shard import WorkerShard
from sparkps.mesh.stages import Stage, peers_of, ranks_by_host, stages_of
from sparkps.net.link import Address, SocketLink
from sparkps.net.server import ShardServer
from sparkps.net.wire import Channel
from sparkps.settings import Settings
from sparkps.store.memory_limit import container_id, table_limit

Gather = Callable[[Any], list[Any]]  # It returns every worker's value, by rank.
_PARTNER = "partner "  # and then its position, as a client's id


class Connections(NamedTuple):
    """A worker's place among the others."""

    shard: WorkerShard
    address: Address  # of all shards, by position
    ranks: list[int]  # by position
    stages: list[Stage]
    channels: dict[int, Channel]  # by the partners' positions


class _Announcement(NamedTuple):
    host: str = ""
    port: int = 0
    container: str = ""
    error: str = ""


class _PartnerServer(ShardServer):
    """A shard's server, which leaves the connections of partners to its worker."""

    def __init__(self, shard: WorkerShard, interface: str) -> None:
        super().__init__(shard, None, interface)
        self._channels: dict[int, Channel] = {}
        self._changed = threading.Condition()
        self._is_closed = False

    def channels_of(self, positions: list[int], seconds: float) -> dict[int, Channel]:
        """Return the channels of partners that have connected."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._channels.keys() >= set(positions), seconds):
                raise LostError("a worker's connection to another ended as soon as it was made")
            return {position: self._channels[position] for position in positions}

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        super().close()

    def converse(self, channel: Channel, client_id: str) -> None:
        if not client_id.startswith(_PARTNER):
            super().converse(channel, client_id)
            return
        with self._changed:
            self._channels[int(client_id.removeprefix(_PARTNER))] = channel
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._is_closed)


def connect(
    stack: contextlib.ExitStack,
    store: Client,
    gather: Gather,
    generation: str,
    rank: int,
    size: int,
    any_order: bool,
    seconds: float,
) -> Connections:
    """Connect one of `size` workers, each of which makes this call. If any can't, all raise a `RouteError`.

    With `any_order`, workers on one host become partners. Otherwise a worker's position is its rank. A connection may
    take so many `seconds`, and `stack` is given all that must be closed.
    """
    settings = store.address.settings
    if size == 1:
        shard = stack.enter_context(contextlib.closing(WorkerShard(0, 1, settings)))
        return Connections(shard, Address((("", 0),), b"", settings), [0], stages_of(0, 1), {})
    server = None
    try:
        host = store.own_host()  # The interface that reaches the store is the one that others can reach.
        server = stack.enter_context(contextlib.closing(_PartnerServer(WorkerShard(rank, size, settings), host)))
        own = _Announcement(host, server.port, container_id())
    except SparkPSError as error:
        own = _Announcement(error=str(error))
    announcements = [_Announcement(*fields) for fields in gather(own)]
    _raise_first([announcement.error for announcement in announcements])
    assert server is not None

    ranks = ranks_by_host([each.host for each in announcements]) if any_order else list(range(size))
    position = ranks.index(rank)
    server.shard = shard = WorkerShard(position, size, _with_table_limit(settings, own, announcements))
    secret = hmac.digest(store.address.secret, generation.encode(), "sha256")  # It keeps earlier generations out.
    server.start(secret)
    address = Address(tuple((announcements[each].host, announcements[each].port) for each in ranks), secret, settings)

    stages = stages_of(position, size)
    partners = peers_of(stages, position)
    probed = replace(address, settings=replace(settings, connect_timeout=seconds))
    channels = {}
    failure = ""
    try:
        for partner in (each for each in partners if each > position):
            link = stack.enter_context(contextlib.closing(SocketLink(probed, partner, f"{_PARTNER}{position}")))
            channels[partner] = link.hand_over()
    except SparkPSError as error:
        failure = str(error).partition(". If")[0]
    _raise_first(gather(failure))
    channels |= server.channels_of([each for each in partners if each < position], settings.connect_timeout)
    return Connections(shard, address, ranks, stages, channels)


def _raise_first(failures: list[str]) -> None:
    for rank, failure in enumerate(failures):
        if failure:
            raise RouteError(f"the workers can't all reach each other; worker {rank} reports: {failure}")


def _with_table_limit(settings: Settings, own: _Announcement, announcements: list[_Announcement]) -> Settings:
    """Return the settings with this worker's default for `maxTableBytes`."""
    on_machine = [each for each in announcements if each.host == own.host]
    in_container = sum(each.container == own.container for each in on_machine)
    return replace(settings, max_table_bytes=settings.max_table_bytes or table_limit(len(on_machine), in_container))
