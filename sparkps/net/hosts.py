"""Shards on this machine: as threads of this process, or as processes of their own."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence

from sparkps.net.processes import port_of, report_port, start_server
from sparkps.net.server import ShardServer
from sparkps.net.tls import Identity
from sparkps.settings import Settings
from sparkps.store.shard import Shard

_EXIT_SECONDS = 2.0  # for workers that are threads to reach their next call to the store
_started_by: "weakref.WeakKeyDictionary[Hosts, int]" = weakref.WeakKeyDictionary()  # a process id


class Hosts:
    """Running shards. `local` has those that can be called directly: all of them or none."""

    endpoints: list[tuple[str, int]]
    local: Sequence[Shard] = ()

    def close(self) -> None:
        """Stop the shards. Further calls change nothing."""
        raise NotImplementedError


class _OwnHosts(Hosts):
    """Shards that stop when this process exits, if not before."""

    def __init__(self) -> None:
        self._closing = threading.Lock()
        _started_by[self] = os.getpid()


class ThreadHosts(_OwnHosts):
    """Shards in this process, each behind a server on `interface`.

    `host` is the name by which clients reach them.
    """

    def __init__(self, count: int, secret: bytes, settings: Settings, interface: str, host: str) -> None:
        super().__init__()
        self.local = [Shard(index, count, settings) for index in range(count)]
        self._servers: list[ShardServer] = []
        try:
            for shard in self.local:
                self._servers.append(ShardServer(shard, secret, interface))
        except BaseException:
            self.close()
            raise
        self.endpoints = [(host, server.port) for server in self._servers]

    def close(self) -> None:
        """Stop the servers and their shards."""
        with self._closing:
            while self._servers:
                self._servers.pop().close()


class ProcessHosts(_OwnHosts):
    """Shards in processes of their own.

    Each lives until its standard input closes, so it never outlives this one.
    """

    def __init__(self, count: int, secret: bytes, settings: Settings, interface: str, host: str) -> None:
        super().__init__()
        self.processes: list[subprocess.Popen[bytes]] = []
        if settings.tls_certificate:
            Identity(settings)  # Bad files are refused before any process starts.
        try:
            for index in range(count):
                self.processes.append(start_server(serve, (index, count, settings, secret, interface)))
            self.endpoints = [(host, port_of(process, settings.meeting_timeout)) for process in self.processes]
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Kill the processes."""
        with self._closing:
            while self.processes:
                with self.processes.pop() as process:
                    process.kill()


def _stop_at_exit() -> None:
    """Stop the shards that are still open, and let the threads that use them end.

    A Python that is shutting down ends any daemon thread that asks for the GIL. Where that thread is inside
    Arrow or torch, their C++ destructors then abort the process.
    """
    for hosts, pid in list(_started_by.items()):
        if pid == os.getpid():  # A forked child must leave its parent's shards alone.
            hosts.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for thread in threading.enumerate():
        if thread.name.startswith("sparkps-") and thread.is_alive():
            thread.join(max(0.0, deadline - time.monotonic()))


# Exit handlers run last first, and the first finalizer registers one that closes every link. Closing a link waits for
# any thread that is reading it, so the shards must have stopped by then.
weakref.finalize(_stop_at_exit, int)
atexit.register(_stop_at_exit)


def serve() -> None:
    """Serve one shard until standard input closes. This is the main function of a shard's process."""
    index, count, settings, secret, interface = pickle.load(sys.stdin.buffer)
    report_port(lambda: ShardServer(Shard(index, count, settings), secret, interface).port)
    sys.stdin.buffer.read()
    os._exit(0)  # Nothing is left to save, and connections may still be at work.
