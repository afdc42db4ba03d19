"""Telling runs apart by their data and their code, in ways that are the same in every application."""

from __future__ import annotations

import dis
import functools
import hashlib
import logging
import types
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps import source
from sparkps.client.table import Table
from sparkps.spark.cluster import installed
from sparkps.spark.cluster.packages import diagnosed, guarded
from sparkps.spark.cluster.sessions import Broadcast, is_frame, is_rdd

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_CACHED = type(functools.cache(int))


def of_value(value: object) -> str:
    """Hash a value with the code that it refers to. Pickles won't do: they vary with the process and the path.

    A user's own functions and classes count by their definitions. Installed ones count by their names, and by the
    code and version of their packages. The source of sparkps always counts.
    """
    hasher = _Hasher()
    hasher.take(value)
    hasher.take([source.HASH, installed.describe(hasher.packages)])
    return hasher.hex()


def of_data(value: object) -> str:
    """Hash a value as `of_value` does, but with installed code by name alone, so that it reads no files."""
    hasher = _Hasher()
    hasher.take(value)
    return hasher.hex()


def of_rows(data: Any, by_partition: bool) -> str:
    """Hash the rows in any order; if `by_partition`, with the partition that each is in. For Spark, this runs a job."""
    if is_frame(data):
        from pyspark.sql import functions as F

        partition = F.spark_partition_id() if by_partition else F.lit(0)
        hashes = data.select(row_hash(data).alias("h"), partition.alias("p"))
        totals = hashes.agg(F.count("h"), F.sum(F.xxhash64("h", "p").cast("decimal(38,0)"))).first()
        return of_data([data.dtypes, *totals])
    if is_rdd(data):
        with diagnosed():
            sums = data.mapPartitions(guarded(_sum_of_hashes)).collect()
        return of_data(sums if by_partition else sum(sums))
    return of_data(data)


def _sum_of_hashes(elements: Iterable[Any]) -> list[int]:
    return [sum(int(of_data(element), 16) for element in elements)]


def row_hash(frame: DataFrame) -> Column:
    """Return a column that hashes a whole row. Spark's own hash skips nulls, and refuses maps and variants."""
    from pyspark.sql import functions as F

    from sparkps.spark.data import frame_columns

    parts = []
    for field in frame.schema:
        column = frame_columns.column(field.name)
        kind = field.dataType.simpleString()
        hashable = F.to_json(F.struct(column)) if "map<" in kind or "variant" in kind else column
        parts += [hashable, column.isNull()]
    return F.xxhash64(F.lit(0), *parts)


class _PackageOf(NamedTuple):
    """A part that stands for all the code of a module's package."""

    module: str


class _Hasher:
    """A hash of values and of all that they refer to, which may have cycles."""

    def __init__(self) -> None:
        self.packages: set[str] = set()  # those whose code counts
        self._digest = hashlib.sha256()
        # By id, each object's number and the object, which is held so that no id is used twice.
        self._seen: dict[int, tuple[int, Any]] = {}

    def hex(self) -> str:
        return self._digest.hexdigest()[:32]

    def take(self, value: Any) -> None:
        if isinstance(value, _PackageOf):
            self.packages.add(value.module.partition(".")[0])
            return
        self._digest.update(type(value).__name__.encode())
        if isinstance(value, np.ndarray) and value.dtype.kind != "O":
            self.take((value.dtype.str, value.shape))
            self._digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, bytes | bytearray | pa.Buffer):
            self._digest.update(b"%d:" % len(value))
            self._digest.update(value)
        elif isinstance(value, str | int | float | complex | None):
            self._digest.update(f"{value!r};".encode(errors="backslashreplace"))
        elif isinstance(value, set | frozenset):
            self.take(sorted(map(self._apart, value)))
        elif id(value) in self._seen:
            number, _ = self._seen[id(value)]
            self.take(number)
        else:
            self._seen[id(value)] = len(self._seen), value
            for part in _parts(value):
                self.take(part)
            if isinstance(value, list | tuple | dict):  # Equal ones may or may not be shared.
                del self._seen[id(value)]
            self._digest.update(b")")

    def _apart(self, member: Any) -> str:
        """Return the hash of a set's member alone, since a set's order varies with the process."""
        hasher = _Hasher()
        hasher.take(member)
        self.packages |= hasher.packages
        return hasher.hex()


