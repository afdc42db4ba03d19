"""The model that a fit continues from: matching it to the fit, and bringing its rows into the solver's terms."""

from dataclasses import dataclass, replace

import numpy as np

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.learn.data.continuing import continued
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.irls import IRLS, Problem
from sparkps.learn.glm.old_rows import OldRows, record_of
from sparkps.learn.glm.scorer import GLMScorer
from sparkps.learn.glm.seen import COUNTS, Seen
from sparkps.learn.linear.conditioning import Conditioned, Coordinates
from sparkps.learn.linear.rekeying import rekeyed
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.predictor import Predictor

_ASSUMED = 10.0  # A model without a record counts as so many times the new rows, and as rows like them.
_UNSEEN_ROWS = 0.5  # of the new rows, that a key counts for in that assumption if none of them has it


@dataclass(frozen=True)
class InitialModel:
    """An initial model, as it reads the features of the new fit."""

    scorer: GLMScorer
    decay: float
    features: Array | None  # those of the new fit that the initial model had, or None if it had all

    @property
    def keys(self) -> Array:
        """The keys that it has a coefficient or a record for, in ascending order."""
        seen = self.scorer.seen
        return self.scorer.keys if seen is None else np.union1d(self.scorer.keys, seen.by_key.keys)

    def beside(self, digest: int) -> "InitialModel":
        """Return the model for a fit whose rows have this digest. If those are its own, they count only once."""
        seen = self.scorer.seen
        return replace(self, decay=0.0) if seen is not None and seen.totals.digest == digest else self

    @property
    def digest(self) -> int:
        """That of its rows, if they still count, or else 0."""
        return self.scorer.seen.totals.digest if self.scorer.seen is not None and self.decay else 0

    def counts(self, keys: Array, new: Array, fields: slice) -> Array:
        """Return some `COUNTS` of its rows, for the keys and then for all rows. `new` has those of the new rows."""
        seen = self.scorer.seen
        if seen is not None:
            return self.decay * np.vstack([seen.at_keys(keys).by_key.counts, seen.totals.counts])[:, fields]
        return self.decay * _ASSUMED * new * np.append(np.isin(keys, self.scorer.keys), True)[:, None]

    def references(self, keys: Array) -> Array:
        """Return which keys it holds at 0, as it does a reference level."""
        return np.isin(keys, self.scorer.keys[self.scorer.coefficients[:, 0] == 0])

    def take_up(self, fit: IRLS, problem: Problem, keys: Array, columns: Array, rows: Conditioned) -> None:
        """Have a fit start from this model, and count its rows. `columns` has each raw key's feature."""
        coordinates = rows.coordinates
        weight_unit = rows.examples.stats.mean_weight
        anchors = self._anchors(problem, keys, columns, coordinates)
        are_added = self._are_added(keys, columns, coordinates)
        seen = self.scorer.seen
        if seen is not None:
            old = OldRows(seen.times(self.decay, weight_unit).at_keys(keys).in_coordinates(coordinates), anchors)
        if seen is None or are_added.any():
            point = fit.valid_start(anchors)
            if fit.is_contradicted(point):  # The old rows fitted, so they didn't have such residuals.
                point = point._replace(sums=point.sums._replace(labels=0.0, squares=0.0, pearson=point.deviance))
            counts = np.outer(fit.own_counts, np.ones(COUNTS))
            new = record_of(point, fit.measure(point), keys, coordinates, counts, weight_unit)
            if seen is None:
                old = self._assumed_rows(new, anchors)
            # The old rows are taken to have had the new ones' means in an added column.
            old = old.with_keys(means=np.where(are_added, new.by_key.means, old.seen.by_key.means))
        fit.remember(old)
        if seen is None and self.decay:
            fit.settle_old_rows()

    def _anchors(self, problem: Problem, keys: Array, columns: Array, coordinates: Coordinates) -> Array:
        """Return its coefficients for the keys and then its intercept, in the solver's coordinates.

        What a reference level has moves to the intercept, which changes no row's margin.
        """
        values = self.scorer.rows_of(keys)
        intercepts = self.scorer.intercepts
        for reference in problem.levels.references.tolist() if problem.fit_intercept else ():
            intercepts = intercepts + values[reference]
            values[columns == columns[reference]] -= values[reference].copy()
        scorer = coordinates.for_solver(LinearScorer.from_arrays(keys, values, intercepts))
        return np.append(scorer.rows_of(keys), scorer.intercepts)

    def _are_added(self, keys: Array, columns: Array, coordinates: Coordinates) -> Array:
        """Return which keys are those of added columns.

        Of a vector's added slots, only those count that most rows have. Old rows would have had 0 in the others.
        """
        if self.features is None:
            return np.zeros(len(keys), bool)
        if coordinates.raw_columns:
            return (columns >= 0) & ~np.isin(columns, self.features)
        return ~np.isin(keys, self.features) & np.isin(keys, coordinates.baseline.keys)

    def _assumed_rows(self, new: Seen, anchors: Array) -> OldRows:
        """Return rows like the `new` ones, but without their new keys, at whose optimum the initial model lies."""
        totals, own, block, overlaps = new.times(self.decay * _ASSUMED, new.totals.weight_unit)
        is_known = np.isin(own.keys, self.scorer.keys)
        absent = _UNSEEN_ROWS * totals.weight / new.totals.counts[0] * (new.by_key.counts[:, 0] == 0)
        # A feature such as the day has varied more than the new rows show: at least as far as from its mean to theirs.
        new_means = own.means + own.centres
        means = self.scorer.baseline.at(own.keys, new_means * own.magnitudes) / own.magnitudes
        spreads = np.where((means == new_means) & (own.scatters == 0), new_means, means - new_means)
        own = own._replace(
            means=is_known * means - own.centres,
            scatters=is_known * np.maximum(own.scatters + absent, totals.weight * spreads * spreads),
            scores=np.zeros(len(is_known)),
        )
        overlaps = overlaps * np.outer(is_known[block], is_known[block])
        return OldRows(Seen(totals._replace(score=0.0), own, block, overlaps), anchors)


