"""The iterations of L-BFGS as rounds of validation.

The validation rows' keys have a route of their own, so that they add nothing to the search's vectors. The shards keep
the best point, and only once its iteration is committed, so that a recovery finds it whole.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sparkps.client.key_route import KEYS, ShardRoute
from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.linear import lbfgs_shards
from sparkps.learn.linear.problem import Problem
from sparkps.learn.linear.validation import Validation
from sparkps.store.collectives import Combiner


class SearchRounds:
    """Measures the points of a search that has begun. Every worker must make the same calls."""

    def __init__(self, worker: Worker, problem: Problem, validation: Validation) -> None:
        self._worker = worker
        self._validation = validation
        self._route = ShardRoute(self._combine, worker.num_shards, validation.keys)
        self._trained = self._route.fetch(_find_keys)[:, 0] > 0
        self._scales = problem.scales(validation.keys, validation.moments())[:, None] if problem.scaled else 1.0

    @property
    def ends_fit(self) -> bool:
        """Whether the search must stop."""
        return self._validation.best.ends_fit

    @property
    def returns_to_best(self) -> bool:
        """Whether the model is that of an earlier point than the current one."""
        return self._validation.keeps_best and not self._validation.best.is_latest

    def measure(self, point: int) -> None:
        """Take one of the shards' two points as the next round."""
        self._validation.add_round(self._route.fetch(_coefficients, point) / self._scales, self._trained)

    def replay(self) -> None:
        """Take a round that earlier workers have committed."""
        self._validation.replay_round()

    def keep_if_best(self, point: int) -> None:
        """Have the shards keep this point, which is the latest round's, if that is the best."""
        if self._validation.best.is_latest:
            self._worker.reduce(lbfgs_shards.KEEP, point)

    def _combine(self, fn: Combiner, parts: Sequence[Any]) -> list[Any]:
        return self._worker.combine(partial(_beside_the_search, fn), parts)


def _beside_the_search(fn: Combiner, memory: Any, parts: list[Any]) -> Any:
    """Run a function of the second route, in a memory of its own. That shows the search's under "search"."""
    own = memory.setdefault("validation", {"search": dict(memory)})
    return fn(own, parts)


def _find_keys(memory: dict[str, Any], argument: None) -> Array:
    """Find the route's keys among those of the search. Return a column that is 1 for those that are there."""
    memory["rows"] = KeyIndex.of(memory["search"][KEYS]).find(memory[KEYS])
    return (memory["rows"] >= 0).astype(np.float32)[:, None]


def _coefficients(memory: dict[str, Any], point: int) -> Array:
    """Return the coefficients of the route's keys at one of the two points, with zeros for those that it lacks."""
    values = lbfgs_shards.coefficients(memory["search"], point)
    return np.pad(values, ((0, 1), (0, 0)))[memory["rows"]]
