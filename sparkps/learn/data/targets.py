"""Labels and weights: checked as they are read, then counted over all workers' rows.

Batches carry them as `label` (float64; for classes also int64, decimal or text), and optionally `weight`,
`validation`, `offset` and `group` (an int64 hash).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels import exact_sums
from sparkps.learn.data import classes, offsets
from sparkps.learn.data.classes import Classes
from sparkps.learn.data.decoding import numbers, text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.rows import HASH_MULTIPLIER
from sparkps.learn.data.weights import ClassWeight, WeightSums, class_factors, normalized


@dataclass(frozen=True)
class LabelSpec:
    """What an estimator is to learn, and from which features. The columns' names are the user's, for messages."""

    features: Features
    label: str
    weight: str | None = None
    validation: str | None = None
    max_classes: int = 0  # the most that the trainer takes; 0 for regression
    classes: tuple[Any, ...] = ()  # those of the model that training continues from
    class_count: int = 0  # what the label's metadata declares, if anything
    positive_label: Any = None
    needs_positive: str | None = None  # a Param whose effect would depend on how two strings sort
    class_weight: ClassWeight = None
    weighs_validation: bool = True  # whether `class_weight` applies to the validation rows too
    group: str | None = None
    streamed: bool = False  # whether the rows are a micro-batch, whose values may come again in later ones


class DatasetStats(NamedTuple):
    """Counts over all workers. Rows of weight 0 count nowhere."""

    rows: int  # for training
    validation_rows: int
    entries: int
    width: int
    classes: Classes  # in the order of the scorer's outputs
    class_weights: list[float]  # of the training rows; one number for regression
    mean_weight: float = 1.0  # of the training rows, as the user gave them; the `Targets` have theirs divided by it
    weighted: bool = False  # whether the rows have weights


class Targets(NamedTuple):
    """What some of a worker's rows are to be learned from, beside their features."""

    labels: Array  # float64 values, or int32 positions among the classes
    weights: Array | None  # float32, with a mean of 1 over all workers' training rows
    validation: Array | None
    offsets: Array | None = None  # float64
    groups: Array | None = None  # int64

    @property
    def training(self) -> Array:
        """Which rows are trained on."""
        return np.ones(len(self.labels), bool) if self.validation is None else ~self.validation

    @staticmethod
    def joined(parts: Sequence["Targets"]) -> "Targets":
        """Return the targets of all these rows."""
        labels, *others = zip(*parts, strict=True)
        return Targets(np.concatenate(labels), *(None if own[0] is None else np.concatenate(own) for own in others))

    def with_normalized_weights(self, means: list[float]) -> "Targets":
        """Return the targets with the weights in units of their `WeightSums.means`."""
        assert self.weights is not None
        return self._replace(weights=normalized(self.weights, self.validation, means))

    def with_class_factors(self, factors: Array, validation_too: bool) -> "Targets":
        """Return the targets with each row's weight multiplied by its class's factor."""
        by_row = np.where(self.training | validation_too, factors[self.labels], 1.0)
        weights = by_row * (1 if self.weights is None else self.weights)
        return self._replace(weights=normalized(weights, None, [1.0]))

    def mixed_into(self, hashes: Array) -> Array:
        """Return the rows' hashes with their weights, offsets and groups mixed in. A weight of 1 changes nothing."""
        for values in (self.offsets, self.groups):
            if values is not None:
                hashes = hashes * HASH_MULTIPLIER + values.view(np.uint64)
        if self.weights is None:
            return hashes
        bits = self.weights.view(np.uint32) ^ np.float32(1).view(np.uint32)
        return hashes ^ (bits.astype(np.uint64) * HASH_MULTIPLIER)


class _WorkerStats(NamedTuple):
    """One worker's part of the `DatasetStats`."""

    rows: int
    validation_rows: int
    entries: int
    width: int | None
    classes: dict[str, Any]  # encoded, in the order of the worker's own codes
    class_weights: Array  # an exact accumulator for each of those


