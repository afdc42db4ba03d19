"""A model's column that the stages of a pipeline derive from raw ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.learn.data.kinds import VECTOR
from sparkps.learn.data.layout import ColumnKind, ColumnSpec
from sparkps.learn.data.steps import Step, through


class Block(NamedTuple):
    """What one raw column gives: a number, or some consecutive slots of a vector.

    Slots are a numpy or scipy matrix in a batch, and a dict by slot in one row.
    """

    name: str  # of the raw column
    kind: ColumnKind
    steps: tuple[Step, ...] = ()
    slots: int | None = None  # None for a number
    size: int | None = None  # of the raw column's vectors

    def column(self, position: int) -> ColumnSpec:
        """Return the raw column, as a batch has it at this position."""
        return ColumnSpec(self.name, position, self.kind, size=self.size)

    def then(self, step: Step, slots: int | None) -> "Block":
        """Return the block with one more step."""
        return self._replace(steps=(*self.steps, step), slots=slots)


def derive(batch: pa.RecordBatch, blocks: Sequence[Block], first: int, column: ColumnSpec) -> dict[str, pa.Array]:
    """Return a derived column in the layout. The batch has the blocks' raw columns from the position `first` on."""
    from scipy import sparse

    parts = []
    for position, block in enumerate(blocks, first):
        read = VECTOR.to_matrix if block.kind == VECTOR else block.kind.read
        parts.append(through(block.steps, read(batch, block.column(position))))
    if blocks[0].slots is None:
        return column.kind.convert(pa.array(parts[0]), column)
    if any(map(sparse.issparse, parts)):
        return VECTOR.convert_matrix(sparse.hstack(list(map(sparse.csr_matrix, parts))), column)
    return VECTOR.convert_matrix(np.hstack(parts), column)


def derive_one(values: Sequence[Any], blocks: Sequence[Block]) -> Any:
    """Return one row's number or slots, given the raw value for each block."""
    slots = {}
    first = 0
    for value, block in zip(values, blocks, strict=True):
        column = block.column(0)
        value = VECTOR.slots_of_one(value, column) if block.kind == VECTOR else block.kind.read_one(value, column)
        for step in block.steps:
            value = step.one(value)
        if block.slots is None:
            return value
        slots.update({first + slot: number for slot, number in value.items()})
        first += block.slots
    return slots
