"""How the tasks of a stage first find each other, under Spark Connect: through a barrier, or at a rendezvous.

A task's *announcement* has the ports of its servers. That of task 0 also has the store's "secret".
"""

from __future__ import annotations

import contextlib
import json
import secrets
import time
from functools import cached_property
from typing import Any, Protocol

from sparkps.errors import LostError, RendezvousError, SparkPSError
from sparkps.net.link import Address
from sparkps.net.rendezvous import RendezvousClient
from sparkps.net.server import LOOPBACK
from sparkps.settings import Settings
from sparkps.spark.run.neighbors import Neighbors

Announcement = dict[str, Any]
NO_RENDEZVOUS = "a task didn't reach the workers' rendezvous"
TOO_FEW = "each needs a task slot"
_COPY_SECONDS = 5.0  # for Spark to kill a speculative copy, once the task that it copies has finished


class Meeting(Protocol):
    """One task's side of a meeting. It is pickled for the tasks before any of them uses it."""

    def interface(self) -> str:
        """Return where this task's servers listen."""

    def settings_for(self, settings: Settings, shards: int) -> Settings:
        """Return the settings of this task's shards."""

    def exchange(self, rank: int, own: Announcement, seconds: float) -> list[Announcement]:
        """Return the announcements of the tasks that hold shards, each with its "host"."""

    def await_first_attempt(self, rank: int) -> None:
        """In a later attempt at a task, return once the first can no longer be running."""

    def leave(self) -> None:
        """Free what this task holds of the meeting, as it ends."""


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

    def await_first_attempt(self, rank: int) -> None:
        """Return at once, since Spark copies no task of a barrier stage."""

    def leave(self) -> None:
        """Do nothing."""


class RendezvousMeeting:
    """A meeting of so many ordinary tasks, at a `rendezvous_process`. The first `holders` of them have shards.

    With `speculation`, a task's second attempt may be a copy of one that is still running.
    """

    def __init__(self, address: Address, tasks: int, holders: int, speculation: bool) -> None:
        self._address = address
        self._tasks = tasks
        self._holders = holders
        self._speculation = speculation

    @cached_property
    def _rendezvous(self) -> RendezvousClient:
        try:
            return RendezvousClient(self._address, secrets.token_hex(8))
        except SparkPSError as error:  # Earlier tasks have met, so its executor may have gone.
            raise LostError(f"{NO_RENDEZVOUS}: {str(error).partition('. If')[0]}") from None

    def interface(self) -> str:
        """Return the address by which this machine reaches the rendezvous."""
        return self._rendezvous.own_host

    def settings_for(self, settings: Settings, shards: int) -> Settings:
        """Return the settings as they are."""
        return settings

    def exchange(self, rank: int, own: Announcement, seconds: float) -> list[Announcement]:
        """Wait until all tasks are there, and return the holders' announcements. Nothing polls."""
        rendezvous = self._rendezvous
        rendezvous.set_if_lost([f"left {rank}"], True)
        if rank < self._holders:
            rendezvous.set(f"announcement {rank}", own | {"host": self.interface()})
        if (came := rendezvous.count_in(self._tasks, seconds)) < self._tasks:
            raise RendezvousError(
                f"only {came} of {self._tasks} workers met within {seconds:g} s (spark.sparkps.meetingTimeout); "
                f"{TOO_FEW}, and other jobs may hold those"
            )
        return rendezvous.get([f"announcement {holder}" for holder in range(self._holders)])

    def await_first_attempt(self, rank: int) -> None:
        """Wait until it has left. A copy that failed meanwhile would count against the stage, and end it."""
        if self._speculation:
            with contextlib.suppress(SparkPSError):
                self._rendezvous.get([f"left {rank}"])
            time.sleep(_COPY_SECONDS)

    def leave(self) -> None:
        """Close this task's connection, if it has made one."""
        if "_rendezvous" in vars(self):
            self._rendezvous.close()
            del self._rendezvous

    def call_off(self) -> None:
        """In any task, have the rendezvous end soon, though the stage's tasks never came."""
        with contextlib.suppress(SparkPSError):
            self._rendezvous.set("called off", True)
        self.leave()
