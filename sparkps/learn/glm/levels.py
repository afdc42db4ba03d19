"""How the values of string columns, their *levels*, enter a model.

All of a column's levels add up to the intercept's feature. A column whose levels all have many rows with events gets a
*reference* level, whose coefficient is 0. The levels of any other column are *shrunk*: their coefficients have a normal
prior about 0, whose variance is estimated from the rows, as in credibility theory and in a mixed model.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels.elementary import log, power
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.features import Features
from sparkps.learn.glm.families import Family
from sparkps.learn.linear.reading import Section
from sparkps.learn.linear.scaling import ByKey

_ENOUGH_EVENTS = 100  # in each level of a column that isn't shrunk
_RIDGE_POWERS = np.arange(-12, 21) / 4  # of ten: the ridges that are tried, in multiples of one entry's information
_GREATEST = 1e100  # of a value whose square is summed
_FROM_ZERO = 0.25  # the power of the variance in its own prior, which keeps the estimate above 0


class Group(NamedTuple):
    """Keys whose coefficients share a prior."""

    positions: Array
    least_share: float  # of all rows' working weight, which is the least ridge in the user's units


class Levels(NamedTuple):
    """The treatment of a model's keys, by their positions."""

    references: Array = np.empty(0, np.int64)
    shrunk: tuple[Group, ...] = ()


def treat(
    counts: Array,
    keys: Array,
    columns: Array,
    features: Features,
    *,
    shrink: bool,
    fit_intercept: bool,
    preferred: Array,
) -> Levels:
    """Return the treatment of the keys of raw columns, given what `count` and `columns_of` give for them.

    Without `shrink`, every string column gets a reference: its commonest level, or the commonest of those that are
    `preferred`. With it, a rare missing number is shrunk by itself, and so is a number that is 0 in every row with an
    event. If there is no intercept, the first column that would get a reference keeps all its levels. So do the
    features that have terms, since a row may have any number of those.
    """
    width = len(features.names)
    rows, *by_kind, squares = counts[:-1].T
    events = np.minimum(*by_kind)
    all_events = counts[-1, 1:3].min()
    is_level = (keys < 0) | (keys >= 2 * width)
    with_terms = features.with_terms
    references = []
    shrunk = []
    for column in np.unique(columns[is_level & (columns >= 0)]):
        own = np.flatnonzero(is_level & (columns == column))
        if shrink and (events[own] < _ENOUGH_EVENTS).any():
            shrunk.append(own)
        elif column not in with_terms:
            own = own[preferred[own]] if preferred[own].any() else own
            references.append(own[rows[own].argmax()])
    if shrink:
        is_missing = (keys >= width) & (keys < 2 * width)
        is_number = (keys >= 0) & (keys < width)
        alone = (is_missing & (rows > 0) & (events < _ENOUGH_EVENTS)) | (is_number & (events == 0))
        shrunk += list(np.flatnonzero(alone)[:, None])
    # A group with a level that has no event gets at least the information of one, since its estimate would run off.
    least = np.where(events == 0, squares / np.maximum(rows, 1) / max(all_events, 1), 0.0)
    groups = tuple(Group(own, least[own].max(initial=0)) for own in shrunk)
    return Levels(np.array(references if fit_intercept else references[1:], np.int64), groups)


def columns_of(worker: Worker, keys: Array, names: pa.Table, width: int) -> Array:
    """Return the position of each key's raw feature, or -1 for a string that no worker's `names` have."""
    named, columns = worker.combine(_all_columns, [[names[name].to_numpy() for name in ("key", "column")]])[0]
    plain = np.where((keys >= 0) & (keys < 2 * width), keys % width, -1)
    return ByKey(named, columns).at(keys, plain)


def count(worker: Worker, sections: Iterable[Section], keys: Array, family: Family) -> Array:
    """Return a row for each key, and last one for all rows. The sections must have the user's own values.

    It has the number of rows, the numbers of those with each of the family's two kinds of event, and the squares of
    the key's values.
    """
    index = KeyIndex.of(keys)
    counts = np.zeros((3, len(keys) + 1), np.int64)
    squares = np.zeros(len(keys) + 1)
    for section in sections:
        positions = index.find(section.rows.keys)
        lengths = np.diff(section.rows.offsets)
        values = np.clip(np.nan_to_num(section.rows.explicit_values().astype(np.float64)), -_GREATEST, _GREATEST)
        np.add.at(squares, positions, values * values)
        every = np.ones(len(lengths), bool)
        for own, counted in zip(counts, [every, *family.events(section.labels)], strict=True):
            np.add.at(own, positions[np.repeat(counted, lengths) & (values != 0)], 1)
            own[-1] += counted.sum()
    return np.column_stack([*worker.all_reduce(counts), worker.all_reduce(squares)])


def _all_columns(memory: dict[str, Any], parts: list[Any]) -> list[Array]:
    """Return the workers' distinct keys of strings in ascending order, and the column of each."""
    keys, columns = map(np.concatenate, zip(*parts, strict=True))
    distinct, first = np.unique(keys, return_index=True)
    return [distinct, columns[first]]


def likeliest_ridge(estimates: Array, information: Array, entries: float, dispersion: float) -> float:
    """Return the ridge for a group's coefficients: the dispersion over the variance of their prior.

    Each level's own `estimates` is taken as normal, with the prior's variance plus the dispersion over its
    `information`. The ridge makes them likeliest. `entries` counts the rows of all the levels.
    """
    ridges = information.sum() / entries * power(10.0, _RIDGE_POWERS)
    squares = estimates * estimates / dispersion
    noise = 1 / information

    def cost(ridge: float) -> float:
        variances = noise + 1 / ridge
        return float((log(variances) + squares / variances).sum() / 2 + _FROM_ZERO * log(ridge))

    costs = [cost(ridge) for ridge in ridges]
    return float(ridges[np.argmin(np.nan_to_num(costs, nan=math.inf))])
