"""The contract between a training algorithm and the code that runs it. Estimators and `ps.train` both use it.

A fit calls `Trainer.start` on the driver, runs `Training.work` in every worker, and gives the workers' results to
`Training.collect`. After a lost shard it starts again, on a new store.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from sparkps.client.store import Store
from sparkps.client.worker import Work
from sparkps.learn.model_limit import NO_LIMIT, ModelLimit


class Resources(NamedTuple):
    """What the cluster offers a fit. None of it may change the model, so it is no part of a checkpoint's identity."""

    threads: int = 1  # for each worker
    model_limit: ModelLimit = NO_LIMIT


class Training(NamedTuple):
    """A fit whose tables are declared."""

    work: Work  # what each worker runs; it is pickled for them
    collect: Callable[[list[Any]], Any]  # makes the fit's result from the workers' results, which come in rank order
    any_order: bool = False  # whether the order of the workers changes no sum, so that those on one host may sum first


class Trainer(Protocol):
    """A training algorithm with all its options. It must pickle, and it knows nothing of Spark.

    An estimator's trainer collects a pair: the model that `sparkps.load` would return, and its curves by name.
    """

    def start(self, store: Store, resources: Resources) -> Training:
        """Declare the tables in `store`, and return the rest of the fit."""
