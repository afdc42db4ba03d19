"""A running bound on a partition's values, by which nearly every push is known to fit without a look at its rows.

The bound starts from the partition's largest values when they were last measured. It allows for every push
that has been staged since, in any order and any grouping into updates. When it nears the limit, the partition
is measured again. If that doesn't help, the table becomes `careful`: `sparkps.store.trials` tries each of its
commits on a copy first.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sparkps.jit import Array
from sparkps.store.init import Initializer
from sparkps.store.optim import PendingUpdates
from sparkps.store.spec import TableSpec

_ROUNDING = 2.0**-21  # the most by which the roundings of one update can enlarge a value, as a fraction of it
_HEAVY = 2.0**-10  # of the limit; hundreds of workers can each have a lighter push staged


@dataclass(slots=True)
class PushBound:
    """The most that one push can do to a partition."""

    mass: float  # the most that it adds to any one cell, or to its gradient
    integers: bool  # whether its values were given as integers, so that sums must stay exact


class ValueBound:
    """One partition's bound.

    Attributes:
        measured: Whether the bound starts from the partition's rows. It vouches for no push until it does.
        doubted: Whether this shard's bound has failed. The table is then made `careful` on all shards.
        careful: Whether each commit is tried on a copy first.
        always_careful: Whether the table has no bound at all. All shards agree, since it depends on the spec
            alone.
    """

    def __init__(self, spec: TableSpec) -> None:
        self._spec = spec
        optimizer = spec.optimizer
        self._scheduled = optimizer is not None and callable(optimizer.lr)
        self._top_rate = optimizer.top_rate() if optimizer else 0.0  # The bound holds for no higher rate.
        if spec.dtype.kind == "i":
            self._limit = self._exact_limit = np.iinfo(spec.dtype).max / 2
        else:
            self._limit = float(np.finfo(spec.dtype).max) / 2
            self._exact_limit = 2.0 ** np.finfo(spec.dtype).nmant
        self._new_rows = _largest_in_new_rows(spec)
        self._largest = self._new_rows  # for the weights, and for each array of state
        self._foreseen = self._new_rows  # what a server function that has passed its trial is about to write
        self._mass = 0.0  # of all the pushes that are allowed for
        self._updates = 0
        self._integers = False  # whether any of them was given as integers
        self._safe_mass = 0.0  # This mass, in this number of updates, is known to fit.
        self._safe_updates = 0
        self.measured = False
        self.doubted = False
        self.always_careful = not self._reach() < math.inf
        self.careful = self.always_careful

    def add(self, push: PushBound) -> bool:
        """Allow for a push, and say whether everything that is allowed for is sure to fit."""
        self._mass += push.mass
        self._updates += 1
        if push.integers and not self._integers:
            self._integers = True
            self._safe_mass = 0.0
            self._safe_updates = 0
        if not self.measured:
            return False
        if self._mass <= self._safe_mass and self._updates <= self._safe_updates:
            return True
        if self._reach(times=2) <= self._current_limit():  # Looking ahead spares most pushes the arithmetic.
            self._safe_mass = 2 * self._mass
            self._safe_updates = 2 * self._updates
            return True
        return self._reach() <= self._current_limit()

    def is_heavy(self, mass: float) -> bool:
        """Say whether a push of integers comes so near the limit that a closer estimate is worth its time."""
        return mass > self._exact_limit * _HEAVY

    def measure(self, cells: Array, staged: Iterable[PushBound]) -> bool:
        """Start again from these rows and these pushes.

        Say whether that leaves the bound far enough below the limit to be worth it.
        """
        self._largest = np.maximum(_largest_by_slot(cells, self._spec.slots), self._foreseen).tolist()
        self._forget_pushes()
        self.measured = True
        for push in staged:
            self.add(push)
        return 2 * self._reach() <= self._current_limit()

    def is_careful_at(self, update: int) -> bool:
        """Say whether the update with this number needs a trial.

        A rate above the bound's makes the table careful.
        """
        optimizer = self._spec.optimizer
        if optimizer and self._scheduled and optimizer.rate_at(update) > self._top_rate:
            self.careful = True
        return self.careful

    def foresee(self, cells: Array | None) -> None:
        """Count these rows in as if they were the partition's, until this is called with None."""
        self._foreseen = self._new_rows
        if cells is not None:
            self._foreseen = np.maximum(_largest_by_slot(cells, self._spec.slots), self._new_rows).tolist()

    def _forget_pushes(self) -> None:
        self._mass = self._safe_mass = 0.0
        self._updates = self._safe_updates = 0
        self._integers = False

    def _current_limit(self) -> float:
        return self._exact_limit if self._integers else self._limit

    def _reach(self, times: int = 1) -> float:
        """Return a bound on all weights and state, after up to `times` the pushes so far.

        NaN counts as no bound.
        """
        optimizer = self._spec.optimizer
        mass = times * self._mass
        updates = times * self._updates
        if optimizer is None:
            reach = self._largest[0] + mass
            # Rounding to nearest never moves a value by more than twice what is added to it.
            return reach + mass if self._spec.dtype.kind == "f" else reach
        gradient = mass * max(1.0, abs(optimizer.rescale_grad))
        reach = optimizer.magnitude_bound(PendingUpdates(self._largest, gradient, updates, self._top_rate))
        return reach * math.exp(min(updates * _ROUNDING, 700))


def _largest_by_slot(cells: Array, slots: int) -> Array:
    """Return the largest magnitude of the weights and of each array of state.

    Writers' copies count with the last.
    """
    by_slot = [cells[:, slot] for slot in range(slots - 1)] + [cells[:, slots - 1 :]]
    lowest = [float(values.min(initial=0)) for values in by_slot]
    highest = [float(values.max(initial=0)) for values in by_slot]
    return np.maximum(np.negative(lowest), highest)


def _largest_in_new_rows(spec: TableSpec) -> list[float]:
    """Return `_largest_by_slot` for the rows that a keyed table may yet make."""
    cells = np.zeros((1, spec.slots, 1))
    if spec.rows is None:
        cells[:, 0] = spec.init.magnitude_bound() if isinstance(spec.init, Initializer) else spec.init
        if spec.optimizer:
            spec.optimizer.init_state(cells)
    return list(_largest_by_slot(cells, spec.slots).tolist())
