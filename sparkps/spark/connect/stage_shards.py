"""The shards of a fit under Spark Connect, which live in the tasks of its stage beside the workers."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

from sparkps import errors
from sparkps.errors import LostError, SparkPSError
from sparkps.net.link import Address
from sparkps.net.rendezvous import RendezvousServer
from sparkps.net.server import ShardServer
from sparkps.settings import Settings
from sparkps.spark.connect.meetings import Meeting
from sparkps.store.shard import Shard


class StageShards:
    """One task's shards, and the address of all. For task 0 it is the store's `ShardGroup`.

    Shard s is in task s modulo the number of tasks. All tasks make this object at once, since they exchange their
    ports at the `meeting`. Task 0 also serves the stage's `rendezvous`. A lone task opens no port.
    """

    address: Address
    rendezvous_address: Address  # only where there are several tasks

    def __init__(self, rank: int, tasks: int, count: int, settings: Settings, meeting: Meeting) -> None:
        self.local: Sequence[Shard] = ()
        self.rendezvous: RendezvousServer | None = None
        self._servers: list[ShardServer] = []
        if tasks == 1:
            self._shards = [Shard(index, count, settings) for index in range(count)]
            self.local = self._shards
            self.address = Address((("", 0),) * count, b"", settings)
            return
        own_settings = meeting.settings_for(settings, count)
        self._shards = [Shard(index, count, own_settings) for index in range(rank, count, tasks)]
        try:
            self._serve(meeting, rank, count, settings)
        except BaseException:
            self.close()
            raise

    def restart(self) -> None:
        """Raise a loss, since only the client can start a new stage."""
        raise LostError("a shard was lost")

    def close(self) -> None:
        """Stop this task's shards. In task 0, that ends the other tasks too."""
        if self.rendezvous:
            self.rendezvous.close()
        while self._servers:
            self._servers.pop().close()
        for shard in self._shards:
            shard.close()

    def _serve(self, meeting: Meeting, rank: int, count: int, settings: Settings) -> None:
        """Listen, learn the secret and the other tasks' ports, and start to serve. Every task raises the same error."""
        announcements = meeting.exchange(rank, self._listen(meeting, rank, settings), settings.meeting_timeout)
        for announcement in announcements:
            if "error" in announcement:
                raise errors.rebuild(announcement["error"])

        hosts = [announcement["host"] for announcement in announcements]
        endpoints = []
        for index in range(count):
            number_in_task, task = divmod(index, len(announcements))
            endpoints.append((hosts[task], announcements[task]["ports"][number_in_task]))
        secret = bytes.fromhex(announcements[0]["secret"])
        self.address = Address(tuple(endpoints), secret, settings)
        self.rendezvous_address = Address(((hosts[0], announcements[0]["rendezvous"]),), secret, settings)

        for server in self._servers:
            server.start(secret)
        if self.rendezvous:
            self.rendezvous.start(secret)

    def _listen(self, meeting: Meeting, rank: int, settings: Settings) -> dict[str, Any]:
        """Bind this task's ports, and return what the other tasks must know."""
        announcement: dict[str, Any] = {}
        try:
            for shard in self._shards:
                self._servers.append(ShardServer(shard, None, meeting.interface()))
            announcement["ports"] = [server.port for server in self._servers]
            if rank == 0:
                self.rendezvous = RendezvousServer(settings, None, meeting.interface())
                announcement["rendezvous"] = self.rendezvous.port
                announcement["secret"] = secrets.token_hex(32)  # It is made here, so that no plan in Spark's UI has it.
        except SparkPSError as error:
            return {"error": errors.describe(error)}
        return announcement
