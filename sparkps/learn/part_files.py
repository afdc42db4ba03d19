"""The part files of a partitioned model, one that is too large to collect: writing, listing and copying them.

A key belongs to the shard that `owners` gives it. Each shard's files hold ascending keys, so only one file
can have a given key. `row_source.py` looks rows up in them.
"""

import contextlib
import os
import posixpath
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.errors import DataError, LimitError, SparkPSError
from sparkps.io import row_files
from sparkps.io.directory import Directory, checksum

KEY = "key"  # the column that every part file has
PART_BYTES = 64 << 20
_DATA = "data"  # the folder of the files that a fit writes, within the model's
_MAX_SHARDS = 2**16


class PartFile(NamedTuple):
    """One part file, as the manifest lists it. The fields' names are saved."""

    shard: int
    number: int
    first: int  # key
    last: int
    rows: int
    bytes: int
    sha256: str
    path: str  # within the model's folder


# (a shard's index, its partitions by table, the most rows in a file) -> a batch for each file, with ascending keys
BatchMaker = Callable[[int, dict[str, Any], int], Iterator[pa.RecordBatch]]
# Works like `map` over part files, perhaps in Spark's tasks.
PartMapper = Callable[[Callable[[PartFile], Any], list[PartFile]], Iterable[Any]]


class PartFiles:
    """The part files under a model's `folder`, which `shards` shards wrote. Copies lack the columns `left_out`."""

    def __init__(self, folder: Directory, shards: int, files: list[PartFile], left_out: tuple[str, ...] = ()) -> None:
        self.folder = folder
        self.shards = shards
        self.files = files
        self.left_out = left_out

    @staticmethod
    def write(worker: Worker, folder: Directory, row_bytes: int, make_batches: BatchMaker) -> "PartFiles":
        """Have each shard write the batches that it makes of its partitions. A failure leaves no files."""
        data = folder / _DATA
        rows_a_file = max(1, PART_BYTES // row_bytes)

        def write_files(shard: int, partitions: dict[str, Any]) -> list[PartFile]:
            batches = filter(len, make_batches(shard, partitions, rows_a_file))
            return [_write_file(data, shard, number, batch) for number, batch in enumerate(batches)]

        data.create()
        try:
            written = worker.map_shards(write_files)
        except SparkPSError:
            with contextlib.suppress(SparkPSError):
                data.remove()
            raise
        return PartFiles(folder, len(written), [PartFile(*file) for files in written for file in files])

    def to_json(self) -> dict[str, Any]:
        """Return the `parts` of a model's description."""
        return {"shards": self.shards, "files": [file._asdict() for file in self.files]}

    @staticmethod
    def from_json(fields: dict[str, Any], folder: Directory) -> "PartFiles":
        """Return the files that `to_json` listed, having checked that each is there."""
        parts = PartFiles(folder, fields["shards"], [PartFile(**file) for file in fields["files"]])
        if not (0 < parts.shards <= _MAX_SHARDS and all(0 <= file.shard < parts.shards for file in parts.files)):
            raise ValueError(f"its parts don't belong to {parts.shards} shards")
        parts.check_present()
        return parts

    def check_present(self) -> None:
        """Raise a DataError if a file is missing."""
        inner_folders = {posixpath.dirname(file.path) for file in self.files}
        present = {f"{inner}/{name}" for inner in inner_folders for name in (self.folder / inner).names()}
        for file in self.files:
            if file.path not in present:
                raise DataError(f"{self.folder} is damaged: {file.path} is missing")

    def paths_within(self, folder: Directory) -> list[str]:
        """Return the paths, relative to `folder`, of the files that would be lost with it."""
        if folder.system.name != self.folder.system.name:
            return []
        top = _resolved(folder) + "/"
        paths = (f"{_resolved(self.folder)}/{file.path}" for file in self.files)
        return [path.removeprefix(top) for path in paths if path.startswith(top)]

    def lie_at(self, folder: Directory) -> bool:
        """Say whether `folder` is the one that the files are read from, however its path is spelt."""
        return self.paths_within(folder) == [file.path for file in self.files]

    def refusal(self, purpose: str, advice: str = "") -> LimitError:
        """Return the error for a `purpose` that needs the whole model. Any `advice` ends with "or "."""
        size = sum(file.bytes for file in self.files)
        return LimitError(
            f"{purpose} needs the whole model in memory, and this one's {size:,} bytes stay in part files under "
            f"{self.folder}; {advice}fit it with a greater spark.sparkps.maxModelBytes"
        )

    def read(self, file: PartFile) -> pa.RecordBatch:
        """Return a checked copy of one file's rows, which is freed with the batch."""
        return row_files.read(self.folder, file.path, file.sha256)

    def memory_map(self, file: PartFile) -> pa.RecordBatch:
        """Return one file's rows, checked and mapped into memory."""
        return row_files.memory_map(self.folder, file.path, file.sha256)

    def copy(self, file: PartFile, target: Directory, inner: str, present: Mapping[str, str]) -> PartFile:
        """Copy one file into the folder `inner` of `target`, and return the copy. Two attempts may run at once.

        `present` has the paths of files in `target`, by their checksums. One that is whole serves as the
        copy.
        """
        if file.sha256 in present and not self.left_out:
            with contextlib.suppress(DataError):
                target.read(present[file.sha256], file.sha256)
                return file._replace(path=present[file.sha256])
        path = f"{inner}/part-{file.shard:05}-{file.number:05}-{secrets.token_hex(4)}.arrow"
        if not self.left_out:
            target.put(path, self.folder.read(file.path, file.sha256))
            return file._replace(path=path)
        content = row_files.encode(self.read(file).drop_columns(list(self.left_out)))
        target.put(path, content)
        return file._replace(path=path, bytes=content.size, sha256=checksum(content))


def write_shard(folder: Directory, shard: int, rows: pa.RecordBatch) -> list[PartFile]:
    """Write all rows of one shard, which have ascending keys, under a model's `folder`."""
    data = folder / _DATA
    data.create()
    rows_a_file = max(1, PART_BYTES * len(rows) // max(1, rows.nbytes))
    starts = range(0, len(rows), rows_a_file)
    return [_write_file(data, shard, number, rows.slice(start, rows_a_file)) for number, start in enumerate(starts)]


def _write_file(data: Directory, shard: int, number: int, batch: pa.RecordBatch) -> PartFile:
    name = f"part-{shard:05}-{number:05}.arrow"
    written = row_files.write(data, name, batch)
    keys = batch.column(KEY)
    return PartFile(
        shard=shard,
        number=number,
        first=keys[0].as_py(),
        last=keys[-1].as_py(),
        rows=len(keys),
        bytes=written.bytes,
        sha256=written.sha256,
        path=f"{_DATA}/{name}",
    )


def _resolved(folder: Directory) -> str:
    """Return a folder's path in its file system, with local symbolic links followed."""
    return os.path.realpath(folder.root or "/").rstrip("/") if folder.is_local else folder.root
