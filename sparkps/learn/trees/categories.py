"""Agreeing on the categories that keep their identity, by exact counts over all workers' training rows.

A category's *code* is its place among those of its feature. All other values share the next code.
A *wide* feature has more categories than bins. Its codes are held beside the cells, and `grouping` fills its cells.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex, resized
from sparkps.learn.data.decoding import text_keys
from sparkps.learn.data.rows import Rows
from sparkps.learn.trees import frequent
from sparkps.learn.trees.codes import number_codes
from sparkps.learn.trees.edges import Edges
from sparkps.learn.trees.inputs import Categories
from sparkps.learn.trees.sampling import HeldRows, first_holders

MOST_CATEGORIES = 2**16 - 2  # so that uint16 also has codes for other values, and for missing ones
_FEWEST_ROWS = 3  # that a category of a wide feature has
_NULL = -1  # the local code of a null string


class Census(NamedTuple):
    """What a choice of categories goes by."""

    rows: int  # this worker's training rows
    total: int  # those of all workers
    bins: int  # that a feature has for its categories

    def choose(self, worker: Worker, columns: list[tuple[Array, Array]]) -> list[Array]:
        """Return the ascending keys of each feature's categories, given this worker's keys and their counts."""
        counts = [frequent.ListedCounts(*column, MOST_CATEGORIES) for column in columns]
        chosen = []
        for keys, totals in frequent.by_frequency(worker, counts, self.rows, self.total, MOST_CATEGORIES):
            chosen.append(np.sort(keys[: max(self.bins, int(np.count_nonzero(totals >= _FEWEST_ROWS)))]))
        return chosen


class WideFeatures(NamedTuple):
    """The features that have more categories than bins."""

    indices: list[int]  # in the mapper, ascending
    categories: list[Array]  # of each, ascending; those of a string feature are its codes
    codes: SpillList[Array]  # for each block or chunk, uint16 (features, rows). Missing values have the last code.


class Dictionary:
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

    def names_of(self, keys: Array) -> list[str]:
        """Return the strings of keys that this worker has seen."""
        return pa.chunked_array(self._names).take(self.index.find(keys)).to_pylist() if len(keys) else []


def bits_of(matrix: Array) -> Array:
    """View floats as integers of the same size."""
    return matrix.view(f"i{matrix.itemsize}")


def agree_on_strings(
    worker: Worker, held: HeldRows, dictionaries: dict[int, Dictionary], census: Census
) -> dict[int, list[str]]:
    """Return each string feature's categories, and put their codes in the chunks, in place of the local ones' bits."""
    chosen = census.choose(worker, _count_strings(held, dictionaries))
    final_codes = [_final_codes(own, keys) for own, keys in zip(dictionaries.values(), chosen, strict=True)]
    for matrix in map(_matrix_of, held.chunks):
        for feature, codes in zip(dictionaries, final_codes, strict=True):
            matrix[:, feature] = codes[bits_of(matrix)[:, feature]]
    return dict(zip(dictionaries, names_of(worker, list(dictionaries.values()), chosen), strict=True))


def _matrix_of(chunk: Rows) -> Array:
    """View a dense chunk as a matrix."""
    return chunk.values.reshape(chunk.size, -1)


def _count_strings(held: HeldRows, dictionaries: dict[int, Dictionary]) -> list[tuple[Array, Array]]:
    """Return the keys of each string feature, and how many of this worker's training rows have each."""
    counts = {feature: np.zeros(own.index.size + 1, np.int64) for feature, own in dictionaries.items()}  # then null
    for chunk, training in held.with_masks():
        for feature, own_counts in counts.items():
            np.add.at(own_counts, bits_of(_matrix_of(chunk))[:, feature][training], 1)
    return [(own.index.keys, counts[feature][:-1]) for feature, own in dictionaries.items()]


