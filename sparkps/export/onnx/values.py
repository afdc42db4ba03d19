"""The forms that strings, times and terms have in a graph. Numbers are doubles, with NaN for a null."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkps.export.onnx.graph import Tensor


class Strings(NamedTuple):
    """Strings, or the integers that stand for them. ONNX has no null, so some values stand for that."""

    tensor: Tensor
    spell: Callable[[str], Any]  # gives the tensor's value for a string
    nulls: tuple[Any, ...]  # Each is a null, unless the model has learned it.

    def codes(self, known: Sequence[str]) -> Tensor:
        """Return each value's place among the `known` strings: their number for any other, and one more for a null."""
        codes = dict.fromkeys(self.nulls, len(known) + 1) | {self.spell(text): code for code, text in enumerate(known)}
        return self.tensor.looked_up(codes, len(known))


class Times(NamedTuple):
    """Clock times."""

    microseconds: Tensor  # 0 for a null
    nulls: Tensor


class Terms(NamedTuple):
    """All rows' terms, end to end. A last one belongs to a spare row after the others, so that no list is empty."""

    rows: Tensor
    names: Strings
    values: Tensor | None = None  # None for ones
    distinct: bool = False  # whether repeats in a row are still to be dropped

    def coded(self, known: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Return each term's row, its place among the `known` ones or else their number, and its value."""
        rows = self.rows
        codes = self.names.codes(known).op("Min", len(known))
        if self.distinct:
            pairs = (rows * (len(known) + 1) + codes).op("Unique")
            rows, codes = pairs / (len(known) + 1), pairs % (len(known) + 1)
        return rows, codes, self.values or rows.graph.op("Expand", 1.0, rows.length())


def row_numbers(count: Tensor) -> Tensor:
    """Return the numbers from 0 up to a `length`."""
    return count.graph.op("Range", 0, count.op("Squeeze"), 1)


def repeated(rows: Tensor, matrix: Tensor) -> Tensor:
    """Return the row of each of a matrix's cells, in one list, given those of its rows."""
    return rows.column().op("Expand", matrix.op("Shape")).flat()


def sums_by_row(rows: Tensor, values: Tensor, count: Tensor, width: int) -> Tensor:
    """Return the sums of a matrix's rows by the `rows` that they belong to, without the spare one after `count`."""
    zeros = rows.graph.op("Expand", 0.0, (count + 1).then([width]))
    # onnxruntime's ScatterND would add in several threads, without a lock.
    sums = zeros.op("ScatterElements", rows.column().op("Expand", values.op("Shape")), values, reduction="add")
    return sums.op("Slice", [0], count)


def as_matrix(terms: Terms, known: Sequence[str], count: Tensor) -> Tensor:
    """Return `count` rows with the value of each of the `known` terms, and 0 where a row lacks one."""
    rows, codes, values = terms.coded(known)
    width = len(known) + 1
    cells = rows.graph.op("Expand", 0.0, (count + 1) * width).op("ScatterElements", rows * width + codes, values)
    return cells.op("Reshape", np.array([-1, width])).op("Slice", [0, 0], count.then([len(known)]))
