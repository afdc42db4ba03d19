"""Running an optimizer on a worker's own copy of a parameter, and saving its state for a recovery."""

from typing import Any

import numpy as np

from sparkps.jit import Array
from sparkps.learn.loop.gradients import Gradient, sum_by_row
from sparkps.store.optim import Optimizer

_MAX_ENTRIES = 1024


class LocalOptimizer:
    """A copy of one parameter with its optimizer's state, which takes the same steps as a table with one writer."""

    def __init__(self, optimizer: Optimizer, weights: Array) -> None:
        """Start from a copy of `weights`, which has the shape (rows, columns)."""
        self.optimizer = optimizer
        self.updates = 0
        rows, columns = weights.shape
        self._cells = np.zeros((rows, 1 + len(optimizer.state), columns), weights.dtype)
        self.weights[:] = weights
        optimizer.init_state(self._cells)
        self._writer_slot = 0
        if optimizer.state_per_writer:  # The writer gets a copy of the last state array.
            self._writer_slot = self._cells.shape[1]
            self._cells = np.concatenate([self._cells, self._cells[:, -1:]], axis=1)

    @property
    def weights(self) -> Array:
        """A view of the weights, with the shape (rows, columns)."""
        return self._cells[:, 0]

    @property
    def state(self) -> Array:
        """A view of the optimizer's state, with the shape (rows, arrays of state, columns)."""
        return self._cells[:, 1:]

    def get_state(self) -> dict[str, Any]:
        """Return the state, without the weights."""
        return {"updates": self.updates, "state": self.state.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take what `get_state` returned."""
        self.updates = state["updates"]
        self.state[:] = state["state"]

    def step(self, gradient: Gradient) -> Array | None:
        """Apply one gradient. Return the rows that may have changed, or None for all."""
        row_count, columns = self.weights.shape
        changed = None
        if gradient.rows is None:
            rows = np.arange(row_count)
            values = gradient.values.reshape(row_count, columns)
        elif self.optimizer.lazy:
            rows, values = sum_by_row([gradient], columns)
            changed = gradient.rows
        else:
            listed, sums = sum_by_row([gradient], columns)
            rows = np.arange(row_count)
            values = np.zeros((row_count, columns))
            values[listed] = sums
        self.updates += 1
        self.optimizer.update_rows(self._cells, rows, values, self.updates, self._writer_slot)
        return changed


class OptimizerLog:
    """A local optimizer's state, as numbered entries of the worker state.

    The first entry has the state of all rows. Later ones have only the rows that a window changed, until together they
    are as large as the first, which is then written anew. So a window costs in proportion to the rows that it touched.
    """

    def __init__(self, local: LocalOptimizer, table_name: str) -> None:
        self._local = local
        self._name = f"optimizer {table_name}"
        self._entries = 0
        self._logged_rows = 0  # in the entries after the first

    def append(self, rows: Array | None) -> dict[str, Any]:
        """Return the worker state to remember after a window that changed these rows, or with None all of them."""
        entries = self._new_entries(rows) if self._local.state.size else {}
        writers = [0] if self._local.optimizer.state_per_writer else []
        counters = {"updates": self._local.updates, "writers": writers}  # as a checkpoint has them for a table
        return {**entries, self._name: [counters, self._entries]}

    def replay(self, committed: dict[str, Any]) -> None:
        """Restore the optimizer from the committed worker state, if that has any entries."""
        if self._name not in committed:
            return
        counters, self._entries = committed[self._name]
        self._local.updates = counters["updates"]
        for index in range(self._entries):
            rows, state = committed[self._entry_name(index)]
            if rows is None:
                self._local.state[:] = state
            else:
                self._local.state[rows] = state
                self._logged_rows += len(rows)

    def _new_entries(self, rows: Array | None) -> dict[str, Any]:
        state = self._local.state
        can_grow = 0 < self._entries < _MAX_ENTRIES
        if rows is not None and can_grow and self._logged_rows + len(rows) <= len(state):
            name = self._entry_name(self._entries)
            self._entries += 1
            self._logged_rows += len(rows)
            return {name: [rows, state[rows]]}
        freed = {self._entry_name(index): None for index in range(1, self._entries)}
        self._entries = 1
        self._logged_rows = 0
        return {**freed, self._entry_name(0): [None, state]}

    def _entry_name(self, index: int) -> str:
        return f"{index} {self._name}"
