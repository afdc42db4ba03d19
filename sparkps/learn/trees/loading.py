"""Reading a worker's rows once, and agreeing with the other workers on bins and categories.

Categories come from exact counts, and bins from `sampling`. Neither depends on how the rows are partitioned.
"""

import mmap
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.io.spill import RowMemory, SpillList
from sparkps.jit import Array
from sparkps.learn.data.chunks import group_sizes, slices_of
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk, TrainingChunk, TrainingReader
from sparkps.learn.data.rows import HASH_MULTIPLIER, Rows
from sparkps.learn.data.targets import DatasetStats, LabelSpec, Targets
from sparkps.learn.trees import doubles, frequent, sampling
from sparkps.learn.trees.binning import BinMapper, mapper_of
from sparkps.learn.trees.bins import Bins, Cells, bins_for
from sparkps.learn.trees.categories import (
    Census,
    Dictionary,
    WideFeatures,
    agree_on_strings,
    bits_of,
    listed,
    take_out_wide,
    without_nulls,
)
from sparkps.learn.trees.edges import Binning, Edges
from sparkps.learn.trees.forest import Forest
from sparkps.learn.trees.initial import InitialForest
from sparkps.learn.trees.inputs import Categories, TermsByFeature
from sparkps.learn.trees.new_categories import CodeCounts, count_codes
from sparkps.learn.trees.sampling import HeldRows
from sparkps.learn.trees.vocabulary import Vocabulary

_MAX_BINS = 255  # so that a byte also holds the bin for missing values
_MAPPED_BYTES = 1 << 16  # An array of this size gets pages of its own.
_BYTES_A_ROW = 32  # about, beside its bins: its label, weight and hash, its packed derivatives, and its number
_BYTES_AN_OUTPUT = 16  # of a row: its margin and its derivatives


class BinnedRows(NamedTuple):
    """One worker's binned rows, and what all workers have agreed on. Each list has an item for each block of rows."""

    bins: Bins
    cells: SpillList[Cells]
    hashes: SpillList[Array]  # empty arrays, unless trees choose among the rows
    targets: SpillList[Targets]
    wide: WideFeatures
    bin_mapper: BinMapper
    edges: Edges  # in the features' own values, which a `BinMapper` lacks for doubles
    names: dict[int, list[str]]  # each string feature's categories, by code
    stats: DatasetStats  # Its width counts the terms too.
    terms: TermsByFeature
    without_nulls: list[int]  # as `categories.without_nulls` finds them
    digest: int  # of all workers' training rows, in any order
    initial_margins: SpillList[Array]  # (outputs, rows), if the fit continues from a forest
    code_counts: CodeCounts  # of such a fit, whose `opposed` are then (1, rows) for each block

    def categories(self) -> Categories:
        """Return the categories of each categorical feature. That of strings is listed even if it has no bins."""
        return self.names | listed(self.edges, self.wide, self.names)


def load(
    worker: Worker,
    source: Iterable[pa.RecordBatch],
    spec: LabelSpec,
    max_bins: int,
    subsampled: bool,
    initial: InitialForest | None = None,
) -> BinnedRows:
    """Read and bin this worker's rows. `subsampled` says that trees will choose rows by their hashes."""
    features = spec.features
    max_bins = min(max_bins, _MAX_BINS)
    memory = worker.memory
    reader = TrainingReader(worker, spec)
    vocabulary = Vocabulary(worker, features)
    decoder = _Decoder(features, vocabulary, memory, initial.forest if initial else None)
    with worker.phase("load"):
        chunks = memory.hold(map(decoder.decode, reader.read(source)))
    targets, stats = reader.finish(sum(decoder.entries))
    hashes = memory.hold(map(Targets.mixed_into, targets, decoder.hashes.drain()))
    with worker.phase("binning"):
        held = HeldRows(chunks, hashes, targets)
        digest = _digest(worker, held)
        rows = sum(int(own.training.sum()) for own in targets)
        census = Census(rows, stats.rows, max_bins - 1)
        names = agree_on_strings(worker, held, decoder.dictionaries, census) if features.text else {}
        entries = decoder.entries
        if features.with_terms:
            vocabulary.agree(held, census)
            stats = stats._replace(width=stats.width + len(vocabulary.terms))
            held = held._replace(chunks=vocabulary.joined(chunks).map(partial(_compact, width=stats.width)))
            entries = [_non_zeros(chunk) for chunk in held.chunks]
        category_counts = {feature: min(len(categories), census.bins) for feature, categories in names.items()}
        binning = Binning(max_bins, list(features.nominal), category_counts)
        counts = frequent.HashCounts(hashes, targets)
        ((repeated, _),) = frequent.by_frequency(worker, [counts], rows, stats.rows, frequent.RAREST)
        edges = sampling.agree_on_edges(worker, held, counts.lowest, repeated, stats, binning)
        never_null = without_nulls(worker, held, edges, census)
        chunks, wide = take_out_wide(worker, held, edges, names, census)
        code_counts = CodeCounts({}, {}, memory.hold())
        if initial:
            held = held._replace(chunks=chunks)
            code_counts = count_codes(worker, held, edges, wide, listed(edges, wide, names), initial.known_categories)
        if subsampled:
            frequent.tell_repeats_apart(worker, hashes, targets, repeated, counts.counts_of(repeated))
        elif not (spec.validation or spec.group):
            hashes = hashes.map(lambda own: np.empty(0, np.uint64))
        if features.precise:
            edges = edges._replace(values=edges.values.astype(np.float64))  # A sample without values has no type.
            chunks, mapper = doubles.encode(chunks, edges)
        else:
            mapper = mapper_of(*edges)
        blocks = _in_blocks(memory, HeldRows(chunks, hashes, targets), wide, entries, mapper, stats)
        margins = decoder.margins
        if initial:
            margins = _transposed(margins, blocks[3], initial.forest.outputs, memory)
            code_counts = code_counts._replace(opposed=_transposed(code_counts.opposed, blocks[3], 1, memory))
        return BinnedRows(
            *blocks, mapper, edges, names, stats, vocabulary.terms, never_null, digest, margins, code_counts
        )


