"""Reading a worker's rows for a linear model, and describing the labels of all workers."""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.client.worker import Worker
from sparkps.errors import PrecisionError
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.data import sections
from sparkps.learn.data.chunks import Columns
from sparkps.learn.data.features import Features
from sparkps.learn.data.layout import Form
from sparkps.learn.data.precision import WHOLE_IN_FLOAT32
from sparkps.learn.data.reader import Chunk, TrainingChunk, TrainingReader
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.targets import DatasetStats, LabelSpec, Targets
from sparkps.learn.data.uniqueness import UniqueCount
from sparkps.learn.linear import scaling
from sparkps.learn.linear.batches import NO_OFFSETS, Layout, order_keys
from sparkps.learn.linear.entries import keyed_rows
from sparkps.learn.linear.names import CODES, ValueNames, number_keys

_UNIQUE_FRACTION = 0.5  # of the rows, at most, whose id may be theirs alone
_ROUNDING = 1e-15  # A deviation below this fraction of the mean is that of a constant.
DIGESTS = 1 << 44  # so that the sum of all workers' digests fits int64

Bounds = dict[int, tuple[float, float]]  # by raw column; a number beyond them counts as missing
IdColumns = Bounds  # the numeric columns that count as categories too, with their bounds


class Section(NamedTuple):
    """Some of a worker's rows, with their labels and weights."""

    rows: Rows
    labels: Array  # float64: values, or positions among the classes
    weights: Array  # float64, with a mean of 1 over all workers
    draws: Array  # a random uint64 for each row, which depends on its content alone
    far: Array  # which rows have a far value, once they are conditioned
    given_offsets: Array = NO_OFFSETS  # float64, which are added to the margins

    @property
    def offsets(self) -> Array:
        """Each row's offset, which is 0 if none is given."""
        return self.given_offsets if len(self.given_offsets) else np.zeros(len(self.labels))

    def far_rows(self) -> Rows:
        """Return the rows that have a far value."""
        return self.rows.take(np.flatnonzero(self.far))


class HeldOut(NamedTuple):
    """One worker's validation rows, as they were read. Both lists have an item for each chunk, and may be empty."""

    chunks: SpillList[Chunk]
    targets: SpillList[Targets]


class LabeledRows(NamedTuple):
    """One worker's training rows, in the order of their batches. There is at least one section."""

    sections: SpillList[Section]
    layout: Layout
    stats: DatasetStats
    names: pa.Table  # the values behind the rows' hashed keys
    id_columns: IdColumns
    held_out: HeldOut | None = None  # if the fit has validation rows, on which nothing else here depends
    has_amounts: bool = False  # whether some hashed keys have other values than 1
    digest: int = 0  # of all workers' rows, with their labels, weights and offsets; below DIGESTS

    def each_rows(self) -> Iterator[Rows]:
        """Yield each section's features."""
        return (section.rows for section in self.sections)


class LabelStats(NamedTuple):
    """Statistics of the labels of all workers."""

    weight: float
    degrees_of_freedom: float  # the degrees of freedom, which is MLlib's divisor for an unbiased variance: Σw − Σw²/Σw
    mean: float
    deviation: float  # biased; exactly 0 for a constant
    shift: float | None = None  # if a classifier's rows have offsets, what those add to its best constant intercept


