"""The change of coordinates between the user's features and a solver's."""

from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.data.features import Features
from sparkps.learn.data.layout import Form
from sparkps.learn.data.rows import Rows
from sparkps.learn.linear import scaling
from sparkps.learn.linear.batches import INTERCEPT
from sparkps.learn.linear.curvature import Curvature
from sparkps.learn.linear.problem import SCALE, UnusualKeys
from sparkps.learn.linear.reading import LabeledRows, Section
from sparkps.learn.linear.scaling import NO_VALUES, ByKey
from sparkps.learn.linear.scorer import FactorScorer, LinearScorer

_GREATEST_SCALED = 8.0  # the most that a far value may be once it is scaled


class Coordinates(NamedTuple):
    """A solver's coordinates, in which each value is divided by its key's magnitude, less its key's centre."""

    raw_columns: int  # 0 for vectors
    magnitudes: ByKey = NO_VALUES
    centres: ByKey = NO_VALUES
    narrow: Array = NO_VALUES.keys  # the centred keys that vary little about their centres
    baseline: ByKey = NO_VALUES  # the usual mean of each number that most rows have, in the user's units
    unread: Array = NO_VALUES.keys  # the keys of numbers that no row so far has had a value for

    @property
    def centred_numbers(self) -> Array:
        """The centred keys that every row has: a vector's slots, or the raw numbers."""
        keys = self.centres.keys
        return keys[(keys >= 0) & (keys < self.raw_columns)] if self.raw_columns else keys

    @property
    def linked_keys(self) -> Array:
        """The keys that aren't features, and those on whose coefficients others depend, in a change of coordinates."""
        centred = self.centres.keys
        missing = centred[(centred >= 0) & (centred < self.raw_columns)] + self.raw_columns
        return np.unique(np.concatenate([[SCALE, INTERCEPT], centred, missing]))

    def apart_from(self, kept: Array) -> tuple["Coordinates", ByKey]:
        """Return the coordinates in which the keys `kept` aren't centred, and their centres in the user's units."""
        is_kept = np.isin(self.centres.keys, kept)
        keys, centres = self.centres.where(is_kept)
        others = Coordinates(self.raw_columns, self.magnitudes, self.centres.where(~is_kept))
        return others, ByKey(keys, centres * self.magnitudes.at(keys, 1.0))

    def for_solver(self, scorer: LinearScorer) -> LinearScorer:
        """Return the model that gives the same margins on the solver's values."""
        keys = np.union1d(self.centres.keys, scorer.centres.keys)
        zeros = np.zeros(len(keys))
        centres = self.centres.at(keys, zeros) - scorer.centres.at(keys, zeros) / self.magnitudes.at(keys, 1.0)
        keys, centres = ByKey(keys, centres).where(centres != 0)
        if len(scorer.centres.keys):  # Its rows are for values from which those centres have been taken.
            scorer = FactorScorer(scorer.rows, scorer.intercepts)
        if len(self.magnitudes.keys):
            scorer = scorer.with_coefficients(scorer.coefficients * self.magnitudes.at(scorer.keys, 1.0)[:, None])
        # A "missing" key may be centred too, and its coefficient changes when its column's numbers move.
        numeric = (keys >= 0) & (keys < self.raw_columns)
        for chosen in (numeric, ~numeric):
            scorer = scorer.moved(keys[chosen], -centres[chosen], self.raw_columns)
        return scorer

    def for_user(self, scorer: LinearScorer) -> LinearScorer:
        """Return the model that gives the same margins on the user's values."""
        scorer = scorer.moved(self.centres.keys, self.centres.values, self.raw_columns)
        if not len(self.magnitudes.keys):
            return scorer
        with np.errstate(over="ignore"):
            return scorer.with_coefficients(scorer.coefficients / self.magnitudes.at(scorer.keys, 1.0)[:, None])


class Conditioned(NamedTuple):
    """A worker's rows in a solver's coordinates."""

    examples: LabeledRows
    coordinates: Coordinates
    unusual: UnusualKeys
    uneven: bool  # whether keys may differ in scale
    ranges: scaling.Ranges = scaling.NO_RANGES

    @property
    def far_keys(self) -> Array:
        """The keys that have a far value in any worker's rows."""
        return self.unusual.least_scales.keys


def as_given(examples: LabeledRows, raw_columns: int = 0) -> Conditioned:
    """Return the rows in the user's own coordinates."""
    return Conditioned(examples, Coordinates(raw_columns), UnusualKeys(), uneven=False)


