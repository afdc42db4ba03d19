"""Measuring the curvature of a fit's rows at its final model, and adding it to that of the initial model.

The diagonal is summed in a table, in a pass over all rows. The block comes from a sample, unless all rows cost little,
and is then scaled to that diagonal.

A whole pass would slow a large fit of few epochs by much. Such a fit is rough itself, so it measures only some batches.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array, kernel
from sparkps.kernels.key_maps import Union
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.rows import Rows, key_at, value_at
from sparkps.learn.linear import remembering, scaling
from sparkps.learn.linear.batches import INTERCEPT, MOMENT_COLUMNS, HeldBatch
from sparkps.learn.linear.curvature import CURVATURE, Block, Curvature
from sparkps.learn.linear.problem import COEFFICIENTS, MOMENTS, SCALE, Problem
from sparkps.learn.linear.reading import LabeledRows
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.stochastic import Stochastic
from sparkps.learn.linear.trained_tables import TrainedTables

_BLOCK_VALUES = 1 << 16  # in all of its matrices, so one output has 256 keys
_COMMON = 0.002  # of the rows, which a key of the block needs
_PRODUCTS = 1.5e7  # of pairs of entries, that a sample for the block may take
_ROWS_A_KEY = 16  # that it has at least
_BATCHES_A_STEP = 32  # They share most of their keys, so a worker sums theirs before it pushes.
_FEW_ROWS = 200_000  # All of so many are measured.
_ENOUGH_EPOCHS = 8  # for a whole pass
_WITHIN_EPSILON = 0.8  # about this fraction of the rows has any curvature under the Huber loss
_GREATEST = 1e34  # Sums of such curvatures still fit float32.


class BlockSample(NamedTuple):
    """The block's keys, and the rows that are to measure it."""

    keys: Array  # ascending
    rows: Array  # how many of all rows so far have each
    lengths: Array  # for each of this worker's batches, how many of its first rows are in the sample
    batches: int  # The first so many are measured.

    @property
    def fraction(self) -> float:
        """The part of all rows that is measured."""
        return self.batches / len(self.lengths)


