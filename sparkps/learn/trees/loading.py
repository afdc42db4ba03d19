"""Reading a worker's rows once, and agreeing with the other workers on bins and categories.

Categories come from exact counts, and bins from `sampling`. Neither depends on how the rows are partitioned.
"""

import mmap
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.io.spill import RowMemory, SpillList
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.chunks import group_sizes, slices_of
from sparkps.learn.data.decoding import text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk, TrainingChunk, TrainingReader
from sparkps.learn.data.rows import HASH_MULTIPLIER, Rows
from sparkps.learn.data.targets import DatasetStats, LabelSpec, Targets
from sparkps.learn.trees import doubles, frequent, sampling
from sparkps.learn.trees.binning import BinMapper, mapper_of
from sparkps.learn.trees.bins import Bins, Cells, bins_for
from sparkps.learn.trees.edges import Binning, Edges
from sparkps.learn.trees.sampling import HeldRows

_MAX_BINS = 255  # so that a byte also holds the bin for missing values
_NULL = -1  # the local code of a null string
_MAPPED_BYTES = 1 << 16  # An array of this size gets pages of its own.
_BYTES_A_ROW = 32  # about, beside its bins: its label, weight and hash, its packed derivatives, and its number
_BYTES_AN_OUTPUT = 16  # of a row: its margin and its derivatives


class BinnedRows(NamedTuple):
    """One worker's binned rows, and what all workers have agreed on. Each list has an item for each block of rows."""

    bins: Bins
    cells: SpillList[Cells]
    hashes: SpillList[Array]  # empty arrays, unless trees choose among the rows
    targets: SpillList[Targets]
    bin_mapper: BinMapper
    edges: Edges  # in the features' own values, which a `BinMapper` lacks for doubles
    names: dict[int, list[str]]  # each string feature's categories, by code
    stats: DatasetStats


def load(
    worker: Worker, source: Iterable[pa.RecordBatch], spec: LabelSpec, max_bins: int, subsampled: bool
) -> BinnedRows:
    """Read and bin this worker's rows. `subsampled` says that trees will choose rows by their hashes."""
    features = spec.features
    max_bins = min(max_bins, _MAX_BINS)
    memory = worker.memory
    reader = TrainingReader(worker, spec)
    decoder = _Decoder(features, memory.hold())
    with worker.phase("load"):
        chunks = memory.hold(map(decoder.decode, reader.read(source)))
    targets, stats = reader.finish(sum(decoder.entries))
    hashes = memory.hold(map(Targets.mixed_into, targets, decoder.hashes.drain()))
    with worker.phase("binning"):
        held = HeldRows(chunks, hashes, targets)
        rows = sum(int(own.training.sum()) for own in targets)
        names = {}
        if features.text:
            names = _agree_on_categories(worker, held, decoder.dictionaries, rows, stats.rows, max_bins - 1)
        category_counts = {feature: len(categories) for feature, categories in names.items()}
        binning = Binning(max_bins, list(features.nominal), category_counts)
        counts = frequent.HashCounts(hashes, targets)
        (repeated,) = frequent.most_frequent(worker, [counts], rows, stats.rows, frequent.RAREST)
        edges = sampling.agree_on_edges(worker, held, counts.lowest, repeated, stats, binning)
        if subsampled:
            frequent.tell_repeats_apart(worker, hashes, targets, repeated, counts.counts_of(repeated))
        elif not (spec.validation or spec.group):
            hashes = hashes.map(lambda own: np.empty(0, np.uint64))
        if features.precise:
            edges = edges._replace(values=edges.values.astype(np.float64))  # A sample without values has no type.
            chunks, mapper = doubles.encode(chunks, edges)
        else:
            mapper = mapper_of(*edges)
        blocks = _in_blocks(memory, HeldRows(chunks, hashes, targets), decoder.entries, mapper, stats)
        return BinnedRows(*blocks, mapper, edges, names, stats)


