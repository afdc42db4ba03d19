"""A trained Word2Vec model without Spark: what `sparkps.load` returns, and what `transform` runs in its tasks."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import ArgumentError, require, require_count
from sparkps.jit import Array, kernel
from sparkps.learn.data.decoding import as_arrow
from sparkps.learn.data.local_frames import column_of
from sparkps.learn.model import ModelData
from sparkps.learn.part_files import KEY, PartFiles, PartMapper
from sparkps.learn.row_source import MemoryRows, PartFileRows, RowSource
from sparkps.learn.word2vec import text_format
from sparkps.learn.word2vec.sentences import flatten, word_keys

# The names of the saved columns
WORD = "word"
COUNT = "count"
VECTOR = "vector"
_COSINE = "cosine"
_NEAREST_FIRST = [(_COSINE, "descending"), (COUNT, "descending"), (KEY, "ascending")]
_ROWS_AT_ONCE = 10_000  # in a batch of `to_batches`


@dataclass(eq=False)
class WordVectors:
    """A vector for each word, usable without Spark. `sparkps.load` and `Word2VecModel.predictor()` return one.

    It works like a read-only dict: `vectors["tea"]` is a word's vector, and `in`, `len` and iteration go by
    the words. The most frequent word comes first.

    A model that was too large to collect reads its part files as it needs them. Its words come in no useful
    order, and `words`, `counts`, `vectors`, `to_table` and `save_text` raise a LimitError.

    Attributes:
        rows: The vectors by their words' keys, with each word and its count.
        column: Where `embed` looks for a table's sentences.
        lowercase: Whether `embed` reads words in lower case, as the fit did.
    """

    kind: ClassVar[str] = "word2vec"
    known_additions: ClassVar[frozenset[str]] = frozenset()

    rows: RowSource
    column: str
    lowercase: bool = False

    @classmethod
    def from_arrays(
        cls, words: pa.Array, counts: Array, vectors: Array, column: str, lowercase: bool = False
    ) -> "WordVectors":
        """Make a model in memory.

        Args:
            words: Distinct strings, the most frequent first.
            counts: How often each occurred.
            vectors: A float32 matrix with a row for each.
            column: Where `embed` looks for a table's sentences.
            lowercase: Whether `embed` reads words in lower case.
        """
        rows = MemoryRows(word_keys(words), vectors, {WORD: words, COUNT: pa.array(counts)})
        return cls(rows, column, lowercase)

    @classmethod
    def from_parts(cls, parts: PartFiles, size: int, column: str, lowercase: bool = False) -> "WordVectors":
        """Make a model that reads vectors of this `size` from part files. The rest is as in `from_arrays`."""
        return cls(PartFileRows(parts, VECTOR, size, np.float32), column, lowercase)

    def __repr__(self) -> str:
        return f"WordVectors({len(self):,} words of size {self.size})"

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        return (word.as_py() for batch in self.rows.batches() for word in batch.attributes[WORD])

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and bool(self.rows.contains(_key_of(word))[0])

    def __getitem__(self, word: str) -> Array:
        require(word in self, f"{word!r} isn't in the vocabulary")
        return self.rows.lookup(_key_of(word))[0]

    @property
    def size(self) -> int:
        """The length of a vector."""
        return self.rows.width

    @property
    def words(self) -> pa.Array:
        """All words, as an Arrow array."""
        return self._all_rows.attributes[WORD]

    @property
    def counts(self) -> Array:
        """How often each of `words` occurred in the training data."""
        return self._all_rows.attributes[COUNT].to_numpy()

    @property
    def vectors(self) -> Array:
        """A float32 matrix with a row for each of `words`."""
        return self._all_rows.values

    @property
    def parts(self) -> PartFiles | None:
        """The part files of a model that was too large to collect. Otherwise None."""
        return self.rows.parts

    def embed(self, sentences: Any) -> Array:
        """Return each sentence's mean vector. Unknown and null words count as zeros, as in MLlib.

        Args:
            sentences: A list, pandas series or Arrow array of lists of words, or a table that has the model's
                `column`.

        Returns:
            A float64 matrix with a row for each sentence. An empty or null sentence gives zeros.
        """
        if isinstance(sentences, pa.Table | pa.RecordBatch | dict) or hasattr(sentences, "columns"):
            sentences = column_of(sentences, self.column)
        offsets, words = flatten(as_arrow(sentences, self.column), self.column)
        if self.lowercase:
            words = pc.utf8_lower(words)
        means = np.zeros((len(offsets) - 1, self.size))
        for run in self.rows.gather(offsets, word_keys(words)):
            _average(run.rows.values, run.offsets, run.indices, means[run.examples])
        return means

    def predict(self, table: Any) -> Array:
        """Return `embed(table)`. Every loaded model has a method of this name."""
        return self.embed(table)

    def synonyms(self, word: Any, count: int, each: PartMapper = map) -> list[tuple[str, float]]:
        """Return the words that are nearest to another word, or to a vector.

        Args:
            word: A word of the vocabulary, which is left out of the result, or a vector of length `size`.
            count: The most words to return.
            each: A function like `map`, which may spread the reading of part files. Every one of them is
                read.

        Returns:
            Pairs of a word and its cosine similarity, the greatest first. Of equals, the most frequent comes
            first.
        """
        require_count("the number of synonyms", count)
        is_word = isinstance(word, str)
        direction = self._direction_of(self[word] if is_word else word)
        candidates = pa.Table.from_batches(self.rows.map_rows(partial(_nearest, direction, count + 1), each))
        ranked = candidates.sort_by(_NEAREST_FIRST)[: count + 1]
        cosines = ranked[_COSINE].to_numpy().clip(-1, 1)
        found = zip(ranked[WORD].to_pylist(), cosines.tolist(), strict=True)
        return [(other, cosine) for other, cosine in found if not (is_word and other == word)][:count]

    def save_text(self, path: "str | os.PathLike[str]") -> None:
        """Write the word2vec text format, as UTF-8. White space in a word becomes "_".

        Args:
            path: A local file. An older file there stays whole until the new one is.
        """
        text_format.write(path, self.words, self.vectors)

    def to_table(self) -> pa.Table:
        """Return an Arrow table with the columns `word`, `count` and `vector`."""
        return pa.table({WORD: self.words, COUNT: self.counts, VECTOR: text_format.as_large_lists(self.vectors)})

    def to_batches(self, number: int) -> Iterator[pa.RecordBatch]:
        """Yield the columns `word` and `vector` for some of the words, in small Arrow batches.

        Args:
            number: Which words: those of this batch of `rows`, from 0 up to `rows.batch_count`.
        """
        rows = self.rows.batch(number)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            own = slice(start, start + _ROWS_AT_ONCE)
            words = rows.attributes[WORD][own].cast(pa.string())
            vectors = text_format.as_large_lists(rows.values[own]).cast(pa.list_(pa.float32()))
            yield pa.RecordBatch.from_arrays([words, vectors], [WORD, VECTOR])

    def input_names(self) -> list[str]:
        """Return the name of the column that the model reads."""
        return [self.column]

    def output_schema(self) -> pa.Schema:
        """Return the name and type of the one column of `output_columns`."""
        return pa.schema({VECTOR: pa.list_(pa.float64())})

    def output_columns(self, table: Any) -> dict[str, Array]:
        """Return `embed(table)` as the column `vector`."""
        return {VECTOR: self.embed(table)}

    def for_serving(self) -> "WordVectors":
        """Return these vectors, which hold nothing for further learning."""
        return self

    def to_data(self) -> ModelData:
        """Return all that a save must keep."""
        fields = {"column": self.column, "size": self.size, "lowercase": self.lowercase}
        tables = {} if self.parts else {"vectors": self.to_table()}
        return ModelData(self.kind, fields, tables, self.parts)

    @classmethod
    def from_data(cls, data: ModelData) -> "WordVectors":
        """Return the model whose `to_data` gave `data`."""
        size = data.fields["size"]
        column = data.fields["column"]
        lowercase = data.fields.get("lowercase", False)
        if data.parts:
            return cls.from_parts(data.parts, size, column, lowercase)
        words, counts, lists = (data.tables["vectors"][name].combine_chunks() for name in (WORD, COUNT, VECTOR))
        vectors = np.array(lists.flatten(), np.float32).reshape(len(words), size)
        return cls.from_arrays(words.cast(pa.large_string()), counts.to_numpy(), vectors, column, lowercase)

    @property
    def _all_rows(self) -> MemoryRows:
        return self.rows.in_memory("an array or a text file of all words", "use the model's getVectors(), or ")

    def _direction_of(self, vector: Any) -> Array:
        """Return a checked vector as float32 of length 1. Zeros stay as they are."""
        try:
            values = np.asarray(vector.toArray() if hasattr(vector, "toArray") else vector, np.float64)
        except (TypeError, ValueError):
            raise ArgumentError(f"synonyms are found for a word or a vector, not for {vector!r}") from None
        size = self.size
        require(values.shape == (size,), f"expected a word or a vector of size {size}, not the shape {values.shape}")
        require(np.isfinite(values).all(), "the vector to find synonyms for has values that aren't finite")
        values = values / (np.abs(values).max() or 1)  # so that no square overflows
        return (values / (np.linalg.norm(values) or 1)).astype(np.float32)


def _key_of(word: str) -> Array:
    return word_keys(pa.array([word]))


def _nearest(direction: Array, count: int, rows: MemoryRows) -> pa.RecordBatch:
    """Return the key, word, count and cosine of the `count` rows whose cosines to a direction are the greatest."""
    cosines = np.divide(rows.values @ direction, rows.norms, out=np.zeros(len(rows)), where=rows.norms > 0)
    rank = max(0, len(rows) - count)
    best = np.flatnonzero(cosines >= np.partition(cosines, rank)[rank])  # with all that tie for the last place
    counts = rows.attributes[COUNT].to_numpy()
    best = best[np.lexsort([-counts[best], -cosines[best]])][:count]
    columns = [rows.keys[best], rows.attributes[WORD].take(best), counts[best], cosines[best]]
    return pa.record_batch(columns, [KEY, WORD, COUNT, _COSINE])


@kernel
def _average(vectors: Array, offsets: Array, indices: Array, means: Array) -> None:
    """Turn the zeros in `means` into each sentence's mean of its rows of `vectors`. The index -1 counts as zeros."""
    for i in range(len(means)):
        for row in indices[offsets[i] : offsets[i + 1]]:
            if row >= 0:
                for j in range(means.shape[1]):
                    means[i, j] += vectors[np.uint64(row), j]
        for j in range(means.shape[1]):
            means[i, j] /= max(1, offsets[i + 1] - offsets[i])