def _digest(worker: Worker, held: HeldRows) -> int:
    """Return the sum of 31 bits of each training row's hash."""
    total = 0
    for hashes, targets in zip(held.hashes, held.targets, strict=True):
        bits = hashes >> np.uint64(33)
        total += int((bits if targets.validation is None else bits[targets.training]).sum())
    return int(worker.all_reduce(total))


def _transposed(
    by_chunk: SpillList[Array], blocks: SpillList[Targets], outputs: int, memory: RowMemory
) -> SpillList[Array]:
    """Empty the chunks' arrays, (rows, outputs), into an array of shape (outputs, rows) for each block."""
    chunks = by_chunk.drain()

    def block_of(targets: Targets) -> Array:
        block = np.empty((outputs, len(targets.labels)))
        first = 0
        while first < block.shape[1]:
            chunk = next(chunks)
            block[:, first : first + len(chunk)] = chunk.T
            first += len(chunk)
        return block

    joined = memory.hold(map(block_of, blocks))
    by_chunk.clear()
    return joined


def _in_blocks(
    memory: RowMemory, held: HeldRows, wide: WideFeatures, entries: list[int], mapper: BinMapper, stats: DatasetStats
) -> tuple[Bins, SpillList[Cells], SpillList[Array], SpillList[Targets], WideFeatures]:
    """Empty the chunks into blocks of bins: into one, if the budget allows. `entries` are each chunk's non-zeros.

    Floats and bins are never both whole in memory. A worker without rows gets an empty block.
    """
    rows = [len(targets.labels) for targets in held.targets]
    entries = [own + len(wide.indices) * count for own, count in zip(entries, rows, strict=True)]
    bins = bins_for(mapper, sum(rows), sum(entries))
    outputs = len(stats.classes) if len(stats.classes) > 2 else 1
    row_bytes = _BYTES_A_ROW + _BYTES_AN_OUTPUT * outputs + 2 * len(wide.indices)
    sizes = [bins.bytes_for(*chunk) + row_bytes * chunk[0] for chunk in zip(rows, entries, strict=True)]
    most = memory.resident_bytes if sum(sizes) <= memory.resident_bytes else 3 * memory.block_bytes
    counts = [len(group) for group in group_sizes(sizes, most)] or [0]
    no_targets = Targets(np.empty(0, np.int32 if stats.classes else np.float64), None, None)
    chunks, hashes, targets = held.chunks.drain(), held.hashes.drain(), held.targets.drain()
    codes = wide.codes.drain()
    no_codes = np.empty((len(wide.indices), 0), np.uint16)
    spans = slices_of(counts)
    blocks = (
        bins,
        memory.hold(bins.cells_of(islice(chunks, at.stop - at.start), sum(rows[at]), sum(entries[at])) for at in spans),
        memory.hold(np.concatenate([np.empty(0, np.uint64), *islice(hashes, count)]) for count in counts),
        memory.hold(Targets.joined([*islice(targets, count)] or [no_targets]) for count in counts),
        wide._replace(codes=memory.hold(np.hstack([no_codes, *islice(codes, count)]) for count in counts)),
    )
    for emptied in (*held, wide.codes):
        emptied.clear()
    return blocks


class _Decoder:
    """Turns chunks into rows, and collects the rows' hashes, the strings' dictionaries and any initial margins."""

    def __init__(self, features: Features, vocabulary: Vocabulary, memory: RowMemory, initial: Forest | None) -> None:
        self._features = features
        self._initial = initial
        self._vocabulary = vocabulary
        self.dictionaries = {feature: Dictionary() for feature in features.text}
        self.entries: list[int] = []  # the most that each chunk needs
        self.hashes: SpillList[Array] = memory.hold()
        self.margins: SpillList[Array] = memory.hold()
        self._is_raw = features.vector is None

    def decode(self, read: TrainingChunk) -> Rows:
        """Return a chunk's rows. A string's cell has the bits of its local code, until `agree_on_strings`."""
        chunk, label_hashes = read
        if self._initial:
            self.margins.append(self._initial.chunk_margins(chunk, self._features))
        if self._is_raw:
            self.hashes.append(self._write_local_codes(chunk, self._vocabulary.add(chunk, label_hashes)))
            rows = chunk.numbers
            self.entries.append(rows.entries + sum(len(terms.codes) for terms in chunk.terms.values()))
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
            bits_of(chunk.matrix)[:, feature] = values
        return hashes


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
    return chunk.densified(width)