def _in_blocks(
    memory: RowMemory, held: HeldRows, entries: list[int], mapper: BinMapper, stats: DatasetStats
) -> tuple[Bins, SpillList[Cells], SpillList[Array], SpillList[Targets]]:
    """Empty the chunks into blocks of bins: into one, if the budget allows. `entries` are each chunk's non-zeros.

    Floats and bins are never both whole in memory. A worker without rows gets an empty block.
    """
    rows = [len(targets.labels) for targets in held.targets]
    bins = bins_for(mapper, sum(rows), sum(entries))
    outputs = len(stats.classes) if len(stats.classes) > 2 else 1
    row_bytes = _BYTES_A_ROW + _BYTES_AN_OUTPUT * outputs
    sizes = [bins.bytes_for(*chunk) + row_bytes * chunk[0] for chunk in zip(rows, entries, strict=True)]
    most = memory.resident_bytes if sum(sizes) <= memory.resident_bytes else 3 * memory.block_bytes
    counts = [len(group) for group in group_sizes(sizes, most)] or [0]
    no_targets = Targets(np.empty(0, np.int32 if stats.classes else np.float64), None, None)
    chunks, hashes, targets = held.chunks.drain(), held.hashes.drain(), held.targets.drain()
    spans = slices_of(counts)
    blocks = (
        bins,
        memory.hold(bins.cells_of(islice(chunks, at.stop - at.start), sum(rows[at]), sum(entries[at])) for at in spans),
        memory.hold(np.concatenate([np.empty(0, np.uint64), *islice(hashes, count)]) for count in counts),
        memory.hold(Targets.joined([*islice(targets, count)] or [no_targets]) for count in counts),
    )
    for emptied in held:
        emptied.clear()
    return blocks


class _Dictionary:
    """Gives the values of a string feature local codes: numbers from 0 that hold on this worker alone."""

    def __init__(self) -> None:
        self.index = KeyIndex()  # of the strings' keys
        self._names: list[pa.Array] = []  # by local code

    def encode(self, strings: pa.Array) -> Array:
        """Return the strings' local codes."""
        encoded = strings.dictionary_encode()
        known = self.index.size
        codes = self.index.add(text_keys(encoded.dictionary, 0))
        self._names.append(encoded.dictionary.filter(pa.array(codes >= known)))
        codes_then_null = np.append(codes, _NULL).astype(np.int32)
        return codes_then_null[encoded.indices.fill_null(len(codes)).to_numpy()]

    def keys_of(self, codes: Array) -> Array:
        """Return the key of each local code, and 0 for null."""
        if not self.index.size:
            return np.zeros(len(codes), np.int64)
        return np.where(codes == _NULL, 0, self.index.keys[codes])

    def names_of(self, keys: Array) -> list[str | None]:
        """Return the string of each key, or None where this worker hasn't seen it."""
        if not self.index.size:
            return [None] * len(keys)
        codes = self.index.find(keys)
        return pa.chunked_array(self._names).take(pa.array(codes, mask=codes < 0)).to_pylist()


class _Decoder:
    """Turns chunks into rows, and collects the rows' hashes and the strings' dictionaries."""

    def __init__(self, features: Features, hashes: SpillList[Array]) -> None:
        self.dictionaries = {feature: _Dictionary() for feature in features.text}
        self.entries: list[int] = []  # the most that each chunk needs
        self.hashes = hashes
        self._is_raw = features.vector is None

    def decode(self, read: TrainingChunk) -> Rows:
        """Return a chunk's rows. A string's cell has the bits of its local code, until `_agree_on_categories`."""
        chunk, label_hashes = read
        if self._is_raw:
            self.hashes.append(self._write_local_codes(chunk, label_hashes))
            rows = chunk.numbers
            self.entries.append(rows.entries)
        else:
            self.hashes.append(chunk.numbers.hashes(label_hashes))
            rows = _compact(chunk.numbers, chunk.width)
            self.entries.append(_non_zeros(rows))
        return Rows(rows.offsets, _mapped(rows.keys), _mapped(rows.values))

    def _write_local_codes(self, chunk: Chunk, label_hashes: Array) -> Array:
        """Put each string's local code in its cell. Return the rows' hashes, which don't depend on those codes."""
        codes = {}
        salts = label_hashes
        for feature, dictionary in self.dictionaries.items():
            codes[feature] = dictionary.encode(chunk.text[feature])
            salts = salts * HASH_MULTIPLIER + dictionary.keys_of(codes[feature]).view(np.uint64)
        hashes = chunk.numbers.hashes(salts)
        for feature, values in codes.items():
            _bits(chunk.matrix)[:, feature] = values
        return hashes


