"""A factorization machine's own L2 penalty, which keeps its pairs from fitting chance.

It stands against the summed loss, on scaled features and a scaled label. What chance alone lets a key's
pairs explain grows with the root of its rows, and with the number of rare keys that it can pair with.

Long rows always have common keys, and a rare key's pairs with those would overfit. So all their keys take
the penalty of the commonest, and rare keys stay out of pairs. Short rows, such as a user and an item, have
nothing but rare keys to pair. There each key takes the penalty for its own number of rows.

With p for `factorPrior`, the greatest penalty is G = p · √(entries of all rows), and that on a linear
coefficient is 0.02 · G. In long rows, all factors take G. In short ones, those of a key that n rows have
take

    max(min(12 · p · √(partners · n), G), 7 · p · n · keys / rows),

where both of the terms in n shrink with the size of the errors. An entry's *partners* are the others in its
row.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.learn.linear.batches import count_keys, distinct_keys
from sparkps.learn.linear.curvature import Curvature
from sparkps.learn.linear.reading import LabeledRows

_SHORT_ROW = 5  # partners, at most
_LINEAR = 0.02
_BY_ROOT = 12.0
_BY_ROW = 7.0
_LOGISTIC_NOISE = 0.45  # the size of a log loss's gradient, where a scaled label's errors have 1
_LEAST_NOISE = 0.05


class Prior(NamedTuple):
    """A factorization machine's L2 penalties."""

    linear: float  # on each key's linear coefficient
    greatest: float  # G
    by_root: float | None = None  # None for long rows
    by_row: float = 0.0
    keys: float = 0.0  # how many distinct ones the short rows had

    def on_factors(self, rows: Array) -> Array:
        """Return the penalty on the factors of keys that so many rows have."""
        if self.by_root is None:
            return np.full(len(rows), self.greatest)
        return np.maximum(np.minimum(self.by_root * np.sqrt(rows), self.greatest), self.by_row * rows)

    def decayed(self, decay: float) -> "Prior":
        """Return `decay` times these penalties, for keys whose numbers of rows have been multiplied by it too."""
        by_root = None if self.by_root is None else math.sqrt(decay) * self.by_root
        return Prior(decay * self.linear, decay * self.greatest, by_root, self.by_row, decay * self.keys)

    def with_noise(self, noise: float) -> "Prior":
        """Return the prior for errors of this size, where it was for errors of 1."""
        if self.by_root is None:
            return self
        noise = min(max(noise, _LEAST_NOISE), 1.0)
        return self._replace(by_root=self.by_root * noise, by_row=self.by_row * noise)


def partners_of(examples: LabeledRows) -> float:
    """Return the mean number of entries that an entry pairs with, in all workers' rows. An id counts once."""
    return max(examples.stats.entries / examples.stats.rows - len(examples.id_columns) - 1, 1.0)


def agree_on_prior(
    worker: Worker, examples: LabeledRows, strength: float, old: Curvature | None, decay: float
) -> Prior:
    """Return the prior of this strength for all workers' rows, and for those that an `old` curvature stands for."""
    rows: float = examples.stats.rows
    entries: float = examples.stats.entries
    if old is not None:
        rows += decay * old.seen.rows
        entries += decay * old.seen.entries
    partners = partners_of(examples)
    greatest = strength * math.sqrt(entries)
    if partners > _SHORT_ROW:
        return Prior(_LINEAR * greatest, greatest)
    own = distinct_keys(section.keys for section in examples.each_rows())
    keys: float = count_keys(worker, [own])
    if old is not None and old.seen.prior:
        new_keys = count_keys(worker, [own[~old.rows_of(own).any(axis=1)]])
        keys = max(keys, decay * Prior(*old.seen.prior).keys + new_keys)
    by_root = strength * _BY_ROOT * math.sqrt(partners)
    prior = Prior(_LINEAR * greatest, greatest, by_root, strength * _BY_ROW * keys / rows, keys)
    return prior.with_noise(_LOGISTIC_NOISE) if examples.stats.classes else prior
