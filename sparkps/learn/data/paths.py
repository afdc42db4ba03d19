"""Matching a name to a column, or to a field of a struct by its dotted path."""

from collections.abc import Iterable, Iterator
from typing import Any


def matching(name: str, names: Iterable[Any]) -> list[Any]:
    """Return the names that match. As in Spark, letter case counts only where it tells two of them apart."""
    names = list(names)
    return [each for each in names if each == name] or [each for each in names if str(each).lower() == name.lower()]


def heads_of(path: str) -> Iterator[tuple[str, str | None]]:
    """Yield each name that a path may start with, the longest first, and the rest of the path. A name may have dots."""
    yield path, None
    end = len(path)
    while (end := path.rfind(".", 0, end)) > 0:
        yield path[:end], path[end + 1 :]