def read(
    worker: Worker,
    source: Iterable[pa.RecordBatch],
    spec: LabelSpec,
    allow_dense: bool,
    codes: bool,
    seed: int,
    batch_count: Callable[[int, int], int],
    known_ids: Container[int] = (),
) -> LabeledRows:
    """Read this worker's rows. With `allow_dense`, rows that all come as dense vectors stay dense.

    With `codes`, small whole numbers and numeric ids have keys of their own. `batch_count` is the solver's.
    The columns `known_ids` held ids for the initial model, and so do here.
    """
    features = spec.features
    memory = worker.memory
    reader = TrainingReader(worker, spec, summed=True)
    plain_numbers = [position for position in features.of_form(Form.NUMBER) if position not in features.kinds]
    with worker.phase("load"):
        held_out = HeldOut(memory.hold(), memory.hold()) if spec.validation else None
        chunks: Iterable[TrainingChunk] = (
            _training_chunks(reader, source, held_out) if held_out else reader.read(source)
        )
        id_columns = {}
        if codes and plain_numbers:  # Only all workers' rows tell which columns hold ids, and so what the keys are.
            raw = memory.hold(chunks)
            id_columns = _find_id_columns(worker, raw, features, plain_numbers, known_ids)
            chunks = raw.drain()
        encoder = _KeyEncoder(features, allow_dense, codes, id_columns, memory.hold())
        keyed = _in_one_form(memory.hold(map(encoder.encode, chunks)), features)
    entries = sum(rows.entries for rows in keyed)
    targets, stats = reader.finish(entries)
    with worker.phase("prepare"):
        if held_out:
            targets = memory.hold(_training_targets(targets, held_out))
        hashes = memory.hold(map(Targets.mixed_into, targets, encoder.hashes.drain()))
        digest = _digest(worker, hashes)
        draws = sections.draw(memory, hashes, seed)
        count = batch_count(stats.rows, worker.size)
        layout = Layout.of(draws, count, entries)
        if not keyed:
            keyed.append(no_rows(features))
            targets.append(Targets(np.empty(0), None, None, None if features.offset is None else NO_OFFSETS))
            draws.append(np.empty(0, np.uint64))
        to_sort = map(partial(_for_sorting, count), keyed.drain(), targets.drain(), draws.drain())
        in_order = sections.in_order(memory, to_sort, map(sum, layout.sections))
        held = memory.hold(map(_section_of, in_order))
        for emptied in (keyed, targets, draws, encoder.hashes):
            emptied.clear()
    has_amounts = bool(features.of_form(Form.AMOUNTS))
    return LabeledRows(held, layout, stats, encoder.names.table(), id_columns, held_out, has_amounts, digest)


def _digest(worker: Worker, hashes: Iterable[Array]) -> int:
    """Return a sum of all workers' hashes. Their high bits are folded in, since a round offset changes only those."""
    own = sum(int((part ^ (part >> np.uint64(32))).sum()) for part in hashes)
    return int(worker.all_reduce(own % DIGESTS)) % DIGESTS


def _training_chunks(
    reader: TrainingReader, source: Iterable[pa.RecordBatch], held_out: HeldOut
) -> Iterator[TrainingChunk]:
    """Yield the chunks of training rows, and add those of validation rows to `held_out`."""
    for batch in source:
        flags = batch.column("validation").fill_null(False)  # The reader refuses a null.
        yield from reader.read([batch.filter(pc.invert(flags))])
        for chunk in reader.read([batch.filter(flags)]):
            held_out.chunks.append(chunk.features)


def _training_targets(targets: SpillList[Targets], held_out: HeldOut) -> Iterator[Targets]:
    """Empty a list of those chunks' targets. Yield the training rows', and add the others to `held_out`."""
    for own in targets.drain():
        if own.training.any():
            yield own
        else:
            held_out.targets.append(own)


class _KeyEncoder:
    """Turns chunks into rows of keys, and collects the rows' hashes and the values behind the keys."""

    def __init__(
        self, features: Features, allow_dense: bool, codes: bool, id_columns: IdColumns, hashes: SpillList[Array]
    ) -> None:
        self.hashes = hashes
        self.names = ValueNames(features, tuple(id_columns))
        self._id_columns = id_columns
        self._features = features
        self._allow_dense = allow_dense
        self._codes = codes

    def encode(self, chunk: TrainingChunk) -> Rows:
        """Return a chunk's rows."""
        rows = keyed_rows(chunk.features, self._features, self._codes, self._id_columns)
        if not (self._allow_dense and rows.is_dense):
            rows = _compact(rows)
        self.hashes.append(rows.hashes(chunk.label_hashes))
        self.names.read(chunk.features)
        return rows


def _in_one_form(chunks: SpillList[Rows], features: Features) -> SpillList[Rows]:
    """Return chunks that are all dense or all sparse, and that all have values or all lack them."""
    if len({rows.is_dense for rows in chunks}) > 1:
        chunks = chunks.map(lambda rows: _compact(rows) if rows.is_dense else rows)
    has_values = {len(rows.values) > 0 for rows in chunks}
    if False in has_values and (True in has_values or features.precise):
        chunks = chunks.map(lambda rows: rows._replace(values=rows.explicit_values()))
    return chunks