def _final_codes(dictionary: Dictionary, keys: Array) -> Array:
    """Return what each local code becomes: its index among `keys`, or the next code for all others, or NaN for null."""
    codes = np.full(dictionary.index.size + 1, len(keys), np.float32)
    codes[dictionary.index.find(keys)] = np.arange(len(keys))  # A key that this worker lacks lands in the last entry.
    codes[_NULL] = np.nan
    return codes


def names_of(worker: Worker, dictionaries: list[Dictionary], chosen: list[Array]) -> list[list[str]]:
    """Return the strings of each feature's keys. Each is sent once, by the first worker that has seen it."""
    keys = np.concatenate(chosen)
    seen = np.concatenate([own.index.find(wanted) >= 0 for own, wanted in zip(dictionaries, chosen, strict=True)])
    (places,) = seen.nonzero()
    ((is_first, _),) = worker.combine(first_holders, [places])
    places = places[is_first]
    ends = np.cumsum([len(wanted) for wanted in chosen])
    by_feature = zip(dictionaries, np.split(places, places.searchsorted(ends[:-1])), strict=True)
    own_names = [name for dictionary, own in by_feature for name in dictionary.names_of(keys[own])]
    ((places, names),) = worker.combine(_joined_names, [[places, _to_bytes(own_names)]])
    ordered = _from_bytes(names).take(places.argsort())
    return [ordered[end - len(wanted) : end].to_pylist() for wanted, end in zip(chosen, ends.tolist(), strict=True)]


def _to_bytes(names: list[str]) -> list[Array]:
    """Return the strings' lengths and their bytes. Those travel as arrays, whose size has no limit."""
    encoded = [name.encode() for name in names]
    return [np.array([len(name) for name in encoded], np.int64), np.frombuffer(b"".join(encoded), np.uint8)]


def _from_bytes(names: list[Array]) -> pa.Array:
    lengths, text = names
    offsets = np.append(0, lengths.cumsum())
    return pa.LargeStringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(text.tobytes()))


def _joined_names(memory: dict[str, Any], parts: list[Any]) -> list[Any]:
    places, names = zip(*parts, strict=True)
    return [np.concatenate(places), [np.concatenate(field) for field in zip(*names, strict=True)]]


def without_nulls(worker: Worker, held: HeldRows, edges: Edges, census: Census) -> list[int]:
    """Return the categorical features that may have values without a code, and that are missing in no row."""
    features = edges.features[_are_full(edges, census)]
    if not len(features):
        return []
    nulls = np.zeros(len(features), np.int64)
    for chunk in held.chunks:
        nulls += np.isnan(_columns_of(chunk, features)).sum(axis=1)
    return list(features[worker.all_reduce(nulls) == 0].tolist())


def _are_full(edges: Edges, census: Census) -> Array:
    """Return which features are categorical, and use all bins."""
    return edges.categorical & (np.diff(edges.starts) == census.bins + 2)


def take_out_wide(
    worker: Worker, held: HeldRows, edges: Edges, names: dict[int, list[str]], census: Census
) -> tuple[SpillList[Rows], WideFeatures]:
    """Find the wide features, and return the chunks without their values, and those values' codes.

    In the chunks they are then missing, so even sparse rows have an entry for `Bins.rewrite` to overwrite.
    """
    full = np.flatnonzero(_are_full(edges, census))
    index_of = dict(zip(edges.features[full].tolist(), full.tolist(), strict=True))
    found = {feature: np.arange(len(names[feature]), dtype=np.float64) for feature in index_of if feature in names}
    if nominal := [feature for feature in index_of if feature not in names]:
        chosen = census.choose(worker, _count_numbers(held.with_masks(), np.array(nominal)))
        found |= {feature: np.sort(keys.view(np.float64)) for feature, keys in zip(nominal, chosen, strict=True)}
    features = [feature for feature in index_of if len(found[feature]) > census.bins]
    wide = WideFeatures([index_of[each] for each in features], [found[each] for each in features], worker.memory.hold())
    if not features:
        return held.chunks, wide

    def without_wide(chunk: Rows) -> Rows:
        codes = np.empty((len(features), chunk.size), np.uint16)
        for own, values, categories in zip(codes, _columns_of(chunk, np.array(features)), wide.categories, strict=True):
            own[:] = np.nan_to_num(number_codes(values, categories), nan=len(categories) + 1)
        wide.codes.append(codes)
        return _with_missing(chunk, np.array(features))

    return held.chunks.map(without_wide), wide


