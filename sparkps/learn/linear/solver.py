"""The interface that solvers share."""

from typing import Protocol

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.linear.batches import HeldBatch
from sparkps.learn.linear.problem import Problem
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.trained_tables import TrainedTables
from sparkps.learn.linear.validation import Validation


class Solver(Protocol):
    """A way to minimize a problem, on all workers at once."""

    @property
    def exact(self) -> bool:
        """Whether it finds the minimum itself, however the features are scaled."""

    def batch_count(self, rows: int, workers: int) -> int:
        """Return the number of batches that each worker cuts its rows into."""

    def solve(
        self,
        worker: Worker,
        problem: Problem,
        parts: list[HeldBatch],
        initial: LinearScorer | None,
        validation: Validation | None = None,
    ) -> list[float]:
        """Train, and return the history of the loss, which is the same on all workers.

        With `validation`, each entry of the history is a round, and the tables end with the round that it keeps.
        """

    def coefficients(
        self, tables: TrainedTables, problem: Problem, initial: LinearScorer | None
    ) -> tuple[Array, Array]:
        """Return the keys in ascending order, and their rows in the solver's units."""
