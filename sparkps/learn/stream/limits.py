"""Which keys a stream's model keeps. The choice depends on the batches alone, so a restart makes the same one.

A new key is learned at once, as a *candidate*. It is *admitted* when enough rows have had it. A candidate that stays
away too long is forgotten, with its count. So nothing is held for a key outside the table, and `max_keys` bounds all.
"""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.learn.stream.table import KeyTable

MIN_COUNT = 3
_BYTES = 1_000_000_000  # that a table of the default `max_keys` takes, roughly
_BYTES_A_KEY = 88  # with a short string
_BYTES_A_COEFFICIENT = 12
_ADMISSION_ROWS = 100_000
_ROWS_AN_ADMITTED_KEY = 4  # The more ids there are, the longer each takes to come again.
_CANDIDATES_SHARE = 0.25  # of a full table, within which a candidate may outlast an admitted key
_SAMPLED = 8  # slots for each key that must go
_FEWEST_SAMPLED = 4096
_PHASE = 2_654_435_761  # a prime, so that each batch samples other slots


class Limits(NamedTuple):
    """The user's limits. None leaves one to follow the model."""

    min_count: int = MIN_COUNT
    admission_rows: int | None = None
    max_keys: int | None = None

    def most_keys(self, width: int, initial_keys: int) -> int:
        """Return the most keys of a model that has `width` coefficients for each, and that began with so many."""
        return self.max_keys or max(_BYTES // (_BYTES_A_KEY + _BYTES_A_COEFFICIENT * width), 2 * initial_keys)

    def expired(self, table: KeyTable, slots: Array, now: int, admitted: int) -> Array:
        """Return those of these slots whose candidates have stayed away too long. `now` counts the stream's rows."""
        patience = self.admission_rows or max(_ADMISSION_ROWS, _ROWS_AN_ADMITTED_KEY * admitted)
        return slots[(table["count"][slots] < self.min_count) & (now - table["seen"][slots] >= patience)]

    def rarest(self, table: KeyTable, count: int, now: int, rows: int, admitted: int, pinned: Array) -> Array:
        """Return the slots of up to `count` keys that seem to occur least, judging by a sample of all slots.

        The latest batch had `rows` rows. No slot of `pinned` is chosen.
        """
        size = len(table)
        sampled = min(_SAMPLED * count + len(pinned) + _FEWEST_SAMPLED, size)
        slots = (np.arange(sampled) * size // sampled + now * _PHASE % size) % size
        slots = slots[~np.isin(slots, pinned)]
        counts = table["count"][slots]
        rates = counts / (now - table["seen"][slots] + rows)
        crowded = size - admitted > _CANDIDATES_SHARE * size
        return slots[np.lexsort([rates, crowded & (counts >= self.min_count)])[:count]]
