"""The few operations that a `Directory` asks of a file system, and the file systems that pyarrow reaches.

Object stores can do all of them. None renames, and none needs a folder to exist, except on a local disk.
"""

import contextlib
import os
import re
from typing import Literal, Protocol

import pyarrow as pa
import pyarrow.fs

Kind = Literal["file", "folder"] | None


class FileSystem(Protocol):
    """A file system. It must pickle for tasks, and its methods raise an OSError or an ArrowException."""

    @property
    def name(self) -> str:
        """What tells it from others: "local" for this machine's own."""

    def kind_of(self, path: str) -> Kind:
        """Return what is at a path, if anything is."""

    def names_in(self, path: str) -> list[str]:
        """Return the names in a folder; none if there is no such folder."""

    def load(self, path: str) -> pa.Buffer:
        """Return a file's content."""

    def store(self, path: str, content: "bytes | pa.Buffer") -> None:
        """Write a file durably. An interruption may leave a piece of it."""

    def delete(self, path: str) -> None:
        """Delete a file, or a folder with all in it, if there is one."""


class ArrowFileSystem:
    """The local file system, or the one of a URI that pyarrow knows.

    Attributes:
        root: The URI's path within it.
    """

    root: str

    def __init__(self, uri: str | None) -> None:
        self._uri = uri
        self.system, self.root = pa.fs.FileSystem.from_uri(uri) if uri else (pa.fs.LocalFileSystem(), "")

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return ArrowFileSystem, (self._uri,)

    @property
    def name(self) -> str:
        """Its name in pyarrow."""
        return str(self.system.type_name)

    def kind_of(self, path: str) -> Kind:
        """Ask in one request."""
        found = self.system.get_file_info(path).type
        if found == pa.fs.FileType.NotFound:
            return None
        return "folder" if found == pa.fs.FileType.Directory else "file"

    def names_in(self, path: str) -> list[str]:
        """List in one request."""
        return [entry.base_name for entry in self.system.get_file_info(pa.fs.FileSelector(path, allow_not_found=True))]

    def load(self, path: str) -> pa.Buffer:
        """Read the whole file."""
        with self.system.open_input_file(path) as file:
            return file.read_buffer()

    def store(self, path: str, content: "bytes | pa.Buffer") -> None:
        """Write the file. On a local disk, make it and its name durable, since an older one may be deleted next."""
        if self.name != "local":
            with self.system.open_output_stream(path, compression=None) as stream:
                stream.write(content)
            return
        with open(path, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):  # Some mounts can't sync a folder.
            descriptor = os.open(os.path.dirname(path), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def delete(self, path: str) -> None:
        """Delete what is there."""
        kind = self.kind_of(path)
        if kind == "folder":
            self.system.delete_dir(path)
        elif kind:
            self.system.delete_file(path)


def scheme_of(path: str) -> str | None:
    """Return a URI's scheme in lower case, also where one slash follows it, as in `hdfs:/x`. A plain path has none."""
    match = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+):/|(file):", path)
    return match and (match[1] or match[2]).lower()