def _parts(value: Any) -> Iterable[Any]:
    """Return the values that stand for this one in a hash."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, Table):
        return [value.name]
    if isinstance(value, logging.Logger):
        return []
    if isinstance(value, types.ModuleType):
        return [value.__name__, _PackageOf(value.__name__) if installed.holds(value.__name__) else None]
    if isinstance(value, types.BuiltinFunctionType) and value.__module__:  # compiled, in an extension
        return [value.__module__, value.__qualname__, _PackageOf(value.__module__)]
    if isinstance(value, _CACHED):
        return [value.__wrapped__]
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, types.FunctionType | type):
        return _parts_of_code(value)
    return _parts_of_object(value)


def _parts_of_code(code: types.FunctionType | type) -> Iterable[Any]:
    if not installed.holds(code.__module__):
        return _class_definition(code) if isinstance(code, type) else _function_definition(code)
    captured = None
    if isinstance(code, types.FunctionType) and "<locals>" in code.__qualname__:  # A call made it from its arguments.
        captured = _captured(code)
    return [code.__module__, code.__qualname__, _PackageOf(code.__module__), captured]


def _parts_of_object(value: Any) -> Iterable[Any]:
    """Return what the object's pickle would hold, but for the kinds whose pickles vary from run to run."""
    package = type(value).__module__.partition(".")[0]
    kind = type(value).__name__
    if isinstance(value, Broadcast) or (package, kind) == ("pyspark", "Broadcast"):
        return [value.value]
    if (package == "pyspark" and "Accumulator" in kind) or (package == "sparkps" and kind in ("Metrics", "Address")):
        return []
    if package == "torch" and hasattr(value, "detach"):  # A tensor pickles with its address.
        return [value.detach().cpu().double().numpy(), value.requires_grad]
    if hasattr(value, "py_func"):  # A numba function pickles with a random id.
        return [value.py_func]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # It can't be copied, like a lock or a store, so it is no part of the work's definition.
        return [getattr(value, name, None) for name in ("__func__", "fget")]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _class_definition(kind: type) -> Iterator[Any]:
    """Yield what makes up a user's own class."""
    yield kind.__bases__
    yield {name: item for name, item in vars(kind).items() if callable(item) or not name.startswith(("__", "_abc"))}


def _function_definition(function: types.FunctionType) -> Iterator[Any]:
    """Yield what makes up a user's own function, with the globals that it names and the packages that it imports."""
    yield function.__code__, _captured(function)
    instructions = list(_instructions(function.__code__))

    def operands(*opcodes: str) -> list[str]:
        return [each.argval for each in instructions if each.opname in opcodes]

    names = sorted(set(operands("LOAD_GLOBAL", "LOAD_NAME")))
    named_globals = {name: function.__globals__[name] for name in names if name in function.__globals__}
    yield named_globals
    yield [_PackageOf(module) for module in operands("IMPORT_NAME")]
    attributes = sorted(set(operands("LOAD_ATTR", "LOAD_METHOD")))
    yield from _read_from_own_modules([*named_globals.values(), *_closure(function)], attributes)


def _read_from_own_modules(values: list[Any], attributes: list[str]) -> Iterator[dict[str, Any]]:
    """Yield these attributes of each of the user's own modules among the values, such as a module of settings."""
    seen: set[str] = set()
    for module in values:  # The list grows, since an attribute may be a module too.
        if not isinstance(module, types.ModuleType) or installed.holds(module.__name__) or module.__name__ in seen:
            continue
        seen.add(module.__name__)
        members = vars(module)
        read = {name: members[name] for name in attributes if name in members and not name.startswith("__")}
        values += read.values()
        yield read


def _captured(function: types.FunctionType) -> list[Any]:
    """Return the values that a function got when it was made."""
    return [function.__defaults__, function.__kwdefaults__, _closure(function)]


def _closure(function: types.FunctionType) -> list[Any]:
    empty = types.CellType()
    return [cell.cell_contents for cell in function.__closure__ or () if cell != empty]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)
