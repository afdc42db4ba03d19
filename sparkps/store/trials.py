"""Trying a commit on copies of the rows that it would change, to learn whether its results fit."""

from collections.abc import Sequence

import numpy as np

from sparkps.errors import ArgumentError, DivergedError, SparkPSError
from sparkps.jit import Array
from sparkps.store import checked_arithmetic, functions
from sparkps.store.changes import Change, StagedPush, StagedUpdate
from sparkps.store.keyed import KeyedPartition
from sparkps.store.partition import Partition, RangePartition
from sparkps.store.spec import TableSpec


def needed(changes: Sequence[Change]) -> bool:
    """Say whether the running bounds can't vouch for a commit that is next in its shard's order."""
    careful = False
    for change in changes:  # Every bound is asked, since a high rate may make its table careful here.
        if isinstance(change, StagedUpdate) or change.partition.value_bound.is_careful_at(change.partition.updates + 1):
            careful = True
    return careful


def attempt(changes: Sequence[Change], writer: int) -> dict[Partition, Partition]:
    """Try a commit, and raise if it must be refused. Return a copy of each partition that a function has written."""
    written: dict[Partition, Partition] = {}
    pushes: dict[Partition, list[StagedPush]] = {}
    for change in changes:
        if isinstance(change, StagedPush):
            pushes.setdefault(change.partition, []).append(change)
        else:
            _try_update(change, written)
    for partition, listed in pushes.items():
        if partition in written or partition.value_bound.careful:
            _try_pushes(written.get(partition, partition), listed, writer)
    return written


def not_finite_error(spec: TableSpec) -> SparkPSError:
    """Return the error for pushes that would put NaN or infinity in a table."""
    if spec.optimizer is None:
        return checked_arithmetic.overflow_error(spec.name, spec.dtype)
    name = spec.name.rpartition("/parameter/")[2]  # Users of `ps.train` know a table by its parameter's name.
    return DivergedError(
        f"training diverged: this step would put NaN or infinity in {name!r} or in its optimizer's state; "
        "lower the optimizer's lr, which is an estimator's stepSize"
    )


def _copy_of(partition: Partition, keys: Array | None) -> Partition:
    """Return a copy of the rows with these distinct keys, or of all rows."""
    if isinstance(partition, KeyedPartition):
        return partition.copy_rows(keys)
    assert isinstance(partition, RangePartition)
    copy: Partition
    if keys is None:
        copy = RangePartition(partition.spec, partition.start, partition.stop, partition.weights)
    else:
        copy = KeyedPartition(partition.spec, len(keys))
    copy.restore_counters(partition.counters() | {"unadmitted": 0})
    if keys is None:
        copy.cells[:] = partition.cells
    else:
        copy.cells[copy.locate(keys)] = partition.cells[partition.locate(keys)]
    return copy


def _try_update(update: StagedUpdate, written: dict[Partition, Partition]) -> None:
    """Run a server function on a copy of its partition, which it leaves in `written`. Raise if it doesn't fit."""
    target = update.partitions[0]
    if target not in written:
        written[target] = _copy_of(target, None)
    partitions = [written.get(partition, partition) for partition in update.partitions]
    estimate = _on_doubles(update, partitions) if target.spec.dtype.kind == "i" else None
    functions.update(update.function, partitions, update.with_keys)
    if estimate is not None and _has_wrapped(written[target], *estimate):
        raise checked_arithmetic.overflow_error(target.spec.name, target.spec.dtype)
    if not np.isfinite(written[target].weights).all():
        raise ArgumentError(f"the update would put NaN or infinity in table {target.spec.name!r}")


def _on_doubles(update: StagedUpdate, partitions: list[Partition]) -> tuple[Array, Array] | None:
    """Return the keys and values that the function gives on doubles; None if it needs integers, as for their bits."""
    try:
        return functions.updated(update.function, partitions, update.with_keys, np.float64)
    except SparkPSError:
        return None


def _has_wrapped(partition: Partition, keys: Array, estimate: Array) -> bool:
    """Say whether some result has wrapped around. It then lies the type's whole range, or more, from its estimate."""
    distances = np.abs(estimate - partition.read(keys, create=False))
    return bool((distances > 1.5 * np.iinfo(partition.spec.dtype).max).any())


def _try_pushes(partition: Partition, pushes: list[StagedPush], writer: int) -> None:
    """Apply pushes to a copy of the rows that they change. Raise if the results don't fit."""
    spec = partition.spec
    slices = [push.push_slice for push in pushes]
    listed = [push_slice.keys for push_slice in slices if push_slice.keys is not None]
    changes_all_rows = len(listed) < len(slices) or (spec.optimizer is not None and not spec.optimizer.lazy)
    keys = None if changes_all_rows else np.unique(np.concatenate(listed)).astype(np.int64)
    copy = _copy_of(partition, keys)
    try:
        with np.errstate(all="ignore"):
            copy.commit(slices, writer)
    except SparkPSError:
        raise
    except Exception as error:
        raise ArgumentError(f"the update of table {spec.name!r} raised {type(error).__name__}: {error}") from error
    if not np.isfinite(copy.cells[: copy.size]).all():
        raise not_finite_error(spec)
    if spec.dtype.kind == "i" or any(push.bound.integers for push in pushes):
        _check_sums(partition, copy, pushes)


def _check_sums(partition: Partition, copy: Partition, pushes: list[StagedPush]) -> None:
    """Raise unless integers that are added to a whole number give the exact sum. Their codec loses nothing."""
    spec = partition.spec
    keys = np.sort(copy.keys)
    before = partition.read(keys, create=False)
    high, low = checked_arithmetic.split_high_low(before)
    floats = np.zeros_like(high)  # how many values that weren't given as integers each cell gets
    for push in pushes:
        *positions, values = push.push_slice.payload
        if spec.dtype.kind == "i" or push.bound.integers:
            targets = list(zip((high, low), checked_arithmetic.split_high_low(values), strict=True))
        else:
            targets = [(floats, (values != 0).astype(np.float64))]
        for target, addends in targets:
            _add(push, [*positions, addends], keys, target)
    wrong = ~checked_arithmetic.is_sum(copy.read(keys, create=False), [(high, low)])
    if spec.dtype.kind == "i" and wrong.any():
        raise checked_arithmetic.overflow_error(spec.name, spec.dtype)
    if (wrong & (floats == 0) & (before % 1 == 0)).any():
        raise checked_arithmetic.rounding_error(spec.name, spec.dtype)


def _add(push: StagedPush, payload: list[Array], keys: Array, target: Array) -> None:
    """Add a payload to the rows of the sorted `keys`. A key that isn't among them has yet to be admitted."""
    pushed = push.push_slice.keys
    if pushed is None:
        push.push_slice.codec.add(payload, target, None)
        return
    decoded = np.zeros((len(pushed), target.shape[1]))
    push.push_slice.codec.add(payload, decoded, None)
    known = np.isin(pushed, keys)
    np.add.at(target, np.searchsorted(keys, pushed[known]), decoded[known])
