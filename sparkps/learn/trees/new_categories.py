"""Counting the rows of each category in a continued fit, and finding those rows whose like no old row was."""

from typing import NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.data.chunks import slices_of
from sparkps.learn.trees.categories import WideFeatures, codes_by_chunk
from sparkps.learn.trees.edges import Edges
from sparkps.learn.trees.inputs import Categories
from sparkps.learn.trees.sampling import HeldRows
from sparkps.learn.trees.seen import category_keys

_FEWEST_ROWS = 30  # of a new category, which trees can then tell from noise


class CodeCounts(NamedTuple):
    """What a fit's rows have of the categories."""

    rows: dict[int, Array]  # by feature: all workers' training rows with each code, and last with a missing value
    are_new: dict[int, Array]  # for some of those features: which codes are frequent new categories
    opposed: SpillList[Array]  # (rows, 1) for each chunk: 0 for a row of a frequent new category, and otherwise 1


def count_codes(
    worker: Worker, held: HeldRows, edges: Edges, wide: WideFeatures, categories: Categories, known: dict[int, Array]
) -> CodeCounts:
    """Count the codes of these `categories`. `known` has the keys of those that the initial model has seen.

    New categories that most rows have may stand for their day, so their rows count as opposed too.
    """
    spans = dict(zip(categories, slices_of([len(own) + 2 for own in categories.values()]), strict=True))
    counts = np.zeros(sum(len(own) + 2 for own in categories.values()), np.int64)
    for codes, targets in zip(codes_by_chunk(held.chunks, edges, wide), held.targets, strict=True):
        for feature, own in codes.items():
            np.add.at(counts[spans[feature]], own[targets.training], 1)
    counts = worker.all_reduce(counts)
    rows = {feature: counts[at] for feature, at in spans.items()}
    are_new = {}
    for feature in sorted(rows.keys() & known.keys()):
        is_new = np.append(~np.isin(category_keys(categories[feature]), known[feature]), [False, False])
        is_new &= rows[feature] >= _FEWEST_ROWS
        if 2 * rows[feature][is_new].sum() <= rows[feature].sum():
            are_new[feature] = is_new
    opposed: SpillList[Array] = worker.memory.hold()
    for codes, targets in zip(codes_by_chunk(held.chunks, edges, wide), held.targets, strict=True):
        flags = np.ones((len(targets.labels), 1))
        for feature, is_new in are_new.items():
            flags[is_new[codes[feature]]] = 0
        opposed.append(flags)
    return CodeCounts(rows, are_new, opposed)