def matched(
    initial: Predictor, decay: float, spec: LabelSpec, family: Family, fit_intercept: bool
) -> tuple[LabelSpec, InitialModel]:
    """Return a fit's `spec` as the initial model reads rows, and that model; or say why they don't match."""
    scorer = initial.scorer
    assert isinstance(scorer, GLMScorer)
    learned = ", ".join(f"{name}={value!r}" for name, value in scorer.family.to_json().items())
    is_same = (scorer.family.variance_power, scorer.family.link) == (family.variance_power, family.link)
    require(is_same, f"the initial model has {learned}, and so must this fit")
    require(
        fit_intercept or not scorer.intercepts[0], "the initial model has an intercept, so fitIntercept must be True"
    )
    spec, positions = continued(initial.features, [], spec)
    if positions is not None:
        scorer = _rekeyed(scorer, initial.features, spec.features, positions)
    return spec, InitialModel(scorer, decay, positions)


def _rekeyed(scorer: GLMScorer, old: Features, new: Features, positions: Array) -> GLMScorer:
    """Return the model and its record under the keys of the `new` features."""
    moved = rekeyed(scorer, old, new, positions)
    assert isinstance(moved, GLMScorer)
    if scorer.seen is not None:
        own = scorer.seen.by_key
        order = np.argsort(own.keys)
        indices = LinearScorer.from_arrays(own.keys[order], order[:, None].astype(np.float64), scorer.intercepts)
        indices.names = scorer.names
        indices = rekeyed(indices, old, new, positions)
        moved.seen = scorer.seen._replace(by_key=own._replace(keys=indices.keys[indices.coefficients[:, 0].argsort()]))
    return moved