def choose_block(
    worker: Worker, examples: LabeledRows, problem: Problem, solver: Solver, old: Curvature | None, decay: float
) -> BlockSample:
    """Agree on the commonest keys of all rows so far, those that an `old` curvature stands for included."""
    stats = examples.stats
    outputs = problem.model_spec.outputs
    samples = [scaling.sample_of(own.rows, own.draws, stats) for own in examples.sections]
    keys, counts = np.unique(np.concatenate([sample.keys for sample in samples]), return_counts=True)
    counted = [np.append(keys.astype(np.int64), INTERCEPT), np.append(counts, sum(own.size for own in samples))]
    earlier = [np.empty(0, np.int64), np.empty(0)] if old is None else [old.block.keys, decay * old.block.rows]
    most = int(np.sqrt(_BLOCK_VALUES / outputs))
    ((keys, rows),) = worker.combine(_commonest, [[counted, earlier if worker.rank == 0 else None, stats.rows, most]])

    entries = rows.sum() / rows.max()  # that a row has in the block
    size = max(2 * _PRODUCTS / (entries * entries * outputs), _ROWS_A_KEY * len(keys))
    count = measured = examples.layout.batch_count
    if isinstance(solver, Stochastic) and stats.rows > _FEW_ROWS:
        measured = min(max(count * solver.epochs // _ENOUGH_EPOCHS, _BATCHES_A_STEP), count)
        size *= count / measured
    lengths = np.zeros(count, np.int64)
    for section in examples.sections:
        draws = section.draws[section.draws <= min(size / stats.rows, 1.0) * 2.0**64]
        lengths += np.bincount((draws % np.uint64(count)).astype(np.int64), minlength=count)
    return BlockSample(keys, rows, lengths, measured)


def _commonest(memory: dict[str, Any], parts: list[Any]) -> list[Array]:
    """Return the block's keys and their numbers of rows, given the workers' counts in a sample."""
    _, (old_keys, old_rows), rows, most = parts[0]
    lists, counts = zip(*(counted for counted, *_ in parts), strict=True)
    keys, indices = np.unique(np.concatenate([*lists, old_keys]), return_inverse=True)
    sampled = np.bincount(indices[: len(indices) - len(old_keys)], np.concatenate(counts), len(keys))
    totals = sampled * (rows / max(sampled[keys == INTERCEPT][0], 1))
    totals[indices[len(indices) - len(old_keys) :]] += old_rows
    order = np.lexsort((keys, -totals, keys != INTERCEPT))[:most]
    chosen = np.sort(order[totals[order] >= _COMMON * totals[order[0]]])
    return [keys[chosen], totals[chosen]]


def measure(
    worker: Worker,
    problem: Problem,
    parts: list[HeldBatch],
    sample: BlockSample,
    start: Callable[[Array, Array], Array] | None,
) -> Block:
    """Sum the diagonal of the loss's curvature in its table, and return the block, for values that aren't scaled.

    The model is in the table of coefficients, to which `start(keys, moments)` adds.
    """
    spec = problem.model_spec
    table = worker.keyed(CURVATURE, spec.columns)
    block = Block(sample.keys, sample.rows, np.zeros((spec.outputs, len(sample.keys), len(sample.keys))))
    diagonal = np.zeros((len(block.keys), spec.outputs))
    factor = _loss_factor(worker, problem)
    parts = parts[: sample.batches]
    for step, first in enumerate(range(0, len(parts), _BATCHES_A_STEP)):
        group = parts[first : first + _BATCHES_A_STEP]
        keys, union = Union.of([part.keys for part in group]) if len(group) > 1 else Union.of_one(group[0].keys)
        values, scales = _final_values(worker, problem, keys, start)
        places = KeyIndex.of(block.keys).find(keys).astype(np.int32)
        sums = np.zeros(values.shape)
        for number, part in enumerate(group):
            own = (union.rows_of(number, by_key) for by_key in (values, places, scales))
            union.add(number, _add_batch(problem, part, sample, block, *own), sums)
        if factor != 1:
            sums *= factor
        in_block = np.flatnonzero(places >= 0)
        diagonal[places[in_block]] += sums[in_block, : spec.outputs] * scales[in_block, None] ** 2
        sums[in_block, : spec.outputs] = 0
        if worker.recall().get("curvature steps", 0) == step:
            table.push(np.minimum(sums, _GREATEST).astype(np.float32), keys)
            worker.remember(**{"curvature steps": step + 1})
            worker.clock()
    matrices = worker.all_reduce(block.matrices + block.matrices.swapaxes(1, 2))
    matrices = _with_diagonal(matrices, worker.all_reduce(diagonal).T / sample.fraction)
    if problem.remembered and not len(problem.remembered.block.keys):  # Only the block can keep the intercept's.
        (intercept,) = block.indices_of(np.array([INTERCEPT]))
        matrices[:, intercept, intercept] += remembering.assumed_curvature(problem, np.array(problem.weight))
    return block._replace(matrices=matrices)


def _loss_factor(worker: Worker, problem: Problem) -> float:
    """Return what the curvatures that the loss gives must be multiplied by."""
    spec = problem.model_spec
    if spec.outputs > 1:  # A class's own curvature leaves out that what it gains, the others lose.
        return spec.outputs / (spec.outputs - 1)
    if not spec.loss.fits_scale:
        return 1.0
    (scale,) = worker.pull((worker.keyed_table(COEFFICIENTS), np.array([SCALE])))
    return _WITHIN_EPSILON / float(scale[0, 0])


def _final_values(
    worker: Worker, problem: Problem, keys: Array, start: Callable[[Array, Array], Array] | None
) -> tuple[Array, Array]:
    """Return the keys' coefficients, and the scales of their values."""
    (values,) = worker.pull((worker.keyed_table(COEFFICIENTS), keys))
    if start is None and not problem.scaled:
        return values, np.ones(len(keys))
    (moments,) = worker.pull((worker.keyed_table(MOMENTS), keys))
    if start is not None:
        values = (values + start(keys, moments)).astype(values.dtype)
    return values, problem.scales(keys, moments)


def _add_batch(
    problem: Problem, part: HeldBatch, sample: BlockSample, block: Block, values: Array, places: Array, scales: Array
) -> Array:
    """Return a batch's diagonal, and add half of its sampled rows' products to the block."""
    diagonal = np.zeros(values.shape, values.dtype if problem.model_spec.factors else np.float64)
    left = int(sample.lengths[part.number])
    for piece in part.pieces:
        curvatures = problem.model_spec.add_curvature(piece, values, problem.base, diagonal)
        taken = min(left, piece.rows.size)
        left -= taken
        if not taken:
            continue
        longest = int(np.diff(piece.rows.offsets[: taken + 1]).max()) + 1
        scratch = np.empty(longest, np.int64), np.empty(longest)
        _add_products(piece.rows, curvatures[:taken], places, scales, *scratch, block.matrices)
    return diagonal


@kernel
def _add_products(
    rows: Rows, curvatures: Array, places: Array, scales: Array, found: Array, amounts: Array, halves: Array
) -> None:
    """Add to each of `halves` a matrix whose sum with its transpose is Σ curvature · x·xᵀ, over the first rows.

    `places` has each key's index in the block, or -1, and the intercept's last. `found` and `amounts` are scratch.
    """
    for i in range(len(curvatures)):
        found[0] = places[-1]
        amounts[0] = 1.0
        count = 1
        for k in range(rows.offsets[i], rows.offsets[i + 1]):
            index = key_at(rows, rows.offsets[i], k)
            found[count] = places[index]
            if places[index] >= 0:
                amounts[count] = value_at(rows, k) * scales[index]
                count += 1
        for output in range(len(halves)):
            for a in range(count):
                sums = halves[output, found[a]]
                weighted = curvatures[i, output] * amounts[a]
                for b in range(a):
                    sums[np.uint64(found[b])] += weighted * amounts[b]
                sums[found[a]] += weighted * amounts[a] / 2


def _with_diagonal(matrices: Array, diagonals: Array) -> Array:
    """Return a sample's matrices with their rows and columns scaled, so that they have these diagonals."""
    sampled = np.diagonal(matrices, axis1=1, axis2=2)
    factors = np.sqrt(np.divide(diagonals, sampled, out=np.zeros(diagonals.shape), where=sampled > 0))
    scaled = matrices * factors[:, :, None] * factors[:, None, :]
    own = np.arange(diagonals.shape[1])
    scaled[:, own, own] = diagonals
    return scaled


class Total(NamedTuple):
    """The curvature of all rows so far, but for the diagonal that is in the fit's table."""

    curvature: Curvature  # whose diagonal has only what the keys that have left the block had there
    units: Array  # for each column: the saved curvature that stands for one of the solver's, against the summed loss
    decay: float
    fraction: float  # of the rows, that the table has measured
    of_a_row: Array  # the mean curvature, for each output

    @staticmethod
    def of(new: Curvature, old: Curvature | None, units: Array, decay: float, fraction: float, rows: int) -> "Total":
        """Add the initial model's block to that of a `new` curvature, of so many rows, in the solver's units."""
        block = new.block
        matrices = block.matrices * units[0]
        if old is not None:
            matrices += decay * old.block.at_keys(block.keys).matrices
            left = np.setdiff1d(old.block.keys, block.keys)
            values = np.zeros((len(left), len(units)))
            values[:, : len(matrices)] = decay * old.block.diagonals(left)
            new = new._replace(keys=left, values=values)
        (of_intercept,) = block.diagonals(np.array([INTERCEPT]))
        return Total(new._replace(block=block._replace(matrices=matrices)), units, decay, fraction, of_intercept / rows)

    def completed(
        self, tables: TrainedTables, problem: Problem, keys: Array, initial: LinearScorer | None
    ) -> Curvature:
        """Return the whole curvature. The fit has trained the ascending `keys`, and all others keep their curvature."""
        values = tables.keyed_table(CURVATURE).lookup(keys).astype(np.float64)
        if self.fraction < 1:
            self._to_all_rows(keys, values)
        moments = np.broadcast_to(1.0, (len(keys), MOMENT_COLUMNS))
        if problem.needs_moments:
            moments = tables.keyed_table(MOMENTS).lookup(keys)
        if problem.remembered and initial:
            terms = remembering.terms_of(problem, keys, moments, remembering.recalled(initial, keys))
            values += problem.weight * (terms.ridge + terms.precision)
        elif problem.penalized:
            values += problem.weight * problem.ridge_by_column(keys, moments)
        if problem.scaled:
            values *= problem.scales(keys, moments)[:, None] ** 2
        values *= self.units
        if initial and initial.curvature:
            keys, values = self._with_untrained(keys, values, initial.curvature)
        return self.curvature._replace(keys=keys, values=np.minimum(values, _GREATEST).astype(np.float32))

    def _to_all_rows(self, keys: Array, values: Array) -> None:
        """Turn the measured rows' diagonal into an estimate for all. Each key has a row, which stands for no others."""
        linear = values[:, : len(self.of_a_row)]
        np.maximum(linear, self.of_a_row, out=linear)
        linear -= (1 - self.fraction) * self.of_a_row
        values /= self.fraction
        block = self.curvature.block.keys
        places = keys.searchsorted(block)
        linear[places[places < keys.searchsorted(block, "right")]] = 0

    def _with_untrained(self, keys: Array, values: Array, old: Curvature) -> tuple[Array, Array]:
        """Return the diagonal with the initial model's other keys, and with what has left the block."""
        left = self.curvature
        all_keys = np.union1d(keys, old.keys)
        index = KeyIndex.of(all_keys)
        total = self.decay * old.rows_of(all_keys).astype(np.float64)
        total[index.find(keys)] = values
        indices = index.find(left.keys)
        total[indices[indices >= 0]] += left.values[indices >= 0]
        return all_keys, total
