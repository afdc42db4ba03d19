"""A worker's sentences as word numbers, and the vocabulary that all workers agree on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.errors import DataError
from sparkps.jit import Array, kernel, mix, uniform
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.combiners import from_first_worker
from sparkps.learn.data.source import BatchSource
from sparkps.learn.word2vec.sentences import COLUMN, flatten, word_keys

COUNTS = "counts"  # the table of how often each word occurs


class Corpus(NamedTuple):
    """One worker's sentences, and the vocabulary.

    A word's number is its index in the vocabulary, which has the most frequent first and is the same on all workers.
    """

    keys: Array  # by number
    counts: Array  # by number, over all workers
    own_counts: Array  # by number, on this worker
    words: Array  # the int32 numbers of all sentences' words
    spans: Array  # each sentence's (start, end) in `words`, ordered by a hash of its content
    strings: pa.Array  # the strings of the words that no worker of a lower rank has

    def subsampled(self, sentences: Array, keep: Array, seed: int) -> tuple[Array, Array]:
        """Return the offsets and words of these sentences, subsampled: a word stays at its probability in `keep`."""
        spans = self.spans[sentences]
        offsets = np.zeros(len(spans) + 1, np.int64)
        words = np.empty(np.diff(spans).sum(), np.int64)
        _subsample(self.words, spans, keep, seed, offsets, words)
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
    chunks: BatchSource[_SentenceChunk]


def load(worker: Worker, source: Iterable[pa.RecordBatch], name: str, min_count: int, max_length: int) -> Corpus:
    """Read this worker's sentences, and agree on the vocabulary. `name` is the user's column, for messages.

    Step 0 commits the counts, so a worker that starts at a later step only reads them.
    """
    with worker.phase("load"):
        local = _read(source, name)
    with worker.phase("prepare"):
        table = worker.keyed_table(COUNTS)
        if worker.step == 0:
            table.push(local.counts, local.keys)
            worker.clock()
        vocabulary = _vocabulary(table, name, min_count) if worker.rank == 0 else None
        ((keys, counts),) = worker.combine(from_first_worker, [vocabulary])
        index = KeyIndex(len(keys))
        index.add(keys)
        numbers = index.find(local.keys)  # by local number; -1 for a word that is too rare
        known = numbers >= 0
        own_counts = np.zeros(len(keys), np.int64)
        own_counts[numbers[known]] = local.counts[known]
        (first_ranks,) = worker.combine(_first_holders, [np.packbits(own_counts > 0)])
        strings = local.strings.filter(pa.array(known & (first_ranks[numbers] == worker.rank)))
        words, spans = _renumbered(local.chunks, numbers, int(own_counts.sum()), max_length)
        hashes = np.empty(len(spans), np.uint64)
        _hash_sentences(words, spans, hashes)
        return Corpus(keys, counts, own_counts, words, spans[np.argsort(hashes)], strings)


def _read(source: Iterable[pa.RecordBatch], name: str) -> _LocalWords:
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

    chunks = BatchSource(source, decode)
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


def _renumbered(chunks: BatchSource[_SentenceChunk], numbers: Array, size: int, max_length: int) -> tuple[Array, Array]:
    """Empty `chunks`. Return the numbers of their `size` known words, and the sentences' spans."""
    words = np.empty(size, np.int32)
    spans = [np.empty((0, 2), np.int64)]
    done = 0
    for chunk in chunks.drain(reverse=True):  # The heap shrinks only from its end.
        renumbered = numbers[chunk.words]
        known = renumbered >= 0
        offsets = done + _offsets_among(known, chunk.offsets)
        words[done : offsets[-1]] = renumbered[known]
        done = offsets[-1]
        spans.append(_spans(offsets, max_length))
    return words, np.concatenate(spans)


def _spans(offsets: Array, max_length: int) -> Array:
    """Return each sentence's (start, end). A long one is cut into pieces of `max_length`, and an empty one has none."""
    pieces = (np.diff(offsets) + max_length - 1) // max_length
    first_pieces = np.cumsum(pieces) - pieces
    index_in_sentence = np.arange(pieces.sum()) - np.repeat(first_pieces, pieces)
    starts = np.repeat(offsets[:-1], pieces) + index_in_sentence * max_length
    ends = np.minimum(starts + max_length, np.repeat(offsets[1:], pieces))
    return np.column_stack([starts, ends])


@kernel
def _hash_sentences(words: Array, spans: Array, hashes: Array) -> None:
    for i in range(len(spans)):
        start, end = spans[i, 0], spans[i, 1]
        state = np.uint64(end - start)
        for at in range(start, end):
            state = mix(mix(state) ^ np.uint64(words[at]))
        hashes[i] = state


@kernel
def _subsample(source: Array, spans: Array, keep: Array, seed: int, offsets: Array, words: Array) -> None:
    """Write every word, but move on only past one that stays, so that nothing branches on chance."""
    seen = 0
    written = 0
    for i in range(len(spans)):
        start, end = spans[i, 0], spans[i, 1]
        for at in range(start, end):
            words[written] = source[at]
            written += uniform(seed, seen) < keep[source[at]]
            seen += 1
        offsets[i + 1] = written
