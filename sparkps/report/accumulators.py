"""Accumulators with the operations of Spark's AccumulatorV2, in which a retried partition counts once.

A task's additions reach the driver through a PySpark accumulator, as `sparkps.report.accumulator_state`
describes. A worker of a store may run again in another job. Its additions commit with its step or its
partition instead, and the driver hands them to `add_from_workers`.
"""

from __future__ import annotations

import math
import secrets
import weakref
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar

from sparkps.client.attempts import current_worker
from sparkps.errors import ArgumentError, require
from sparkps.report.accumulator_state import AccumulatorState

if TYPE_CHECKING:
    import pyspark

Self = TypeVar("Self", bound="Accumulator")
_REMOTE = "remote-"  # how the key of such an accumulator starts
_states: weakref.WeakValueDictionary[str, AccumulatorState] = weakref.WeakValueDictionary()  # by accumulators' keys


class Accumulator:
    """A value that tasks add to. Tasks may `add`, and the other operations are for the driver.

    Without a SparkContext it lives in this process. If it is `remote`, as under Spark Connect, a store's workers can
    still add to it.
    """

    _zero: type  # Calling it makes an empty value.

    def __init__(self, context: pyspark.SparkContext | None = None, remote: bool = False) -> None:
        self._context = context
        self._remote_key = f"{_REMOTE}{secrets.token_hex(8)}" if remote else None
        self._pickled = False
        self._state = AccumulatorState(self._zero)
        self._handle: pyspark.Accumulator[Any] | None = None  # Its value on the driver is `_state`.
        if context is not None:
            from sparkps.report.accumulator_param import register  # It imports PySpark.

            self._state, self._handle = register(context, self._zero)
        _states[self._key] = self._state

    def __getstate__(self) -> dict[str, Any]:
        if self._remote_key:
            return {"remote key": self._remote_key}
        return {"handle": self._handle} if self._handle else {"value": self._state.total()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._context = None
        self._pickled = True
        self._handle = state.get("handle")
        self._remote_key = state.get("remote key")
        self._state = AccumulatorState(self._zero)
        if "value" in state:
            self._state.reset(state["value"])

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def __copy__(self: Self) -> Self:
        return self.copy()

    def add(self, value: float) -> None:
        """Add a finite number."""
        term = self._term(finite_number(value))
        reaches_driver = self._handle or self._remote_key or not self._pickled
        worker = current_worker(self._pickled) if reaches_driver else None
        if worker:
            worker.add_to_metric(self._key, term)
        elif self._handle:
            self._handle.add(term)
        elif self._pickled and self._remote_key:
            raise ArgumentError(
                "Spark Connect has no accumulators, so only the functions of store.run and ps.train can add to a metric"
            )
        elif self._pickled and in_task():
            raise ArgumentError("a task can't add to a metric that was made without a session; use Metrics(spark)")
        else:
            self._state.add(term)

    def merge(self: Self, other: Self) -> None:
        """Add all that `other` holds."""
        require(type(other) is type(self), f"a {type(self).__name__} can't merge a {type(other).__name__}")
        self._on_driver("merged").add(other.value)

    def reset(self) -> None:
        """Go back to zero, or to an empty list."""
        self._on_driver("reset").reset(self._zero())

    def copy(self: Self) -> Self:
        """Return an accumulator with the same value, which shares nothing with this one."""
        clone = type(self)(self._context, bool(self._remote_key))
        clone.merge(self)
        return clone

    def is_zero(self) -> bool:
        """Say whether the value is zero, or an empty list."""
        return not self.value

    @property
    def value(self) -> Any:
        """All that was added so far."""
        return self._on_driver("read").total()

    @property
    def _key(self) -> str:
        return f"spark-{self._handle.aid}" if self._handle else self._remote_key or f"local-{id(self)}"

    def _term(self, value: float) -> Any:
        """Return what is added to the state for one number."""
        raise NotImplementedError

    def _on_driver(self, verb: str) -> AccumulatorState:
        """Return the state, or refuse a task that asks for it."""
        if self._pickled and (self._handle or self._remote_key):
            raise ArgumentError(f"a metric can be {verb} only on the driver; a task can only add to it")
        return self._state


class SumAccumulator(Accumulator):
    """An accumulator whose value is the sum of what was added."""

    _zero = int

    def _term(self, value: float) -> float:
        return value


class ListAccumulator(Accumulator):
    """An accumulator whose value lists all that was added: stage by stage, and within a stage by partition."""

    _zero = list

    def _term(self, value: float) -> list[float]:
        return [value]


def add_from_workers(run_id: str, added: dict[str, Any]) -> None:
    """Count what one worker has added in a job of this driver.

    A checkpoint may also hold another driver's terms. A remote key is no other driver's, and under Spark Connect only
    a stage that has succeeded hands its terms back, so those of the stages that it resumed count too.
    """
    for name, term in added.items():
        added_in, key = name.split()
        state = _states.get(key)
        if (added_in == run_id or key.startswith(_REMOTE)) and state is not None:
            state.add(term)


def finite_number(value: Any) -> float:
    """Return a finite number as Python's own. numpy's would overflow, or round to float32, as they add up."""
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    require(isinstance(value, Real) and math.isfinite(value), f"a metric takes finite numbers, not {value!r}")
    return int(value) if isinstance(value, Integral) else float(value)


def in_task() -> bool:
    """Say whether this code runs in a Spark task."""
    from pyspark import TaskContext

    return TaskContext.get() is not None
