"""How much memory a shard's tables and a worker's rows may take, where the settings don't say."""

import hashlib
import os
import resource
import sys
from pathlib import Path, PurePosixPath

from sparkps.settings import Settings

_FRACTION = 0.75  # of the memory. The rest is for staged pushes, pulls under way, and the process itself.
_ROWS_FRACTION = 0.5  # of a worker's memory. The rest is for its shard, its messages and the process itself.
_LEAST_FOR_ROWS = 64 << 20  # Smaller blocks would save little beside the process's own size.


def table_limit(on_machine: int, in_container: int, root: Path = Path("/")) -> int:
    """Return the bytes for each shard, where so many shards share this machine and this process's container."""
    limits = [_machine_bytes() / on_machine, *(limit / in_container for limit in _container_limits(root))]
    return int(_FRACTION * min(limits))


def row_budget(settings: Settings, root: Path = Path("/")) -> int:
    """Return `workerMemory` for a worker in this process.

    By default it is half of what the tightest limit leaves to each of an executor's tasks, beside the JVM.
    """
    executor = settings.executor
    if settings.worker_memory or executor.encrypts_disk:  # Rows must not be spilled unencrypted.
        return settings.worker_memory or sys.maxsize
    machine_cores = os.cpu_count() or 1
    cores = executor.cores or machine_cores
    rooms: list[float] = [limit - executor.jvm for limit in _container_limits(root) if limit < _machine_bytes()]
    if executor.beside_jvm is not None:
        rooms.append(executor.beside_jvm)
    if not rooms:
        share = 1 if executor.is_alone else min(1, cores / machine_cores)
        rooms.append(share * _machine_bytes() - executor.jvm)
    room = min(min(rooms) / max(1, cores // executor.task_cpus), _free_addresses(root))
    return max(_LEAST_FOR_ROWS, int(_ROWS_FRACTION * room))


def container_id(root: Path = Path("/")) -> str:
    """Return what tells this process's container from the others of its machine."""
    return hashlib.sha256(_read(root / "proc/self/cgroup").encode()).hexdigest()[:16]


def _machine_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _free_addresses(root: Path) -> int:
    """Return the bytes that this process may still map. Spark limits them for `spark.executor.pyspark.memory`."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    pages = _read(root / "proc/self/statm").partition(" ")[0]
    return limit - int(pages or 0) * os.sysconf("SC_PAGE_SIZE")


def _container_limits(root: Path) -> list[int]:
    """Return the memory limits of this process's control group and of its ancestors, in version 1 or 2 of cgroups."""
    files = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                files.append(folder / "memory.max")
            elif "memory" in controllers.split(","):
                files.append("memory" / folder / "memory.limit_in_bytes")
    texts = [_read(root / "sys/fs/cgroup" / file) for file in files]
    return [int(text) for text in texts if text.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # A container sees only some of the groups, and macOS has none.
        return ""
