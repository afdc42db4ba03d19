"""Row files: uncompressed Arrow IPC files of one record batch, each with a SHA-256 that a manifest lists.

Checkpoints and the part files of partitioned models are made of them. Every reader here checks the checksum,
and raises a DataError for a file that is missing or has changed.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from sparkps.errors import DataError
from sparkps.io.directory import Directory, checksum
from sparkps.io.spill import spill_folders
from sparkps.jit import Array


class WrittenFile(NamedTuple):
    """What a manifest needs to know of a new row file."""

    sha256: str
    bytes: int


def write(folder: Directory, name: str, batch: pa.RecordBatch) -> WrittenFile:
    """Write a row file. It counts only once a manifest lists it."""
    content = encode(batch)
    return WrittenFile(folder.write(name, content), content.size)


def encode(batch: pa.RecordBatch) -> pa.Buffer:
    """Return the content of a row file."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def read(folder: Directory, name: str, sha256: str) -> pa.RecordBatch:
    """Return a copy of a file's rows, which is freed with the batch."""
    return _decode(folder.read(name, sha256))


def memory_map(folder: Directory, name: str, sha256: str) -> pa.RecordBatch:
    """Return a file's rows, mapped into memory. A remote file is first copied to a local disk."""
    with _on_local_disk(folder, name, sha256) as path, pa.memory_map(path) as source:
        return _decode(source.read_buffer())


def as_fixed_lists(matrix: Array) -> pa.Array:
    """Return a matrix as a column with a fixed-size list for each row."""
    return pa.FixedSizeListArray.from_arrays(matrix.reshape(-1), matrix.shape[1])


def as_matrix(lists: pa.Array) -> Array:
    """Return a column of fixed-size lists as a matrix, without a copy."""
    return lists.flatten().to_numpy().reshape(len(lists), lists.type.list_size)


def _decode(content: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_file(content).get_batch(0)


@contextlib.contextmanager
def _on_local_disk(folder: Directory, name: str, sha256: str) -> Iterator[str]:
    """Give the local path of a file that matches its checksum. A map of it outlasts the path."""
    if folder.is_local:
        folder.read(name, sha256)  # Checking through the map would keep every page of it resident.
        yield f"{folder.root}/{name}"
        return
    import fcntl

    # A manifest supplies the checksum, so it is hashed again before it becomes part of a path.
    digest = checksum(sha256.encode())[:16]
    copy_name = f"sparkps-{digest}.arrow"
    with _scratch_folder(int(digest, 16)) as path, open(f"{path}/{copy_name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        scratch = Directory(path)
        try:
            scratch.read(copy_name, sha256)
        except DataError:  # There is no copy yet, or its writer was killed.
            scratch.write(copy_name, folder.read(name, sha256))
        yield f"{path}/{copy_name}"


def _scratch_folder(file_hash: int) -> contextlib.AbstractContextManager[str]:
    """Choose the folder for a remote file's local copy.

    An executor's Python processes share its block folders, which go when it does. Any other process gets its
    own.
    """
    shared = [path for path in spill_folders() if "/blockmgr-" in path]
    if shared:
        return contextlib.nullcontext(shared[file_hash % len(shared)])
    return tempfile.TemporaryDirectory()
