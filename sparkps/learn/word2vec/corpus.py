"""A worker's sentences as word numbers, and the vocabulary that all workers agree on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.io.spill import RowMemory, SpillList
from sparkps.jit import Array, kernel, mix, uniform
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.combiners import from_first_worker
from sparkps.learn.data.rows import Rows
from sparkps.learn.data.sections import SortedRows, draw
from sparkps.learn.word2vec.sentences import COLUMN, flatten, word_keys

COUNTS = "counts"  # the table of how often each word occurs


class Corpus(NamedTuple):
    """One worker's sentences, and the vocabulary.

    A word's number is its index in the vocabulary, which has the most frequent first and is the same on all workers.
    """

    keys: Array  # by number
    counts: Array  # by number, over all workers
    own_counts: Array  # by number, on this worker
    sentences: SortedRows  # each a row whose keys are its words' numbers, ordered by a hash of its content
    strings: pa.Array  # the strings of the words that no worker of a lower rank has

    def subsampled(self, start: int, stop: int, order: int, keep: Array, seed: int) -> tuple[Array, Array]:
        """Return the offsets and words of the sentences from `start` up to `stop`, in the order of the seed `order`.

        They are subsampled: a word stays at its probability in `keep`.
        """
        (rows,) = self.sentences.window(start, stop, order)
        offsets = np.zeros(rows.size + 1, np.int64)
        words = np.empty(rows.entries, np.int64)
        _subsample(rows.keys, rows.offsets, keep, seed, offsets, words)
        return offsets, words[: offsets[-1]]


class _SentenceChunk(NamedTuple):
    """The sentences of one batch."""

    offsets: Array
    words: Array  # int32, in local numbers


class _LocalWords(NamedTuple):
    """One worker's words by their local numbers, which count them as they first appear, and its sentences."""

    keys: Array
    counts: Array
    strings: pa.Array
    chunks: SpillList[_SentenceChunk]


def load(worker: Worker, source: Iterable[pa.RecordBatch], name: str, min_count: int, max_length: int) -> Corpus:
    """Read this worker's sentences, and agree on the vocabulary. `name` is the user's column, for messages.

    Step 0 commits the counts, so a worker that starts at a later step only reads them.
    """
    with worker.phase("load"):
        local = _read(worker.memory, source, name)
    with worker.phase("prepare"):
        table = worker.keyed_table(COUNTS)
        if worker.step == 0:
            table.push(local.counts, local.keys)
            worker.clock()
        vocabulary = _vocabulary(table, name, min_count) if worker.rank == 0 else None
        ((keys, counts),) = worker.combine(from_first_worker, [vocabulary])
        numbers = KeyIndex.of(keys).find(local.keys)  # by local number; -1 for a word that is too rare
        known = numbers >= 0
        own_counts = np.zeros(len(keys), np.int64)
        own_counts[numbers[known]] = local.counts[known]
        (first_ranks,) = worker.combine(_first_holders, [np.packbits(own_counts > 0)])
        strings = local.strings.filter(pa.array(known & (first_ranks[numbers] == worker.rank)))
        sentences = _sorted_sentences(worker.memory, local.chunks, numbers, max_length)
        return Corpus(keys, counts, own_counts, sentences, strings)


def _read(memory: RowMemory, source: Iterable[pa.RecordBatch], name: str) -> _LocalWords:
    index = KeyIndex()
    strings = [pa.array([], pa.large_string())]

    def decode(batch: pa.RecordBatch) -> _SentenceChunk:
        offsets, words = flatten(batch.column(COLUMN), name)
        if words.null_count:
            offsets = _offsets_among(words.is_valid().to_numpy(zero_copy_only=False), offsets)
            words = words.drop_null()
        seen = index.size
        numbers = index.add(word_keys(words))
        first_appearances = np.searchsorted(np.maximum.accumulate(numbers), np.arange(seen, index.size))
        strings.append(words.take(first_appearances))
        return _SentenceChunk(offsets, numbers.astype(np.int32))

    chunks = memory.hold(map(decode, filter(len, source)))
    counts = np.zeros(index.size, np.int64)
    for chunk in chunks:
        np.add.at(counts, chunk.words, 1)
    return _LocalWords(index.keys, counts, pa.concat_arrays(strings), chunks)


