"""Measuring each round's model on the validation rows, and keeping the best.

Those rows take no part in anything that training agrees on. Once it has agreed, they are brought into the solver's
coordinates, so that their margins are those that the finished model would give them. Their figure commits with a
step, so new workers needn't measure a round again.
"""

from collections.abc import Iterator

import numpy as np

from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn import metrics
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.targets import Targets
from sparkps.learn.early_stopping import BEST_ROUND, BestRound, EarlyStopping
from sparkps.learn.linear import batches, scaling
from sparkps.learn.linear.batches import NO_OFFSETS, WEIGHT, HeldBatch, Layout, Piece
from sparkps.learn.linear.conditioning import Conditioned
from sparkps.learn.linear.entries import keyed_rows
from sparkps.learn.linear.gradients import add_linear_terms
from sparkps.learn.linear.problem import MOMENTS, SCALE, Problem
from sparkps.learn.linear.reading import Bounds, no_rows
from sparkps.learn.linear.scorer import LinearScorer, pair_rows
from sparkps.learn.metrics import Scored
from sparkps.learn.resume_log import ResumeLog

_BEST = "best coefficients"  # a table's name


def batch_of(worker: Worker, rows: Conditioned, features: Features, bounds: Bounds, problem: Problem) -> HeldBatch:
    """Use the validation rows up. Return them as one batch, in the coordinates of the training `rows`."""
    examples = rows.examples
    assert examples.held_out is not None
    chunks, targets = examples.held_out
    magnitudes = rows.coordinates.magnitudes

    def piece_of(chunk: Chunk, own: Targets) -> Piece:
        keyed = keyed_rows(_within(chunk, bounds), features, bool(problem.model_spec.factors), examples.id_columns)
        keyed = keyed.take(np.arange(keyed.size))
        if rows.uneven:
            keyed = scaling.divided(keyed._replace(values=keyed.explicit_values()), magnitudes)
            keyed, _ = scaling.centre(keyed, rows.ranges)
        weights = np.ones(keyed.size) if own.weights is None else own.weights.astype(np.float64)
        offsets = NO_OFFSETS if own.offsets is None else own.offsets / problem.label_unit
        return Piece(keyed, own.labels / problem.label_unit, weights, offsets)

    sizes = [[len(own.labels)] for own in targets] or [[0]]
    empty = Piece(no_rows(features), np.empty(0), np.empty(0))
    pieces = map(piece_of, chunks.drain(), targets.drain()) if chunks else [empty]
    (batch,) = batches.cut(worker.memory, pieces, Layout(len(sizes), sizes), slots=0)
    return batch


def _within(chunk: Chunk, bounds: Bounds) -> Chunk:
    """Return raw columns in which the numbers beyond their bounds are missing, as they are in scoring."""
    if not bounds:
        return chunk
    matrix = chunk.matrix.copy()
    for column, (low, high) in bounds.items():
        values = matrix[:, column]
        values[np.isfinite(values) & ((values < low) | (values > high))] = np.nan
    return chunk._replace(numbers=Rows.dense(matrix))


