"""The strings behind a model's hashed keys, so that coefficients can be shown by column and value."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.jit import Array, kernel, mix
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.decoding import NULL_SPELLINGS, text_keys
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk
from sparkps.learn.data.terms import MISSING_SUFFIX

if TYPE_CHECKING:
    import pandas as pd

CODES = 64  # the whole numbers, from 0, that have keys of their own in a factorization machine
NO_NAMES = pa.schema({"key": pa.int64(), "column": pa.int32(), "value": pa.large_string()}).empty_table()


def number_keys(values: Array, column: int) -> Array:
    """Hash a column's numbers to int64 keys."""
    keys = values.astype(np.float64).view(np.int64)
    _hash_numbers(keys, column)
    return keys


@kernel
def _hash_numbers(bits: Array, column: int) -> None:
    for i in range(len(bits)):
        bits[i] = np.int64(mix(mix(column) ^ mix(bits[i])))


class ValueNames:
    """Gathers the distinct strings of a worker's raw columns, and the distinct numbers of its `id_columns`."""

    def __init__(self, features: Features, id_columns: tuple[int, ...]) -> None:
        self._origins = features.origins
        self._id_columns = id_columns
        self._seen = KeyIndex()
        self._found = [NO_NAMES]

    def read(self, chunk: Chunk) -> None:
        """Keep the values that no earlier chunk had."""
        distinct = {column: text.unique() for column, text in chunk.text.items()}
        distinct |= {column: terms.with_missing_named().names for column, terms in chunk.terms.items()}
        for column, values in distinct.items():
            keys = text_keys(values, column)
            new = self._new(keys)
            self._keep(keys[new], column, values.take(new))
        for column in self._id_columns:
            numbers = np.unique(chunk.matrix[:, column])
            numbers = numbers[(numbers < 0) | (numbers >= CODES)]
            keys = number_keys(numbers, column)
            new = self._new(keys)
            self._keep(keys[new], column, _as_text(numbers[new], self._origins.get(column, 0)))

    def _new(self, keys: Array) -> Array:
        """Add distinct keys to those seen, and return the indices of the new ones."""
        known = self._seen.size
        return np.flatnonzero(self._seen.add(keys) >= known)

    def _keep(self, keys: Array, column: int, values: pa.Array) -> None:
        self._found.append(pa.table([keys, np.full(len(keys), column), values], NO_NAMES.schema.names))

    def table(self) -> pa.Table:
        """Return each value with its key and its column."""
        return pa.concat_tables(table.cast(NO_NAMES.schema) for table in self._found)


def _as_text(numbers: Array, origin: int) -> pa.Array:
    """Return whole numbers, which count from `origin`, as the text of the user's own values."""
    if np.abs(numbers).max(initial=0) >= 2.0**63:
        return pa.array(numbers).cast(pa.string())
    return pa.array(numbers.astype(np.int64) + origin).cast(pa.string())


def merge_names(tables: list[pa.Table], keys: Array) -> pa.Table:
    """Return the names that `keys` have, once each, in the order of the keys.

    Those that could be taken for a null stay even without a key, so that an export knows that they are values.
    """
    table = pa.concat_tables(tables)
    if not len(table):
        return table
    spellings = pa.array([*NULL_SPELLINGS, *map(str.lower, NULL_SPELLINGS)], pa.large_string())
    keys = np.append(keys, table["key"].filter(pc.is_in(table["value"], spellings)).to_numpy())
    _, indices, _ = np.intersect1d(table["key"].to_numpy(), keys, return_indices=True)
    return table.take(indices)


def describe_keys(keys: Array, names: pa.Table, features: Features) -> "pd.DataFrame":
    """Return each key's `column` and `value`: None for a number, else a string, "(missing)" or "(null)".

    The value of a column's further feature starts with what that is, as in "hour=7".
    """
    import pandas as pd

    if features.vector is not None:
        slots = pd.Series(keys)
        unnamed = features.vector + "[" + slots.astype(str) + "]"
        return pd.DataFrame({"column": slots.map(features.names).astype(object).fillna(unnamed), "value": None})
    # Each of these frames has the keys as its index. `sparkps.learn.linear.entries` defines them.
    width = len(features.names)
    positions = np.arange(width)
    numbers = pd.DataFrame({"column": np.tile(positions, 2), "value": [None] * width + ["(missing)"] * width})
    code_columns, code_values = np.divmod(np.arange(CODES * width), CODES)
    origins = np.array([features.origins.get(position, 0) for position in range(width)])
    code_values += origins[code_columns]
    code_keys = 2 * width + np.arange(CODES * width)
    codes = pd.DataFrame({"column": code_columns, "value": code_values.astype(str)}, code_keys)
    strings = names.to_pandas().set_index("key").fillna({"value": "(null)"})
    found = pd.concat([numbers, codes, strings]).reindex(keys).reset_index(drop=True)
    for position, (_, slot_names) in features.slots.items():
        own = found["column"] == position
        named = {f"{slot}{end}": name + end for slot, name in slot_names.items() for end in ("", MISSING_SUFFIX)}
        found.loc[own, "value"] = found.loc[own, "value"].map(named).fillna(found.loc[own, "value"])
    for column, own_features in features.encodings:
        for feature, spec in zip(own_features[1:], column.kind.features[1:], strict=True):
            own = found["column"] == feature.position
            found.loc[own, "value"] = f"{spec.suffix}=" + found.loc[own, "value"].astype(str)
    return found.assign(column=found["column"].map(dict(enumerate(map(features.name, features.owners)))))
