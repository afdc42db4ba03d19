"""Changing how a forest reads rows while its margins stay the same, and joining two forests into one."""

from typing import Any

import numpy as np

from sparkps.jit import Array
from sparkps.learn.trees.forest import Forest, node_type
from sparkps.learn.trees.inputs import Categories, TermsByFeature

_SET_BITS = 256


def moved(forest: Forest, positions: Array, width: int) -> Forest:
    """Return the forest for features that have these new positions, among `width`. Its terms follow those."""
    terms = {width + i: (int(positions[column]), term) for i, (column, term) in enumerate(forest.terms.values())}
    numbers = dict(zip(forest.terms, terms, strict=True))
    numbers |= {feature: int(positions[feature]) for feature in forest.used.tolist() if feature not in numbers}
    categories = {numbers[feature]: values for feature, values in forest.categories.items()}
    seen = forest.seen and forest.seen.moved(positions)
    return Forest(_renumbered(forest, numbers), forest.base, categories, forest.link, forest.groupings, terms, seen)


def on_doubles(forest: Forest) -> Forest:
    """Return the forest with float64 thresholds, which part all doubles as rounding them to float32 first does."""
    if forest.nodes.dtype["threshold"] == np.float64:
        return forest
    nodes = forest.nodes.astype(node_type(np.float64))
    numeric = (nodes["feature"] >= 0) & ~np.isin(nodes["feature"], list(forest.categories))
    own = forest.nodes["threshold"][numeric]
    with np.errstate(over="ignore"):
        above = np.nextafter(own, np.float32(np.inf))
        middles = own.astype(np.float64) / 2 + np.minimum(above.astype(np.float64), 2.0**128) / 2
        rounds_up = middles.astype(np.float32) > own
    nodes["threshold"][numeric] = np.where(rounds_up, np.nextafter(middles, -np.inf), middles)
    return Forest(nodes, forest.base, forest.categories, forest.link, forest.groupings, forest.terms, forest.seen)


def joined(first: Forest, second: Forest, width: int) -> Forest:
    """Return the trees of both forests on the first's base. Both read the same `width` features, and then terms.

    Each tree goes on treating a category that its own forest lacks as an unknown value.
    """
    categories: Categories = dict(first.categories)
    for feature, values in second.categories.items():
        categories[feature] = _union(categories.get(feature, []), values)
    listed = dict.fromkeys([*first.terms.values(), *second.terms.values()])
    terms: TermsByFeature = dict(enumerate(listed, width))
    feature_of = {term: feature for feature, term in terms.items()}
    groupings: list[Array] = []
    parts = []
    for forest in (first, second):
        nodes = _renumbered(forest, {feature: feature_of[term] for feature, term in forest.terms.items()})
        for feature in forest.categories:
            _recode(forest, feature, categories[feature], nodes, groupings)
        parts.append(nodes)
    parts[1]["tree"] += len(first.roots)
    return Forest(np.concatenate(parts), first.base, categories, first.link, groupings, terms)


def _renumbered(forest: Forest, numbers: dict[int, int]) -> Array:
    """Return a copy of the nodes, in which some features have other numbers."""
    nodes = forest.nodes.copy()
    splits = nodes["feature"] >= 0
    by_place = np.array([numbers.get(feature, feature) for feature in forest.used.tolist()], np.int32)
    nodes["feature"][splits] = by_place[forest.used.searchsorted(nodes["feature"][splits])]
    return nodes


def _union(first: list[Any], second: list[Any]) -> list[Any]:
    """Return the categories of both lists. Numbers must ascend, and strings keep their order."""
    union = list(dict.fromkeys([*first, *second]))
    return union if union and isinstance(union[0], str) else sorted(union)


def _recode(forest: Forest, feature: int, categories: list[Any], nodes: Array, groupings: list[Array]) -> None:
    """Rewrite a forest's splits on a feature in `nodes`, for more `categories`. Append the groupings that they need."""
    code_of = {value: code for code, value in enumerate(forest.categories[feature])}
    unknown = len(code_of)
    codes = np.array([*(code_of.get(value, unknown) for value in categories), unknown])
    (splits,) = np.nonzero(forest.nodes["feature"] == feature)
    numbers = forest.nodes["threshold"][splits].astype(np.int64)
    for number in np.unique(numbers).tolist():
        own = splits[numbers == number]
        if number or len(codes) > _SET_BITS:
            groupings.append(forest.groupings[number - 1][codes] if number else codes.astype(np.uint8))
            nodes["threshold"][own] = len(groupings)
        elif categories != forest.categories[feature]:
            sides = np.unpackbits(nodes["left_set"][own], axis=1, bitorder="little")
            sides[:, : len(codes)] = sides[:, codes]
            nodes["left_set"][own] = np.packbits(sides, axis=1, bitorder="little")