def condition(
    worker: Worker, examples: LabeledRows, features: Features, centre: bool, old: Curvature | None = None
) -> Conditioned:
    """Bring the rows into the coordinates that all workers agree on, which keep those of an initial model's curvature.

    Vectors are used up on the way. Raw columns stay, since outliers in them may call for another try.
    """
    raw_columns = 0 if features.vector else len(features.names)
    is_settled = old is not None and len(old.centres.keys) + len(old.magnitudes.keys) > 0
    if not (is_settled or worker.all_reduce(any(_may_be_uneven(rows, features) for rows in examples.each_rows()))):
        return as_given(examples, raw_columns)
    magnitudes = scaling.find_magnitudes(worker, examples.each_rows()) if features.precise else NO_VALUES
    if old is not None:
        magnitudes = _settled_magnitudes(magnitudes, old)
    samples = [_with_values(scaling.sample_of(own.rows, own.draws, examples.stats)) for own in examples.sections]
    measured = scaling.agree_on_ranges(worker, [scaling.divided(sample, magnitudes) for sample in samples])
    ranges = measured if centre else scaling.about_zero(measured)
    unread = _unread(measured, raw_columns, old)
    if old is not None and centre:
        ranges = measured = scaling.about(measured, _settled_centres(measured, old))
    usual = measured
    if old is not None:
        usual, ranges = (scaling.with_known_spreads(own, *_old_spreads(old, raw_columns)) for own in (usual, ranges))

    def centred(section: Section) -> Section:
        rows, far = scaling.centre(scaling.divided(_with_values(section.rows), magnitudes), ranges)
        return section._replace(rows=rows, far=far)

    sections = worker.memory.hold(map(centred, examples.sections.drain() if features.vector else examples.sections))
    weighted = ((own.rows, own.weights) for own in sections)
    variances = NO_VALUES if centre else scaling.narrow_variances(worker, weighted, measured)
    far_sizes = scaling.far_sizes(worker, (own.far_rows() for own in sections), ranges)
    far_and_varied = np.isin(ranges.keys, far_sizes.keys) & (usual.spread > 0)
    unusual = UnusualKeys(
        magnitudes=magnitudes,
        variances=variances,
        spreads=ByKey.of(ranges.keys[far_and_varied], usual.spread[far_and_varied]),
        least_scales=ByKey(far_sizes.keys, far_sizes.values / _GREATEST_SCALED),
    )

    centres = ranges.centres
    narrow = (ranges.spread > 0) & (ranges.spread < scaling.NARROW * np.abs(ranges.centre))
    if raw_columns:  # A scorer takes centres only from numbers, which every row has.
        narrow &= (ranges.keys >= 0) & (ranges.keys < raw_columns)
    coordinates = Coordinates(
        raw_columns, magnitudes, centres, ranges.keys[narrow], _baseline(measured, magnitudes, raw_columns), unread
    )
    return Conditioned(examples._replace(sections=sections), coordinates, unusual, uneven=True, ranges=ranges)


def _with_values(rows: Rows) -> Rows:
    """Return the rows with their values, which they may lack if all are 1."""
    return rows._replace(values=rows.explicit_values())


def _settled_magnitudes(found: ByKey, old: Curvature) -> ByKey:
    """Return the initial model's magnitudes, and those that were `found` for keys that it doesn't know."""
    is_known = old.rows_of(found.keys).any(axis=1) | np.isin(found.keys, [*old.block_keys, *old.magnitudes.keys])
    return old.magnitudes.joined(found.where(~is_known))


def _settled_centres(measured: scaling.Ranges, old: Curvature) -> ByKey:
    """Return the initial model's centres, and those of the numbers that have their first values.

    The old rows count as having such a number at its centre, so it changes nothing that they have taught.
    """
    found = measured.centres
    return old.centres.joined(found.where(np.isin(found.keys, old.unread)))


def _old_spreads(old: Curvature, raw_columns: int) -> tuple[ByKey, Array]:
    """Return the raw numbers' root mean squares about their centres, as the block shows them, and their rows."""
    keys, rows, _ = old.block
    by_row = old.block.diagonals(keys).sum(axis=1) / rows
    (usual,) = by_row[keys == INTERCEPT]
    is_number = (keys >= 0) & (keys < raw_columns) & (usual > 0)
    return ByKey(keys[is_number], np.sqrt(by_row[is_number] / usual)), rows[is_number]


def _unread(measured: scaling.Ranges, raw_columns: int, old: Curvature | None) -> Array:
    """Return the keys of the raw numbers that are missing in all rows so far."""
    keys = np.arange(raw_columns) if old is None else old.unread
    centres = measured.centres
    return keys[(centres.at(keys + raw_columns, 0.0) == 1) & ~np.isin(keys, centres.keys) & (raw_columns > 0)]


def _baseline(ranges: scaling.Ranges, magnitudes: ByKey, raw_columns: int) -> ByKey:
    """Return the centres of a vector's slots or of the raw numbers, in the user's units."""
    keys = ranges.keys[: ranges.centred]
    centres = ByKey(keys, ranges.centre[: ranges.centred] * magnitudes.at(keys, 1.0))
    return centres.where((keys >= 0) & (keys < raw_columns)) if raw_columns else centres


def _may_be_uneven(rows: Rows, features: Features) -> bool:
    """Say whether this worker's keys may differ in scale, or need a centre."""
    if features.vector:  # Vectors of small counts, as one-hot encoding and hashing make them, are even already.
        return len(rows.values) > 0 and not scaling.small_counts(rows.values)
    has_numbers = bool(features.of_form(Form.NUMBER))  # Even flags need their mean, for a missing number.
    return has_numbers or len(rows.values) > 0
