"""Checksummed files in a folder that the driver and the shards all reach: a local path, or a URI for pyarrow."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.fs

from sparkps.errors import ArgumentError, DataError, StorageError, require


class Directory:
    """It pickles as its path. A relative one is resolved where it is first given."""

    def __init__(self, path: "str | os.PathLike[str]") -> None:
        require(isinstance(path, str | os.PathLike) and os.fspath(path), f"a folder must be a path, not {path!r}")
        path = os.fspath(path)
        try:
            if "://" in path or path.startswith("file:"):
                self.system, root = pa.fs.FileSystem.from_uri(path)
            else:
                self.system = pa.fs.LocalFileSystem()
                path = root = os.path.abspath(path)
        except (OSError, pa.ArrowException) as error:
            raise ArgumentError(_public(f"pyarrow can't reach {path}: {error}")) from None
        self.path, self.root = path, root.rstrip("/")

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Directory, (self.path,)

    def __str__(self) -> str:
        return _public(self.path)

    def __truediv__(self, name: str) -> "Directory":
        base, mark, options = self.path.partition("?") if "://" in self.path else (self.path, "", "")
        inner = object.__new__(Directory)  # Opening a remote file system again would take a round trip.
        inner.system, inner.root = self.system, f"{self.root}/{name}"
        inner.path = f"{base.rstrip('/')}/{name}{mark}{options}"
        return inner

    def create(self) -> None:
        with self._failing("make"):
            self.system.create_dir(self.root)

    def remove(self) -> None:
        with self._failing("remove"):
            if self.has(""):
                self.system.delete_dir(self.root)

    def has(self, name: str) -> bool:
        with self._failing("look into"):
            return bool(self.system.get_file_info(f"{self.root}/{name}".rstrip("/")).type != pa.fs.FileType.NotFound)

    def names(self) -> list[str]:
        with self._failing("list"):
            found = self.system.get_file_info(pa.fs.FileSelector(self.root, allow_not_found=True))
        return sorted(entry.base_name for entry in found)

    def write(self, name: str, content: "bytes | pa.Buffer") -> str:
        """Write a file that appears whole or not at all. Return its SHA-256."""
        target = f"{self.root}/{name}"
        with self._failing(f"write {name} in"):
            if self.system.type_name == "local":
                with open(target + ".part", "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            else:
                with self.system.open_output_stream(target + ".part") as stream:
                    stream.write(content)
            self.system.move(target + ".part", target)
            if self.system.type_name == "local":  # An older checkpoint may be deleted next.
                with contextlib.suppress(OSError):  # Some mounts can't sync a folder.
                    _sync(os.path.dirname(target))
        return hashlib.sha256(content).hexdigest()

    def read(self, name: str, sha256: str | None = None) -> pa.Buffer:
        if not self.has(name):
            raise DataError(f"{self} is damaged: {name} is missing")
        with self._failing(f"read {name} in"), self.system.open_input_file(f"{self.root}/{name}") as file:
            content = file.read_buffer()
        if sha256 is not None and hashlib.sha256(content).hexdigest() != sha256:
            raise DataError(f"{self} is damaged: {name} doesn't match its checksum")
        return content

    @contextlib.contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"can't {action} {self}: {error}") from None


def to_buffer(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def from_buffer(content: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_file(content).get_batch(0)


def _public(text: str) -> str:
    """Leave out the credentials and options of any URI."""
    return re.sub(r"(://[^?]*)\?\S*", r"\1", re.sub(r"://[^/@]*@", "://", text))


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
