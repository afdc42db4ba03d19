"""What all workers of the loop share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sparkps.client.table import Table
from sparkps.learn.loop.best_rows import BestRows
from sparkps.learn.loop.buffers import Buffers
from sparkps.learn.loop.gradients import ParameterSpec
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.trainable import Arrays, LearnerFactory, OptimizerFactory

CONTROL_ROWS = 2
PUSHES, STOP = range(CONTROL_ROWS)  # outside lockstep: the pushes so far, which count epochs; and whether to stop


class EpochReport(NamedTuple):
    """An epoch that has ended, and the model after it."""

    epoch: int  # from 1, with those of a result that training goes on from
    scores: dict[str, float]  # by the names of the history's curves
    parameters: Arrays
    buffers: Arrays


Reporter = Callable[[EpochReport], bool]  # It takes a report to the callbacks, and returns whether to stop.


class WorkersStart(NamedTuple):
    """What the workers take over from a result that training goes on from. The rest of it is in the tables."""

    steps: int = 0
    buffers: Arrays | None = None
    optimizers: list[Any] | None = None  # the state of each worker's optimizer, by rank; or one state for all
    early_stopping: dict[str, Any] | None = None
    own_buffers: Sequence[Arrays] = ()  # by rank, where they are known; `buffers` has their mean


class LoopSetup(NamedTuple):
    """The options, the model's code and the tables."""

    plan: Plan
    new_learner: LearnerFactory
    new_optimizer: OptimizerFactory | None  # if the workers run the model's own optimizer
    validates: bool
    reporter: Reporter | None
    specs: dict[str, ParameterSpec]  # by parameter
    table_names: dict[str, str]  # by parameter
    buffers: Buffers
    best_rows: BestRows
    control: Table  # The driver's handle. Its writes apply at once, so that no step can drop them.
    start: WorkersStart

    @property
    def reviews(self) -> bool:
        """Whether one of the workers looks at the model after each epoch."""
        return self.validates or self.reporter is not None
