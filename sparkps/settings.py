"""The `spark.sparkps.*` properties. The driver reads them once and hands them to shards and workers."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sparkps.errors import ArgumentError, require

PREFIX = "spark.sparkps."


@dataclass(frozen=True)
class ExecutorMemory:
    """What Spark's own settings say about an executor's memory, in bytes."""

    jvm: int = 0  # its heap, and what Spark takes off the heap
    beside_jvm: int | None = None  # what a cluster manager allows its Python processes
    cores: int | None = None  # None for all of its machine's
    task_cpus: float = 1.0
    encrypts_disk: bool = False  # whether Spark encrypts what it spills
    is_alone: bool = False  # whether it is its machine's only executor, as under a local master


@dataclass(frozen=True)
class Settings:
    """The settings of one store, with their defaults.

    Times are in seconds, and docs/settings.md describes each.
    """

    host: str = ""
    ports: tuple[int, int] = (0, 0)
    connect_timeout: float = 20.0
    meeting_timeout: float = 120.0
    timeout: float = 1800.0
    max_message_bytes: int = 4 << 30
    max_staged_bytes: int = 8 << 30
    progress: bool = True
    lease: float = 30.0
    max_recoveries: int = 8
    checkpoint_interval: float = 10.0
    max_table_bytes: int | None = None  # on each shard; None for its fraction of the memory
    max_model_bytes: int | None = None  # None for what `spark.driver.maxResultSize` allows
    worker_memory: int | None = None  # None for a fraction of what the worker's container leaves it
    max_connections: int = 4096  # to each shard
    tls_certificate: str = ""  # a path; without one, no TLS
    tls_key: str = ""  # a path; without one, the key is in the certificate's file
    encrypted_by: str = ""  # the property by which Spark encrypts its own traffic, so that the store must too
    executor: ExecutorMemory = ExecutorMemory()

    def __post_init__(self) -> None:
        require(self.tls_certificate or not self.tls_key, f"{PREFIX}tlsKey is set, but {PREFIX}tlsCertificate isn't")

    @classmethod
    def parse(cls, properties: Mapping[str, Any]) -> "Settings":
        """Read the settings among `properties`, whose keys are full property names.

        A misspelt one is an error.
        """
        check_names(properties)
        fields = {}
        for name, (field, convert, example) in PROPERTIES.items():
            text = properties.get(PREFIX + name)
            if text is not None:
                try:
                    fields[field] = convert(str(text).strip())
                except (ValueError, KeyError):
                    raise ArgumentError(f"{PREFIX}{name} is {text!r}; write it like {example}") from None
        return cls(**fields)


def check_names(names: Iterable[str]) -> None:
    """Refuse a misspelt setting, since to go on without it could mean to go on without TLS."""
    if messages := misspellings(names):
        raise ArgumentError(" ".join(messages))


def misspellings(names: Iterable[str]) -> list[str]:
    """Return a message for each property that is meant for sparkps, but isn't a setting."""
    known = {name.lower(): PREFIX + name for name in PROPERTIES}
    messages = []
    for name in sorted(set(names) - set(known.values())):
        words = name.lower().split(".")
        # The cutoff takes in "sparksp" and "sparkp", but neither "spark" nor "sparkr".
        prefix = _nearest("sparkps", words[:2], cutoff=0.85)
        if prefix is None:
            continue
        rest = "".join(words[words.index(prefix) + 1 :])
        # Under a similar prefix, a property may be another program's, unless the rest is ours too.
        meant = _nearest(rest, known, cutoff=0.5 if prefix == "sparkps" else 0.85)
        if meant:
            messages.append(f"{name} isn't a setting of sparkps; did you mean {known[meant]}?")
        elif prefix == "sparkps":
            messages.append(f"{name} isn't a setting of sparkps; the settings are {', '.join(PROPERTIES)}.")
    return messages


def _nearest(word: str, candidates: Iterable[str], cutoff: float) -> str | None:
    matches = difflib.get_close_matches(word, candidates, 1, cutoff)
    return matches[0] if matches else None


def _quantity(text: str, units: Mapping[str, float]) -> float:
    """Read a number above zero, with one of the units after it."""
    match = re.fullmatch(r"([\d.]+)\s*([a-z]*)", text.lower())
    if not match or float(match[1]) == 0:
        raise ValueError(text)
    return float(match[1]) * units[match[2]]


def _seconds(text: str) -> float:
    return _quantity(text, {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600})


def _bytes(text: str) -> int:
    units = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
    return int(_quantity(text.lower().removesuffix("b"), units))


def _count(text: str) -> int:
    if not text.isdigit():
        raise ValueError(text)
    return int(text)


def _positive_count(text: str) -> int:
    if not _count(text):
        raise ValueError(text)
    return int(text)


def _flag(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _ports(text: str) -> tuple[int, int]:
    first, _, last = text.partition("-")
    low = int(first)
    high = int(last or first)
    if not 0 <= low <= high < 2**16:
        raise ValueError(text)
    return low, high


# By each property's name after the prefix: its field of `Settings`, the function that reads its text, and an example.
PROPERTIES: dict[str, tuple[str, Callable[[str], Any], str]] = {
    "host": ("host", str, "driver.example.org"),
    "ports": ("ports", _ports, "40000-40100"),
    "connectTimeout": ("connect_timeout", _seconds, "20s"),
    "meetingTimeout": ("meeting_timeout", _seconds, "2min"),
    "timeout": ("timeout", _seconds, "30min"),
    "maxMessageBytes": ("max_message_bytes", _bytes, "4g"),
    "maxStagedBytes": ("max_staged_bytes", _bytes, "8g"),
    "maxTableBytes": ("max_table_bytes", _bytes, "16g"),
    "maxModelBytes": ("max_model_bytes", _bytes, "1g"),
    "workerMemory": ("worker_memory", _bytes, "2g"),
    "maxConnections": ("max_connections", _positive_count, "4096"),
    "tlsCertificate": ("tls_certificate", str, "/etc/sparkps/certificate.pem"),
    "tlsKey": ("tls_key", str, "/etc/sparkps/key.pem"),
    "lease": ("lease", _seconds, "30s"),
    "maxRecoveries": ("max_recoveries", _count, "3"),
    "checkpointInterval": ("checkpoint_interval", _seconds, "5min"),
    "progress": ("progress", _flag, "true or false"),
}
