"""What a generalized linear model records of its training rows, for the fits that continue from it.

Near the model, a move of the coefficients by d and of the intercept by d₀ changes those rows' deviance by about

    weight · u² + dᵀ·scatter·d − 2 · (scores·d + score·u),  where u = d₀ + means·d.

That is exact for least squares. The weight, the means and the scatter are under the rows' working weights. No penalty
is part of it, so a later fit can apply its own to all rows. The scatter is whole for a *block* of keys, and diagonal
for all others.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.io.row_files import as_fixed_lists, as_matrix
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.linear.conditioning import Coordinates

SEEN = "seen"  # the name of its field, and of its table
_BLOCK = "overlaps"  # that of the block's table
_VERSION = 1
BLOCK_KEYS = 1024  # at most, counting the intercept
COUNTS = 5  # of a key: its entries in the solver's rows, and then what `levels.count` gives


def record_bytes(keys: int) -> int:
    """Return the most that the record of so many keys takes."""
    block = min(keys, BLOCK_KEYS)
    return 8 * (keys * (len(ByKeys._fields) + COUNTS) + block * block)


class Totals(NamedTuple):
    """Sums over all rows, with weights in units of `weight_unit`."""

    weight_unit: float
    weight: float
    score: float
    pearson: float  # the squared Pearson residuals
    label_mean: float  # of the working labels
    label_deviation: float
    counts: list[float]
    digest: int = 0  # of the rows, as `LabeledRows` has it


class ByKeys(NamedTuple):
    """An array for each field, with an entry for each key. Values were divided by `magnitudes`, less `centres`."""

    keys: Array
    magnitudes: Array
    centres: Array
    means: Array
    scatters: Array  # the diagonal
    scores: Array  # of the features less their means
    counts: Array  # (keys, COUNTS)


class Seen(NamedTuple):
    """The record. Its keys are in any order."""

    totals: Totals
    by_key: ByKeys
    block: Array  # indices among the keys
    overlaps: Array  # the block's scatter, with zeros on the diagonal

    @property
    def is_finite(self) -> bool:
        """Whether all of it is within a double's range."""
        return all(np.isfinite(values).all() for values in (*self.totals, *self.by_key, self.overlaps))

    def times(self, factor: float, weight_unit: float) -> "Seen":
        """Return the record of rows that count so many times, in another unit of weight."""
        totals = self.totals
        own = self.by_key
        weighted = factor * (totals.weight_unit / weight_unit)
        totals = totals._replace(
            weight_unit=weight_unit,
            weight=weighted * totals.weight,
            score=weighted * totals.score,
            pearson=weighted * totals.pearson,
            counts=[factor * count for count in totals.counts],
        )
        own = own._replace(scatters=weighted * own.scatters, scores=weighted * own.scores, counts=factor * own.counts)
        return Seen(totals, own, self.block, weighted * self.overlaps)

    def at_keys(self, keys: Array) -> "Seen":
        """Return the record for these keys, which include its own. Its rows have had 0 for the others."""
        places = KeyIndex.of(keys).find(self.by_key.keys)
        spread = ByKeys._make([keys, np.ones(len(keys)), *np.zeros((4, len(keys))), np.zeros((len(keys), COUNTS))])
        for whole, own in zip(spread[1:], self.by_key[1:], strict=True):
            whole[places] = own
        return self._replace(by_key=spread, block=places[self.block])

    def in_coordinates(self, coordinates: Coordinates) -> "Seen":
        """Return the record for other magnitudes and centres. Its keys must ascend.

        A missing raw number stands at its centre. So where that moves, it gains a multiple of its "missing" key.
        """
        own = self.by_key
        magnitudes = coordinates.magnitudes.at(own.keys, np.ones(len(own.keys)))
        centres = coordinates.centres.at(own.keys, np.zeros(len(own.keys)))
        ratios = own.magnitudes / magnitudes
        shifts = ratios * own.centres - centres
        means = ratios * own.means + shifts
        scatters = ratios * ratios * own.scatters
        scores = ratios * own.scores
        matrix = self.overlaps * ratios[self.block] * ratios[self.block, None] + np.diag(scatters[self.block])

        width = coordinates.raw_columns
        (missing,) = np.nonzero((own.keys >= width) & (own.keys < 2 * width) & np.isin(own.keys - width, own.keys))
        numbers = own.keys.searchsorted(own.keys[missing] - width)
        means[numbers] -= shifts[numbers] * (own.means + own.centres)[missing]
        scores[numbers] -= shifts[numbers] * scores[missing]
        scatters[numbers] += shifts[numbers] * shifts[numbers] * scatters[missing]
        places = np.full(len(own.keys), -1)
        places[self.block] = np.arange(len(self.block))
        paired = (places[numbers] >= 0) & (places[missing] >= 0)
        for side in (matrix, matrix.T):
            side[places[numbers[paired]]] -= shifts[numbers[paired], None] * side[places[missing[paired]]]
        scatters[numbers[paired]] = np.maximum(matrix.diagonal()[places[numbers[paired]]], 0)
        np.fill_diagonal(matrix, 0)
        moved = ByKeys(own.keys, magnitudes, centres, means, scatters, scores, own.counts)
        return self._replace(by_key=moved, overlaps=matrix)

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the saved field and tables."""
        columns = self.by_key._asdict() | {"counts": as_fixed_lists(self.by_key.counts)}
        rows = pa.array([row[:index] for index, row in enumerate(self.overlaps)], pa.list_(pa.float64()))
        tables = {SEEN: pa.table(columns), _BLOCK: pa.table({"row": self.block, _BLOCK: rows})}
        return {SEEN: {"version": _VERSION, **self.totals._asdict()}}, tables

    @staticmethod
    def from_tables(fields: dict[str, Any], tables: dict[str, pa.Table]) -> "Seen | None":
        """Return what `to_tables` described, or None for a model that has no such record."""
        own = fields.get(SEEN, {})
        if own.get("version") != _VERSION:
            return None
        table = tables[SEEN]
        counts = np.array(as_matrix(table["counts"].combine_chunks()))
        by_key = ByKeys._make([*(np.array(table[name]) for name in ByKeys._fields[:-1]), counts])
        block = np.array(tables[_BLOCK]["row"], np.int64)
        lower = np.zeros((len(block), len(block)))
        lower[np.tril_indices(len(block), -1)] = tables[_BLOCK][_BLOCK].combine_chunks().flatten()
        return Seen(Totals._make(own[name] for name in Totals._fields), by_key, block, lower + lower.T)
