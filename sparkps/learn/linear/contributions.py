"""Shapley values of linear models and factorization machines.

The players are a vector's slots, or the raw columns with all their keys. A player that is left out takes its value in
the *baseline*, a row that has a number for a few keys and lacks all others. The bias is that row's margin.

With x for a key's value and b for its baseline, a linear term adds (x − b) · coefficient to its player. A pair within
a column adds to that column. A pair of two players adds ⟨v, v′⟩ · (x − b) · (x′ + b′) / 2 to the first of them, and
likewise to the second.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparkps.jit import Array, kernel
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk
from sparkps.learn.data.rows import Rows
from sparkps.learn.linear import scaling
from sparkps.learn.linear.entries import keyed_rows, raw_entries
from sparkps.learn.linear.scaling import ByKey
from sparkps.learn.row_source import RowSource

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class Entries(NamedTuple):
    """Rows that have an entry for every key of the baseline. A player's entries are adjacent."""

    rows: Rows
    baselines: Array  # for each entry
    players: Array  # likewise


def entries_of(chunk: Chunk, features: Features, codes: bool, centres: ByKey, baseline: ByKey) -> Entries:
    """Return a chunk's entries, for a model that takes `centres` from the values of keys that `baseline` lacks."""
    if features.vector is None:
        rows, columns = raw_entries(chunk, features, codes, features.names)
        values = np.nan_to_num(rows.values - centres.at(rows.keys, 0.0), copy=False)
        baselines = baseline.at(rows.keys, np.zeros(rows.entries))
        return Entries(rows._replace(values=values), baselines, columns)
    both = ByKey(np.append(centres.keys, baseline.keys), np.append(centres.values, baseline.values))
    rows = scaling.less_centres(keyed_rows(chunk, features, codes), both)
    baselines = baseline.at(rows.keys, np.zeros(rows.entries))
    return Entries(rows._replace(values=rows.values + baselines), baselines, rows.keys.astype(np.int64))


def shapley_values(entries: Entries, coefficients: RowSource, biases: Array, width: int) -> "csr_matrix":
    """Return each output's values for `width` players, and then its bias. Further coefficients are factors."""
    from scipy.sparse import csr_matrix

    rows = entries.rows
    outputs = len(biases)
    shares = np.zeros((rows.entries, outputs))
    for run in coefficients.gather(rows.offsets, rows.keys):
        values = rows.values[run.entries]
        baselines = entries.baselines[run.entries]
        if coefficients.width > outputs:
            own = Entries(Rows(run.offsets, run.indices, values), baselines, entries.players[run.entries])
            _factor_shares(own, run.rows.values, np.empty((3, coefficients.width)), shares[run.entries, 0])
        else:
            shares[run.entries] = (values - baselines)[:, None] * run.rows.padded[run.indices]
    row_of = np.append(rows.row_of_entries(), np.arange(rows.size))
    players = np.append(entries.players, np.full(rows.size, width))
    columns = players[:, None] + (width + 1) * np.arange(outputs)
    shares = np.concatenate([shares, np.tile(biases, (rows.size, 1))])
    shape = rows.size, outputs * (width + 1)
    matrix = csr_matrix((shares.ravel(), (np.repeat(row_of, outputs), columns.ravel())), shape)  # It sums by player.
    matrix.eliminate_zeros()
    return matrix


@kernel
def _factor_shares(entries: Entries, coefficients: Array, work: Array, shares: Array) -> None:
    """Write each player's value in a factorization machine to its last entry's share. Keys are indices, or -1."""
    rows = entries.rows
    halfway = work[0]  # the sums of all players' factors, halfway between the row and the baseline
    own = work[1]  # those of one player, in the row
    own_baseline = work[2]
    for i in range(len(rows.offsets) - 1):
        end = rows.offsets[i + 1]
        work[:] = 0
        for k in range(rows.offsets[i], end):
            if rows.keys[k] >= 0:
                for c in range(1, len(own)):
                    halfway[c] += coefficients[rows.keys[k], c] * (rows.values[k] + entries.baselines[k]) / 2
        share = 0.0
        for k in range(rows.offsets[i], end):
            if rows.keys[k] >= 0:
                row = coefficients[rows.keys[k]]
                share += row[0] * (rows.values[k] - entries.baselines[k])
                for c in range(1, len(own)):
                    term = row[c] * rows.values[k]
                    share += term * own[c]
                    own[c] += term
                    own_baseline[c] += row[c] * entries.baselines[k]
            if k + 1 == end or entries.players[k + 1] != entries.players[k]:
                for c in range(1, len(own)):
                    share += (own[c] - own_baseline[c]) * (halfway[c] - (own[c] + own_baseline[c]) / 2)
                    own[c] = 0
                    own_baseline[c] = 0
                shares[k] = share
                share = 0.0
