"""The `Folder` interface: what saving and loading a model ask of a file system. Object stores can do all of it.

A `Directory` is one, in any file system that its process reaches. The other is `ConnectFolder`, which reaches the files
through a Connect session's readers and tasks.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from sparkps.io.directory import Directory

Result = TypeVar("Result")


class Folder(Protocol):
    """The files under one path. A name is relative to that path, and may have "/" in it. `str` has no credentials."""

    def is_file(self) -> bool:
        """Say whether the path itself is a file."""

    def entries(self, inner: str = "") -> list[str]:
        """Return the sorted names of the files and folders directly in the folder `inner`; none if it is no folder."""

    def entries_including(self, patterns: Sequence[str]) -> list[str]:
        """Return names at the top, with at least the files that match these globs. It needs no right to write."""

    def get(self, name: str) -> bytes:
        """Return a file's content, or raise FileNotFoundError. It needs no right to write."""

    def put(self, name: str, content: bytes) -> None:
        """Write a file under its own name, with any folders above it. An interruption may leave a piece of it."""

    def delete(self, name: str) -> None:
        """Delete a file, or a folder with all in it, if there is one."""

    def run(self, function: Callable[["Folder"], Result]) -> Result:
        """Call a function, which must pickle, with this folder, in a process that reaches its files directly.

        Under Spark Connect, that makes one job of what would be a job for each operation.
        """

    def directory(self) -> Directory:
        """Return the same folder as tasks can reach it too, which only a partitioned model needs."""
