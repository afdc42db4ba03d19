"""The scorers of linear models and factorization machines. `entries.py` says what their keys are."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparkps.io.row_files import as_fixed_lists
from sparkps.jit import Array, kernel, prefetch
from sparkps.kernels.algebra import product
from sparkps.learn.data.features import Features
from sparkps.learn.data.one_row import RowFeatures
from sparkps.learn.data.reader import read_chunk
from sparkps.learn.data.rows import Rows, key_at, value_at
from sparkps.learn.linear import contributions, scaling
from sparkps.learn.linear.curvature import CURVATURE, Curvature
from sparkps.learn.linear.entries import RowEntries, keyed_rows
from sparkps.learn.linear.names import NO_NAMES, merge_names
from sparkps.learn.linear.scaling import NO_VALUES, ByKey
from sparkps.learn.model import ModelData
from sparkps.learn.part_files import KEY, PartFiles
from sparkps.learn.row_predictions import RowMargins
from sparkps.learn.row_source import Gathered, MemoryRows, PartFileRows, RowSource
from sparkps.learn.scorer import Scorer

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

COEFFICIENT = "coefficient"  # the name of the saved column
_AHEAD = 64  # how many entries early a kernel prefetches


class LinearScorer(Scorer):
    """A linear model: margins = intercepts + Σ value · its key's row of coefficients. An unknown key has zeros.

    `names` has the strings behind hashed keys. Only scoring and saving work on rows that are in part files.
    """

    kind = "linear"
    codes = False  # whether whole numbers have keys of their own
    centres = NO_VALUES  # which are taken from some keys' values first
    baseline = NO_VALUES  # the row from which contributions count, once `centres` are taken from it
    scale = 1.0  # of the errors, which a Huber regression fits; no prediction depends on it
    curvature: Curvature | None = None  # which stands for the rows that it has seen; only a continued fit needs it

    def __init__(self, rows: RowSource, intercepts: Array, names: pa.Table = NO_NAMES) -> None:
        self.rows = rows
        self.intercepts = intercepts
        self.names = names
        self.outputs = len(intercepts)

    @classmethod
    def from_arrays(cls, keys: Array, coefficients: Array, intercepts: Array) -> "LinearScorer":
        """Return a model in memory, with a row of `coefficients` for each of the ascending `keys`."""
        return cls(MemoryRows(keys, coefficients), intercepts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_weights_by_key"}

    @property
    def keys(self) -> Array:
        """All keys, in ascending order."""
        return self._all_rows.keys

    @property
    def coefficients(self) -> Array:
        """A row for each of `keys`."""
        return self._all_rows.values

    @property
    def parts(self) -> PartFiles | None:
        """The part files that hold the rows, if they aren't in memory."""
        return self.rows.parts

    def lean(self) -> "LinearScorer":
        """Return the model without its names and its curvature."""
        lean = copy.copy(self)
        lean.names = NO_NAMES
        lean.curvature = None
        return lean

    def for_serving(self) -> "LinearScorer":
        """Return the model without its curvature. Part files lose theirs when they are saved."""
        served = copy.copy(self)
        served.curvature = None
        if self.curvature and not self.parts:
            served.names = merge_names([self.names], self.keys)
        if self.curvature and (parts := self.parts):
            parts = PartFiles(parts.folder, parts.shards, parts.files, left_out=(CURVATURE,))
            served.rows = PartFileRows(parts, COEFFICIENT, self.rows.width, np.float64)
        return served

    def with_learning_state(self, other: "LinearScorer") -> "LinearScorer":
        """Return the model with another's curvature and scale, which a change of coordinates leaves behind."""
        both = copy.copy(self)
        both.curvature = other.curvature
        both.scale = other.scale
        return both

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        """Return the margins of a batch's rows."""
        if isinstance(self.rows, MemoryRows) and self.rows.width == 1 and not self.codes:
            return self._single_margins(self.rows, batch, features)
        return self._margins_of(self._entries(batch, features))

    def row_scorer(self, features: Features) -> RowMargins:
        """Return what gives one row's margins."""
        entries_of = RowEntries(features, self.codes)
        centres = list(zip(self.centres.keys.tolist(), self.centres.values.tolist(), strict=True))
        absent = 0.0 if features.vector else None  # A missing number counts as its centre.

        def margins(row: RowFeatures) -> list[float]:
            entries = entries_of(row)
            for key, centre in centres:
                if (value := entries.get(key, absent)) is not None:
                    entries[key] = value - centre
            rows = self.rows.lookup(np.fromiter(entries, np.int64, len(entries)))
            sums = self._row_sums(np.fromiter(entries.values(), np.float64, len(entries)), rows)
            return list((sums + self.intercepts).tolist())

        return margins

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        """Return the Shapley values of a batch's rows, against the `baseline`."""
        chunk = read_chunk(batch, features)
        entries = contributions.entries_of(chunk, features, self.codes, self.centres, self.baseline)
        (biases,) = self._margins_of(Rows(np.array([0, len(self.baseline.keys)]), *self.baseline))
        return contributions.shapley_values(entries, self.rows, biases, features.reported)

    def rows_of(self, keys: Array) -> Array:
        """Return the coefficients of these keys."""
        return self.rows.lookup(keys)

    def at_keys(self, keys: Array) -> "LinearScorer":
        """Return the model cut down to these ascending keys, in memory and without its names."""
        reduced = self.lean()
        reduced.rows = MemoryRows(keys, self.rows_of(keys))
        reduced.curvature = self.curvature and self.curvature.at_keys(keys)
        return reduced

    def added(self, keys: Array, rows: Array) -> "LinearScorer":
        """Return the model with `rows` added to the coefficients of the distinct `keys`."""
        if not len(keys):
            return self
        union = np.union1d(self.keys, keys)
        coefficients = self.rows_of(union)
        coefficients[np.searchsorted(union, keys)] += rows
        return self.from_arrays(union, coefficients, self.intercepts)

    def with_coefficients(self, coefficients: Array) -> "LinearScorer":
        """Return the model with other rows for its keys."""
        return self.from_arrays(self.keys, coefficients, self.intercepts)

    def with_origins(self, features: Features, origins: dict[int, int]) -> "LinearScorer":
        """Return the model for columns that count from `origins`, where it has learned from those of `features`."""
        columns = sorted(features.origins.keys() | origins.keys())
        offsets = [float(features.origins.get(i, 0) - origins.get(i, 0)) for i in columns]
        moved = self.moved(np.array(columns, np.int64), np.array(offsets), _raw_columns(features))
        moved.names = self.names
        return moved

    def plain_intercepts(self, features: Features) -> Array:
        """Return the intercepts of `with_origins(features, {})`. This reads only the rows that they depend on."""
        shifted = self._shifted_keys(features)
        if not len(shifted):
            return self.intercepts
        return self.lean().at_keys(shifted).with_origins(features, {}).intercepts

    def moved(self, keys: Array, offsets: Array, raw_columns: int) -> "LinearScorer":
        """Return the model that gives these margins when the values of `keys` are greater by `offsets`.

        A missing number doesn't move, so its "missing" key takes over the offset.
        """
        if not len(keys):
            return self
        moved = self._with_moved_values(keys, offsets)
        numeric = (keys >= 0) & (keys < raw_columns)
        missing_keys = keys[numeric] + raw_columns
        return moved.added(missing_keys, moved.gains_to_replace(keys[numeric], offsets[numeric], missing_keys))

    def gains_to_replace(self, keys: Array, values: Array, others: Array) -> Array:
        """Return what the row of each of `others` must gain to stand for one of `keys` as well, with that value."""
        return values[:, None] * self.rows_of(keys)

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the saved fields and tables. Part files take the place of those that have a row for each key."""
        fields = {"intercept": self.intercepts.squeeze().tolist()}
        if len(self.baseline.keys):
            fields["baseline"] = self.baseline.to_json()
        if self.scale != 1:
            fields["scale"] = self.scale
        tables: dict[str, pa.Table] = {}
        if self.curvature is not None:
            further, tables = self.curvature.to_tables()
            fields |= further
        if self.parts:
            return fields | {"columns": self.rows.width}, tables
        rows = self.coefficients.ravel() if self.rows.width == 1 else as_fixed_lists(self.coefficients)
        tables["coefficients"] = pa.table({KEY: self.keys, COEFFICIENT: rows})
        if len(self.names):
            tables["names"] = self.names
        return fields, tables

    @classmethod
    def from_tables(cls, fields: dict[str, Any], tables: dict[str, pa.Table]) -> "LinearScorer":
        """Return a saved model, in memory."""
        keys, rows = (tables["coefficients"][name].combine_chunks() for name in (KEY, COEFFICIENT))
        columns = getattr(rows.type, "list_size", 1)
        coefficients = np.array(rows.flatten() if columns > 1 else rows, np.float64).reshape(-1, columns)
        in_memory = MemoryRows(np.array(keys, np.int64), coefficients)
        return cls._from_rows(in_memory, fields, tables)

    @classmethod
    def from_data(cls, data: ModelData) -> "LinearScorer":
        """Return a saved model, which reads its part files if it has any."""
        if not data.parts:
            return cls.from_tables(data.fields, data.tables)
        rows = PartFileRows(data.parts, COEFFICIENT, data.fields["columns"], np.float64)
        return cls._from_rows(rows, data.fields, data.tables)

    @classmethod
    def _from_rows(cls, rows: RowSource, fields: dict[str, Any], tables: dict[str, pa.Table]) -> "LinearScorer":
        names = tables.get("names", NO_NAMES)
        scorer = cls(rows, np.array(fields["intercept"], np.float64, ndmin=1), names)
        if fields.get("centres"):
            scorer = CentredFactorScorer(rows, scorer.intercepts, names, ByKey.from_json(fields["centres"]))
        scorer.baseline = ByKey.from_json(fields.get("baseline", []))
        scorer.scale = fields.get("scale", 1.0)
        scorer.curvature = Curvature.from_tables(fields, tables, rows.parts)
        return scorer

    @property
    def _all_rows(self) -> MemoryRows:
        return self.rows.in_memory("listing the coefficients", "read those Arrow files, or ")

    def _entries(self, batch: pa.RecordBatch, features: Features) -> Rows:
        """Return a batch's rows with explicit keys and values, and 0 for a missing number."""
        chunk = read_chunk(batch, features)
        rows = keyed_rows(chunk, features, self.codes, features.names)
        keys = np.tile(np.arange(chunk.width), rows.size) if rows.is_dense else rows.keys
        return Rows(rows.offsets, keys, np.nan_to_num(rows.explicit_values(), copy=False))

    def _margins_of(self, entries: Rows) -> Array:
        """Return the margins of rows that have explicit keys and values."""
        margins = np.empty((entries.size, self.outputs))
        for run in self.rows.gather(entries.offsets, entries.keys):
            np.add(self._sums(run, entries.values[run.entries]), self.intercepts, out=margins[run.examples])
        return margins

    def _sums(self, run: Gathered, values: Array) -> Array:
        """Return the margins of a run of examples, without the intercepts."""
        from scipy.sparse import csr_matrix

        padded = run.rows.padded
        run.indices[run.indices < 0] = len(padded) - 1
        return csr_matrix((values, run.indices, run.offsets), (len(run.offsets) - 1, len(padded))) @ padded

    def _row_sums(self, values: Array, rows: Array) -> Array:
        """Return one example's margins without the intercepts, given its values and their keys' rows."""
        return product(values, rows)

    def _single_margins(self, weights: MemoryRows, batch: pa.RecordBatch, features: Features) -> Array:
        """Return `margins` faster, for one weight a key in memory: most rows then need no hashing and no copy."""
        chunk = read_chunk(batch, features)
        rows = keyed_rows(chunk, features, False)
        if rows.is_dense:
            by_key = weights.lookup(np.arange(chunk.width))[:, 0]
        elif self._weights_by_key is not None:
            by_key = self._weights_by_key
        else:
            rows = rows._replace(keys=weights.find(rows.keys))
            by_key = weights.padded[:, 0]
        margins = np.empty(rows.size)
        _dot_rows(rows, by_key, self.intercepts[0], margins)
        return margins[:, None]

    @cached_property
    def _weights_by_key(self) -> Array | None:
        """The only column, indexed by key, and then a zero. None if that would be much larger than a hash index."""
        size = int(self.keys.max(initial=0)) + 2
        if self.keys.min(initial=0) < 0 or size > 8 * len(self.keys) + (1 << 16):
            return None
        weights = np.zeros(size)
        weights[self.keys] = self.coefficients[:, 0]
        return weights

    def _shifted_keys(self, features: Features) -> Array:
        """Return, in ascending order, the keys whose values the model doesn't take as the user gives them."""
        return np.array(sorted(features.origins), np.int64)

    def _with_moved_values(self, keys: Array, offsets: Array) -> "LinearScorer":
        """Return what `moved` does, for rows in which no number is missing."""
        return LinearScorer(self.rows, self.intercepts - product(offsets, self.rows_of(keys)))


