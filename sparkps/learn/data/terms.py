"""The values of a feature that has any number of named entries in a row: tags, words, a map's keys, a vector's slots.

Such an entry is a *term*. Its value is 1, unless its column gives *amounts*, as maps and vectors do.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.jit import Array, kernel
from sparkps.learn.data.rows import Rows

RowTerms = list[tuple[str, float]]  # one row's terms, with their values
MISSING_SUFFIX = " (missing)"


class Terms(NamedTuple):
    """The terms of a batch's rows. Row i has the entries from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: Array
    codes: Array  # each entry's place in `names`
    values: Array  # floats, with NaN for a missing amount
    names: pa.Array  # distinct strings

    @staticmethod
    def of(lengths: Array, names: pa.Array, values: Array | None = None) -> "Terms":
        """Return the terms of rows that have so many of `names` each. A null or empty name is no term."""
        encoded = names.cast(pa.large_string()).fill_null("").dictionary_encode()
        codes = encoded.indices.to_numpy().astype(np.int64)
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        terms = Terms(offsets, codes, np.ones(len(codes)) if values is None else values, encoded.dictionary)
        return terms.where(codes != pc.index(terms.names, "").as_py())

    def keyed(self, keys: Array) -> Rows:
        """Return the rows, given a key for each of `names`."""
        return Rows(self.offsets, keys[self.codes], self.values)

    def where(self, kept: Array) -> "Terms":
        """Return the entries for which `kept` is true."""
        if kept.all():
            return self
        kept_before = np.append(0, np.cumsum(kept))
        return Terms(kept_before[self.offsets], self.codes[kept], self.values[kept], self.names)

    def distinct(self) -> "Terms":
        """Return each row's terms without their repeats."""
        is_first = np.empty(len(self.codes), bool)
        _mark_firsts(self.offsets, self.codes, np.full(len(self.names), -1), is_first)
        return self.where(is_first)

    def with_missing_named(self) -> "Terms":
        """Return terms in which a missing amount is a term of its own, with the value 1."""
        missing = np.isnan(self.values)
        if not missing.any():
            return self
        suffix, nothing = (pa.scalar(text, self.names.type) for text in (MISSING_SUFFIX, ""))
        names = pa.concat_arrays([self.names, pc.binary_join_element_wise(self.names, suffix, nothing)])
        codes = self.codes + len(self.names) * missing
        return Terms.of(np.diff(self.offsets), names.take(codes), np.where(missing, 1, self.values))

    def first_row(self) -> RowTerms:
        """Return the terms of the first row."""
        entries = slice(self.offsets[1])
        return list(zip(self.names.take(self.codes[entries]).to_pylist(), self.values[entries].tolist(), strict=True))


@kernel
def _mark_firsts(offsets: Array, codes: Array, last_rows: Array, is_first: Array) -> None:
    for row in range(len(offsets) - 1):
        for k in range(offsets[row], offsets[row + 1]):
            is_first[k] = last_rows[codes[k]] != row
            last_rows[codes[k]] = row
