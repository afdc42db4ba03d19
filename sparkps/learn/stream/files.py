"""The files of a stream's checkpoint, which docs/formats.md describes.

Each batch writes a *row file* with some slots of the key table, and then a *head* with all else. The batch counts once
its head is whole, which the head's own checksum shows. A head lists the row files that together have every slot.
"""

import json
import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from sparkps.errors import ArgumentError, DataError, SparkPSError
from sparkps.io import row_files
from sparkps.io.directory import Directory, checksum

VERSION = 1
QUERY = "query"  # the folder of Spark's own checkpoint
_STATE = "state"  # the folder of ours
_OWNER = "owner"
_HEAD = re.compile(r"head-\d{12}")
_ROWS = re.compile(r"rows-\d{12}\.arrow")


class Head(NamedTuple):
    """All of a stream's state that isn't by key."""

    fields: dict[str, Any]  # as JSON
    tables: dict[str, pa.Table]

    @property
    def batch(self) -> int:
        """The id of the last batch that has counted, or -1."""
        return int(self.fields["batch"])


class StreamFiles:
    """A stream's `checkpointDir`. Any number of processes may read it, and the last one to `claim` it may write."""

    def __init__(self, folder: Directory) -> None:
        self.folder = folder
        self._state = folder / _STATE
        self._token = secrets.token_hex(16).encode()

    def claim(self) -> None:
        """Become the folder's one writer. An earlier one fails at its next batch."""
        self._state.create()
        self._state.write(_OWNER, self._token)

    def require_claim(self) -> None:
        """Raise unless this is still the folder's writer."""
        if self._state.read(_OWNER).to_pybytes() != self._token:
            raise SparkPSError(f"another query has started on {self.folder}; give each its own checkpointDir")

    def require_both_halves(self, batch: int) -> None:
        """Refuse a checkpoint from which Spark wouldn't go on with the batch after `batch`, or with that one again."""
        begun, committed = (self._last_in_spark(log) for log in ("offsets", "commits"))
        if batch > begun:
            raise DataError(
                f"the model in {self.folder} has learned batch {batch}, but Spark's part of the checkpoint, in "
                f"{QUERY}/, is missing or older, so rows would count twice. Restore it, or use a new checkpointDir"
            )
        if batch < committed:
            raise DataError(
                f"Spark has finished batch {committed} in {self.folder}, but the model's part of the checkpoint, in "
                f"{_STATE}/, is missing, older or damaged, so rows would be lost. Restore it, or use a new "
                "checkpointDir"
            )

    def read_head(self) -> Head | None:
        """Return the latest whole head, if there is one."""
        for name in sorted(filter(_HEAD.fullmatch, self._state.entries()), reverse=True):
            digest, _, body = self._state.read(name).to_pybytes().partition(b"\n")
            if digest == checksum(body).encode():
                return self._decoded(body)
        return None

    def require_head(self) -> Head:
        """Return the latest whole head, which there must be."""
        head = self.read_head()
        if head is None:
            raise DataError(f"{self.folder} holds no whole state of a stream")
        return head

    def write_head(self, head: Head) -> None:
        """Make a batch count."""
        sink = pa.BufferOutputStream()
        described = {"version": VERSION, "tables": list(head.tables), **head.fields}
        sink.write(json.dumps(described, allow_nan=False).encode() + b"\n")
        for table in head.tables.values():
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
        body = sink.getvalue().to_pybytes()
        self._state.write(_head_name(head.batch), checksum(body).encode() + b"\n" + body)

    def write_rows(self, batch: int, rows: pa.RecordBatch) -> dict[str, Any]:
        """Write a batch's row file, and return its entry for the head's `rowFiles`."""
        name = f"rows-{batch + 1:012}.arrow"
        return {"name": name, "sha256": row_files.write(self._state, name, rows).sha256}

    def read_rows(self, head: Head) -> Iterator[pa.RecordBatch]:
        """Yield the content of a head's row files, the oldest first."""
        return (row_files.read(self._state, file["name"], file["sha256"]) for file in head.fields["rowFiles"])

    def delete_all_but(self, head: Head) -> None:
        """Delete the files that a head has outdated, and any that an interrupted batch has left."""
        kept = {_head_name(head.batch), *(file["name"] for file in head.fields["rowFiles"])}
        for name in self._state.names():  # Heads come first, so none outlasts its row files.
            if name not in kept and (_HEAD.fullmatch(name) or _ROWS.fullmatch(name)):
                self._state.delete(name)

    def _last_in_spark(self, log: str) -> int:
        return max(map(int, filter(str.isdigit, self.folder.entries(f"{QUERY}/{log}"))), default=-1)

    def _decoded(self, body: bytes) -> Head:
        line, _, streams = body.partition(b"\n")
        fields = json.loads(line)
        version = fields.pop("version")
        if version > VERSION:
            raise ArgumentError(f"{self.folder} holds a stream in version {version} of its format; upgrade sparkps")
        source = pa.BufferReader(streams)
        tables = {name: pa.ipc.open_stream(source).read_all() for name in fields.pop("tables")}
        return Head(fields, tables)


def _head_name(batch: int) -> str:
    return f"head-{batch + 1:012}"
