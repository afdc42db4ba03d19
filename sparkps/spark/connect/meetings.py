"""How the tasks of a stage first find each other, under Spark Connect: through a barrier, or a shared folder.

A task's *announcement* has the ports of its servers. That of task 0 also has the store's "secret".
"""

from __future__ import annotations

import contextlib
import hmac
import json
import secrets
import socket
import time
from functools import cached_property
from typing import Any, Protocol

from sparkps.errors import RendezvousError, SparkPSError
from sparkps.io.directory import Directory
from sparkps.net.interfaces import address_towards
from sparkps.net.server import LOOPBACK
from sparkps.settings import Settings
from sparkps.spark.run.neighbors import Neighbors

Announcement = dict[str, Any]
_POLL_SECONDS = 0.2
_ANNOUNCEMENT = "announcement"  # a file's name, as is the next
_READY = "ready"


class Meeting(Protocol):
    """One task's side of a meeting. It is pickled for the tasks before any of them uses it."""

    def interface(self) -> str:
        """Return where this task's servers listen."""

    def settings_for(self, settings: Settings, shards: int) -> Settings:
        """Return the settings of this task's shards."""

    def exchange(self, rank: int, own: Announcement, seconds: float) -> list[Announcement]:
        """Return the announcements of the tasks that hold shards, each with its "host"."""

    def end(self) -> None:
        """In any task, remove what the meeting has left. No task may still be to come."""


class BarrierMeeting:
    """A meeting in a barrier stage, where Spark passes the announcements on."""

    @cached_property
    def _neighbors(self) -> Neighbors:
        return Neighbors.of_this_task()

    def interface(self) -> str:
        """Return the executor's address."""
        return self._neighbors.interface()

    def settings_for(self, settings: Settings, shards: int) -> Settings:
        """Divide the memory among the shards of each machine."""
        return self._neighbors.with_table_limit(settings, shards)

    def exchange(self, rank: int, own: Announcement, seconds: float) -> list[Announcement]:
        """Return all tasks' announcements."""
        from pyspark import BarrierTaskContext

        hosts = self._neighbors.hosts
        if len(set(hosts)) == 1:
            hosts = [LOOPBACK] * len(hosts)
        texts = BarrierTaskContext.get().allGather(json.dumps(own))
        return [json.loads(text) | {"host": host} for text, host in zip(texts, hosts, strict=True)]

    def end(self) -> None:
        """Do nothing."""


class FolderMeeting:
    """A meeting of ordinary tasks, of which only task 0 has a shard. It leaves its announcement in a folder.

    The store's secret takes both a number from that file and a key from the query, so neither alone lets anyone in.
    If the tasks don't all meet, the announcement outlasts task 0. Late ones then find its port closed, and end at once.
    """

    def __init__(self, base: str, driver_host: str | None) -> None:
        self._path = f"{base}/meeting-{secrets.token_hex(8)}"
        self._driver_host = driver_host
        self._key = secrets.token_bytes(32)

    def interface(self) -> str:
        """Return the address by which this machine reaches Spark's driver, or else that of its own name."""
        return address_towards(self._driver_host) if self._driver_host else socket.gethostbyname(socket.gethostname())

    def settings_for(self, settings: Settings, shards: int) -> Settings:
        """Return the settings as they are."""
        return settings

    def exchange(self, rank: int, own: Announcement, seconds: float) -> list[Announcement]:
        """Return the announcement of task 0."""
        folder = Directory(self._path)
        if rank == 0:
            folder.create()
            folder.write(_ANNOUNCEMENT, json.dumps(own | {"host": self.interface()}).encode())
            folder.write(_READY, b"")
        deadline = time.monotonic() + seconds
        while not folder.has(_READY):
            if time.monotonic() > deadline:
                raise RendezvousError(
                    f"task {rank} found no word of task 0 in {folder} within {seconds:g} s "
                    "(spark.sparkps.meetingTimeout); executors must share that folder, and have a slot for each worker"
                )
            time.sleep(_POLL_SECONDS)
        first = json.loads(folder.read(_ANNOUNCEMENT).to_pybytes())
        if "secret" in first:
            first["secret"] = hmac.new(self._key, first["secret"].encode(), "sha256").hexdigest()
        return [first]

    def end(self) -> None:
        """Remove the folder."""
        with contextlib.suppress(SparkPSError):
            Directory(self._path).remove()
