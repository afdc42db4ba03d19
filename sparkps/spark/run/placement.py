"""Where shards live: on the driver, in a barrier stage that holds nothing else, or in the workers.

In the last case the store has one shard on the driver, which lends its tables to each run.
"""

from __future__ import annotations

import contextlib
import logging
import secrets
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from sparkps.errors import DeadlineError, PackageError, ShardLostError, SparkPSError, UnreachableError, require
from sparkps.net.hosts import Hosts, ProcessHosts, ThreadHosts
from sparkps.net.interfaces import own_address
from sparkps.net.link import Address
from sparkps.net.rendezvous import RendezvousClient, RendezvousServer
from sparkps.net.server import LOOPBACK, Service, ShardServer
from sparkps.net.tls import SPARK_ENCRYPTION
from sparkps.settings import PREFIX, Settings, check_names
from sparkps.spark.cluster.failures import NO_ROUTE, first_line, is_loss, message_of
from sparkps.spark.cluster.jobs import SparkJob
from sparkps.spark.cluster.package_reports import reporting
from sparkps.spark.cluster.packages import diagnose
from sparkps.spark.cluster.properties import executor_memory
from sparkps.spark.cluster.sessions import property_names
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.run.neighbors import Neighbors
from sparkps.store.clock import BSP, Consistency
from sparkps.store.shard import Shard

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_log = logging.getLogger("sparkps")
PLACEMENTS = ("auto", "workers", "driver", "barrier")
SLOTS_A_SHARD = 4  # Barrier shards that no one asked for leave three quarters of the slots to workers.
_JOB_CHECK_SECONDS = 0.1  # between two looks at whether the barrier shards' job has failed
_LEAVING_SECONDS = 2.0  # for the barrier shards' tasks to end by themselves, which is quieter than a cancelled job