def _offsets_among(stays: Array, offsets: Array) -> Array:
    """Return the sentences' offsets once only the words that `stays` marks are left."""
    return np.concatenate([[0], np.cumsum(stays)])[offsets]


def _vocabulary(table: KeyedTable, name: str, min_count: int) -> tuple[Array, Array]:
    """Return the keys and counts of the words that are frequent enough. The others never leave the shards."""

    def frequent(keys: Array, counts: Array) -> tuple[Array, Array, int]:
        return keys[counts >= min_count], counts[counts >= min_count], counts.max()

    answers = table.apply(frequent, keys=True)
    if not answers:
        raise DataError(f"column {name!r} has no words to learn from")
    all_keys, all_counts, greatest = zip(*answers, strict=True)
    if max(greatest) < min_count:
        raise DataError(
            f"no word in column {name!r} reaches minCount={min_count}; the greatest count is {max(greatest)}"
        )
    keys = np.concatenate(all_keys)
    counts = np.concatenate(all_counts)
    order = np.lexsort([keys, -counts])
    return keys[order], counts[order]


def _first_holders(state: dict[str, Any], held: list[Array]) -> Array:
    """Return the lowest rank that has each word, given each worker's bitmap of its words."""
    ranks = np.zeros(8 * len(held[0]), np.int32)
    for rank in reversed(range(len(held))):
        ranks[np.unpackbits(held[rank]).view(bool)] = rank
    return ranks


def _sorted_sentences(memory: RowMemory, chunks: SpillList[_SentenceChunk], numbers: Array, longest: int) -> SortedRows:
    """Empty `chunks`, and return their sentences with only the known words, by their `numbers`."""

    def renumbered(chunk: _SentenceChunk) -> tuple[Rows]:
        words = numbers[chunk.words].astype(np.int32)
        offsets = _offsets_among(words >= 0, chunk.offsets)
        return (Rows(_cut_offsets(offsets, longest), words[words >= 0], np.empty(0, np.float32)),)

    def hashes_of(chunk: tuple[Rows]) -> Array:
        hashes = np.empty(chunk[0].size, np.uint64)
        _hash_sentences(chunk[0].keys, chunk[0].offsets, hashes)
        return hashes

    if not chunks:
        chunks.append(_SentenceChunk(np.zeros(1, np.int64), np.empty(0, np.int32)))
    sentences: SpillList[Any] = chunks.map(renumbered)
    return SortedRows(memory, draw(memory, memory.hold(map(hashes_of, sentences)), seed=0), sentences)


def _cut_offsets(offsets: Array, longest: int) -> Array:
    """Return the offsets with each long sentence cut into pieces of `longest` words, and without the empty ones."""
    pieces = (np.diff(offsets) + longest - 1) // longest
    first_pieces = np.cumsum(pieces) - pieces
    index_in_sentence = np.arange(pieces.sum()) - np.repeat(first_pieces, pieces)
    return np.append(np.repeat(offsets[:-1], pieces) + index_in_sentence * longest, offsets[-1])


@kernel
def _hash_sentences(words: Array, offsets: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        state = np.uint64(offsets[i + 1] - offsets[i])
        for at in range(offsets[i], offsets[i + 1]):
            state = mix(mix(state) ^ np.uint64(words[at]))
        hashes[i] = state


@kernel
def _subsample(source: Array, starts: Array, keep: Array, seed: int, offsets: Array, words: Array) -> None:
    """Write every word, but move on only past one that stays, so that nothing branches on chance."""
    seen = 0
    written = 0
    for i in range(len(starts) - 1):
        for at in range(starts[i], starts[i + 1]):
            words[written] = source[at]
            written += uniform(seed, seen) < keep[source[at]]
            seen += 1
        offsets[i + 1] = written
