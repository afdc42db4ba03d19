"""Server functions: code that runs on each shard's partition of a table, and of other tables of the same shape."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError, SparkPSError
from sparkps.jit import Array
from sparkps.jit.numba_internals import pickle_by_value
from sparkps.store.keyed import KeyedPartition
from sparkps.store.partition import Partition

Function = Callable[..., Any]
_NUMPY = (np.ndarray, np.generic)
_SEQUENCES = (list, tuple)
_PLAIN = (int, float, str, type(None))


class Packed(np.ndarray):
    """The bytes of a pickle that is safe to load: this process made it, or a connection has checked its signature."""


def pack(code: object) -> Array:
    """Pickle a function or a table's description, for a shard that has proved the store's secret."""
    try:
        return np.frombuffer(pickle_by_value(code), np.uint8).view(Packed)
    except (pickle.PicklingError, TypeError) as error:
        raise ArgumentError(f"{code!r} can't be sent to the shards: {error}") from error


def unpack(packed: Array) -> Any:
    """Load what `pack` made. Any other bytes are refused, since loading a pickle runs code."""
    if type(packed) is not Packed:
        raise ArgumentError("a function or a table's description came without a signature, and wasn't loaded")
    return pickle.loads(packed.tobytes())


def evaluate(function: Function, partitions: list[Partition], with_keys: bool) -> Any:
    """Return the answer of a function that only reads."""
    first = partitions[0]
    keys = first.keys
    arguments = [_read_only(_shaped(first, first.weights)), *_operands(partitions, keys)]
    return portable(_call(function, [_read_only(keys), *arguments] if with_keys else arguments))


def updated(
    function: Function, partitions: list[Partition], with_keys: bool, dtype: type | None = None
) -> tuple[Array, Array]:
    """Run a function that writes, on a copy of the first partition, and return its keys and new values.

    With a `dtype`, the copy has that type.
    """
    target = partitions[0]
    if isinstance(target, KeyedPartition):
        listed = np.sort(np.concatenate([partition.keys for partition in partitions]))
        keys = np.append(listed[:1], listed[1:][listed[1:] != listed[:-1]])  # np.unique is far slower in numpy 2.4.
        values = target.read(keys, create=False)
    else:
        keys = target.keys
        values = target.weights.copy()
    if not len(keys):
        return keys, values
    values = values.astype(dtype or values.dtype, copy=False)
    arguments = [_shaped(target, values), *_operands(partitions, keys)]
    with np.errstate(all="ignore"):
        answer = _call(function, [_read_only(keys), *arguments] if with_keys else arguments)
    if answer is not None and answer is not arguments[0]:
        raise ArgumentError("the function given to update() must change its argument in place, and return nothing")
    return keys, values


def update(function: Function, partitions: list[Partition], with_keys: bool) -> None:
    """Run a function that writes, and put its result in the first partition."""
    keys, values = updated(function, partitions, with_keys)
    target = partitions[0]
    rows = target.locate(keys) if isinstance(target, KeyedPartition) else None
    before = target.begin_write(rows)
    target.weights[slice(None) if rows is None else rows] = values
    target.end_write(rows, before)


def portable(answer: Any, copy: bool = True) -> Any:
    """Return `answer` in the form that it has after crossing a socket.

    Without `copy`, its arrays are shared.
    """
    if isinstance(answer, _NUMPY):
        dtype = answer.dtype
        if dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8:
            if isinstance(answer, np.generic):
                return answer.item()
            if type(answer) is Packed:
                return answer
            return np.array(answer, order="C") if copy else np.asarray(answer)
    elif isinstance(answer, _SEQUENCES):
        return [item if type(item) in _PLAIN else portable(item, copy) for item in answer]
    elif isinstance(answer, dict) and all(isinstance(key, str) and key != "__array__" for key in answer):
        return {key: portable(item, copy) for key, item in answer.items()}
    if isinstance(answer, _PLAIN):
        return answer
    raise ArgumentError(
        f"a {type(answer).__name__} like this can't travel between shards and workers; use numbers, text, "
        "numeric arrays, and lists or text-keyed dicts of those"
    )


def _call(function: Function, arguments: list[Array]) -> Any:
    try:
        return function(*arguments)
    except SparkPSError:
        raise
    except Exception as error:
        raise ArgumentError(f"the server function raised {type(error).__name__}: {error}") from error


def _operands(partitions: list[Partition], keys: Array) -> list[Array]:
    """Return the other tables' rows, lined up with `keys`."""
    operands = []
    for partition in partitions[1:]:
        rows = partition.read(keys, create=False) if isinstance(partition, KeyedPartition) else partition.weights
        operands.append(_read_only(_shaped(partition, rows)))
    return operands


def _shaped(partition: Partition, values: Array) -> Array:
    """Return rows in the shape that users know: without the axis of columns, where a row is one number."""
    return values if partition.spec.row_shape else values[:, 0]


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