class TargetReader:
    """Collects one worker's labels, weights and validation flags, batch by batch."""

    def __init__(self, worker: Worker, spec: LabelSpec) -> None:
        self._worker = worker
        self._spec = spec
        self._held: SpillList[Targets] = worker.memory.hold()  # with the weights as given, and this worker's codes
        self._weight_sums = WeightSums()
        self._classes: dict[Any, int] = {}  # each one's code on this worker

    def read(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Array]:
        """Return the batch without its rows of weight 0, and a hash of each remaining row's label."""
        spec = self._spec
        weights = validation = None
        if spec.weight is not None:
            batch, weights = positive_weights(batch, spec.weight)
        if spec.validation is not None:
            flags = batch.column("validation")
            if flags.null_count:
                raise DataError(f"column {spec.validation!r} has a null; it must be true or false in every row")
            validation = flags.to_numpy(zero_copy_only=False)
        if weights is not None:
            self._weight_sums.add(weights, validation)
        labels, hashes = self._read_labels(batch.column("label"))
        if batch.num_rows:
            offset = spec.features.offset
            row_offsets = None if offset is None else offsets.read_offsets(batch, offset)
            self._held.append(Targets(labels, weights, validation, row_offsets, self._read_groups(batch)))
        return batch, hashes

    def finish(self, width: int | None, entries: int) -> tuple[SpillList[Targets], DatasetStats]:
        """Agree with the other workers on the classes and the counts. `width` is None on a worker without rows.

        The list has an item for each batch that `read` left any rows of.
        """
        spec = self._spec
        held = self._held
        means = [1.0]
        if spec.weight is not None:
            means = self._weight_sums.means(self._worker)
            held = held.map(lambda own: own.with_normalized_weights(means))
        own_classes = list(self._classes)
        rows = sum(int(targets.training.sum()) for targets in held)
        no_weights = np.zeros((len(own_classes) if spec.max_classes else 1, exact_sums.POWERS), np.int64)
        own = _WorkerStats(
            rows=rows,
            validation_rows=sum(len(targets.labels) for targets in held) - rows,
            entries=entries,
            width=width,
            classes=classes.encode(own_classes),
            class_weights=sum(map(self._class_weights, held), no_weights),
        )

        def stats(state: dict[str, Any], by_worker: list[Any]) -> dict[str, Any]:
            merged = _merge(spec, [_WorkerStats(*each) for each in by_worker])
            return merged._asdict() | {"classes": classes.encode(merged.classes)}

        (fields,) = self._worker.combine(stats, [list(own)])
        merged = DatasetStats(**fields)._replace(classes=classes.decode(fields["classes"]), mean_weight=means[0])
        merged = merged._replace(weighted=spec.weight is not None or spec.class_weight is not None)
        if spec.max_classes:
            positions = _positions(merged.classes, own_classes)
            held = held.map(lambda own: own._replace(labels=positions[own.labels]))
        if spec.class_weight is not None:
            weights = np.array(merged.class_weights)
            factors = class_factors(spec.class_weight, merged.classes, weights)
            mean = math.fsum(factors * weights) / math.fsum(weights)
            held = held.map(lambda own: own.with_class_factors(factors / mean, spec.weighs_validation))
            merged = merged._replace(class_weights=(factors / mean * weights).tolist(), mean_weight=means[0] * mean)
        return held, merged

    def _read_groups(self, batch: pa.RecordBatch) -> Array | None:
        if self._spec.group is None:
            return None
        if batch.column("group").null_count:
            raise DataError(f"column {self._spec.group!r} has a null group; drop or fill such rows")
        return batch.column("group").to_numpy().copy()

    def _class_weights(self, targets: Targets) -> Array:
        """Return an exact accumulator of the training rows' weights for each class, or just one for regression."""
        weights = np.ones(len(targets.labels), np.float32) if targets.weights is None else targets.weights
        if targets.validation is not None:
            weights = np.where(targets.validation, np.float32(0), weights)
        if self._spec.max_classes:
            return exact_sums.binned_sums(weights, targets.labels, len(self._classes))
        return exact_sums.binned_sums(weights)

    def _read_labels(self, column: pa.Array) -> tuple[Array, Array]:
        """Return the labels, with this worker's codes for classes, and their hashes."""
        spec = self._spec
        column = checked_labels(spec, column)
        if not spec.max_classes:
            values = column.to_numpy(zero_copy_only=False, writable=True)
            return values, values.view(np.uint64)
        encoded = column.dictionary_encode()
        found = encoded.dictionary[: spec.max_classes + 1]  # One too many is enough for the error.
        codes = [self._classes.setdefault(value, len(self._classes)) for value in found.to_pylist()]
        check_class_number(spec, list(self._classes))
        indices = encoded.indices.to_numpy()
        return np.array(codes, np.int32)[indices], _class_hashes(found)[indices]


def checked_labels(spec: LabelSpec, column: pa.Array) -> pa.Array:
    """Return a batch's labels, unless one is null or isn't finite. Those of a regression become doubles."""
    if column.null_count:
        raise DataError(f"column {spec.label!r} has a null label; drop or fill such rows")
    if spec.max_classes and not pa.types.is_floating(column.type):
        return column
    values = numbers(column) + 0.0  # -0.0 becomes 0.0
    if not np.isfinite(values).all():
        bad = values[~np.isfinite(values)][0]
        raise DataError(f"column {spec.label!r} has the label {_shown(bad)}; labels must be finite")
    return pa.array(values)


def positive_weights(batch: pa.RecordBatch, name: str | None) -> tuple[pa.RecordBatch, Array]:
    """Return the batch's rows that have a positive weight, and their weights. `name` is the user's column."""
    column = batch.column("weight")
    weights = numbers(column)
    valid = np.isfinite(weights) & (weights >= 0)
    if not valid.all():
        bad = _shown(column[int(np.argmin(valid))].as_py())
        raise DataError(f"column {name!r} has the weight {bad}; weights must be finite and >= 0")
    if not weights.all():
        batch = batch.filter(pa.array(weights > 0))
    return batch, weights[weights > 0]  # It is a copy, so that the batch is freed.