def codes_by_chunk(chunks: Iterable[Rows], edges: Edges, wide: WideFeatures) -> Iterator[dict[int, Array]]:
    """Yield each chunk's codes by categorical feature, with a last one for NaN. The wide ones have been taken out."""
    narrow = [index for index in np.flatnonzero(edges.categorical).tolist() if index not in wide.indices]
    features = edges.features[narrow + wide.indices].tolist()
    for number, chunk in enumerate(chunks):
        columns = zip(_columns_of(chunk, edges.features[narrow]), map(edges.categories, narrow), strict=True)
        codes = [np.nan_to_num(number_codes(values, own), nan=len(own) + 1) for values, own in columns]
        codes += list(wide.codes[number]) if wide.indices else []
        yield {feature: own.astype(np.int64) for feature, own in zip(features, codes, strict=True)}


def listed(edges: Edges, wide: WideFeatures, names: dict[int, list[str]]) -> Categories:
    """Return the categories of each categorical feature that has bins, by code."""
    by_index = dict(zip(wide.indices, wide.categories, strict=True))
    categories: Categories = {}
    for index in np.flatnonzero(edges.categorical).tolist():
        feature = int(edges.features[index])
        categories[feature] = (
            names[feature] if feature in names else by_index.get(index, edges.categories(index)).tolist()
        )
    return categories


def _count_numbers(chunks: Iterable[tuple[Rows, Array]], features: Array) -> list[tuple[Array, Array]]:
    """Return the bits of each feature's finite values, and how many of this worker's training rows have each."""
    indexes = [KeyIndex() for _ in features]
    counts = [np.zeros(0, np.int64) for _ in features]
    for chunk, training in chunks:
        for place, (index, values) in enumerate(zip(indexes, _columns_of(chunk, features), strict=True)):
            local_codes = index.add(bits_of(values[training & np.isfinite(values)] + 0.0))  # -0 becomes 0.
            if index.size > len(counts[place]):
                counts[place] = resized(counts[place], index.capacity)
            np.add.at(counts[place], local_codes, 1)
    return [(index.keys, own[: index.size]) for index, own in zip(indexes, counts, strict=True)]


def _columns_of(chunk: Rows, features: Array) -> Array:
    """Return the values of some features, as float64 (features, rows)."""
    if chunk.is_dense:
        return _matrix_of(chunk).T[features].astype(np.float64)
    columns = np.zeros((len(features), chunk.size))
    places = KeyIndex.of(features).find(chunk.keys)
    listed = places >= 0
    columns[places[listed], chunk.row_of_entries()[listed]] = chunk.explicit_values()[listed]
    return columns


def _with_missing(chunk: Rows, features: Array) -> Rows:
    """Return the chunk with NaN for some features in every row. A dense one is changed in place, if it may be."""
    if chunk.is_dense:
        matrix = np.require(_matrix_of(chunk), requirements="W")
        matrix[:, features] = np.nan
        return Rows.dense(matrix)
    kept = ~np.isin(chunk.keys, features)
    rows = np.append(chunk.row_of_entries()[kept], np.arange(chunk.size).repeat(len(features)))
    keys = np.append(chunk.keys[kept], np.tile(features.astype(chunk.keys.dtype), chunk.size))
    values = np.append(chunk.explicit_values()[kept], np.full(chunk.size * len(features), np.nan, chunk.values.dtype))
    order = np.argsort(rows << 32 | keys, kind="stable")
    return Rows(np.append(0, np.bincount(rows, minlength=chunk.size).cumsum()), keys[order], values[order])