def no_rows(features: Features) -> Rows:
    """Return the rows of a worker without any, in the types that the other workers have."""
    keys = np.empty(0, np.int32 if features.vector else np.int64)
    return Rows(np.zeros(1, np.int64), keys, np.empty(0, np.float64 if features.precise else np.float32))


def _for_sorting(count: int, rows: Rows, targets: Targets, draws: Array) -> Columns:
    """Return a chunk's keys for sorting into `count` batches, and then the columns for `_section_of`."""
    weights = np.ones(rows.size) if targets.weights is None else targets.weights.astype(np.float64)
    offsets = [] if targets.offsets is None else [targets.offsets]
    return order_keys(draws, count), rows, targets.labels.astype(np.float64), weights, draws, *offsets


def _section_of(columns: Columns) -> Section:
    rows, labels, weights, draws, *offsets = columns
    return Section(rows, labels, weights, draws, np.zeros(len(labels), bool), *offsets)


def _compact(rows: Rows) -> Rows:
    """Return the rows without their zeros, and without values if all are 1."""
    if rows.is_dense or not rows.values.all():
        rows = rows.take(np.arange(rows.size))
    if (rows.values == 1).all():
        rows = rows._replace(values=np.empty(0, rows.values.dtype))
    return rows


def _find_id_columns(
    worker: Worker, chunks: SpillList[TrainingChunk], features: Features, columns: list[int], known: Container[int]
) -> IdColumns:
    """Return those `columns` whose numbers are all whole, and mostly repeat, and aren't all among the small codes.

    Each has bounds, beyond which a new id is to count as missing. As a number, it would swamp the pairs that it is in.
    """
    counts = np.zeros((len(columns), 4), np.int64)
    for chunk in chunks:
        counts += [_count_kinds(_finite_values(chunk, column)) for column in columns]
    found = {}
    for column, (rows, fractional, uncoded, large) in zip(columns, worker.all_reduce(counts).tolist(), strict=True):
        if not (rows if column in known else uncoded and not fractional):
            continue
        unique = UniqueCount()
        low, high = np.inf, -np.inf
        for values in (_finite_values(chunk, column) for chunk in chunks):
            unique.add(number_keys(values, column))
            low, high = values.min(initial=low), values.max(initial=high)
        if column not in known and unique.total(worker) > _UNIQUE_FRACTION * rows:
            continue
        if large and not features.precise:
            raise PrecisionError(f"float32 may have rounded the ids in {features.name(column)!r}")
        low, high = worker.combine(_widest_range, [np.array([low, high], np.float64)])[0].tolist()
        found[column] = low - (high - low), high + (high - low)
    return found


def _finite_values(chunk: TrainingChunk, column: int) -> Array:
    values = chunk.features.matrix[:, column].astype(np.float64)
    return values[np.isfinite(values)]


def _count_kinds(values: Array) -> list[int]:
    """Count the values, and those that have a fraction, that lie outside the small codes, and that are large."""
    kinds = values != np.floor(values), (values < 0) | (values >= CODES), np.abs(values) >= WHOLE_IN_FLOAT32
    return [len(values), *(int(kind.sum()) for kind in kinds)]


def _widest_range(state: dict[str, Any], ranges: list[Array]) -> Array:
    return np.array([min(low for low, _ in ranges), max(high for _, high in ranges)])


def describe_labels(worker: Worker, held: SpillList[Section]) -> LabelStats:
    """Return the mean and the deviation of all workers' labels, which may have any magnitude."""
    greatest = np.array([max(np.abs(section.labels).max(initial=0) for section in held)])
    (size,) = scaling.greatest_sizes(worker, np.zeros(1, np.int64), greatest).values
    unit = float(scaling.power_of_two(size))

    def total_of(term: Callable[[Array, Array], Any]) -> Any:
        """Return the sum over all workers of a function of a section's labels, in that unit, and of its weights."""
        return worker.all_reduce(np.sum([term(own.labels / unit, own.weights) for own in held], axis=0))

    total, squared, moment = total_of(lambda y, weights: [weights.sum(), (weights**2).sum(), (weights * y).sum()])
    mean = float(moment / total)
    deviation = math.sqrt(total_of(lambda y, weights: (weights * (y - mean) ** 2).sum()) / total)
    if deviation <= _ROUNDING * abs(mean):
        deviation = 0.0
    return LabelStats(float(total), float(total - squared / total), mean * unit, deviation * unit)