def _class_hashes(found: pa.Array) -> Array:
    """Return a hash of each class. A number that a double holds gets the same one in every type."""
    if pa.types.is_floating(found.type):
        return numbers(found).view(np.uint64)
    if not (pa.types.is_integer(found.type) or pa.types.is_decimal(found.type)):
        return text_keys(found, 0).view(np.uint64)
    values = found.to_pylist()
    doubles = np.array([float(value) for value in values]).view(np.uint64)
    fitting = [classes.fits_double(value) for value in values]
    if all(fitting):
        return doubles
    return np.where(fitting, doubles, text_keys(found.cast(pa.string()), 0).view(np.uint64))


def _merge(spec: LabelSpec, workers: list[_WorkerStats]) -> DatasetStats:
    """Return the statistics of all workers' rows, unless no model can be learned from those."""
    rows = sum(worker.rows for worker in workers)
    validation_rows = sum(worker.validation_rows for worker in workers)
    _check_row_counts(spec, rows, validation_rows)
    widths = sorted({worker.width for worker in workers if worker.width is not None})
    if len(widths) > 1:
        raise DataError(f"column {spec.features.vector!r} has vectors of different sizes: {widths[0]} and {widths[1]}")
    found = [classes.decode(worker.classes) for worker in workers]
    learned = _classes_to_learn(spec, sorted(set().union(*found))) if spec.max_classes else []
    if spec.features.offset is not None and len(learned) > 2:
        raise offsets.for_one_margin(spec.features.offset, len(learned))
    accumulators = np.zeros((max(len(learned), 1), exact_sums.POWERS), np.int64)
    for own_classes, worker in zip(found, workers, strict=True):
        positions = _positions(learned, own_classes) if spec.max_classes else [0]
        accumulators[positions] += worker.class_weights
    entries = sum(worker.entries for worker in workers)
    class_weights = [exact_sums.total(accumulator) for accumulator in accumulators]
    return DatasetStats(rows, validation_rows, entries, widths[0], learned, class_weights)


def _check_row_counts(spec: LabelSpec, rows: int, validation_rows: int) -> None:
    if not rows:
        conditions = []
        if spec.weight:
            conditions.append(f"where {spec.weight!r} is above 0")
        if spec.validation:
            conditions.append(f"where {spec.validation!r} is false")
        raise DataError(f"there are no rows to learn {spec.label!r} from {' and '.join(conditions)}".rstrip())
    if spec.validation and not validation_rows:
        counted = f" where {spec.weight!r} is above 0" if spec.weight else ""
        raise DataError(
            f"column {spec.validation!r} is false in every row{counted}, so there is nothing to validate on"
        )


def _classes_to_learn(spec: LabelSpec, found: Classes) -> Classes:
    """Return the classes in the order of the scorer's outputs: ascending, but with a positiveLabel last."""
    found = classes.narrowed(found)
    if spec.class_count:
        _check_declared(spec, found)
    if spec.classes:
        new = [value for value in found if classes.position_of(spec.classes, value) is None]
        if new:
            raise DataError(f"column {spec.label!r} has the class {new[0]!r}, which the initial model lacks")
        found = list(spec.classes)
    check_class_number(spec, found)
    if found in ([0.0], [1.0]):
        found = [0.0, 1.0]
    if len(found) < 2:
        raise DataError(f"column {spec.label!r} has only the class {found[0]!r}; a classifier needs two")
    if spec.positive_label is not None:
        position = classes.positive_position(found, spec.positive_label)
        if position == 0 and not spec.classes:
            found.reverse()
    elif spec.needs_positive:
        classes.ClassLayout(found).require_positive(spec.needs_positive)
    return found


def _positions(learned: Classes, values: Classes) -> Array:
    return np.array([classes.position_of(learned, value) for value in values], np.int32)


def _check_declared(spec: LabelSpec, found: Classes) -> None:
    for value in found:
        if not (isinstance(value, float) and value.is_integer() and 0 <= value < spec.class_count):
            raise DataError(
                f"column {spec.label!r} has the class {value!r}, but its metadata declares the classes 0 to "
                f"{spec.class_count - 1}; index it again, or drop the metadata with "
                f"withMetadata({spec.label!r}, {{'ml_attr': {{}}}})"
            )


def check_class_number(spec: LabelSpec, found: Classes) -> None:
    """Refuse more classes than the estimator takes."""
    if len(found) > spec.max_classes:
        examples = ", ".join(map(repr, classes.narrowed(sorted(found)[:4])))
        raise DataError(
            f"column {spec.label!r} has more than {spec.max_classes} classes ({examples}, ...), "
            "which is the most that this estimator takes"
        )


def _shown(value: float | None) -> str:
    if value is None:
        return "null"
    return "NaN" if math.isnan(value) else f"{value:g}"
