"""How much memory a shard's tables may take, where `spark.sparkps.maxTableBytes` doesn't say."""

import hashlib
import os
from pathlib import Path, PurePosixPath

_FRACTION = 0.75  # of the memory. The rest is for staged pushes, pulls under way, and the process itself.


def table_limit(on_machine: int, in_container: int, root: Path = Path("/")) -> int:
    """Return the bytes for each shard, where so many shards share this machine and this process's container."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [machine / on_machine, *(limit / in_container for limit in _container_limits(root))]
    return int(_FRACTION * min(limits))


def container_id(root: Path = Path("/")) -> str:
    """Return what tells this process's container from the others of its machine."""
    return hashlib.sha256(_read(root / "proc/self/cgroup").encode()).hexdigest()[:16]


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