class Validation:
    """One worker's validation rows, and the figures of the rounds so far. Its methods are collectives.

    Attributes:
        keys: Those whose coefficients a round's figure needs.
        best: Follows the figures.
        keeps_best: Whether the model is that of the best round, or else that of the last.
    """

    def __init__(
        self,
        worker: Worker,
        batch: HeldBatch,
        problem: Problem,
        initial: LinearScorer | None,
        rule: EarlyStopping,
        metric: metrics.Metric | None,
        classes: int,
    ) -> None:
        self.keys = np.append(batch.keys, SCALE) if problem.model_spec.loss.fits_scale else batch.keys
        self.best = BestRound(rule)
        self.keeps_best = rule.keeps_best
        self._worker = worker
        self._batch = batch
        self._problem = problem
        self._initial = initial
        self._curve = rule.curve
        self._metric = metric
        self._classes = classes
        self._figures: list[float] = []
        self._log = ResumeLog(worker, "validation", shared=True)

    def moments(self) -> Array:
        """Return the moments of `keys` in the training rows, which must have been shared."""
        (moments,) = self._worker.pull((self._worker.keyed_table(MOMENTS), self.keys))
        return moments

    def replay_round(self) -> bool:
        """Take the next round's figure if earlier workers have committed it. Say whether they have."""
        figure = self._log.take(len(self._figures))
        if figure is not None:
            self._add(figure)
        return figure is not None

    def add_round(self, values: Array, trained: Array) -> None:
        """Measure the next round. Its figure commits with the worker's next clock, if there is one.

        `values` has the coefficients of `keys`, for unscaled rows. Only those of the `trained` keys count, and the
        others are the initial model's, or zeros.
        """
        values = np.where(trained[:, None], values, 0.0)
        if self._initial is not None:
            values[~trained] = self._initial.rows_of(self.keys[~trained]) / self._problem.coefficient_units
        figure = self._measure(values)
        self._log.write(len(self._figures), figure)
        self._add(figure)

    def curves(self, loss_factor: float) -> dict[str, list[float]]:
        """Return the figures in the label's units, and the best round. A loss is multiplied by `loss_factor`."""
        if not self._figures:
            return {}
        problem = self._problem
        if self._metric is None:
            figures = [problem.in_label_units(loss_factor * figure) for figure in self._figures]
        else:
            figures = [problem.in_label_units(figure, self._metric.power) for figure in self._figures]
        return {self._curve: figures, BEST_ROUND: [self.best.number]}

    def _add(self, figure: float) -> None:
        self._figures.append(figure)
        self.best.add(figure)

    def _measure(self, values: Array) -> float:
        loss = self._problem.model_spec.loss
        if loss.fits_scale:
            loss = loss.with_scale(float(values[-1, 0]))
            values = values[:-1]
        blocks = self._scored(values)
        if self._metric is not None:
            return self._metric.measure(self._worker, blocks, self._classes)
        (mean,) = metrics.weighted_means(self._worker, blocks, lambda own: [loss.values(own.scores.T, own.labels)], 1)
        return float(mean)

    def _scored(self, values: Array) -> Iterator[Scored]:
        spec = self._problem.model_spec
        intercepts = self._problem.base + values[-1, : spec.outputs]
        for piece in self._batch.pieces:
            margins = np.zeros((piece.rows.size, spec.outputs))
            if spec.factors:
                pair_rows(piece.rows, values, np.empty(spec.columns), margins.ravel())
            else:
                add_linear_terms(piece.rows, values, margins)
            margins += intercepts
            if len(piece.offsets):
                margins += piece.offsets[:, None]
            yield Scored(margins.T, piece.labels, piece.weights)


class TableRounds:
    """The rounds of a solver whose model is in a keyed table, of which the shards keep the best round's copy.

    The end of each round is a step, and so is the end of the fit. Every worker must make the same calls.
    """

    def __init__(
        self, worker: Worker, table: KeyedTable, problem: Problem, initial: LinearScorer | None, validation: Validation
    ) -> None:
        self._worker = worker
        self._table = table
        self._validation = validation
        self._best = worker.keyed(_BEST, problem.model_spec.columns, dtype=table.dtype, init=table.spec.init)
        self._finished = "finished" in worker.recall()
        keys = validation.keys
        moments = validation.moments()
        self._trained = moments[:, WEIGHT] > 0  # Pulling any other key would add it to the model.
        if problem.remembered:
            self._trained |= np.isin(keys, problem.remembered.block.keys)
        self._keys = keys[self._trained]
        self._scales = problem.scales(keys, moments)[:, None]
        self._start = (
            problem.start(initial, keys, moments) if initial else np.zeros((len(keys), problem.model_spec.columns))
        )

    def end_round(self, has_all_rows: bool = True) -> bool:
        """Measure the table's model, and say whether the fit must stop.

        Until the table `has_all_rows`, it is read without making any, since a row decays from the time it is made.
        """
        validation = self._validation
        if not validation.replay_round():
            values = self._start.copy()
            values[self._trained] += self._pull() if has_all_rows else self._table.lookup(self._keys)
            validation.add_round(values / self._scales, self._trained)
            if validation.best.is_latest and validation.keeps_best and self._worker.rank == 0:
                self._best.copy_from(self._table)
            self._worker.clock()
        return validation.best.ends_fit

    def finish(self) -> None:
        """Put the best round's rows back into the table."""
        validation = self._validation
        self._worker.discard(_BEST)
        if self._finished:
            return
        if not validation.best.is_latest and validation.keeps_best and self._worker.rank == 0:
            self._table.copy_from(self._best)
        self._worker.remember(finished=True)
        self._worker.clock()

    def _pull(self) -> Array:
        (values,) = self._worker.pull((self._table, self._keys))
        return values