def settings_of(spark: SparkSession | None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Return the session's `spark.sparkps.*` settings, or the defaults without one. `overrides` has full names."""
    if spark is None:
        return Settings.parse(dict(overrides or {}))
    names = property_names(spark)
    check_names(names)
    properties = {name: spark.conf.get(name) for name in names if name.startswith(PREFIX)}
    settings = Settings.parse({**properties, **(overrides or {})})
    settings = replace(settings, executor=executor_memory(spark))
    for name in SPARK_ENCRYPTION:
        if name in names and str(spark.conf.get(name)).strip().lower() == "true":
            return replace(settings, encrypted_by=name)
    return settings


def check(placement: str) -> None:
    """Refuse an unknown placement."""
    require(placement in PLACEMENTS, f"placement must be one of {', '.join(PLACEMENTS)}, not {placement!r}")


def require_lockstep(consistency: Consistency) -> None:
    """Refuse a consistency mode in which a step isn't a collective of all workers."""
    require(consistency == BSP(), f'placement="workers" needs BSP without backups, not {consistency!r}; leave it out')


def warn_of_unused_shards(shards: int | None, used: int) -> None:
    """Warn if the user has asked for another number of shards than `placement="workers"` uses."""
    if shards not in (None, used):
        warnings.warn(
            f'placement="workers" has a shard in every worker, whatever number is asked for ({shards})', stacklevel=3
        )


def note_missing_routes(spark: SparkSession | None, error: SparkPSError) -> None:
    """Say why "auto" keeps the shards out of the workers, and spare the application's later fits the attempt."""
    _log.warning("sparkps: the shards stay out of the workers, since %s", error)
    if spark is not None:
        Slots.of(spark).lacks_routes = True


def resolve(spark: SparkSession | None, placement: str, shards: int, slots: int | None = None) -> str:
    """Return "driver", "barrier" or "workers" for the placement that the user has asked of a store.

    "auto" is "barrier" where several shards would share the driver's GIL and link, and `slots` are plenty.
    """
    check(placement)
    if placement == "workers":
        return placement
    if spark is None:
        require(placement != "barrier", 'placement="barrier" needs a Spark session')
        return "driver"
    cluster = Slots.of(spark)
    if placement == "auto":
        can_spread = shards > 1 and not cluster.one_machine and not cluster.capacity.elastic
        return "barrier" if can_spread and SLOTS_A_SHARD * shards <= (slots or cluster.ceiling()) else "driver"
    require(
        placement == "driver" or not cluster.capacity.dynamic,
        'placement="barrier" needs spark.dynamicAllocation.enabled=false; or use placement="workers"',
    )
    return placement


def driver_interface(chosen_host: str, sparks_interface: str) -> str:
    """Return where shards on the driver listen: at `spark.sparkps.host` if that is this machine's, or where Spark does.

    Behind a Kubernetes service or a NAT, the announced host isn't this machine's, and leads to Spark's interface.
    """
    chosen = own_address(chosen_host) if chosen_host else None
    return chosen or sparks_interface


def _driver_addresses(spark: SparkSession | None, settings: Settings) -> tuple[str, str]:
    """Return the interface at which a server on the driver listens, and the host by which tasks reach it."""
    if spark is None or Slots.of(spark).one_machine:
        return LOOPBACK, settings.host or LOOPBACK
    conf = spark.sparkContext.getConf()
    host = conf.get("spark.driver.host", "")
    interface = driver_interface(settings.host, conf.get("spark.driver.bindAddress", "") or host)
    return interface, settings.host or host


@contextlib.contextmanager
def serving_on_driver(spark: SparkSession | None, service: Service, secret: bytes) -> Iterator[Address]:
    """Serve on the driver, and yield the address by which tasks reach the service."""
    interface, host = _driver_addresses(spark, service.settings)
    with contextlib.closing(ShardServer(service, secret, interface)) as server:
        yield Address(((host, server.port),), secret, service.settings)


class ShardGroup(Protocol):
    """A store's running shards, as its driver sees them."""

    @property
    def address(self) -> Address:
        """All that it takes to reach them."""

    @property
    def local(self) -> Sequence[Shard]:
        """The shards, if all of them can be called directly. Otherwise none."""

    def restart(self) -> None:
        """Replace all shards by new, empty ones."""

    def close(self) -> None:
        """Stop the shards."""


class Shards:
    """The `ShardGroup` that a driver starts, as threads, processes or a barrier stage, with its task slots."""

    def __init__(
        self, spark: SparkSession | None, placement: str, count: int, processes: bool, settings: Settings
    ) -> None:
        self._spark = spark
        self._count = count
        self._processes = processes
        self._settings = settings
        self._slots = Slots.of(spark) if spark is not None and placement == "barrier" else None
        self._held_slots = self._slots.hold(count) if self._slots else 0
        try:
            self.hosts = self._start()
        except BaseException:
            self._release_slots()
            raise
        if self._slots and self._held_slots and not self._slots.any_left():
            warnings.warn(
                "barrier shards hold every task slot: no Spark job can run until the store closes", stacklevel=3
            )

    @property
    def address(self) -> Address:
        """All that it takes to reach the present shards."""
        return Address(tuple(self.hosts.endpoints), self._secret, self._settings)

    @property
    def local(self) -> Sequence[Shard]:
        """The shards, if they are threads of this process."""
        return self.hosts.local

    def restart(self) -> None:
        """Replace all shards by new, empty ones, in the same slots."""
        self.hosts.close()
        self.hosts = self._start()

    def close(self) -> None:
        """Stop the shards, and give their slots back."""
        try:
            self.hosts.close()
        finally:
            self._release_slots()

    def _start(self) -> Hosts:
        # New shards may have the old ones' ports, so they get a new secret, which keeps the old ones' handles out.
        self._secret = secrets.token_bytes(32)
        if self._spark is not None and self._slots:
            seconds = self._settings.meeting_timeout
            wanted = self._count - self._held_slots  # Spark would refuse the stage, and ask again only much later.
            if (came := self._slots.gather(wanted, seconds)) < wanted:
                raise self._slots.shortage(wanted, came, seconds)
            return BarrierHosts(self._spark, self._count, self._secret, self._settings)
        interface, host = _driver_addresses(self._spark, self._settings)
        kind = ProcessHosts if self._processes else ThreadHosts
        return kind(self._count, self._secret, self._settings, interface, host)

    def _release_slots(self) -> None:
        held, self._held_slots = self._held_slots, 0
        if self._slots:
            self._slots.release(held)


class BarrierHosts(Hosts):
    """Shards in the tasks of a barrier stage.

    Each task announces its shard at a rendezvous on the driver, and serves for as long as its connection there lasts.
    So none outlives the driver.
    """

    def __init__(self, spark: SparkSession, count: int, secret: bytes, settings: Settings) -> None:
        interface, host = _driver_addresses(spark, settings)
        with contextlib.ExitStack() as stack:
            rendezvous = RendezvousServer(settings, secret, interface)
            stack.callback(rendezvous.close)
            address = Address(((host, rendezvous.port),), secret, settings)
            serve = reporting(spark.sparkContext, partial(_serve, address, count))
            stage = spark.sparkContext.parallelize(range(count), count).barrier().mapPartitions(serve)
            job = SparkJob(spark, f"sparkps: {count} shards", lambda: dict(stage.collect()))
            # These run last first: closing the rendezvous ends the tasks, and only those that linger are cancelled.
            stack.callback(job.cancel)
            stack.callback(job.wait, _LEAVING_SECONDS)
            stack.callback(rendezvous.close)
            self.endpoints = _await_endpoints(rendezvous, count, job, settings.meeting_timeout)
            self._cleanup = stack.pop_all()

    def close(self) -> None:
        """End the stage."""
        self._cleanup.close()


def _shard_key(index: int) -> str:
    """Return the key under which a barrier shard announces its host and port, or why it can't listen."""
    return f"shard {index}"


def _await_endpoints(rendezvous: RendezvousServer, count: int, job: SparkJob, seconds: float) -> list[tuple[str, int]]:
    """Return each barrier shard's host and port, or raise why they didn't all start."""
    keys = [_shard_key(index) for index in range(count)]
    deadline = time.monotonic() + seconds
    while not rendezvous.wait(keys, _JOB_CHECK_SECONDS):
        job.wait(0)  # This also finds an executor's report of wrong packages.
        if job.error:
            raise _start_error(job.error)
        if time.monotonic() >= deadline:
            raise DeadlineError(f"the barrier shards got no slots within {seconds:g} s (spark.sparkps.meetingTimeout)")
    announced = rendezvous.get(keys)
    for announcement in announced:
        if isinstance(announcement, SparkPSError):
            raise announcement
    return announced


def _start_error(job_error: BaseException) -> SparkPSError:
    """Return the error to raise for the barrier shards' failed job."""
    if isinstance(job_error, PackageError):
        return job_error
    cause = message_of(job_error)
    kind = ShardLostError if is_loss(cause) and NO_ROUTE not in cause else UnreachableError
    return diagnose(cause) or kind(f"the barrier shards failed to start: {first_line(cause)}")


def _serve(driver: Address, count: int, partition: Iterator[int]) -> list[Any]:
    """Serve one shard, in a task of the barrier stage."""
    (index,) = partition
    key = _shard_key(index)
    with contextlib.closing(RendezvousClient(driver, key)) as rendezvous:
        host = rendezvous.own_host  # The interface that reaches the driver is the one that others can reach.
        settings = Neighbors.of_this_task().with_table_limit(driver.settings, count)
        try:
            server = ShardServer(Shard(index, count, settings), driver.secret, host)
        except SparkPSError as error:
            with contextlib.suppress(UnreachableError):  # The driver closes the rendezvous once it has this.
                rendezvous.set(key, error)
            return []
        with contextlib.closing(server):
            lost = ShardLostError(f"the barrier shards failed to start: shard {index} lost its connection")
            rendezvous.set_if_lost([key], lost)
            with contextlib.suppress(UnreachableError):  # The store may close before the answer arrives.
                rendezvous.set(key, (host, server.port))
            rendezvous.await_close()
    return []
