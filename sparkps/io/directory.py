"""The `Folder` that any process reaches by itself: the driver, a task, or a program without Spark."""

import contextlib
import copy
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import pyarrow as pa

from sparkps.errors import ArgumentError, DataError, StorageError
from sparkps.io.credentials import (
    as_given,
    raise_without_context,
    with_escaped_secret,
    without_credentials,
    without_secrets_of,
)
from sparkps.io.file_systems import ArrowFileSystem, FileSystem, Kind, scheme_of

Result = TypeVar("Result")


class Directory:
    """A folder in a file system. `Directory(path)` takes a local path, or a URI for pyarrow.

    Beyond the `Folder` interface, it has what checkpoints and part files need: `write` and `read`, for files with
    checksums. Its pickle has any credentials, since tasks need them. `str` gives the path without them.

    Attributes:
        path: The path or the URI. A relative path is resolved where it is first given.
        system: The file system.
        root: The path within that.
    """

    system: FileSystem

    def __init__(self, path: "str | os.PathLike[str]") -> None:
        require_path(path)
        self.path = as_given(path)
        try:
            if scheme_of(self.path):
                self.path = with_escaped_secret(self.path)
                self.system = ArrowFileSystem(self.path)
                root = self.system.root
            else:
                self.system = ArrowFileSystem(None)
                self.path = root = os.path.abspath(self.path)
        except (OSError, pa.ArrowException) as error:
            raise_without_context(ArgumentError(f"pyarrow can't reach {self}: {self._reason(error)}"))
        self.root = root.rstrip("/")

    @staticmethod
    def on(system: FileSystem, uri: str) -> "Directory":
        """Return the folder at a URI of a file system that takes whole URIs."""
        folder = object.__new__(Directory)
        folder.system = system
        folder.path = folder.root = uri.rstrip("/")
        return folder

    def __str__(self) -> str:
        return without_credentials(self.path)

    def __truediv__(self, name: str) -> "Directory":
        has_options = self.path != self.root and scheme_of(self.path)
        base, mark, options = self.path.partition("?") if has_options else (self.path, "", "")
        inner = copy.copy(self)
        inner.root = f"{self.root}/{name}"
        inner.path = f"{base.rstrip('/')}/{name}{mark}{options}"
        return inner

    # The Folder interface

    def is_file(self) -> bool:
        """Say whether the path itself is a file."""
        return self._kind_of("") == "file"

    def entries(self, inner: str = "") -> list[str]:
        """Return the names in the folder `inner`; none if it is no folder."""
        if self._kind_of(inner) != "folder":
            return []
        return (self / inner if inner else self).names()

    def entries_including(self, patterns: Sequence[str]) -> list[str]:
        """Return all names at the top."""
        return self.entries()

    def get(self, name: str) -> bytes:
        """Return a file's content, or raise FileNotFoundError."""
        if self._kind_of(name) != "file":
            raise FileNotFoundError(name)
        return bytes(self._load(name).to_pybytes())

    def put(self, name: str, content: "bytes | pa.Buffer") -> None:
        """Write a file under its own name, with any folders above it."""
        with self._failing(f"write {name} in"):
            if self.is_local:
                os.makedirs(os.path.dirname(self._path_of(name)), exist_ok=True)
            self.system.store(self._path_of(name), content)

    def delete(self, name: str) -> None:
        """Delete a file, or a folder with all in it, if there is one."""
        with self._failing(f"delete {name} in"):
            self.system.delete(self._path_of(name))

    def run(self, function: Callable[["Directory"], Result]) -> Result:
        """Call a function with this folder, here."""
        return function(self)

    def directory(self) -> "Directory":
        """Return this folder."""
        return self

    # What checkpoints and part files need

    @property
    def is_local(self) -> bool:
        """Whether `root` is a path on this machine."""
        return self.system.name == "local"

    def create(self) -> None:
        """Make the folder, with any above it. Only a local disk needs that."""
        if self.is_local:
            with self._failing("make"):
                os.makedirs(self.root or "/", exist_ok=True)

    def remove(self) -> None:
        """Delete the folder with all in it, if it exists."""
        with self._failing("remove"):
            self.system.delete(self.root)

    def has(self, name: str) -> bool:
        """Say whether there is a file or a folder of this name. The name "" is the folder itself."""
        return self._kind_of(name) is not None

    def names(self) -> list[str]:
        """Return the sorted names at the top, in one request. Unlike `entries`, this may fail if the path is a file."""
        with self._failing("list"):
            return sorted(self.system.names_in(self.root))

    def write(self, name: str, content: "bytes | pa.Buffer") -> str:
        """Write a file in a folder that was created, and return its SHA-256. An interruption may leave a piece."""
        with self._failing(f"write {name} in"):
            self.system.store(self._path_of(name), content)
        return checksum(content)

    def read(self, name: str, sha256: str | None = None) -> pa.Buffer:
        """Return the content of a file that must be there, and must match `sha256` if given; else raise a DataError."""
        if not self.has(name):
            raise DataError(f"{self} is damaged: {name} is missing")
        content = self._load(name)
        if sha256 is not None and checksum(content) != sha256:
            raise DataError(f"{self} is damaged: {name} doesn't match its checksum")
        return content

    def _path_of(self, name: str) -> str:
        return f"{self.root}/{name}".rstrip("/")

    def _kind_of(self, name: str) -> Kind:
        with self._failing("look into"):
            return self.system.kind_of(self._path_of(name))

    def _load(self, name: str) -> pa.Buffer:
        with self._failing(f"read {name} in"):
            return self.system.load(self._path_of(name))

    @contextlib.contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        """Turn the file system's errors into a StorageError that names the action, and holds no credentials."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            raise_without_context(StorageError(f"can't {action} {self}: {self._reason(error)}"))

    def _reason(self, error: Exception) -> str:
        return without_secrets_of(self.path, str(error))


def require_path(path: object) -> None:
    """Refuse anything but a path that isn't empty."""
    if not (isinstance(path, str | os.PathLike) and os.fspath(path)):
        raise ArgumentError(without_credentials(f"a folder must be a path, not {path!r}"))


def checksum(content: "bytes | pa.Buffer") -> str:
    """Return the SHA-256 of some bytes, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()