class FactorScorer(LinearScorer):
    """A factorization machine. A key's row is its linear coefficient and then its factors v.

    Each pair of entries, with the values x and x′, adds ⟨v, v′⟩ · x · x′ to the margin.
    """

    kind = "factors"
    codes = True

    def gains_to_replace(self, keys: Array, values: Array, others: Array) -> Array:
        """Return a linear model's gains, with the pair that each of `others` would form with its key."""
        gains = super().gains_to_replace(keys, values, others)
        gains[:, 0] += _factor_dots(gains, self.rows_of(others))
        return gains

    def _sums(self, run: Gathered, values: Array) -> Array:
        sums = np.empty(len(run.offsets) - 1)
        pair_rows(Rows(run.offsets, run.indices, values), run.rows.values, np.empty(run.rows.width), sums)
        return sums[:, None]

    def _row_sums(self, values: Array, rows: Array) -> Array:
        terms = values[:, None] * rows
        return terms[:, :1].sum(axis=0) + (terms[1:, 1:] * terms[:-1, 1:].cumsum(axis=0)).sum()

    def _with_moved_values(self, keys: Array, offsets: Array) -> LinearScorer:
        terms = offsets[:, None] * self.rows_of(keys)
        # A key doesn't pair with itself. Taking its own term from the sum of all would leave rounding in its place.
        others = np.zeros(terms.shape)
        others[1:] += np.cumsum(terms, axis=0)[:-1]
        others[:-1] += np.cumsum(terms[::-1], axis=0)[-2::-1]
        coefficients = self.coefficients.copy()
        unmoved = ~np.isin(self.keys, keys)
        coefficients[unmoved, 0] -= product(coefficients[unmoved, 1:], terms[:, 1:].sum(axis=0))
        own = np.zeros(terms.shape)
        own[:, 0] = -_factor_dots(self.rows_of(keys), others)
        (intercepts,) = self._margins_of(Rows(np.array([0, len(keys)]), keys, -offsets))
        return FactorScorer.from_arrays(self.keys, coefficients, intercepts).added(keys, own)


