"""The rows that a worker gives as its run's output, which it holds until it has finished.

Only the rows of the generation that finishes count, so none appears twice. After a loss, the new workers must therefore
make the rows of their committed steps again. A hash of the rows so far commits with each step that has any, and shows
whether they did.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.inputs import Digest
from sparkps.client.output_batches import batches_in, items_in
from sparkps.client.replay import ReplayError
from sparkps.io.spill import RowMemory, SpillList
from sparkps.jit import Array

MARK = "sparkps: output"  # the name in a worker's state of the last step with rows, and of the hash of all so far
_BUDGET_FRACTION = 0.25  # of `workerMemory`, beyond which the rows spill
_CHAIN = 0x9E3779B97F4A7C15  # Multiplying by it between batches makes their order count.
_ADVICE = (
    "Rows that were yielded before a clock go with the lost workers, and a replay's pulls give the newest tables. "
    "Yield the rows after the last clock; or give store.run a checkpoint_dir, and it starts over by itself"
)


class OutputPlan(NamedTuple):
    """What the workers of a generation are told about their rows."""

    schema: pa.Schema
    digest: Digest
    must_replay: bool = False  # whether some worker had rows in a committed step, so that none may skip its steps
    speculation: bool = False  # whether Spark may copy a task while that still hands over its rows


class OutputRows:
    """One worker's rows. Iterating gives them as record batches, once."""

    def __init__(self, plan: OutputPlan, rank: int, budget: int, may_spill: bool) -> None:
        self._plan = plan
        self._rank = rank
        # The worker's own memory is freed when its function ends, and these rows are read after that.
        memory = RowMemory(int(_BUDGET_FRACTION * budget) if may_spill else budget, may_spill)
        self._held: SpillList[Array] = memory.hold()
        self._digest = 0
        self._mark: list[Any] | None = None
        self._expected: list[Any] | None = None  # until the function has come that far

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for message in self._held.drain():
            yield pa.ipc.read_record_batch(pa.py_buffer(message), self._plan.schema)

    def expect(self, mark: list[Any] | None) -> None:
        """Check the rows against the mark that the worker which this one replaces had committed."""
        self._expected = mark

    def take(self, result: Any, current_step: Callable[[], int]) -> None:
        """Keep a copy of all rows that the function has returned. If it is a generator, this is what runs it."""
        for item in items_in(result):
            for batch in batches_in(item, self._plan.schema):
                self._held.append(np.frombuffer(batch.serialize(), np.uint8))
                if isinstance(result, Iterator):  # Nothing else can call the clock from here on.
                    self._digest = (self._digest * _CHAIN + self._plan.digest(batch, True)) % 2**64
                    self._mark = [current_step(), f"{self._digest:x}"]
        self._compare()
        self._mark = None  # The rows since the last clock may differ in another call, as any result may.

    def end_step(self, step: int) -> dict[str, Any]:
        """Return the worker state that commits with a step. Raise if a replay has given other rows than at first."""
        if self._expected and step >= self._expected[0]:
            self._compare()
        return {MARK: self._mark} if self._mark and self._mark[0] == step else {}

    def _compare(self) -> None:
        expected, self._expected = self._expected, None
        if expected and self._mark != list(expected):
            raise ReplayError(self._rank, expected[0] + 1, "it didn't yield the same rows as before", _ADVICE)