def _bits(matrix: Array) -> Array:
    """View floats as integers of the same size."""
    return matrix.view(f"i{matrix.itemsize}")


def _matrix_of(chunk: Rows) -> Array:
    """View a dense chunk as a matrix."""
    return chunk.values.reshape(chunk.size, -1)


def _mapped(array: Array) -> Array:
    """Copy a large array to pages of its own, which go back to the system when it is freed. The heap's wouldn't."""
    if array.nbytes < _MAPPED_BYTES:
        return array
    copy = np.frombuffer(mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY), array.dtype)
    copy[:] = array
    return copy


def _non_zeros(chunk: Rows) -> int:
    return int(np.count_nonzero(chunk.values != 0)) if len(chunk.values) else chunk.entries


def _compact(chunk: Rows, width: int) -> Rows:
    """Return the chunk as a matrix where that is smaller than keys and values."""
    if not len(chunk.keys) or 2 * chunk.entries <= chunk.size * width:
        return chunk
    matrix = np.zeros((chunk.size, width), chunk.values.dtype)
    matrix[chunk.row_of_entries(), chunk.keys] = chunk.explicit_values()
    return Rows.dense(matrix)


def _agree_on_categories(
    worker: Worker, held: HeldRows, dictionaries: dict[int, _Dictionary], rows: int, total: int, limit: int
) -> dict[int, list[str]]:
    """Return each string feature's most frequent values, at most `limit`, and write their codes in the chunks.

    This worker has so many training `rows` of the `total`.
    """
    categories = frequent.most_frequent(worker, _count_values(held, dictionaries), rows, total, limit)
    final_codes = {}
    own_names = []
    for (feature, dictionary), keys in zip(dictionaries.items(), categories, strict=True):
        final_codes[feature] = _final_codes(dictionary, keys)
        own_names.append(dictionary.names_of(keys))
    for matrix in map(_matrix_of, held.chunks):
        for feature, codes in final_codes.items():
            matrix[:, feature] = codes[_bits(matrix)[:, feature]]
    (names,) = worker.combine(_category_names, [own_names])
    return dict(zip(dictionaries, names, strict=True))


def _count_values(held: HeldRows, dictionaries: dict[int, _Dictionary]) -> list[frequent.ListedCounts]:
    """Return how many of this worker's training rows have each value of each string feature."""
    counts = {feature: np.zeros(own.index.size + 1, np.int64) for feature, own in dictionaries.items()}  # then null
    for chunk, training in held.with_masks():
        for feature, own_counts in counts.items():
            np.add.at(own_counts, _bits(_matrix_of(chunk))[:, feature][training], 1)
    return [frequent.ListedCounts(own.index.keys, counts[feature][:-1]) for feature, own in dictionaries.items()]


def _final_codes(dictionary: _Dictionary, keys: Array) -> Array:
    """Return what each local code becomes: its index among `keys`, or the next code for all others, or NaN for null."""
    codes = np.full(dictionary.index.size + 1, len(keys), np.float32)
    codes[dictionary.index.find(keys)] = np.arange(len(keys))  # A key that this worker lacks lands in the last entry.
    codes[_NULL] = np.nan
    return codes


def _category_names(state: dict[str, Any], by_worker: list[list[list[str | None]]]) -> list[list[str]]:
    """Return each feature's categories, each as the first worker that has seen it names it."""
    result = []
    for of_feature in zip(*by_worker, strict=True):
        by_category = zip(*of_feature, strict=True)
        result.append([next(name for name in names if name is not None) for names in by_category])
    return result