class CentredFactorScorer(FactorScorer):
    """A factorization machine that takes `centres` from some keys' values first. A missing number counts as its centre.

    It serves for keys that vary little about large values, as times do. The product of two such values would
    round away what their pair adds.
    """

    def __init__(
        self, rows: RowSource, intercepts: Array, names: pa.Table = NO_NAMES, centres: ByKey = NO_VALUES
    ) -> None:
        super().__init__(rows, intercepts, names)
        self.centres = centres

    def with_origins(self, features: Features, origins: dict[int, int]) -> LinearScorer:
        """Return a plain factorization machine, for columns that count from `origins`."""
        plain = FactorScorer(self.rows, self.intercepts).moved(*self.centres, _raw_columns(features))
        plain.names = self.names
        return plain.with_origins(features, origins)

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return the saved fields, with the centres, and the tables."""
        fields, tables = super().to_tables()
        return fields | {"centres": self.centres.to_json()}, tables

    def _entries(self, batch: pa.RecordBatch, features: Features) -> Rows:
        rows = keyed_rows(read_chunk(batch, features), features, self.codes, features.names)
        return scaling.less_centres(rows, self.centres)

    def _shifted_keys(self, features: Features) -> Array:
        return np.union1d(super()._shifted_keys(features), self.centres.keys)


def _raw_columns(features: Features) -> int:
    return 0 if features.vector else len(features.names)


def _factor_dots(first: Array, second: Array) -> Array:
    """Return the dot product of the factors in each row."""
    return (first[:, 1:] * second[:, 1:]).sum(axis=1)


@kernel
def _dot_rows(rows: Rows, weights: Array, intercept: float, margins: Array) -> None:
    """Set each row's linear margin. A key beyond `weights` takes the last, and a missing value counts as 0."""
    last = np.uint64(len(weights) - 1)
    for i in range(len(margins)):
        start = rows.offsets[i]
        total = 0.0
        for k in range(start, rows.offsets[i + 1]):
            if k + _AHEAD < len(rows.keys):
                prefetch(weights, rows.keys[np.uint64(k + _AHEAD)])
            value = value_at(rows, k)
            total += weights[min(np.uint64(key_at(rows, start, k)), last)] * (value if value == value else 0.0)
        margins[i] = total + intercept


@kernel
def pair_rows(rows: Rows, coefficients: Array, sums: Array, margins: Array) -> None:
    """Set each row's margin in a factorization machine, without the intercept. `rows.keys` are indices, or -1.

    Each entry pairs with the sum of those before it, so no large value is squared.
    """
    for i in range(len(margins)):
        for c in range(len(sums)):
            sums[c] = 0
        total = 0.0
        for k in range(rows.offsets[i], rows.offsets[i + 1]):
            if k + _AHEAD < len(rows.keys):
                prefetch(coefficients, rows.keys[k + _AHEAD])
            index = rows.keys[k]
            value = value_at(rows, k)
            if index >= 0:
                pairs = coefficients[index, 0] * value
                for c in range(1, len(sums)):
                    term = coefficients[index, c] * value
                    pairs += term * sums[c]
                    sums[c] += term
                total += pairs
        margins[i] = total
